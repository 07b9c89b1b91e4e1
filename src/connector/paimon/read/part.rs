//! The rows that a snapshot has, or has changed, in parts that can be read at the same time.

use std::sync::Arc;

use arrow::array::{Int8Array, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};
use paimon::spec::DataField;

use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::log::Entry;
use crate::connector::paimon::rows::Batches;

/// Rows in Paimon's Arrow types.
pub(super) struct ChangeBatch {
    pub(super) rows: RecordBatch,
    /// The [`Change`](windrow_udtf::Change) that each row is. Without these, all are inserts.
    pub(super) changes: Option<Int8Array>,
}

/// Nothing is read until its batches are polled.
pub(super) struct Part {
    /// The partition whose rows it may take back.
    pub(super) partition: Option<Vec<u8>>,
    pub(super) batches: Batches<ChangeBatch>,
}

impl Part {
    /// The rows of `files` of a table with no primary key, file by file.
    pub(super) fn of_files(handle: &Handle, files: Vec<Arc<Entry>>, fields: &[DataField]) -> Self {
        let columns = Vec::from_iter(fields.iter().map(|field| field.name().to_owned()));
        let shared = Arc::new((handle.clone(), columns));
        let read = move |entry: Arc<Entry>| {
            let shared = shared.clone();
            async move { shared.0.read_file(&entry.bucket, &entry.file, Some(&shared.1)).await }
        };
        let batches = stream::iter(files).then(read).try_flatten();
        let batches = batches.map_ok(|rows| ChangeBatch { rows, changes: None });
        Self { partition: None, batches: batches.boxed() }
    }
}
