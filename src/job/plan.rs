//! A logical plan with its settings, ready to be planned in steps.

use arrow::array::{AsArray, Int8Array, RecordBatch};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use windrow_udtf::{Monitor, Progress, Query, ResultShape, RowOrder, StepOptions, Steps};

use super::remote::{Remote, RemoteResults};
use crate::connector::ROWS_READ;
use crate::error::{Error, Result};

/// A logical plan, and the settings that it is to run under.
pub(crate) struct Plan {
    pub(super) logical: LogicalPlan,
    pub(super) state: SessionState,
    step_rows: Option<usize>,
    pub(super) shape: ResultShape,
    /// Set if a cluster is to run it.
    pub(super) remote: Option<Box<dyn Remote>>,
    /// Whether it succeeds although most of its rows were late.
    pub(crate) allows_unsorted_input: bool,
}

impl Plan {
    /// In batch mode, where `is_streaming` is false, every result is final and so none updates.
    pub(crate) fn new(
        logical: LogicalPlan,
        state: SessionState,
        step_rows: Option<usize>,
        is_streaming: bool,
        remote: Option<Box<dyn Remote>>,
    ) -> Result<Self> {
        let mut shape = windrow_udtf::result_shape(&logical, state.config_options())?;
        if shape.is_unbounded && !is_streaming {
            return Err(Error::script("batch mode cannot read a table that never ends").with_help(
                "give the table an end, or SET 'execution.runtime-mode' = 'streaming'",
            ));
        }
        if shape.is_unbounded && remote.is_some() {
            return Err(Error::unsupported(
                "a cluster cannot run a job that never ends: each of its stages waits for the \
                 end of the one before",
            )
            .with_help("to read what is there now, SET 'execution.runtime-mode' = 'batch'")
            .with_help("or run it without --cluster, in one process or in several by key"));
        }
        shape.updates &= is_streaming;
        Ok(Self { logical, state, step_rows, shape, remote, allows_unsorted_input: false })
    }

    pub(crate) fn warn(&mut self, warning: Option<String>) {
        self.shape.warnings.extend(warning);
    }

    pub(super) fn options(&self, order: RowOrder, wanted: Wanted) -> StepOptions {
        let mut options = StepOptions::default();
        options.order = order;
        options.step_rows = self.step_rows;
        options.may_update = self.shape.updates;
        options.changes = wanted == Wanted::Changes && self.shape.updates;
        options
    }

    pub(super) async fn steps(&self, order: RowOrder, wanted: Wanted) -> Result<Steps> {
        Ok(Steps::plan(&self.state, &self.logical, self.options(order, wanted)).await?)
    }

    /// Its rows in order, if a cluster is to give them.
    pub(super) async fn remote_rows(
        &self,
        wanted: Wanted,
    ) -> Result<Option<Box<dyn RemoteResults>>> {
        let Some(remote) = &self.remote else { return Ok(None) };
        let options = self.options(RowOrder::Defined, wanted);
        remote.submit(&self.state, &self.logical, options, None).await.map(Some)
    }
}

/// What a bounded job is to give. One that never ends has no final rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    FinalRows,
    Changes,
}

/// Takes the column of changes off a batch, if it has one.
pub(super) fn take_changes(is_changelog: bool, rows: &mut RecordBatch) -> Option<Int8Array> {
    is_changelog.then(|| rows.remove_column(rows.num_columns() - 1).as_primitive().clone())
}

/// A job's progress, with the rows of the scans that run outside its steps.
pub(super) fn progress_of(
    monitor: Monitor,
    queries: &[Query],
    remote: &[Box<dyn RemoteResults>],
) -> Progress {
    let mut progress = monitor.progress();
    progress.rows_read += queries.iter().map(rows_scanned).sum::<u64>();
    progress.rows_read += remote.iter().map(|results| results.rows_read()).sum::<u64>();
    progress
}

pub(super) fn rows_scanned(query: &Query) -> u64 {
    let (mut plans, mut scanned) = (vec![query.physical_plan()], 0);
    while let Some(plan) = plans.pop() {
        let rows = plan.metrics().and_then(|metrics| metrics.sum_by_name(ROWS_READ));
        scanned += rows.map_or(0, |rows| rows.as_usize() as u64);
        plans.extend(plan.children());
    }
    scanned
}
