//! Flink's spellings of types.

use std::ops::RangeInclusive;

use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::depth::MAX_NESTING;
use super::fragment::parse_fragment;
use crate::error::{Error, Result};
use crate::options::nearest;
use crate::types::{MAX_LENGTH, SqlType};

const NAMES: [&str; 22] = [
    "ARRAY",
    "BIGINT",
    "BINARY",
    "BOOLEAN",
    "BYTES",
    "CHAR",
    "DATE",
    "DECIMAL",
    "DOUBLE",
    "FLOAT",
    "INT",
    "INTEGER",
    "MAP",
    "NUMERIC",
    "ROW",
    "SMALLINT",
    "STRING",
    "TIME",
    "TIMESTAMP",
    "TIMESTAMP_LTZ",
    "TINYINT",
    "VARCHAR",
];

/// Parses a type that stands alone, as in a `CAST`. An error has no place.
pub(in crate::sql) fn parse_type_text(spelling: &str) -> Result<SqlType> {
    parse_fragment(spelling, "type", |cursor| Ok(parse_type(cursor)?.0))
}

/// Parses a type, and tells whether it allows NULL.
pub(in crate::sql) fn parse_type(cursor: &mut Cursor) -> Result<(SqlType, bool)> {
    nested(cursor, 0)
}

fn nested(cursor: &mut Cursor, mut depth: usize) -> Result<(SqlType, bool)> {
    check_depth(cursor, depth)?;
    let mut sql_type = unqualified(cursor, depth)?;
    loop {
        let nullable = cursor.eat("NULL") || !cursor.eat("NOT NULL");
        cursor.refuse("MULTISET", "the type MULTISET")?;
        if !cursor.eat("ARRAY") {
            return Ok((sql_type, nullable));
        }
        depth += 1;
        check_depth(cursor, depth)?;
        sql_type = SqlType::Array(Box::new(sql_type));
    }
}

fn check_depth(cursor: &Cursor, depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        let message = format!("a type is nested more than {MAX_NESTING} deep");
        return Err(Error::script(message).at(cursor.next_span()));
    }
    Ok(())
}

fn unqualified(cursor: &mut Cursor, depth: usize) -> Result<SqlType> {
    if !matches!(cursor.peek(0), Token::Word(word) if word.quote_style.is_none()) {
        return Err(cursor.expected("a type"));
    }
    let name = cursor.name()?;
    let inner = |cursor: &mut Cursor| Ok::<_, Error>(Box::new(nested(cursor, depth + 1)?.0));
    Ok(match name.text.to_uppercase().as_str() {
        "BOOLEAN" => SqlType::Boolean,
        "TINYINT" => SqlType::TinyInt,
        "SMALLINT" => SqlType::SmallInt,
        "INT" | "INTEGER" => SqlType::Int,
        "BIGINT" => SqlType::BigInt,
        "FLOAT" => SqlType::Float,
        "DOUBLE" => {
            cursor.eat("PRECISION");
            SqlType::Double
        }
        "DECIMAL" | "DEC" | "NUMERIC" => decimal(cursor)?,
        "STRING" => SqlType::STRING,
        "CHAR" | "CHARACTER" if cursor.eat("VARYING") => {
            SqlType::Varchar(length(cursor, MAX_LENGTH)?)
        }
        "CHAR" | "CHARACTER" => SqlType::Char(length(cursor, 1)?),
        // Flink's parser gives a bare VARCHAR or VARBINARY no limit, whatever its manual says.
        "VARCHAR" => SqlType::Varchar(length(cursor, MAX_LENGTH)?),
        "BYTES" => SqlType::Varbinary(MAX_LENGTH),
        "BINARY" => SqlType::Binary(length(cursor, 1)?),
        "VARBINARY" => SqlType::Varbinary(length(cursor, MAX_LENGTH)?),
        "DATE" => SqlType::Date,
        "TIME" => {
            let precision = precision(cursor, 0)?;
            cursor.eat("WITHOUT TIME ZONE");
            SqlType::Time(precision)
        }
        "TIMESTAMP" => {
            let precision = precision(cursor, 6)?;
            cursor.refuse("WITH TIME ZONE", "TIMESTAMP WITH TIME ZONE")?;
            if !cursor.eat("WITHOUT TIME ZONE") && cursor.eat("WITH LOCAL TIME ZONE") {
                SqlType::TimestampLtz(precision)
            } else {
                SqlType::Timestamp(precision)
            }
        }
        "TIMESTAMP_LTZ" => SqlType::TimestampLtz(precision(cursor, 6)?),
        "ARRAY" => {
            cursor.expect_token(&Token::Lt)?;
            let element = inner(cursor)?;
            cursor.expect_token(&Token::Gt)?;
            SqlType::Array(element)
        }
        "MAP" => {
            cursor.expect_token(&Token::Lt)?;
            let key = inner(cursor)?;
            cursor.expect_token(&Token::Comma)?;
            let value = inner(cursor)?;
            cursor.expect_token(&Token::Gt)?;
            SqlType::Map(key, value)
        }
        "ROW" => row(cursor, depth)?,
        known @ ("INTERVAL" | "MULTISET" | "RAW" | "STRUCTURED" | "VARIANT") => {
            let message = format!("a column of type {known} is not supported");
            return Err(Error::unsupported(message).at(name.span));
        }
        unknown => {
            let error = Error::script(format!("there is no type `{name}`")).at(name.span);
            let elsewhere = match unknown {
                "TEXT" => Some("STRING"),
                "LONG" => Some("BIGINT"),
                "DATETIME" => Some("TIMESTAMP(3)"),
                "STRUCT" => Some("ROW"),
                _ => None,
            };
            return Err(match elsewhere.or_else(|| nearest(unknown, NAMES)) {
                Some(known) => error.with_help(format!("did you mean {known}?")),
                None => error,
            });
        }
    })
}

