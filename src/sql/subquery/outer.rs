//! References to the outer row, and the pieces from which plans without them are built.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Filter, Join, LogicalPlan, Operator, Projection, binary_expr, lit, when,
};

use crate::error::Error;

/// The most operators in a plan that is copied. Copies within copies double at each level.
const MAX_COPIED_OPERATORS: usize = 2000;

/// Gives names that no script uses.
#[derive(Default)]
pub(super) struct Names(Cell<usize>);

impl Names {
    pub(super) fn next(&self) -> String {
        format!("$subquery{}", self.0.replace(self.0.get() + 1))
    }
}

/// All that the expressions of `plan` read of the rows around it.
pub(super) fn outer_columns(plan: &LogicalPlan) -> BTreeSet<Column> {
    let mut found = BTreeSet::new();
    let _ = plan.apply(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part {
                    found.insert(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    found
}

/// The columns of one outer query. A subquery may also read those of queries further out.
pub(super) struct Outer(pub(super) Vec<Column>);

impl Outer {
    pub(super) fn is_read_by(&self, expr: &Expr) -> bool {
        let is_own =
            |it: &Expr| matches!(it, Expr::OuterReferenceColumn(_, it) if self.0.contains(it));
        expr.exists(|part| Ok(is_own(part))).unwrap_or(true)
    }

    /// Whether the root of `plan` itself reads one.
    pub(super) fn is_read_at(&self, plan: &LogicalPlan) -> bool {
        plan.expressions().iter().any(|expr| self.is_read_by(expr))
    }

    pub(super) fn is_read_in(&self, plan: &LogicalPlan) -> bool {
        plan.exists(|node| Ok(self.is_read_at(node))).unwrap_or(true)
    }

    /// `expr`, with the one of `values` in place of each reference to the column at its position.
    pub(super) fn bind(&self, expr: Expr, values: &[Expr]) -> Result<Expr> {
        expr.transform_up(|part| match &part {
            Expr::OuterReferenceColumn(_, column)
                if let Some(at) = self.0.iter().position(|own| own == column) =>
            {
                Ok(Transformed::yes(values[at].clone()))
            }
            _ => Ok(Transformed::no(part)),
        })
        .data()
    }

    pub(super) fn columns(&self) -> Vec<Expr> {
        self.0.iter().cloned().map(Expr::Column).collect()
    }
}

pub(super) fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// `expr`, with the values of the columns that `values` has.
pub(super) fn substitute(expr: Expr, values: &HashMap<Expr, Expr>) -> Result<Expr> {
    expr.transform_up(|part| match values.get(&part) {
        Some(value) => Ok(Transformed::yes(value.clone())),
        None => Ok(Transformed::no(part)),
    })
    .data()
}

pub(super) fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
}

pub(super) fn filtered(input: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(terms) {
        Some(condition) => Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

pub(super) fn join(
    [left, right]: [LogicalPlan; 2],
    kind: JoinType,
    terms: Vec<Expr>,
) -> Result<LogicalPlan> {
    let filter = conjunction(terms).or((kind != JoinType::Inner).then(|| lit(true)));
    let (on, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNothing);
    let join = Join::try_new(left.into(), right.into(), Vec::new(), filter, kind, on, nulls, false);
    join.map(LogicalPlan::Join)
}

pub(super) fn not_distinct(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

/// The result of an aggregate `call` over `input`, given its `value` after a left join and a column
/// that is NULL where that join found no group.
pub(super) fn or_of_no_rows(
    call: &Expr,
    input: &LogicalPlan,
    value: Expr,
    found: &Expr,
) -> Result<Expr> {
    let Expr::AggregateFunction(function) = call.clone().unalias_nested().data else {
        return Ok(value);
    };
    match function.func.default_value(&call.get_type(input.schema())?)? {
        null if null.is_null() => Ok(value),
        empty => when(found.clone().is_null(), lit(empty)).otherwise(value),
    }
}

/// `plan`, to be run a second time.
pub(super) fn copy(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let (mut operators, mut is_volatile) = (0, false);
    plan.apply(|node| {
        operators += 1;
        is_volatile |= node.expressions().iter().any(Expr::is_volatile);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let cause = match is_volatile {
        true => "those rows depend on chance or on the clock".to_owned(),
        false if operators > MAX_COPIED_OPERATORS => {
            format!("they take more than {MAX_COPIED_OPERATORS} operators")
        }
        false => return Ok(plan.clone()),
    };
    let error = Error::unsupported(format!("this subquery must read some rows twice, but {cause}"));
    Err(error.with_help("write those rows to a table, and query that").into())
}
