//! Physical planning of what runs in steps.
//!
//! The hidden column, of watermarks or of changes, is added here, after logical optimization and
//! only where an operator needs it. It is always the last, so the others keep their positions.

mod aggregate;
mod join;
mod lookup;
mod matching;
mod once;
mod over;
mod ranks;
mod rows;
mod time;
mod top_n;
mod traits;
mod union;
mod windows;

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, UserDefinedLogicalNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PhysicalExpr};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::FutureExt;
use futures::future::BoxFuture;

pub(crate) use self::traits::{CHANGE_CONDITIONS, change_traits};
use super::fuse::fuse_windows;
use super::nodes::{InSteps, Once, node_of};
use super::split::{Splitter, first_to_run_once, operator_name, runs_in_steps};
use super::tables::{has_watermark, stream_table};
use crate::expr::{Usage, physical_expr};
use crate::report::{KEEPS_TIME, unsupported};
use crate::step::{
    Change, Lateness, Pipeline, PlanSource, Positions, Request, RevealSteps, RowOrder, Settings,
    SharedScans, StepPlan, StepsExec, StreamTable,
};

#[derive(Debug)]
pub(super) struct StepPlanner;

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
    let job = state.config().get_extension::<Settings>();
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
                shared.expect(table, scanned_columns(scan), &scan.filters);
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    shared
}

fn scanned_columns(scan: &TableScan) -> Vec<usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.projected_schema.fields().len()).collect())
}

/// The operators of a job. If they give a changelog, they have a column more than `plan`.
pub(crate) async fn plan_job(
    plan: &LogicalPlan,
    state: &SessionState,
    order: RowOrder,
    shared: &SharedScans,
) -> Result<Arc<dyn ExecutionPlan>> {
    let settings = Settings::of(state.config());
    if !Splitter::new(Some(&settings), state.execution_props()).runs_in_steps(plan) {
        return plan_once(plan, state, order).await;
    }
    let steps = plan_steps(plan, state, order, shared).await?;
    RevealSteps.optimize(steps, state.config_options())
}

async fn plan_steps(
    plan: &LogicalPlan,
    state: &SessionState,
    order: RowOrder,
    shared: &SharedScans,
) -> Result<Arc<dyn ExecutionPlan>> {
    let settings = Settings::of(state.config());
    let needs = Needs { order, ..Needs::in_order(Late::Ignored) };
    let pipeline =
        &Pipeline::with_cuts(settings.threads, state.runtime_env(), settings.cuts.clone());
    // Each mention of a table has tasks of its own.
    let unshared = SharedScans::default();
    let shared = if settings.cuts.is_some() { &unshared } else { shared };
    let steps =
        Lowering { state, settings: &settings, shared, pipeline }.lower(plan, needs).await?;
    let schema = with_hidden(plan, changes(&steps, plan).map(|_| Change::field()));
    Ok(match &settings.cuts {
        Some(cuts) => cuts.above(steps, schema),
        None => Arc::new(StepsExec::new(steps, schema, order)),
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
            let (settings, shared) = (&Settings::of(state.config()), &SharedScans::default());
            let lowering = Lowering {
                state,
                settings,
                shared,
                pipeline: &Pipeline::new(1, state.runtime_env()),
            };
            return lowering.once(once, inputs).map(Some);
        }
        let Some(InSteps(plan)) = node.as_any().downcast_ref() else { return Ok(None) };
        // An operator that runs once, such as LIMIT, may depend on the order of its rows.
        plan_steps(plan, state, RowOrder::Defined, &shared_scans([plan].into_iter()))
            .await
            .map(Some)
    }
}

/// What an operator needs of those beneath it.
#[derive(Clone, Copy)]
struct Needs {
    late: Late,
    order: RowOrder,
    /// The columns that are only grouped by, and so may be dictionary-encoded.
    keys: Positions,
    /// Whether the changes of a Top-N may be summed up over each step, whatever `order` is.
    takes_net_changes: bool,
}

impl Needs {
    fn in_order(late: Late) -> Self {
        Self { late, order: RowOrder::Defined, keys: Positions::NONE, takes_net_changes: false }
    }

    /// For an operator that passes on no encoded column.
    fn decoded(self) -> Self {
        Self { keys: Positions::NONE, ..self }
    }
}

/// What is to be done about late rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Late {
    Ignored,
    /// They come with the hidden column.
    Marked,
    /// So do all other rows, if they come straight from a table.
    Exact,
    /// The window function beneath tags their copies for windows that have fired.
    Tagged,
    /// The window function beneath makes no such copies, and passes on exact watermarks.
    Dropped,
    /// As `Dropped`, and a window allows no lateness.
    Closed,
}

/// The position of the hidden column, if `steps`, the plan of `logical`, has one.
fn hidden(steps: &StepPlan, logical: &LogicalPlan) -> Option<(usize, FieldRef)> {
    let visible = logical.schema().fields().len();
    Some((visible, Arc::clone(steps.step.schema().fields().get(visible)?)))
}

