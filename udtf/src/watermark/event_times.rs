//! The event time of each row of a batch, and the watermark that the row proposes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;

use super::clock_skew::{ClockSkews, SkewHistory};
use crate::metrics::{Disorder, TimeSummary};
use crate::time::{Watermark, to_millis};

/// How a row proposes a watermark.
#[derive(Debug)]
pub(crate) enum WatermarkStrategy {
    /// Its event time less a constant.
    Delay { delay_ms: i64 },
    /// Any other expression, over the columns of the scan.
    Computed(Arc<dyn PhysicalExpr>),
    /// It proposes none, since the source gives the watermark.
    Source,
}

/// The event time of each row of a batch, and the watermark that it proposes.
pub(crate) struct EventTimes {
    pub(crate) times_ms: ScalarBuffer<i64>,
    /// Each row proposes its value here minus `delay_ms`. For a plain delay this shares the buffer
    /// of `times_ms`.
    proposals_ms: ScalarBuffer<i64>,
    delay_ms: i64,
    /// The first row with no event time.
    pub(crate) first_null: Option<usize>,
    pub(crate) summary: TimeSummary,
    highest: Watermark,
    /// Whether a row may be at or behind a watermark that an earlier row of the batch proposes.
    has_straggler: bool,
    pub(crate) skews: Option<ClockSkews>,
    /// The times of the rows that are trusted, and their summary, if some rows are not.
    trusted: Option<(Vec<i64>, TimeSummary)>,
}

