//! Parsing a phrase that stands in no script, such as a table's name that a program gives.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::cursor::Cursor;
use super::depth::check_depth;
use super::dialect::FlinkDialect;
use super::name::TableName;
use super::text::Text;
use crate::error::Result;

/// Parses the name of a table that is given as a string. It has no place.
pub(crate) fn parse_table_name(spelling: &str) -> Result<TableName> {
    parse_fragment(spelling, "name", |cursor| cursor.table_name())
}

/// Parses all of `spelling` with `parse`. Messages call it `what`, and have no place.
pub(in crate::sql) fn parse_fragment<T>(
    spelling: &str,
    what: &str,
    parse: impl FnOnce(&mut Cursor) -> Result<T>,
) -> Result<T> {
    let parse = || {
        let text = Text::new(spelling);
        let tokens = text.tokenize()?.into_iter().map(|token| TokenWithSpan::wrap(token.token));
        let tokens: Vec<_> = tokens.collect();
        check_depth(&tokens)?;
        let dialect = FlinkDialect::new(tokens.len());
        let mut cursor = Cursor::new(&dialect, &text, &tokens);
        let parsed = parse(&mut cursor)?;
        if *cursor.peek(0) == Token::EOF {
            Ok(parsed)
        } else {
            Err(cursor.expected(format_args!("the end of the {what}")))
        }
    };
    parse().map_err(|error| error.moved_to(None))
}
