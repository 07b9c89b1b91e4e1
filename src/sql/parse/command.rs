//! Telling which statement comes next, and the statements that have no file of their own.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::context::StatementContext;
use super::{alter, call, show, table};
use crate::error::Result;
use crate::options::{Options, nearest};
use crate::sql::statement::{
    Change, Command, CreateView, DropObject, Insert, Lifetime, ObjectKind, OnConflict, Statement,
    Work,
};
use crate::sql::syntax::{Cursor, FIRST_WORDS};

/// How the statements begin that Flink has and Windrow lacks. The first match names one.
const UNSUPPORTED: [&str; 29] = [
    "ADD JAR",
    "ALTER CATALOG",
    "ALTER DATABASE",
    "ALTER FUNCTION",
    "ALTER MATERIALIZED TABLE",
    "ALTER MODEL",
    "ALTER TEMPORARY",
    "ALTER VIEW",
    "ANALYZE TABLE",
    "COMPILE",
    "CREATE FUNCTION",
    "CREATE MATERIALIZED TABLE",
    "CREATE MODEL",
    "CREATE OR ALTER",
    "CREATE OR REPLACE",
    "CREATE TEMPORARY FUNCTION",
    "CREATE TEMPORARY SYSTEM FUNCTION",
    "DELETE",
    "DROP FUNCTION",
    "DROP TEMPORARY FUNCTION",
    "DROP TEMPORARY SYSTEM FUNCTION",
    "EXECUTE PLAN",
    "LOAD MODULE",
    "REMOVE JAR",
    "REPLACE TABLE",
    "TRUNCATE TABLE",
    "UNLOAD MODULE",
    "UPDATE",
    "USE MODULES",
];

pub(super) fn statement(cursor: &mut Cursor, context: &mut StatementContext) -> Result<Statement> {
    let first = cursor.next_span();
    let command = command(cursor, context)?;
    let subject = match &command {
        Command::Change(Change::CreateTable(create)) | Command::CreateFrom(create, _) => {
            create.name.span()
        }
        Command::Call(call) => call.procedure.span(),
        Command::Change(Change::CreateView(create)) => create.name.span(),
        Command::Change(Change::Drop(DropObject { name, .. }))
        | Command::Change(Change::AlterTable { name, .. })
        | Command::ShowCreate(name)
        | Command::Describe(name) => name.span(),
        Command::Run(Work::Insert(inserts)) | Command::Explain(Work::Insert(inserts)) => {
            inserts[0].table.span()
        }
        _ => None,
    };
    Ok(Statement::new(command, subject.or(first)))
}

fn command(cursor: &mut Cursor, context: &mut StatementContext) -> Result<Command> {
    refuse_unsupported(cursor)?;
    if cursor.eat("CREATE") {
        match create(cursor, context)? {
            Change::CreateTable(create) if cursor.eat("AS") => {
                Ok(Command::CreateFrom(create, context.query(cursor)?))
            }
            change => Ok(Command::Change(change)),
        }
    } else if cursor.eat("ALTER") {
        alter::alter_table(cursor, context.functions).map(Command::Change)
    } else if cursor.eat("CALL") {
        call::call(cursor).map(Command::Call)
    } else if cursor.eat("DROP") {
        drop(cursor).map(Command::Change)
    } else if cursor.eat("USE CATALOG") {
        cursor.name().map(Change::UseCatalog).map(Command::Change)
    } else if cursor.eat("USE") {
        cursor.database_name().map(Change::UseDatabase).map(Command::Change)
    } else if cursor.eat("SET") {
        set(cursor)
    } else if cursor.eat("RESET") {
        let key = if cursor.at_end() { None } else { Some(cursor.setting_part("a key", None)?) };
        Ok(Command::Change(Change::Reset(key)))
    } else if cursor.eat("SHOW") {
        show::show(cursor)
    } else if cursor.eat("STOP JOB") {
        let id = cursor.literal()?;
        // A job that never ends always stops at a checkpoint.
        cursor.eat("WITH SAVEPOINT");
        Ok(Command::StopJob { id, drains: cursor.eat("WITH DRAIN") })
    } else if cursor.eat("DESCRIBE") || cursor.eat("DESC") {
        match cursor.peek(0) {
            Token::SingleQuotedString(_) => cursor.string().map(Command::DescribeFiles),
            _ => cursor.table_name().map(Command::Describe),
        }
    } else if cursor.eat("EXPLAIN") {
        cursor.eat("PLAN FOR");
        for detail in ["CHANGELOG_MODE", "ESTIMATED_COST", "JSON_EXECUTION_PLAN", "PLAN_ADVICE"] {
            cursor.refuse(detail, format_args!("EXPLAIN {detail}"))?;
        }
        refuse_unsupported(cursor)?;
        work(cursor, context).map(Command::Explain)
    } else {
        work(cursor, context).map(Command::Run)
    }
}

pub(super) fn refuse_unsupported(cursor: &mut Cursor) -> Result<()> {
    const NO_UDFS: &str = "Windrow runs no Java or Python UDFs: use built-in functions, in a view \
                           or a computed column";
    UNSUPPORTED.iter().try_for_each(|words| {
        cursor.refuse(words, words).map_err(|error| match words.rsplit(' ').next() {
            Some("FUNCTION" | "JAR") => error.with_help(NO_UDFS),
            _ => error,
        })
    })
}

