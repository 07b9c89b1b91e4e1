//! The limit on the terms of an expression, which can double at each level of nesting when a form
//! such as `BETWEEN SYMMETRIC` repeats its operands.

use datafusion::sql::sqlparser::ast::Expr;

use super::visit::for_each_expr;
use crate::error::{Error, Result};

const MAX_TERMS: usize = 100_000;

/// Refuses an expression of so many terms, if they are too many.
pub(in crate::sql) fn check_terms(terms: usize) -> Result<()> {
    if terms <= MAX_TERMS {
        return Ok(());
    }
    Err(Error::script(format!(
        "an expression has more than {MAX_TERMS} terms, once all that it repeats is written out"
    )))
}

/// Checks that there is room for so many copies of `expr`.
pub(super) fn check_copies(expr: &Expr, copies: usize) -> Result<()> {
    let mut terms = 0_usize;
    for_each_expr(expr, &mut |_| {
        terms += 1;
        Ok(())
    })?;
    check_terms(terms.saturating_mul(copies))
}
