//! A job as others see it while it runs: its status, its counts, and the way to stop it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;
use windrow_udtf::{Monitor, Progress, TableStatus};

use crate::error::{Error, ErrorKind};

/// How many INSERTs that have ended are still listed.
const MAX_ENDED: usize = 100;

/// A view of a query or an INSERT, from any task or thread. It outlives the job.
#[derive(Clone)]
pub struct Job(Arc<Shared>);

struct Shared {
    id: u64,
    /// The tables that it writes, or `None` for a query.
    tables: Option<String>,
    started: SystemTime,
    facts: Mutex<Facts>,
    stop: watch::Sender<Option<Stop>>,
    status: watch::Sender<JobStatus>,
}

/// What tells a job that takes checkpoints from the other jobs of its session.
#[derive(Clone)]
pub(super) struct SavedAs {
    /// The name of its folder of checkpoints.
    pub(super) name: String,
    /// A checksum of its queries.
    pub(super) fingerprint: String,
    /// False until it has looked for its earlier runs, which may give it another name.
    pub(super) is_settled: bool,
    pub(super) is_bounded: bool,
    /// The [addresses](crate::connector::Identity::address) of its sources, and of its sinks.
    pub(super) reads: Vec<String>,
    pub(super) writes: Vec<String>,
}

struct Facts {
    saved_as: Option<SavedAs>,
    plan: String,
    monitor: Monitor,
    rows_written: u64,
    checkpoint: Option<CheckpointStatus>,
}

/// Whether a job still runs. Its `Display` is Flink's word for that.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum JobStatus {
    /// It is planned, and has not ended.
    Running,
    /// It has come to the end of its input.
    Finished,
    /// It was stopped or dropped.
    Canceled,
    /// It has ended with this error.
    Failed(Error),
}

/// A checkpoint that is durable.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct CheckpointStatus {
    /// The checkpoint's id. Ids rise by one, over all the runs of the job.
    pub id: u64,
    /// The checkpoint's size. Most checkpoints hold only what has changed.
    pub size_bytes: u64,
    /// The time from freezing the state until the checkpoint was durable.
    pub took: Duration,
    /// When the checkpoint became durable.
    pub finished: SystemTime,
}

/// What a stop does with the open windows of a job that never ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Keep,
    Drain,
}

impl Job {
    /// The job's id, which is unique in its session.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The tables that it writes, with commas between them, or `None` for a query.
    pub fn target(&self) -> Option<&str> {
        self.0.tables.as_deref()
    }

    /// Such as `INSERT INTO totals`, or `SELECT`.
    pub fn name(&self) -> String {
        self.target().map_or("SELECT".to_owned(), |tables| format!("INSERT INTO {tables}"))
    }

    /// When it was planned.
    pub fn started(&self) -> SystemTime {
        self.0.started
    }

    /// Whether it still runs.
    pub fn status(&self) -> JobStatus {
        self.0.status.borrow().clone()
    }

    /// Its operators, for people to read.
    pub fn plan(&self) -> String {
        self.0.facts.lock().plan.clone()
    }

    /// The rows that it has read, dropped as late and rejected in this run.
    pub fn progress(&self) -> Progress {
        self.monitor().progress()
    }

    /// The rows that it has given to its tables or its caller in this run.
    pub fn rows_written(&self) -> u64 {
        self.0.facts.lock().rows_written
    }

    /// The tables that it reads, with the watermark of each partition.
    pub fn sources(&self) -> Vec<TableStatus> {
        self.monitor().tables()
    }

    /// The first few windows of each TUMBLE, HOP or CUMULATE that have rows and have not fired.
    pub fn open_windows_ms(&self) -> Vec<Range<i64>> {
        self.monitor().open_windows_ms()
    }

    /// For each table whose rows came out of order, the delays that would keep most or all of them.
    pub fn advice(&self) -> Vec<String> {
        self.sources().iter().filter_map(super::summary::delay_advice).collect()
    }

    /// The last checkpoint of this run.
    pub fn checkpoint(&self) -> Option<CheckpointStatus> {
        self.0.facts.lock().checkpoint
    }

