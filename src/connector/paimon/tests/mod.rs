//! Tests through [`Warehouse`], with rows and queries written in DataFusion's SQL.

mod compaction;
mod concurrency;
mod definitions;
mod expiry;
mod following;
mod forced;
mod lookups;
mod model;
mod pruning;
mod reading;
mod recovery;
mod system_tables;
mod writing;

use std::path::{Path, PathBuf};

use arrow::record_batch::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::{SessionConfig, SessionContext};
use tempfile::TempDir;

use super::{Effort, Expiry, PaimonTable, Warehouse, types};
use crate::connector::{ONLY_COMMIT, Owner, PendingCommit, Sink, StoredColumn, TableSpec};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::storage::S3Settings;
use crate::types::SqlType;

/// For tests that count files or snapshots.
const WRITE_ONLY: (&str, &str) = ("write-only", "true");

/// A warehouse in a temporary folder, whose table is `db.t`.
struct Fixture {
    folder: TempDir,
    warehouse: Warehouse,
}

impl Fixture {
    fn empty() -> Self {
        let folder = TempDir::new().unwrap();
        let warehouse = warehouse_at(folder.path().join("wh").to_str().unwrap()).unwrap();
        Self { folder, warehouse }
    }

    async fn with(spec: &TableSpec) -> Self {
        let fixture = Self::empty();
        fixture.warehouse.create_table("db", "t", spec).await.unwrap();
        fixture
    }

    /// The same folder as another process would open it.
    fn reopen(&self) -> Warehouse {
        warehouse_at(self.folder.path().join("wh").to_str().unwrap()).unwrap()
    }

    fn table_path(&self) -> PathBuf {
        self.folder.path().join("wh/db.db/t")
    }

    async fn table(&self) -> PaimonTable {
        self.reopen().table("db", "t").await.unwrap().unwrap()
    }

    async fn sink(&self) -> Box<dyn Sink> {
        self.table().await.sink(None).await.unwrap()
    }

    /// The sink of a job that never ends, after it has restored a checkpoint with `last`.
    async fn resumed(&self, user: &str, last: Option<PendingCommit>) -> Result<Box<dyn Sink>> {
        let mut sink = self.sink().await;
        sink.resume(&Owner { user: user.into(), ..Owner::default() }, last).await?;
        Ok(sink)
    }

    async fn compact(&self) {
        self.table().await.compact(&[], Effort::Full).await.unwrap();
    }

    /// Expires all that may go but the latest snapshot.
    async fn expire(&self) -> i64 {
        let wish = Expiry { retain_max: Some(1), ..Expiry::default() };
        self.table().await.expire_snapshots(&wish).await.unwrap()
    }

    /// Gives the number of files that nothing names, however young.
    async fn remove_orphans(&self) -> u64 {
        let soon_ms = chrono::Utc::now().timestamp_millis() + 1000;
        self.table().await.remove_orphans(soon_ms, false).await.unwrap().0
    }

    async fn live_files(&self) -> Vec<String> {
        self.query_of("t$files", "SELECT file_path FROM t ORDER BY file_path").await
    }

    /// The result of `sql`, in the table's types.
    async fn rows(&self, sql: &str) -> Vec<RecordBatch> {
        let schema = self.table().await.spec().unwrap().schema();
        let context =
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let batches = context.sql(sql).await.unwrap().collect().await.unwrap();
        batches.iter().map(|batch| types::convert(batch, &schema).unwrap()).collect()
    }

    async fn write(&self, sink: &mut Box<dyn Sink>, sql: &str) {
        for rows in self.rows(sql).await {
            sink.write(rows).await.unwrap();
        }
    }

    /// One whole job.
    async fn insert(&self, sql: &str) {
        let mut sink = self.sink().await;
        self.write(&mut sink, sql).await;
        finish(&mut sink).await.unwrap();
    }

    /// Runs `sql`, in which `t` is `table` read with `options`.
    async fn try_query(
        &self,
        table: &str,
        options: &[(&str, &str)],
        sql: &str,
    ) -> Result<Vec<RecordBatch>> {
        let provider = match table.split_once('$') {
            Some((_, system)) => self.table().await.system_table(system, to_options(options))?,
            None => self.table().await.rows(to_options(options), None).await?,
        };
        let context = SessionContext::new();
        context.register_table("t", provider)?;
        Ok(context.sql(sql).await?.collect().await?)
    }

    async fn query(&self, sql: &str) -> Vec<String> {
        self.query_of("t", sql).await
    }

    async fn query_of(&self, table: &str, sql: &str) -> Vec<String> {
        lines(&self.try_query(table, &[], sql).await.unwrap())
    }

    fn files(&self) -> Vec<PathBuf> {
        files_under(self.folder.path())
    }

    /// Writes the next schema as another engine's `ALTER TABLE SET` would.
    fn alter(&self, key: &str, value: &str) {
        let schemas = self.table_path().join("schema");
        let mut schema: serde_json::Value =
            serde_json::from_slice(&std::fs::read(schemas.join("schema-0")).unwrap()).unwrap();
        schema["id"] = 1.into();
        schema["options"][key] = value.into();
        std::fs::write(schemas.join("schema-1"), schema.to_string()).unwrap();
    }
}

async fn finish(sink: &mut Box<dyn Sink>) -> Result<()> {
    let pending = sink.prepare(ONLY_COMMIT).await?;
    sink.commit(pending).await?;
    sink.confirm().await?;
    sink.finish().await;
    Ok(())
}

fn warehouse_at(location: &str) -> Result<Warehouse> {
    Warehouse::new(location, &S3Settings::default())
}

fn spec(columns: &[(&str, SqlType)], key: &[&str], options: &[(&str, &str)]) -> TableSpec {
    let column = |(name, sql_type): &(&str, SqlType)| StoredColumn {
        name: name.to_string(),
        sql_type: sql_type.clone(),
        nullable: !key.contains(name),
        comment: None,
    };
    TableSpec {
        name: "db.t".into(),
        columns: columns.iter().map(column).collect(),
        metadata: Vec::new(),
        primary_key: key.iter().map(|name| name.to_string()).collect(),
        partition_keys: Vec::new(),
        comment: None,
        options: to_options(options),
    }
}

/// `(k BIGINT, v STRING)`.
fn pairs(key: &[&str], options: &[(&str, &str)]) -> TableSpec {
    spec(&[("k", SqlType::BigInt), ("v", SqlType::STRING)], key, options)
}

/// `(p STRING, k BIGINT, v STRING) PARTITIONED BY (p)`.
fn partitioned(key: &[&str], options: &[(&str, &str)]) -> TableSpec {
    let columns = [("p", SqlType::STRING), ("k", SqlType::BigInt), ("v", SqlType::STRING)];
    TableSpec { partition_keys: vec!["p".into()], ..spec(&columns, key, options) }
}

fn to_options(pairs: &[(&str, &str)]) -> Options {
    let mut options = Options::default();
    for (key, value) in pairs {
        options.insert(key, value, None);
    }
    options
}

/// A line for each row, with a space between values.
fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let format = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &format).unwrap());
        let columns: Vec<_> = columns.collect();
        lines.extend((0..batch.num_rows()).map(|row| {
            columns.iter().map(|c| c.value(row).to_string()).collect::<Vec<_>>().join(" ")
        }));
    }
    lines
}

/// The message and the help of a failure.
fn failure<T>(result: Result<T>) -> String {
    let error: Error = result.err().expect("it should fail");
    [&[error.to_string()], error.help()].concat().join(" = ")
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .collect();
    files.sort();
    files
}
