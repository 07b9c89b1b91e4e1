//! Going between our nodes and DataFusion's plans.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, internal_err};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

/// The node of type `T` at the root of `plan`.
pub(crate) fn node_of<T: 'static>(plan: &LogicalPlan) -> Option<&T> {
    match plan {
        LogicalPlan::Extension(Extension { node }) => node.as_any().downcast_ref(),
        _ => None,
    }
}

pub(crate) fn plan_of(node: impl UserDefinedLogicalNodeCore) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(node) })
}

/// The one input that DataFusion hands back to a node.
pub(super) fn only(inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    <[_; 1]>::try_from(inputs).map(|[input]| input).or_else(|_| internal_err!("one input expected"))
}

pub(super) fn column_of(expr: Option<Expr>) -> Result<Column> {
    match expr.map(Expr::unalias) {
        Some(Expr::Column(column)) => Ok(column),
        other => internal_err!("a time column was rewritten to {other:?}"),
    }
}

/// The schema of `plan` without its functional dependencies, so that no optimizer rule reasons
/// about our node as it would about a stock one.
pub(crate) fn schema_of(plan: &LogicalPlan) -> Result<DFSchemaRef> {
    let schema = plan.schema();
    let fields = schema.iter().map(|(table, field)| (table.cloned(), Arc::clone(field))).collect();
    Ok(Arc::new(DFSchema::new_with_metadata(fields, schema.inner().metadata().clone())?))
}
