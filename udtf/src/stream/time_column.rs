//! Reading the time of each row, and its watermark on arrival.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use datafusion::common::Result;

use super::arrival::ArrivalColumn;
use crate::metrics::{LateRow, Monitor, RowOrigin};
use crate::time::{Watermark, event_times, to_millis};

/// Where an operator finds the time of a row, and its watermark on arrival.
#[derive(Debug, Clone)]
pub(crate) struct TimeColumn {
    pub(crate) position: usize,
    pub(crate) name: String,
    /// The position of the [`ArrivalColumn`], if any row can be behind the watermark.
    pub(crate) arrivals: Option<usize>,
}

impl TimeColumn {
    pub(crate) fn times(&self, rows: &RecordBatch) -> Result<ScalarBuffer<i64>> {
        event_times(rows.column(self.position), &self.name)
    }

    /// As [`Self::times`], with [`Watermark::START`] for a row that has no time.
    pub(crate) fn times_or_start(&self, rows: &RecordBatch) -> Result<ScalarBuffer<i64>> {
        let column = rows.column(self.position);
        match column.null_count() {
            0 => self.times(rows),
            _ => Ok(or_start(&Int64Array::new(to_millis(column)?, column.nulls().cloned()))),
        }
    }

    /// A function from a row to its watermark on arrival. A row that carries none counts as
    /// arriving one millisecond before its own time.
    pub(crate) fn arrivals_or_times<'a>(
        &self,
        rows: &'a RecordBatch,
        times_ms: &'a [i64],
    ) -> impl Fn(usize) -> Watermark + use<'a> {
        let arrivals =
            self.arrivals.map(|column| ArrivalColumn::of(rows.column(column)).watermarks);
        move |row| match arrivals {
            Some(arrivals) if arrivals.is_valid(row) => Watermark(arrivals.value(row)),
            _ => Watermark(times_ms[row]).less(1),
        }
    }

    /// The watermark on arrival of each row. It may be [`Watermark::START`] for one that is on
    /// time.
    pub(crate) fn arrivals_ms(&self, rows: &RecordBatch) -> ScalarBuffer<i64> {
        match self.arrivals {
            Some(column) => or_start(ArrivalColumn::of(rows.column(column)).watermarks),
            None => vec![Watermark::START.0; rows.num_rows()].into(),
        }
    }

    /// The column that says where each row came from, if it is behind its watermark.
    pub(crate) fn origins(&self, rows: &RecordBatch, monitor: &Monitor) -> ArrayRef {
        match self.arrivals {
            Some(column) => Arc::clone(ArrivalColumn::of(rows.column(column)).origins),
            None => RowOrigin::none(monitor.record_writer(), rows.num_rows()),
        }
    }

    /// The arrival column of `rows`, with a watermark for every row. An operator that retracts an
    /// older row gives the retraction the arrival of the row that caused it.
    pub(crate) fn exact_arrivals(&self, rows: &RecordBatch, monitor: &Monitor) -> Result<ArrayRef> {
        let times_ms = self.times(rows)?;
        let arrival_of = self.arrivals_or_times(rows, &times_ms);
        let watermarks =
            Int64Array::from_iter_values((0..rows.num_rows()).map(|row| arrival_of(row).0));
        Ok(ArrivalColumn::column(watermarks, self.origins(rows, monitor)))
    }

    /// The origin, time and watermark of each row in `late`, for the monitor.
    pub(crate) fn late_rows(
        &self,
        rows: &RecordBatch,
        times_ms: &[i64],
        late: impl Iterator<Item = usize>,
    ) -> Vec<LateRow> {
        let arrivals = self.arrivals.map(|column| ArrivalColumn::of(rows.column(column)));
        let unmarked = || LateRow { origin: Default::default(), times_ms: None };
        late.map(|row| arrivals.map_or_else(unmarked, |it| it.late_row(row, times_ms[row])))
            .collect()
    }

    /// Where a row came from, if it is behind its watermark.
    pub(crate) fn origin(&self, rows: &RecordBatch, row: usize) -> RowOrigin {
        let arrivals = self.arrivals.map(|column| ArrivalColumn::of(rows.column(column)));
        arrivals.map(|it| RowOrigin::at(it.origins, row)).unwrap_or_default()
    }
}

/// `watermarks` with [`Watermark::START`] in place of NULL.
fn or_start(watermarks: &Int64Array) -> ScalarBuffer<i64> {
    match watermarks.null_count() {
        0 => watermarks.values().clone(),
        nulls if nulls == watermarks.len() => vec![Watermark::START.0; nulls].into(),
        _ => watermarks.iter().map(|it| it.unwrap_or(Watermark::START.0)).collect(),
    }
}
