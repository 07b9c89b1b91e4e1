//! The parts of a join's condition: the equalities by which rows find each other, and the rest.

use arrow::datatypes::DataType;
use datafusion::common::NullEquality;
use datafusion::logical_expr::sort_properties::ExprProperties;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator};

use super::join_kind::sides;
use super::role::passed_column;

pub(crate) struct JoinKeys<'a> {
    /// The value of each side. They begin with those in `join.on`.
    pub(crate) pairs: Vec<[&'a Expr; 2]>,
    /// For each pair, whether NULL equals NULL.
    pub(crate) nulls_match: Vec<bool>,
    /// The other terms of the condition.
    pub(crate) rest: Vec<&'a Expr>,
}

impl<'a> JoinKeys<'a> {
    /// Only the keys that the optimizer has found.
    pub(crate) fn of_on(join: &'a Join) -> Self {
        Self {
            pairs: join.on.iter().map(|(left, right)| [left, right]).collect(),
            nulls_match: vec![join.null_equality == NullEquality::NullEqualsNull; join.on.len()],
            rest: join.filter.iter().flat_map(split_conjunction).collect(),
        }
    }

    /// Those, and every equality of the two sides in the filter.
    pub(crate) fn of(join: &'a Join) -> Self {
        let mut keys = Self::of_on(join);
        for term in std::mem::take(&mut keys.rest) {
            match comparison(term, join) {
                Some((values, op @ (Operator::Eq | Operator::IsNotDistinctFrom))) => {
                    keys.pairs.push(values);
                    keys.nulls_match.push(op != Operator::Eq);
                }
                _ => keys.rest.push(term),
            }
        }
        keys
    }

    pub(crate) fn of_side(&self, side: usize) -> Vec<Expr> {
        self.pairs.iter().map(|pair| pair[side].clone()).collect()
    }

    /// Whether rows of `side` that have equal keys agree in all these `columns`.
    pub(crate) fn decide(&self, columns: &[usize], join: &Join, side: usize) -> bool {
        let is_key = |at: &usize| {
            self.pairs.iter().any(|it| exact_column(it[side], sides(join)[side]) == Some(*at))
        };
        columns.iter().all(is_key)
    }
}

/// Whether `expr` reads the columns of one side, and only those.
pub(crate) fn is_of_side(expr: &Expr, join: &Join, side: usize) -> bool {
    let (columns, schema) = (expr.column_refs(), sides(join)[side].schema());
    !columns.is_empty() && columns.into_iter().all(|column| schema.has_column(column))
}

/// The left side's value, the right side's value and the operator, if `term` compares two such.
pub(crate) fn comparison<'a>(term: &'a Expr, join: &Join) -> Option<([&'a Expr; 2], Operator)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return None };
    let found = [([&**left, &**right], Some(*op)), ([right, left], op.swap())];
    let (values, op) = found
        .into_iter()
        .find(|(it, _)| is_of_side(it[0], join, 0) && is_of_side(it[1], join, 1))?;
    let [left, right] = [0, 1].map(|side| values[side].get_type(sides(join)[side].schema()).ok());
    (left? == right? && !term.is_volatile()).then_some((values, op?))
}

/// The values of both sides, if `term` is that of a NOT IN: it asks whether they are equal, or may
/// be because one is NULL.
pub(crate) fn may_be_equal<'a>(term: &'a Expr, join: &Join) -> Option<[&'a Expr; 2]> {
    let Expr::IsNotFalse(test) = term else { return None };
    comparison(test, join).filter(|(_, op)| *op == Operator::Eq).map(|(values, _)| values)
}

/// As [`passed_column`], through what keeps different values different.
pub(crate) fn exact_column(expr: &Expr, input: &LogicalPlan) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => exact_column(&alias.expr, input),
        Expr::Cast(cast)
            if is_exact(&cast.expr.get_type(input.schema()).ok()?, cast.field.data_type()) =>
        {
            exact_column(&cast.expr, input)
        }
        Expr::ScalarFunction(call)
            if call.args.len() == 1
                && call.func.preserves_lex_ordering(&[ExprProperties::new_unknown()]).ok()? =>
        {
            exact_column(&call.args[0], input)
        }
        other => passed_column(other, input),
    }
}

/// Whether a cast rounds no value. One that does not fit is an error.
fn is_exact(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Decimal128(_, from), DataType::Decimal128(_, to)) => from <= to,
        (DataType::Timestamp(from, None), DataType::Timestamp(to, None)) => from <= to,
        _ => from.is_integer() && (to.is_integer() || to.is_decimal()),
    }
}
