//! What the cursors of one scan share: how a batch is shown to the plan, and how it is counted.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Int8Array, Int64Array, RecordBatch, UInt64Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use parking_lot::Mutex;

use super::rejections::EventTimeChecks;
use super::scan_columns::{ScanColumns, TimedBatch};
use super::split::{DecodedBatch, Split};
use crate::metrics::{
    Disorder, DroppedRow, Monitor, Rejection, RowId, RowOrigin, TableEntry, TableStatus,
};
use crate::stream::{ArrivalColumn, Change, ChangelogMode, StreamLayout, batch};
use crate::time::{Timestamp, Watermark};
use crate::watermark::{
    EventTimes, OPENING_ROWS, SkewHistory, WatermarkStrategy, Writer, WriterWatermark,
};

/// The size of the usual batch.
const SHARED_ROWS: usize = 8192;

/// The least time between two reports of times that are far ahead of the clock.
const REPORT_GAP: Duration = Duration::from_secs(60);

pub(crate) struct ScanContext {
    name: String,
    /// The table's number in the monitor's metrics.
    number: usize,
    pub(crate) columns: Arc<ScanColumns>,
    pub(crate) checks: EventTimeChecks,
    /// The leading fields of `columns`, and then the system columns.
    schema: SchemaRef,
    layout: StreamLayout,
    arrival_need: ArrivalNeed,
    /// An [`ArrivalColumn`] of NULLs, shared by all batches in which no row is behind.
    all_on_time: ArrayRef,
    pub(crate) monitor: Monitor,
    /// Whether the table has, or will have, more than one split.
    pub(crate) has_several: AtomicBool,
    /// When the log last told of a time that is far ahead of the clock.
    reported_ahead: Mutex<Option<Instant>>,
}

/// A split, with its number in the monitor's metrics.
pub(crate) type NumberedSplit<'a> = (usize, &'a dyn Split);

impl ScanContext {
    pub(crate) fn new(
        name: String,
        (columns, checks): (ScanColumns, EventTimeChecks),
        visible: usize,
        arrival_need: ArrivalNeed,
        monitor: Monitor,
    ) -> Self {
        let is_timed = arrival_need != ArrivalNeed::Ignored;
        let has_kinds = columns.changelog_mode != ChangelogMode::InsertOnly;
        let layout = StreamLayout { columns: visible, has_kinds, has_arrivals: is_timed };
        let schema = layout.schema(&Schema::new(&columns.schema.fields()[..visible]), &monitor);
        let delay_ms = match columns.watermark {
            Some((_, WatermarkStrategy::Delay { delay_ms })) => Some(delay_ms),
            _ => None,
        };
        let disorder = is_timed.then(Disorder::default);
        let status = TableStatus { name: name.clone(), delay_ms, disorder, partitions: Vec::new() };
        let mut source_metrics = monitor.source_metrics();
        let number = source_metrics.tables.len();
        source_metrics.tables.push(TableEntry { status, time: columns.time.clone() });
        drop(source_metrics);
        Self {
            name,
            number,
            columns: Arc::new(columns),
            checks,
            schema,
            layout,
            arrival_need,
            all_on_time: ArrivalColumn::without_origins(
                Int64Array::new_null(SHARED_ROWS),
                &monitor,
            ),
            monitor,
            has_several: AtomicBool::new(false),
            reported_ahead: Mutex::default(),
        }
    }

    /// Whether the table's rows change earlier ones.
    pub(crate) fn is_changelog(&self) -> bool {
        self.layout.has_kinds
    }

    /// Adds a split to the monitor's metrics, and gives its number there.
    pub(crate) fn register(&self, partition: &dyn Split) -> usize {
        self.monitor.source_metrics().add_partition(self.number, partition.name())
    }

    /// Takes the rows that fail the event-time checks out of `timed`.
    pub(crate) fn reject_invalid_times(
        &self,
        timed: &mut TimedBatch,
        of: &dyn Split,
    ) -> Result<()> {
        self.checks.reject_invalid_times(timed, &self.columns, of, self.monitor.record_writer())
    }

