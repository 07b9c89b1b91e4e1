//! `EXECUTE STATEMENT SET BEGIN … END` and `BEGIN STATEMENT SET; … END`, in which semicolons do not
//! end the statement.

use datafusion::common::Span;

use super::command::{insert, refuse_unsupported};
use super::context::StatementContext;
use crate::error::{Error, Result};
use crate::sql::statement::{Command, Insert, Statement, Work};
use crate::sql::syntax::Cursor;

/// A set whose END has not come yet.
pub(super) struct OpenSet {
    wrap: fn(Work) -> Command,
    span: Option<Span>,
    inserts: Vec<Insert>,
    /// Whether a mistake in it has been reported.
    pub(super) is_flawed: bool,
}

impl OpenSet {
    /// Takes the words that begin a set, if they come next.
    pub(super) fn begin(cursor: &mut Cursor) -> Result<Option<Self>> {
        let start = cursor.next_span();
        let explained = ["EXPLAIN", "EXPLAIN EXECUTE", "EXPLAIN PLAN FOR"];
        let wrap = if cursor.eat("BEGIN STATEMENT SET") {
            Command::Run
        } else if cursor.eat("EXECUTE STATEMENT SET") {
            cursor.expect("BEGIN").map(|()| Command::Run)?
        } else if explained.iter().any(|words| cursor.eat(&format!("{words} STATEMENT SET"))) {
            cursor.expect("BEGIN").map(|()| Command::Explain)?
        } else {
            return Ok(None);
        };
        Ok(Some(Self {
            wrap,
            span: cursor.span_since(start),
            inserts: Vec::new(),
            is_flawed: false,
        }))
    }

    pub(super) fn add(
        &mut self,
        cursor: &mut Cursor,
        context: &mut StatementContext,
    ) -> Result<()> {
        refuse_unsupported(cursor)?;
        if !cursor.eat("INSERT") {
            return Err(cursor.expected("INSERT or END"));
        }
        self.inserts.push(insert(cursor, context)?);
        Ok(())
    }

    /// `None` if none of its INSERTs could be parsed.
    pub(super) fn end(self) -> Result<Option<Statement>> {
        match (self.inserts.is_empty(), self.is_flawed) {
            (true, true) => Ok(None),
            (true, false) => Err(Error::script("a STATEMENT SET needs an INSERT").at(self.span)),
            _ => Ok(Some(Statement::new((self.wrap)(Work::Insert(self.inserts)), self.span))),
        }
    }

    pub(super) fn unended(self) -> Error {
        Error::script("this STATEMENT SET has no END")
            .at(self.span)
            .with_help("end each INSERT with `;`, and the set with `END;`")
    }
}
