//! `SHOW`.

use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::sql::statement::{Command, Listing, NamePattern, ObjectKind};
use crate::sql::syntax::Cursor;

const SUBJECTS: &str = "CATALOGS, DATABASES, TABLES, VIEWS, COLUMNS, FUNCTIONS, JOBS, WATERMARKS, CURRENT or CREATE TABLE";

pub(super) fn show(cursor: &mut Cursor) -> Result<Command> {
    let from = |cursor: &mut Cursor| cursor.eat("FROM") || cursor.eat("IN");
    let listing = if cursor.eat("CREATE TABLE") {
        return cursor.table_name().map(Command::ShowCreate);
    } else if cursor.eat("JOBS") {
        return Ok(Command::ShowJobs);
    } else if cursor.eat("WATERMARKS") {
        return Ok(Command::ShowWatermarks);
    } else if cursor.eat("FUNCTIONS") {
        Listing::Functions
    } else if cursor.eat("CATALOGS") {
        Listing::Catalogs
    } else if cursor.eat("CURRENT CATALOG") {
        Listing::CurrentCatalog
    } else if cursor.eat("CURRENT DATABASE") {
        Listing::CurrentDatabase
    } else if cursor.eat("DATABASES") {
        Listing::Databases { catalog: from(cursor).then(|| cursor.name()).transpose()? }
    } else if cursor.sees("TABLES") || cursor.sees("VIEWS") {
        let kind = if cursor.sees("TABLES") { ObjectKind::Table } else { ObjectKind::View };
        cursor.advance();
        Listing::Objects {
            kind,
            database: from(cursor).then(|| cursor.database_name()).transpose()?,
        }
    } else if cursor.eat("COLUMNS") {
        if !from(cursor) {
            return Err(cursor.expected("FROM"));
        }
        Listing::Columns(cursor.table_name()?)
    } else if let Token::Word(word) = cursor.peek(0) {
        let more =
            if cursor.sees("CREATE") { format!(" {}", cursor.peek(1)) } else { String::new() };
        let error = Error::unsupported(format!("SHOW {word}{more} is not supported"));
        return Err(error.at(cursor.next_span()).with_help(format!("SHOW takes {SUBJECTS}")));
    } else {
        return Err(cursor.expected(SUBJECTS));
    };
    Ok(Command::Show { listing, like: pattern(cursor)? })
}

fn pattern(cursor: &mut Cursor) -> Result<Option<NamePattern>> {
    let (is_negated, ignores_case) = (cursor.eat("NOT"), cursor.eat("ILIKE"));
    if !ignores_case && !cursor.eat("LIKE") {
        return if is_negated { Err(cursor.expected("LIKE")) } else { Ok(None) };
    }
    Ok(Some(NamePattern { pattern: cursor.string()?.text, is_negated, ignores_case }))
}
