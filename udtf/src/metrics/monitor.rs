//! The monitor: where a job's sources and operators report, and where others watch it.

use std::fmt::{self, Display};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use parking_lot::{Mutex, MutexGuard};

use super::dropped::{DropKind, DroppedRow, DroppedRows, LateRow, RecordWriter, Rejection};
use super::progress::Progress;
use super::status::{SourceMetrics, TableStatus};
use crate::state::StatefulOperator;

/// A view of a running job, from any thread.
#[derive(Clone)]
pub struct Monitor(Arc<MonitorState>);

struct MonitorState {
    progress: Mutex<Progress>,
    source_metrics: Mutex<SourceMetrics>,
    dropped_rows: Mutex<DroppedRows>,
    /// Set if dropped rows are kept.
    record_writer: Option<RecordWriter>,
    /// The serial of the next row id. It starts at random, since state may hold the row ids of
    /// earlier runs.
    serial: AtomicU64,
    operators: Mutex<Vec<Weak<dyn StatefulOperator>>>,
}

impl Monitor {
    pub(crate) fn new(record_writer: Option<RecordWriter>) -> Self {
        Self(Arc::new(MonitorState {
            progress: Mutex::new(Progress { bytes_total: Some(0), ..Progress::default() }),
            source_metrics: Mutex::default(),
            dropped_rows: Mutex::default(),
            record_writer,
            serial: AtomicU64::new(std::hash::RandomState::new().hash_one(0)),
            operators: Mutex::default(),
        }))
    }

    /// The counts so far.
    pub fn progress(&self) -> Progress {
        *self.0.progress.lock()
    }

    /// The tables that are being read, with the watermark of each partition.
    pub fn tables(&self) -> Vec<TableStatus> {
        self.source_metrics().status()
    }

    /// The first few windows of each TUMBLE, HOP or CUMULATE that have rows and have not fired.
    pub fn open_windows_ms(&self) -> Vec<Range<i64>> {
        let operators: Vec<_> = self.0.operators.lock().iter().filter_map(Weak::upgrade).collect();
        operators.iter().flat_map(|operator| operator.open_windows_ms()).collect()
    }

    pub(crate) fn watch(&self, operator: &Arc<dyn StatefulOperator>) {
        self.0.operators.lock().push(Arc::downgrade(operator));
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.0.progress.lock());
    }

    /// Counts rows that an operator drops, and keeps them if the job does.
    pub(crate) fn drop_late(&self, reason: impl Display, rows: impl IntoIterator<Item = LateRow>) {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_none() {
            return;
        }
        let (mut dropped_rows, mut source_metrics, mut count) =
            (self.dropped_rows(), self.source_metrics(), 0);
        for LateRow { origin, times_ms } in rows {
            if !dropped_rows.is_new(origin.row_id) {
                continue;
            }
            count += 1;
            if let Some(entry) =
                origin.row_id.partition().and_then(|at| source_metrics.partitions.get_mut(&at))
            {
                entry.status.rows_late += 1;
            }
            if self.0.record_writer.is_some() {
                let (time_ms, watermark_ms) = times_ms.unzip();
                let unknown = || DroppedRow { time_ms, watermark_ms, ..DroppedRow::default() };
                dropped_rows.keep(
                    origin.row.map_or_else(unknown, |row| *row),
                    DropKind::Late,
                    reason.to_string(),
                );
            }
        }
        self.update(|progress| progress.rows_late += count);
    }

    /// Counts rejections, and keeps them if the job does. `of` has their table and partition.
    pub(crate) fn reject(&self, partition: usize, of: &DroppedRow, rejections: Vec<Rejection>) {
        let count = rejections.len() as u64;
        self.update(|progress| {
            progress.rows_read += count;
            progress.rows_rejected += count;
        });
        if let Some(entry) = self.source_metrics().partitions.get_mut(&partition) {
            entry.status.rows_rejected += count;
        }
        let mut dropped_rows = self.dropped_rows();
        for Rejection { place, reason, record } in rejections {
            if self.0.record_writer.is_some() {
                let row = DroppedRow { place: Some(place), record: Some(record), ..of.clone() };
                dropped_rows.keep(row, DropKind::Rejected, reason);
            }
        }
    }

    /// Counts a result that the job's destination `table` would not take, and keeps it if the job
    /// keeps its dropped rows. `record` is its text.
    pub fn reject_result(&self, table: &str, reason: String, record: String) {
        self.update(|progress| progress.rows_rejected += 1);
        if self.0.record_writer.is_some() {
            let (table, record) = (Some(table.to_owned()), Some(record));
            self.dropped_rows().keep(
                DroppedRow { table, record, ..DroppedRow::default() },
                DropKind::Rejected,
                reason,
            );
        }
    }

    pub(crate) fn has_dropped_rows(&self) -> bool {
        !self.dropped_rows().is_empty()
    }

    pub(crate) fn take_dropped_rows(&self) -> Result<RecordBatch> {
        self.dropped_rows().take()
    }

    pub(crate) fn begin_step(&self) {
        self.dropped_rows().begin_step();
    }

    /// Reserves `count` serials for row ids, and gives the first.
    pub(crate) fn serials(&self, count: usize) -> u64 {
        self.0.serial.fetch_add(count as u64, Ordering::Relaxed)
    }

    pub(crate) fn record_writer(&self) -> Option<RecordWriter> {
        self.0.record_writer
    }

    pub(crate) fn dropped_rows(&self) -> MutexGuard<'_, DroppedRows> {
        self.0.dropped_rows.lock()
    }

    pub(crate) fn source_metrics(&self) -> MutexGuard<'_, SourceMetrics> {
        self.0.source_metrics.lock()
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.progress()).finish()
    }
}
