//! Collecting rows until they fill a buffer, and writing that while the next one fills.

use arrow::array::{Int8Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use paimon::arrow::build_target_arrow_schema;
use tokio::sync::MutexGuard;
use windrow_udtf::Change;

use super::bucket::Then;
use super::buffer::{WriteBuffer, with_kinds};
use super::files::{TableFiles, Written};
use crate::connector::SinkMemory;
use crate::connector::background::Background;
use crate::connector::buffer::held_bytes;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::options::BufferLimits;
use crate::connector::paimon::rows::is_retraction;
use crate::connector::paimon::{options, types};
use crate::error::{Error, Result};

pub(super) struct Writer {
    /// The table's columns, in Paimon's Arrow types.
    schema: SchemaRef,
    keys_move: bool,
    memory: SinkMemory,
    rows: Vec<RecordBatch>,
    size_bytes: usize,
    limits: BufferLimits,
    /// Whether keys have been seen to go back: in an update, or in the rows of a file.
    is_unordered: bool,
    /// Whether it has had a row since it last prepared.
    has_rows: bool,
    files: Background<TableFiles>,
}

impl Writer {
    /// One that `overwrites` takes the table to be empty.
    pub(super) fn new(
        handle: &Handle,
        user: &str,
        overwrites: bool,
        memory: &SinkMemory,
    ) -> Result<Self> {
        let schema = build_target_arrow_schema(handle.schema().fields())?;
        let buffer = WriteBuffer::new(handle, schema.clone(), memory.clone());
        Ok(Self {
            schema,
            keys_move: options::moves_between_partitions(handle.schema()),
            memory: memory.clone(),
            rows: Vec::new(),
            size_bytes: 0,
            limits: BufferLimits::of(handle.schema()),
            is_unordered: false,
            has_rows: false,
            files: Background::new(TableFiles::new(handle, user, overwrites, buffer)),
        })
    }

    pub(super) fn keep_within(&mut self, memory: SinkMemory) {
        self.memory = memory;
    }

    /// Keeps rows for the next [`Self::flush`], and tells whether it is time for that.
    pub(super) fn hold(&mut self, rows: &RecordBatch, changes: Option<Int8Array>) -> Result<bool> {
        let mut rows = types::convert(rows, &self.schema)?;
        if self.keys_move {
            if changes.iter().flat_map(Int8Array::values).any(|change| is_retraction(*change)) {
                let message = "the query deletes a row, but the primary key lacks a partition key";
                return Err(Error::unsupported(message).with_help("add it to the primary key"));
            }
        } else if let Some(changes) = changes {
            self.is_unordered |= changes.values().iter().any(|it| *it != Change::Insert as i8);
            rows = with_kinds(&rows, changes)?;
        }
        (self.size_bytes, self.has_rows) = (self.size_bytes + held_bytes(rows.columns())?, true);
        self.rows.push(rows);
        let max_bytes = match self.is_unordered {
            true => self.limits.unordered_bytes(self.memory.share_bytes()),
            false => self.limits.usual_bytes,
        };
        Ok(self.size_bytes >= max_bytes)
    }

    pub(super) fn has_rows(&self) -> bool {
        self.has_rows
    }

    /// Begins to write the rows that it holds, once those before them are written.
    pub(super) async fn flush(&mut self) -> Result<()> {
        let Self { rows, size_bytes, is_unordered, memory, files, .. } = self;
        let write = files.start(|mut files| {
            files.buffer.keep_within(memory.clone());
            *is_unordered |= files.is_unordered();
            let rows = std::mem::take(rows);
            *size_bytes = 0;
            async move { files.write(rows, Then::KeepOpen).await }
        });
        write.await
    }

    /// Its files, once the rows that it is writing are in them.
    pub(super) async fn files(&self) -> MutexGuard<'_, TableFiles> {
        self.files.lock().await
    }

    /// See [`TableFiles::prepare`].
    pub(super) async fn prepare(&mut self) -> Result<Written> {
        self.files.finish().await?;
        let mut files = self.files.lock().await;
        files.buffer.keep_within(self.memory.clone());
        (self.size_bytes, self.has_rows) = (0, false);
        files.prepare(std::mem::take(&mut self.rows)).await
    }

    /// Forgets its rows, and deletes the files that it has not handed over.
    pub(super) async fn abort(&mut self) {
        // Whatever has failed there, its files go too.
        let _ = self.files.finish().await;
        (self.rows, self.size_bytes, self.has_rows) = (Vec::new(), 0, false);
        self.files.lock().await.abort().await;
    }
}
