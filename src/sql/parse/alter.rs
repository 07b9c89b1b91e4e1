//! `ALTER TABLE`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::table::element;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::sql::expr::Functions;
use crate::sql::statement::{Alter, Change, CreateTable};
use crate::sql::syntax::{Cursor, TableName};

/// Parses what follows `ALTER`.
pub(super) fn alter_table(cursor: &mut Cursor, functions: &Functions) -> Result<Change> {
    cursor.expect("TABLE")?;
    let if_exists = cursor.eat("IF EXISTS");
    let name = cursor.table_name()?;
    for words in ["ADD PARTITION", "DROP", "MODIFY", "RENAME", "ALTER", "PARTITION"] {
        let refused = cursor.refuse(words, format_args!("ALTER TABLE … {words}"));
        refused.map_err(|error| error.with_help("ALTER TABLE takes ADD, SET and RESET"))?;
    }
    let alter = if cursor.eat("ADD") {
        add(cursor, functions, &name)?
    } else if cursor.eat("SET") {
        let mut options = Options::default();
        cursor.eat("TBLPROPERTIES");
        cursor.options(&mut options)?;
        Alter::Set(options)
    } else if cursor.eat("RESET") || cursor.eat("UNSET TBLPROPERTIES") {
        Alter::Reset(cursor.list(Cursor::string)?)
    } else {
        return Err(cursor.expected("ADD, SET or RESET"));
    };
    Ok(Change::AlterTable { name, if_exists, alter: Box::new(alter) })
}

fn add(cursor: &mut Cursor, functions: &Functions, name: &TableName) -> Result<Alter> {
    let _ = cursor.eat("COLUMN") || cursor.eat("COLUMNS");
    let mut added = CreateTable::named(name.clone());
    let mut one = |cursor: &mut Cursor| {
        element(cursor, functions, &mut added)?;
        ["FIRST", "AFTER"].iter().try_for_each(|word| {
            let refused = cursor.refuse(word, format_args!("ALTER TABLE … ADD … {word}"));
            refused.map_err(|error| error.with_help("a new column comes last"))
        })
    };
    if *cursor.peek(0) == Token::LParen {
        cursor.list(one)?;
    } else {
        one(cursor)?;
    }
    if let Some(key) = added.primary_key.first() {
        return Err(Error::unsupported("a primary key cannot be added to a table").at(key.span));
    }
    Ok(Alter::Add { columns: added.columns, watermark: added.watermark })
}
