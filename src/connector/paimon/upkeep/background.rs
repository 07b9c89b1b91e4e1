//! The upkeep that a writer does by itself, on a task of its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::compact::{Compactor, buckets_at_once};
use super::expire::expire;
use super::plan::{Effort, sorted_runs};
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::log::Ledger;
use crate::connector::paimon::policy::{self, Compaction, Retention};
use crate::connector::paimon::store::Access;
use crate::connector::paimon::writable::check_writable;
use crate::error::Result;
use crate::options::Options;

/// The most commits that a writer may be ahead of its upkeep.
const MAX_LEAD: u64 = 32;

/// Dropping it ends the work in progress, which is as safe as a crash.
pub(crate) struct Upkeep {
    handle: Handle,
    /// The buckets that were written since the last round began.
    touched: Arc<Mutex<BTreeSet<Bucket>>>,
    /// The commits so far.
    commits: watch::Sender<u64>,
    /// The compactor's. It has one beside a running job, and more while the job waits to end.
    permits: Arc<Semaphore>,
    /// From the first commit on: the task, and how many commits it has dealt with.
    worker: Option<(SpawnedTask<()>, watch::Receiver<u64>)>,
}

impl Upkeep {
    pub(crate) fn new(handle: &Handle) -> Self {
        Self {
            handle: handle.clone(),
            touched: Arc::default(),
            commits: watch::Sender::new(0),
            permits: Arc::new(Semaphore::new(1)),
            worker: None,
        }
    }

    /// Takes note of a commit. It waits only while the upkeep is too far behind.
    pub(crate) async fn follow(&mut self, buckets: Vec<Bucket>, ledger: &Ledger) {
        let runs = |bucket| sorted_runs(ledger.files_in(bucket).iter().map(|it| it.file.level));
        let stop_trigger = Compaction::of(self.handle.schema()).stop_trigger;
        let is_crowded = self.handle.is_keyed() && buckets.iter().any(|it| runs(it) > stop_trigger);
        self.touched.lock().extend(buckets);
        self.commits.send_modify(|commits| *commits += 1);
        self.worker.get_or_insert_with(|| {
            let (done, progress) = watch::channel(0);
            let mut compactor = Compactor::new();
            compactor.permits = Arc::clone(&self.permits);
            let (handle, touched) = (self.handle.clone(), self.touched.clone());
            let work = work(handle, compactor, touched, self.commits.subscribe(), done);
            (SpawnedTask::spawn(work), progress)
        });
        self.wait(if is_crowded { 0 } else { MAX_LEAD }).await;
    }

    /// Waits until every commit so far is dealt with.
    pub(crate) async fn settle(&mut self) {
        let more = buckets_at_once() - 1;
        self.permits.add_permits(more);
        self.wait(0).await;
        self.permits.forget_permits(more);
    }

    async fn wait(&mut self, lead: u64) {
        let commits = *self.commits.borrow();
        if let Some((_, progress)) = &mut self.worker {
            // It fails only if the task has died, which has said why.
            let _ = progress.wait_for(|done| done + lead >= commits).await;
        }
    }
}

async fn work(
    mut handle: Handle,
    mut compactor: Compactor,
    touched: Arc<Mutex<BTreeSet<Bucket>>>,
    mut commits: watch::Receiver<u64>,
    done: watch::Sender<u64>,
) {
    let (mut last_failure, mut is_first) = (None, true);
    loop {
        let count = *commits.borrow_and_update();
        let mut buckets = std::mem::take(&mut *touched.lock());
        let outcome = round(&mut handle, &mut compactor, &mut buckets, &mut is_first).await;
        let failure = outcome.err().map(|it| it.to_string());
        if let Some(cause) = &failure {
            if failure != last_failure {
                let table = handle.name();
                tracing::warn!(
                    "cannot compact or expire `{table}`: {cause}; the next commit tries again"
                );
            }
            touched.lock().extend(buckets);
        }
        last_failure = failure;
        done.send_replace(count);
        if commits.changed().await.is_err() {
            return;
        }
    }
}

/// The first round that gets so far also takes the buckets whose levels need mending.
async fn round(
    handle: &mut Handle,
    compactor: &mut Compactor,
    buckets: &mut BTreeSet<Bucket>,
    is_first: &mut bool,
) -> Result<()> {
    let _lock = handle.lock(Access::Shared).await?;
    // Options that were altered hold at once, and so that a rewrite keeps every column.
    *handle = handle.refreshed().await?;
    if policy::is_write_only(handle.schema()) {
        return Ok(());
    }
    check_writable(handle.schema(), &Options::default())?;
    if *is_first {
        buckets.extend(compactor.misplaced(handle).await?);
        *is_first = false;
    }
    // A bucket that cannot be compacted is no reason to let the rest grow.
    let compacted =
        compactor.compact(handle, buckets.iter().cloned().collect(), Effort::Needed).await;
    compactor.merge_manifests(handle, Effort::Needed).await?;
    if !policy::keeps_changelog_apart(handle.schema()) {
        expire(handle, &mut compactor.ledger, &Retention::of(handle.schema())).await?;
    }
    compacted
}