    /// The batch as the plan sees it, when it arrives at `watermark`.
    pub(crate) fn present(
        &self,
        timed: &TimedBatch,
        watermark: Watermark,
        of: NumberedSplit,
    ) -> Result<RecordBatch> {
        let DecodedBatch { rows, changes, .. } = &timed.decoded;
        let mut columns = rows.columns()[..self.layout.columns].to_vec();
        if self.layout.has_kinds {
            let inserts = || Int8Array::from_value(Change::Insert as i8, rows.num_rows());
            columns.push(Arc::new(changes.clone().unwrap_or_else(inserts)));
        }
        if let Some(times) = timed.times.as_ref().filter(|_| self.layout.has_arrivals) {
            columns.push(self.arrival_column(timed, times, watermark, of)?);
        }
        batch(&self.schema, columns, rows.num_rows())
    }

    fn arrival_column(
        &self,
        timed: &TimedBatch,
        times: &EventTimes,
        watermark: Watermark,
        of: NumberedSplit,
    ) -> Result<ArrayRef> {
        let is_exact = self.arrival_need == ArrivalNeed::Exact;
        if !times.may_be_behind(watermark) {
            let on_time = match timed.decoded.rows.num_rows() {
                rows @ ..=SHARED_ROWS => self.all_on_time.slice(0, rows),
                rows => ArrivalColumn::without_origins(Int64Array::new_null(rows), &self.monitor),
            };
            if !is_exact {
                return Ok(on_time);
            }
            let watermarks = Int64Array::new(times.on_arrival(watermark), None);
            return Ok(ArrivalColumn::column(
                watermarks,
                Arc::clone(ArrivalColumn::of(&on_time).origins),
            ));
        }
        let on_arrival = times.on_arrival(watermark);
        let is_behind = times.behind(&on_arrival);
        let origins = self.origins(timed, &on_arrival, &is_behind, of)?;
        Ok(ArrivalColumn::column(
            Int64Array::new(on_arrival, (!is_exact).then(|| is_behind.into())),
            origins,
        ))
    }

    /// The column of [`RowOrigin`]s for a batch in which some rows are behind their watermark.
    fn origins(
        &self,
        timed: &TimedBatch,
        on_arrival: &[i64],
        is_behind: &BooleanBuffer,
        (number, partition): NumberedSplit,
    ) -> Result<ArrayRef> {
        let (rows, first) = (is_behind.len(), self.monitor.serials(is_behind.len()));
        let row_id = |row: usize| RowId::new(number, first.wrapping_add(row as u64));
        let wanted = BooleanArray::from(is_behind.clone());
        let Some(records) = timed.records(&wanted, self.monitor.record_writer())? else {
            return Ok(Arc::new(UInt64Array::from_iter_values((0..rows).map(|row| row_id(row).0))));
        };
        let mut origins = vec![None; rows];
        for (row, record) in is_behind.set_indices().zip(&records) {
            let dropped = DroppedRow {
                place: Some(timed.place(row)),
                time_ms: timed.times.as_ref().map(|times| times.time_ms(row)),
                watermark_ms: Some(on_arrival[row]),
                record: record.map(str::to_owned),
                ..self.row_of(partition)
            };
            origins[row] =
                Some(RowOrigin { row_id: row_id(row), row: Some(dropped.into()) }.pack()?);
        }
        Ok(Arc::new(BinaryArray::from_iter(origins)))
    }

    fn row_of(&self, partition: &dyn Split) -> DroppedRow {
        let (table, partition) = (Some(self.name.clone()), Some(partition.name().to_owned()));
        DroppedRow { table, partition, ..DroppedRow::default() }
    }

    pub(crate) fn reject(&self, rejections: Vec<Rejection>, (number, partition): NumberedSplit) {
        self.monitor.reject(number, &self.row_of(partition), rejections);
    }

