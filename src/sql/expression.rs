//! An expression outside any query: a computed column or a watermark.

use datafusion::common::Span;
use datafusion::sql::sqlparser::ast::Expr;

use super::expr::{Functions, rewrite};
use super::query::{check_expression, is_source_watermark};
use super::syntax::visit::for_each_expr;
use super::syntax::{Cursor, parse_fragment};
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct Expression {
    pub(super) ast: Box<Expr>,
    /// The expression as the script spells it.
    pub(crate) text: String,
    pub(crate) span: Option<Span>,
}

impl Expression {
    /// Checks `ast`, and gives it Flink's meaning.
    pub(super) fn new(
        mut ast: Expr,
        text: &str,
        span: Option<Span>,
        functions: &Functions,
    ) -> Result<Self> {
        if !is_source_watermark(&ast) {
            let checked = for_each_expr(&ast, &mut check_part);
            checked.and_then(|()| rewrite(&mut ast, functions)).map_err(|error| error.at(span))?;
        }
        Ok(Self { ast: Box::new(ast), text: text.to_owned(), span })
    }

    /// Parses the expression that comes next.
    pub(super) fn parse(cursor: &mut Cursor, functions: &Functions) -> Result<Self> {
        let (ast, text, span) = cursor.expression()?;
        Self::new(ast, text, span, functions)
    }

    pub(crate) fn is_source_watermark(&self) -> bool {
        is_source_watermark(&self.ast)
    }
}

/// Parses an expression that a table has stored. It has no place, since it is in no script.
pub(crate) fn parse_stored_expression(spelling: &str) -> Result<Expression> {
    let parse = |cursor: &mut Cursor| Expression::parse(cursor, &Functions::default());
    Ok(Expression { text: spelling.to_owned(), ..parse_fragment(spelling, "expression", parse)? })
}

fn check_part(part: &Expr) -> Result<()> {
    match part {
        Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
            Err(Error::script("a table's definition cannot hold a query"))
        }
        _ => check_expression(part),
    }
}
