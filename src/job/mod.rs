//! Jobs: a planned query, run step by step to a caller or into a sink.

mod checkpoint;
mod columns;
mod dropped;
mod explain;
mod handle;
mod held;
mod insert;
mod rows;
mod runner;
#[cfg(test)]
mod simulation;
mod step;
mod summary;
mod target;
mod upsert;

use arrow::array::{AsArray, Int8Array, RecordBatch};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use windrow_udtf::{Monitor, Progress, Query, ResultShape, RowOrder, StepOptions, Steps};

pub(crate) use self::checkpoint::Checkpointing;
pub(crate) use self::dropped::{DROPPED_ROWS_TABLE, DroppedRows};
pub(crate) use self::handle::Stop;
pub use self::handle::{CheckpointStatus, Job, JobStatus, Jobs};
pub use self::insert::Insert;
pub use self::rows::Rows;
pub use self::summary::Summary;
pub(crate) use self::summary::duration_text;
pub(crate) use self::target::Draft;
use crate::connector::ROWS_READ;
use crate::error::{Error, Result};

/// A logical plan, and the settings that it is to run under.
pub(crate) struct Plan {
    logical: LogicalPlan,
    state: SessionState,
    step_rows: Option<usize>,
    shape: ResultShape,
}

impl Plan {
    /// In batch mode, where `is_streaming` is false, every result is final and so none updates.
    pub(crate) fn new(
        logical: LogicalPlan,
        state: SessionState,
        step_rows: Option<usize>,
        is_streaming: bool,
    ) -> Result<Self> {
        let mut shape = windrow_udtf::result_shape(&logical, state.config_options())?;
        if shape.is_unbounded && !is_streaming {
            return Err(Error::script("batch mode cannot read a table that never ends").with_help(
                "give the table an end, or SET 'execution.runtime-mode' = 'streaming'",
            ));
        }
        shape.updates &= is_streaming;
        Ok(Self { logical, state, step_rows, shape })
    }

    pub(crate) fn warn(&mut self, warning: Option<String>) {
        self.shape.warnings.extend(warning);
    }

    fn options(&self, order: RowOrder, wanted: Wanted) -> StepOptions {
        let mut options = StepOptions::default();
        options.order = order;
        options.step_rows = self.step_rows;
        options.changes = wanted == Wanted::Changes && self.shape.updates;
        options
    }

    async fn steps(&self, order: RowOrder, wanted: Wanted) -> Result<Steps> {
        Ok(Steps::plan(&self.state, &self.logical, self.options(order, wanted)).await?)
    }
}

/// What a bounded job is to give. One that never ends has no final rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    FinalRows,
    Changes,
}

/// Takes the column of changes off a batch, if it has one.
fn take_changes(is_changelog: bool, rows: &mut RecordBatch) -> Option<Int8Array> {
    is_changelog.then(|| rows.remove_column(rows.num_columns() - 1).as_primitive().clone())
}

/// A job's progress, with the rows of the scans that run outside its steps.
fn progress_of(monitor: Monitor, queries: &[Query]) -> Progress {
    let mut progress = monitor.progress();
    let mut plans: Vec<_> = queries.iter().map(Query::physical_plan).collect();
    while let Some(plan) = plans.pop() {
        let rows = plan.metrics().and_then(|metrics| metrics.sum_by_name(ROWS_READ));
        progress.rows_read += rows.map_or(0, |rows| rows.as_usize() as u64);
        plans.extend(plan.children());
    }
    progress
}
