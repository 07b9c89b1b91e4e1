//! Rows that a job keeps from a sink until all the rows that go before them have been written.

use std::sync::Arc;

use arrow::array::{AsArray, Int8Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};

use super::buffer::{PartitionBuffer, SinkMemory};
use crate::error::Result;

/// The most that the rows take in memory, however high the limit.
const MAX_MEMORY_BYTES: usize = 64 << 20;

/// Either all its rows have a kind of change, or none has.
pub(crate) struct DeferredRows {
    buffer: PartitionBuffer,
    memory: SinkMemory,
    has_changes: bool,
}

impl DeferredRows {
    pub(crate) fn new(memory: SinkMemory) -> Self {
        Self { buffer: PartitionBuffer::default(), memory, has_changes: false }
    }

    pub(crate) fn add(
        &mut self,
        turn: usize,
        rows: RecordBatch,
        changes: Option<Int8Array>,
    ) -> Result<()> {
        self.has_changes = changes.is_some();
        let turns = vec![turn as u64; rows.num_rows()];
        let rows = match changes {
            Some(changes) => with_changes(&rows, changes)?,
            None => rows,
        };
        self.buffer.add(rows, turns)?;
        if self.buffer.memory_bytes() >= self.memory.share_bytes().min(MAX_MEMORY_BYTES) {
            self.buffer.spill(&self.memory)?;
        }
        Ok(())
    }

    /// Takes all the rows, turn by turn, and within a turn in their order.
    pub(crate) fn drain(
        &mut self,
    ) -> Result<impl Iterator<Item = Result<(RecordBatch, Option<Int8Array>)>> + use<>> {
        let has_changes = self.has_changes;
        Ok(self.buffer.drain()?.map(move |next| {
            let mut rows = next?.rows;
            let changes = has_changes
                .then(|| rows.remove_column(rows.num_columns() - 1).as_primitive().clone());
            Ok((rows, changes))
        }))
    }
}

/// `rows` with their kinds of change as a last column.
pub(super) fn with_changes(rows: &RecordBatch, changes: Int8Array) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (rows.schema_ref().fields().to_vec(), rows.columns().to_vec());
    fields.push(Arc::new(Field::new("$change", DataType::Int8, false)));
    columns.push(Arc::new(changes));
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}
