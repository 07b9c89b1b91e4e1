//! Running a job that takes checkpoints.
//!
//! ```text
//! steps   ──▶──▶──▶ freeze, prepare ──▶──▶──▶──▶──▶ commit ──▶──▶ …
//!                         └──▶ write the checkpoint ──┘
//! ```
//!
//! A checkpoint is durable before its commits begin, and holds them, so a restart can repeat them.
//! A job that ends by itself commits only then: until then its checkpoints [hold](super::held) its
//! rows instead.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::TryStreamExt;
use futures::future::{BoxFuture, OptionFuture};
use windrow_udtf::{Clock, Extent, Query, StepSet};

use super::checkpoint::{Chain, Manifest, Phase, Store};
use super::held::Held;
use super::summary::Losses;
use super::target::Target;
use crate::connector::{Owner, PendingCommit};
use crate::error::{Error, ErrorKind, Result};

const DEFAULT_INTERVAL_MS: i64 = 5000;

/// How long a job that is stopped may go on starting. It may be waiting for a broker that is away.
const START_GRACE: Duration = Duration::from_secs(5);

/// The least time between two reports of late or rejected rows.
const REPORT_GAP: Duration = Duration::from_secs(60);

pub(super) struct Policy {
    interval_ms: i64,
    clock: Arc<dyn Clock>,
    pub(super) is_fresh: bool,
    pub(super) drains: bool,
}

impl Policy {
    pub(super) fn new(interval_ms: Option<i64>, clock: Arc<dyn Clock>) -> Self {
        let interval_ms = interval_ms.unwrap_or(DEFAULT_INTERVAL_MS);
        Self { interval_ms, clock, is_fresh: false, drains: false }
    }
}

/// Tells the sources that a checkpoint is durable.
type Receipt = BoxFuture<'static, ()>;

/// A checkpoint on its way to the store.
struct Flight {
    writing: SpawnedTask<Result<(Chain, Option<Receipt>)>>,
    commits: Vec<Option<PendingCommit>>,
}

/// What a checkpoint is taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// It is left out if nothing has happened.
    Interval,
    Stop,
    End,
}

pub(super) struct Runner<'a> {
    steps: &'a mut StepSet,
    targets: &'a mut [Target],
    policy: Policy,
    /// What the next checkpoint says. Its losses are those of earlier runs.
    manifest: Manifest,
    /// `None` during a flight, which has it.
    chain: Option<Chain>,
    flight: Option<Flight>,
    held: Held,
    telling_sources: Option<SpawnedTask<()>>,
    due_ms: i64,
    /// The rows that had been written at the last checkpoint, and whether it committed any.
    rows_prepared: u64,
    has_commits: bool,
    reported: Option<(Instant, Losses)>,
}

impl<'a> Runner<'a> {
    /// Gives the warnings for the job's summary.
    pub(super) async fn run(
        steps: &'a mut StepSet,
        targets: &'a mut [Target],
        store: Store,
        policy: Policy,
        stop: impl Future<Output = ()>,
    ) -> Result<Vec<String>> {
        let mut stop = pin!(stop);
        let is_bounded = steps.queries().iter().all(Query::is_bounded);
        let drains = policy.drains && !is_bounded;
        let mut starting = Box::pin(Self::start(steps, targets, store, policy));
        let (started, is_stopped) = tokio::select! {
            biased;
            started = &mut starting => (Some(started), false),
            () = &mut stop => match drains {
                true => (Some(starting.await), true),
                false => (tokio::time::timeout(START_GRACE, starting).await.ok(), true),
            }
        };
        let mut runner = match started {
            Some(started) => started?,
            None if is_bounded => return Err(stopped()),
            None => return Ok(vec!["the job was stopped before it had read a row".to_owned()]),
        };
        let stop = pin!(async {
            if !is_stopped {
                stop.await;
            }
        });
        let occasion = runner.step_until(stop, drains).await?;
        runner.conclude(occasion).await?;
        Ok(runner.manifest.losses.of_earlier_runs())
    }

