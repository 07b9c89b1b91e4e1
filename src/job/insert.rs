//! A job that writes tables.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{FusedFuture, join_all, select};
use windrow_udtf::{Query, StepSet, TimeOptions};

use super::backfill::Backfill;
use super::checkpoint::Store;
use super::handle::{JobRegistration, SavedAs};
use super::location::{Checkpointing, Location};
use super::plan::{Plan, progress_of};
use super::remote::RemoteResults;
use super::runner::Runner;
use super::running::RunningJob;
use super::startup::{DEFAULT_INTERVAL_MS, Planned, Replanner, Startup};
use super::target::{Target, target_of, written_by_queries};
use super::unplanned::{UnplannedInsert, UnplannedTarget};
use super::{
    DROPPED_ROWS_TABLE, DroppedRows, Job, JobStatus, Jobs, Stop, Summary, dropped, explain, shared,
};
use crate::connector::{Identity, SinkMode};
use crate::error::{Error, Result};
use crate::sql;

/// How long a job that is stopped may go on compacting its tables.
const FINISH_GRACE: Duration = Duration::from_secs(5);

const BACKFILL_IS_DONE: &str = "this INSERT has run before, beside the job that never ends and \
    writes the same table, so it is not repeated; to repeat it, \
    run it in a script of its own";

/// An INSERT, or a set of them, that is planned and checked, and has written nothing yet.
///
/// A job that ends commits all the rows of a Paimon or file table or none. One that never ends
/// commits at each checkpoint, and goes on from its last when it is run again. Dropping a job while
/// it runs is as safe as a crash, but may leave hidden files behind.
#[must_use = "an INSERT does nothing until it is run"]
pub struct Insert {
    pub(super) steps: StepSet,
    /// A target for each table that the queries of `steps` write, and then the table of the dropped rows, if there is one.
    pub(super) targets: Vec<Target>,
    pub(super) checkpoints: Option<(Store, Startup)>,
    /// Set if the job takes no checkpoints and may not run, with the reason.
    pub(super) refusal: Option<Error>,
    /// If this job ends: a backfill for each table that an unbounded job of its script may also
    /// write.
    backfills: Vec<Backfill>,
    is_fresh: bool,
    /// Whether it fails if most of its rows were late.
    needs_sorted_input: bool,
    /// The results of each query, if a cluster runs them. Otherwise it is empty.
    remote: Vec<Box<dyn RemoteResults>>,
    warnings: Vec<String>,
    started: Instant,
    drains: bool,
    registration: JobRegistration,
}

impl Insert {
    /// `inserts_to_plan` are not empty, and share their settings.
    pub(crate) async fn plan(
        inserts_to_plan: Vec<UnplannedInsert<'_>>,
        dropped: Option<DroppedRows>,
        wish: &Checkpointing,
        jobs: &Jobs,
    ) -> Result<Self> {
        let started = Instant::now();
        let is_unbounded = inserts_to_plan.iter().any(|it| it.plan.shape.is_unbounded);
        let Plan { state, remote, allows_unsorted_input, .. } = &inserts_to_plan[0].plan;
        let needs_sorted_input = !is_unbounded && dropped.is_none() && !allows_unsorted_input;
        // A cluster repeats what it loses, and needs no checkpoints.
        let (state, is_remote, mut remote) = (state.clone(), remote.is_some(), Vec::new());
        let is_saved = is_unbounded || (wish.interval_ms.is_some() && !is_remote);
        let (must_step, mut queries) = (is_saved || inserts_to_plan.len() > 1, Vec::new());
        let (mut tables, mut warnings) =
            (shared::by_table(inserts_to_plan, dropped.as_ref())?, Vec::new());
        for UnplannedTarget { destination, queries: of_table, .. } in &mut tables {
            let is_shared = of_table.len() > 1;
            for query in of_table {
                let options = match is_remote {
                    true => query.options_for_cluster(destination),
                    false => query.options_for_sink(destination, must_step, is_unbounded),
                };
                let mut options = options.map_err(|error| error.at(query.insert.table.span()))?;
                options.saved_as = is_saved.then(|| query.saved_as.clone());
                options.keeps_dropped_rows = dropped.as_ref().map(|_| dropped::records as _);
                // A backfill must not overwrite newer rows.
                options.priority = (is_shared && is_unbounded && !query.plan.shape.is_unbounded)
                    .then_some(query.turn);
                remote.extend(query.submit(destination, &options).await.transpose()?);
                queries.push((query.plan.logical.clone(), options));
                for warning in query.plan.shape.warnings.drain(..) {
                    if !warnings.contains(&warning) {
                        warnings.push(warning);
                    }
                }
            }
        }
        let steps = StepSet::plan(&state, &queries).await?;
        let (clock, zone) =
            (TimeOptions::of(state.config_options()).clock, sql::zone_of(&state).to_owned());

        let dropped = dropped.map(|it| it.into_target(queries.len(), &zone)).transpose()?;
        let (mut targets, mut first) = (Vec::new(), 0);
        for table in tables {
            let planned = Vec::from_iter(&steps.queries()[first..][..table.queries.len()]);
            targets.push(table.into_target(&planned, first, is_unbounded)?);
            first += planned.len();
        }
        let checkpoints = if is_saved && can_be_saved(&steps, &targets, &mut warnings)? {
            let location = Location::new(wish, (steps.queries(), &targets), &zone, jobs)?;
            let interval_ms = wish.interval_ms.unwrap_or(DEFAULT_INTERVAL_MS);
            let (replanner, is_fresh, must_resume) = (None, false, None);
            Some((
                location.usual_store(),
                Startup { location, interval_ms, clock, replanner, is_fresh, must_resume },
            ))
        } else {
            None
        };
        let tables = Vec::from_iter(targets.iter().map(|it| it.table.as_str())).join(", ");
        let location = checkpoints.as_ref().map(|(_, startup)| &startup.location);
        let saved_as = location.map(|it| SavedAs {
            name: it.name.clone(),
            fingerprint: it.fingerprint.clone(),
            is_settled: false,
            is_bounded: !is_unbounded,
            reads: it.deployment.sources.iter().map(Identity::address).collect(),
            writes: targets.iter().flat_map(Target::addresses).collect(),
        });
        let plan = explain::inserts(steps.queries(), &targets);
        let registration = jobs.add(Some(tables), saved_as, plan, steps.monitor());
        targets.extend(dropped);
        Ok(Self {
            steps,
            targets,
            checkpoints,
            refusal: None,
            backfills: Vec::new(),
            is_fresh: false,
            needs_sorted_input,
            remote,
            warnings,
            started,
            drains: false,
            registration,
        })
    }

