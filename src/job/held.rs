//! The rows of a job that takes checkpoints but commits only at its end.
//!
//! What a sink has half written dies with its process. So the rows are also kept beside the
//! checkpoints, as Arrow streams, and a job that resumes writes them to its sinks again.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrow::array::RecordBatch;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use windrow_udtf::IpcStream;

use super::checkpoint::{HeldRows, Store};
use super::target::{Target, target_of};
use crate::error::{Error, Result};

/// The most that one query's rows take before they go to the store.
const MAX_BUFFERED_BYTES: usize = 32 << 20;

pub(super) struct Held {
    store: Store,
    /// The rows that are not yet stored, by the [number](super::target::TargetInput::number) of their query.
    buffers: BTreeMap<usize, StreamWriter<Vec<u8>>>,
    stored: Vec<HeldRows>,
}

impl Held {
    /// Writes the `stored` rows to their targets.
    pub(super) async fn restore(
        store: Store,
        stored: &[HeldRows],
        targets: &mut [Target],
    ) -> Result<Self> {
        for rows in stored {
            let bytes = store.get_sealed(&rows.object).await?;
            let (batches, target) = (IpcStream::new(&bytes)?, target_of(targets, rows.target));
            let target = &mut targets[target];
            let types = |of: arrow::datatypes::SchemaRef| {
                of.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>()
            };
            if types(batches.schema()) != types(target.input(rows.target).schema.clone()) {
                let message = format!("the query for `{}` gave other columns before", target.table);
                return Err(Error::script(message).with_start_over());
            }
            for batch in batches {
                target.write(rows.target, batch?).await?;
            }
        }
        Ok(Self { store, buffers: BTreeMap::new(), stored: stored.to_vec() })
    }

    pub(super) async fn add(&mut self, target: usize, rows: &RecordBatch) -> Result<()> {
        let buffer = match self.buffers.entry(target) {
            Entry::Occupied(buffer) => buffer.into_mut(),
            Entry::Vacant(place) => {
                let options =
                    IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD))?;
                place.insert(StreamWriter::try_new_with_options(
                    Vec::new(),
                    &rows.schema(),
                    options,
                )?)
            }
        };
        buffer.write(rows)?;
        if buffer.get_ref().len() >= MAX_BUFFERED_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    /// Makes all the rows so far durable, and tells where they are.
    pub(super) async fn flush(&mut self) -> Result<Vec<HeldRows>> {
        while let Some((target, buffer)) = self.buffers.pop_first() {
            let rows = HeldRows::new(target);
            self.store.create_sealed(&rows.object, buffer.into_inner()?).await?;
            self.stored.push(rows);
        }
        Ok(self.stored.clone())
    }
}
