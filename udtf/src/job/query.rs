//! One query, from its logical plan to its operators.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

use super::watermarks::Watermarks;
use crate::metrics::{Monitor, RecordWriter};
use crate::planner::{
    GroupAggregate, Lags, first_to_run_once, fuse_windows, node_of, plan_job,
    project_nondeterministic_calls, properties, shared_scans, source_identities,
};
use crate::source::ends;
use crate::step::{JobSettings, StepPlan, StepsExec};
use crate::stream::RowOrder;
use crate::time::{TimeOptions, Watermark, Zone};

/// How a query is run. The threads and the size of a batch are the session's `target_partitions`
/// and `batch_size`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct StepOptions {
    /// Whether the order of the rows matters.
    pub order: RowOrder,
    /// The most rows that a step takes from a table. By default it suits the number of threads.
    pub step_rows: Option<usize>,
    /// Whether a bounded query gives a changelog, as one that never ends does, or only final rows.
    pub changes: bool,
    /// Whether its final rows must be those that its changes would leave, as in Flink's streaming
    /// mode. That matters to LISTAGG, LAST_VALUE and the like over rows that update.
    pub may_update: bool,
    /// The query's name in saved state. [`StepSet::save`](crate::StepSet::save) needs one.
    pub saved_as: Option<String>,
    /// The positions of the columns by which its destination replaces rows, if it does. Saved state
    /// is compatible only with a query that computes them in the same way.
    pub key: Vec<usize>,
    /// Set if a query that ends is to give all its rows before the others of its set give any. Of
    /// several such, the lowest number is first. It has no effect if the query shares a table.
    pub priority: Option<usize>,
    /// Keeps late and rejected rows for
    /// [`StepSet::take_dropped_rows`](crate::StepSet::take_dropped_rows), with their stored columns
    /// as this function writes them. It holds for all the queries of a set.
    pub keeps_dropped_rows: Option<RecordWriter>,
}

impl JobSettings {
    pub(crate) fn for_queries(
        state: &SessionState,
        queries: &[(LogicalPlan, StepOptions)],
    ) -> Self {
        let (usual, options) = (Self::new(state.config()), queries.iter().map(|it| &it.1));
        let step_rows = options.clone().filter_map(|it| it.step_rows).min();
        Self {
            step_rows: step_rows.map_or(usual.step_rows, |rows| rows.max(1)),
            monitor: Monitor::new(options.clone().find_map(|it| it.keeps_dropped_rows)),
            is_saved: options.clone().all(|it| it.saved_as.is_some()),
            ..usual
        }
    }
}

/// A planned query.
pub struct Query {
    logical: LogicalPlan,
    physical: Arc<dyn ExecutionPlan>,
    pub(crate) context: Arc<TaskContext>,
    pub(crate) saved_as: Option<String>,
    pub(crate) key: Vec<usize>,
    /// The plan to run in each step, or `None` if the query runs once.
    pub(crate) step_plan: Option<StepPlan>,
    monitor: Monitor,
    lags: Lags,
    zone: Zone,
}

