//! What a script would do to the definitions of tables, held in memory in place of being done.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use opendal_core::Operator;
use opendal_core::services::Memory;
use paimon::io::{FileIO, FileIOBuilder, FileIOProvider};
use paimon::spec::TableSchema;
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// By folder: the schema of a table that was created or altered, or `None` if it was dropped.
#[derive(Debug, Clone, Default)]
pub(crate) struct DryRunTables(Arc<Mutex<BTreeMap<String, Option<TableSchema>>>>);

impl DryRunTables {
    /// `None` if the table is as the store has it.
    pub(crate) fn get(&self, folder: &str) -> Option<Option<TableSchema>> {
        self.0.lock().get(folder).cloned()
    }

    pub(crate) fn set(&self, folder: &str, schema: Option<TableSchema>) {
        self.0.lock().insert(folder.to_owned(), schema);
    }

    pub(super) fn has_table_in(&self, folder: &str) -> bool {
        let prefix = format!("{folder}/");
        self.0.lock().iter().any(|(table, schema)| table.starts_with(&prefix) && schema.is_some())
    }
}

/// Stands in for a store that would take a connection. It has no files.
pub(super) fn no_files() -> Result<FileIO> {
    let empty = Empty(Operator::new(Memory::default()).map_err(Error::internal)?);
    Ok(FileIOBuilder::new("file").with_provider(Arc::new(empty)).build()?)
}

#[derive(Debug)]
struct Empty(Operator);

#[async_trait]
impl FileIOProvider for Empty {
    async fn create(&self, path: &str) -> paimon::Result<(Operator, String)> {
        Ok((self.0.clone(), path.trim_start_matches("s3://").to_owned()))
    }
}
