//! The keys and the condition of a join.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::{DFSchema, NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, Operator, binary_expr};

use super::lowering::Lowering;
use crate::expr::physical_condition;
use crate::operator::JoinPredicate;
use crate::planner::properties::sides;

/// The whole condition of the join: its equal keys and its filter.
fn condition(join: &Join) -> Expr {
    let op = match join.null_equality {
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        NullEquality::NullEqualsNothing => Operator::Eq,
    };
    let equalities =
        join.on.iter().map(|(left, right)| binary_expr(left.clone(), op, right.clone()));
    conjunction(equalities.chain(join.filter.clone())).unwrap_or(datafusion::prelude::lit(true))
}

pub(super) fn describe_join(join: &Join) -> String {
    format!("{}, on={}", join.join_type.to_string().to_uppercase(), condition(join))
}

fn nullable(field: &FieldRef) -> FieldRef {
    Arc::new(Field::clone(field).with_nullable(true))
}

impl Lowering<'_> {
    pub(super) fn pairing(self, join: &Join) -> Result<JoinPredicate> {
        self.pairing_on(join, &condition(join))
    }

    /// The predicate of `join`, with this `condition` in place of its own.
    pub(super) fn pairing_on(self, join: &Join, condition: &Expr) -> Result<JoinPredicate> {
        let both = join.left.schema().join(join.right.schema())?;
        let read = condition.column_refs().into_iter().map(|column| both.index_of_column(column));
        let mut read = read.collect::<Result<Vec<_>>>()?;
        read.sort_unstable();
        let field =
            |at: &usize| (both.qualified_field(*at).0.cloned(), nullable(&both.fields()[*at]));
        let operands =
            DFSchema::new_with_metadata(read.iter().map(field).collect(), Default::default())?;
        Ok(JoinPredicate {
            kind: join.join_type,
            widths: sides(join).map(|side| side.schema().fields().len()),
            condition: physical_condition(condition, &operands, self.state.execution_props())?,
            operands: (Arc::clone(operands.inner()), read),
            nulls_match: vec![join.null_equality == NullEquality::NullEqualsNull; join.on.len()],
        })
    }
}
