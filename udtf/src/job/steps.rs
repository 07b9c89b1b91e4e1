//! Running a single query step by step, with no saved state.

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;

use super::query::{Query, StepOptions};
use super::set::StepSet;
use crate::metrics::Monitor;

/// A planned query, to be run step by step.
///
/// Between two steps no row is in flight: every row that was taken from a source is in an
/// operator's state or in the output so far. A query with a sort, a regular join or another
/// operator that needs all its input gives everything in one step.
pub struct Steps(StepSet);

impl Steps {
    /// Optimizes `plan` and lists its tables' splits, but reads no rows. `state` is that of a
    /// session on which [`register`](crate::register) was called.
    ///
    /// # Errors
    /// If a table cannot be listed, or the query cannot be run so as to give Flink's answer.
    pub async fn plan(
        state: &SessionState,
        plan: &LogicalPlan,
        options: StepOptions,
    ) -> Result<Self> {
        StepSet::plan(state, &[(plan.clone(), options)]).await.map(Self)
    }

    /// What is known of the query before it runs.
    pub fn query(&self) -> &Query {
        &self.0.queries()[0]
    }

    /// A view of the job's progress.
    pub fn monitor(&self) -> Monitor {
        self.0.monitor()
    }

    /// Waits for the next chunk of input, and gives the rows that it completes. `None` follows the
    /// last step, which fires every window that is still open.
    ///
    /// # Errors
    /// If a source fails, or the step before failed or was not read to its end.
    pub async fn next_step(&mut self) -> Result<Option<SendableRecordBatchStream>> {
        Ok(self.0.next_step().await?.and_then(|mut outputs| outputs.pop()).map(|(_, rows)| rows))
    }
}