impl EventTimes {
    pub(crate) fn new(
        rows: &RecordBatch,
        column: usize,
        proposal: &WatermarkStrategy,
    ) -> Result<Self> {
        let column = rows.column(column);
        let times_ms = to_millis(column)?;
        let (proposals_ms, delay_ms) = match proposal {
            WatermarkStrategy::Delay { delay_ms } => (times_ms.clone(), *delay_ms),
            WatermarkStrategy::Source => (vec![i64::MIN; times_ms.len()].into(), 0),
            WatermarkStrategy::Computed(expr) => {
                let marks = expr.evaluate(rows)?.into_array(rows.num_rows())?;
                // As in Flink, NULL leaves the watermark where it is.
                let marks = Int64Array::new(to_millis(&marks)?, marks.nulls().cloned());
                (marks.iter().map(|mark| mark.unwrap_or(i64::MIN)).collect(), 0)
            }
        };
        let summary = TimeSummary::of(&times_ms);
        let (mut highest_ms, mut has_straggler) = (summary.latest_ms, summary.worst_ms >= delay_ms);
        if let WatermarkStrategy::Computed(_) | WatermarkStrategy::Source = proposal {
            (highest_ms, has_straggler) = (i64::MIN, false);
            for (time_ms, proposal_ms) in times_ms.iter().zip(&proposals_ms) {
                has_straggler |= *time_ms <= highest_ms;
                highest_ms = highest_ms.max(*proposal_ms);
            }
        }
        let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
        let first_null = nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid));
        let highest = Watermark(highest_ms.saturating_sub(delay_ms));
        Ok(Self {
            times_ms,
            proposals_ms,
            delay_ms,
            first_null,
            summary,
            highest,
            has_straggler,
            skews: None,
            trusted: None,
        })
    }

    /// Sets aside the rows from a bad clock, and gives their positions. See
    /// [`ClockSkews::suspects`].
    pub(crate) fn distrust(&mut self, first: usize, history: SkewHistory) -> Vec<usize> {
        let Some(skews) = &self.skews else { return Vec::new() };
        let suspects = skews.suspects(&self.times_ms, first, history);
        if !suspects.is_empty() {
            self.trust_all_but(&suspects);
            if self.is_guarded() {
                self.withhold(&suspects);
            }
        }
        suspects
    }

    /// Sets aside `rows` that have no time. They are in ascending order.
    pub(crate) fn leave_out(&mut self, rows: &[usize]) {
        self.trust_all_but(rows);
        self.withhold(rows);
    }

    fn trust_all_but(&mut self, rows: &[usize]) {
        let mut next = rows.iter().peekable();
        let others = (0..self.times_ms.len()).filter(|row| next.next_if_eq(&row).is_none());
        let times_ms: Vec<_> = others.map(|row| self.times_ms[row]).collect();
        let summary = TimeSummary::of(&times_ms);
        self.trusted = Some((times_ms, summary));
    }

    /// Whether it has rows that may be kept from moving the watermark.
    pub(crate) fn is_guarded(&self) -> bool {
        self.skews.as_ref().is_some_and(|skews| skews.is_live)
    }

    /// The event time at which a row proposes `watermark`, as far as that can be told.
    pub(crate) fn time_of(&self, watermark: Watermark) -> Option<i64> {
        (watermark > Watermark::START).then(|| watermark.0.saturating_add(self.delay_ms))
    }

    fn trusted(&self) -> (&[i64], &TimeSummary) {
        self.trusted.as_ref().map_or((&self.times_ms, &self.summary), |(times, of)| (times, of))
    }

    /// Takes back the proposals of `rows`.
    fn withhold(&mut self, rows: &[usize]) {
        let mut proposals_ms = self.proposals_ms.to_vec();
        rows.iter().for_each(|row| proposals_ms[*row] = i64::MIN);
        let highest_ms = proposals_ms.iter().copied().fold(i64::MIN, i64::max);
        self.highest = Watermark(highest_ms.saturating_sub(self.delay_ms));
        self.proposals_ms = proposals_ms.into();
    }

    /// Takes back all proposals. The last row proposes `watermark` in their place.
    pub(crate) fn defer(&mut self, watermark: Watermark) {
        let mut proposals_ms = vec![i64::MIN; self.proposals_ms.len()];
        if let Some(last) = proposals_ms.last_mut() {
            *last = watermark.0;
        }
        (self.proposals_ms, self.delay_ms, self.has_straggler) = (proposals_ms.into(), 0, false);
        self.highest = watermark;
    }

    pub(crate) fn time_ms(&self, row: usize) -> i64 {
        self.times_ms[row]
    }

    /// The earliest and the latest time of the rows that are trusted, if there are any.
    pub(crate) fn span(&self) -> Option<(i64, i64)> {
        let (times_ms, summary) = self.trusted();
        (!times_ms.is_empty()).then_some((summary.earliest_ms, summary.latest_ms))
    }

    /// Adds the rows that are trusted to `disorder`, after a row at `latest_ms`. A stored split
    /// that lies wholly in the future has no such row, and its disorder is that of all its rows.
    pub(crate) fn measure(&self, disorder: &mut Disorder, latest_ms: Option<i64>) {
        let (times_ms, summary) = match self.trusted() {
            ([], _) if latest_ms.is_none() && !self.is_guarded() => {
                (&*self.times_ms, &self.summary)
            }
            trusted => trusted,
        };
        disorder.add(times_ms, summary, latest_ms.unwrap_or(i64::MIN));
    }

    /// The watermark on arrival of each row, if the first arrives at `watermark`.
    pub(crate) fn on_arrival(&self, mut watermark: Watermark) -> ScalarBuffer<i64> {
        let on_arrival = |row| {
            let on_arrival = watermark;
            watermark = watermark.max(self.proposal(row));
            on_arrival.0
        };
        (0..self.times_ms.len()).map(on_arrival).collect()
    }

    pub(crate) fn proposal(&self, row: usize) -> Watermark {
        Watermark(self.proposals_ms[row].saturating_sub(self.delay_ms))
    }

    /// The highest watermark that `rows` propose.
    pub(crate) fn highest(&self, rows: Range<usize>) -> Watermark {
        if rows.len() == self.times_ms.len() {
            return self.highest;
        }
        let highest_ms = self.proposals_ms[rows].iter().max();
        highest_ms.map_or(Watermark::START, |it| Watermark(it.saturating_sub(self.delay_ms)))
    }

    /// False if no row is at or behind its watermark, when the first arrives at `watermark`.
    pub(crate) fn may_be_behind(&self, watermark: Watermark) -> bool {
        self.has_straggler || self.summary.earliest_ms <= watermark.0
    }

    /// Which rows are at or behind their watermarks `on_arrival`.
    pub(crate) fn behind(&self, on_arrival: &[i64]) -> BooleanBuffer {
        BooleanBuffer::collect_bool(on_arrival.len(), |row| self.times_ms[row] <= on_arrival[row])
    }
}