    /// Has the job planned again if it goes on from a checkpoint that began in another time zone.
    pub(crate) fn follow_zone_of_checkpoint(
        &mut self,
        replanner: impl FnOnce() -> Box<dyn Replanner>,
    ) {
        if let Some((_, startup)) = &mut self.checkpoints {
            startup.replanner = Some(replanner());
        }
    }

    pub(crate) fn into_planned(self) -> Planned {
        Planned { steps: self.steps, targets: self.targets }
    }

    /// Tells it the INSERTs of its script, so that it neither takes the checkpoint of another nor
    /// repeats its rows beside one.
    pub(crate) fn note_script(
        &mut self,
        script: &[sql::ScriptInsert],
        settings: &Checkpointing,
        jobs: &Jobs,
    ) {
        if let Some((_, startup)) = &mut self.checkpoints {
            startup.location.registry.note_script(script);
        }
        if self.is_bounded() {
            let has_endless_job = jobs.names_in_use().iter().any(|it| !it.is_bounded);
            let backfill = |target| Backfill::of(target, script, settings, has_endless_job);
            let tables = written_by_queries(&self.targets, self.steps.queries());
            self.backfills = self.targets[..tables].iter().filter_map(backfill).collect();
        }
    }

    /// What is likely a mistake in the query. Show these before it runs.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether the job ends by itself.
    pub fn is_bounded(&self) -> bool {
        self.steps.queries().iter().all(Query::is_bounded)
    }

    /// Makes the job start over, whatever checkpoint it has. The checkpoint is then lost.
    pub fn start_fresh(&mut self) {
        self.is_fresh = true;
        self.checkpoints.iter_mut().for_each(|(_, startup)| startup.is_fresh = true);
    }

    /// Makes a stop end the job for good: it reads the rows that are there by then, and fires all
    /// its windows. A job that ends by itself is not affected.
    pub fn drain_on_stop(&mut self) {
        self.drains = true;
    }

    pub(crate) fn explain(&self) -> String {
        let plans = self.steps.queries().iter().enumerate().map(|(number, query)| {
            explain::explain(query, Some(&self.targets[target_of(&self.targets, number)].explain()))
        });
        plans.collect::<Vec<_>>().join("\n")
    }

    /// Fails if the job would not start. Gives the checkpoint that it would go on from. The job
    /// cannot be run afterwards.
    pub(crate) async fn dry_run(&mut self) -> Result<Option<String>> {
        for backfill in self.backfills.iter().filter(|it| it.is_on_disk()) {
            if backfill.is_done().await? {
                self.warnings.push(BACKFILL_IS_DONE.to_owned());
                return Ok(None);
            }
        }
        match self.checkpoints.take() {
            Some((store, startup)) => {
                startup
                    .dry_run(store, &mut self.steps, &mut self.targets, &self.registration.0)
                    .await
            }
            None => self.refusal.take().map_or(Ok(None), Err),
        }
    }

    /// A view of the job, for another task.
    pub fn job(&self) -> Job {
        self.registration.0.clone()
    }

