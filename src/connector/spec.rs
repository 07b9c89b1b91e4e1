//! A table as its connector sees it: what is stored, without computed columns or a watermark.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Span;

use crate::error::{Error, Result};
use crate::options::Options;
use crate::types::SqlType;

/// The value of `'connector'` for a Paimon table at a path of its own.
pub(crate) const PAIMON: &str = "paimon";

/// A table as its connector sees it.
#[derive(Debug, Clone)]
pub struct TableSpec {
    /// What messages call the table.
    pub(crate) name: String,
    pub(crate) columns: Vec<StoredColumn>,
    pub(crate) metadata: Vec<MetadataColumn>,
    pub(crate) primary_key: Vec<String>,
    pub(crate) partition_keys: Vec<String>,
    pub(crate) comment: Option<String>,
    pub(crate) options: Options,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StoredColumn {
    pub(crate) name: String,
    pub(crate) sql_type: SqlType,
    /// False for `NOT NULL` columns and for those of the primary key.
    pub(crate) nullable: bool,
    pub(crate) comment: Option<String>,
}

/// A `METADATA` column: what a connector knows about a row, beside the row itself.
#[derive(Debug, Clone)]
pub(crate) struct MetadataColumn {
    pub(crate) name: String,
    pub(crate) key: String,
    pub(crate) span: Option<Span>,
    /// Whether an INSERT leaves it out.
    pub(crate) is_virtual: bool,
}

impl StoredColumn {
    /// Refuses a type that is nested deeper than what `storage` can be read back with.
    pub(crate) fn check_depth(&self, max_depth: usize, storage: &str) -> Result<()> {
        let depth = depth_of(&self.sql_type);
        if depth <= max_depth {
            return Ok(());
        }
        let name = &self.name;
        let message =
            format!("`{name}` is nested {depth} deep, and {storage} allows at most {max_depth}");
        Err(Error::unsupported(message)
            .with_help("a ROW or an ARRAY counts as one level, and a MAP as two")
            .with_help("flatten the column, or store its deeper levels as a JSON string"))
    }
}

/// A map counts twice, because Arrow stores it as a list of pairs.
fn depth_of(sql_type: &SqlType) -> usize {
    match sql_type {
        SqlType::Array(element) => 1 + depth_of(element),
        SqlType::Map(key, value) => 2 + depth_of(key).max(depth_of(value)),
        SqlType::Row(fields) => 1 + fields.iter().map(|(_, of)| depth_of(of)).max().unwrap_or(0),
        _ => 0,
    }
}

impl TableSpec {
    /// What messages call the table.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The positions of the columns of its primary key, if it has one.
    pub fn primary_key(&self) -> Vec<usize> {
        let position = |name: &String| self.columns.iter().position(|it| it.name == *name);
        self.primary_key.iter().filter_map(position).collect()
    }

    /// The stored columns in Arrow. Every field is nullable, so that a NULL where none may be is
    /// reported by name and place rather than by Arrow's validation.
    pub fn schema(&self) -> SchemaRef {
        let field =
            |column: &StoredColumn| Field::new(&column.name, column.sql_type.to_arrow(), true);
        Arc::new(Schema::new(self.columns.iter().map(field).collect::<Vec<_>>()))
    }
}
