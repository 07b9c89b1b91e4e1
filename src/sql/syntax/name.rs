//! The names of columns, tables and databases. Each keeps its place in the script.

use std::fmt;

use datafusion::common::Span;
use datafusion::sql::sqlparser::ast;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// An identifier or a string, without its quotes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Name {
    pub(crate) text: String,
    #[serde(skip)]
    pub(crate) span: Option<Span>,
}

impl From<&ast::Ident> for Name {
    fn from(ident: &ast::Ident) -> Self {
        Self { text: ident.value.clone(), span: Span::try_from_sqlparser_span(ident.span) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// `[catalog.]database`
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DatabaseName {
    pub(crate) catalog: Option<Name>,
    pub(crate) database: Name,
}

/// `[[catalog.]database.]table`
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TableName {
    pub(crate) database: Option<DatabaseName>,
    pub(crate) table: Name,
}

impl TableName {
    /// The name that has these parts, of which there must be one to three.
    pub(in crate::sql) fn from_parts(mut parts: Vec<Name>) -> Result<Self> {
        let span = Span::union_iter(parts.iter().filter_map(|part| part.span));
        let (Some(table), ..=2) = (parts.pop(), parts.len()) else {
            let message = "a table's name has at most three parts: catalog.database.table";
            return Err(Error::script(message).at(span));
        };
        let database = parts.pop().map(|database| DatabaseName { database, catalog: parts.pop() });
        Ok(Self { database, table })
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Name> {
        let qualifiers = self.database.iter().flat_map(|d| d.catalog.iter().chain([&d.database]));
        qualifiers.chain([&self.table])
    }

    pub(crate) fn span(&self) -> Option<Span> {
        Span::union_iter(self.parts().filter_map(|part| part.span))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().map(|part| part.text.as_str()).collect::<Vec<_>>().join("."))
    }
}
