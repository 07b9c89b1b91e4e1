//! Gathering rows into batches, and noting the position after each record.
//!
//! A *record* is a row of the snapshot or a change in the log, and has one offset. A move through
//! the log that brings no row takes an offset too, so that checkpoints follow a quiet table.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use windrow_udtf::Change;

use super::position::{Position, Positions};
use super::table::Table;
use crate::connector::jdbc::cell::Row;

/// A batch takes no more records once it has this much.
const BATCH_BYTES: usize = 8 << 20;

/// One row of a changelog.
#[derive(Debug)]
pub(super) struct ChangedRow {
    pub(super) table: Arc<Table>,
    pub(super) change: Change,
    pub(super) values: Row,
    /// When the change was made. It is zero in the snapshot.
    pub(super) time_ms: i64,
}

/// What a batch does to the watermark.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Pace {
    #[default]
    RowByRow,
    /// It stays where it is, because rows come in no order of time.
    Held,
    /// It moves to the highest that the rows have proposed while it was held.
    Released,
}

/// Rows that are yet to be decoded.
#[derive(Debug, Default)]
pub(super) struct RawBatch {
    pub(super) rows: Vec<ChangedRow>,
    /// As in [`DecodedBatch::offsets`](windrow_udtf::DecodedBatch::offsets).
    pub(super) offsets: Vec<i64>,
    pub(super) pace: Pace,
    /// A share of [`Output::under_way`].
    pub(super) _under_way: Arc<()>,
}

pub(super) struct Output {
    /// After all that was pushed or passed. A new connection goes on from here.
    position: Position,
    /// Whether `position` has moved since the last one that has an offset.
    has_moved: bool,
    /// The offset of the next record.
    offset: i64,
    batch: RawBatch,
    batch_bytes: usize,
    batch_rows: usize,
    /// The positions of the batch's offsets, which go to `positions` with it.
    noted: Vec<Position>,
    positions: Arc<Mutex<Positions>>,
    batches: mpsc::Sender<RawBatch>,
    /// Each batch that is not yet decoded holds a share.
    under_way: Arc<()>,
}

impl Output {
    pub(super) fn new(
        (offset, position): (i64, Position),
        positions: Arc<Mutex<Positions>>,
        (batches, under_way): (mpsc::Sender<RawBatch>, Arc<()>),
        batch_rows: usize,
    ) -> Self {
        let (batch, noted) = Default::default();
        Self {
            position,
            has_moved: false,
            offset,
            batch,
            batch_bytes: 0,
            batch_rows,
            noted,
            positions,
            batches,
            under_way,
        }
    }

    pub(super) fn position(&self) -> &Position {
        &self.position
    }

    /// Replaces the position with one from which the same record comes next.
    pub(super) fn restate(&mut self, position: Position) {
        self.position = position;
    }

    /// Moves on to `position`, past no row.
    pub(super) fn pass(&mut self, position: Position) {
        (self.position, self.has_moved) = (position, true);
    }

    /// Adds a record, and moves on to `position`.
    pub(super) fn push(&mut self, rows: impl IntoIterator<Item = ChangedRow>, position: Position) {
        // A job that has stopped between the rows of a record must get that record first.
        self.note_move();
        for row in rows {
            self.batch_bytes += row.values.iter().flatten().map(Vec::len).sum::<usize>();
            self.batch.rows.push(row);
            self.batch.offsets.push(self.offset);
        }
        self.offset += 1;
        self.noted.push(position.clone());
        self.position = position;
    }

    fn note_move(&mut self) {
        if std::mem::take(&mut self.has_moved) {
            if self.noted.pop().is_none() {
                self.offset += 1;
            }
            self.noted.push(self.position.clone());
        }
    }

    pub(super) fn has_rows(&self) -> bool {
        !self.batch.rows.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.batch.rows.len() >= self.batch_rows || self.batch_bytes >= BATCH_BYTES
    }

    /// Waits until a batch could be sent at once.
    pub(super) async fn has_room(&self) {
        drop(self.batches.reserve().await);
    }

    /// Sends the rows and the moves so far, if there are any.
    pub(super) async fn flush(&mut self) {
        self.send(if self.position.is_in_snapshot() { Pace::Held } else { Pace::RowByRow }).await;
    }

    /// Forgets the snapshot's views, and lets the watermark move.
    pub(super) async fn end_snapshot(&mut self) {
        self.flush().await;
        self.pass(Position { cursor: None, spans: Arc::default(), ..self.position.clone() });
        self.send(Pace::Released).await;
    }

    async fn send(&mut self, pace: Pace) {
        self.note_move();
        if self.noted.is_empty() {
            return;
        }
        self.positions.lock().extend(self.noted.drain(..));
        let _under_way = Arc::clone(&self.under_way);
        let mut batch = RawBatch { pace, _under_way, ..std::mem::take(&mut self.batch) };
        batch.offsets.push(self.offset);
        self.batch_bytes = 0;
        // Whoever drops the receiver also ends the task that this runs on.
        drop(self.batches.send(batch).await);
    }
}
