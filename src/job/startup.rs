//! Starting a job that takes checkpoints. It goes on from its last one, or begins, or is refused
//! before it has written anything.
//!
//! ```text
//! find the store ──▶ check that it may start ──▶ take the job over ──▶ commit what ──▶ enter it in
//!                                                with a checkpoint     was pending     its tables
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::BoxFuture;
use windrow_udtf::{CheckpointKind, Clock, Query, StepSet};

use super::checkpoint::{Chain, Latest, Manifest, Phase, Store, unresumable};
use super::held::Held;
use super::location::Location;
use super::target::{Target, written_by_queries};
use super::{Job, explain};
use crate::connector::Owner;
use crate::error::{Error, Result};
use crate::types::UTC;

pub(super) const DEFAULT_INTERVAL_MS: i64 = 5000;

/// Tells the sources that a checkpoint is durable.
pub(super) type Acknowledgement = BoxFuture<'static, ()>;

/// The queries of a job, with a target for each of their tables and after them any that keeps the dropped rows.
pub(crate) struct Planned {
    pub(super) steps: StepSet,
    pub(super) targets: Vec<Target>,
}

/// Plans a job again, in the time zone that its checkpoint began with.
#[async_trait]
pub(crate) trait Replanner: Send + Sync {
    async fn plan_in(&self, zone: &str) -> Result<Planned>;
}

pub(super) struct Startup {
    pub(super) location: Location,
    pub(super) interval_ms: i64,
    pub(super) clock: Arc<dyn Clock>,
    /// Plans the job again in its checkpoint's zone. `None` if the user has chosen the zone.
    pub(super) replanner: Option<Box<dyn Replanner>>,
    /// Whether any checkpoint is to be discarded.
    pub(super) is_fresh: bool,
    /// Set if the job may only go on from a checkpoint, with the reason.
    pub(super) must_resume: Option<Error>,
}

/// A job that is ready for its first step.
pub(super) struct Started {
    pub(super) chain: Chain,
    /// The manifest of the next checkpoint. Its counts are those of earlier runs.
    pub(super) manifest: Manifest,
    pub(super) held: Held,
    pub(super) acknowledgement: Acknowledgement,
    pub(super) interval_ms: i64,
    pub(super) clock: Arc<dyn Clock>,
}

impl Startup {
    pub(super) async fn run(
        mut self,
        usual: Store,
        steps: &mut StepSet,
        targets: &mut [Target],
        job: &Job,
    ) -> Result<Started> {
        let is_bounded = steps.queries().iter().all(Query::is_bounded);
        let store = self.location.find(usual, job, self.is_fresh).await?;
        let mut chain = Chain::open(store.clone()).await?;
        let restored = if self.is_fresh { None } else { chain.restore(steps).await? };
        let (mut manifest, commits) = match restored {
            Some(restored) => {
                let (place, tables) =
                    (restored.place.clone(), written_by_queries(targets, steps.queries()));
                self.check_resumption(&restored.manifest, &place, steps, targets).await?;
                job.replan(explain::inserts(steps.queries(), targets), steps.monitor());
                targets.iter_mut().for_each(|target| target.had_rows = false);
                let (manifest, mut commits) = restored.resume(steps).await?;
                // The table of the dropped rows may come and go between runs.
                commits.truncate(tables + usize::from(manifest.owes_dropped_rows_to.is_some()));
                commits.resize(targets.len(), None);
                (manifest, commits)
            }
            None => {
                let admitted = self.begin(&store, steps, targets).await;
                if admitted.is_err() {
                    store.remove_folder().await?;
                }
                let manifest = admitted?;
                if !is_bounded {
                    tracing::info!("starting anew, with checkpoints in {store}");
                }
                (manifest, targets.iter().map(|_| None).collect())
            }
        };
        let (began, (state, acknowledgement)) =
            (Instant::now(), steps.save(CheckpointKind::Full)?.encode());
        let size_bytes = chain.append(&manifest, CheckpointKind::Full, &commits, state).await?;
        job.note_checkpoint(chain.status(size_bytes, began));
        chain.remove_unused(&manifest).await?;

        let owner = Owner {
            user: manifest.user.clone(),
            name: self.location.name.clone(),
            pipeline_name: self.location.registry.pipeline_name.clone(),
            is_bounded,
            interval: Duration::from_millis(self.interval_ms.unsigned_abs()),
            replaces: manifest.replaces.clone(),
            is_from_first_release: manifest.deployment.is_none(),
        };
        for (target, last) in targets.iter_mut().zip(commits) {
            target.sink.keep_journal(Arc::new(store.clone()));
            target.sink.resume(&owner, last).await.map_err(|error| error.at(target.span))?;
        }
        // Only now have the sinks agreed that they are the checkpoint's.
        self.location.registry.enter(&manifest.user, &manifest.replaces).await?;
        (manifest.is_registered, manifest.deployment) = (true, Some(self.location.deployment));

        let held = Held::restore(store, &manifest.held, targets).await?;
        if manifest.phase == Phase::Draining {
            steps.drain();
        }
        let wished = targets.iter().filter_map(|target| target.sink.checkpoint_interval());
        let interval = wished.fold(owner.interval, Duration::min);
        let interval_ms = i64::try_from(interval.as_millis()).unwrap_or(i64::MAX).max(1);
        let acknowledgement = Box::pin(acknowledgement);
        Ok(Started { chain, manifest, held, acknowledgement, interval_ms, clock: self.clock })
    }

