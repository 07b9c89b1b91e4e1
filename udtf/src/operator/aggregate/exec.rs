//! The window aggregate as a DataFusion operator. Each output partition is a shard.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryStreamExt, stream};

use super::aggregation::Aggregation;
use super::dealer::Reducing;
use super::operator::{Firing, Operator};
use crate::operator::Output;
use crate::step::{Pipeline, RowOrder, StepPlan, Traits, in_batches, step_properties};

type FirstPhase = Shared<BoxFuture<'static, Result<Firing, Arc<DataFusionError>>>>;

pub(crate) struct WindowAggregateExec {
    input: Arc<dyn ExecutionPlan>,
    pipeline: Arc<Pipeline>,
    operator: Arc<Operator>,
    /// This step's first phase, which every shard waits for.
    first_phase: OnceLock<FirstPhase>,
    properties: Arc<PlanProperties>,
}

impl WindowAggregateExec {
    /// The operator, beneath a merge of its shards if their rows must be in order.
    pub(crate) fn plan(
        input: StepPlan,
        aggregation: Aggregation,
        order: RowOrder,
        traits: Traits,
    ) -> StepPlan {
        let (aggregation, is_cut) = (Arc::new(aggregation), input.is_cut());
        let input = input.dealt(Arc::new(Reducing(Arc::clone(&aggregation))), order);
        let StepPlan { step: input, pipeline, watermark } = input;
        let operator = Arc::new(Operator::new(aggregation, is_cut, order, watermark, &pipeline));
        let (aggregation, shard_count) = (&operator.aggregation, operator.shard_count());
        let schema = Arc::clone(&aggregation.schema);
        let ordering = LexOrdering::new(aggregation.order_columns().into_iter().map(|column| {
            PhysicalSortExpr::new_default(Arc::new(Column::new(
                schema.field(column).name(),
                column,
            )))
        }));
        let settled = operator.settled();
        pipeline.add_state(Arc::clone(&operator) as _, traits);
        let plan = Arc::new(Self {
            input,
            pipeline: Arc::clone(&pipeline),
            operator,
            first_phase: OnceLock::new(),
            properties: step_properties(schema, shard_count),
        });
        let step: Arc<dyn ExecutionPlan> =
            match ordering.filter(|_| order == RowOrder::Defined && shard_count > 1) {
                Some(ordering) => Arc::new(SortPreservingMergeExec::new(ordering, plan)),
                None => plan,
            };
        StepPlan { step, pipeline, watermark: settled }
    }
}

impl fmt::Debug for WindowAggregateExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for WindowAggregateExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Aggregation { slicing, outputs, schema, .. } = self.operator.aggregation.as_ref();
        let names = |wanted: fn(&Output) -> bool| {
            let fields = outputs.iter().zip(schema.fields()).filter(|(output, _)| wanted(output));
            fields.map(|(_, field)| field.name().as_str()).collect::<Vec<_>>().join(", ")
        };
        write!(
            f,
            "WindowAggregateExec: {}, time={}, keys=[{}], aggregates=[{}]",
            slicing.windows,
            slicing.time.1,
            names(|output| matches!(output, Output::Key(_))),
            names(|output| matches!(output, Output::Call(_))),
        )
    }
}

impl ExecutionPlan for WindowAggregateExec {
    fn name(&self) -> &str {
        "WindowAggregateExec"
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
        Ok(Arc::new(Self {
            input: children.swap_remove(0),
            pipeline: Arc::clone(&self.pipeline),
            operator: Arc::clone(&self.operator),
            first_phase: OnceLock::new(),
            properties: Arc::clone(&self.properties),
        }))
    }

    fn execute(
        &self,
        shard: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let operator = Arc::clone(&self.operator);
        let first_phase = self.first_phase.get_or_init(|| {
            let (input, pipeline) = (Arc::clone(&self.input), Arc::clone(&self.pipeline));
            let reduce = Arc::clone(&operator).reduce(input, pipeline, Arc::clone(&context));
            reduce.map(|result| result.map_err(Arc::new)).boxed().shared()
        });
        let batch_rows = context.session_config().batch_size();
        let fired = first_phase.clone().map(move |firing| {
            operator.fire(shard, firing.map_err(DataFusionError::Shared)?, batch_rows)
        });
        Ok(in_batches(stream::once(fired).try_flatten(), self.schema(), &context))
    }
}
