//! The top of a stage's plan: it turns rows into pages, each for one task of the next stage.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, NullArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{TryStreamExt, stream};

use crate::state::{own_bytes, pack_columns, take_all, unnamed};
use crate::stream::{Partitioner, step_properties};

/// A thread partitions its rows once it has so many, or the step ends.
const WRITTEN_ROWS: usize = 1 << 18;

/// About the largest page.
const PAGE_BYTES: usize = 1 << 20;

/// Partitions its input by hash, and packs it into pages. Each output row is a page: see [`pages`].
#[derive(Clone)]
pub(super) struct ShuffleWriteExec {
    input: Arc<dyn ExecutionPlan>,
    partitioner: Option<Partitioner>,
    outputs: usize,
    properties: Arc<PlanProperties>,
}

/// The output number and the packed columns of each page in a batch of a [`ShuffleWriteExec`].
pub(super) fn pages(rows: &RecordBatch) -> impl Iterator<Item = (usize, &[u8])> {
    let outputs = rows.column(0).as_primitive::<UInt64Type>().values().iter();
    outputs.map(|output| *output as usize).zip(rows.column(1).as_binary::<i64>().iter().flatten())
}

impl ShuffleWriteExec {
    pub(super) fn new(
        input: Arc<dyn ExecutionPlan>,
        partitioner: Option<Partitioner>,
        outputs: usize,
    ) -> Self {
        let fields = [("output", DataType::UInt64), ("page", DataType::LargeBinary)];
        let schema = Schema::new(fields.map(|(name, of)| Field::new(name, of, false)).to_vec());
        let threads = input.output_partitioning().partition_count();
        Self { properties: step_properties(Arc::new(schema), threads), input, partitioner, outputs }
    }

    fn write(&self, rows: Vec<RecordBatch>) -> Result<RecordBatch> {
        let mut parts_by_output = vec![Vec::new(); self.outputs];
        for rows in rows {
            let hashes =
                self.partitioner.as_ref().map_or(Ok(vec![0; rows.num_rows()]), |it| it(&rows))?;
            let mut columns = rows.into_parts().1;
            // Rows may have no columns, and a page must.
            columns.push(Arc::new(NullArray::new(hashes.len())));
            let mut rows_of = vec![Vec::new(); self.outputs];
            // Use the low bits of the hash, since a task assigns rows to its shards by the high
            // bits.
            (0..)
                .zip(hashes)
                .for_each(|(row, hash)| rows_of[hash as usize % self.outputs].push(row));
            for (parts, rows) in
                parts_by_output.iter_mut().zip(rows_of).filter(|it| !it.1.is_empty())
            {
                parts.push(unnamed(take_all(&columns, &rows)?)?);
            }
        }
        let (mut outputs, mut pages) = (Vec::new(), Vec::new());
        for (output, parts) in (0..).zip(parts_by_output).filter(|(_, parts)| !parts.is_empty()) {
            let rows = arrow::compute::concat_batches(parts[0].schema_ref(), &parts)?;
            let count = rows.num_rows();
            let each = count.div_ceil(own_bytes(rows.columns()).div_ceil(PAGE_BYTES).max(1));
            for start in (0..count).step_by(each) {
                outputs.push(output);
                pages
                    .push(pack_columns(rows.slice(start, each.min(count - start)).into_parts().1)?);
            }
        }
        let pages = Arc::new(LargeBinaryArray::from_iter_values(pages));
        Ok(RecordBatch::try_new(self.schema(), vec![Arc::new(UInt64Array::from(outputs)), pages])?)
    }
}

impl fmt::Debug for ShuffleWriteExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ShuffleWriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ShuffleWriteExec: outputs={}", self.outputs)
    }
}

impl ExecutionPlan for ShuffleWriteExec {
    fn name(&self) -> &str {
        "ShuffleWriteExec"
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
        thread: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let left = Some((self.clone(), self.input.execute(thread, context)?));
        let pages = stream::try_unfold(left, |left| async {
            let Some((plan, mut input)) = left else { return Result::<_>::Ok(None) };
            let (mut batches, mut rows) = (Vec::new(), 0);
            while rows < WRITTEN_ROWS
                && let Some(batch) = input.try_next().await?
            {
                rows += batch.num_rows();
                batches.push(batch);
            }
            Ok(Some((plan.write(batches)?, (rows >= WRITTEN_ROWS).then_some((plan, input)))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), pages)))
    }
}