    /// Runs the job to its end, and commits.
    ///
    /// # Errors
    /// If a row cannot be read, computed or stored. A table then has what was last committed.
    pub async fn run(self) -> Result<Summary> {
        self.run_until(std::future::pending()).await
    }

    /// As [`run`](Self::run), but only until `stop` completes. A job that never ends then takes a
    /// checkpoint, commits and succeeds. Any other gives up, unless its commit has begun.
    ///
    /// # Errors
    /// Also [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted), when it gives up.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<Summary> {
        let (is_bounded, job) = (self.is_bounded(), self.job());
        let usual = if self.drains { Stop::Drain } else { Stop::Keep };
        let stop = async {
            let (told, requested) = (pin!(stop.map(|()| usual)), pin!(job.stop_requested()));
            let how = select(told, requested).await;
            if is_bounded { Stop::Keep } else { how.factor_first().0 }
        };
        let mut stop = pin!(stop.fuse());
        let outcome = self.run_unless_done(&mut stop).await;
        let was_stopped = stop.is_terminated() && !is_bounded;
        let tables = written_by_queries(&self.targets, self.steps.queries());
        let progress = progress_of(self.steps.monitor(), self.steps.queries(), &self.remote);
        drop((self.steps, self.remote));
        let warnings = match outcome {
            Ok(warnings) => warnings,
            Err(mut error) => {
                for target in &mut self.targets {
                    target.sink.abort().await;
                    if is_bounded && target.may_have_shown_rows() {
                        let table = &target.table;
                        error = error.with_help(format!(
                            "rows that were already sent to `{table}` stay there"
                        ));
                    }
                }
                let error = error.at(self.targets[0].span);
                self.registration.fail(&error);
                return Err(error);
            }
        };
        let finish = join_all(self.targets.iter_mut().map(|target| target.sink.finish()));
        let grace = async {
            if !stop.is_terminated() {
                stop.await;
            }
            tokio::time::sleep(FINISH_GRACE).await;
        };
        select(pin!(finish), pin!(grace)).await;
        let rows_written = self.targets[..tables].iter().map(Target::rows_accepted).sum();
        let mut summary = Summary::new(progress, is_bounded, rows_written, self.started.elapsed());
        summary.advice = job.advice();
        if progress.rows_late + progress.rows_rejected > 0 {
            summary.advice.push(match self.targets.get(tables) {
                Some(kept) => format!("the rows that were dropped are in `{}`", kept.table),
                None => format!("to keep the rows that are dropped, SET '{DROPPED_ROWS_TABLE}'"),
            });
        }
        summary.warnings.extend(warnings);
        for target in self.targets.iter().filter(|it| it.had_rows && it.rows_written > 0) {
            summary.warnings.push(format!(
                "`{}` only appends and already had rows: if this job ran before, they are now \
                 there twice",
                target.table
            ));
        }
        summary.table = job.target().map(str::to_owned);
        self.registration.end(if was_stopped { JobStatus::Canceled } else { JobStatus::Finished });
        Ok(summary)
    }

    /// Runs the job, unless it is a backfill that has run before. Gives the warnings for its
    /// summary.
    async fn run_unless_done(&mut self, stop: impl Future<Output = Stop>) -> Result<Vec<String>> {
        for backfill in &self.backfills {
            if self.is_fresh {
                backfill.set_done(false).await?;
            } else if backfill.is_done().await? {
                return Ok(vec![BACKFILL_IS_DONE.to_owned()]);
            }
        }
        if self.checkpoints.is_none() {
            self.refusal.take().map_or(Ok(()), Err)?;
        }
        let (steps, targets, handle) =
            (&mut self.steps, &mut self.targets[..], &self.registration.0);
        let runner = Runner {
            job: RunningJob { steps, targets, held: None, handle },
            remote: &mut self.remote,
            needs_sorted_input: self.needs_sorted_input,
        };
        let warnings = runner.run(self.checkpoints.take(), stop).await?;
        for backfill in &self.backfills {
            backfill.set_done(true).await?;
        }
        Ok(warnings)
    }
}

/// A query that never ends and is one long step has no place for a checkpoint. It may still print.
fn can_be_saved(steps: &StepSet, targets: &[Target], warnings: &mut Vec<String>) -> Result<bool> {
    let is_one_step = |query: &Query| query.runs_once() && !query.is_bounded();
    let Some(at) = steps.queries().iter().position(is_one_step) else { return Ok(true) };
    let problem = "an OFFSET or a LIMIT within a query that never ends cannot be checkpointed";
    if let [only] = targets
        && matches!(only.sink.mode(), SinkMode::Show | SinkMode::Discard)
    {
        warnings.push(format!("{problem}, so this job starts over on every run"));
        return Ok(false);
    }
    Err(Error::unsupported(problem)
        .at(targets[target_of(targets, at)].input(at).span)
        .with_help("give the table an end, or rank its rows with ROW_NUMBER"))
}
