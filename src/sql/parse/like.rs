//! The `LIKE` clause of `CREATE TABLE`.

use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::sql::statement::{Like, Merge, TablePart};
use crate::sql::syntax::Cursor;

const MERGES: [(&str, Merge); 3] = [
    ("INCLUDING", Merge::Including),
    ("EXCLUDING", Merge::Excluding),
    ("OVERWRITING", Merge::Overwriting),
];

/// Parses what follows `LIKE`: `table [(INCLUDING | EXCLUDING | OVERWRITING part …)]`.
pub(super) fn like(cursor: &mut Cursor) -> Result<Like> {
    let mut like = Like { table: cursor.table_name()?, merges: Vec::new() };
    if !cursor.eat_token(&Token::LParen) {
        return Ok(like);
    }
    while !cursor.eat_token(&Token::RParen) {
        let start = cursor.next_span();
        let Some((_, merge)) = MERGES.into_iter().find(|(word, _)| cursor.eat(word)) else {
            return Err(cursor.expected("INCLUDING, EXCLUDING, OVERWRITING or `)`"));
        };
        let Some(part) = TablePart::EVERY.into_iter().find(|part| cursor.eat(part.word())) else {
            let words = TablePart::EVERY.map(TablePart::word);
            return Err(cursor.expected(format_args!("one of {}", words.join(", "))));
        };
        let (word, span) = (part.word(), cursor.span_since(start));
        if merge == Merge::Overwriting && !part.can_be_overwritten() {
            return Err(Error::script(format!("there is no OVERWRITING {word}"))
                .at(span)
                .with_help("only GENERATED, METADATA, OPTIONS and WATERMARKS can be overwritten"));
        }
        if like.merges.iter().any(|(earlier, _)| *earlier == part) {
            return Err(Error::script(format!("LIKE names {word} twice")).at(span));
        }
        like.merges.push((part, merge));
        cursor.eat_token(&Token::Comma);
    }
    Ok(like)
}
