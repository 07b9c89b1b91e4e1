//! Takes calls back from DataFusion's planner, with their arguments typed, and binds them.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Diagnostic, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, Volatility};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};

use super::call::{Call, Typed};
use super::function::{self, Functions, Kind};
use super::kernel::Kernel;
use super::site::Site;
use super::{size, syntax};
use crate::error::{Error, ErrorKind, Result};
use crate::types::SqlType;

/// The function that carries a call's arguments to the planner. No plan keeps it.
const ARGUMENTS: &str = "$args";

/// Begins the table's name of a key that `JOIN … USING` has merged.
pub(super) const MERGED: &str = "$using";

pub(super) fn is_merged(column: &Column) -> bool {
    column.relation.as_ref().is_some_and(|table| table.table().starts_with(MERGED))
}

pub(super) fn call(
    name: &str,
    args: impl IntoIterator<Item = ast::Expr>,
    site: &Site,
) -> ast::Expr {
    ast::Expr::BinaryOp {
        left: Box::new(syntax::function(ast::Ident::new(ARGUMENTS), args)),
        op: BinaryOperator::Custom(name.to_owned()),
        right: Box::new(site.encode()),
    }
}

pub(super) fn arguments_function() -> ScalarUDF {
    let site = Site::new(ARGUMENTS, datafusion::sql::sqlparser::tokenizer::Span::empty());
    Kernel::new(ARGUMENTS, DataType::Null, Volatility::Volatile, site, |_| Err(unbound())).into()
}

fn unbound() -> Error {
    Error::new(ErrorKind::Internal, "an expression was left unbound")
}

#[derive(Debug)]
pub(super) struct CallPlanner(pub(super) Functions);

impl ExprPlanner for CallPlanner {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>, DataFusionError> {
        match expr {
            RawBinaryExpr {
                op: BinaryOperator::Custom(name),
                left: Expr::ScalarFunction(carrier),
                right: Expr::Literal(site, _),
            } if carrier.name() == ARGUMENTS => {
                let site =
                    site.try_as_str().flatten().and_then(Site::decode).ok_or_else(unbound)?;
                Ok(PlannerResult::Planned(bind(&name, carrier.args, &site, schema, &self.0)?.expr))
            }
            other => Ok(PlannerResult::Original(other)),
        }
    }
}

type Binder<'a> = Box<dyn FnOnce(Call) -> Result<Typed> + 'a>;

fn bind(
    name: &str,
    mut args: Vec<Expr>,
    site: &Site,
    schema: &DFSchema,
    functions: &Functions,
) -> Result<Typed, DataFusionError> {
    let (name, kind, binder): (_, _, Binder) = match functions.find(name) {
        Some((name, function)) => (name, function.kind(), Box::new(|call| function.bind(call))),
        None => function::find(name)
            .map(|(kind, it)| (name, kind, Box::new(it) as _))
            .ok_or_else(unbound)?,
    };
    let mut clauses = None;
    if kind != Kind::Scalar {
        let (planned, arguments) = function::split_aggregate(args.pop().ok_or_else(unbound)?);
        (clauses, args) = (Some(planned), arguments);
    }
    let args = args.into_iter().map(|arg| typed(arg, schema)).collect::<Result<_, _>>()?;
    let bound = binder(Call { name, args, site, clauses })
        .and_then(|bound| size::check_copies(&bound.expr, 1).map(|()| bound));
    Ok(bound.map_err(|error| site.locate(error))?)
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