impl Query {
    pub(crate) async fn plan_all(
        state: &SessionState,
        queries: &[(LogicalPlan, StepOptions)],
        settings: JobSettings,
    ) -> Result<Vec<Self>> {
        let (is_saved, settings) = (settings.is_saved, Arc::new(settings));
        let mut optimized = Vec::new();
        for (plan, options) in queries {
            let mut state = state.clone();
            state.config_mut().set_extension(Arc::clone(&settings));
            let config = state.config_mut().options_mut();
            let wants_changes = options.changes || !properties(plan).is_bounded;
            let time = TimeOptions {
                wants_changes,
                may_update: options.may_update,
                is_job: true,
                ..TimeOptions::of(config)
            };
            config.extensions.insert(time);
            // On one thread, DataFusion's operators give their rows in the same order on every run.
            config.execution.target_partitions = 1;
            config.optimizer.enable_dynamic_filter_pushdown = false;
            config.optimizer.enable_topk_aggregation = false;
            // DataFusion's logical and physical planners disagree on whether IS TRUE can be NULL.
            config.execution.skip_physical_aggregate_schema_check = true;
            optimized.push((
                project_nondeterministic_calls(fuse_windows(state.optimize(plan)?)?)?,
                state,
                options,
            ));
        }
        let shared = shared_scans(optimized.iter().map(|(logical, ..)| logical));
        let mut planned = Vec::new();
        for (logical, state, options) in optimized {
            let physical = plan_job(&logical, &state, options.order, &options.key, &shared).await?;
            let (context, saved_as) = (state.task_ctx(), options.saved_as.clone());
            let steps = physical.downcast_ref::<StepsExec>();
            // In batch mode, a checkpoint never holds the groups of a GROUP BY.
            let is_batch_groups = is_saved
                && !options.may_update
                && node_of::<GroupAggregate>(first_to_run_once(&logical))
                    .is_some_and(GroupAggregate::is_plain_and_final);
            let step_plan = steps.filter(|_| !is_batch_groups).map(|steps| steps.step_plan.clone());
            let (monitor, key) = (settings.monitor.clone(), options.key.clone());
            let (lags, zone) =
                (Lags::of(&logical, &state), Zone::of_session(state.config_options())?);
            planned.push(Self {
                logical,
                physical,
                context,
                saved_as,
                key,
                step_plan,
                monitor,
                lags,
                zone,
            });
        }
        // A query that cannot resume from the middle runs once, so no checkpoint is taken inside it.
        let pipelines =
            planned.iter().filter_map(|it| Some(Arc::clone(&it.step_plan.as_ref()?.pipeline)));
        let pipelines = Vec::from_iter(pipelines);
        for query in planned.iter_mut().filter(|_| is_saved) {
            query.step_plan.take_if(|StepPlan { pipeline, .. }| {
                !pipeline.can_be_saved(pipelines.iter().filter(|it| !Arc::ptr_eq(it, pipeline)))
            });
        }
        Ok(planned)
    }

    /// Whether the rows have an extra last column with their [`Change`](crate::Change). If not, all
    /// rows are inserts. So are those of a sort, which takes only final rows.
    pub fn is_changelog(&self) -> bool {
        self.schema().fields().len() > self.logical.schema().fields().len()
    }

    /// The columns of the result.
    pub fn schema(&self) -> SchemaRef {
        self.physical.schema()
    }

    /// Whether its steps come to an end.
    pub fn is_bounded(&self) -> bool {
        ends(&self.physical)
    }

    /// Whether it gives all its rows in one step, which is endless if its input is.
    pub fn runs_once(&self) -> bool {
        self.step_plan.is_none()
    }

    /// How far its rows are complete after the last step.
    pub fn watermarks(&self) -> Watermarks {
        let Some(step_plan) = &self.step_plan else { return self.final_watermarks() };
        match (&step_plan.pipeline, step_plan.stream.watermark.get()) {
            (pipeline, Watermark::END) => {
                Watermarks::ended(&self.lags, self.zone, pipeline.latest_time())
            }
            (pipeline, watermark) => {
                Watermarks::running(&self.lags, self.zone, pipeline, watermark)
            }
        }
    }

    /// The [`Self::watermarks`] of a finished query that did not run in the job's own steps. They
    /// come from the event times that the job's monitor has seen.
    pub fn final_watermarks(&self) -> Watermarks {
        let times_ms =
            self.monitor.progress().event_times_ms.filter(|_| self.lags.source.is_some());
        let latest = times_ms.map_or(Watermark::START, |(_, latest_ms)| Watermark(latest_ms));
        Watermarks::ended(&self.lags, self.zone, latest)
    }

    /// The [identities](crate::StreamTable::with_identity) of the tables in which its saved state
    /// has a position.
    pub fn source_identities(&self) -> Vec<String> {
        source_identities(&self.logical)
    }

    /// The optimized plan, for display.
    pub fn logical_plan(&self) -> &LogicalPlan {
        &self.logical
    }

    /// The operators, for display.
    pub fn physical_plan(&self) -> &Arc<dyn ExecutionPlan> {
        &self.physical
    }
}
