//! The results of a round, which wait on disk until those of all the shares are known.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::state::{Disk, Page, pack_columns, unnamed, unpack_columns};

/// A merge holds a page of every run.
const PAGE_ROWS: usize = 2048;

/// A sequence of rows. Their columns have no names.
#[derive(Default)]
pub(in crate::operator) struct Run(Vec<Page>);

impl Run {
    pub(in crate::operator) fn add(&mut self, rows: &RecordBatch, disk: &Disk) -> Result<()> {
        for start in (0..rows.num_rows()).step_by(PAGE_ROWS) {
            let page = rows.slice(start, PAGE_ROWS.min(rows.num_rows() - start));
            self.0.push(disk.write(&pack_columns(page.into_parts().1)?)?);
        }
        Ok(())
    }

    pub(in crate::operator) fn rows(self) -> BoxStream<'static, Result<RecordBatch>> {
        stream::iter(self.0).map(|page| rows_of(&page)).boxed()
    }
}

fn rows_of(page: &Page) -> Result<RecordBatch> {
    unnamed(unpack_columns(&page.read()?)?)
}

/// The rows of `runs`, which are each in order, in that order. `order` is given the number of
/// columns, and gives those to compare.
pub(in crate::operator) fn merged(
    mut runs: Vec<Run>,
    order: impl FnOnce(usize) -> Vec<usize>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    runs.retain(|run| !run.0.is_empty());
    let Some(first) = runs.first() else { return Ok(stream::empty().boxed()) };
    let schema = rows_of(&first.0[0])?.schema();
    let key = |at| PhysicalSortExpr::new_default(Arc::new(Column::new("", at)));
    let ordering = LexOrdering::new(order(schema.fields().len()).into_iter().map(key));
    let Some(ordering) = ordering else {
        return Ok(stream::iter(runs).flat_map(Run::rows).boxed());
    };
    let streams = runs
        .into_iter()
        .map(|run| Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), run.rows())) as _);
    // The operator has reserved the room already.
    let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
    let merge = StreamingMergeBuilder::new()
        .with_streams(streams.collect())
        .with_schema(schema)
        .with_expressions(&ordering)
        .with_round_robin_tie_breaker(false)
        .with_batch_size(4 * PAGE_ROWS)
        .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
        .with_reservation(MemoryConsumer::new("merge").register(&pool));
    Ok(merge.build()?.boxed())
}
