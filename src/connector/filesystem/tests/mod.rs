mod read;
mod write;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use tempfile::TempDir;
use windrow_udtf::{DecodedBatch, Scan, Split};

use super::*;
use crate::connector::{StoredColumn, TableSpec};
use crate::error::{Error, Result};
use crate::format::text::render;
use crate::options::Options;
use crate::types::SqlType;

const STRING: SqlType = SqlType::STRING;

fn table(path: impl AsRef<Path>, format: &str, columns: &[(&str, SqlType)]) -> TableSpec {
    let mut options = Options::default();
    options.insert("path", path.as_ref().to_str().unwrap(), None);
    options.insert("format", format, None);
    let column = |(name, of): &(&str, SqlType)| StoredColumn {
        name: name.to_string(),
        sql_type: of.clone(),
        nullable: true,
        comment: None,
    };
    TableSpec {
        name: "t".into(),
        columns: columns.iter().map(column).collect(),
        metadata: Vec::new(),
        primary_key: Vec::new(),
        partition_keys: Vec::new(),
        comment: None,
        options,
    }
}

fn folder_with<C: AsRef<[u8]>>(files: &[(&str, C)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    folder
}

fn whole(table: &TableSpec) -> Scan {
    Scan::new((0..table.columns.len()).collect(), table.schema(), 1024)
}

async fn partitions(table: &TableSpec, scan: &Scan) -> Result<Vec<Arc<dyn Split>>> {
    Ok(source(table.clone())?.splits(scan, &SessionContext::new().state()).await?)
}

async fn decode(table: &TableSpec, scan: &Scan) -> Result<Vec<DecodedBatch>> {
    let mut batches = Vec::new();
    for partition in partitions(table, scan).await? {
        batches.extend(partition.read().try_flatten().try_collect::<Vec<_>>().await?);
    }
    assert!(batches.iter().all(|batch| batch.rows.schema() == scan.schema));
    Ok(batches)
}

fn lines(rows: &RecordBatch) -> Vec<String> {
    let columns: Vec<_> = rows.columns().iter().map(|column| render(column).unwrap()).collect();
    let mut columns: Vec<_> = columns.iter().map(|column| column.iter()).collect();
    let mut row = |_| {
        let values = columns.iter_mut().map(|column| column.next().flatten().unwrap_or("NULL"));
        values.collect::<Vec<_>>().join("|")
    };
    (0..rows.num_rows()).map(&mut row).collect()
}

/// The table's rows as `a|b`.
async fn rows(table: &TableSpec) -> Vec<String> {
    let batches = decode(table, &whole(table)).await.unwrap();
    batches.iter().flat_map(|batch| lines(&batch.rows)).collect()
}

async fn failure(table: &TableSpec) -> Error {
    decode(table, &whole(table)).await.unwrap_err()
}

#[track_caller]
fn assert_says(error: Error, words: &str) {
    let message = [&[error.to_string()], error.help()].concat().join(" = ");
    assert!(message.contains(words), "`{words}` is not in: {message}");
}
