//! Filter pushdown: the conditions that a source is given, so that it can skip data.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::{PhysicalExpr, expressions};

use super::table::StreamTable;
use crate::expr::{is_immutable, plan_expr};

/// Conditions over the stored columns.
pub(crate) struct Filters {
    pub(crate) all: Option<Expr>,
    /// The same, from only the filters that read no computed column. A row that fails it is
    /// discarded whatever its computed columns hold.
    pub(crate) guard: Option<Expr>,
}

impl StreamTable {
    /// Rewrites a filter over the table's columns as one over the source's columns. `None` if it
    /// could give another answer there.
    pub(crate) fn over_stored(&self, filter: &Expr) -> Option<Expr> {
        let inlined = filter.clone().transform_up(|part| match part {
            Expr::Column(column) => {
                Ok(Transformed::yes(self.columns[self.schema.index_of(&column.name)?].clone()))
            }
            other => Ok(Transformed::no(other)),
        });
        Some(inlined.ok()?.data.unalias_nested().data).filter(is_immutable)
    }

    /// The condition that a row meets if any query keeps it. `readers` has the filters of each
    /// query.
    pub(crate) fn filters_of(&self, readers: &[Vec<Expr>]) -> Filters {
        let combined = |is_used: &dyn Fn(&&Expr) -> bool| {
            let of_reader = |all: &Vec<Expr>| {
                conjunction(all.iter().filter(is_used).filter_map(|it| self.over_stored(it)))
            };
            disjunction(readers.iter().map(of_reader).collect::<Option<Vec<_>>>()?)
        };
        let is_stored = |column: &&Column| {
            self.schema
                .index_of(&column.name)
                .is_ok_and(|at| self.columns[at].try_as_col().is_some())
        };
        Filters {
            all: combined(&|_| true),
            guard: combined(&|filter| filter.column_refs().iter().all(is_stored)),
        }
    }
}

/// Plans a filter so that a source can take its ANDs and ORs apart.
pub(crate) fn plan_filter(
    filter: &Expr,
    stored: &DFSchema,
    session: &dyn Session,
) -> Result<Arc<dyn PhysicalExpr>> {
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) =
        filter
    else {
        return plan_expr(filter.clone(), stored, session);
    };
    let (left, right) = (plan_filter(left, stored, session)?, plan_filter(right, stored, session)?);
    Ok(Arc::new(expressions::BinaryExpr::new(left, *op, right)))
}
