//! Spreading the work of an operator that runs once over all the threads, within the memory limit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::state::{Disk, MemoryBudget, own_bytes};
use crate::step::JobSettings;
use crate::stream::Batches;

/// The least and the most bytes of rows for one task. Less would not be worth a task or a page.
const TASK_BYTES: [usize; 2] = [64 << 10, 32 << 20];

/// The threads, memory and disk that an operator that runs once may use.
#[derive(Clone)]
pub(super) struct Resources {
    pub(super) threads: usize,
    pub(super) batch_rows: usize,
    /// The size of the rows that one task takes. It may hold a few copies of them.
    pub(super) task_bytes: usize,
    pub(super) disk: Arc<Disk>,
    context: Arc<TaskContext>,
}

impl Resources {
    pub(super) fn new(context: Arc<TaskContext>) -> Self {
        let settings = JobSettings::of(context.session_config());
        let limit_bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        };
        Self {
            threads: settings.threads,
            batch_rows: settings.batch_rows,
            task_bytes: (limit_bytes / 32 / settings.threads).clamp(TASK_BYTES[0], TASK_BYTES[1]),
            disk: Arc::new(Disk::new(&context.runtime_env().disk_manager)),
            context,
        }
    }

    pub(super) fn budget(&self, operator: &str) -> MemoryBudget {
        MemoryBudget::new(operator, self.context.memory_pool())
    }

    /// Applies `work` to several of `items` at once, and gives the results in their order.
    pub(super) fn map<T: Send + 'static, U: Send + 'static>(
        &self,
        items: BoxStream<'static, Result<T>>,
        work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<U>> {
        let work = Arc::new(work);
        self.spawn(items, move |item| {
            let work = Arc::clone(&work);
            async move { work(item) }
        })
    }

    /// As [`Self::map`], for work that is asynchronous.
    pub(super) fn spawn<T: Send + 'static, U: Send + 'static, F>(
        &self,
        items: BoxStream<'static, Result<T>>,
        work: impl Fn(T) -> F + Send + 'static,
    ) -> BoxStream<'static, Result<U>>
    where
        F: Future<Output = Result<U>> + Send + 'static,
    {
        let spawn = move |item| {
            let task = SpawnedTask::spawn(work(item));
            async {
                task.join_unwind().await.map_err(|it| DataFusionError::ExecutionJoin(it.into()))?
            }
        };
        items.map_ok(spawn).try_buffered(self.threads).boxed()
    }

    /// `rows` in chunks that each suit a task, each with the number of the rows before it.
    pub(super) fn chunks(
        &self,
        rows: Batches,
    ) -> BoxStream<'static, Result<(u64, Vec<RecordBatch>)>> {
        let task_bytes = self.task_bytes;
        let next = move |(mut rows, first): (stream::Fuse<Batches>, u64)| async move {
            let (mut chunk, mut size_bytes, mut count) = (Vec::new(), 0, 0);
            while size_bytes < task_bytes
                && let Some(batch) = rows.try_next().await?
            {
                size_bytes += working_bytes(&batch);
                count += batch.num_rows() as u64;
                chunk.extend((batch.num_rows() > 0).then_some(batch));
            }
            Ok((count > 0).then_some(((first, chunk), (rows, first + count))))
        };
        stream::try_unfold((rows.fuse(), 0), next).boxed()
    }
}

/// The size of some rows, with what it takes to sort or index them.
pub(super) fn working_bytes(rows: &RecordBatch) -> usize {
    const BYTES_PER_ROW: usize = 16;

    if rows.num_rows() == 0 {
        0
    } else {
        own_bytes(rows.columns()) + BYTES_PER_ROW * rows.num_rows()
    }
}
