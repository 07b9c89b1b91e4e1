//! Moving the batches of a step from one operator to the next.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::stream::{BoxStream, PollNext};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use crate::state::own_bytes;

/// The most rows that one partition buffers while the partitions before it are being read.
const ROWS_AHEAD: usize = 1 << 18;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A batch that may have no columns.
pub(crate) fn batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// The first columns of `rows`, as `schema`.
pub(crate) fn leading_columns(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    batch(schema, rows.columns()[..schema.fields().len()].to_vec(), rows.num_rows())
}

/// `rows` in batches of up to `max_rows`. Empty input gives no batch.
pub(crate) fn slices(rows: RecordBatch, max_rows: usize) -> impl Iterator<Item = RecordBatch> {
    let count = rows.num_rows();
    (0..count).step_by(max_rows).map(move |start| match count <= max_rows {
        true => rows.clone(),
        false => rows.slice(start, max_rows.min(count - start)),
    })
}

/// The properties of an operator inside a step, where every input is bounded.
pub(crate) fn step_properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let (equivalences, emission) = (EquivalenceProperties::new(schema), EmissionType::Incremental);
    Arc::new(PlanProperties::new(equivalences, partitioning, emission, Boundedness::Bounded))
}

/// Runs all the partitions of `plan` at once, and gives their batches one partition after another.
/// Each batch goes through `prepare` on the thread that has made it.
pub(crate) fn in_partition_order<T: Send + 'static>(
    plan: &Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
    prepare: impl Fn(RecordBatch) -> Result<T> + Clone + Send + 'static,
) -> Result<BoxStream<'static, Result<T>>> {
    Ok(stream::iter(run_partitions(plan, context, prepare)?).flatten().boxed())
}

/// As [`in_partition_order`], but a later partition goes first if the earlier ones are not ready.
///
/// DataFusion's merge buffers one batch for each partition. Its reader would wait again and again
/// for a thread that is decoding.
pub(crate) fn in_any_order(
    plan: &Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
) -> Result<Batches> {
    let merge = |first, later| {
        stream::select_with_strategy(first, later, |(): &mut ()| PollNext::Left).boxed()
    };
    let merged = run_partitions(plan, context, Ok)?.into_iter().reduce(merge);
    Ok(merged.unwrap_or_else(|| stream::empty().boxed()))
}

fn run_partitions<T: Send + 'static>(
    plan: &Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
    prepare: impl Fn(RecordBatch) -> Result<T> + Clone + Send + 'static,
) -> Result<Vec<BoxStream<'static, Result<T>>>> {
    let (partitions, mut outputs) = (plan.output_partitioning().partition_count(), Vec::new());
    if partitions == 1 {
        let rows = plan.execute(0, Arc::clone(context))?;
        return Ok(vec![rows.map(move |rows| prepare(rows?)).boxed()]);
    }
    for partition in 0..partitions {
        let (mut batches, prepare) =
            (plan.execute(partition, Arc::clone(context))?, prepare.clone());
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let task = SpawnedTask::spawn(async move {
            let room = Arc::new(Semaphore::new(ROWS_AHEAD));
            while let Some(rows) = batches.try_next().await? {
                // Wide rows count for more, so that the bytes are limited too.
                let weight =
                    rows.num_rows().max(own_bytes(rows.columns()) / 256).clamp(1, ROWS_AHEAD);
                let permit = Arc::clone(&room).acquire_many_owned(weight as u32).await;
                if sender.send((prepare(rows)?, permit)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        let items = stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(|(item, _)| Ok(item));
        let failure = stream::once(task).filter_map(|ended| {
            let ended = ended.unwrap_or_else(|e| Err(DataFusionError::ExecutionJoin(Box::new(e))));
            std::future::ready(ended.err().map(Err))
        });
        outputs.push(items.chain(failure).boxed());
    }
    Ok(outputs)
}