/// `<name type ['comment'], …>`, or the same in round brackets.
fn row(cursor: &mut Cursor, depth: usize) -> Result<SqlType> {
    let close = if cursor.eat_token(&Token::LParen) {
        Token::RParen
    } else {
        cursor.expect_token(&Token::Lt)?;
        Token::Gt
    };
    let mut fields: Vec<(String, SqlType)> = Vec::new();
    loop {
        let name = cursor.name()?;
        if fields.iter().any(|(other, _)| *other == name.text) {
            return Err(
                Error::script(format!("the field `{name}` is declared twice")).at(name.span)
            );
        }
        fields.push((name.text, nested(cursor, depth + 1)?.0));
        if matches!(cursor.peek(0), Token::SingleQuotedString(_)) {
            cursor.advance();
        }
        if !cursor.eat_token(&Token::Comma) {
            cursor.expect_token(&close)?;
            return Ok(SqlType::Row(fields));
        }
    }
}

fn decimal(cursor: &mut Cursor) -> Result<SqlType> {
    let (mut precision, mut scale) = (10, 0);
    if cursor.eat_token(&Token::LParen) {
        precision = number(cursor, "the precision of a DECIMAL", 1..=38)?;
        if cursor.eat_token(&Token::Comma) {
            scale = number(cursor, "the scale of this DECIMAL", 0..=precision)?;
        }
        cursor.expect_token(&Token::RParen)?;
    }
    Ok(SqlType::Decimal { precision: precision as u8, scale: scale as u8 })
}

fn length(cursor: &mut Cursor, default: u32) -> Result<u32> {
    Ok(parameter(cursor, "a length", 1..=MAX_LENGTH)?.unwrap_or(default))
}

fn precision(cursor: &mut Cursor, default: u8) -> Result<u8> {
    Ok(parameter(cursor, "the precision of a time", 0..=9)?.map_or(default, |digits| digits as u8))
}

fn parameter(cursor: &mut Cursor, what: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
    if !cursor.eat_token(&Token::LParen) {
        return Ok(None);
    }
    let value = number(cursor, what, range)?;
    cursor.expect_token(&Token::RParen)?;
    Ok(Some(value))
}

fn number(cursor: &mut Cursor, what: &str, range: RangeInclusive<u32>) -> Result<u32> {
    let Token::Number(digits, _) = cursor.peek(0) else { return Err(cursor.expected("a number")) };
    let Some(value) = digits.parse().ok().filter(|value| range.contains(value)) else {
        let message = format!("{what} must be {} to {}, not {digits}", range.start(), range.end());
        return Err(Error::script(message).at(cursor.next_span()));
    };
    cursor.advance();
    Ok(value)
}
