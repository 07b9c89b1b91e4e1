//! Moving non-deterministic calls out of the operators that take changes.
//!
//! `SUM(n * RAND())` would draw another number for a retraction than for the row that it retracts.
//! In a projection beneath the aggregate, the call's results can be
//! [materialized](crate::operator::Purpose::Materialize).

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, ident};

use super::nodes::{GroupAggregate, TopN, WindowAggregate, node_of};
use super::properties::{is_deterministic, is_nondeterministic_call, properties};

pub(crate) fn project_nondeterministic_calls(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up(|plan| {
        let is_stateful = node_of::<GroupAggregate>(&plan).is_some()
            || node_of::<WindowAggregate>(&plan).is_some()
            || node_of::<TopN>(&plan).is_some();
        if !is_stateful
            || plan.expressions().iter().all(is_deterministic)
            || !properties(plan.inputs()[0]).gives_changes
        {
            return Ok(Transformed::no(plan));
        }
        let input = plan.inputs()[0].clone();
        let mut columns = Vec::from_iter(input.schema().columns().into_iter().map(Expr::from));
        let mut project = |part: Expr| {
            if !is_nondeterministic_call(&part) {
                return Ok(Transformed::no(part));
            }
            let name = format!("$value{}", columns.len());
            columns.push(part.alias(&name));
            Ok(Transformed::yes(ident(name)))
        };
        let exprs = plan.expressions().into_iter().map(|it| it.transform_down(&mut project).data());
        let exprs = exprs.collect::<Result<_>>()?;
        let input = LogicalPlan::Projection(Projection::try_new(columns, Arc::new(input))?);
        // A Top-N passes the new columns on, so they are dropped above it.
        let visible = plan.schema().columns().into_iter().map(Expr::from).collect();
        let rewritten = Arc::new(plan.with_new_exprs(exprs, vec![input])?);
        let projection =
            Projection::try_new_with_schema(visible, rewritten, Arc::clone(plan.schema()))?;
        Ok(Transformed::yes(LogicalPlan::Projection(projection)))
    })
    .data()
}
