//! A [`Keyed`] operator in DataFusion's plan.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Mutex;

use super::state::{Outcome, State};
use super::{Exchange, Keyed, Moment};
use crate::step::{
    Marks, RowOrder, StepPlan, Traits, in_batches, in_partition_order, step_properties,
};
use crate::time::Watermark;

/// The most rows that are taken at once. A step has more only after an operator that multiplies
/// rows, or lets go of many.
const MAX_PORTION_ROWS: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct KeyedExec {
    name: &'static str,
    description: String,
    input: StepPlan,
    max_portion_rows: usize,
    state: Arc<Mutex<State>>,
    properties: Arc<PlanProperties>,
}

impl KeyedExec {
    /// The plan of `operator` over `input`. Its watermark is how far the results are complete.
    pub(crate) fn plan<K: Keyed>(
        operator: K,
        (description, mut traits): (String, Traits),
        input: StepPlan,
        exchange: Exchange,
        schema: SchemaRef,
        order: RowOrder,
    ) -> Result<StepPlan> {
        let fields = input.step.schema().fields().clone();
        let has_records = fields.iter().chain(schema.fields()).any(|it| Marks::hold_records(it));
        traits.push(("dropped rows", if has_records { "kept" } else { "counted" }.to_owned()));
        let input =
            if exchange.may_cut { input.dealt(Arc::new(exchange.clone()), order) } else { input };
        let max_portion_rows = operator.max_portion_rows().unwrap_or(MAX_PORTION_ROWS);
        let state = State::new(operator, exchange, &input.pipeline, order)?;
        let watermark = if K::KEEPS_WATERMARK { &state.reached } else { &state.settled }.clone();
        let pipeline = Arc::clone(&input.pipeline);
        let state = Arc::new(Mutex::new(state));
        let order = if order == RowOrder::Defined { "defined" } else { "any" };
        traits.push(("order of results", order.to_owned()));
        pipeline.add_state(Arc::clone(&state) as _, traits);
        let properties = step_properties(schema, 1);
        let step = Arc::new(Self {
            name: K::NAME,
            description,
            input,
            max_portion_rows,
            state,
            properties,
        });
        Ok(StepPlan { step, pipeline, watermark })
    }

    /// Takes the next rows of `input`, and tells whether it has more.
    async fn take_portion(
        &self,
        input: &mut BoxStream<'static, Result<RecordBatch>>,
    ) -> Result<(BoxStream<'static, Result<RecordBatch>>, bool)> {
        let (mut batches, mut rows) = (Vec::new(), 0);
        while rows < self.max_portion_rows
            && let Some(batch) = input.try_next().await?
        {
            rows += batch.num_rows();
            batches.push(batch);
        }
        let has_more = rows >= self.max_portion_rows;
        let watermark = if has_more { Watermark::START } else { self.input.watermark.get() };
        let moment = Moment { watermark, now_ms: self.input.pipeline.timer_ms() };

        let outcome =
            self.state.lock().await.advance(batches, moment, &self.input.pipeline).await?;
        let in_turn = |batches: Vec<RecordBatch>| stream::iter(batches).map(Ok);
        let results = match outcome {
            Outcome::Ready(batches) => in_turn(batches).boxed(),
            Outcome::Stored(batches, settled) => {
                let state = Arc::clone(&self.state);
                let release = move |rows| {
                    let state = Arc::clone(&state);
                    async move { state.lock().await.release(vec![rows], settled).map(in_turn) }
                };
                batches.and_then(release).try_flatten().boxed()
            }
        };
        Ok((results, has_more))
    }
}

impl fmt::Debug for KeyedExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for KeyedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.description)
    }
}

impl ExecutionPlan for KeyedExec {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input.step]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut plan = Self::clone(&self);
        plan.input.step = children.swap_remove(0);
        Ok(Arc::new(plan))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let max_rows = self.max_portion_rows;
        let slices = move |rows: RecordBatch| {
            let starts = (0..rows.num_rows()).step_by(max_rows);
            stream::iter(
                starts
                    .map(move |start| Ok(rows.slice(start, max_rows.min(rows.num_rows() - start)))),
            )
        };
        let mut input: BoxStream<'static, Result<RecordBatch>> =
            in_partition_order(&self.input.step, &context)?;
        if max_rows < MAX_PORTION_ROWS {
            input = input.map_ok(slices).try_flatten().boxed();
        }
        let portions = stream::try_unfold(Some((self.clone(), input)), |left| async {
            let Some((plan, mut input)) = left else { return Result::<_>::Ok(None) };
            let (results, has_more) = plan.take_portion(&mut input).await?;
            Ok(Some((results, has_more.then_some((plan, input)))))
        });
        let rows = in_batches(portions.try_flatten(), self.schema(), &context);
        Ok(rows)
    }
}
