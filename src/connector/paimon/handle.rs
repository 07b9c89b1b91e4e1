//! One table in a store: its schemas, and where its files lie.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use opendal_core::Operator;
use paimon::catalog::Identifier;
use paimon::io::{FileIOBuilder, FileIOProvider};
use paimon::spec::{DataFileMeta, TableSchema};
use paimon::table::SchemaManager;
use paimon::{CommitMessage, Table, TableCommit};

use super::stats;
use super::store::{Access, Lock, Store};
use crate::error::{Error, Result};

/// The unit that is written and compacted by itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Bucket {
    /// The values of the partition keys, in Paimon's binary row format.
    pub(super) partition: Vec<u8>,
    pub(super) number: i32,
}

#[derive(Debug, Clone)]
pub(crate) struct Handle {
    pub(super) store: Store,
    /// With the schema that was the latest when it was opened, and `overrides` among its options.
    pub(super) table: Table,
    /// Options that hold for this use of the table alone.
    overrides: HashMap<String, String>,
}

impl Handle {
    /// `None` if there is no table at `location`.
    pub(super) async fn open(
        store: &Store,
        name: Identifier,
        location: String,
    ) -> Result<Option<Self>> {
        let files = store.files().clone();
        let schema = match store.dry_run.as_ref().and_then(|it| it.get(&location)) {
            Some(for_dry_run) => for_dry_run.map(Arc::new),
            None => SchemaManager::new(files.clone(), location.clone()).latest().await?,
        };
        Ok(schema.map(|schema| Self {
            store: store.clone(),
            table: Table::new(files, name, location, with_former_defaults(&schema), None),
            overrides: HashMap::new(),
        }))
    }

    /// False if the table at `location` has a schema with that id already.
    pub(super) async fn put_schema(
        store: &Store,
        location: &str,
        schema: &TableSchema,
    ) -> Result<bool> {
        if let Some(dry_run) = &store.dry_run {
            dry_run.set(location, Some(schema.clone()));
            return Ok(true);
        }
        let json = serde_json::to_vec_pretty(schema).map_err(Error::internal)?;
        store.put_if_absent(&format!("{location}/schema/schema-{}", schema.id()), json.into()).await
    }

    pub(super) fn with_overrides(mut self, overrides: HashMap<String, String>) -> Self {
        self.overrides.extend(overrides);
        self.table = self.table.copy_with_options(self.overrides.clone());
        self
    }

    /// The table as it is defined now. It fails if the table was dropped, even for a new one.
    pub(super) async fn refreshed(&self) -> Result<Self> {
        if self.store.dry_run.is_some() {
            return Ok(self.clone());
        }
        let known = self.schema();
        let stored = self.read_schema(known.id()).await?;
        if stored.is_none_or(|stored| stored.time_millis() != known.time_millis()) {
            return Err(Error::io(format!("`{}` was dropped by another job", self.name())));
        }
        let mut latest = self.clone();
        while let Some(schema) = self.read_schema(latest.schema().id() + 1).await? {
            let schema = with_former_defaults(&schema).copy_with_options(self.overrides.clone());
            latest.table = self.with_schema(schema);
        }
        Ok(latest)
    }

    /// The crate's table for the same files, in another schema.
    pub(super) fn with_schema(&self, schema: TableSchema) -> Table {
        let (files, location) = (self.store.files().clone(), self.table.location().to_owned());
        Table::new(files, self.name().clone(), location, schema, None)
    }

    async fn read_schema(&self, id: i64) -> Result<Option<TableSchema>> {
        self.read_json(&format!("schema/schema-{id}")).await
    }

    /// `None` if there is no such file in the table's folder.
    pub(super) async fn read_json<T: serde::de::DeserializeOwned>(
        &self,
        file: &str,
    ) -> Result<Option<T>> {
        let path = self.path(file);
        let Some(json) = self.store.read(&path).await? else { return Ok(None) };
        serde_json::from_slice(&json).map_err(|e| Error::data(format!("{path} is damaged: {e}")))
    }

    /// When the table was created, which tells it from a later one of its name.
    pub(super) async fn created_ms(&self) -> Result<i64> {
        Ok(self.table.schema_manager().schema(0).await?.time_millis())
    }

    pub(super) fn name(&self) -> &Identifier {
        self.table.identifier()
    }

    pub(super) fn schema(&self) -> &TableSchema {
        self.table.schema()
    }

    /// The schema as other engines see it, without the options of this use of the table.
    pub(super) async fn stored_schema(&self) -> Result<Arc<TableSchema>> {
        Ok(self.table.schema_manager().schema(self.schema().id()).await?)
    }

    pub(super) fn is_on_s3(&self) -> bool {
        self.table.location().starts_with("s3://")
    }

    pub(super) fn is_keyed(&self) -> bool {
        !self.schema().primary_keys().is_empty()
    }

    pub(super) fn path(&self, within: &str) -> String {
        format!("{}/{within}", self.table.location())
    }

    /// Whoever has files that no snapshot names yet shares this lock. Dropping the table, and
    /// removing such files, wait for them.
    pub(super) async fn lock(&self, access: Access) -> Result<Lock> {
        let say = || tracing::warn!("waiting for another job that is writing to `{}`", self.name());
        self.store.lock(self.table.location(), access, say).await
    }

    /// The crate keeps its naming of partitions' folders to itself, and other engines must find the
    /// same folders. So it is asked to delete a file there, through a store that only takes note.
    pub(super) async fn folder_of(&self, bucket: &Bucket) -> Result<String> {
        let asked = Arc::new(AskedPath::default());
        let files = FileIOBuilder::new("file").with_provider(asked.clone()).build()?;
        let (name, location) = (self.name().clone(), self.table.location().to_owned());
        let table = Table::new(files, name, location, self.schema().clone(), None);
        let file = DataFileMeta { file_name: "file".into(), ..stats::empty_file()? };
        let message = CommitMessage::new(bucket.partition.clone(), bucket.number, vec![file]);
        TableCommit::new(table, String::new()).abort(&[message]).await?;
        let folder = asked.0.get().and_then(|path| Some(path.rsplit_once('/')?.0.to_owned()));
        folder.ok_or_else(|| Error::internal("a bucket has no folder"))
    }

    /// Deletes the new files of `messages`, which no snapshot names.
    pub(super) async fn discard(&self, messages: &[CommitMessage]) {
        let commit = TableCommit::new(self.table.clone(), String::new());
        if let Err(error) = commit.abort(messages).await {
            tracing::warn!(
                "unused files stay in {}: {}",
                self.table.location(),
                Error::from(error)
            );
        }
    }
}

/// A table keeps the defaults of the release that created it, which the crate does not know.
fn with_former_defaults(schema: &TableSchema) -> TableSchema {
    let mut options = schema.options().clone();
    // Version 1 of a schema is from Paimon 0.7 or earlier, and version 2 is from 0.8.
    for (last_version, key, value) in [(1, "bucket", "1"), (2, "file.format", "orc")] {
        if schema.version() <= last_version {
            options.entry(key.into()).or_insert(value.into());
        }
    }
    schema.copy_with_replaced_options(options)
}

#[derive(Debug, Default)]
struct AskedPath(OnceLock<String>);

#[async_trait]
impl FileIOProvider for AskedPath {
    async fn create(&self, path: &str) -> paimon::Result<(Operator, String)> {
        self.0.get_or_init(|| path.to_owned());
        Err(paimon::Error::IoUnsupported { message: String::new() })
    }
}
