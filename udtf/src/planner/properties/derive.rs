//! Deriving the properties of a node from those of its inputs.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Window};

use super::changes::{gives_changes, must_retract, updates_and_deletes};
use super::expressions::{expression_roles, group_key_roles, is_deterministic};
use super::join_kind::{JoinKind, compares_times, is_supported_join, sides};
use super::node::Properties;
use super::node_kind::NodeKind;
use super::role::TimeRole;
use super::time_attributes::{time_attributes, time_of_over};
use super::upsert_keys::upsert_keys;
use crate::planner::groups::Groups;
use crate::planner::tables::{lookup_table, stream_table};
use crate::source::StreamTable;

/// The properties of the root of `plan`, in one pass from its leaves up.
pub(crate) fn properties(plan: &LogicalPlan) -> Properties {
    if let LogicalPlan::Subquery(subquery) = plan {
        return properties(&subquery.subquery);
    }
    let inputs = Vec::from_iter(plan.inputs().into_iter().map(properties));
    let mut subqueries = Vec::new();
    let _ = plan.apply_subqueries(|subquery| {
        subqueries.push(properties(subquery));
        Ok(TreeNodeRecursion::Continue)
    });

    let (kind, beneath) = (NodeKind::of(plan, &inputs), || inputs.iter().chain(&subqueries));
    let table = if let LogicalPlan::TableScan(scan) = plan { stream_table(scan) } else { None };
    let (updates, deletes) = updates_and_deletes(plan, &kind, (&inputs, &subqueries));
    let roles = time_attributes(plan, &kind, &inputs);
    Properties {
        updates,
        deletes,
        gives_changes: gives_changes(plan, &kind, &inputs),
        must_retract: must_retract(plan, &kind, &inputs, &roles),
        reads_changes: beneath().any(|it| it.reads_changes)
            || table.iter().any(|it| it.is_changelog()),
        roles,
        upsert_keys: upsert_keys(plan, &kind, &inputs),
        is_bounded: beneath().all(|it| it.is_bounded) && table.iter().all(|it| it.is_bounded()),
        has_watermark: beneath().any(|it| it.has_watermark)
            || table.iter().any(|it| it.event_time().is_some()),
        is_deterministic: beneath().all(|it| it.is_deterministic)
            && is_deterministic_itself(plan, table.as_deref()),
    }
}

/// Which kind of streaming join one of DataFusion's is.
pub(crate) fn join_kind(join: &Join) -> JoinKind {
    JoinKind::of(join, &sides(join).map(properties))
}

/// Whether `join` looks like a window or interval join, and yet keeps its rows for ever.
pub(crate) fn is_regular_despite_times(join: &Join) -> bool {
    let inputs = sides(join).map(properties);
    JoinKind::of(join, &inputs) == JoinKind::Regular
        && inputs.iter().all(|input| !input.is_bounded)
        && compares_times(join, &inputs)
}

/// Whether `join` runs in steps. A regular join does only if it cannot wait for final rows.
pub(crate) fn is_streaming_join(join: &Join) -> bool {
    let inputs = sides(join).map(properties);
    JoinKind::of(join, &inputs) != JoinKind::Regular
        || (is_supported_join(join) && inputs.iter().any(Properties::needs_steps))
}

/// The role of each of `exprs` over `input`.
pub(crate) fn roles_of(exprs: &[Expr], input: &LogicalPlan) -> Vec<TimeRole> {
    expression_roles(exprs, input, &properties(input).roles)
}

/// The role of each key of a GROUP BY over `input`.
pub(crate) fn key_roles(groups: &Groups, input: &LogicalPlan) -> Vec<TimeRole> {
    group_key_roles(groups, input, &properties(input).roles)
}

/// The position and the role of the time attribute that `window` follows, if it is OVER on a
/// stream.
pub(crate) fn followed_time(window: &Window) -> Option<(usize, TimeRole)> {
    time_of_over(window, &properties(&window.input))
}

/// `table` is the one that `plan` scans, if it is read in steps.
fn is_deterministic_itself(plan: &LogicalPlan, table: Option<&StreamTable>) -> bool {
    let mut is_so = !(matches!(plan, LogicalPlan::TableScan(_)) && lookup_table(plan).is_some());
    let _ = plan.apply_expressions(|expr| {
        is_so &= is_deterministic(expr);
        Ok(TreeNodeRecursion::Continue)
    });
    is_so
        && table.is_none_or(|it| !it.has_idle_timeout() && it.columns.iter().all(is_deterministic))
}
