//! Running one task: its stage's plan in steps, over its own splits and packets.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;

use super::boundary::Routing;
use super::outline::Task;
use super::packet::PacketHeader;
use super::shuffle_read::{PageOrder, ShuffleInput};
use super::shuffle_write::{ShuffleWriteExec, pages};
use super::stages::Stages;
use crate::job::Query;
use crate::step::{SourceDriver, StepLoop, StepPlan};
use crate::stream::{RowOrder, Stream};
use crate::time::{Watermark, WatermarkCell};

/// What a task gives.
#[derive(Debug)]
pub enum TaskMessage {
    /// A packet, with the number of the output that it is for. The last stage's packets are for
    /// [`Stages::account`].
    Packet(usize, Vec<u8>),
    /// Rows of the query, which only the last stage gives.
    Rows(RecordBatch),
}

/// A task that has begun.
pub struct RunningTask {
    stages: Stages,
    /// `None` in the last stage, which is one step.
    steps: Option<TaskSteps>,
    /// The output of the current step. `None` after the last.
    output: Option<SendableRecordBatchStream>,
    ready: VecDeque<TaskMessage>,
}

struct TaskSteps {
    boundary: usize,
    steps: StepLoop,
    /// The watermark of the rows that it sends.
    watermark: WatermarkCell,
    inputs: Vec<Arc<ShuffleInput>>,
    /// The place in the order that the next page gets.
    page_order: PageOrder,
}

impl Stages {
    /// Begins a task of the [outline](Self::outline), once it has received all its packets.
    ///
    /// # Errors
    /// If a split that the task names is gone.
    pub fn start(self, task: &Task) -> Result<RunningTask> {
        RunningTask::new(self, task)
    }
}

impl RunningTask {
    fn new(stages: Stages, task: &Task) -> Result<Self> {
        let context = Arc::clone(&stages.query.context);
        let Some(part) = stages.layout.0.get(task.stage) else {
            return exec_err!("a task is of another query");
        };
        let Some(boundary) = stages.boundaries.get(task.stage) else {
            let output = Some(execute_stream(Arc::clone(stages.query.physical_plan()), context)?);
            return Ok(Self { stages, steps: None, output, ready: VecDeque::new() });
        };
        let pipeline = &boundary.sender.pipeline;
        for table in pipeline.tables() {
            let own = part.tables().zip(&task.partitions).find(|it| Arc::ptr_eq(it.0, &table));
            table.keep_partitions(own.map_or(&[], |(_, names)| names))?;
        }
        let partitioner = match &boundary.routing {
            Routing::ByKey(partitioner) => Some(Arc::clone(partitioner)),
            Routing::ToOneTask => None,
            Routing::ByCaller => stages.router.clone(),
        };
        let rows = boundary.sender.stream.clone();
        let plan = Arc::new(ShuffleWriteExec::new(rows.plan, partitioner, part.outputs));
        let (schema, watermark) = (plan.schema(), rows.watermark.clone());
        let (stream, pipeline) = (Stream { plan, ..rows }, Arc::clone(pipeline));
        let step_plan =
            StepPlan { stream, pipeline, schema: Arc::clone(&schema), order: RowOrder::Defined };
        let (floor, sender) = (Watermark::START, task.number);
        let steps = TaskSteps {
            boundary: task.stage,
            steps: StepLoop::new([(0, step_plan, context)])?,
            watermark,
            inputs: part
                .inputs()
                .map(|boundary| Arc::clone(&stages.boundaries[boundary].input))
                .collect(),
            page_order: PageOrder { floor, sender, serial: 0, arrivals: part.arrivals },
        };
        let nothing = datafusion::physical_plan::EmptyRecordBatchStream::new(schema);
        Ok(Self {
            stages,
            steps: Some(steps),
            output: Some(Box::pin(nothing)),
            ready: VecDeque::new(),
        })
    }

    /// The query that it is a part of.
    pub fn query(&self) -> &Query {
        &self.stages.query
    }

    /// What it gives next, or `None` at its end.
    ///
    /// # Errors
    /// If a table cannot be read, or a value cannot be computed.
    pub async fn next_message(&mut self) -> Result<Option<TaskMessage>> {
        // Accounts all go to output 0, and so reach the end once.
        if let Some(account) = self.stages.accounts.pop() {
            return Ok(Some(TaskMessage::Packet(0, account.read()?)));
        }
        while self.ready.is_empty()
            && let Some(output) = &mut self.output
        {
            match (output.try_next().await?, &mut self.steps) {
                (Some(rows), Some(steps)) => steps.post(&rows, &mut self.ready)?,
                (Some(rows), None) => self.ready.push_back(TaskMessage::Rows(rows)),
                (None, Some(steps)) => {
                    self.stages.monitor.begin_step();
                    self.output = steps.next_step().await?;
                }
                (None, None) => self.output = None,
            }
            let monitor = &self.stages.monitor;
            let progress =
                self.output.is_none().then(|| monitor.account_of_progress()).transpose()?;
            for account in monitor.account_of_dropped_rows()?.into_iter().chain(progress) {
                self.ready
                    .push_back(TaskMessage::Packet(0, PacketHeader::Account.before(&account)?));
            }
        }
        Ok(self.ready.pop_front())
    }
}

impl TaskSteps {
    /// Runs a step on the input whose watermark is lowest: a shuffle or a table.
    async fn next_step(&mut self) -> Result<Option<SendableRecordBatchStream>> {
        self.page_order.floor = self.page_order.floor.max(self.watermark.get());
        let tables = self.steps.tables.all.iter().map(SourceDriver::watermark).min();
        let input = self.inputs.iter().min_by_key(|input| input.watermark.get());
        match input.filter(|input| input.watermark.get() < tables.unwrap_or(Watermark::END)) {
            Some(input) => input.advance().and_then(|()| self.steps.run(0)).map(Some),
            None => {
                Ok(self.steps.next_step().await?.and_then(|mut it| it.pop()).map(|(_, rows)| rows))
            }
        }
    }

    fn post(&mut self, rows: &RecordBatch, to: &mut VecDeque<TaskMessage>) -> Result<()> {
        for (output, columns) in pages(rows) {
            let header =
                PacketHeader::Page { boundary: self.boundary, page_order: self.page_order };
            to.push_back(TaskMessage::Packet(output, header.before(columns)?));
            self.page_order.serial += 1;
        }
        Ok(())
    }
}
