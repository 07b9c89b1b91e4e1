//! Where a task keeps the rows that other tasks have sent it, and takes them from step by step.
//!
//! Pages come in any order, and wait on disk. Each has a *floor*: its sender's watermark before the
//! step that made it. They are taken lowest floor first, so the lowest that is left is the
//! watermark.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::state::{Disk, MemoryBudget, Page, Sorter, unnamed, unpack_columns};
use crate::step::StepPlan;
use crate::stream::{ArrivalColumn, RowOrder, leading_columns, step_properties};
use crate::time::{Watermark, WatermarkCell};

/// About what a step takes from the disk.
const STEP_BYTES: usize = 8 << 20;

/// The place of a page among all those that one task receives across a boundary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PageOrder {
    pub(crate) floor: Watermark,
    /// The number of the task. Earlier tasks read earlier splits.
    pub(crate) sender: usize,
    pub(crate) serial: u64,
    /// The position of the arrival column, if the rows of all senders are to be merged by it.
    pub(crate) arrivals: Option<usize>,
}

pub(crate) struct ShuffleInput {
    schema: SchemaRef,
    /// What is asked of the results of the operator that takes the rows.
    pub(crate) order: RowOrder,
    pub(crate) watermark: WatermarkCell,
    disk: Disk,
    contents: Mutex<ShuffleBuffer>,
}

struct ShuffleBuffer {
    pages: BTreeMap<PageOrder, Page>,
    /// Rows that wait because an earlier row may still come from another sender, and a count of all
    /// the rows that were sorted.
    sorter: Sorter,
    sorted_rows: i64,
    budget: MemoryBudget,
    /// The rows of the current step.
    rows: Vec<RecordBatch>,
}

impl ShuffleInput {
    pub(crate) fn new(StepPlan { schema, order, pipeline, .. }: &StepPlan) -> Self {
        let contents = ShuffleBuffer {
            pages: BTreeMap::new(),
            sorter: Sorter::default(),
            sorted_rows: 0,
            budget: pipeline.budget("ShuffleReadExec"),
            rows: Vec::new(),
        };
        let (watermark, disk) = (WatermarkCell::new(Watermark::START), pipeline.disk());
        Self {
            schema: Arc::clone(schema),
            order: *order,
            watermark,
            disk,
            contents: Mutex::new(contents),
        }
    }

    /// Stores a page. `columns` are packed, and end with a filler column that the rows do not have.
    pub(crate) fn add(&self, page_order: PageOrder, columns: &[u8]) -> Result<()> {
        let page = self.disk.write(columns)?;
        self.contents.lock().pages.insert(page_order, page);
        Ok(())
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.watermark.get() == Watermark::END
    }

    /// Readies the rows of the next step. All pages must have been added.
    pub(crate) fn advance(&self) -> Result<()> {
        let contents = &mut *self.contents.lock();
        let (mut in_order, mut unsorted, mut size_bytes) = (Vec::new(), Vec::new(), 0);
        while size_bytes < STEP_BYTES
            && let Some((page_order, page)) = contents.pages.pop_first()
        {
            size_bytes += page.size_bytes;
            let mut columns = unpack_columns(&page.read()?)?;
            match page_order.arrivals {
                None => in_order.push(unnamed(columns)?),
                Some(at) => {
                    columns.extend(ranks(page_order, &columns[at], &mut contents.sorted_rows));
                    unsorted.push(unnamed(columns)?);
                }
            }
        }
        let watermark = contents.pages.keys().next().map_or(Watermark::END, |next| next.floor);
        in_order.extend(contents.sorter.advance(unsorted, watermark)?);
        contents.budget.require(contents.sorter.size_bytes())?;
        contents.rows = in_order;
        self.watermark.set(watermark);
        Ok(())
    }

    fn take(&self) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let (rows, schema) = (std::mem::take(&mut self.contents.lock().rows), self.schema.clone());
        rows.into_iter().map(move |rows| leading_columns(&rows, &schema))
    }
}

/// The order of arrival: by watermark on arrival, then by split, then by place in it.
fn ranks(page_order: PageOrder, arrivals: &ArrayRef, earlier_rows: &mut i64) -> [ArrayRef; 3] {
    let (arrivals, count) = (ArrivalColumn::of(arrivals).watermarks, arrivals.len());
    let dues = arrivals.iter().map(|mark| mark.unwrap_or(page_order.floor.0).saturating_add(1));
    let first = std::mem::replace(earlier_rows, *earlier_rows + count as i64);
    [
        Arc::new(Int64Array::from_iter_values(dues)),
        Arc::new(Int64Array::from_value(page_order.sender as i64, count)),
        Arc::new(Int64Array::from_iter_values(first..*earlier_rows)),
    ]
}

/// The leaf that gives the rows of a [`ShuffleInput`].
pub(crate) struct ShuffleReadExec {
    pub(crate) input: Arc<ShuffleInput>,
    /// Whether it is in no step, and gives all the rows at once.
    runs_once: bool,
    properties: Arc<PlanProperties>,
}

impl ShuffleReadExec {
    pub(crate) fn new(input: Arc<ShuffleInput>, runs_once: bool) -> Self {
        let schema = Arc::clone(&input.schema);
        Self { input, runs_once, properties: step_properties(schema, 1) }
    }
}

impl fmt::Debug for ShuffleReadExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for ShuffleReadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ShuffleReadExec {
    fn name(&self) -> &str {
        "ShuffleReadExec"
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

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = Arc::clone(&self.input);
        let rows = if self.runs_once {
            let step = move || {
                (!input.has_ended()).then(|| input.advance().map(|()| stream::iter(input.take())))
            };
            stream::iter(std::iter::from_fn(step)).try_flatten().boxed()
        } else {
            stream::iter(input.take()).boxed()
        };
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}
