//! Late and rejected rows: where each came from, and the rows themselves if the job keeps them.
//!
//! Only an operator knows that a row is late, and only the scan knows where it came from. So the
//! scan gives a [`RowOrigin`] to each row that is behind its watermark, which travels with it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray,
    TimestampMillisecondArray, UInt64Array,
};
use arrow::datatypes::UInt64Type;
use datafusion::common::Result;
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::state::{pack_onto, unpack};

/// Spells each row of a batch as text, such as a JSON object.
pub type RecordWriter = fn(&RecordBatch) -> Result<StringArray>;

/// The low bits of a [`RowId`], which number the rows. The high bits number the split.
const SERIAL_BITS: u32 = 40;

/// A late row is remembered for a step at least, and until so many more have been late.
const REMEMBERED_ROWS: usize = 1 << 16;

/// Identifies an input row within one run. Zero means no row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RowId(pub(crate) u64);

impl RowId {
    pub(crate) fn new(partition: usize, serial: u64) -> Self {
        Self((partition as u64 + 1) << SERIAL_BITS | serial & ((1 << SERIAL_BITS) - 1))
    }

    /// The number of the row's split in the monitor's metrics.
    pub(crate) fn partition(self) -> Option<usize> {
        ((self.0 >> SERIAL_BITS) as usize).checked_sub(1)
    }
}

/// A row as it is kept. State may hold it, so it is part of the format of checkpoints.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DroppedRow {
    pub(crate) table: Option<String>,
    pub(crate) partition: Option<String>,
    pub(crate) place: Option<i64>,
    pub(crate) time_ms: Option<i64>,
    pub(crate) watermark_ms: Option<i64>,
    pub(crate) record: Option<String>,
}

/// Where a row came from. A column of origins has only the row ids, unless the job keeps its
/// dropped rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct RowOrigin {
    pub(crate) row_id: RowId,
    pub(crate) row: Option<Box<DroppedRow>>,
}

impl RowOrigin {
    /// A column for so many rows that have no origin.
    pub(crate) fn none(record_writer: Option<RecordWriter>, rows: usize) -> ArrayRef {
        match record_writer {
            Some(_) => Arc::new(BinaryArray::new_null(rows)),
            None => Arc::new(UInt64Array::new_null(rows)),
        }
    }

    pub(crate) fn pack(&self) -> Result<Vec<u8>> {
        pack_onto(Vec::new(), self)
    }

    pub(crate) fn at(origins: &ArrayRef, row: usize) -> Self {
        match origins.as_primitive_opt::<UInt64Type>() {
            _ if origins.is_null(row) => Self::default(),
            Some(row_ids) => Self { row_id: RowId(row_ids.value(row)), row: None },
            None => unpack(origins.as_binary::<i32>().value(row)).unwrap_or_default(),
        }
    }
}

/// What an operator knows of a row that it drops.
pub(crate) struct LateRow {
    pub(crate) origin: RowOrigin,
    /// Its time and the watermark that it met.
    pub(crate) times_ms: Option<(i64, i64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum DropKind {
    Late,
    Rejected,
}

#[derive(Debug, Default)]
pub(crate) struct DroppedRows {
    /// The dropped rows that are kept and not yet taken, each with its reason.
    rows: Vec<(DroppedRow, DropKind, String)>,
    /// The rows that were late lately, in two generations. A row that is late for several queries,
    /// or once for each element of an UNNEST, counts once.
    late: [HashSet<RowId>; 2],
}

impl DroppedRows {
    pub(crate) fn is_new(&mut self, row_id: RowId) -> bool {
        row_id == RowId::default()
            || (!self.late[1].contains(&row_id) && self.late[0].insert(row_id))
    }

    pub(crate) fn begin_step(&mut self) {
        if self.late[0].len() > REMEMBERED_ROWS {
            self.late.swap(0, 1);
            self.late[0].clear();
        }
    }

    pub(crate) fn keep(&mut self, row: DroppedRow, fate: DropKind, reason: String) {
        self.rows.push((row, fate, reason));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(crate) fn take_rows(&mut self) -> Vec<(DroppedRow, DropKind, String)> {
        std::mem::take(&mut self.rows)
    }

    /// Takes the kept rows as a batch, sorted by their origins.
    pub(crate) fn take(&mut self) -> Result<RecordBatch> {
        let mut rows = self.take_rows();
        rows.sort();
        let text = |part: fn(&(DroppedRow, DropKind, String)) -> Option<&str>| {
            Arc::new(rows.iter().map(part).collect::<StringArray>()) as ArrayRef
        };
        let time = |part: fn(&DroppedRow) -> Option<i64>| {
            let times = rows.iter().map(|(row, ..)| part(row));
            Arc::new(times.collect::<TimestampMillisecondArray>()) as ArrayRef
        };
        let places: Int64Array = rows.iter().map(|(row, ..)| row.place).collect();
        let columns = [
            (
                "kind",
                text(|(_, fate, _)| {
                    Some(if *fate == DropKind::Late { "late" } else { "rejected" })
                }),
            ),
            ("source_table", text(|(row, ..)| row.table.as_deref())),
            ("source_partition", text(|(row, ..)| row.partition.as_deref())),
            ("source_position", Arc::new(places)),
            ("event_time", time(|row| row.time_ms)),
            ("watermark_time", time(|row| row.watermark_ms)),
            ("reason", text(|(.., reason)| Some(reason))),
            ("record", text(|(row, ..)| row.record.as_deref())),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, it)| (name, it, true)))?)
    }
}

/// A record that gave no row.
#[derive(Debug, Clone)]
pub struct Rejection {
    pub(crate) place: i64,
    pub(crate) reason: String,
    pub(crate) record: String,
}

impl Rejection {
    /// `place` is as in [`DecodedBatch::places`](crate::DecodedBatch::places), and the same
    /// whenever the split is read. `record` is its text.
    pub fn new(place: i64, reason: String, record: String) -> Self {
        Self { place, reason, record }
    }
}