fn changes(steps: &StepPlan, logical: &LogicalPlan) -> Option<usize> {
    hidden(steps, logical).filter(|(_, field)| field.name() == Change::field().name()).map(|h| h.0)
}

fn with_hidden(plan: &LogicalPlan, hidden: Option<FieldRef>) -> SchemaRef {
    let schema = plan.schema().inner();
    let fields: Vec<_> = schema.fields().iter().cloned().chain(hidden).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

#[derive(Clone, Copy)]
struct Lowering<'a> {
    state: &'a SessionState,
    settings: &'a Settings,
    shared: &'a SharedScans,
    pipeline: &'a Arc<Pipeline>,
}

impl<'a> Lowering<'a> {
    fn lower(self, plan: &'a LogicalPlan, needs: Needs) -> BoxFuture<'a, Result<StepPlan>> {
        async move {
            let takes_time = needs.late != Late::Ignored && has_watermark(plan);
            let is_union = matches!(first_to_run_once(plan), LogicalPlan::Union(_));
            if !(runs_in_steps(plan) || (takes_time && is_union)) {
                return self.run_once(plan, needs).await;
            }
            match plan {
                LogicalPlan::TableScan(scan) if let Some(table) = stream_table(scan) => {
                    self.scan(&table, scanned_columns(scan), &scan.filters, needs).await
                }
                LogicalPlan::SubqueryAlias(alias) => self.lower(&alias.input, needs).await,
                LogicalPlan::Filter(filter) => self.filter(filter, needs).await,
                LogicalPlan::Projection(projection) => self.project(projection, needs).await,
                LogicalPlan::Unnest(unnest) => self.unnest(plan, unnest, needs).await,
                LogicalPlan::Window(window) => self.over(plan, window, needs).await,
                LogicalPlan::Union(union) => self.union(plan, union, needs).await,
                LogicalPlan::Join(join) => self.join(plan, join, needs).await,
                _ if let Some(top) = node_of(plan) => self.top_n(plan, top, true, needs).await,
                _ if let Some(assign) = node_of(plan) => self.assign(plan, assign, needs).await,
                _ if let Some(windows) = node_of(plan) => self.windows(windows, needs).await,
                _ if let Some(groups) = node_of(plan) => self.groups(plan, groups, needs).await,
                _ => internal_err!("{} cannot run in steps", plan.display()),
            }
        }
        .boxed()
    }

    fn expr(self, expr: &Expr, input: &LogicalPlan) -> Result<Arc<dyn PhysicalExpr>> {
        physical_expr(expr, Usage::Value, input.schema(), self.state.execution_props())
    }

    fn exprs(self, exprs: &[Expr], input: &LogicalPlan) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
        exprs.iter().map(|expr| self.expr(expr, input)).collect()
    }

    async fn scan(
        self,
        table: &StreamTable,
        columns: Vec<usize>,
        filters: &[Expr],
        needs: Needs,
    ) -> Result<StepPlan> {
        let lateness = match needs.late {
            Late::Ignored => Lateness::Ignored,
            Late::Marked | Late::Tagged => Lateness::Marked,
            Late::Exact | Late::Dropped | Late::Closed => Lateness::Exact,
        };
        let request = Request {
            columns,
            filters: filters.to_vec(),
            keys: needs.keys,
            lateness,
            order: needs.order,
        };
        Ok(self.pipeline.add_table(table.open(request, self.shared, self.state).await?))
    }

    /// The final rows of DataFusion's operators, as a table with no watermark.
    async fn run_once(self, plan: &LogicalPlan, needs: Needs) -> Result<StepPlan> {
        if needs.late != Late::Ignored && has_watermark(plan) {
            let operator = operator_name(first_to_run_once(plan));
            let message = format!("a window over {operator} of a stream is not supported");
            return Err(unsupported(message, None, KEEPS_TIME));
        }
        let rows = self.whole(plan).await?;
        let is_scan = matches!(first_to_run_once(plan), LogicalPlan::TableScan(_));
        let source = PlanSource::Plan(match self.settings.tasks {
            2.. if is_scan && rows.output_partitioning().partition_count() == 1 => {
                self.divide(rows)?
            }
            _ => Arc::new(CoalescePartitionsExec::new(rows)),
        });
        let columns = (0..plan.schema().fields().len()).collect();
        self.scan(&StreamTable::from_plan("(query)", source), columns, &[], needs).await
    }

    /// A plan with no cuts, which runs within whichever task reads it.
    async fn whole(self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let mut state = self.state.clone();
        let settings = Settings { cuts: None, tasks: 1, ..self.settings.clone() };
        state.config_mut().set_extension(Arc::new(settings));
        plan_once(plan, &state, RowOrder::Defined).await
    }

    /// `rows`, which a scan gives row by row, with a partition for each task if the scan can do that.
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

/// How many of `exprs` read a column of `input`.
fn readers<'a>(
    column: usize,
    exprs: impl IntoIterator<Item = &'a Expr>,
    input: &LogicalPlan,
) -> usize {
    let is_it = |read| input.schema().maybe_index_of_column(read) == Some(column);
    exprs.into_iter().filter(|expr| expr.column_refs().into_iter().any(is_it)).count()
}
