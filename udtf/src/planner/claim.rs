//! Claiming aggregates: replacing DataFusion's nodes with our `WindowAggregate` and
//! `GroupAggregate`, before the optimizer rewrites them out of recognition.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use super::attach::attach_windows;
use super::fuse::fuse_sessions;
use super::groups::Groups;
use super::markers::Marker;
use super::nodes::{GroupAggregate, RankStrategy, TopN, WindowAggregate, node_of, plan_of};
use super::properties::{
    JoinKind, TimeRole, Updating, join_kind, key_roles, passed_column, properties, window_of,
};
use super::split::is_row_wise;
use crate::operator::{Membership, Output};
use crate::report::unsupported;
use crate::time::{TimeOptions, WindowKind, duration_millis};

#[derive(Debug)]
pub(super) struct ClaimAggregates;

impl AnalyzerRule for ClaimAggregates {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let time = TimeOptions::of(config);
        let mut plan = attach_windows(plan, &time)?;
        if time.wants_changes {
            plan = claim_changes(plan, &time)?.data;
        }
        let takes_changes = |plan: LogicalPlan| match node_of::<TopN>(&plan) {
            // Which of two equal rows ranks first depends on when each last changed.
            Some(top) if top.ranking.strategy == RankStrategy::Best => {
                plan.map_children(|input| claim_changes(input, &time))
            }
            _ => claim_ordered(plan, &time),
        };
        plan = plan.transform_down_with_subqueries(takes_changes)?.data;
        plan.transform_up_with_subqueries(|plan| {
            Ok(claim_window(&plan, &time)?.map_or(Transformed::no(plan), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "claim_aggregates"
    }
}

/// Makes a changelog of each GROUP BY and Top-N whose changes can reach the root. Any other
/// operator is given only final rows.
fn claim_changes(plan: LogicalPlan, time: &TimeOptions) -> Result<Transformed<LogicalPlan>> {
    if is_row_wise(&plan)
        || (matches!(plan, LogicalPlan::Union(_)) && !properties(&plan).is_bounded)
    {
        return plan.map_children(|input| claim_changes(input, time));
    }
    if let LogicalPlan::Join(join) = &plan
        && let JoinKind::Lookup { stream } = join_kind(join)
    {
        let mut sides = 0..;
        return plan.map_children(|input| match sides.next() == Some(stream) {
            true => claim_changes(input, time),
            false => Ok(Transformed::no(input)),
        });
    }
    if let Some(top) =
        node_of::<TopN>(&plan).filter(|top| top.ranking.strategy == RankStrategy::Best)
    {
        let mut top = top.clone();
        top.ranking.gives_changes = true;
        return Ok(Transformed::yes(plan_of(top)));
    }
    let Some(groups) = Groups::of(&plan)? else { return Ok(Transformed::no(plan)) };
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
            let ttl_ms = hinted_ttl_ms(&input).or(time.state_ttl.map(duration_millis));
            (claim_changes(input, time)?.data, ttl_ms.filter(|ttl_ms| *ttl_ms > 0))
        }
    };
    let schema = schema_of(&plan)?;
    let node = GroupAggregate { input, groups, window, ttl_ms, gives_changes: true, schema };
    Ok(Transformed::yes(plan_of(node)))
}

/// Claims a GROUP BY whose final rows depend on the order of its input, if that input has changes.
/// A job also claims any with keys, because DataFusion's aggregate loses the order when it spills.
fn claim_ordered(plan: LogicalPlan, time: &TimeOptions) -> Result<Transformed<LogicalPlan>> {
    let is_plain = |groups: &Groups| window_of(&key_roles(groups, plan.inputs()[0])).is_none();
    let Some(groups) = Groups::of(&plan)?.filter(|it| it.needs_arrival_order() && is_plain(it))
    else {
        return Ok(Transformed::no(plan));
    };
    let keeps_keys = TimeOptions { state_ttl: None, ..time.clone() };
    let changes = match time.may_update {
        true => claim_changes(plan.inputs()[0].clone(), &keeps_keys)?,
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

fn hinted_ttl_ms(input: &LogicalPlan) -> Option<i64> {
    match input {
        LogicalPlan::Projection(projection) => hinted_ttl_ms(&projection.input),
        LogicalPlan::Filter(filter) => {
            split_conjunction(&filter.predicate).into_iter().find_map(|part| {
                match Marker::of(part)? {
                    (Marker::StateTtl, [Expr::Literal(ms, _)]) => ms.try_as_str()??.parse().ok(),
                    _ => None,
                }
            })
        }
        _ => None,
    }
}

/// Claims a GROUP BY or DISTINCT that has both `window_start` and `window_end` among its keys.
/// With only one of them it is an ordinary aggregate, as in Flink.
fn claim_window(plan: &LogicalPlan, time: &TimeOptions) -> Result<Option<LogicalPlan>> {
    let Some(groups) = Groups::of(plan)? else { return Ok(None) };
    let (input, schema) = (plan.inputs()[0], schema_of(plan)?);
    let roles = key_roles(&groups, input);
    let Some((windows, end)) = window_of(&roles) else { return Ok(None) };
    let Some(end_column) = passed_column(&groups.keys[end], input) else { return Ok(None) };

    let (mut own, mut outputs) = (groups.clone(), Vec::new());
    let mut keys = 0..;
    for role in roles {
        outputs.extend(match role {
            TimeRole::Bound(bound, _) => {
                own.remove_key(keys.start);
                Some(Output::Bound(bound))
            }
            _ => keys.next().map(Output::Key),
        });
    }
    outputs.extend((own.keys.len()..own.key_columns()).map(Output::Key));
    outputs.extend((0..own.calls.len()).map(Output::Call));
    let aggregate = WindowAggregate {
        input: input.clone(),
        windows,
        membership: Membership::Assigned,
        time: input.schema().qualified_field(end_column).into(),
        groups: own,
        outputs,
        schema,
    };
    if windows.kind() != WindowKind::Session {
        return Ok(Some(plan_of(aggregate)));
    }
    if Updating::of_windows(windows, &properties(input)).under(time) {
        let message = "SESSION windows cannot fire early or late";
        return Err(unsupported(message, None, "RESET the settings 'table.exec.emit.…'"));
    }
    Ok(Some(fuse_sessions(&aggregate)?.map(plan_of).unwrap_or_else(|| {
        let WindowAggregate { input, schema, .. } = aggregate;
        plan_of(GroupAggregate {
            input,
            groups,
            window: Some((windows, end)),
            ttl_ms: None,
            gives_changes: false,
            schema,
        })
    })))
}

/// The schema of `plan` without its functional dependencies, so that no optimizer rule reasons
/// about our node as it would about a stock one.
fn schema_of(plan: &LogicalPlan) -> Result<DFSchemaRef> {
    let schema = plan.schema();
    let fields = schema.iter().map(|(table, field)| (table.cloned(), Arc::clone(field))).collect();
    Ok(Arc::new(DFSchema::new_with_metadata(fields, schema.inner().metadata().clone())?))
}
