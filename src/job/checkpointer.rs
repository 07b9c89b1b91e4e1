//! Taking the checkpoints of a running job, and committing what they hold.
//!
//! ```text
//! steps   ──▶──▶──▶ freeze, prepare ──▶──▶──▶──▶──▶ commit ──▶──▶ …
//!                         └──▶ write the checkpoint ──┘
//! ```
//!
//! A checkpoint is durable before its commits begin, and holds them, so a restart can repeat them.
//! A job that ends by itself commits only at its end. Until then its checkpoints
//! [hold](super::held) its rows instead.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::future::OptionFuture;
use windrow_udtf::{CheckpointKind, Clock, Progress};

use super::checkpoint::{Chain, Manifest, Phase};
use super::running::RunningJob;
use super::startup::{Acknowledgement, Started};
use super::summary::Losses;
use super::unsorted::LateShare;
use crate::connector::PendingCommit;
use crate::error::{Error, Result};

/// The least time between two reports of late or rejected rows.
const REPORT_GAP: Duration = Duration::from_secs(60);

/// A checkpoint that is being written, and the commits that wait for it.
struct PendingCheckpoint {
    writing: SpawnedTask<Result<Written>>,
    commits: Vec<Option<PendingCommit>>,
}

/// The chain with its new checkpoint, and the future that acknowledges it to the sources.
pub(super) struct Written(Chain, Option<Acknowledgement>);

/// Why a checkpoint is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// Such a checkpoint is left out if nothing has happened.
    Interval,
    Stop,
    EndOfInput,
}

pub(super) struct Checkpointer {
    interval_ms: i64,
    clock: Arc<dyn Clock>,
    /// The manifest of the next checkpoint. Its counts are those of earlier runs.
    manifest: Manifest,
    /// The job's checkpoints. `None` while the task that writes a pending checkpoint owns them.
    chain: Option<Chain>,
    pending: Option<PendingCheckpoint>,
    acknowledging: Option<SpawnedTask<()>>,
    due_ms: i64,
    /// The rows that each table had been given at the last checkpoint.
    rows_prepared: Vec<u64>,
    /// Whether another checkpoint is due even if no row comes. That is so if the last one holds
    /// commits, because the proof that they were made, such as a table's snapshot, can expire. It
    /// is also so if the last one describes the run before this one.
    is_outdated: bool,
    reported: Option<(Instant, Losses)>,
}

impl Checkpointer {
    pub(super) fn new(started: Started, job: &mut RunningJob) -> Self {
        let Started { chain, manifest, held, acknowledgement, interval_ms, clock } = started;
        job.held = manifest.is_bounded.then_some(held);
        Self {
            due_ms: clock.monotonic_ms().saturating_add(interval_ms),
            acknowledging: (!manifest.is_bounded).then(|| SpawnedTask::spawn(acknowledgement)),
            rows_prepared: vec![0; job.targets.len()],
            interval_ms,
            clock,
            manifest,
            chain: Some(chain),
            pending: None,
            is_outdated: true,
            reported: None,
        }
    }

    /// Waits until the pending checkpoint is written. Pass the result to [`Self::commit`].
    pub(super) async fn written(&mut self) -> Option<Result<Written>> {
        let written = (&mut self.pending.as_mut()?.writing).await;
        Some(written.map_err(Error::internal).flatten())
    }

    /// Completes when the next checkpoint is due. `None` while one is pending.
    pub(super) fn timer(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (clock, due_ms) = (Arc::clone(&self.clock), self.due_ms);
        self.pending.is_none().then_some(async move { clock.sleep_until(due_ms).await })
    }

    /// Whether the interval has passed, or a sink holds all that it should.
    pub(super) fn is_due(&self, job: &RunningJob) -> bool {
        let is_full = !self.manifest.is_bounded && job.targets.iter().any(|it| it.sink.is_full());
        is_full || (self.pending.is_none() && self.clock.monotonic_ms() >= self.due_ms)
    }

    /// Has the next checkpoints say that the job is draining, so that a restart goes on with that.
    pub(super) fn note_drain(&mut self) {
        self.manifest.phase = Phase::Draining;
    }

    /// The late rows of all the job's runs.
    pub(super) fn late_share(&self, progress: Progress) -> LateShare {
        self.manifest.late_share.and(progress)
    }

    /// The warnings about rows that earlier runs lost.
    pub(super) fn warnings(&self) -> Vec<String> {
        self.manifest.losses.of_earlier_runs()
    }

