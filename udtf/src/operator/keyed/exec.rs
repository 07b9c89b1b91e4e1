//! A keyed operator in DataFusion's plan.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use super::exchange::{KeySelector, RoutedBatch};
use super::factory::ShardFactory;
use super::merge::ResultSender;
use super::operator::{ColumnNames, KeyedOperator, OperatorTime};
use super::state::{KeyedState, SharedKeyedState};
use crate::state::StateSignature;
use crate::step::{NodeState, Pipeline, StateNode};
use crate::stream::{
    Batches, RowOrder, Stream, StreamLayout, in_partition_order, leading_columns, slices,
    step_properties,
};
use crate::time::{Watermark, WatermarkCell};

/// The most rows and bytes that an operator takes at once. A step has more only after an operator
/// that multiplies rows, or releases many at once.
const MAX_PORTION_ROWS: usize = 1 << 20;
const MAX_PORTION_BYTES: usize = 128 << 20;

/// All that the planner knows of a keyed operator.
pub(crate) struct KeyedPlan {
    pub(crate) operator: Arc<dyn KeyedOperator>,
    /// What EXPLAIN shows after its name.
    pub(crate) description: String,
    pub(crate) signature: StateSignature,
    pub(crate) names: ColumnNames,
    /// The keys of all inputs have the same types.
    pub(crate) inputs: Vec<(Stream, Arc<KeySelector>)>,
    /// The schema of the results, with their system columns.
    pub(crate) schema: SchemaRef,
    pub(crate) layout: StreamLayout,
    pub(crate) order: RowOrder,
    /// Whether a job may go on without its saved state, or with state that it no longer needs.
    pub(crate) is_optional: bool,
}

#[derive(Clone)]
pub(crate) struct KeyedExec {
    factory: Arc<ShardFactory>,
    description: String,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// The lowest watermark of the inputs.
    watermark: WatermarkCell,
    pipeline: Arc<Pipeline>,
    state: Arc<SharedKeyedState>,
    /// The results of the current step, of which each output partition takes the next batch.
    results: Arc<OnceLock<Mutex<Batches>>>,
    properties: Arc<PlanProperties>,
}

impl KeyedExec {
    /// Adds the operator to `pipeline`, and gives its results.
    pub(crate) fn plan(plan: KeyedPlan, pipeline: &Arc<Pipeline>) -> Result<Stream> {
        let KeyedPlan { operator, description, signature, names, schema, layout, order, .. } = plan;
        let (inputs, selectors): (Vec<_>, Vec<_>) = plan.inputs.into_iter().unzip();
        let factory = Arc::new(ShardFactory::new(operator, selectors, &names));
        let state = KeyedState::new(Arc::clone(&factory), order, pipeline)?;
        let (watermark, state) = (state.watermark.clone(), Arc::new(SharedKeyedState::new(state)));
        let node = pipeline.add_node(StateNode {
            kind: factory.operator.name(),
            signature,
            inputs: inputs.iter().flat_map(|input| input.lineage.clone()).collect(),
            is_optional: plan.is_optional,
            state: NodeState::Operator(Arc::clone(&state) as _),
        });
        // The changes of one key must stay in their order. Any other rows may go to any thread.
        let is_shared = order == RowOrder::Any && !layout.has_kinds;
        let exec = Self {
            factory,
            description,
            watermark: WatermarkCell::lowest(inputs.iter().map(|input| input.watermark.clone())),
            inputs: inputs.into_iter().map(|input| input.plan).collect(),
            pipeline: Arc::clone(pipeline),
            state,
            results: Arc::default(),
            properties: step_properties(schema, if is_shared { pipeline.threads() } else { 1 }),
        };
        Ok(Stream { plan: Arc::new(exec), layout, watermark, lineage: vec![node] })
    }

    /// Takes all the rows of a step, a portion at a time, and sends their results.
    async fn run_step(self, context: Arc<TaskContext>, sender: ResultSender) -> Result<()> {
        let mut state = self.state.state.lock().await;
        let shards_bytes = state.shards_bytes();
        let max_rows = self.factory.operator.max_portion_rows().unwrap_or(MAX_PORTION_ROWS);
        let inputs = (0..self.inputs.len())
            .map(|at| self.routed(at, state.shard_count(), max_rows, &context));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let time = |watermark| OperatorTime { watermark, now_ms: self.pipeline.timer_ms() };
        let no_rows = || Vec::from_iter(self.inputs.iter().map(|_| Vec::new()));
        let (mut portion, mut rows, mut size_bytes, mut step_rows) = (no_rows(), 0, 0, 0);
        for (input, mut batches) in inputs.into_iter().enumerate() {
            while let Some(batch) = batches.try_next().await? {
                if rows >= max_rows || size_bytes >= MAX_PORTION_BYTES {
                    let full = std::mem::replace(&mut portion, no_rows());
                    state
                        .advance(full, (time(Watermark::START), false), &self.pipeline, &sender)
                        .await?;
                    (rows, size_bytes) = (0, 0);
                }
                (rows, size_bytes) = (rows + batch.hashes.len(), size_bytes + batch.size_bytes);
                step_rows += batch.hashes.len();
                portion[input].push(batch);
            }
        }
        state.advance(portion, (time(self.watermark.get()), true), &self.pipeline, &sender).await?;
        state.end_step(step_rows, shards_bytes)?;
        self.state.note_open_windows(&state);
        Ok(())
    }

    /// The rows of an input in order of arrival, routed on the threads that make them.
    fn routed(
        &self,
        input: usize,
        shards: usize,
        max_rows: usize,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RoutedBatch>>> {
        let selector = Arc::clone(&self.factory.selectors[input]);
        let route = move |rows: RecordBatch| {
            let routed = slices(rows, max_rows).map(|rows| selector.route(&rows, shards));
            Ok(stream::iter(Vec::from_iter(routed)))
        };
        Ok(in_partition_order(&self.inputs[input], context, route)?.try_flatten().boxed())
    }

    fn start_step(&self, context: Arc<TaskContext>) -> Batches {
        let mut results =
            RecordBatchReceiverStream::builder(self.schema(), 2 * self.pipeline.threads());
        let (schema, batch_rows) = (self.schema(), context.session_config().batch_size());
        // The task must not own the stream of its results, or dropping the step would not end it.
        let exec = Self { results: Arc::default(), ..self.clone() };
        results.spawn(exec.run_step(context, ResultSender(results.tx())));
        let cut = move |rows: Result<RecordBatch>| {
            Result::<_>::Ok(stream::iter(
                slices(leading_columns(&rows?, &schema)?, batch_rows).map(Ok),
            ))
        };
        results.build().map(cut).try_flatten().fuse().boxed()
    }
}

impl fmt::Debug for KeyedExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for KeyedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.description)
    }
}

impl ExecutionPlan for KeyedExec {
    fn name(&self) -> &str {
        self.factory.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    /// DataFusion also calls this to reset the plan, which each step does first.
    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inputs, results: Arc::default(), ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.results.get_or_init(|| Mutex::new(self.start_step(context)));
        let rows = stream::unfold(Arc::clone(&self.results), |results| async {
            let next = results.get()?.lock().await.next().await;
            Some((next?, results))
        });
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}
