//! STATE_TTL hints. They reach the plan as [markers](Marker::StateTtl) in the WHERE of their SELECT.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::markers::Marker;
use super::nodes::{StateTtl, node_of, plan_of};
use super::properties::{JoinKind, join_kind, properties};

/// The TTL of each hint in `condition`, with the name of its table if that is one of several.
fn hints(condition: &Expr) -> impl Iterator<Item = (i64, Option<&str>)> {
    split_conjunction(condition).into_iter().filter_map(|term| {
        let (Marker::StateTtl, [ms, table @ ..]) = Marker::of(term)? else { return None };
        Some((text_of(ms)?.parse().ok()?, table.first().and_then(text_of)))
    })
}

fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

/// The TTL that a hint gives the GROUP BY over `input`.
pub(super) fn of_groups(input: &LogicalPlan) -> Option<i64> {
    match input {
        LogicalPlan::Projection(projection) => of_groups(&projection.input),
        LogicalPlan::Filter(filter) => {
            hints(&filter.predicate).find_map(|(ms, table)| table.is_none().then_some(ms))
        }
        _ => None,
    }
}

/// The TTL that a hint gives the rows of `side` in a join, once the hints are [placed](place).
pub(super) fn of_join_side(side: &LogicalPlan) -> Option<i64> {
    match side {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => of_join_side(side.inputs()[0]),
        _ => node_of::<StateTtl>(side).map(|node| node.ttl_ms),
    }
}

/// Puts a [`StateTtl`] above each input of a regular join of streams that a hint names.
pub(super) fn place(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up(|plan| {
        let LogicalPlan::Filter(mut filter) = plan else { return Ok(Transformed::no(plan)) };
        let mut has_hints = false;
        for (ttl_ms, table) in hints(&filter.predicate).filter_map(|(ms, table)| Some((ms, table?)))
        {
            filter.input = Arc::new(with_ttl(LogicalPlan::clone(&filter.input), table, ttl_ms)?);
            has_hints = true;
        }
        Ok(Transformed::new_transformed(LogicalPlan::Filter(filter), has_hints))
    })
    .data()
}

fn with_ttl(plan: LogicalPlan, table: &str, ttl_ms: i64) -> Result<LogicalPlan> {
    let LogicalPlan::Join(join) = &plan else { return Ok(plan) };
    let keeps_rows = join_kind(join) == JoinKind::Regular && !properties(&plan).is_bounded;
    let is_named = |side: &LogicalPlan| {
        side.schema().iter().all(|(name, _)| name.is_some_and(|it| it.table() == table))
    };
    plan.map_children(|side| {
        Ok(Transformed::yes(match keeps_rows && is_named(&side) {
            true => plan_of(StateTtl { input: side, ttl_ms }),
            false => with_ttl(side, table, ttl_ms)?,
        }))
    })
    .data()
}
