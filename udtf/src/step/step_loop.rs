//! The step loop: take a chunk of one table, and run every plan that reads it to its end.
//!
//! A query in a plain DataFusion session, a job and a task of a cluster all run in this loop.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};

use super::drivers::SourceDrivers;
use super::pipeline::Pipeline;
use crate::stream::{RowOrder, Stream, in_any_order, in_partition_order, leading_columns};

/// One plan that runs in steps.
#[derive(Debug, Clone)]
pub(crate) struct StepPlan {
    pub(crate) stream: Stream,
    pub(crate) pipeline: Arc<Pipeline>,
    /// The schema of the results: the leading columns of `stream`.
    pub(crate) schema: SchemaRef,
    pub(crate) order: RowOrder,
}

impl StepPlan {
    /// Runs the plan on the chunks that its tables hold. `is_idle` is set once all has gone well.
    fn run(
        &self,
        context: &Arc<TaskContext>,
        is_idle: Arc<AtomicBool>,
    ) -> Result<SendableRecordBatchStream> {
        let (plan, schema) =
            (reset_plan_states(Arc::clone(&self.stream.plan))?, Arc::clone(&self.schema));
        // The changes of one row must stay in their order.
        let mut rows = match self.order == RowOrder::Any && !self.stream.layout.has_kinds {
            true => in_any_order(&plan, context)?,
            false => in_partition_order(&plan, context, Ok)?,
        };
        let mut has_failed = false;
        let rows = stream::poll_fn(move |cx| {
            let next = std::task::ready!(rows.poll_next_unpin(cx));
            has_failed |= matches!(next, Some(Err(_)));
            is_idle.fetch_or(next.is_none() && !has_failed, Ordering::AcqRel);
            Poll::Ready(next.map(|rows| leading_columns(&rows?, &schema)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows)))
    }
}

/// The rows that a step gives for each plan that it has run, with that plan's number.
pub(crate) type StepOutputs = Vec<(usize, SendableRecordBatchStream)>;

struct RunningPlan {
    step_plan: StepPlan,
    context: Arc<TaskContext>,
    /// Whether its last step ran to its end.
    is_idle: Arc<AtomicBool>,
}

/// Runs some plans, step by step. Between two steps nothing is in flight but the decoding ahead.
pub(crate) struct StepLoop {
    /// The plans, by the numbers that the caller gave them.
    plans: BTreeMap<usize, RunningPlan>,
    pub(crate) tables: SourceDrivers,
}

impl StepLoop {
    pub(crate) fn new(
        plans: impl IntoIterator<Item = (usize, StepPlan, Arc<TaskContext>)>,
    ) -> Result<Self> {
        let running = |(number, step_plan, context)| {
            (number, RunningPlan { step_plan, context, is_idle: Arc::new(AtomicBool::new(true)) })
        };
        let plans = BTreeMap::from_iter(plans.into_iter().map(running));
        let pipelines = plans.iter().map(|(at, plan)| (*at, Arc::clone(&plan.step_plan.pipeline)));
        Ok(Self { tables: SourceDrivers::new(&Vec::from_iter(pipelines))?, plans })
    }

    pub(crate) fn check_idle(&self) -> Result<()> {
        match self.plans.values().all(|plan| plan.is_idle.load(Ordering::Acquire)) {
            true => Ok(()),
            false => exec_err!("the step before this one failed, or was not read to its end"),
        }
    }

    /// Runs the next step, whose rows must all be read. `None` follows the last.
    pub(crate) async fn next_step(&mut self) -> Result<Option<StepOutputs>> {
        self.check_idle()?;
        if self.tables.have_ended() {
            return Ok(None);
        }
        self.tables.ready().await?;
        let readers = self.tables.next_readers();
        // A step that fails or is cancelled while it takes its chunk has lost rows.
        readers
            .iter()
            .for_each(|number| self.plans[number].is_idle.store(false, Ordering::Release));
        self.tables.advance().await?;
        readers
            .into_iter()
            .map(|number| Ok((number, self.run(number)?)))
            .collect::<Result<_>>()
            .map(Some)
    }

    /// Runs one plan on the rows that its leaves hold.
    pub(crate) fn run(&self, number: usize) -> Result<SendableRecordBatchStream> {
        let RunningPlan { step_plan, context, is_idle } = &self.plans[&number];
        is_idle.store(false, Ordering::Release);
        step_plan.run(context, Arc::clone(is_idle))
    }
}
