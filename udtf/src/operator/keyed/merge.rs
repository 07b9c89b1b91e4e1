//! Putting the results of all shards into one order.
//!
//! The order depends only on the input, so it is the same for any number of threads, and wherever
//! a step ends.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::operator::ShardOutput;
use crate::state::{Disk, Page, RANK_COLUMNS, Sorter, pack_columns, unpack_batch};
use crate::stream::Batches;
use crate::time::{Watermark, to_millis};

/// A merge holds one page of every run.
const PAGE_ROWS: usize = 2048;

/// The order of an operator's results.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum OutputOrder {
    Any,
    /// By the ranks at the end of each batch.
    ByRank,
    /// By [`KeyedOperator::sort_columns`](super::KeyedOperator::sort_columns).
    ByColumns(Vec<usize>),
}

pub(super) struct OutputMerge {
    pub(super) order: OutputOrder,
    /// Ranked results that wait, since a shard may still emit earlier ones. They are part of the
    /// state.
    pub(super) waiting: Sorter,
    /// The same for results in column order, which all leave before the step ends.
    ahead: Vec<RecordBatch>,
}

impl OutputMerge {
    pub(super) fn new(order: OutputOrder) -> Self {
        Self { order, waiting: Sorter::default(), ahead: Vec::new() }
    }

    /// Takes the results of all shards together, and gives those that may leave.
    pub(super) fn release(&mut self, output: ShardOutput) -> Result<Batches> {
        let columns = match &self.order {
            OutputOrder::Any => return Ok(in_turn(output.rows)),
            OutputOrder::ByRank => {
                return self.waiting.advance(output.rows, output.settled).map(in_turn);
            }
            OutputOrder::ByColumns(columns) => columns,
        };
        let mut due = Vec::new();
        for rows in std::mem::take(&mut self.ahead).into_iter().chain(output.rows) {
            let times_ms = to_millis(rows.column(columns[0]))?;
            let count =
                times_ms.partition_point(|ms| output.resumes_at_ms.is_none_or(|it| *ms < it));
            due.extend((count > 0).then(|| rows.slice(0, count)));
            self.ahead.extend(
                (count < times_ms.len()).then(|| rows.slice(count, times_ms.len() - count)),
            );
        }
        match &due[..] {
            [] | [_] => Ok(in_turn(due)),
            [first, ..] => {
                let schema = first.schema();
                merge_sorted(
                    due.into_iter().map(|rows| in_turn(vec![rows])).collect(),
                    schema,
                    columns,
                )
            }
        }
    }

    /// The rows of `runs`, and the ranked results that were waiting, in order.
    pub(super) fn merge_runs(&mut self, mut runs: Vec<ResultRun>, disk: &Disk) -> Result<Batches> {
        let mut waiting = ResultRun::default();
        for rows in self.waiting.advance(Vec::new(), Watermark::END)? {
            waiting.add(&rows, disk)?;
        }
        runs.push(waiting);
        runs.retain(|run| !run.0.is_empty());
        let Some(first) = runs.first() else { return Ok(in_turn(Vec::new())) };
        let schema = unpack_batch(&first.0[0].read()?)?.schema();
        let columns = match &self.order {
            OutputOrder::ByColumns(columns) => columns.clone(),
            _ => (schema.fields().len() - RANK_COLUMNS..schema.fields().len()).collect(),
        };
        let rows =
            |run: ResultRun| stream::iter(run.0).map(|page| unpack_batch(&page.read()?)).boxed();
        merge_sorted(runs.into_iter().map(rows).collect(), schema, &columns)
    }
}

fn in_turn(batches: Vec<RecordBatch>) -> Batches {
    stream::iter(batches).map(Ok).boxed()
}

/// Sorted results of a spill pass. They wait on disk until all key groups are done.
#[derive(Default)]
pub(super) struct ResultRun(Vec<Page>);

impl ResultRun {
    pub(super) fn add(&mut self, rows: &RecordBatch, disk: &Disk) -> Result<()> {
        for start in (0..rows.num_rows()).step_by(PAGE_ROWS) {
            let page = rows.slice(start, PAGE_ROWS.min(rows.num_rows() - start));
            self.0.push(disk.write(&pack_columns(page.into_parts().1)?)?);
        }
        Ok(())
    }
}

/// Merges `inputs`, which are each in the order of `columns`.
fn merge_sorted(inputs: Vec<Batches>, schema: SchemaRef, columns: &[usize]) -> Result<Batches> {
    let key = |at: &usize| PhysicalSortExpr::new_default(Arc::new(Column::new("", *at)));
    let Some(ordering) = LexOrdering::new(columns.iter().map(key)) else {
        return internal_err!("results are merged by no column");
    };
    let typed = |rows| Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), rows)) as _;
    // The operator has reserved this memory already.
    let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
    let merge = StreamingMergeBuilder::new()
        .with_streams(inputs.into_iter().map(typed).collect())
        .with_schema(schema)
        .with_expressions(&ordering)
        .with_round_robin_tie_breaker(false)
        .with_batch_size(4 * PAGE_ROWS)
        .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
        .with_reservation(MemoryConsumer::new("merge").register(&pool));
    Ok(merge.build()?.boxed())
}

/// Where an operator sends its results.
#[derive(Clone)]
pub(super) struct ResultSender(pub(super) mpsc::Sender<Result<RecordBatch>>);

impl ResultSender {
    pub(super) async fn send(&self, mut batches: Batches) -> Result<()> {
        while let Some(rows) = batches.try_next().await? {
            self.0.send(Ok(rows)).await.map_err(|_| abandoned())?;
        }
        Ok(())
    }

    /// Sends one batch from a thread that may block.
    pub(super) fn blocking_send(&self, rows: RecordBatch) -> Result<()> {
        self.0.blocking_send(Ok(rows)).map_err(|_| abandoned())
    }
}

fn abandoned() -> DataFusionError {
    exec_datafusion_err!("the step was not read to its end")
}
