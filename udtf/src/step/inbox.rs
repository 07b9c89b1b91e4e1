//! Where a task keeps the rows that other tasks have sent it, and takes them from step by step.
//!
//! Pages come in any order, and wait on disk. Each has a *floor*: its sender's watermark before the
//! step that made it. They are taken lowest floor first, so the lowest that is left is the watermark.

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

use super::{Marks, Pipeline, RowOrder, batch, step_properties};
use crate::state::{Budget, Disk, Page, Sorter, unnamed, unpack_columns};
use crate::time::{Watermark, WatermarkCell};

/// About what a step takes from the disk.
const STEP_BYTES: usize = 8 << 20;

/// The place of a page among all those of an inbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Postmark {
    pub(crate) floor: Watermark,
    /// The number of the task. Earlier tasks read earlier partitions.
    pub(crate) sender: usize,
    pub(crate) serial: u64,
    /// The position of the hidden column, if the rows of all senders are to be merged by it.
    pub(crate) marks: Option<usize>,
}

pub(crate) struct Inbox {
    /// That of the rows, unless they are in a form that only their taker knows.
    schema: Option<SchemaRef>,
    /// What is asked of the results of the operator that takes the rows.
    pub(crate) order: RowOrder,
    pub(crate) watermark: WatermarkCell,
    disk: Disk,
    contents: Mutex<Contents>,
}

struct Contents {
    pages: BTreeMap<Postmark, Page>,
    /// Rows that another sender's may still come before, and how many there have been.
    sorter: Sorter,
    sorted_rows: i64,
    budget: Budget,
    /// Those of the current step.
    rows: Vec<RecordBatch>,
}

impl Inbox {
    pub(crate) fn new(schema: Option<SchemaRef>, order: RowOrder, pipeline: &Pipeline) -> Self {
        let contents = Contents {
            pages: BTreeMap::new(),
            sorter: Sorter::default(),
            sorted_rows: 0,
            budget: pipeline.budget("InboxExec"),
            rows: Vec::new(),
        };
        let (watermark, disk) = (WatermarkCell::new(Watermark::START), pipeline.disk());
        Self { schema, order, watermark, disk, contents: Mutex::new(contents) }
    }

    /// `columns` are packed, and end with one that is no part of the rows.
    pub(crate) fn add(&self, postmark: Postmark, columns: &[u8]) -> Result<()> {
        let page = self.disk.write(columns)?;
        self.contents.lock().pages.insert(postmark, page);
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
            && let Some((postmark, page)) = contents.pages.pop_first()
        {
            size_bytes += page.size_bytes;
            let mut columns = unpack_columns(&page.read()?)?;
            match postmark.marks {
                None => in_order.push(unnamed(columns)?),
                Some(at) => {
                    columns.extend(ranks(postmark, &columns[at], &mut contents.sorted_rows));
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
        rows.into_iter().map(move |mut rows| match &schema {
            Some(schema) => {
                batch(schema, rows.columns()[..schema.fields().len()].to_vec(), rows.num_rows())
            }
            None => {
                rows.remove_column(rows.num_columns() - 1);
                Ok(rows)
            }
        })
    }
}

/// The order of arrival: by watermark on arrival, then by partition, then by place in it.
fn ranks(postmark: Postmark, marks: &ArrayRef, earlier_rows: &mut i64) -> [ArrayRef; 3] {
    let (marks, count) = (Marks::of(marks).watermarks, marks.len());
    let dues = marks.iter().map(|mark| mark.unwrap_or(postmark.floor.0).saturating_add(1));
    let first = std::mem::replace(earlier_rows, *earlier_rows + count as i64);
    [
        Arc::new(Int64Array::from_iter_values(dues)),
        Arc::new(Int64Array::from_value(postmark.sender as i64, count)),
        Arc::new(Int64Array::from_iter_values(first..*earlier_rows)),
    ]
}

/// The leaf that gives an inbox's rows.
pub(crate) struct InboxExec {
    pub(crate) inbox: Arc<Inbox>,
    /// Whether it is in no step, and gives all the rows at once.
    runs_once: bool,
    properties: Arc<PlanProperties>,
}

impl InboxExec {
    pub(crate) fn new(inbox: Arc<Inbox>, runs_once: bool) -> Self {
        let schema =
            inbox.schema.clone().unwrap_or_else(|| arrow::datatypes::Schema::empty().into());
        Self { inbox, runs_once, properties: step_properties(schema, 1) }
    }
}

impl fmt::Debug for InboxExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for InboxExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for InboxExec {
    fn name(&self) -> &str {
        "InboxExec"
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
        let inbox = Arc::clone(&self.inbox);
        let rows = if self.runs_once {
            let step = move || {
                (!inbox.has_ended()).then(|| inbox.advance().map(|()| stream::iter(inbox.take())))
            };
            stream::iter(std::iter::from_fn(step)).try_flatten().boxed()
        } else {
            stream::iter(inbox.take()).boxed()
        };
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}
