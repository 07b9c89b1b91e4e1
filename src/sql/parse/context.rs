//! What the parser of a statement needs beside its tokens.

use crate::error::Result;
use crate::sql::expr::Functions;
use crate::sql::query::Query;
use crate::sql::syntax::{Cursor, Hints};

pub(super) struct StatementContext<'a> {
    /// The statement's hints that nothing has taken yet.
    pub(super) hints: Hints,
    pub(super) functions: &'a Functions,
}

impl StatementContext<'_> {
    /// Parses the query with which the statement ends.
    pub(super) fn query(&mut self, cursor: &mut Cursor) -> Result<Query> {
        let start = cursor.next_span();
        let (ast, text) = cursor.query()?;
        Query::new(ast, text, &mut self.hints, cursor.tokens(), self.functions)
            .map_err(|error| error.at(start))
    }
}
