//! Running one task: its stage's plan in steps, over its own partitions and packets.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;

use super::deal::{DealExec, Routing, pages};
use super::{Header, Stages, Task};
use crate::job::Query;
use crate::step::{Drivers, Inbox, Postmark, RowOrder, StepPlan, Stepper, StepsExec};
use crate::time::Watermark;

/// What a task gives.
#[derive(Debug)]
pub enum Shipment {
    /// A packet for a share of the next stage. Those of the last are for [`Stages::account`].
    Packet(usize, Vec<u8>),
    /// Rows of the query, which only the last stage gives.
    Rows(RecordBatch),
}

/// A task that has begun.
pub struct RunningTask {
    stages: Stages,
    /// `None` in the last stage, which is one step.
    steps: Option<Steps>,
    /// The output of the current step. `None` after the last.
    output: Option<SendableRecordBatchStream>,
    ready: VecDeque<Shipment>,
}

struct Steps {
    cut: usize,
    stepper: Stepper,
    tables: Drivers,
    inboxes: Vec<Arc<Inbox>>,
    /// That of the next page.
    postmark: Postmark,
}

impl RunningTask {
    pub(super) fn new(stages: Stages, task: &Task) -> Result<Self> {
        let context = Arc::clone(&stages.query.context);
        let Some(part) = stages.layout.0.get(task.stage) else {
            return exec_err!("a task is of another query");
        };
        let Some(cut) = stages.cuts.get(task.stage) else {
            let output = Some(execute_stream(Arc::clone(stages.query.physical_plan()), context)?);
            return Ok(Self { stages, steps: None, output, ready: VecDeque::new() });
        };
        let pipeline = &cut.rows.pipeline;
        for table in pipeline.tables() {
            let own = part.tables().zip(&task.partitions).find(|it| Arc::ptr_eq(it.0, &table));
            table.keep_partitions(own.map_or(&[], |(_, names)| names))?;
        }
        let dealer = cut.dealer.clone().unwrap_or_else(|| Arc::new(Routing(stages.router.clone())));
        let step = Arc::new(DealExec::new(Arc::clone(&cut.rows.step), dealer, part.shares));
        let (schema, plan) = (step.schema(), StepPlan { step, ..cut.rows.clone() });
        let (floor, sender) = (Watermark::START, task.number);
        let steps = Steps {
            cut: task.stage,
            stepper: StepsExec::new(plan, schema.clone(), RowOrder::Defined).stepper(context),
            tables: Drivers::new(&[(0, Arc::clone(pipeline))])?,
            inboxes: part.inputs().map(|cut| Arc::clone(&stages.cuts[cut].inbox)).collect(),
            postmark: Postmark { floor, sender, serial: 0, marks: part.marks },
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
    pub async fn next_shipment(&mut self) -> Result<Option<Shipment>> {
        // Accounts go to one share, and so reach the end once.
        if let Some(account) = self.stages.accounts.pop() {
            return Ok(Some(Shipment::Packet(0, account.read()?)));
        }
        while self.ready.is_empty()
            && let Some(output) = &mut self.output
        {
            match (output.try_next().await?, &mut self.steps) {
                (Some(rows), Some(steps)) => steps.post(&rows, &mut self.ready)?,
                (Some(rows), None) => self.ready.push_back(Shipment::Rows(rows)),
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
                self.ready.push_back(Shipment::Packet(0, Header::Account.before(&account)?));
            }
        }
        Ok(self.ready.pop_front())
    }
}

impl Steps {
    /// Reads on where the watermark is lowest.
    async fn next_step(&mut self) -> Result<Option<SendableRecordBatchStream>> {
        self.postmark.floor = self.postmark.floor.max(self.stepper.watermark());
        let tables = self.tables.watermark();
        let inbox = self.inboxes.iter().min_by_key(|inbox| inbox.watermark.get());
        let inbox = inbox.filter(|inbox| inbox.watermark.get() < tables);
        if inbox.is_none() && self.tables.have_ended() {
            return Ok(None);
        }
        self.stepper.begin()?;
        match inbox {
            Some(inbox) => inbox.advance()?,
            None => {
                self.tables.ready().await?;
                self.tables.advance().await?;
            }
        }
        self.stepper.run().map(Some)
    }

    fn post(&mut self, rows: &RecordBatch, to: &mut VecDeque<Shipment>) -> Result<()> {
        for (share, columns) in pages(rows) {
            let header = Header::Page { cut: self.cut, postmark: self.postmark };
            to.push_back(Shipment::Packet(share, header.before(columns)?));
            self.postmark.serial += 1;
        }
        Ok(())
    }
}
