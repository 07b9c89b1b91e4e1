//! `CALL`.

use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::Result;
use crate::sql::statement::Call;
use crate::sql::syntax::{Cursor, Name};

pub(super) fn call(cursor: &mut Cursor) -> Result<Call> {
    let procedure = cursor.table_name()?;
    if *cursor.peek(0) == Token::LParen && *cursor.peek(1) == Token::RParen {
        cursor.advance();
        cursor.advance();
        return Ok(Call { procedure, arguments: Vec::new() });
    }
    Ok(Call { procedure, arguments: cursor.list(argument)? })
}

/// `[name =>] value`
fn argument(cursor: &mut Cursor) -> Result<(Option<Name>, Option<Name>)> {
    let name = (*cursor.peek(1) == Token::RArrow).then(|| cursor.name()).transpose()?;
    if name.is_some() {
        cursor.advance();
    }
    Ok((name, (!cursor.eat("NULL")).then(|| cursor.literal()).transpose()?))
}
