//! Deciding which nodes give their changes, and which only their final rows.
//!
//! Final rows are cheaper, so a GROUP BY or a Top-N gives changes only if something needs them: the
//! root, a Top-N, an aggregate that depends on their order, a window or a temporal join. A table of
//! changes always gives them, and so does each node above it that can. Where changes meet an
//! operator that takes none, [lowering](super::lower) turns them into final rows.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::LogicalPlan;

use super::groups::Groups;
use super::nodes::{
    GroupAggregate, RankStrategy, TemporalJoin, TopN, WindowAssign, node_of, plan_of, schema_of,
};
use super::not_in::keyed_not_in;
use super::properties::{
    JoinKind, Updating, is_row_wise, join_kind, key_roles, properties, window_of,
};
use super::ttl_hints;
use crate::time::{TimeOptions, WindowKind, duration_millis};

pub(super) fn plan_changelogs(plan: LogicalPlan, time: &TimeOptions) -> Result<LogicalPlan> {
    let mut plan = ttl_hints::place(plan)?;
    if time.wants_changes {
        plan = claim_changes(plan, time)?.data;
    }
    plan = claim_above_tables(plan, !time.wants_changes, &keeping_keys(time))?.data;
    let claim_inputs = |plan: LogicalPlan| match needs_changes(&plan) {
        true => plan.map_children(|input| claim_changes(input, time)),
        false => claim_ordered(plan, time),
    };
    plan.transform_down_with_subqueries(claim_inputs).data()
}

fn keeping_keys(time: &TimeOptions) -> TimeOptions {
    TimeOptions { state_ttl: None, ..time.clone() }
}

fn as_updating_top_n(plan: &LogicalPlan) -> Option<&TopN> {
    node_of::<TopN>(plan).filter(|top| top.ranking.strategy == RankStrategy::Best)
}

/// Whether even the final rows of the root of `plan` depend on the changes of its inputs.
fn needs_changes(plan: &LogicalPlan) -> bool {
    // Which of two equal rows ranks first depends on when each last changed.
    as_updating_top_n(plan).is_some()
        || node_of::<TemporalJoin>(plan).is_some()
        || node_of::<WindowAssign>(plan).is_some_and(|it| properties(&it.input).must_retract)
}

/// Makes a changelog of each GROUP BY and Top-N whose changes can reach the root of `plan`.
fn claim_changes(plan: LogicalPlan, time: &TimeOptions) -> Result<Transformed<LogicalPlan>> {
    let claim_inputs = |plan: LogicalPlan| plan.map_children(|input| claim_changes(input, time));
    match &plan {
        _ if is_row_wise(&plan) => claim_inputs(plan),
        LogicalPlan::Union(_)
            if let union = properties(&plan)
                && (!union.is_bounded || union.must_retract) =>
        {
            claim_inputs(plan)
        }
        LogicalPlan::Join(join) => match (join_kind(join), properties(&plan)) {
            (JoinKind::Lookup { stream }, _) => {
                let mut sides = 0..;
                plan.map_children(|input| match sides.next() == Some(stream) {
                    true => claim_changes(input, time),
                    false => Ok(Transformed::no(input)),
                })
            }
            (JoinKind::Regular, joined) if !joined.is_bounded || joined.reads_changes => {
                claim_inputs(plan)?.transform_data(|plan| {
                    let LogicalPlan::Join(join) = &plan else { return Ok(Transformed::no(plan)) };
                    let keyed =
                        keyed_not_in(join, |it| claim_changes(it, &keeping_keys(time)).data())?;
                    Ok(keyed.map_or(Transformed::no(plan), Transformed::yes))
                })
            }
            _ => Ok(Transformed::no(plan)),
        },
        _ if let Some(top) = as_updating_top_n(&plan) => {
            Ok(Transformed::yes(plan_of(top.giving_changes(true))))
        }
        _ if let Some(groups) = Groups::of(&plan)? => claim_groups(plan, groups, time),
        _ => Ok(Transformed::no(plan)),
    }
}

fn claim_groups(
    plan: LogicalPlan,
    groups: Groups,
    time: &TimeOptions,
) -> Result<Transformed<LogicalPlan>> {
    let input = plan.inputs()[0].clone();
    let window = window_of(&key_roles(&groups, &input));
    let (input, ttl_ms) = match window {
        Some((windows, _))
            if windows.kind() != WindowKind::Session
                && Updating::of_windows(windows, &properties(&input)).under(time) =>
        {
            (input, None)
        }
        Some(_) => return Ok(Transformed::no(plan)),
        None => {
            let hinted_ms = ttl_hints::of_groups(&input);
            let ttl_ms = hinted_ms.or(time.state_ttl.map(duration_millis));
            (claim_changes(input, time)?.data, ttl_ms.filter(|ttl_ms| *ttl_ms > 0))
        }
    };
    let schema = schema_of(&plan)?;
    let node = GroupAggregate { input, groups, window, ttl_ms, gives_changes: true, schema };
    Ok(Transformed::yes(plan_of(node)))
}

/// Has each node above a table of changes take them, if it can. Its final rows are then those that
/// its changes would leave, even if the table retracts a row that it never gave. `is_final` tells
/// whether only the final rows of `plan` are wanted.
fn claim_above_tables(
    plan: LogicalPlan,
    is_final: bool,
    time: &TimeOptions,
) -> Result<Transformed<LogicalPlan>> {
    use LogicalPlan::{Aggregate, Distinct, Extension, Join, Union};
    if !properties(&plan).reads_changes {
        return Ok(Transformed::no(plan));
    }
    let takes_changes =
        matches!(plan, Aggregate(_) | Distinct(_) | Extension(_) | Join(_) | Union(_));
    let are_final = if is_row_wise(&plan) { is_final } else { !takes_changes };
    let plan = plan.map_children(|input| claim_above_tables(input, are_final, time))?;
    if !takes_changes
        || !plan.data.inputs().into_iter().any(|input| properties(input).gives_changes)
    {
        return Ok(plan);
    }
    let plan = claim_changes(plan.data, time)?.data;
    Ok(Transformed::yes(match (node_of::<GroupAggregate>(&plan), as_updating_top_n(&plan)) {
        (Some(groups), _) if is_final && groups.window.is_none() => {
            plan_of(GroupAggregate { gives_changes: false, ttl_ms: None, ..groups.clone() })
        }
        (_, Some(top)) if is_final => plan_of(top.giving_changes(false)),
        _ => plan,
    }))
}

/// Claims a GROUP BY whose final rows depend on the order of its input, if that input has changes.
/// A job also claims any with keys, because DataFusion's aggregate loses the order when it spills.
fn claim_ordered(plan: LogicalPlan, time: &TimeOptions) -> Result<Transformed<LogicalPlan>> {
    let is_plain = |groups: &Groups| window_of(&key_roles(groups, plan.inputs()[0])).is_none();
    let Some(groups) = Groups::of(&plan)?.filter(|it| it.needs_arrival_order() && is_plain(it))
    else {
        return Ok(Transformed::no(plan));
    };
    let changes = match time.may_update {
        true => claim_changes(plan.inputs()[0].clone(), &keeping_keys(time))?,
        false => Transformed::no(plan.inputs()[0].clone()),
    };
    if !changes.transformed && (!time.is_job || groups.keys.is_empty()) {
        return Ok(Transformed::no(plan));
    }
    let (input, schema) = (changes.data, schema_of(&plan)?);
    let node =
        GroupAggregate { input, groups, window: None, ttl_ms: None, gives_changes: false, schema };
    Ok(Transformed::yes(plan_of(node)))
}