    /// Fails as [`Self::run`] would, as far as the local disk tells. Gives the checkpoint that the
    /// job would go on from. It takes no lock and changes nothing, so the job may be running.
    pub(super) async fn dry_run(
        mut self,
        usual: Store,
        steps: &mut StepSet,
        targets: &mut [Target],
        job: &Job,
    ) -> Result<Option<String>> {
        usual.check_is_local()?;
        self.location.stay_on_disk();
        let store = self.location.find(usual, job, self.is_fresh).await?;
        let Some(latest) = Latest::read(&store).await? else {
            return self.check_beginning().await.map(|_| None);
        };
        self.check_resumption(&latest.manifest, &latest.place, steps, targets).await?;
        latest.check_compatible(steps).map(|()| Some(latest.place))
    }

    /// Starts a job that has no checkpoint, and gives the manifest of its first.
    async fn begin(
        &mut self,
        store: &Store,
        steps: &mut StepSet,
        targets: &mut [Target],
    ) -> Result<Manifest> {
        let is_bounded = steps.queries().iter().all(Query::is_bounded);
        let tables = written_by_queries(targets, steps.queries());
        let replaces = self.check_beginning().await?;
        if !is_bounded && self.is_fresh {
            tracing::warn!(
                "starting over: a window whose first rows are not read again will be partial, and \
                 can overwrite a complete row in the table"
            );
        } else if !is_bounded {
            let name = self.location.registry.pipeline_name.as_deref();
            for target in &mut targets[..tables] {
                if target.sink.has_earlier_commits(name).await.map_err(|it| it.at(target.span))? {
                    return Err(unknown_predecessor(&target.table, store).at(target.span));
                }
            }
        }
        steps.start(steps.recovery()).await?;
        Ok(Manifest::new(is_bounded, self.location.deployment.clone(), replaces))
    }

    /// Fails if to start over would repeat rows, and the user has not asked for that. Gives the
    /// commit users of the jobs that this one then replaces.
    async fn check_beginning(&mut self) -> Result<Vec<String>> {
        self.must_resume.take().map_or(Ok(()), Err)?;
        let Location { registry, deployment, .. } = &self.location;
        let mut earlier = registry.earlier_runs().await?;
        earlier.extend(self.location.first_release_run().await?);
        match earlier.first() {
            Some(run) if !self.is_fresh => Err(run.refusal(&deployment.folder)),
            _ => Ok(earlier.into_iter().map(|run| run.user).collect()),
        }
    }

    /// Fails unless the job can go on from the checkpoint at `place`, apart from its state. The job
    /// is planned again if that checkpoint has another zone than the machine.
    async fn check_resumption(
        &mut self,
        manifest: &Manifest,
        place: &str,
        steps: &mut StepSet,
        targets: &mut [Target],
    ) -> Result<()> {
        let (Location { registry, deployment, .. }, count) =
            (&mut self.location, written_by_queries(targets, steps.queries()));
        manifest.check_phase(steps.queries().iter().all(Query::is_bounded), place)?;
        manifest.check_dropped_rows_table(targets.get(count).map(|it| it.path.as_str()))?;
        let earlier = manifest.deployment.as_ref();
        // With no setting, the first release ran in UTC.
        let zone = earlier.map_or(UTC, |earlier| &earlier.zone);
        match &self.replanner {
            _ if zone == deployment.zone => {}
            Some(replanner) => {
                let mut planned = replanner.plan_in(zone).await?;
                *steps = planned.steps;
                targets.swap_with_slice(&mut planned.targets);
                zone.clone_into(&mut deployment.zone);
            }
            None if earlier.is_some() && steps.has_state() => {
                let now = &deployment.zone;
                let change = format!("the job began in the time zone {zone}, and is now in {now}");
                return Err(unresumable(Error::script(change), place));
            }
            None => {}
        }
        // Other tables are refused with the state, which names the difference better.
        let Some(earlier) = earlier.filter(|it| it.sinks.len() == count) else { return Ok(()) };
        let tables = Vec::from_iter(targets.iter().map(|target| target.table.as_str()));
        deployment.check_continues(earlier, &tables).map_err(|error| unresumable(error, place))?;
        if manifest.is_registered
            && let Some(table) = registry.table_without(&manifest.user).await?
        {
            return Err(Error::data(format!(
                "`{table}` is not the table that the job of {place} has written: it is in another \
                 place, or was dropped and created again, or another job has taken this one's place"
            ))
            .with_help("to move a table, move its whole folder, with the hidden files")
            .with_start_over());
        }
        Ok(())
    }
}

fn unknown_predecessor(table: &str, store: &Store) -> Error {
    Error::script(format!(
        "a job has committed to `{table}` before, but this one has no checkpoint in {store}; to \
         start over could write its rows twice"
    ))
    .with_help(
        "run it where it ran before, or SET 'execution.checkpointing.dir' to its checkpoints",
    )
    .with_start_over()
}
