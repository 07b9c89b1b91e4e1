//! A query that other processes run. This is all that a job knows of a cluster.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use windrow_udtf::{Monitor, StepOptions};

use crate::connector::{PendingCommit, Sink};
use crate::error::Result;
use crate::sql;

/// Runs one query somewhere else.
pub(crate) trait Remote: Send + Sync {
    /// Plans the query's stages. They start when their results are first asked for. `insert` is the
    /// statement and the sink that the rows are for, unless they go to the caller.
    fn submit<'a>(
        &'a self,
        state: &'a SessionState,
        query: &'a LogicalPlan,
        options: StepOptions,
        insert: Option<(&sql::Insert, &dyn Sink)>,
    ) -> BoxFuture<'a, Result<Box<dyn RemoteResults>>>;
}

/// What a remote query sends back. Dropping it cancels the query.
#[async_trait]
pub(crate) trait RemoteResults: Send {
    /// The next output, or `None` at the end. The tasks' counts and dropped rows go to `monitor`.
    async fn next(&mut self, monitor: &Monitor) -> Result<Option<RemoteOutput>>;

    /// The rows that the tasks have read and the monitor does not count.
    fn rows_read(&self) -> u64;
}

#[cfg_attr(not(feature = "ballista"), expect(dead_code, reason = "only a cluster makes these"))]
pub(crate) enum RemoteOutput {
    Rows(RecordBatch),
    /// Files that a task has written to the table, and the number of rows in them.
    Files(PendingCommit, u64),
    /// The monitor has new counts, and may now hold dropped rows.
    Metrics,
}
