//! The clauses and operators that DataFusion plans itself. A call checks their operands first.

use std::mem::replace;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, JoinConstraint, JoinOperator, TableWithJoins, UnaryOperator, Value,
};

use super::carrier::call;
use super::site::Site;
use crate::sql::syntax::forms::string;

/// `expr` has been rewritten. `taker` names the clause or operator.
pub(super) fn check_condition(taker: &str, expr: &mut Expr) {
    let site = match &mut *expr {
        Expr::Nested(inner) => return check_condition(taker, inner),
        Expr::BinaryOp { op: BinaryOperator::Custom(name), right, .. } => {
            let is_comparison = name.starts_with(['=', '<', '>']);
            let Expr::Value(site) = &**right else { return };
            site.clone().into_string().filter(|_| !is_comparison).and_then(|it| Site::decode(&it))
        }
        Expr::Value(value) if matches!(value.value, Value::Boolean(_)) => None,
        Expr::Value(_) | Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Subquery(_) => {
            Some(Site::of(expr))
        }
        _ => None,
    };
    if let Some(site) = site {
        *expr = call("condition", [string(taker), replace(expr, Expr::value(Value::Null))], &site);
    }
}

pub(super) fn check_operands(expr: &mut Expr) {
    match expr {
        Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
            [left, right].into_iter().for_each(|it| check_condition(&op.to_string(), it));
        }
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => check_condition("NOT", expr),
        Expr::IsTrue(it) | Expr::IsNotTrue(it) => check_condition("IS TRUE", it),
        Expr::IsFalse(it) | Expr::IsNotFalse(it) => check_condition("IS FALSE", it),
        Expr::IsUnknown(it) | Expr::IsNotUnknown(it) => check_condition("IS UNKNOWN", it),
        Expr::IsNull(it) | Expr::IsNotNull(it) | Expr::InSubquery { expr: it, .. } => resolve(it),
        _ => {}
    }
}

/// In WHERE, DataFusion takes the bare name of a key that USING has merged for ambiguous.
fn resolve(expr: &mut Expr) {
    match expr {
        Expr::Nested(inner) => resolve(inner),
        Expr::Identifier(_) => *expr = call("column", [expr.clone()], &Site::of(expr)),
        _ => {}
    }
}

pub(super) fn check_joins(item: &mut TableWithJoins) {
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    for join in &mut item.joins {
        if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) = &mut join.join_operator
            && let JoinConstraint::On(condition) = on
        {
            check_condition("ON", condition);
        }
    }
}
