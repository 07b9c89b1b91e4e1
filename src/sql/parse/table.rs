//! `CREATE TABLE`, in Flink's form and in Spark's.

use datafusion::sql::sqlparser::ast::{CastKind, DataType, Expr, Ident};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::like::like;
use crate::error::{Error, Result};
use crate::sql::expr::Functions;
use crate::sql::expression::Expression;
use crate::sql::statement::{
    ColumnDefinition, ColumnKind, CreateTable, Lifetime, Metadata, Watermark,
};
use crate::sql::syntax::{Cursor, Name, TableName, parse_type};
use crate::types::SqlType;

/// Parses what follows the table's name.
pub(super) fn create_table(
    cursor: &mut Cursor,
    functions: &Functions,
    name: TableName,
    lifetime: Lifetime,
    if_not_exists: bool,
) -> Result<CreateTable> {
    let mut table = CreateTable { lifetime, if_not_exists, ..CreateTable::named(name) };
    if *cursor.peek(0) == Token::LParen {
        cursor.list(|cursor| element(cursor, functions, &mut table))?;
    }
    while clause(cursor, &mut table)? {}
    if table.columns.is_empty() && table.like.is_none() && cursor.at_end() {
        let error = Error::script(format!("the table `{}` has no columns", table.name));
        return Err(error.at(table.name.span()));
    }
    Ok(table)
}

/// One clause after the columns, if there is one. Flink and Spark order them differently.
fn clause(cursor: &mut Cursor, table: &mut CreateTable) -> Result<bool> {
    cursor.refuse("DISTRIBUTED", "CREATE TABLE … DISTRIBUTED")?;
    cursor.refuse("LOCATION", "CREATE TABLE … LOCATION")?;
    if table.comment.is_none() && cursor.sees("COMMENT") {
        table.comment = cursor.comment()?;
    } else if table.partition_keys.is_empty() && cursor.eat("PARTITIONED BY") {
        table.partition_keys = cursor.list(Cursor::name)?;
    } else if cursor.eat("WITH") || cursor.eat("TBLPROPERTIES") {
        cursor.options(&mut table.options)?;
    } else if table.like.is_none() && cursor.eat("LIKE") {
        table.like = Some(like(cursor)?);
    } else if !table.using_paimon && cursor.eat("USING") {
        if !cursor.eat("paimon") {
            let help = "other tables are declared WITH ('connector' = …)";
            return Err(cursor.expected("paimon").with_help(help));
        }
        table.using_paimon = true;
    } else {
        return Ok(false);
    }
    Ok(true)
}

pub(super) fn element(
    cursor: &mut Cursor,
    functions: &Functions,
    table: &mut CreateTable,
) -> Result<()> {
    let start = cursor.next_span();
    if cursor.sees("LIKE") {
        let help = "LIKE comes last: CREATE TABLE t (…) WITH (…) LIKE other";
        return Err(cursor.expected("a column").with_help(help));
    }
    cursor.refuse("PERIOD FOR", "PERIOD FOR SYSTEM_TIME")?;
    if cursor.eat("WATERMARK FOR") {
        if table.watermark.is_some() {
            return Err(Error::script("a table can have only one watermark").at(start));
        }
        let column = cursor.name()?;
        if *cursor.peek(0) == Token::Period {
            return Err(Error::script("a watermark cannot be on a nested field")
                .at(column.span)
                .with_help("add a computed column for the field"));
        }
        cursor.expect("AS")?;
        table.watermark =
            Some(Watermark { column, expression: Expression::parse(cursor, functions)? });
        return Ok(());
    }
    if sees_constraint(cursor) {
        return primary_key(cursor, table, None);
    }
    let name = cursor.name()?;
    let kind = if cursor.eat("AS") {
        ColumnKind::Computed(Expression::parse(cursor, functions)?)
    } else {
        let (sql_type, nullable) = parse_type(cursor)?;
        if cursor.eat("METADATA") {
            let key = cursor.eat("FROM").then(|| cursor.string()).transpose()?;
            let (is_virtual, cast) = (cursor.eat("VIRTUAL"), cast(&name, &sql_type)?);
            ColumnKind::Metadata(Metadata { sql_type, nullable, key, is_virtual, cast })
        } else {
            if sees_constraint(cursor) {
                primary_key(cursor, table, Some(&name))?;
            }
            ColumnKind::Stored { sql_type, nullable }
        }
    };
    table.columns.push(ColumnDefinition { name, kind, comment: cursor.comment()? });
    Ok(())
}

/// `CAST(column AS to)`, as if the script had it in the place of `column`.
fn cast(column: &Name, to: &SqlType) -> Result<Expression> {
    let ast = Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(Expr::Identifier(Ident::with_quote('`', &column.text))),
        data_type: DataType::Custom(vec![Ident::new(to.to_string())].into(), Vec::new()),
        array: false,
        format: None,
    };
    let text = ast.to_string();
    Expression::new(ast, &text, column.span, &Functions::default())
}

fn sees_constraint(cursor: &Cursor) -> bool {
    ["CONSTRAINT", "PRIMARY KEY", "UNIQUE"].iter().any(|words| cursor.sees(words))
}

/// `[CONSTRAINT name] PRIMARY KEY [(columns)] NOT ENFORCED`, on one `column` or on the table.
fn primary_key(cursor: &mut Cursor, table: &mut CreateTable, column: Option<&Name>) -> Result<()> {
    if cursor.eat("CONSTRAINT") {
        cursor.name()?;
    }
    cursor.refuse("UNIQUE", "a UNIQUE constraint")?;
    let start = cursor.next_span();
    cursor.expect("PRIMARY KEY")?;
    if !table.primary_key.is_empty() {
        let error = Error::script("a table can have only one primary key");
        return Err(error.at(cursor.span_since(start)));
    }
    table.primary_key = match column {
        Some(column) => vec![column.clone()],
        None => cursor.list(Cursor::name)?,
    };
    if !cursor.eat("NOT ENFORCED") {
        return Err(Error::script("a primary key must be declared NOT ENFORCED")
            .at(cursor.span_since(start))
            .with_help("add NOT ENFORCED after it"));
    }
    Ok(())
}
