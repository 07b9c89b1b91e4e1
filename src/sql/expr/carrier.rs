//! The form in which a call passes through DataFusion's planner: `$args(a, b) NAME 'site'`.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{ScalarUDF, Volatility};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::kernel::Kernel;
use super::site::Site;
use crate::error::{Error, ErrorKind};
use crate::sql::syntax::forms;

/// The function that carries a call's arguments to the planner. No plan keeps it.
pub(super) const ARGUMENTS: &str = "$args";

/// The syntax that carries a call of `name` at `site`.
pub(super) fn call(
    name: &str,
    args: impl IntoIterator<Item = ast::Expr>,
    site: &Site,
) -> ast::Expr {
    ast::Expr::BinaryOp {
        left: Box::new(forms::function(ast::Ident::new(ARGUMENTS), args)),
        op: BinaryOperator::Custom(name.to_owned()),
        right: Box::new(site.encode()),
    }
}

pub(super) fn arguments_function() -> ScalarUDF {
    let site = Site::new(ARGUMENTS, Span::empty());
    Kernel::new(ARGUMENTS, DataType::Null, Volatility::Volatile, site, |_| Err(unbound())).into()
}

pub(super) fn unbound() -> Error {
    Error::new(ErrorKind::Internal, "an expression was left unbound")
}
