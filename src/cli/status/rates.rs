//! How many rows each job has read in each of the last seconds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;
use windrow::{JobStatus, Jobs};

pub(super) const SECONDS: usize = 120;

/// For each job, when it had read how many rows.
#[derive(Clone, Default)]
pub(super) struct Rates(Arc<Mutex<BTreeMap<u64, Samples>>>);

type Samples = VecDeque<(Instant, u64)>;

impl Rates {
    /// Looks at `jobs` each second from now on.
    pub(super) fn sample(jobs: Jobs) -> Self {
        let rates = Self::default();
        let samples = Arc::clone(&rates.0);
        tokio::spawn(async move {
            let mut seconds = tokio::time::interval(Duration::from_secs(1));
            seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                seconds.tick().await;
                let (jobs, samples) = (jobs.list(), &mut *samples.lock());
                samples.retain(|id, _| jobs.iter().any(|job| job.id() == *id));
                for job in jobs.iter().filter(|job| matches!(job.status(), JobStatus::Running)) {
                    let samples = samples.entry(job.id()).or_default();
                    samples.push_back((Instant::now(), job.progress().rows_read));
                    samples.drain(..samples.len().saturating_sub(SECONDS + 1));
                }
            }
        });
        rates
    }

    /// Rows a second, oldest first.
    pub(super) fn of(&self, job: u64) -> Vec<f64> {
        let samples = Vec::from(self.0.lock().get(&job).cloned().unwrap_or_default());
        let rate = |pair: &[(Instant, u64)]| {
            pair[1].1.saturating_sub(pair[0].1) as f64 / (pair[1].0 - pair[0].0).as_secs_f64()
        };
        samples.windows(2).map(rate).collect()
    }
}
