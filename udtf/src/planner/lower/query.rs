//! Planning a whole query: the parts that run in steps, and those that run once above them.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, UserDefinedLogicalNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::lowering::Lowering;
use super::needs::{LateRows, Needs};
use crate::planner::fuse::fuse_windows;
use crate::planner::nodes::{InSteps, Once, StateTtl, node_of};
use crate::planner::properties::properties;
use crate::planner::split::{Splitter, first_to_run_once, operator_name, runs_in_steps};
use crate::planner::tables::{scanned_columns, stream_table};
use crate::report::{KEEPS_TIME, refusal, unsupported};
use crate::source::{ArrivalNeed, PlanSource, StreamTable};
use crate::step::{
    ColumnSet, JobSettings, Pipeline, RevealSteps, ScanRequest, SharedScans, StepPlan, StepsExec,
};
use crate::stream::{ChangelogMode, RowOrder, Stream, StreamLayout};
use crate::time::TimeOptions;

#[derive(Debug)]
pub(crate) struct StepPlanner;

#[async_trait]
impl QueryPlanner for StepPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_once(plan, state, RowOrder::Defined).await
    }
}

/// The operators that give all the rows of `plan` as one stream.
async fn plan_once(
    plan: &LogicalPlan,
    state: &SessionState,
    order: RowOrder,
) -> Result<Arc<dyn ExecutionPlan>> {
    let job = state.config().get_extension::<JobSettings>();
    let splitter = Splitter::new(job.as_deref(), state.execution_props());
    let plan = splitter.split(fuse_windows(plan.clone())?, order)?;
    DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(LowerSteps)])
        .create_physical_plan(&plan, state)
        .await
}

