//! The read position and the watermark of one split.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow::array::{Int8Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use datafusion::common::{DataFusionError, Diagnostic, Result, exec_datafusion_err};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::enumerator::SplitPosition;
use super::rejections::{RejectionCount, Rejections};
use super::scan_columns::{ScanColumns, TimedBatch};
use super::scan_context::{NumberedSplit, ScanContext};
use super::split::Split;
use super::split_reader::SplitReader;
use crate::metrics::Activity;
use crate::state::{own_bytes, take_all};
use crate::stream::{Change, batch};
use crate::time::Watermark;
use crate::watermark::{EventTimes, SkewHistory, WriterProgress};

/// The batch that rows are being taken from.
struct Head {
    rows: Arc<RecordBatch>,
    times: Option<EventTimes>,
    offsets: Option<ScalarBuffer<i64>>,
    changes: Option<Int8Array>,
    taken: usize,
    row_bytes: usize,
}

/// Consecutive rows of one split.
pub(crate) struct SplitRows {
    pub(crate) batch: Arc<RecordBatch>,
    pub(crate) rows: Range<usize>,
    pub(crate) bytes: usize,
}

/// What [`SplitCursor::poll_load`] found.
#[derive(Clone, Copy)]
pub(crate) enum CursorEvent {
    Rows,
    Rejections,
    /// A record with no rows has moved the watermark.
    Watermark,
    End,
    /// The row with this number, or offset, has no event time.
    NullTime(u64),
}

/// All that a restart needs of a cursor.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SplitState {
    pub(crate) position: SplitPosition,
    rows_taken: u64,
    watermark_ms: i64,
    rows_ahead: u8,
    rejected: RejectionCount,
    /// [`WriterProgress::highest`]. It is stored in a column of its own, which may be absent.
    #[serde(skip)]
    pub(crate) deferred_ms: Option<i64>,
}

impl SplitState {
    pub(crate) fn watermark(&self) -> Watermark {
        Watermark(self.watermark_ms)
    }
}

pub(crate) struct SplitCursor {
    pub(crate) split: Arc<dyn Split>,
    /// The split's number in the monitor's metrics.
    pub(crate) number: usize,
    /// Whether the split is a file in a watched folder, which may be deleted as soon as a
    /// checkpoint has its last row. That row is therefore held back until the split's end is known,
    /// and one step takes both.
    pub(crate) is_removable: bool,
    pub(crate) reader: Option<SplitReader>,
    rejections: Rejections,
    /// After a batch with no new rows: the offset and the watermark to move to, once its rejections
    /// are taken.
    next_offset: Option<i64>,
    next_watermark: Option<Watermark>,
    head: Option<Head>,
    /// The event that follows the loaded rows: the split's end, or a NULL event time.
    outcome: Option<CursorEvent>,
    /// The offset of the next row. In a split with no offsets it never moves.
    offset: i64,
    /// How many rows with that offset have been taken.
    rows_taken: u64,
    /// How many rows the open reader has given. It starts again from zero after [`Self::peek`].
    rows_given: u64,
    /// How many of the given rows passed the event-time checks.
    rows_decoded: u64,
    /// How many of the decoded rows belong to a record that has more rows to come.
    open_rows: u64,
    /// The watermarks that the rows of unordered records have proposed.
    deferred: WriterProgress,
    /// The highest watermark that the rows taken so far proposed.
    pub(crate) watermark: Watermark,
    /// The [`SkewHistory::streak`] after the rows taken so far.
    rows_ahead: u8,
    /// The latest event time that was trusted in this run, and the rows that were taken in it.
    pub(crate) latest_ms: Option<i64>,
    rows_read: u64,
    pub(crate) is_finished: bool,
    /// By the monotonic clock, when a live split last had a row.
    pub(crate) silent_since_ms: i64,
    /// The cursor's state in the last checkpoint.
    pub(crate) saved: Option<SplitState>,
}

impl SplitCursor {
    pub(crate) fn new(split: Arc<dyn Split>, context: &ScanContext, now_ms: i64) -> Self {
        Self {
            offset: split.start_offset(),
            number: context.register(split.as_ref()),
            split,
            is_removable: false,
            reader: None,
            rejections: Rejections::new(),
            next_offset: None,
            next_watermark: None,
            head: None,
            outcome: None,
            rows_taken: 0,
            rows_given: 0,
            rows_decoded: 0,
            open_rows: 0,
            deferred: WriterProgress::new(),
            watermark: Watermark::START,
            rows_ahead: 0,
            latest_ms: None,
            rows_read: 0,
            is_finished: false,
            silent_since_ms: now_ms,
            saved: None,
        }
    }

