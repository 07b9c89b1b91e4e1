//! Keeping a rule of DataFusion's optimizer away from the expressions that it would get wrong.
//!
//! A barrier is a function that returns its argument. A rule still rewrites what is inside it and
//! what is outside, but cannot combine the two. Barriers are put up before a rule and removed after
//! it, and change the name of no column.

use std::collections::HashSet;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr,
};

use super::short_circuit::may_fail;

/// Keeps apart two lists of values for one column.
///
/// The simplifier would take `x IN (1, 2) AND x IN (3, 4)` for FALSE, although it is NULL if `x`
/// is. It first turns `x = 1 OR x = 2` into such a list. Only its union of lists is right.
pub(crate) fn separate_lists(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
            if !(op == Operator::Or && is_list(&left) && is_list(&right))
                && let listed = listed_columns(&right)
                && !listed.is_empty()
                && !listed.is_disjoint(&listed_columns(&left)) =>
        {
            Ok(Transformed::yes(binary_expr(*left, op, barrier(*right))))
        }
        other => Ok(Transformed::no(other)),
    })
}

fn is_list(expr: &Expr) -> bool {
    match expr {
        Expr::InList(list) => !list.negated,
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            is_list(left) && is_list(right)
        }
        Expr::BinaryExpr(binary) => binary.op == Operator::Eq,
        _ => false,
    }
}

/// The columns within the parts of `expr` that are lists, or that the simplifier may make lists.
fn listed_columns(expr: &Expr) -> HashSet<&Column> {
    let mut columns = HashSet::new();
    let _ = expr.apply(|part| {
        let is_listing = match part {
            Expr::BinaryExpr(binary) => binary.op == Operator::Or,
            Expr::Not(negated) => matches!(**negated, Expr::BinaryExpr(_)),
            _ => matches!(part, Expr::InList(_)),
        };
        if !is_listing {
            return Ok(TreeNodeRecursion::Continue);
        }
        part.add_column_refs(&mut columns);
        Ok(TreeNodeRecursion::Jump)
    });
    columns
}

/// Keeps what may fail under its guard.
///
/// A subexpression that is common and stands in the first operand of an AND would be computed for
/// every row. But other rules may have put that operand first.
pub(crate) fn keep_guarded(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_down(|expr| match expr {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. })
            if may_fail(&expr) =>
        {
            Ok(Transformed::new(barrier(expr), true, TreeNodeRecursion::Jump))
        }
        Expr::AggregateFunction(mut call) if call.params.filter.is_some() => {
            let guarded = |it: Expr| if may_fail(&it) { barrier(it) } else { it };
            call.params.args = call.params.args.into_iter().map(guarded).collect();
            Ok(Transformed::yes(Expr::AggregateFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    })
}

pub(crate) fn remove_barriers(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| match expr {
        Expr::ScalarFunction(mut call) if call.func.inner().is::<Barrier>() => {
            Ok(Transformed::yes(call.args.swap_remove(0)))
        }
        other => Ok(Transformed::no(other)),
    })
}

fn barrier(expr: Expr) -> Expr {
    ScalarUDF::from(Barrier(Signature::any(1, Volatility::Immutable))).call(vec![expr])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Barrier(Signature);

impl ScalarUDFImpl for Barrier {
    fn name(&self) -> &str {
        "barrier"
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(arguments[0].schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(FieldRef::clone(&call.arg_fields[0]))
    }

    /// This makes the optimizer treat the argument as one that is not computed for every row.
    fn short_circuits(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