/// The tables that `plans` read in steps, which may name one more than once.
pub(crate) fn shared_scans<'a>(plans: impl Iterator<Item = &'a LogicalPlan>) -> SharedScans {
    let mut shared = SharedScans::default();
    for plan in plans.filter(|plan| runs_in_steps(plan)) {
        let _ = plan.apply(|plan| {
            if let LogicalPlan::TableScan(scan) = plan
                && let Some(table) = stream_table(scan)
            {
                let columns = table.columns_to_read(scanned_columns(scan));
                shared.expect(table, columns, &scan.filters);
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    shared
}

/// The operators of a job. If they give a changelog, they have a column more than `plan`.
/// `key` has the columns by which its destination replaces rows, if it does.
pub(crate) async fn plan_job(
    plan: &LogicalPlan,
    state: &SessionState,
    order: RowOrder,
    key: &[usize],
    shared: &SharedScans,
) -> Result<Arc<dyn ExecutionPlan>> {
    let settings = JobSettings::of(state.config());
    if !Splitter::new(Some(&settings), state.execution_props()).runs_in_steps(plan) {
        return plan_once(plan, state, order).await;
    }
    let retracted = if key.is_empty() { ColumnSet::ALL } else { key.iter().copied().collect() };
    let needs = Needs { order, retracted, ..Needs::in_order(LateRows::Ignored) };
    let wants_changes = TimeOptions::of(state.config_options()).wants_changes;
    let steps = plan_steps(plan, state, (needs, wants_changes), shared).await?;
    RevealSteps.optimize(steps, state.config_options())
}

async fn plan_steps(
    plan: &LogicalPlan,
    state: &SessionState,
    (needs, wants_changes): (Needs, bool),
    shared: &SharedScans,
) -> Result<Arc<dyn ExecutionPlan>> {
    let settings = JobSettings::of(state.config());
    let pipeline = Pipeline::new(settings.threads, state.runtime_env());
    // Each mention of a table has tasks of its own.
    let unshared = SharedScans::default();
    let shared = if settings.boundaries.is_some() { &unshared } else { shared };
    let lowering = Lowering { state, settings: &settings, shared, pipeline: &pipeline };
    let stream = match wants_changes {
        true => lowering.lower(plan, needs).await?,
        false => lowering.final_rows(plan, needs).await?,
    };
    let layout = StreamLayout { has_arrivals: false, ..stream.layout };
    let schema = layout.schema(plan.schema().as_arrow(), &settings.monitor);
    let step_plan = StepPlan { stream, pipeline, schema, order: needs.order };
    Ok(match &settings.boundaries {
        Some(boundaries) => boundaries.above(step_plan),
        None => Arc::new(StepsExec::new(step_plan)),
    })
}

struct LowerSteps;

#[async_trait]
impl ExtensionPlanner for LowerSteps {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        state: &SessionState,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if let Some(once) = node.as_any().downcast_ref::<Once>() {
            let (settings, shared) = (&JobSettings::of(state.config()), &SharedScans::default());
            let lowering = Lowering {
                state,
                settings,
                shared,
                pipeline: &Pipeline::new(1, state.runtime_env()),
            };
            return lowering.once(once, inputs).map(Some);
        }
        let Some(InSteps { plan, order }) = node.as_any().downcast_ref() else { return Ok(None) };
        let needs = Needs { order: *order, ..Needs::in_order(LateRows::Ignored) };
        plan_steps(plan, state, (needs, false), &shared_scans([plan].into_iter())).await.map(Some)
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn lower(
        self,
        plan: &'a LogicalPlan,
        needs: Needs,
    ) -> BoxFuture<'a, Result<Stream>> {
        async move {
            let takes_time = needs.late != LateRows::Ignored && properties(plan).has_watermark;
            let is_union = matches!(first_to_run_once(plan), LogicalPlan::Union(_));
            if !(runs_in_steps(plan) || (takes_time && is_union)) {
                return self.run_once(plan, needs).await;
            }
            match plan {
                LogicalPlan::TableScan(scan) if let Some(table) = stream_table(scan) => {
                    self.table(plan, scan, &table, needs).await
                }
                LogicalPlan::SubqueryAlias(alias) => self.lower(&alias.input, needs).await,
                LogicalPlan::Filter(filter) => self.filter(plan, filter, needs).await,
                LogicalPlan::Projection(projection) => self.project(plan, projection, needs).await,
                LogicalPlan::Unnest(unnest) => self.unnest(plan, unnest, needs).await,
                LogicalPlan::Window(window) => self.over(plan, window, None, needs).await,
                LogicalPlan::Union(union) => self.union(plan, union, needs).await,
                LogicalPlan::Join(join) => self.join(plan, join, needs).await,
                _ if let Some(StateTtl { input, .. }) = node_of(plan) => {
                    self.lower(input, needs).await
                }
                _ if let Some(join) = node_of(plan) => self.temporal_join(plan, join, needs).await,
                _ if let Some(top) = node_of(plan) => self.top_n(plan, top, true, needs).await,
                _ if let Some(assign) = node_of(plan) => self.assign(plan, assign, needs).await,
                _ if let Some(windows) = node_of(plan) => self.windows(plan, windows, needs).await,
                _ if let Some(groups) = node_of(plan) => self.groups(plan, groups, needs).await,
                _ => internal_err!("{} cannot run in steps", plan.display()),
            }
        }
        .boxed()
    }

    /// The rows of the scan `plan`. Upserts become a complete changelog, unless they are wanted.
    async fn table(
        self,
        plan: &LogicalPlan,
        scan: &TableScan,
        table: &StreamTable,
        needs: Needs,
    ) -> Result<Stream> {
        if table.changelog_mode != ChangelogMode::Upsert || needs.takes_upserts {
            return self.scan(table, scanned_columns(scan), &scan.filters, needs).await;
        }
        let columns = table.columns_to_read(scanned_columns(scan));
        let Some(key) = table.primary_key() else {
            let message = format!(
                "`{}` needs a primary key, by which each change replaces a row",
                table.name
            );
            return Err(refusal(message, None, "declare PRIMARY KEY (…) NOT ENFORCED"));
        };
        let key = key.iter().filter_map(|at| columns.iter().position(|it| it == at)).collect();
        // The row that an upsert takes back may be late although the upsert is not.
        let late = if needs.late == LateRows::Ignored { needs.late } else { LateRows::Exact };
        let upserts =
            self.scan(table, columns, &[], Needs { late, sliced: None, ..needs.decoded() }).await?;
        self.normalize(plan, upserts, key, needs.order)
    }

    async fn scan(
        self,
        table: &StreamTable,
        columns: Vec<usize>,
        filters: &[Expr],
        needs: Needs,
    ) -> Result<Stream> {
        let lateness = match needs.late {
            LateRows::Ignored => ArrivalNeed::Ignored,
            LateRows::WhenBehind | LateRows::Tagged => ArrivalNeed::WhenBehind,
            LateRows::Exact | LateRows::Dropped | LateRows::Closed => ArrivalNeed::Exact,
        };
        let request = ScanRequest {
            columns,
            filters: filters.to_vec(),
            keys: needs.keys,
            lateness,
            sliced: needs.sliced,
            order: if needs.is_prompt { RowOrder::Any } else { needs.order },
        };
        Ok(self.pipeline.add_table(table.open(request, self.shared, self.state).await?))
    }

    /// The final rows of DataFusion's operators, as a table with no watermark.
    async fn run_once(self, plan: &LogicalPlan, needs: Needs) -> Result<Stream> {
        if needs.late != LateRows::Ignored && properties(plan).has_watermark {
            let operator = operator_name(first_to_run_once(plan));
            let message = format!("a window over {operator} of a stream is not supported");
            return Err(unsupported(message, None, KEEPS_TIME));
        }
        let rows = self.whole(plan).await?;
        let is_derived = rows.exists(|plan| Ok(plan.is::<StepsExec>()))?;
        let is_scan = matches!(first_to_run_once(plan), LogicalPlan::TableScan(_));
        let source = PlanSource::Plan(match self.settings.tasks {
            2.. if is_scan && rows.output_partitioning().partition_count() == 1 => {
                self.divide(rows)?
            }
            _ => Arc::new(CoalescePartitionsExec::new(rows)),
        });
        let columns = (0..plan.schema().fields().len()).collect();
        // A checkpoint knows it by this name, and must not take another table for one it has read.
        let mut tables = Vec::new();
        plan.apply_with_subqueries(|plan| {
            if let LogicalPlan::TableScan(scan) = plan {
                tables.push(scan.table_name.to_string());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let name = if tables.is_empty() { "(values)".to_owned() } else { tables.join(" and ") };
        let mut table = StreamTable::from_plan(&name, source);
        table.is_derived = is_derived;
        self.scan(&table, columns, &[], needs).await
    }

    /// A plan with no stage boundaries, which runs within whichever task reads it.
    pub(super) async fn whole(self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let mut state = self.state.clone();
        let settings = JobSettings { boundaries: None, tasks: 1, ..self.settings.clone() };
        state.config_mut().set_extension(Arc::new(settings));
        plan_once(plan, &state, RowOrder::Defined).await
    }

    /// Repartitions the scan beneath `rows` into one partition for each task, if the scan supports
    /// that.
    fn divide(self, rows: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let (tasks, mut config) =
            (self.settings.tasks, self.state.config_options().as_ref().clone());
        config.optimizer.prefer_existing_sort = true;
        let divided = rows.transform_up(|plan| {
            let parts = plan.children().is_empty().then(|| plan.repartitioned(tasks, &config));
            Ok(parts.transpose()?.flatten().map_or(Transformed::no(plan), Transformed::yes))
        });
        Ok(divided?.data)
    }
}