    pub(crate) fn state(&self) -> SplitState {
        let position = SplitPosition {
            name: self.split.name().to_owned(),
            offset: self.offset,
            note: self.split.note(self.offset),
            is_finished: self.is_finished,
        };
        let Self { rows_taken, rows_ahead, .. } = *self;
        SplitState {
            position,
            rows_taken,
            watermark_ms: self.watermark.0,
            rows_ahead,
            rejected: self.rejections.taken,
            deferred_ms: Some(self.deferred.highest())
                .filter(|it| *it > self.watermark)
                .map(|it| it.0),
        }
    }

    /// Updates the split's metrics in the monitor.
    pub(crate) fn publish(&self, activity: Activity, context: &ScanContext) {
        let mut source_metrics = context.monitor.source_metrics();
        let Some(entry) = source_metrics.partitions.get_mut(&self.number) else { return };
        let is_silent = !self.split.is_bounded() && !self.has_rows() && !self.is_finished;
        (entry.watermark, entry.silent_since_ms) =
            (self.watermark, is_silent.then_some(self.silent_since_ms));
        entry.status.activity = activity;
        entry.status.rows_read = self.rows_read + entry.status.rows_rejected;
    }

    fn numbered(&self) -> NumberedSplit<'_> {
        (self.number, self.split.as_ref())
    }

    pub(crate) fn resume(&mut self, state: &SplitState) {
        // A split that starts before its saved offset has lost its data and holds other records, so
        // the saved count of rejections does not apply.
        if self.offset >= state.position.offset {
            self.rejections.taken = state.rejected;
        }
        (self.offset, self.is_finished) = (state.position.offset, state.position.is_finished);
        (self.rows_taken, self.rows_ahead) = (state.rows_taken, state.rows_ahead);
        self.watermark = Watermark(state.watermark_ms);
        self.deferred =
            WriterProgress::resumed(state.deferred_ms.map_or(Watermark::START, Watermark));
    }

    pub(crate) fn has_rows(&self) -> bool {
        self.head.is_some()
    }

    /// Whether it has no rows loaded, and may get more.
    pub(crate) fn wants_rows(&self) -> bool {
        self.head.is_none() && self.outcome.is_none()
    }

    /// Whether its end is known, and all before that has been taken.
    pub(crate) fn is_exhausted(&self) -> bool {
        matches!(self.outcome, Some(CursorEvent::End))
            && self.head.is_none()
            && !self.rejections.are_pending()
            && self.next_watermark.is_none()
    }

    /// Whether it is a removable file that is finished, so that only its [`SplitState`] is needed.
    pub(crate) fn is_retired(&self) -> bool {
        self.is_removable && self.is_finished
    }

    /// Whether [`Self::peek`] can tell when its rows are due.
    pub(crate) fn is_untouched(&self) -> bool {
        self.rows_taken == 0 && self.reader.is_none() && self.wants_rows() && !self.is_finished
    }

    /// The event time of the next row, if it is loaded.
    pub(crate) fn next_time_ms(&self) -> Option<i64> {
        self.head.as_ref().and_then(|head| Some(head.times.as_ref()?.time_ms(head.taken)))
    }

    pub(crate) fn open(&mut self, context: &ScanContext) -> &mut SplitReader {
        let Self { split, reader, .. } = self;
        reader
            .get_or_insert_with(|| SplitReader::open(split.as_ref(), Arc::clone(&context.columns)))
    }

    /// Ends the split after the rows that are loaded.
    pub(crate) fn cut(&mut self) {
        (self.reader, self.outcome) = (None, Some(CursorEvent::End));
    }

    /// Reads only the first row, and leaves the split closed. That row's watermark tells when
    /// the others are due. Anything amiss is left for the real read to report.
    pub(crate) async fn peek(mut self, context: Arc<ScanContext>) -> Self {
        let first_row = async {
            let piece = self.split.read().next().await?.ok()?;
            let mut decoded = piece.into_future().await.0?.ok()?;
            if self.is_removable && decoded.rows.num_rows() == 1 {
                // This row may be the last.
                return None;
            }
            let row = vec![0; decoded.rows.num_rows().min(1)];
            let columns = take_all(decoded.rows.columns(), &row).ok()?;
            decoded.rows = batch(&decoded.rows.schema(), columns, row.len()).ok()?;
            decoded.written_ms = decoded.written_ms.map(|times| times.slice(0, row.len()));
            decoded.changes = decoded.changes.map(|changes| changes.slice(0, row.len()));
            let mut timed = context.columns.apply(decoded).ok()?;
            context.reject_invalid_times(&mut timed, self.split.as_ref()).ok()?;
            let times = timed.times.as_ref()?;
            if times.span().is_none() || times.is_guarded() {
                return None;
            }
            let rows = Arc::new(context.present(&timed, self.watermark, self.numbered()).ok()?);
            let (offsets, changes) = (None, None);
            Some(Head { rows, times: timed.times, offsets, changes, taken: 0, row_bytes: 0 })
        };
        self.head = first_row.await;
        self
    }

    /// Loads rows for [`Self::take`], or finds another event. It gives the same event until that is
    /// taken.
    pub(crate) fn poll_load(
        &mut self,
        context: &ScanContext,
        cx: &mut Context<'_>,
    ) -> Poll<Result<CursorEvent>> {
        while self.head.is_none() && !self.rejections.are_pending() && self.next_watermark.is_none()
        {
            if let Some(outcome) = self.outcome {
                return Poll::Ready(Ok(outcome));
            }
            match ready!(self.open(context).poll_next(cx))? {
                Some(timed) => self.load(timed, context)?,
                None => self.cut(),
            }
        }
        if let Some(reader) = self.reader.as_mut().filter(|_| self.is_removable)
            && ready!(reader.poll_has_ended(cx))?
        {
            self.cut();
        }
        Poll::Ready(Ok(if self.rejections.are_pending() {
            CursorEvent::Rejections
        } else if self.next_watermark.is_some() {
            CursorEvent::Watermark
        } else {
            CursorEvent::Rows
        }))
    }

    fn load(&mut self, mut timed: TimedBatch, context: &ScanContext) -> Result<()> {
        self.split.release(self.offset);
        timed.earlier_rows = self.rows_given;
        self.rows_given += timed.decoded.rows.num_rows() as u64;
        let first_null = timed.times.as_ref().and_then(|times| times.first_null);
        if let Some(row) = first_null.filter(|_| !context.checks.rejects_null) {
            let offset = timed.decoded.offsets.map(|offsets| offsets[row] as u64);
            self.outcome =
                Some(CursorEvent::NullTime(offset.unwrap_or(timed.earlier_rows + row as u64)));
            return Ok(());
        }
        context.reject_invalid_times(&mut timed, self.split.as_ref())?;
        self.rejections.add(std::mem::take(&mut timed.decoded.rejections));
        let (count, offsets) = (timed.decoded.rows.num_rows(), timed.decoded.offsets.clone());
        // After a peek or a restart, the reader gives again what was taken.
        let taken = match &offsets {
            None => (self.rows_taken - self.rows_decoded).min(count as u64) as usize,
            Some(offsets) => {
                let again = self.rows_taken.saturating_sub(self.open_rows) as usize;
                offsets[..count].iter().take(again).take_while(|it| **it == self.offset).count()
            }
        };
        if let Some(offsets) = &offsets {
            let open =
                offsets[..count].iter().rev().take_while(|it| **it == offsets[count]).count();
            let goes_on = offsets[0] == offsets[count] && count > 0;
            self.open_rows = open as u64 + if goes_on { self.open_rows } else { 0 };
        }
        if let Some(times) = &mut timed.times {
            context.distrust(times, taken, self.history(times, context), self.split.as_ref());
            if taken < count && !timed.decoded.is_unordered {
                context.measure(times, self.latest_ms);
            }
            self.latest_ms = self.latest_ms.max(times.span().map(|(_, latest_ms)| latest_ms));
        }
        if let Some(times) = timed.times.as_mut().filter(|_| timed.decoded.is_unordered)
            && let Some((_, proposal)) = &context.columns.watermark
        {
            self.deferred.add(times.highest(0..count));
            let latest_ms = self.latest_ms.max(times.time_of(self.watermark));
            context.distrust_writers(&mut timed.decoded.writers, latest_ms, self.split.as_ref());
            let ends_record = self.open_rows == 0;
            let watermark =
                ends_record.then(|| self.deferred.end_record(&timed.decoded.writers, proposal));
            times.defer(watermark.unwrap_or(Watermark::START));
            self.next_watermark = watermark.filter(|it| taken == count && *it > self.watermark);
        }
        self.rows_decoded += count as u64;
        context.account(&timed, taken == count && count > 0);
        if taken == count {
            self.next_offset = offsets.map(|it| it[count]).filter(|it| *it != self.offset);
            self.pass_empty_batch();
            return Ok(());
        }
        let rows = Arc::new(context.present(&timed, self.watermark, self.numbered())?);
        let row_bytes = own_bytes(timed.decoded.rows.columns()) / count;
        let changes = timed.decoded.changes;
        self.head = Some(Head { rows, times: timed.times, offsets, changes, taken, row_bytes });
        Ok(())
    }

    /// The split's history, by which the rows of `times` that are ahead of the clock are judged.
    fn history(&self, times: &EventTimes, context: &ScanContext) -> SkewHistory {
        // In stored input such a row may have moved the watermark, which then proves nothing.
        let reached_ms = times.time_of(self.watermark).filter(|_| times.is_guarded());
        SkewHistory {
            streak: self.rows_ahead,
            latest_ms: self.latest_ms.max(reached_ms),
            opening_rows: context.opening_rows().saturating_sub(self.rows_read),
        }
    }

    /// Hands the rejections that are loaded to the monitor. Gives their count and their bytes.
    pub(crate) fn take_rejections(&mut self, context: &ScanContext) -> (usize, usize) {
        let rejections = self.rejections.take();
        let sizes = (rejections.len(), rejections.iter().map(|it| it.record.len()).sum());
        context.reject(rejections, self.numbered());
        self.pass_empty_batch();
        sizes
    }

    /// Takes the watermark that is loaded.
    pub(crate) fn take_watermark(&mut self) {
        self.watermark =
            self.next_watermark.take().map_or(self.watermark, |it| it.max(self.watermark));
        self.pass_empty_batch();
    }

    /// Moves on past a batch that had no row, once all else that it brought has been taken.
    fn pass_empty_batch(&mut self) {
        let is_taken = !self.rejections.are_pending() && self.next_watermark.is_none();
        if let Some(offset) = self.next_offset.take_if(|_| is_taken) {
            (self.offset, self.rows_taken) = (offset, 0);
        }
    }

    /// Takes up to `limit` of the loaded rows, and stops once the watermark has passed `until`. It
    /// never stops between the two rows of an update.
    pub(crate) fn take(&mut self, limit: usize, until: Watermark) -> Option<SplitRows> {
        let head = self.head.as_mut()?;
        let mut rows = head.taken..head.rows.num_rows().min(head.taken + limit);
        if let Some(times) = head.times.as_ref().filter(|_| until < Watermark::END)
            && let Some(passing) = rows.clone().find(|row| times.proposal(*row) > until)
        {
            rows.end = passing + 1;
        }
        let is_half = Change::at(head.changes.as_ref(), rows.end - 1) == Change::UpdateBefore;
        rows.end = head.rows.num_rows().min(rows.end + usize::from(is_half));
        if let Some(times) = &head.times {
            self.watermark = self.watermark.max(times.highest(rows.clone()));
            let skews = times.skews.as_ref();
            self.rows_ahead = skews.map_or(0, |skews| skews.streak(self.rows_ahead, rows.clone()));
        }
        self.rows_taken += rows.len() as u64;
        self.rows_read += rows.len() as u64;
        if let Some(offsets) = head.offsets.as_ref().filter(|it| it[rows.end] != self.offset) {
            self.offset = offsets[rows.end];
            let before = offsets[..rows.end].iter().rev();
            self.rows_taken = before.take_while(|offset| **offset == self.offset).count() as u64;
        }
        head.taken = rows.end;
        let run =
            SplitRows { batch: Arc::clone(&head.rows), bytes: head.row_bytes * rows.len(), rows };
        if head.taken == head.rows.num_rows() {
            self.head = None;
        }
        Some(run)
    }

    pub(crate) fn null_time_error(
        &self,
        row: u64,
        context: &ScanContext,
    ) -> impl Future<Output = DataFusionError> + use<> {
        let ScanColumns { schema, watermark, .. } = context.columns.as_ref();
        let column =
            watermark.as_ref().map_or("", |(time, _)| schema.field(*time).name()).to_owned();
        let split = Arc::clone(&self.split);
        async move {
            let message = format!("{}: the event time `{column}` is NULL", split.locate(row).await);
            let help = format!(
                "every row needs an event time; to reject those with none, give the table \
                 'windrow.event-time.on-null' = 'reject', or declare the watermark on a computed \
                 column that has a fallback, such as COALESCE(`{column}`, …)"
            );
            exec_datafusion_err!("{message}")
                .with_diagnostic(Diagnostic::new_error(&message, None).with_help(help, None))
        }
    }
}
