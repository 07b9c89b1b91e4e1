//! Putting the conditions of streams' joins where they can be recognized.
//!
//! The optimizer would do the same, but windows and Top-N are claimed before it runs.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan};

use super::as_of::as_of_time;
use super::properties::properties;
use super::tables::lookup_table;

/// Moves each part of a WHERE into the lowest join, or onto the lowest side, that can take it.
pub(super) fn settle_conditions(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_down_with_subqueries(|plan| {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        let mut join = match filter.input.as_ref() {
            LogicalPlan::Join(join) if properties(&plan).is_stream() => join.clone(),
            _ => return Ok(Transformed::no(plan)),
        };
        let rest = sink(split_conjunction_owned(filter.predicate.clone()), &mut join)?;
        filtered(rest, LogicalPlan::Join(join)).map(Transformed::yes)
    })
    .data()
}

/// Pushes the `parts` of a filter into `join` or beneath it. Gives those that must stay above.
fn sink(parts: Vec<Expr>, join: &mut Join) -> Result<Vec<Expr>> {
    let (mut sunk, mut rest) = ([Vec::new(), Vec::new()], Vec::new());
    // A version that fails a condition still ends the version before it.
    let has_versions = as_of_time(join).is_some() && lookup_table(&join.right).is_none();
    for part in parts {
        let is_nested = |it: &Expr| {
            Ok(matches!(it, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_)))
        };
        let is_fixed = !part.any_column_refs()
            || part.is_volatile()
            || part.contains_outer()
            || part.exists(is_nested)?;
        let is_of =
            |side: &LogicalPlan| part.column_refs().iter().all(|it| side.schema().has_column(it));
        match join.join_type {
            _ if is_fixed => rest.push(part),
            JoinType::Inner | JoinType::Left if is_of(&join.left) => sunk[0].push(part),
            JoinType::Inner | JoinType::Right if is_of(&join.right) && !has_versions => {
                sunk[1].push(part)
            }
            JoinType::Inner => {
                join.filter = conjunction(join.filter.take().into_iter().chain([part]))
            }
            _ => rest.push(part),
        }
    }
    for (parts, side) in sunk.into_iter().zip([&mut join.left, &mut join.right]) {
        let mut beneath = LogicalPlan::clone(side);
        let parts = match &mut beneath {
            LogicalPlan::Join(inner) => sink(parts, inner)?,
            _ => parts,
        };
        *side = Arc::new(filtered(parts, beneath)?);
    }
    Ok(rest)
}

pub(super) fn filtered(parts: Vec<Expr>, input: LogicalPlan) -> Result<LogicalPlan> {
    match conjunction(parts) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}
