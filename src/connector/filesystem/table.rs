//! A table's files as partitions.

use std::sync::Arc;

use arrow::datatypes::Field;
use async_trait::async_trait;
use datafusion::error::Result as DataFusionResult;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use windrow_udtf::{DecodedBatch, Piece, Scan, Split};

use super::file::DataFile;
use super::metadata::Key;
use super::scan::{Checked, FileScan, TableScan};
use super::settings::{FileFormat, FileSettings};
use super::{ipc_scan, parquet_scan, text};
use crate::connector::TableSpec;
use crate::connector::metadata::Origin;
use crate::error::Result;

#[derive(Debug, Clone)]
pub(super) struct FileTable {
    pub(super) spec: TableSpec,
    pub(super) settings: FileSettings,
    pub(super) metadata: Vec<(Field, Origin<Key>)>,
}

impl FileTable {
    /// A column that all the `checked` files lack is a mistake.
    pub(super) fn scan(&self, scan: &Scan, checked: Checked) -> Arc<TableScan> {
        Arc::new(TableScan::new(&self.spec, &self.settings, &self.metadata, scan, checked))
    }
}

/// One for each of `files`. That of a file which the query does not want has no rows.
pub(super) fn partitions(table: &Arc<TableScan>, files: Vec<Arc<DataFile>>) -> Vec<Arc<dyn Split>> {
    files
        .into_iter()
        .map(|file| Arc::new(FilePartition { table: Arc::clone(table), file }) as _)
        .collect()
}

#[derive(Clone)]
struct FilePartition {
    table: Arc<TableScan>,
    file: Arc<DataFile>,
}

impl FilePartition {
    async fn open(self) -> Result<BoxStream<'static, Result<Piece>>> {
        if !self.table.wants_file(&self.file) {
            return Ok(stream::empty().boxed());
        }
        let scan = Arc::new(FileScan::new(self.table, self.file)?);
        match &scan.table.settings.format {
            FileFormat::Parquet(_) => parquet_scan::pieces(scan).await,
            FileFormat::Arrow => ipc_scan::pieces(scan).await,
            FileFormat::Text(format) => text::pieces(format.clone(), scan).await,
        }
    }
}

#[async_trait]
impl Split for FilePartition {
    fn name(&self) -> &str {
        &self.file.name
    }

    fn size_bytes(&self) -> Option<u64> {
        Some(self.file.size_bytes)
    }

    fn written_ms(&self) -> Option<i64> {
        Some(self.file.modified_ms)
    }

    fn read(&self) -> BoxStream<'static, DataFusionResult<Piece>> {
        let pieces = stream::once(self.clone().open()).try_flatten().err_into();
        if self.table.settings.monitor_interval.is_none() {
            return pieces.boxed();
        }
        let modified_ms = self.file.modified_ms;
        let dated = move |mut decoded: DecodedBatch| {
            decoded.written_ms = Some(vec![modified_ms; decoded.rows.num_rows()].into());
            decoded
        };
        pieces.map_ok(move |piece| piece.map_ok(dated).boxed()).boxed()
    }

    fn note(&self, _: i64) -> String {
        self.file.note()
    }

    fn is_replayable(&self) -> bool {
        true
    }

    async fn locate(&self, row: u64) -> String {
        let (name, mut row) = (&self.file.name, row);
        match (
            FileScan::new(Arc::clone(&self.table), Arc::clone(&self.file)),
            &self.table.settings.format,
        ) {
            (Ok(scan), FileFormat::Text(format)) => {
                if let Ok(Some(line)) = text::line_of(format, &scan, row).await {
                    return format!("{name}, line {line}");
                }
            }
            (Ok(scan), FileFormat::Parquet(_)) => {
                row = parquet_scan::stored_row(Arc::new(scan), row).await.unwrap_or(row)
            }
            _ => {}
        }
        format!("{name}, row {}", row + 1)
    }
}

/// Leaves out the table, which lists all its files.
impl std::fmt::Debug for FilePartition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("FilePartition").field(&self.file.name).finish()
    }
}
