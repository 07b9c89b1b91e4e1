//! A window function by itself: each row once for each of its windows, with that window's bounds.
//!
//! An aggregate over windows does not go through here unless it needs a row's window beside the
//! row, so this is the only place where a row is copied for each window.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{TryStreamExt, stream};

use super::late_copies;
use super::late_copies::NO_SLOT;
use super::slicing::{Slicer, Slicing};
use crate::state::take_all;
use crate::stream::{ArrivalColumn, step_properties};
use crate::time::{Bound, Slice, Watermark, WindowId};

#[derive(Debug, Clone)]
pub(crate) struct WindowAssignExec {
    input: Arc<dyn ExecutionPlan>,
    slicing: Slicing,
    /// The number of the input's columns before its system columns. The bounds go after them.
    query_columns: usize,
    /// Whether the arrival column's watermarks are replaced with the tags of [`late_copies`].
    tags_late_copies: bool,
    properties: Arc<PlanProperties>,
}

impl WindowAssignExec {
    /// `bounds` has a field for each of [`Bound::ALL`]. If `slicing` names an arrival column, a row
    /// gets no copy for a window that no longer takes rows.
    pub(crate) fn new(
        input: Arc<dyn ExecutionPlan>,
        slicing: Slicing,
        query_columns: usize,
        bounds: &[FieldRef],
        tags_late_copies: bool,
    ) -> Self {
        let mut fields = input.schema().fields().to_vec();
        fields.splice(query_columns..query_columns, bounds.iter().cloned());
        let partitions = input.output_partitioning().partition_count();
        let properties = step_properties(Arc::new(Schema::new(fields)), partitions);
        Self { input, slicing, query_columns, tags_late_copies, properties }
    }
}

/// The copies of one batch's rows, a limited number at a time.
struct Copies {
    plan: Arc<WindowAssignExec>,
    rows: RecordBatch,
    /// The number of rows in the batches before this one.
    earlier_rows: i64,
    /// For each row, the windows that it has yet to be copied for.
    remaining: Vec<Slice>,
    next_row: usize,
    batch_rows: usize,
}

impl Copies {
    fn new(
        plan: Arc<WindowAssignExec>,
        rows: RecordBatch,
        earlier_rows: i64,
        batch_rows: usize,
    ) -> Result<Self> {
        let (mut slicer, mut slots) = (Slicer::new(plan.slicing.clone()), Vec::new());
        slicer.assign(&rows, &mut slots)?;
        let slice_in = |slot| match slot {
            NO_SLOT => Slice { first: WindowId::MAX, last: WindowId::MIN },
            slot => slicer.slices()[slot as usize],
        };
        let remaining = slots.into_iter().map(slice_in).collect();
        Ok(Self { plan, rows, earlier_rows, remaining, next_row: 0, batch_rows })
    }

    fn batch(&self, rows: Vec<u32>, windows: &[WindowId]) -> Result<RecordBatch> {
        let schema: SchemaRef = self.plan.schema();
        let tags = self.plan.tags_late_copies.then(|| self.tags(&rows, windows)).transpose()?;
        let passed = &self.rows.columns()[..self.rows.num_columns() - usize::from(tags.is_some())];
        let is_each_row_once = rows.iter().copied().eq(0..self.rows.num_rows() as u32);
        let mut columns = if is_each_row_once { passed.to_vec() } else { take_all(passed, &rows)? };
        columns.extend(tags);
        for (bound, position) in Bound::ALL.into_iter().zip(self.plan.query_columns..) {
            let windows = windows.iter().map(|window| (*window, 1));
            let of = schema.field(position).data_type();
            columns.insert(position, self.plan.slicing.bounds(windows, bound, of));
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }

    fn tags(&self, rows: &[u32], windows: &[WindowId]) -> Result<ArrayRef> {
        let arrival_column @ ArrivalColumn { watermarks, origins } =
            ArrivalColumn::of(self.rows.column(self.rows.num_columns() - 1));
        if arrival_column.are_absent() {
            return Ok(ArrivalColumn::without_origins(
                Int64Array::new_null(rows.len()),
                &self.plan.slicing.monitor,
            ));
        }
        let tag = |(row, window): (&u32, &WindowId)| {
            watermarks.is_valid(*row as usize).then(|| {
                let watermark = Watermark(watermarks.value(*row as usize));
                let has_fired = *window < self.plan.slicing.first_open(watermark);
                late_copies::tag(self.earlier_rows + i64::from(*row), has_fired)
            })
        };
        let origins = take_all(std::slice::from_ref(origins), rows)?.remove(0);
        Ok(ArrivalColumn::column(rows.iter().zip(windows).map(tag).collect(), origins))
    }
}

impl Iterator for Copies {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut rows, mut windows) = (Vec::new(), Vec::new());
        while rows.len() < self.batch_rows
            && let Some(slice) = self.remaining.get_mut(self.next_row)
        {
            if slice.is_empty() {
                self.next_row += 1;
            } else {
                rows.push(self.next_row as u32);
                windows.push(slice.first);
                slice.first = slice.first.next();
            }
        }
        (!rows.is_empty()).then(|| self.batch(rows, &windows))
    }
}

impl DisplayAs for WindowAssignExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "WindowAssignExec: {}, time={}", self.slicing.windows, self.slicing.time.1)
    }
}

impl ExecutionPlan for WindowAssignExec {
    fn name(&self) -> &str {
        "WindowAssignExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (plan, batch_rows) = (Arc::new(self.clone()), context.session_config().batch_size());
        let mut rows_seen = 0;
        let copies = self.input.execute(partition, context)?.and_then(move |rows| {
            let earlier_rows = rows_seen;
            rows_seen += rows.num_rows() as i64;
            let copies = Copies::new(Arc::clone(&plan), rows, earlier_rows, batch_rows);
            std::future::ready(copies.map(stream::iter))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), copies.try_flatten())))
    }
}
