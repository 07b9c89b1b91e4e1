//! A table as its connector sees it: what is stored, without computed columns or a watermark.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};

use super::MetadataColumn;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::types::SqlType;

#[derive(Debug, Clone)]
pub(crate) struct TableSpec {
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
    /// The stored columns in Arrow. Every field is nullable, so that a NULL where none may be is
    /// reported by name and place rather than by Arrow's validation.
    pub(crate) fn schema(&self) -> SchemaRef {
        let field =
            |column: &StoredColumn| Field::new(&column.name, column.sql_type.to_arrow(), true);
        Arc::new(Schema::new(self.columns.iter().map(field).collect::<Vec<_>>()))
    }
}
