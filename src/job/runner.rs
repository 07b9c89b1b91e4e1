//! The run loop of every job that writes tables.
//!
//! ```text
//! start or restore ──▶ step, step, (checkpoint), step, … ──▶ last checkpoint, or the only commit
//! ```

use std::pin::{Pin, pin};
use std::time::Duration;

use futures::future::OptionFuture;
use windrow_udtf::Query;

use super::checkpoint::Store;
use super::checkpointer::{Cause, Checkpointer};
use super::handle::Stop;
use super::plan::progress_of;
use super::remote::RemoteResults;
use super::running::RunningJob;
use super::startup::Startup;
use super::unsorted::LateShare;
use crate::connector::{ONLY_COMMIT, PendingCommit};
use crate::error::{Error, ErrorKind, Result};

/// How long a job that is stopped may go on starting. It may be waiting for a broker that is away.
const START_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Runner<'a> {
    pub(super) job: RunningJob<'a>,
    /// The results of each query, if a cluster runs them. Such a job takes no checkpoints.
    pub(super) remote: &'a mut [Box<dyn RemoteResults>],
    /// Whether the job fails if most of its rows were late.
    pub(super) needs_sorted_input: bool,
}

impl Runner<'_> {
    /// Runs the job until its input ends or `stop` completes. Gives the warnings for its summary.
    pub(super) async fn run(
        mut self,
        checkpoints: Option<(Store, Startup)>,
        stop: impl Future<Output = Stop>,
    ) -> Result<Vec<String>> {
        match checkpoints {
            Some((store, startup)) => self.run_with_checkpoints(store, startup, stop).await,
            None => self.run_with_one_commit(stop).await.map(|()| Vec::new()),
        }
    }

    async fn run_with_checkpoints(
        &mut self,
        store: Store,
        startup: Startup,
        stop: impl Future<Output = Stop>,
    ) -> Result<Vec<String>> {
        let (mut stop, is_bounded) = (pin!(stop), self.job.is_bounded());
        let RunningJob { steps, targets, handle, .. } = &mut self.job;
        let mut starting = Box::pin(startup.run(store, steps, targets, handle));
        let (started, early) = tokio::select! {
            biased;
            started = &mut starting => (Some(started), None),
            how = &mut stop => match how {
                Stop::Drain => (Some((&mut starting).await), Some(how)),
                Stop::Keep => (tokio::time::timeout(START_GRACE, &mut starting).await.ok(), Some(how)),
            }
        };
        drop(starting);
        let mut checkpoints = match started {
            Some(started) => Checkpointer::new(started?, &mut self.job),
            None if is_bounded => return Err(resumable(stopped())),
            None => return Ok(vec!["the job was stopped before it had read a row".to_owned()]),
        };
        let stop = pin!(async {
            match early {
                Some(how) => how,
                None => stop.await,
            }
        });
        let cause = self.step_until(stop, Some(&mut checkpoints)).await?;
        let late_share = checkpoints.late_share(self.job.steps.monitor().progress());
        if self.needs_sorted_input
            && cause == Cause::EndOfInput
            && let Err(error) = late_share.check()
        {
            // A run in batch mode must not go on from here, without the rows that were late.
            return checkpoints.discard(&mut self.job).await.and(Err(error));
        }
        checkpoints.finish(&mut self.job, cause).await?;
        match is_bounded && cause == Cause::Stop {
            true => Err(resumable(stopped())),
            false => Ok(checkpoints.warnings()),
        }
    }

    /// With no checkpoint to go on from, a stop gives up wherever the job is, until its commit
    /// begins.
    async fn run_with_one_commit(&mut self, stop: impl Future<Output = Stop>) -> Result<()> {
        let is_bounded = self.job.is_bounded();
        let commits = tokio::select! {
            biased;
            _ = stop => return if is_bounded { Err(stopped()) } else { Ok(()) },
            commits = self.prepare_all_rows() => commits?,
        };
        let job = &mut self.job;
        for (target, pending) in job.targets.iter_mut().zip(commits) {
            target.commit(pending).await?;
        }
        // Some rows are refused only by the commit.
        if job.reject_refused_rows().await?
            && let Some(dropped) = job.targets.get_mut(job.tables())
        {
            let pending = dropped.prepare(ONLY_COMMIT).await?;
            dropped.commit(pending).await?;
        }
        job.confirm().await
    }

    async fn prepare_all_rows(&mut self) -> Result<Vec<PendingCommit>> {
        if self.remote.is_empty() {
            self.step_until(pin!(std::future::pending()), None).await?;
        }
        for (at, results) in self.remote.iter_mut().enumerate() {
            self.job.take_remote(at, results.as_mut()).await?;
        }
        if self.needs_sorted_input {
            LateShare::default()
                .and(progress_of(self.job.steps.monitor(), self.job.steps.queries(), self.remote))
                .check()?;
        }
        let mut commits = Vec::new();
        for at in 0..self.job.targets.len() {
            commits.push(self.job.prepare(at, ONLY_COMMIT).await?);
        }
        self.job.reject_refused_rows().await?;
        Ok(commits)
    }

    /// The loop. It takes steps, and between them the checkpoints that are due.
    async fn step_until(
        &mut self,
        mut stop: Pin<&mut impl Future<Output = Stop>>,
        mut checkpoints: Option<&mut Checkpointer>,
    ) -> Result<Cause> {
        let job = &mut self.job;
        let has_long_step = job.is_bounded() && job.steps.queries().iter().any(Query::runs_once);
        let mut stopped_by = None;
        loop {
            // A table that cannot be read from the middle must end before anything is saved.
            let can_save = job.steps.can_save();
            if can_save && stopped_by == Some(Stop::Keep) {
                return Ok(Cause::Stop);
            }
            let timer = OptionFuture::from(checkpoints.as_ref().and_then(|it| it.timer()));
            let written = OptionFuture::from(checkpoints.as_mut().map(|it| it.written()));
            let mut is_timer_due = false;
            tokio::select! {
                biased;
                how = &mut stop, if stopped_by.is_none() => {
                    stopped_by = Some(how);
                    if how == Stop::Drain {
                        tracing::info!("draining: reading the rows that are there, and firing all windows");
                        checkpoints.iter_mut().for_each(|it| it.note_drain());
                        job.steps.drain();
                    }
                    continue;
                }
                Some(Some(written)) = written => {
                    if let Some(checkpoints) = &mut checkpoints {
                        checkpoints.commit(job, written?).await?;
                    }
                    continue;
                }
                ready = job.steps.ready() => {
                    ready?;
                    let has_stepped = tokio::select! {
                        biased;
                        _ = &mut stop, if has_long_step && stopped_by.is_none() => return Err(resumable(stopped())),
                        stepped = job.step() => stepped?,
                    };
                    if !has_stepped {
                        return Ok(Cause::EndOfInput);
                    }
                }
                Some(()) = timer, if can_save => is_timer_due = true,
            }
            if let Some(checkpoints) = &mut checkpoints
                && job.steps.can_save()
                && (is_timer_due || checkpoints.is_due(job))
            {
                checkpoints.begin(job, Cause::Interval).await?;
            }
        }
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Interrupted, "the job was stopped, and committed nothing")
}

fn resumable(error: Error) -> Error {
    error.with_help("run it again to go on from its last checkpoint")
}
