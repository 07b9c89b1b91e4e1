//! Late and rejected rows: where each came from, and the rows themselves if the job keeps them.
//!
//! Only an operator knows that a row is late, and only the scan knows where it came from. So the scan
//! gives an [`Origin`] to each row that is behind its watermark, which travels with it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray,
    TimestampMillisecondArray, UInt64Array,
};
use arrow::datatypes::UInt64Type;
use datafusion::common::Result;
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::Monitor;
use crate::state::{pack_onto, unpack};

/// Spells each row of a batch as text, such as a JSON object.
pub type RecordWriter = fn(&RecordBatch) -> Result<StringArray>;

/// The bits of a ticket that tell the rows apart. The others tell the partition.
const SERIAL_BITS: u32 = 40;

/// A late row is remembered for a step at least, and until so many more have been late.
const REMEMBERED_ROWS: usize = 1 << 16;

/// Names a row for as long as a run lasts. Zero names none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Ticket(pub(super) u64);

impl Ticket {
    pub(super) fn new(partition: usize, serial: u64) -> Self {
        Self((partition as u64 + 1) << SERIAL_BITS | serial & ((1 << SERIAL_BITS) - 1))
    }

    /// The partition's place on the monitor's board.
    pub(super) fn partition(self) -> Option<usize> {
        ((self.0 >> SERIAL_BITS) as usize).checked_sub(1)
    }
}

/// A row as it is kept. State may hold it, so it is part of the format of checkpoints.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct DroppedRow {
    pub(super) table: Option<String>,
    pub(super) partition: Option<String>,
    pub(super) place: Option<i64>,
    pub(super) time_ms: Option<i64>,
    pub(super) watermark_ms: Option<i64>,
    pub(super) record: Option<String>,
}

/// A column of them has only the tickets, unless the job keeps its dropped rows.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(super) ticket: Ticket,
    pub(super) row: Option<Box<DroppedRow>>,
}

impl Origin {
    /// A column for so many rows that have no origin.
    pub(crate) fn none(monitor: &Monitor, rows: usize) -> ArrayRef {
        match monitor.record_writer() {
            Some(_) => Arc::new(BinaryArray::new_null(rows)),
            None => Arc::new(UInt64Array::from(vec![0; rows])),
        }
    }

    pub(super) fn pack(&self) -> Result<Vec<u8>> {
        pack_onto(Vec::new(), self)
    }

    pub(crate) fn at(origins: &ArrayRef, row: usize) -> Self {
        match origins.as_primitive_opt::<UInt64Type>() {
            _ if origins.is_null(row) => Self::default(),
            Some(tickets) => Self { ticket: Ticket(tickets.value(row)), row: None },
            None => unpack(origins.as_binary::<i32>().value(row)).unwrap_or_default(),
        }
    }
}

/// What an operator knows of a row that it drops.
pub(crate) struct LateRow {
    pub(crate) origin: Origin,
    /// Its time and the watermark that it met.
    pub(crate) times_ms: Option<(i64, i64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Fate {
    Late,
    Rejected,
}

#[derive(Debug, Default)]
pub(super) struct Bin {
    /// Those that are kept and not yet taken, each with its reason.
    rows: Vec<(DroppedRow, Fate, String)>,
    /// The rows that were late lately, in two generations. A row that is late for several queries,
    /// or once for each element of an UNNEST, counts once.
    late: [HashSet<Ticket>; 2],
}

impl Bin {
    pub(super) fn is_news(&mut self, ticket: Ticket) -> bool {
        ticket == Ticket::default()
            || (!self.late[1].contains(&ticket) && self.late[0].insert(ticket))
    }

    pub(super) fn begin_step(&mut self) {
        if self.late[0].len() > REMEMBERED_ROWS {
            self.late.swap(0, 1);
            self.late[0].clear();
        }
    }

    pub(super) fn keep(&mut self, row: DroppedRow, fate: Fate, reason: String) {
        self.rows.push((row, fate, reason));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn take_rows(&mut self) -> Vec<(DroppedRow, Fate, String)> {
        std::mem::take(&mut self.rows)
    }

    /// Empties it, in the order of the rows' origins.
    pub(super) fn take(&mut self) -> Result<RecordBatch> {
        let mut rows = self.take_rows();
        rows.sort();
        let text = |part: fn(&(DroppedRow, Fate, String)) -> Option<&str>| {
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
                text(|(_, fate, _)| Some(if *fate == Fate::Late { "late" } else { "rejected" })),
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