    /// Restores the last checkpoint, takes the job over with one of its own, and commits.
    async fn start(
        steps: &'a mut StepSet,
        targets: &'a mut [Target],
        store: Store,
        policy: Policy,
    ) -> Result<Self> {
        let is_bounded = steps.queries().iter().all(Query::is_bounded);
        let mut chain = Chain::open(store.clone()).await?;
        let restored = if policy.is_fresh { None } else { chain.restore(steps).await? };
        let (manifest, commits) = match restored {
            Some(restored) => {
                targets.iter_mut().for_each(|target| target.had_rows = false);
                restored.resume(steps, is_bounded, &store).await?
            }
            None => {
                if policy.is_fresh && !is_bounded {
                    tracing::warn!(
                        "starting over: a window whose first rows are not read again will be \
                         partial, and can overwrite a complete row in the table"
                    );
                }
                steps.start(steps.recovery()).await?;
                (Manifest::new(is_bounded), targets.iter().map(|_| None).collect())
            }
        };
        let (state, receipt) = steps.save(Extent::Whole)?.encode();
        chain.append(&manifest, Extent::Whole, &commits, state).await?;
        chain.remove_unused(&manifest).await?;

        let owner = Owner { user: manifest.user.clone(), is_bounded };
        let has_commits = commits.iter().any(Option::is_some);
        for (target, last) in targets.iter_mut().zip(commits) {
            target.sink.resume(&owner, last).await.map_err(|error| error.at(target.span))?;
        }
        let held = Held::restore(store, &manifest.held, steps.queries(), targets).await?;
        if manifest.phase == Phase::Draining {
            steps.drain();
        }
        Ok(Self {
            due_ms: policy.clock.now_ms().saturating_add(policy.interval_ms),
            telling_sources: (!is_bounded).then(|| SpawnedTask::spawn(receipt)),
            steps,
            targets,
            policy,
            manifest,
            chain: Some(chain),
            flight: None,
            held,
            rows_prepared: 0,
            has_commits,
            reported: None,
        })
    }

    async fn step_until(
        &mut self,
        mut stop: Pin<&mut impl Future<Output = ()>>,
        drains: bool,
    ) -> Result<Occasion> {
        let has_long_step = self.steps.queries().iter().any(Query::runs_once);
        let mut is_stopped = false;
        loop {
            let is_landed = self.flight.is_none();
            let due = self.policy.clock.sleep_until(self.due_ms);
            let writing = OptionFuture::from(self.flight.as_mut().map(|it| &mut it.writing));
            tokio::select! {
                biased;
                () = &mut stop, if !is_stopped => {
                    if !drains {
                        return Ok(Occasion::Stop);
                    }
                    tracing::info!("draining: reading the rows that are there, and firing all windows");
                    (is_stopped, self.manifest.phase) = (true, Phase::Draining);
                    self.steps.drain();
                }
                Some(written) = writing => self.commit(written.map_err(Error::internal)??).await?,
                ready = self.steps.ready() => {
                    ready?;
                    let may_abandon = has_long_step && self.manifest.is_bounded;
                    let has_ended = tokio::select! {
                        biased;
                        () = &mut stop, if may_abandon => return Err(stopped()),
                        stepped = self.step() => !stepped?,
                    };
                    if has_ended {
                        return Ok(Occasion::End);
                    }
                    let is_full = !self.manifest.is_bounded
                        && self.targets.iter().any(|target| target.sink.is_full());
                    if is_full || (is_landed && self.policy.clock.now_ms() >= self.due_ms) {
                        self.checkpoint(Occasion::Interval).await?;
                    }
                }
                () = due, if is_landed => self.checkpoint(Occasion::Interval).await?,
            }
        }
    }

    /// False if there is no step left.
    async fn step(&mut self) -> Result<bool> {
        let Some(outputs) = self.steps.next_step().await? else { return Ok(false) };
        for (at, mut rows) in outputs {
            let target = &mut self.targets[at];
            while let Some(batch) =
                rows.try_next().await.map_err(|e| Error::from(e).at(target.span))?
            {
                if batch.num_rows() == 0 {
                    continue;
                }
                if self.manifest.is_bounded && target.sink.waits_for_commit() {
                    self.held.add(at, &batch).await?;
                }
                target.write(batch).await?;
            }
        }
        Ok(true)
    }

