//! What decoding a block of records gives: its rows, or the record that cannot be read.

use arrow::array::{ArrayRef, Int8Array};

use super::convert::Misfit;
use crate::error::Error;

/// The rows of a block, and what `ignore-parse-errors` has cost.
#[derive(Debug, Default)]
pub struct DecodedBlock {
    /// The wanted columns.
    pub columns: Vec<ArrayRef>,
    /// For each row, where in the block its record begins.
    pub offsets: Vec<usize>,
    /// The [`Change`](windrow_udtf::Change) that each row is. Without these, all are inserts. The two
    /// rows of an update are neighbours.
    pub changes: Option<Int8Array>,
    /// Records that `ignore-parse-errors` skipped.
    pub(crate) rejected: Vec<Rejected>,
    /// Values that `ignore-parse-errors` turned to NULL.
    pub(crate) nulled: u64,
}

#[derive(Debug)]
pub(crate) struct Rejected {
    /// Where in the block the record begins.
    pub(crate) offset: usize,
    pub(crate) reason: String,
    pub(crate) record: String,
}

impl DecodedBlock {
    /// Rows whose records are at `offsets`, which do not descend.
    pub fn new(columns: Vec<ArrayRef>, offsets: Vec<usize>) -> Self {
        Self { columns, offsets, ..Self::default() }
    }

    /// Notes a record that gave no row. The job counts it, and may keep it with its dropped rows.
    pub fn reject(&mut self, offset: usize, reason: impl ToString, record: &[u8]) {
        let record = String::from_utf8_lossy(record).trim_end_matches(['\r', '\n']).to_owned();
        self.rejected.push(Rejected { offset, reason: reason.to_string(), record });
    }

    /// Places a bad value at its record.
    pub(crate) fn fault(&self, misfit: Misfit) -> Fault {
        let offset = misfit.row.and_then(|row| self.offsets.get(row));
        Fault { offset: offset.copied().unwrap_or(0), error: misfit.into_error() }
    }
}

/// A record that cannot be read. The caller knows what to call its place.
#[derive(Debug)]
pub struct Fault {
    /// Where in the block the record begins.
    pub offset: usize,
    /// What is wrong with it.
    pub error: Error,
}