fn work(cursor: &mut Cursor, context: &mut StatementContext) -> Result<Work> {
    if cursor.eat("INSERT") || cursor.eat("EXECUTE INSERT") {
        return Ok(Work::Insert(vec![insert(cursor, context)?]));
    }
    if cursor.sees_query(0) {
        return context.query(cursor).map(Work::Query);
    }
    let error = cursor.expected("a statement");
    Err(match nearest(&cursor.peek(0).to_string(), FIRST_WORDS) {
        Some(word) => error.with_help(format!("did you mean {word}?")),
        None => error,
    })
}

pub(super) fn insert(cursor: &mut Cursor, context: &mut StatementContext) -> Result<Insert> {
    let overwrites = cursor.eat("OVERWRITE");
    if !overwrites {
        cursor.expect("INTO")?;
    } else if matches!(cursor.peek(1), Token::Word(_)) {
        // As Spark writes it.
        cursor.eat("TABLE");
    }
    let table = cursor.table_name()?;
    let options = context.hints.take(table.table.span);
    let mut partition = Vec::new();
    if cursor.eat("PARTITION") {
        partition = cursor.list(|cursor| {
            let column = cursor.name()?;
            cursor.expect_token(&Token::Eq)?;
            Ok((column, cursor.literal()?))
        })?;
    }
    let has_columns = *cursor.peek(0) == Token::LParen && !cursor.sees_query(1);
    let columns = if has_columns { cursor.list(Cursor::name)? } else { Vec::new() };
    let clause = cursor.split_off("ON CONFLICT DO");
    Ok(Insert {
        table,
        overwrites,
        creates_table: false,
        options,
        partition,
        columns,
        query: context.query(cursor)?,
        on_conflict: clause.map(on_conflict).transpose()?,
    })
}

fn on_conflict(mut clause: Cursor) -> Result<OnConflict> {
    clause.expect("ON CONFLICT DO")?;
    let actions = [
        ("ERROR", OnConflict::Error),
        ("NOTHING", OnConflict::Nothing),
        ("DEDUPLICATE", OnConflict::Deduplicate),
    ];
    let action = actions.into_iter().find(|(word, _)| clause.eat(word));
    let (_, action) = action.ok_or_else(|| clause.expected("ERROR, NOTHING or DEDUPLICATE"))?;
    clause.finish().map(|()| action)
}

fn create(cursor: &mut Cursor, context: &mut StatementContext) -> Result<Change> {
    if cursor.eat("CATALOG") {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        let (name, mut options) = (cursor.name()?, Options::default());
        cursor.comment()?;
        cursor.expect("WITH")?;
        cursor.options(&mut options)?;
        return Ok(Change::CreateCatalog { name, if_not_exists, options });
    }
    if cursor.eat("DATABASE") {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        let name = cursor.database_name()?;
        cursor.comment()?;
        cursor.refuse("WITH", "CREATE DATABASE … WITH")?;
        return Ok(Change::CreateDatabase { name, if_not_exists });
    }
    let (lifetime, kind) = object(cursor)?;
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let name = cursor.table_name()?;
    if kind == ObjectKind::Table {
        let create = table::create_table(cursor, context.functions, name, lifetime, if_not_exists)?;
        return Ok(Change::CreateTable(Box::new(create)));
    }
    let has_columns = *cursor.peek(0) == Token::LParen;
    let columns = if has_columns { cursor.list(Cursor::name)? } else { Vec::new() };
    cursor.comment()?;
    cursor.expect("AS")?;
    let query = context.query(cursor)?;
    Ok(Change::CreateView(Box::new(CreateView { name, lifetime, if_not_exists, columns, query })))
}

fn drop(cursor: &mut Cursor) -> Result<Change> {
    if cursor.eat("CATALOG") {
        let if_exists = cursor.eat("IF EXISTS");
        return Ok(Change::DropCatalog { name: cursor.name()?, if_exists });
    }
    if cursor.eat("DATABASE") {
        let if_exists = cursor.eat("IF EXISTS");
        let name = cursor.database_name()?;
        let cascade = !cursor.eat("RESTRICT") && cursor.eat("CASCADE");
        return Ok(Change::DropDatabase { name, if_exists, cascade });
    }
    let (lifetime, kind) = object(cursor)?;
    let if_exists = cursor.eat("IF EXISTS");
    Ok(Change::Drop(DropObject { kind, name: cursor.table_name()?, lifetime, if_exists }))
}

/// `[TEMPORARY] TABLE | VIEW`
pub(super) fn object(cursor: &mut Cursor) -> Result<(Lifetime, ObjectKind)> {
    let lifetime = if cursor.eat("TEMPORARY") { Lifetime::Temporary } else { Lifetime::Regular };
    if cursor.eat("TABLE") {
        Ok((lifetime, ObjectKind::Table))
    } else if cursor.eat("VIEW") {
        Ok((lifetime, ObjectKind::View))
    } else if lifetime == Lifetime::Temporary {
        Err(cursor.expected("TABLE or VIEW"))
    } else {
        Err(cursor.expected("TABLE, VIEW, DATABASE or CATALOG"))
    }
}

fn set(cursor: &mut Cursor) -> Result<Command> {
    if cursor.at_end() {
        return Ok(Command::ShowSettings);
    }
    let key = cursor.setting_part("a key", Some(&Token::Eq))?;
    cursor.expect_token(&Token::Eq)?;
    Ok(Command::Change(Change::Set { key, value: cursor.setting_part("a value", None)? }))
}
