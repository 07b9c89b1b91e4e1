//! The leaf of a step's plan: it hands out the rows of the current chunk.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use parking_lot::Mutex;

use super::source_reader::{Chunk, SourcePlan};
use crate::source::SourceRecovery;
use crate::stream::{RowOrder, StreamLayout, step_properties};
use crate::time::{Watermark, WatermarkCell};

/// The [`SourcePlan`] of a table, shared by the plans that read it. The job takes it when it
/// starts.
pub(crate) type SharedSourcePlan = Arc<Mutex<Option<SourcePlan>>>;

/// Where the step loop puts a table's chunk, for one plan to take.
pub(crate) struct StepInput {
    pub(crate) source_plan: SharedSourcePlan,
    /// The positions, in a chunk's batches, of the columns that the plan reads.
    columns: Vec<usize>,
    /// The name and the [identity](crate::StreamTable::with_identity) of the table.
    pub(crate) name: String,
    pub(crate) identity: Option<String>,
    pub(crate) is_bounded: bool,
    /// Whether its rows are read from a table, and so can be read from the middle again.
    pub(crate) recovery: SourceRecovery,
    /// Whether an operator takes event time from it.
    pub(crate) is_timed: bool,
    /// The order that the plan needs, and whether each row comes with its watermark on arrival.
    pub(crate) order: RowOrder,
    pub(crate) is_exact: bool,
    pub(crate) has_watermark: bool,
    /// The chunk's batches, divided among the threads. Taken thread by thread, they are in order.
    batches_by_thread: Vec<Mutex<Vec<RecordBatch>>>,
    pub(crate) watermark: WatermarkCell,
    /// Once the table has ended, the latest event time that it had.
    pub(crate) latest_time: WatermarkCell,
    /// The watermarks of the tables that must end before this one is read.
    pub(crate) comes_after: Mutex<Vec<WatermarkCell>>,
}

impl StepInput {
    pub(crate) fn new(
        source_plan: SharedSourcePlan,
        columns: Vec<usize>,
        plan: &SourcePlan,
    ) -> Self {
        Self {
            source_plan,
            columns,
            name: plan.name.clone(),
            identity: None,
            is_bounded: plan.is_bounded,
            recovery: SourceRecovery::FromPosition,
            is_timed: false,
            order: RowOrder::Defined,
            is_exact: false,
            has_watermark: plan.columns.watermark.is_some(),
            batches_by_thread: (0..plan.settings.threads).map(|_| Mutex::default()).collect(),
            watermark: WatermarkCell::new(Watermark::START),
            latest_time: WatermarkCell::new(Watermark::START),
            comes_after: Mutex::default(),
        }
    }

    pub(crate) fn shares_reader(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source_plan, &other.source_plan)
    }

    pub(crate) fn put(&self, chunk: &Chunk) -> Result<()> {
        if self.batches_by_thread.iter().any(|thread| !thread.lock().is_empty()) {
            return internal_err!("a step left rows of its chunk unread");
        }
        let total: usize = chunk.batches.iter().map(RecordBatch::num_rows).sum();
        let mut before = 0;
        for batch in &chunk.batches {
            let middle = before + batch.num_rows() / 2;
            before += batch.num_rows();
            self.batches_by_thread[middle * self.batches_by_thread.len() / total]
                .lock()
                .push(batch.project(&self.columns)?);
        }
        self.watermark.set(chunk.watermark);
        Ok(())
    }
}

impl fmt::Debug for StepInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepInput").field("watermark", &self.watermark).finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) struct ChunkExec {
    pub(crate) input: Arc<StepInput>,
    pub(crate) layout: StreamLayout,
    description: String,
    properties: Arc<PlanProperties>,
}

impl ChunkExec {
    pub(crate) fn new(
        input: StepInput,
        schema: SchemaRef,
        layout: StreamLayout,
        description: String,
    ) -> Self {
        let properties = step_properties(schema, input.batches_by_thread.len());
        Self { input: Arc::new(input), layout, description, properties }
    }
}

impl DisplayAs for ChunkExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ChunkExec: {}", self.description)
    }
}

impl ExecutionPlan for ChunkExec {
    fn name(&self) -> &str {
        "ChunkExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, thread: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = std::mem::take(&mut *self.input.batches_by_thread[thread].lock());
        let batches = futures::stream::iter(batches.into_iter().map(Ok));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
