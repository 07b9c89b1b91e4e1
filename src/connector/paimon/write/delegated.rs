//! The tables that the `paimon` crate's own writer writes, because they need what only it has: an
//! index of all keys, or a feature of another engine's table.
//!
//! It writes one bucket after another, and takes several times as long for a row.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use paimon::arrow::build_target_arrow_schema;
use paimon::spec::TableSchema;
use paimon::{CommitMessage, TableWrite};

use super::buffer::{align_kinds, with_kinds};
use super::router::BucketRows;
use super::sorted::{KeyOrder, Layer};
use crate::connector::background::blocking;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::{layout, options, support};
use crate::error::Result;

/// The options that only the crate's writer honours. A `*` stands for any text.
const OPTIONS: [&str; 7] = [
    "bucket-function.type",
    "changelog-file.format",
    "dynamic-bucket.max-buckets",
    "file-index.*",
    "global-index.external-path",
    "index-file-in-data-file-dir",
    "target-file-row-num",
];

pub(super) fn is_delegated(schema: &TableSchema) -> bool {
    let is_special = |key: &String| OPTIONS.iter().any(|pattern| support::matches(pattern, key));
    options::moves_between_partitions(schema) || schema.options().keys().any(is_special)
}

pub(super) struct DelegatedWriter {
    inner: TableWrite,
    table: TableSchema,
    /// The columns of the table, and then the copies of those at the positions in `copies`.
    written: TableSchema,
    schema: SchemaRef,
    copies: Vec<usize>,
    /// Set if the merge engine does more than keep the last row of a key, as the crate is told to.
    order: Option<Arc<KeyOrder>>,
}

impl DelegatedWriter {
    pub(super) fn new(handle: &Handle, overwrites: bool, max_open_files: usize) -> Result<Self> {
        let (mut handle, written) = (handle.clone(), layout::writer_schema(handle.schema())?);
        if handle.is_keyed() {
            handle.store = handle.store.with_open_file_limit(max_open_files)?;
        }
        // The crate's own limit counts a slice as the whole batch that it was cut from.
        let unlimited = ("write.parquet-buffer-size".into(), i64::MAX.to_string());
        let table = handle.with_schema(written.copy_with_options([unlimited].into()));
        let inner = table.new_write_builder().new_write()?;
        let schema = handle.schema();
        let merges = handle.is_keyed() && !options::is(schema, "merge-engine", "deduplicate");
        let order = merges.then(|| KeyOrder::new(schema, schema.primary_keys())).transpose()?;
        Ok(Self {
            order: order.map(Arc::new),
            inner: if overwrites { inner.with_overwrite() } else { inner },
            table: handle.schema().clone(),
            schema: build_target_arrow_schema(written.fields())?,
            copies: layout::key_copies(handle.schema()).into_iter().map(|(at, _)| at).collect(),
            written,
        })
    }

    /// Writes whole files. `rows` may have their kinds of change in a last column.
    pub(super) async fn write(&mut self, rows: &[RecordBatch]) -> Result<Vec<CommitMessage>> {
        let Some(order) = self.order.clone() else { return self.write_files(rows).await };
        let (mut all, mut messages) = (BucketRows::default(), Vec::new());
        rows.iter().for_each(|rows| all.add(rows, 0..rows.num_rows()));
        align_kinds(&mut all.batches)?;
        for Layer { records, .. } in blocking(move || order.sort(all)?.merged(0)).await?.0 {
            let rows = with_kinds(&records.rows, records.changes)?;
            messages.extend(self.write_files(&[rows]).await?);
        }
        Ok(messages)
    }

    async fn write_files(&mut self, rows: &[RecordBatch]) -> Result<Vec<CommitMessage>> {
        let rows =
            rows.iter().map(|rows| self.with_key_copies(rows)).collect::<Result<Vec<_>>>()?;
        self.inner.write_arrow(&rows, None).await?;
        let mut messages = self.inner.prepare_commit().await?;
        for message in messages.iter_mut().filter(|_| !self.copies.is_empty()) {
            for file in message.new_files.iter_mut().chain(&mut message.new_changelog_files) {
                file.value_stats = layout::statistics(file, &self.written, self.table.fields())?;
                file.value_stats_cols = None;
            }
        }
        Ok(messages)
    }

    fn with_key_copies(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let count = self.table.fields().len();
        let (own, kinds) = rows.columns().split_at(count);
        let copies = self.copies.iter().map(|at| &own[*at]);
        let fields = [&self.schema.fields()[..], &rows.schema_ref().fields()[count..]].concat();
        let columns = own.iter().chain(copies).chain(kinds).cloned().collect();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    /// Deletes the files of a write that has failed.
    pub(super) async fn abort(mut self) {
        self.inner.close().await;
    }
}
