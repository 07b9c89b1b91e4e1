//! The clauses of a call of an aggregate: DISTINCT, FILTER and OVER.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, WindowFunctionDefinition};

use crate::error::{Error, ErrorKind, Result};
use crate::sql::expr::call::{Call, Typed};

/// Takes the arguments out of the COUNT that stands in for an aggregate, and leaves its clauses.
pub(in crate::sql::expr) fn split_aggregate(planned: Expr) -> (Expr, Vec<Expr>) {
    match planned {
        // DataFusion gives `COUNT(*)` and `COUNT()` the argument 1, under an alias.
        Expr::Alias(alias) => (*alias.expr, Vec::new()),
        Expr::AggregateFunction(mut call) => {
            let args = std::mem::take(&mut call.params.args);
            (Expr::AggregateFunction(call), args)
        }
        Expr::WindowFunction(mut call) => {
            let args = std::mem::take(&mut call.params.args);
            (Expr::WindowFunction(call), args)
        }
        other => (other, Vec::new()),
    }
}

/// Joins a function, the call's arguments and the call's clauses.
pub(in crate::sql::expr::function) fn apply(
    call: Call,
    function: impl Into<WindowFunctionDefinition>,
    of: DataType,
) -> Result<Typed> {
    let args = call.args.into_iter().map(|arg| arg.expr).collect();
    let expr = match (call.clauses, function.into()) {
        (Some(Expr::WindowFunction(mut over)), function) => {
            (over.fun, over.params.args) = (function, args);
            Expr::WindowFunction(over)
        }
        (
            Some(Expr::AggregateFunction(mut plain)),
            WindowFunctionDefinition::AggregateUDF(udaf),
        ) => {
            (plain.func, plain.params.args) = (udaf, args);
            Expr::AggregateFunction(plain)
        }
        _ => return Err(Error::new(ErrorKind::Internal, "an aggregate lost its clauses")),
    };
    Ok(Typed { expr, of })
}

pub(super) fn is_distinct(call: &Call) -> bool {
    match &call.clauses {
        Some(Expr::AggregateFunction(plain)) => plain.params.distinct,
        Some(Expr::WindowFunction(over)) => over.params.distinct,
        _ => false,
    }
}

pub(super) fn refuse_distinct(call: &Call) -> Result<()> {
    if is_distinct(call) {
        return Err(Error::unsupported(format!("{}(DISTINCT …) is not supported", call.name)));
    }
    Ok(())
}
