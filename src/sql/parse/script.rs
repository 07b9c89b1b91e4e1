//! Cutting a script into statements, each of which is parsed whatever becomes of the others.

use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::command::{object, statement};
use super::context::StatementContext;
use super::set::OpenSet;
use crate::error::{Error, Result};
use crate::sql::expr::Functions;
use crate::sql::inserts::script_inserts;
use crate::sql::query::Query;
use crate::sql::statement::{Command, Statement, Work};
use crate::sql::syntax::{Cursor, FlinkDialect, Hints, TableName, Text, check_depth};

pub(crate) struct Parsed {
    pub(crate) statements: Vec<Result<Statement, Unparsed>>,
    /// False if the text ends within a statement, a string or a comment.
    pub(crate) is_complete: bool,
}

pub(crate) struct Unparsed {
    pub(crate) error: Error,
    /// The table or view that the statement was meant to create.
    pub(crate) defines: Option<Box<TableName>>,
}

impl Parsed {
    /// Fails at the first mistake.
    pub(crate) fn all(self) -> Result<Vec<Statement>> {
        self.statements.into_iter().map(|it| it.map_err(|it| it.error)).collect()
    }
}

/// Parses every statement, and refuses whatever can be refused without a catalog.
pub(crate) fn parse_script(script: &str, functions: &Functions) -> Parsed {
    let text = Text::new(script);
    let tokens = match text.tokenize() {
        Ok(tokens) => tokens,
        Err(error) => {
            let is_complete =
                !["unterminated", "EOF"].iter().any(|it| error.to_string().contains(it));
            return Parsed {
                statements: vec![Err(Unparsed { error, defines: None })],
                is_complete,
            };
        }
    };
    let is_space = |token: &TokenWithSpan| matches!(token.token, Token::Whitespace(_));
    let is_blank = |token: &TokenWithSpan| is_space(token) || token.token == Token::SemiColon;
    let (mut statements, mut open) = (Vec::new(), None::<OpenSet>);
    let pieces = tokens.split_inclusive(|token| token.token == Token::SemiColon);
    for tokens in pieces.filter(|tokens| !tokens.iter().all(is_blank)) {
        match piece(&text, tokens, functions, &mut open) {
            Ok(statement) => statements.extend(statement.map(Ok)),
            Err(error) => {
                open.iter_mut().for_each(|set| set.is_flawed = true);
                let defines = defined_name(&text, tokens).map(Box::new);
                statements.push(Err(Unparsed { error, defines }));
            }
        }
    }
    let last = tokens.iter().rfind(|token| !is_space(token));
    let is_complete = open.is_none() && last.is_none_or(is_blank);
    statements.extend(open.map(|set| Err(Unparsed { error: set.unended(), defines: None })));
    let inserts = script_inserts(statements.iter().flatten());
    statements.iter_mut().flatten().for_each(|it| it.script_inserts = Arc::clone(&inserts));
    Parsed { statements, is_complete }
}

/// A statement that has parsed before, in another process.
pub(crate) fn parse_one(text: &str) -> Result<Command> {
    let parsed = parse_script(text, &Functions::default()).all();
    let statement = parsed.map_err(|error| error.moved_to(None))?.pop();
    Ok(statement.ok_or_else(|| Error::internal("a statement is empty"))?.command)
}

impl Serialize for Query {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.text)
    }
}

impl<'a> Deserialize<'a> for Query {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        match parse_one(&String::deserialize(from)?).map_err(D::Error::custom)? {
            Command::Run(Work::Query(query)) => Ok(query),
            _ => Err(D::Error::custom("it is no query")),
        }
    }
}

/// Parses the `tokens` between two semicolons: a statement, or a part of the set that is `open`.
fn piece(
    text: &Text,
    tokens: &[TokenWithSpan],
    functions: &Functions,
    open: &mut Option<OpenSet>,
) -> Result<Option<Statement>> {
    check_depth(tokens)?;
    let (dialect, mut tokens) = (FlinkDialect::new(tokens.len()), tokens.to_vec());
    let mut context = StatementContext { hints: Hints::collect(text, &mut tokens)?, functions };
    let mut cursor = Cursor::new(&dialect, text, &tokens);
    if open.is_none() {
        *open = OpenSet::begin(&mut cursor)?;
    }
    let statement = match open.take_if(|_| cursor.eat("END")) {
        Some(set) => set.end()?,
        None => match open {
            Some(_) if cursor.at_end() => None,
            Some(set) => set.add(&mut cursor, &mut context).map(|()| None)?,
            None => Some(statement(&mut cursor, &mut context)?),
        },
    };
    cursor.finish()?;
    context.hints.finish()?;
    Ok(statement)
}

/// The table or view that the statement of `tokens` sets out to create.
fn defined_name(text: &Text, tokens: &[TokenWithSpan]) -> Option<TableName> {
    let dialect = FlinkDialect::new(tokens.len());
    let mut cursor = Cursor::new(&dialect, text, tokens);
    cursor.expect("CREATE").and_then(|()| object(&mut cursor)).ok()?;
    cursor.eat("IF NOT EXISTS");
    cursor.table_name().ok()
}
