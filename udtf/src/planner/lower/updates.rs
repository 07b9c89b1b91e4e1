//! What becomes of the two halves of an update on their way through a plan.

use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::planner::nodes::{TemporalJoin, WindowAssign, node_of};
use crate::planner::properties::{JoinKind, columns_read, is_row_wise, join_kind, properties};

/// Whether no update of the rows of `input` changes the values of `exprs`.
pub(super) fn survive_updates<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    input: &LogicalPlan,
) -> bool {
    let (read, keys) = (columns_read(exprs, input), properties(input).upsert_keys);
    keys.iter().any(|key| read.iter().all(|at| key.fixed_columns.contains(at)))
}

/// Whether `plan` gives both halves of each update, or neither.
pub(super) fn has_whole_updates(plan: &LogicalPlan) -> bool {
    let inputs_have = || plan.inputs().into_iter().all(has_whole_updates);
    match plan {
        LogicalPlan::Filter(it) => survive_updates([&it.predicate], &it.input) && inputs_have(),
        LogicalPlan::Join(join) => join_kind(join) == JoinKind::Regular,
        LogicalPlan::Unnest(_) => false,
        LogicalPlan::Union(_) => inputs_have(),
        _ if is_row_wise(plan) => inputs_have(),
        _ => node_of::<TemporalJoin>(plan).is_none() && node_of::<WindowAssign>(plan).is_none(),
    }
}
