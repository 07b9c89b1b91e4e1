//! The properties that tell whether, and how, a node takes rows back.

use datafusion::common::JoinType;
use datafusion::logical_expr::LogicalPlan;

use super::join_kind::{JoinKind, is_supported_join};
use super::node::{Properties, Updating};
use super::node_kind::{NodeKind, is_row_wise};
use super::role::{TimeRole, window_of};
use super::time_attributes::time_of_over;
use crate::planner::nodes::{
    GroupAggregate, RankStrategy, TemporalJoin, WindowAggregate, WindowAssign, node_of,
};
use crate::planner::tables::stream_table;

/// The inputs whose changes become those of the root of `plan`, row for row.
fn passed_inputs<'a>(
    plan: &LogicalPlan,
    kind: &NodeKind,
    inputs: &'a [Properties],
) -> &'a [Properties] {
    match kind {
        // A lookup sees only the final rows of its table.
        NodeKind::Join(_, JoinKind::Lookup { stream }) => &inputs[*stream..=*stream],
        NodeKind::Join(join, JoinKind::Regular) if is_supported_join(join) => inputs,
        _ if node_of::<TemporalJoin>(plan).is_some() => &inputs[..1],
        _ if is_row_wise(plan)
            || matches!(plan, LogicalPlan::Union(_))
            || node_of::<WindowAssign>(plan).is_some() =>
        {
            inputs
        }
        _ => &[],
    }
}

/// Whether the root of `plan` is an aggregate over windows, whose results include its input's changes.
fn absorbs_changes(plan: &LogicalPlan, kind: &NodeKind, inputs: &[Properties]) -> bool {
    let is_window = match kind {
        NodeKind::Groups(_, roles) => window_of(roles).is_some(),
        _ => node_of::<WindowAggregate>(plan).is_some(),
    };
    is_window
        && inputs[0].must_retract
        && (inputs[0].is_stream() || inputs[0].roles.iter().any(|it| it.is_processing_time()))
}

/// [`Properties::updates`] and [`Properties::deletes`].
pub(super) fn updates_and_deletes(
    plan: &LogicalPlan,
    kind: &NodeKind,
    (inputs, subqueries): (&[Properties], &[Properties]),
) -> (Updating, Updating) {
    let has_one_stream = matches!(kind, NodeKind::Join(_, JoinKind::Lookup { .. }))
        || node_of::<TemporalJoin>(plan).is_some();
    let beneath = if has_one_stream { passed_inputs(plan, kind, inputs) } else { inputs };
    let updates = beneath
        .iter()
        .chain(subqueries)
        .map(|it| it.updates)
        .fold(own_updates(plan, kind, inputs), Updating::or);
    match (plan, kind) {
        _ if absorbs_changes(plan, kind, inputs) => {
            (updates.of_windows_only(), updates.of_windows_only())
        }
        (LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_), _) => {
            (updates, inputs[0].deletes)
        }
        // These replace the row of a key, and delete it only if their input takes rows back.
        (_, NodeKind::Groups(..)) => (updates, inputs[0].updates),
        (_, NodeKind::TopN(top)) if top.ranking.limit == 1 => (updates, inputs[0].updates),
        _ => (updates, updates),
    }
}

/// [`Properties::gives_changes`].
pub(super) fn gives_changes(plan: &LogicalPlan, kind: &NodeKind, inputs: &[Properties]) -> bool {
    let passed = passed_inputs(plan, kind, inputs);
    let makes_changes = match (plan, kind) {
        (_, NodeKind::TopN(top)) => top.ranking.gives_changes,
        (_, NodeKind::Join(..)) => {
            passed.iter().any(Properties::needs_steps) && own_updates(plan, kind, inputs).always
        }
        (LogicalPlan::TableScan(_), _) => own_updates(plan, kind, inputs).always,
        _ => node_of::<GroupAggregate>(plan).is_some_and(|groups| groups.gives_changes),
    };
    makes_changes || passed.iter().any(|input| input.gives_changes)
}

/// [`Properties::must_retract`], for a node with these `roles`.
pub(super) fn must_retract(
    plan: &LogicalPlan,
    kind: &NodeKind,
    inputs: &[Properties],
    roles: &[TimeRole],
) -> bool {
    let is_endless_or_changing = inputs.iter().any(|it| !it.is_bounded || it.reads_changes);
    let passes = || passed_inputs(plan, kind, inputs).iter().any(|it| it.must_retract);
    let updates = own_updates(plan, kind, inputs).always;
    match kind {
        NodeKind::TopN(_) => {
            updates && (is_endless_or_changing || roles.contains(&TimeRole::EventTime))
        }
        NodeKind::Groups(..) => updates && is_endless_or_changing,
        NodeKind::Join(_, JoinKind::Regular) => (updates || passes()) && is_endless_or_changing,
        _ => passes() || (updates && matches!(plan, LogicalPlan::TableScan(_))),
    }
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
        (LogicalPlan::TableScan(scan), _) => stream_table(scan).is_some_and(|it| it.is_changelog()),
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
