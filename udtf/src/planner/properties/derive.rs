//! Deriving the properties of a node from those of its inputs.

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Window};

use super::expressions::{expression_roles, group_key_roles, is_deterministic};
use super::join_kind::{JoinKind, sides};
use super::node::{Properties, Updating};
use super::node_kind::NodeKind;
use super::role::{TimeRole, window_of};
use super::time_attributes::{time_attributes, time_of_over};
use super::upsert_keys::upsert_keys;
use crate::planner::groups::Groups;
use crate::planner::nodes::{GroupAggregate, RankStrategy, node_of};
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
    let updates = match kind {
        // A lookup sees only the final rows of its table, so only the stream can update.
        NodeKind::Join(_, JoinKind::Lookup { stream }) => inputs[stream].updates,
        _ => beneath().map(|it| it.updates).fold(own_updates(plan, &kind, &inputs), Updating::or),
    };
    Properties {
        roles: time_attributes(plan, &kind, &inputs),
        updates,
        deletes: match (plan, &kind) {
            (LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_), _) => inputs[0].deletes,
            // These replace the row of a key, and delete it only if their input takes rows back.
            (_, NodeKind::Groups(..)) => inputs[0].updates,
            (_, NodeKind::TopN(top)) if top.ranking.limit == 1 => inputs[0].updates,
            _ => updates,
        },
        gives_changes: match (node_of::<GroupAggregate>(plan), &kind) {
            (Some(groups), _) => groups.gives_changes,
            (_, NodeKind::TopN(top)) => top.ranking.gives_changes,
            _ => inputs.iter().any(|input| input.gives_changes),
        },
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

/// What makes the root of `plan` take back rows, even if its inputs never do.
fn own_updates(plan: &LogicalPlan, kind: &NodeKind, inputs: &[Properties]) -> Updating {
    let always = match (plan, kind) {
        (_, NodeKind::Groups(_, roles)) => match window_of(roles) {
            Some((windows, _)) => return Updating::of_windows(windows, &inputs[0]),
            None => true,
        },
        (_, NodeKind::Join(join, JoinKind::Regular)) => {
            !matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi)
        }
        (_, NodeKind::TopN(top)) => top.ranking.strategy == RankStrategy::Best,
        (LogicalPlan::Limit(limit), _) => is_sorted(&limit.input),
        (LogicalPlan::Window(window), _) => {
            inputs[0].has_watermark && time_of_over(window, &inputs[0]).is_none()
        }
        _ => false,
    };
    Updating { always, ..Updating::default() }
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => is_sorted(&projection.input),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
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
