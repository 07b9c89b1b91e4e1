//! Counting the terms of planned expressions against their limit.
//!
//! BETWEEN, NULLIF and the like repeat an operand, and the optimizer writes the columns of a
//! subquery out in each condition on them. So a short text can double at each level of nesting.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::error::Result;
use crate::sql::syntax::check_terms;

/// Checks that there is room for so many copies of `expr`.
pub(super) fn check_copies(expr: &Expr, copies: usize) -> Result<()> {
    check_terms(terms(expr, &Columns::new())?.saturating_mul(copies))
}

/// The terms that each name stands for. Of several columns with one name, the largest counts.
type Columns = HashMap<String, usize>;

fn terms(expr: &Expr, columns: &Columns) -> Result<usize> {
    let mut sum = 0_usize;
    expr.apply(|term| {
        let known = term.try_as_col().and_then(|column| columns.get(&column.name));
        sum = sum.saturating_add(known.copied().unwrap_or(1));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(sum)
}

/// Checks each condition of `plan`, with the computed columns that it reads written out.
pub(super) fn check_conditions(plan: &LogicalPlan) -> Result<()> {
    columns_of(plan).map(drop)
}

fn columns_of(plan: &LogicalPlan) -> Result<Columns> {
    plan.apply_subqueries(|subquery| {
        check_conditions(subquery)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut given = Columns::new();
    let mut add = |name: &String, terms: usize| {
        given.entry(name.clone()).and_modify(|it| *it = terms.max(*it)).or_insert(terms);
    };
    let inputs = match plan {
        LogicalPlan::Subquery(subquery) => vec![subquery.subquery.as_ref()],
        _ => plan.inputs(),
    };
    for input in inputs {
        columns_of(input)?.iter().for_each(|(name, terms)| add(name, *terms));
    }
    let computed = match plan {
        LogicalPlan::Projection(projection) => &projection.expr,
        LogicalPlan::Aggregate(aggregate) => &aggregate.group_expr,
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
            for condition in plan.expressions() {
                check_terms(terms(&condition, &given)?)?;
            }
            return Ok(given);
        }
        _ => return Ok(given),
    };
    let mut own = Columns::new();
    for (field, expr) in plan.schema().fields().iter().zip(computed) {
        let largest = own.entry(field.name().clone()).or_default();
        *largest = terms(expr, &given)?.max(*largest);
    }
    Ok(own)
}
