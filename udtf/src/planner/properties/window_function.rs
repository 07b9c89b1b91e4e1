//! Tracing a GROUP BY's keys down to the window function that it reads.

use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, SubqueryAlias};

use super::role::passed_column;
use crate::planner::nodes::{WindowAssign, node_of};

/// The window function whose rows `plan` only filters and projects.
pub(crate) fn assign_beneath(plan: &LogicalPlan) -> Option<&WindowAssign> {
    match plan {
        LogicalPlan::Filter(Filter { input, .. })
        | LogicalPlan::Projection(Projection { input, .. })
        | LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. }) => assign_beneath(input),
        _ => node_of(plan),
    }
}

/// `expr`, which is over `plan`, as it would be written over the window function.
pub(crate) fn traced(expr: &Expr, plan: &LogicalPlan) -> Option<Expr> {
    match plan {
        LogicalPlan::Filter(filter) => traced(expr, &filter.input),
        LogicalPlan::Projection(projection) => {
            traced(&projection.expr[passed_column(expr, plan)?], &projection.input)
        }
        LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. }) => {
            traced(&input.schema().qualified_field(passed_column(expr, plan)?).into(), input)
        }
        _ => Some(expr.clone().unalias()),
    }
}