    /// Adds a batch's bytes, nulled values and event times to the progress. Its rows and rejections
    /// are counted when they are taken.
    pub(crate) fn account(
        &self,
        TimedBatch { decoded, times, .. }: &TimedBatch,
        was_read_before: bool,
    ) {
        self.monitor.update(|progress| {
            progress.values_nulled += if was_read_before { 0 } else { decoded.nulled_values };
            progress.bytes_read += decoded.stored_bytes;
            if let Some((earliest_ms, latest_ms)) = times.as_ref().and_then(EventTimes::span) {
                let known = progress.event_times_ms.unwrap_or((earliest_ms, latest_ms));
                progress.event_times_ms = Some((known.0.min(earliest_ms), known.1.max(latest_ms)));
            }
        });
    }

    /// Counts the disorder of rows that follow one at `latest_ms`.
    pub(crate) fn measure(&self, times: &EventTimes, latest_ms: Option<i64>) {
        if let Some(disorder) =
            &mut self.monitor.source_metrics().tables[self.number].status.disorder
        {
            times.measure(disorder, latest_ms);
        }
    }

    /// How many rows of a split that begins far ahead are not trusted. If the table has several
    /// splits, none is ever trusted, since it may have the rows of one bad clock and no others.
    pub(crate) fn opening_rows(&self) -> u64 {
        if self.has_several.load(Ordering::Relaxed) { u64::MAX } else { OPENING_ROWS }
    }

    /// Sets aside the rows from a bad clock, and reports those from the row `first` on. `history`
    /// describes the split before that row.
    pub(crate) fn distrust(
        &self,
        times: &mut EventTimes,
        first: usize,
        history: SkewHistory,
        of: &dyn Split,
    ) {
        let suspects = times.distrust(first, history);
        let new = &suspects[suspects.partition_point(|row| *row < first)..];
        let Some(example_ms) = new.iter().map(|row| times.time_ms(*row)).min() else { return };
        self.monitor.update(|progress| progress.note_time_ahead(example_ms));
        if !times.is_guarded() {
            return;
        }
        self.monitor.update(|progress| progress.rows_ahead += new.len() as u64);
        self.report_ahead(format_args!(
            "{} has a row at {}, far ahead of the clock; it is used, but does not move the \
             watermark, and so closes no window ({} such so far)",
            of.name(),
            Timestamp(example_ms),
            self.monitor.progress().rows_ahead,
        ));
    }

    /// Sets aside the watermarks that a row from a bad clock has moved in another engine. Where
    /// rows propose the watermark those are only limits, and do no harm.
    pub(crate) fn distrust_writers(
        &self,
        writers: &mut [Writer],
        latest_ms: Option<i64>,
        of: &dyn Split,
    ) {
        let ScanColumns { watermark: Some((_, WatermarkStrategy::Source)), guard, time, .. } =
            &*self.columns
        else {
            return;
        };
        for writer in writers {
            if let WriterWatermark::Limit(Watermark(time_ms)) = writer.watermark
                && !guard.trusts(time_ms, latest_ms, time)
            {
                writer.watermark = WriterWatermark::Limit(Watermark::START);
                self.report_ahead(format_args!(
                    "a writer of {} has stored the watermark {}, far ahead of the clock; it closes \
                     no window, so give the table a WATERMARK with a delay",
                    of.name(),
                    Timestamp(time_ms),
                ));
            }
        }
    }

    fn report_ahead(&self, message: fmt::Arguments) {
        let mut reported = self.reported_ahead.lock();
        if reported.is_none_or(|when| when.elapsed() >= REPORT_GAP) {
            *reported = Some(Instant::now());
            tracing::warn!(
                "{message}; if such times are right, SET a longer 'windrow.max-clock-lead'"
            );
        }
    }
}

/// Whether the operators above a scan take event time from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ArrivalNeed {
    Ignored,
    /// Batches carry [`ArrivalColumn`] if the table has a watermark.
    WhenBehind,
    /// As `WhenBehind`, with the watermark of every row.
    Exact,
}
