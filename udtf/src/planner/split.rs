//! Setting what runs in steps apart from what runs once.
//!
//! Scans of a `StreamTable`, our own nodes, OVER on a stream, the joins of streams, and row-wise
//! operators above them run in steps. Any other operator runs once, and sees the final
//! rows as one stream. Where that would not give Flink's answer, or any, it is refused.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::groups::{Groups, only_with_rows};
use super::nodes::{
    GroupAggregate, InSteps, Once, TemporalJoin, TopN, WindowAggregate, WindowAssign, node_of,
    plan_of,
};
use super::over::{check_unordered, over_changes};
use super::properties::{
    JoinKind, followed_time, functions, has_subquery, is_ranking, is_row_wise, is_streaming_join,
    is_supported_join, join_kind, properties,
};
use super::tables::{lookup_table, stream_table};
use crate::expr::{Usage, short_circuit};
use crate::report::{TAKES_CHANGES, refusal, unsupported};
use crate::step::JobSettings;
use crate::stream::RowOrder;

/// Whether the root of `plan` runs in steps.
pub(super) fn runs_in_steps(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => stream_table(scan).is_some(),
        LogicalPlan::Window(window) => !has_subquery(plan) && followed_time(window).is_some(),
        LogicalPlan::Join(join) => !has_subquery(plan) && is_streaming_join(join),
        // One that ends is simply read input by input, unless event time is taken from it.
        LogicalPlan::Union(_) => properties(plan).needs_steps(),
        _ if is_row_wise(plan) => runs_in_steps(plan.inputs()[0]),
        _ => {
            node_of::<WindowAssign>(plan).is_some()
                || node_of::<WindowAggregate>(plan).is_some()
                || node_of::<GroupAggregate>(plan).is_some()
                || node_of::<TopN>(plan).is_some()
                || node_of::<TemporalJoin>(plan).is_some()
        }
    }
}

/// What is known of the query that is split.
#[derive(Clone, Copy)]
pub(super) struct Splitter<'a> {
    /// `None` for a query of a plain session, which keeps DataFusion's joins, sorts and unions.
    job: Option<&'a JobSettings>,
    props: &'a ExecutionProps,
}

impl<'a> Splitter<'a> {
    pub(super) fn new(job: Option<&'a JobSettings>, props: &'a ExecutionProps) -> Self {
        Self { job, props }
    }

    /// As [`runs_in_steps`], for a `plan` above which nothing runs in steps. The exception is a
    /// bounded lookup join that nothing needs steps for. It runs once as a regular join, which can
    /// spill, while a lookup would hold its table in memory.
    pub(super) fn runs_in_steps(self, plan: &LogicalPlan) -> bool {
        let may_spill = match first_to_run_once(plan) {
            LogicalPlan::Join(join) if self.job.is_some_and(|job| !job.is_saved) => {
                matches!(join_kind(join), JoinKind::Lookup { .. })
                    && properties(plan).is_bounded
                    && !plan.exists(|it| Ok(needs_steps(it))).unwrap_or(true)
            }
            _ => false,
        };
        runs_in_steps(plan) && !may_spill
    }

