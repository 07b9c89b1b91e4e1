//! Rejected rows: the checks on event times, and reporting each rejection exactly once.

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::compute::{filter, filter_record_batch};
use datafusion::common::Result;

use super::scan_columns::{ScanColumns, TimedBatch};
use super::split::Split;
use crate::metrics::{RecordWriter, Rejection};
use crate::time::{Interval, TableClock};

/// Which event times get a row rejected.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct EventTimeChecks {
    pub(crate) rejects_null: bool,
    /// How far a time may be ahead of the clock, or of when its row was written.
    pub(crate) max_lead_ms: Option<i64>,
}

impl EventTimeChecks {
    pub(crate) fn are_on(self) -> bool {
        self.rejects_null || self.max_lead_ms.is_some()
    }

    /// Why each row is rejected, if any is.
    fn reasons(
        self,
        timed: &TimedBatch,
        columns: &ScanColumns,
        of: &dyn Split,
    ) -> Option<Vec<Option<String>>> {
        let (times, (column, _)) = (timed.times.as_ref()?, columns.watermark.as_ref()?);
        if self.max_lead_ms.is_none() && times.first_null.is_none() {
            return None;
        }
        let (time, name) = (&columns.time, columns.schema.field(*column).name());
        // A file's own time, and not the clock, decides, so that a restart rejects the same rows.
        let now_ms = time.clock.now_ms().min(of.written_ms().unwrap_or(i64::MAX));
        let written_ms = timed.decoded.written_ms.as_ref();
        let reason = |row: usize| {
            if timed.decoded.rows.column(*column).is_null(row) {
                let is_needed = columns.needs_time(&timed.decoded, row);
                return is_needed.then(|| format!("the event time `{name}` is NULL"));
            }
            let present_ms = written_ms.map_or(now_ms, |written_ms| written_ms[row].min(now_ms));
            let lead =
                self.max_lead_ms.filter(|ms| is_ahead(times.time_ms(row), *ms, present_ms, time));
            lead.map(|ms| {
                format!("the event time `{name}` is over {} ahead of the clock", Interval(ms))
            })
        };
        let rows = 0..timed.decoded.rows.num_rows();
        rows.clone().any(|row| reason(row).is_some()).then(|| rows.map(reason).collect())
    }

    /// Moves the rows that fail the checks from the batch `timed` to its rejections.
    pub(crate) fn reject_invalid_times(
        self,
        timed: &mut TimedBatch,
        columns: &ScanColumns,
        of: &dyn Split,
        write: Option<RecordWriter>,
    ) -> Result<()> {
        let Some(reasons) = self.reasons(timed, columns, of) else { return Ok(()) };
        let is_kept = BooleanArray::from(Vec::from_iter(reasons.iter().map(Option::is_none)));
        let records = timed.records(&arrow::compute::not(&is_kept)?, write)?;
        let places: Vec<_> = (0..reasons.len()).map(|row| timed.place(row)).collect();
        let rejected = reasons.into_iter().zip(&places).filter_map(|(it, at)| Some((it?, *at)));
        let decoded = &mut timed.decoded;
        for (at, (reason, place)) in rejected.enumerate() {
            let record = records.as_ref().map_or("", |records| records.value(at));
            decoded.rejections.push(Rejection::new(place, reason, record.to_owned()));
        }

        decoded.places = Some(places.into());
        decoded.rows = filter_record_batch(&decoded.rows, &is_kept)?;
        if let Some(changes) = &mut decoded.changes {
            *changes = filter(changes, &is_kept)?.as_primitive().clone();
        }
        let numbers = [&mut decoded.places, &mut decoded.offsets, &mut decoded.written_ms];
        for numbers in numbers.into_iter().flatten() {
            let is_kept = is_kept.values().iter().chain([true]);
            *numbers = numbers.iter().zip(is_kept).filter(|it| it.1).map(|it| *it.0).collect();
        }
        timed.stored =
            timed.stored.take().map(|it| filter_record_batch(&it, &is_kept)).transpose()?;
        timed.times = columns.times(&timed.decoded)?;
        Ok(())
    }
}

fn is_ahead(time_ms: i64, max_lead_ms: i64, present_ms: i64, time: &TableClock) -> bool {
    time_ms > time.at(present_ms).saturating_add(max_lead_ms)
}

/// Identifies a rejection in its split: its place, and its number among the rejections at that
/// place.
pub(crate) type RejectionCount = (i64, u32);

/// The rejections of one split. After a restart its reader repeats some, which are skipped.
pub(crate) struct Rejections {
    pending: Vec<Rejection>,
    seen: RejectionCount,
    /// The last rejection that was handed to the monitor, in this run or an earlier one.
    pub(crate) taken: RejectionCount,
}

impl Rejections {
    pub(crate) const NONE: RejectionCount = (i64::MIN, 0);

    pub(crate) fn new() -> Self {
        Self { pending: Vec::new(), seen: Self::NONE, taken: Self::NONE }
    }

    pub(crate) fn add(&mut self, mut rejections: Vec<Rejection>) {
        rejections.sort_by_key(|rejection| rejection.place);
        for rejection in rejections {
            let earlier = if rejection.place == self.seen.0 { self.seen.1 } else { 0 };
            self.seen = (rejection.place, earlier + 1);
            self.pending.extend((self.seen > self.taken).then_some(rejection));
        }
    }

    pub(crate) fn are_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) fn take(&mut self) -> Vec<Rejection> {
        self.taken = self.taken.max(self.seen);
        std::mem::take(&mut self.pending)
    }
}
