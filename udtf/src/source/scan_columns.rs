//! The work on a batch that needs nothing from the batches before it, and so runs on all cores:
//! computed columns, the watermark expression, and a summary of the event times.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;

use super::split::DecodedBatch;
use crate::metrics::RecordWriter;
use crate::stream::{Change, ChangelogMode, batch};
use crate::time::TableClock;
use crate::watermark::{EventTimes, SkewGuard, WatermarkStrategy};

/// Turns a source's batches into a table's.
#[derive(Debug)]
pub(crate) struct ScanColumns {
    /// The columns that the query reads, and after them those that only the watermark does.
    pub(crate) schema: SchemaRef,
    pub(crate) exprs: Vec<Arc<dyn PhysicalExpr>>,
    /// The position of the event time, and the watermark that is declared on it.
    pub(crate) watermark: Option<(usize, WatermarkStrategy)>,
    pub(crate) time: TableClock,
    pub(crate) guard: SkewGuard,
    /// Whether the source's own batch is kept too, so that a dropped row can be recorded as stored.
    pub(crate) keeps_stored: bool,
    pub(crate) changelog_mode: ChangelogMode,
}

impl ScanColumns {
    pub(crate) fn apply(&self, mut decoded: DecodedBatch) -> Result<TimedBatch> {
        let (rows, stored) =
            (decoded.rows.num_rows(), self.keeps_stored.then(|| decoded.rows.clone()));
        let columns = self.exprs.iter().map(|expr| expr.evaluate(&decoded.rows)?.into_array(rows));
        decoded.rows = batch(&self.schema, columns.collect::<Result<_>>()?, rows)?;
        Ok(TimedBatch { times: self.times(&decoded)?, decoded, stored, earlier_rows: 0 })
    }

    pub(crate) fn times(&self, decoded: &DecodedBatch) -> Result<Option<EventTimes>> {
        let Some((column, proposal)) = &self.watermark else { return Ok(None) };
        let mut times = EventTimes::new(&decoded.rows, *column, proposal)?;
        if times.first_null.is_some() {
            let nulls = (0..decoded.rows.num_rows())
                .filter(|row| decoded.rows.column(*column).is_null(*row));
            let (untimed, others): (Vec<_>, Vec<_>) =
                nulls.partition(|row| !self.needs_time(decoded, *row));
            times.leave_out(&untimed);
            times.first_null = others.first().copied();
        }
        let all = (times.times_ms.as_ref(), times.summary.latest_ms);
        times.skews = self.guard.skews(all, decoded.written_ms.as_deref(), &self.time);
        Ok(Some(times))
    }

    /// Whether `row` must have an event time. Among upserts, a delete may have only its key.
    pub(crate) fn needs_time(&self, decoded: &DecodedBatch, row: usize) -> bool {
        self.changelog_mode != ChangelogMode::Upsert
            || !Change::at(decoded.changes.as_ref(), row).is_retraction()
    }
}

/// A batch in [`ScanColumns::schema`], with its event times if the table has a watermark.
pub(crate) struct TimedBatch {
    pub(crate) decoded: DecodedBatch,
    pub(crate) times: Option<EventTimes>,
    /// The rows as the source gave them, if [`ScanColumns::keeps_stored`].
    pub(crate) stored: Option<RecordBatch>,
    /// How many rows the split gave before it. Its cursor fills that in.
    pub(crate) earlier_rows: u64,
}

impl TimedBatch {
    /// See [`DecodedBatch::places`].
    pub(crate) fn place(&self, row: usize) -> i64 {
        let known = self.decoded.places.as_ref().or(self.decoded.offsets.as_ref());
        known.map_or(self.earlier_rows as i64 + row as i64 + 1, |places| places[row])
    }

    /// The text of each of the `wanted` rows, if the job keeps such rows.
    pub(crate) fn records(
        &self,
        wanted: &BooleanArray,
        write: Option<RecordWriter>,
    ) -> Result<Option<StringArray>> {
        let both = self.stored.as_ref().zip(write);
        both.map(|(stored, write)| write(&filter_record_batch(stored, wanted)?)).transpose()
    }
}