    /// Wraps each largest part of `plan` that runs in steps in an [`InSteps`], and each other
    /// operator of ours in a [`Once`]. `order` is what is asked of its rows.
    pub(super) fn split(self, plan: LogicalPlan, order: RowOrder) -> Result<LogicalPlan> {
        if self.runs_in_steps(&plan) {
            return Ok(plan_of(InSteps { plan, order }));
        }
        if let LogicalPlan::Window(window) = &plan
            && properties(&plan).has_watermark
        {
            check_unordered(window)?;
        }
        check_input_ends(&plan)?;
        let is_ours = match &plan {
            LogicalPlan::Window(window) => !functions(window).all(is_ranking),
            _ if self.job.is_none() || has_subquery(&plan) => false,
            LogicalPlan::Join(join) => is_supported_join(join),
            other => matches!(other, LogicalPlan::Sort(_) | LogicalPlan::Union(_)),
        };
        let of_inputs = match &plan {
            // Our sort settles ties by the other columns.
            LogicalPlan::Sort(_) if is_ours => RowOrder::Any,
            LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::Window(_) => {
                RowOrder::Defined
            }
            _ => match Groups::of(&plan)? {
                Some(groups) if groups.needs_arrival_order() => RowOrder::Defined,
                // Groups come in the order of their first rows.
                Some(groups) if groups.keys.is_empty() => RowOrder::Any,
                _ => order,
            },
        };
        let split = |order| move |input| self.split(input, order).map(Transformed::yes);
        let plan = self.short_circuited(plan)?.map_subqueries(split(RowOrder::Defined))?;
        let plan = plan.data.map_children(split(of_inputs))?.data;
        match plan {
            _ if is_ours => Ok(plan_of(Once { plan, order })),
            LogicalPlan::Aggregate(aggregate) if self.job.is_some() => only_with_rows(aggregate),
            _ => Ok(plan),
        }
    }

    /// Prepares the expressions at the root of `plan` for DataFusion's planner.
    fn short_circuited(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        use LogicalPlan::{Aggregate, Filter, Projection, Sort, Window};
        let usage = match &plan {
            Filter(_) => Usage::Condition,
            Projection(_) | Aggregate(_) | Window(_) | Sort(_) => Usage::Value,
            _ => return Ok(plan),
        };
        let (schema, names) = (Arc::clone(plan.inputs()[0].schema()), NamePreserver::new(&plan));
        let prepare = |expr: Expr| {
            let name = names.save(&expr);
            Ok(Transformed::yes(name.restore(short_circuit(expr, usage, &schema, self.props)?)))
        };
        plan.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(prepare),
            other => prepare(other),
        })
        .data()
    }
}

/// Whether the root of `plan` gives changes or is looked up by key.
fn needs_steps(plan: &LogicalPlan) -> bool {
    properties(plan).gives_changes || lookup_table(plan).is_some()
}

/// What messages call an operator that runs once.
pub(super) fn operator_name(plan: &LogicalPlan) -> &'static str {
    match plan {
        LogicalPlan::Join(_) => "a regular join",
        LogicalPlan::Union(_) => "UNION",
        LogicalPlan::Window(_) => "OVER",
        LogicalPlan::Sort(_) => "ORDER BY",
        LogicalPlan::Limit(_) => "LIMIT",
        LogicalPlan::Aggregate(_) => "GROUP BY",
        _ if has_subquery(plan) => "a subquery",
        _ => "this operator",
    }
}

/// Refuses an operator that would wait for the end of a table that has none.
fn check_input_ends(plan: &LogicalPlan) -> Result<()> {
    let help = match plan {
        LogicalPlan::Window(window)
            if let input = properties(&window.input)
                && input.must_retract
                && !input.is_bounded =>
        {
            return Err(over_changes(None));
        }
        LogicalPlan::Window(_) => {
            let message = "OVER on a table that never ends needs ORDER BY a time attribute";
            let help = "declare a WATERMARK for its time column, or add a column AS PROCTIME()";
            return if !properties(plan).is_bounded {
                Err(refusal(message, None, help))
            } else {
                Ok(())
            };
        }
        LogicalPlan::Aggregate(_) => TAKES_CHANGES,
        LogicalPlan::Sort(_) | LogicalPlan::Join(_) => "write its rows to a table, and query that",
        _ if has_subquery(plan) => "write its rows to a table, and query that",
        _ => return Ok(()),
    };
    if properties(plan).is_bounded {
        return Ok(());
    }
    let message =
        format!("{} on a table that never ends is not supported here", operator_name(plan));
    Err(unsupported(message, None, help))
}

/// The first operator beneath the root of `plan` that does more than pass rows on.
pub(crate) fn first_to_run_once(plan: &LogicalPlan) -> &LogicalPlan {
    if is_row_wise(plan) { first_to_run_once(plan.inputs()[0]) } else { plan }
}
