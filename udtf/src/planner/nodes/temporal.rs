//! The logical node of a join with a table's versions.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Column, DFSchemaRef, Result, internal_err};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, UserDefinedLogicalNodeCore};

use super::extension::column_of;
use crate::planner::groups::list;

/// `JOIN … FOR SYSTEM_TIME AS OF` an event time.
///
/// It is a node of its own, because the optimizer must not move a condition beneath it: a version
/// that fails the condition still ends the one before.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TemporalJoin {
    /// Its keys are the primary key of the versions, and its filter is the rest of the condition.
    pub(in crate::planner) join: Join,
    /// The event time of each side.
    pub(in crate::planner) times: [Column; 2],
}

impl UserDefinedLogicalNodeCore for TemporalJoin {
    fn name(&self) -> &str {
        "TemporalJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.join.left, &self.join.right]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.join.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        let keys = self.join.on.iter().flat_map(|(left, right)| [left, right]);
        keys.chain(&self.join.filter).cloned().chain(self.times.clone().map(Expr::Column)).collect()
    }

    fn necessary_children_exprs(&self, needed: &[usize]) -> Option<Vec<Vec<usize>>> {
        let width = self.join.left.schema().fields().len();
        let left = needed.iter().copied().filter(|at| *at < width);
        Some(vec![left.collect(), needed.iter().filter_map(|at| at.checked_sub(width)).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = self.join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let terms = list(&Vec::from_iter(keys.chain(self.join.filter.clone())));
        write!(f, "TemporalJoin: {}, as_of={}, on=[{terms}]", self.join.join_type, self.times[0])
    }

    fn with_exprs_and_inputs(
        &self,
        mut exprs: Vec<Expr>,
        inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        let Ok([left, right]) = <[_; 2]>::try_from(inputs).map(|both| both.map(Arc::new)) else {
            return internal_err!("two inputs expected");
        };
        let (right_time, left_time) = (column_of(exprs.pop())?, column_of(exprs.pop())?);
        let filter = self.join.filter.as_ref().and_then(|_| exprs.pop()).map(Expr::unalias);
        let on =
            exprs.chunks(2).map(|it| (it[0].clone().unalias(), it[1].clone().unalias())).collect();
        let Join { join_type, join_constraint, null_equality, .. } = self.join;
        let join = Join::try_new(
            left,
            right,
            on,
            filter,
            join_type,
            join_constraint,
            null_equality,
            false,
        )?;
        Ok(Self { join, times: [left_time, right_time] })
    }
}
