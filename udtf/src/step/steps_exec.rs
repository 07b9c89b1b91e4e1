//! The step loop, as an operator.
//!
//! Beneath a [`StepsExec`] the plan runs once for each chunk. Above it, DataFusion sees one
//! ordinary stream, so a sort, a limit or a join there runs once, over all the rows.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, SchedulingType, reset_plan_states,
};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::timing::batch;
use super::{Drivers, Pipeline, RowOrder, StepPlan};
use crate::time::{Watermark, WatermarkCell};

/// The batches that a thread may hold ready while the rows of the threads before it are taken.
const BATCHES_AHEAD: usize = 32;

/// The properties of an operator inside a step, where every input is bounded.
pub(crate) fn step_properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    Arc::new(properties(schema, partitions, Boundedness::Bounded))
}

fn properties(schema: SchemaRef, partitions: usize, boundedness: Boundedness) -> PlanProperties {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let equivalences = EquivalenceProperties::new(schema);
    PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, boundedness)
}

#[derive(Debug, Clone)]
pub(crate) struct StepsExec {
    step: Arc<dyn ExecutionPlan>,
    pipeline: Arc<Pipeline>,
    /// That of its rows.
    watermark: WatermarkCell,
    order: RowOrder,
    properties: Arc<PlanProperties>,
    /// The step is hidden from DataFusion's optimizer, which would repartition its rows.
    shows_step: bool,
}

impl StepsExec {
    /// Runs `plan`, and gives its leading columns as `schema`.
    pub(crate) fn new(plan: StepPlan, schema: SchemaRef, order: RowOrder) -> Self {
        let StepPlan { step, pipeline, watermark } = plan;
        let boundedness = match pipeline.is_bounded() {
            true => Boundedness::Bounded,
            false => Boundedness::Unbounded { requires_infinite_memory: false },
        };
        let properties =
            properties(schema, 1, boundedness).with_scheduling_type(SchedulingType::Cooperative);
        Self {
            step,
            pipeline,
            watermark,
            order,
            properties: Arc::new(properties),
            shows_step: false,
        }
    }

    pub(crate) fn stepper(&self, context: Arc<TaskContext>) -> Stepper {
        Stepper { plan: self.clone(), context, is_idle: Arc::new(AtomicBool::new(true)) }
    }
}

/// A running plan. Between two steps nothing is in flight but the reading ahead.
pub(crate) struct Stepper {
    plan: StepsExec,
    context: Arc<TaskContext>,
    /// Whether the last step ran to its end.
    is_idle: Arc<AtomicBool>,
}

impl Stepper {
    pub(crate) fn pipeline(&self) -> &Arc<Pipeline> {
        &self.plan.pipeline
    }

    pub(crate) fn watermark(&self) -> Watermark {
        self.plan.watermark.get()
    }

    pub(crate) fn check_idle(&self) -> Result<()> {
        match self.is_idle.load(Ordering::Acquire) {
            true => Ok(()),
            false => exec_err!("the step before this one failed, or was not read to its end"),
        }
    }

    /// Opens a step, which lasts until the rows of [`Self::run`] have been read.
    pub(crate) fn begin(&self) -> Result<()> {
        self.check_idle()?;
        self.is_idle.store(false, Ordering::Release);
        Ok(())
    }

    /// A step of a plan that has `drivers` to itself.
    async fn next_step(&self, drivers: &mut Drivers) -> Result<Option<SendableRecordBatchStream>> {
        if drivers.have_ended() {
            return self.check_idle().map(|()| None);
        }
        self.begin()?;
        drivers.ready().await?;
        drivers.advance().await?;
        self.run().map(Some)
    }

    /// Runs the plan on the chunk that its driver has put.
    pub(crate) fn run(&self) -> Result<SendableRecordBatchStream> {
        let step = reset_plan_states(Arc::clone(&self.plan.step))?;
        let mut rows = match self.plan.order {
            RowOrder::Defined => in_partition_order(&step, &self.context)?,
            RowOrder::Any => execute_stream(step, Arc::clone(&self.context))?,
        };
        let (schema, is_idle) = (self.plan.schema(), Arc::clone(&self.is_idle));
        let mut has_failed = false;
        let rows = stream::poll_fn(move |cx| {
            let next = std::task::ready!(rows.poll_next_unpin(cx));
            has_failed |= matches!(next, Some(Err(_)));
            is_idle.fetch_or(next.is_none() && !has_failed, Ordering::AcqRel);
            Poll::Ready(next.map(|rows| {
                rows.and_then(|rows| {
                    batch(
                        &schema,
                        rows.columns()[..schema.fields().len()].to_vec(),
                        rows.num_rows(),
                    )
                })
            }))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.plan.schema(), rows)))
    }
}

/// Runs all the partitions at once, and gives their rows one partition after another.
pub(crate) fn in_partition_order(
    step: &Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    if step.output_partitioning().partition_count() == 1 {
        return step.execute(0, Arc::clone(context));
    }
    let mut outputs = Vec::new();
    for partition in 0..step.output_partitioning().partition_count() {
        let mut rows = step.execute(partition, Arc::clone(context))?;
        let mut output = RecordBatchReceiverStream::builder(step.schema(), BATCHES_AHEAD);
        let sender = output.tx();
        output.spawn(async move {
            while let Some(batch) = rows.try_next().await? {
                if sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
        outputs.push(output.build());
    }
    Ok(Box::pin(RecordBatchStreamAdapter::new(step.schema(), stream::iter(outputs).flatten())))
}

/// An operator's output: the leading columns of `rows` as `schema`, in batches of the session's size.
pub(crate) fn in_batches(
    rows: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    schema: SchemaRef,
    context: &TaskContext,
) -> SendableRecordBatchStream {
    let (fields, batch_rows) = (Arc::clone(&schema), context.session_config().batch_size());
    let cut = move |rows: Result<RecordBatch>| {
        let rows = rows?;
        let count = rows.num_rows();
        let rows = batch(&fields, rows.columns()[..fields.fields().len()].to_vec(), count)?;
        let slice = move |at| Ok(rows.slice(at, batch_rows.min(count - at)));
        Result::<_>::Ok(stream::iter((0..count).step_by(batch_rows).map(slice)))
    };
    make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, rows.map(cut).try_flatten())))
}

impl DisplayAs for StepsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "StepsExec: order={:?}", self.order)
    }
}

impl ExecutionPlan for StepsExec {
    fn name(&self) -> &str {
        "StepsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        if self.shows_step { vec![&self.step] } else { Vec::new() }
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(step) = children.pop() else { return Ok(self) };
        Ok(Arc::new(Self { step, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let job = (self.stepper(context), Drivers::new(&[(0, Arc::clone(&self.pipeline))])?);
        let steps = stream::try_unfold(job, |(stepper, mut drivers)| async {
            let rows = stepper.next_step(&mut drivers).await?;
            Result::<_>::Ok(rows.map(|rows| (rows, (stepper, drivers))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), steps.try_flatten())))
    }
}

/// The last of the optimizer's rules: it lets EXPLAIN see inside the steps.
#[derive(Debug)]
pub(crate) struct RevealSteps;

impl PhysicalOptimizerRule for RevealSteps {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| {
            Ok(match plan.downcast_ref::<StepsExec>() {
                Some(steps) => {
                    Transformed::yes(Arc::new(StepsExec { shows_step: true, ..steps.clone() }) as _)
                }
                None => Transformed::no(plan),
            })
        })
        .data()
    }

    fn name(&self) -> &str {
        "reveal_steps"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