    /// Whether it reads a table that `other` writes, and both take checkpoints. To lose no rows,
    /// drain `other` first.
    pub fn reads_from(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|job| job.0.facts.lock().saved_as.clone());
        own.zip(other)
            .is_some_and(|(own, other)| own.reads.iter().any(|it| other.writes.contains(it)))
    }

    /// Asks it to stop, as [`Insert::run_until`](super::Insert::run_until) describes. A query ends
    /// with [`ErrorKind::Interrupted`].
    pub fn stop(&self) {
        self.request(Stop::Keep);
    }

    pub(crate) fn request(&self, stop: Stop) {
        self.0.stop.send_modify(|first| *first = first.or(Some(stop)));
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self.status(), JobStatus::Running)
    }

    pub(crate) async fn ended(&self) -> JobStatus {
        let _ = self.0.status.subscribe().wait_for(|it| !matches!(it, JobStatus::Running)).await;
        self.status()
    }

    pub(super) async fn stop_requested(&self) -> Stop {
        let mut stop = self.0.stop.subscribe();
        stop.wait_for(Option::is_some).await.ok().and_then(|stop| *stop).unwrap_or(Stop::Keep)
    }

    pub(super) fn replan(&self, plan: String, monitor: Monitor) {
        let facts = &mut *self.0.facts.lock();
        (facts.plan, facts.monitor) = (plan, monitor);
    }

    pub(super) fn note_rows_written(&self, rows: u64) {
        self.0.facts.lock().rows_written = rows;
    }

    pub(super) fn note_checkpoint(&self, checkpoint: CheckpointStatus) {
        self.0.facts.lock().checkpoint = Some(checkpoint);
    }

    fn monitor(&self) -> Monitor {
        self.0.facts.lock().monitor.clone()
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.id()).field(&self.name()).field(&self.status()).finish()
    }
}

impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "RUNNING",
            Self::Finished => "FINISHED",
            Self::Canceled => "CANCELED",
            Self::Failed(_) => "FAILED",
        })
    }
}

/// Held by whoever runs a job. If it is dropped first, the job counts as canceled.
pub(super) struct JobRegistration(pub(super) Job);

impl JobRegistration {
    pub(super) fn end(&self, status: JobStatus) {
        if self.0.is_running() {
            self.0.0.status.send_replace(status);
        }
    }

    pub(super) fn fail(&self, error: &Error) {
        self.end(match error.kind() {
            ErrorKind::Interrupted => JobStatus::Canceled,
            _ => JobStatus::Failed(error.clone()),
        });
    }
}

impl Drop for JobRegistration {
    fn drop(&mut self) {
        self.end(JobStatus::Canceled);
    }
}

/// The jobs of a session, from any task or thread.
#[derive(Debug, Clone, Default)]
pub struct Jobs(Arc<Mutex<Vec<Job>>>);

impl Jobs {
    /// Oldest first: those that run, the last hundred INSERTs that have ended, and the newest job.
    pub fn list(&self) -> Vec<Job> {
        self.0.lock().clone()
    }

    /// The names of the running jobs that take checkpoints.
    pub(super) fn names_in_use(&self) -> Vec<SavedAs> {
        names_in_use(&self.0.lock())
    }

    /// Gives `job` the name that `choose` picks from those in use, while no other job does so.
    pub(super) fn settle_name(
        &self,
        job: &Job,
        choose: impl FnOnce(&[SavedAs]) -> String,
    ) -> String {
        let jobs = self.0.lock();
        let name = choose(&names_in_use(&jobs));
        if let Some(saved_as) = &mut job.0.facts.lock().saved_as {
            (saved_as.name, saved_as.is_settled) = (name.clone(), true);
        }
        name
    }

    pub(super) fn add(
        &self,
        tables: Option<String>,
        saved_as: Option<SavedAs>,
        plan: String,
        monitor: Monitor,
    ) -> JobRegistration {
        let jobs = &mut *self.0.lock();
        let job = Job(Arc::new(Shared {
            id: jobs.last().map_or(1, |last| last.id() + 1),
            tables,
            started: SystemTime::now(),
            facts: Mutex::new(Facts { saved_as, plan, monitor, rows_written: 0, checkpoint: None }),
            stop: watch::Sender::new(None),
            status: watch::Sender::new(JobStatus::Running),
        }));
        jobs.retain(|job| job.is_running() || job.target().is_some());
        let mut ended = (0..jobs.len()).filter(|at| !jobs[*at].is_running());
        if let Some(oldest) = ended.next().filter(|_| ended.count() >= MAX_ENDED) {
            jobs.remove(oldest);
        }
        jobs.push(job.clone());
        JobRegistration(job)
    }
}

fn names_in_use(jobs: &[Job]) -> Vec<SavedAs> {
    let running = jobs.iter().filter(|job| job.is_running());
    running.filter_map(|job| job.0.facts.lock().saved_as.clone()).collect()
}
