//! Finding the type of an expression that DataFusion has planned, and the column that a name means.

use datafusion::common::{Column, DFSchema, Diagnostic, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::call::Typed;
use super::kernel::Kernel;
use crate::types::SqlType;

/// Begins the table's name of a key that `JOIN … USING` has merged.
pub(super) const MERGED: &str = "$using";

pub(super) fn is_merged(column: &Column) -> bool {
    column.relation.as_ref().is_some_and(|table| table.table().starts_with(MERGED))
}

/// An expression with its type, in the one Arrow type that carries that SQL type.
pub(super) fn typed(mut expr: Expr, schema: &DFSchema) -> Result<Typed, DataFusionError> {
    // DataFusion would walk the whole expression again, at every level of a long one.
    if let Some(kernel) = Kernel::of(&expr) {
        return Ok(Typed { of: kernel.returns().clone(), expr });
    }
    if let Expr::Column(bare @ Column { relation: None, .. }) = &mut expr {
        let mut merged = schema.columns_with_unqualified_name(&bare.name);
        merged.retain(is_merged);
        if let [only] = &merged[..] {
            bare.relation.clone_from(&only.relation);
        }
    }
    let of = expr.get_type(schema).map_err(|error| unresolved(error, &expr))?;
    let carrier = SqlType::from_arrow(&of).map(|sql| sql.to_arrow());
    let typed = Typed { expr, of };
    Ok(match carrier {
        Some(carrier) if !carrier.is_nested() => typed.arrow_cast(&carrier),
        _ => typed,
    })
}

/// Gives DataFusion's complaint about a column that column's place.
fn unresolved(error: DataFusionError, expr: &Expr) -> DataFusionError {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return error };
    let (SchemaError::FieldNotFound { field, .. } | SchemaError::AmbiguousReference { field }) =
        cause.as_ref()
    else {
        return error;
    };
    let span = expr.column_refs().get(field.as_ref()).and_then(|column| column.spans().first());
    let diagnostic = Diagnostic::new_error(cause.to_string(), span);
    error.with_diagnostic(diagnostic)
}
