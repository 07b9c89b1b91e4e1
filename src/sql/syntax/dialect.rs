//! What sqlparser must know about Flink's tokens and expressions.

use std::cell::Cell;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use super::forms;

#[derive(Debug)]
pub(in crate::sql) struct FlinkDialect {
    /// How many more expressions the parser may begin. sqlparser backtracks, and a mistake deep
    /// inside nested calls doubles its work at every level.
    attempts_left: Cell<usize>,
}

impl FlinkDialect {
    /// A dialect with the patience for a statement of so many tokens.
    pub(in crate::sql) fn new(tokens: usize) -> Self {
        Self { attempts_left: Cell::new(10_000 + 16 * tokens) }
    }
}

impl Dialect for FlinkDialect {
    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || ch == '_' || ch == '$'
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '`'
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(left) = self.attempts_left.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        self.attempts_left.set(left);
        windrow_udtf::parse_table_argument(parser).or_else(|| forms::parse_prefix(parser))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        forms::parse_infix(parser, left, precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        forms::infix_precedence(parser).map(|precedence| Ok(self.prec_value(precedence)))
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        forms::binding(precedence)
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_match_recognize(&self) -> bool {
        true
    }

    fn supports_parens_around_table_factor(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        true
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }

    fn supports_window_clause_named_window_reference(&self) -> bool {
        true
    }
}