    /// Freezes the job, and starts to write the checkpoint.
    async fn checkpoint(&mut self, occasion: Occasion) -> Result<()> {
        let mut chain = self.land().await?;
        self.due_ms = self.policy.clock.now_ms().saturating_add(self.policy.interval_ms);
        let losses = self.report_losses();
        let extent = if occasion == Occasion::End { Extent::Whole } else { chain.next_extent() };
        let saved = self.steps.save(extent)?;
        let is_needed = occasion != Occasion::Interval || extent == Extent::Whole;
        // Commits that are done are not left in the last checkpoint for long: the proof that they
        // are done, such as a table's snapshot, may expire.
        if !is_needed && !saved.has_changes() && !self.has_commits {
            let check = async move { chain.check_ownership().await.map(|()| (chain, None)) };
            self.flight = Some(Flight { writing: SpawnedTask::spawn(check), commits: Vec::new() });
            return Ok(());
        }

        let commits_now = !self.manifest.is_bounded || occasion == Occasion::End;
        let mut commits = Vec::new();
        for (target, query) in self.targets.iter_mut().zip(self.steps.queries()) {
            let is_held = !commits_now && target.sink.waits_for_commit();
            commits.push(if is_held {
                None
            } else {
                Some(target.prepare(chain.next_id(), query).await?)
            });
        }
        let rows_written = self.targets.iter().map(|target| target.rows_written).sum();
        self.has_commits = commits_now && rows_written > self.rows_prepared;
        self.rows_prepared = rows_written;
        self.manifest.held = if commits_now { Vec::new() } else { self.held.flush().await? };

        let manifest = Manifest { losses: self.manifest.losses + losses, ..self.manifest.clone() };
        let stored = commits.clone();
        let write = async move {
            let (state, receipt) = saved.encode();
            chain.append(&manifest, extent, &stored, state).await?;
            Ok((chain, commits_now.then(|| Box::pin(receipt) as Receipt)))
        };
        self.flight = Some(Flight { writing: SpawnedTask::spawn(write), commits });
        Ok(())
    }

    /// Ends a flight whose checkpoint is durable.
    async fn commit(&mut self, (chain, receipt): (Chain, Option<Receipt>)) -> Result<()> {
        let commits = self.flight.take().map(|flight| flight.commits).unwrap_or_default();
        self.chain = Some(chain);
        for (target, pending) in self.targets.iter_mut().zip(commits) {
            OptionFuture::from(pending.map(|pending| target.commit(pending))).await.transpose()?;
        }
        if let Some(receipt) = receipt {
            self.telling_sources = Some(SpawnedTask::spawn(receipt));
        }
        Ok(())
    }

    /// Waits for the flight, if there is one, and takes the chain.
    async fn land(&mut self) -> Result<Chain> {
        if let Some(flight) = &mut self.flight {
            let written = (&mut flight.writing).await.map_err(Error::internal)??;
            self.commit(written).await?;
        }
        self.chain.take().ok_or_else(|| Error::internal("a checkpoint failed before"))
    }

    async fn conclude(&mut self, occasion: Occasion) -> Result<()> {
        self.checkpoint(occasion).await?;
        let mut chain = self.land().await?;
        if !self.manifest.is_bounded && (self.has_commits || occasion == Occasion::End) {
            if occasion == Occasion::End {
                self.manifest.phase = Phase::Ended;
            }
            self.chain = Some(chain);
            self.checkpoint(Occasion::Stop).await?;
            chain = self.land().await?;
        }
        OptionFuture::from(self.telling_sources.take()).await;
        match (self.manifest.is_bounded, occasion) {
            (true, Occasion::End) => return chain.remove_all(&self.manifest).await,
            (true, _) => return Err(stopped()),
            (false, Occasion::End) => tracing::info!("the job has ended for good"),
            (false, _) => tracing::info!("stopped at {chain}; run the same command to go on"),
        }
        Ok(())
    }

    /// The losses of this run. A job that never ends has no summary to wait for, so it logs them.
    fn report_losses(&mut self) -> Losses {
        let losses = Losses::from(self.steps.monitor().progress());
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

fn stopped() -> Error {
    Error::new(ErrorKind::Interrupted, "the job was stopped, and committed nothing")
        .with_help("run it again to go on from its last checkpoint")
}