    /// Freezes the job, and starts to write a checkpoint.
    pub(super) async fn begin(&mut self, job: &mut RunningJob<'_>, cause: Cause) -> Result<()> {
        let mut chain = self.await_pending(job).await?;
        self.due_ms = self.clock.monotonic_ms().saturating_add(self.interval_ms);
        let began = Instant::now();
        let checkpoint_kind =
            if cause == Cause::EndOfInput { CheckpointKind::Full } else { chain.next_kind() };
        let saved = job.steps.save(checkpoint_kind)?;
        chain.discount(saved.obsolete_bytes());
        let is_needed = cause != Cause::Interval
            || checkpoint_kind == CheckpointKind::Full
            || job.targets.iter().any(|it| it.sink.needs_commits());
        if !is_needed && !saved.has_changes() && !self.is_outdated {
            self.report_losses(job);
            let check = async move { chain.check_ownership().await.map(|()| Written(chain, None)) };
            let writing = SpawnedTask::spawn(check);
            self.pending = Some(PendingCheckpoint { writing, commits: Vec::new() });
            return Ok(());
        }

        if cause == Cause::EndOfInput {
            job.held = None;
        }
        let (commits_now, mut commits) = (job.held.is_none(), Vec::new());
        for at in 0..job.targets.len() {
            commits.push(match commits_now || !job.targets[at].sink.waits_for_commit() {
                true => Some(job.prepare(at, chain.next_id()).await?),
                false => None,
            });
        }
        job.reject_refused_rows().await?;
        let (losses, tables) = (self.report_losses(job), job.tables());
        let rows_written: Vec<_> = job.targets.iter().map(|target| target.rows_written).collect();
        self.is_outdated = commits_now && rows_written != self.rows_prepared;
        let committed =
            |at: usize| if self.manifest.is_bounded { 0 } else { self.rows_prepared[at] };
        let dropped = job.targets.get(tables).filter(|it| it.rows_written > committed(tables));
        self.manifest.owes_dropped_rows_to = dropped.map(|target| target.path.clone());
        self.rows_prepared = rows_written;
        self.manifest.held = match &mut job.held {
            Some(held) => held.flush().await?,
            None => Vec::new(),
        };

        let manifest = Manifest {
            losses: self.manifest.losses + losses,
            late_share: self.late_share(job.steps.monitor().progress()),
            ..self.manifest.clone()
        };
        let (stored, handle) = (commits.clone(), job.handle.clone());
        let write = async move {
            let (state, acknowledgement) = saved.encode();
            let size_bytes = chain.append(&manifest, checkpoint_kind, &stored, state).await?;
            handle.note_checkpoint(chain.status(size_bytes, began));
            Ok(Written(chain, commits_now.then(|| Box::pin(acknowledgement) as Acknowledgement)))
        };
        self.pending = Some(PendingCheckpoint { writing: SpawnedTask::spawn(write), commits });
        Ok(())
    }

    /// Commits what the pending checkpoint holds, now that it is durable.
    pub(super) async fn commit(
        &mut self,
        job: &mut RunningJob<'_>,
        written: Written,
    ) -> Result<()> {
        let Written(chain, acknowledgement) = written;
        let commits = self.pending.take().map(|pending| pending.commits).unwrap_or_default();
        self.chain = Some(chain);
        for (target, pending) in job.targets.iter_mut().zip(commits) {
            OptionFuture::from(pending.map(|pending| target.commit(pending))).await.transpose()?;
        }
        if let Some(acknowledgement) = acknowledgement {
            self.acknowledging = Some(SpawnedTask::spawn(acknowledgement));
        }
        Ok(())
    }

    /// Waits for the pending checkpoint and its commits, if there is one, and takes the chain.
    async fn await_pending(&mut self, job: &mut RunningJob<'_>) -> Result<Chain> {
        if let Some(written) = self.written().await {
            self.commit(job, written?).await?;
        }
        self.chain.take().ok_or_else(|| Error::internal("a checkpoint failed before"))
    }

    /// Takes a checkpoint, and waits for it and its commits.
    async fn take(&mut self, job: &mut RunningJob<'_>, cause: Cause) -> Result<()> {
        self.begin(job, cause).await?;
        self.chain = Some(self.await_pending(job).await?);
        Ok(())
    }

    /// Removes the job's checkpoints, so that its next run starts over.
    pub(super) async fn discard(&mut self, job: &mut RunningJob<'_>) -> Result<()> {
        self.await_pending(job).await?.discard().await
    }

    /// Takes the last checkpoints of this run.
    pub(super) async fn finish(&mut self, job: &mut RunningJob<'_>, cause: Cause) -> Result<()> {
        self.take(job, cause).await?;
        // Rows that the commit refused need one more checkpoint, which keeps them.
        if job.held.is_none() && job.reject_refused_rows().await? {
            self.take(job, cause).await?;
        }
        let has_ended = cause == Cause::EndOfInput;
        if !self.manifest.is_bounded && (self.is_outdated || has_ended) {
            if has_ended {
                self.manifest.phase = Phase::Ended;
            }
            self.take(job, Cause::Stop).await?;
        }
        job.confirm().await?;
        OptionFuture::from(self.acknowledging.take()).await;
        let chain = self.await_pending(job).await?;
        match (self.manifest.is_bounded, has_ended) {
            (true, true) => chain.remove_all(&self.manifest).await?,
            (true, false) => {}
            (false, true) => tracing::info!("the job has ended for good"),
            (false, false) => tracing::info!("stopped at {chain}; run the same command to go on"),
        }
        Ok(())
    }

    /// The losses of this run. A job that never ends has no summary to wait for, so it logs them.
    fn report_losses(&mut self, job: &RunningJob) -> Losses {
        let losses = Losses::from(job.steps.monitor().progress());
        let is_news = match self.reported {
            None => losses != Losses::default(),
            Some((when, known)) => losses != known && when.elapsed() >= REPORT_GAP,
        };
        if is_news && !self.manifest.is_bounded {
            tracing::warn!("so far in this run, {losses}");
            self.reported = Some((Instant::now(), losses));
        }
        losses
    }
}
