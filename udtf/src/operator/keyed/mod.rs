//! What most stateful operators share: each key's rows, one at a time, in order of arrival.
//!
//! ```text
//!                    ┌─▶ shard ─┐
//!  rows ─▶ exchange ─┤          ├─▶ merge ─▶ rows
//!          by key    └─▶ shard ─┘
//! ```
//!
//! Shards run at once and know nothing of each other. Each labels its results with a [`Rank`] that
//! depends only on the input, and the merge follows the ranks. So the order of the results is the
//! same for any number of threads, and wherever a step ends.

mod exchange;
mod exec;
mod grain;
mod saved;
mod shards;
mod share;
mod spilled;
mod state;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

pub(crate) use self::exchange::Exchange;
pub(crate) use self::exec::KeyedExec;
pub(crate) use self::saved::{Restoring, Saving};
use crate::state::{ORDER_COLUMNS, unnamed};
use crate::step::{Held, LateRow, Marks};
use crate::time::{Watermark, event_times};

/// An operator that [`KeyedExec`] runs.
pub(crate) trait Keyed: Send + Sync + 'static {
    /// What plans call it.
    const NAME: &'static str;
    /// What a log says before the time of [`Shard::next_due_ms`].
    const WAITER: &'static str;
    /// Whether its results have the watermark of its input, and not [`Results::settled`].
    const KEEPS_WATERMARK: bool = false;

    fn shard(self: &Arc<Self>, exchange: &Exchange) -> Result<Box<dyn Shard>>;

    /// Set if a row can give so many results that it must take fewer rows at once.
    fn max_portion_rows(&self) -> Option<usize> {
        None
    }

    /// What it holds that is earlier than the watermark of its results.
    fn holds(&self) -> Option<Held> {
        None
    }
}

/// The state of some of the keys.
pub(crate) trait Shard: Send {
    /// Takes the next rows, which may be none, and then moves on to `moment`.
    fn advance(&mut self, arrivals: Arrivals, moment: Moment) -> Result<Results>;

    fn save(&mut self, saving: Saving) -> Result<()>;

    /// Takes its part of a checkpoint, before any row. It may be given several, with other keys.
    fn restore(&mut self, restoring: Restoring) -> Result<()>;

    /// The earliest time for which it holds something that waits for the watermark.
    fn next_due_ms(&self) -> Option<i64>;

    /// The earliest time among what its operator [holds](Keyed::holds).
    fn earliest_held_ms(&self) -> Option<i64> {
        None
    }

    /// An estimate, which takes no look at the keys.
    fn size_bytes(&self) -> usize;
}

/// A shard's rows, in order of arrival.
pub(crate) struct Arrivals {
    pub(super) rows: RecordBatch,
    pub(super) keys: Vec<ArrayRef>,
    /// Each row's place among all those that the operator has had.
    pub(super) numbers: ScalarBuffer<i64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Moment {
    /// [`Watermark::START`] while the step has more rows.
    pub(super) watermark: Watermark,
    /// The time that timers and TTL count in, which setting the clock does not change.
    pub(super) now_ms: i64,
}

pub(crate) struct Results {
    /// From [`ranked`].
    pub(super) rows: Option<RecordBatch>,
    /// No later result is due before this.
    pub(super) settled: Watermark,
}

/// The watermark at which a result is due, and two numbers that settle ties.
pub(super) type Rank = [i64; ORDER_COLUMNS];

/// A batch of `columns`, with the columns of their ranks after them.
pub(super) fn ranked(mut columns: Vec<ArrayRef>, ranks: &[Rank]) -> Result<RecordBatch> {
    let part = |at| Arc::new(Int64Array::from_iter_values(ranks.iter().map(|r: &Rank| r[at]))) as _;
    columns.extend((0..ORDER_COLUMNS).map(part));
    unnamed(columns)
}

/// Where an operator finds the time of a row, and its watermark on arrival.
#[derive(Debug, Clone)]
pub(crate) struct TimeColumn {
    pub(crate) position: usize,
    pub(crate) name: String,
    /// The position of the hidden column, if any row can be behind the watermark.
    pub(crate) marks: Option<usize>,
}

impl TimeColumn {
    pub(super) fn times(&self, rows: &RecordBatch) -> Result<ScalarBuffer<i64>> {
        event_times(rows.column(self.position), &self.name)
    }

    /// The watermark at which a row counts as arriving. Where its input tells none, that is the
    /// last one before its time.
    pub(super) fn turns<'a>(
        &self,
        rows: &'a RecordBatch,
        times_ms: &'a [i64],
    ) -> impl Fn(usize) -> Watermark + use<'a> {
        let marks = self.marks.map(|column| Marks::of(rows.column(column)).watermarks);
        move |row| match marks {
            Some(marks) if marks.is_valid(row) => Watermark(marks.value(row)),
            _ => Watermark(times_ms[row]).less(1),
        }
    }

    /// The watermark on arrival of each row. It may be [`Watermark::START`] for one that is on time.
    pub(super) fn marks_ms(&self, rows: &RecordBatch) -> ScalarBuffer<i64> {
        match self.marks.map(|column| Marks::of(rows.column(column)).watermarks) {
            Some(marks) if marks.null_count() == 0 => marks.values().clone(),
            Some(marks) if marks.null_count() < marks.len() => {
                marks.iter().map(|mark| mark.unwrap_or(Watermark::START.0)).collect()
            }
            _ => vec![Watermark::START.0; rows.num_rows()].into(),
        }
    }

    /// What is known of those of `rows` that are `late`.
    pub(super) fn late_rows(
        &self,
        rows: &RecordBatch,
        times_ms: &[i64],
        late: impl Iterator<Item = usize>,
    ) -> Vec<LateRow> {
        let marks = self.marks.map(|column| Marks::of(rows.column(column)));
        let unmarked = || LateRow { origin: Default::default(), times_ms: None };
        late.map(|row| marks.map_or_else(unmarked, |it| it.late_row(row, times_ms[row]))).collect()
    }

    /// [`Self::marks_ms`], by row.
    pub(super) fn marks(&self, rows: &RecordBatch) -> impl Fn(usize) -> Watermark + use<> {
        let marks_ms = self.marks_ms(rows);
        move |row| Watermark(marks_ms[row])
    }
}
