//! The first phase of a GROUP BY that runs once, on all threads.
//!
//! A job runs DataFusion's operators on one thread, so that their rows have one order. Here
//! consecutive chunks of rows are aggregated at the same time, each in a table that fits the cache.
//! Their groups go on in the order of the chunks, so the last phase meets the keys in the order in
//! which one thread would have.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputOrderMode,
    PlanProperties, collect,
};
use futures::{TryStreamExt, stream};

use super::parallel::Resources;
use crate::stream::step_properties;

const CHUNK_BYTES: usize = 16 << 20;

/// The functions whose states are small, and merge in any order.
const FUNCTIONS: [&str; 5] = ["avg", "count", "max", "min", "sum"];

#[derive(Debug, Clone)]
pub(crate) struct PartialGroupsExec {
    input: Arc<dyn ExecutionPlan>,
    /// What is run on each chunk.
    partial: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl PartialGroupsExec {
    /// `aggregate` in two phases, if it has keys and nothing stands in the way.
    pub(crate) fn split(aggregate: &AggregateExec) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (keys, calls, input) =
            (aggregate.group_expr(), aggregate.aggr_expr(), aggregate.input());
        let is_plain = *aggregate.mode() == AggregateMode::Single
            && *aggregate.input_order_mode() == InputOrderMode::Linear
            && aggregate.limit_options().is_none()
            && input.output_partitioning().partition_count() == 1
            && keys.is_single()
            && !keys.is_empty()
            && calls.iter().all(|it| !it.is_distinct() && FUNCTIONS.contains(&it.fun().name()));
        if !is_plain {
            return Ok(None);
        }
        let phase = |mode, keys, filters, input| -> Result<Arc<dyn ExecutionPlan>> {
            let (calls, schema) = (calls.to_vec(), aggregate.input_schema());
            Ok(Arc::new(AggregateExec::try_new(mode, keys, calls, filters, input, schema)?))
        };
        let filters = aggregate.filter_expr().to_vec();
        let partial = phase(AggregateMode::Partial, keys.clone(), filters, Arc::clone(input))?;
        let properties = step_properties(partial.schema(), 1);
        let groups = Arc::new(Self { input: Arc::clone(input), partial, properties });
        phase(AggregateMode::Final, keys.as_final(), vec![None; calls.len()], groups).map(Some)
    }
}

impl DisplayAs for PartialGroupsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for PartialGroupsExec {
    fn name(&self) -> &str {
        "PartialGroupsExec"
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
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = Box::pin(self.input.execute(0, Arc::clone(&context))?);
        // A chunk is bounded, so it needs none of the memory that the last phase may have taken.
        let unlimited =
            TaskContext::default().with_session_config(context.session_config().clone());
        let (unlimited, mut resources) = (Arc::new(unlimited), Resources::new(context));
        resources.task_bytes = resources.task_bytes.min(CHUNK_BYTES);
        let (partial, schema) = (Arc::clone(&self.partial), self.input.schema());
        let aggregate = move |(_, chunk): (u64, Vec<RecordBatch>)| {
            let (partial, schema) = (Arc::clone(&partial), Arc::clone(&schema));
            let context = Arc::clone(&unlimited);
            async move {
                let chunk = MemorySourceConfig::try_new_exec(&[chunk], schema, None)?;
                collect(partial.with_new_children(vec![chunk])?, context).await
            }
        };
        let groups = resources.spawn(resources.chunks(rows), aggregate);
        let groups =
            groups.map_ok(|batches| stream::iter(batches.into_iter().map(Ok))).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), groups)))
    }
}
