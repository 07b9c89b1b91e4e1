//! A query that a cluster runs, as the process that asked for it sees it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use windrow_udtf::{IpcStream, Monitor, Stage, Stages, StepOptions};

use crate::connector::{PendingCommit, Sink, SinkMode};
use crate::error::{Error, Result};
use crate::job::remote::{Remote, RemoteOutput, RemoteResults};
use crate::sql;

/// Runs tasks, and carries their packets.
pub(crate) trait Cluster: Send + Sync {
    /// Gives each task the `graph`. Nothing comes back until all have succeeded, and then each
    /// [`TaskResult`] of the last stage once. Dropping the stream cancels the job.
    fn run(&self, graph: JobGraph, stages: Vec<Stage>) -> BoxStream<'static, Result<TaskResult>>;
}

/// All that a process needs to plan a query as this one has.
#[derive(Serialize, Deserialize)]
pub(crate) struct JobGraph {
    /// The session's settings and catalog, in its own encoding.
    #[serde(with = "serde_bytes")]
    pub(crate) session: Vec<u8>,
    pub(crate) tasks: usize,
    pub(crate) work: Work,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    Query {
        query: sql::Query,
        wants_changes: bool,
    },
    Insert {
        insert: Box<sql::Insert>,
        /// Describes the sink, if the client writes the table. `None` if the tasks write it.
        client_sink: Option<ClientSink>,
        keeps_dropped_rows: bool,
    },
}

/// Stands for the sink that the client writes. It has as much of it as a plan depends on.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClientSink {
    pub(super) mode: SinkMode,
    pub(super) waits_for_commit: bool,
}

/// What a task of the last stage gives.
#[derive(Serialize, Deserialize)]
pub(crate) enum TaskResult {
    /// An Arrow IPC stream.
    Rows(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Files that it has written, and the rows in them.
    Files(#[serde(with = "serde_bytes")] Vec<u8>, u64),
    /// For [`Stages::account`].
    Account(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The number of rows read by scans outside the steps, which no account counts.
    RowsRead(u64),
    /// From the cluster itself: the bytes that tasks have sent each other.
    Shuffled(u64),
}

/// A query, and the cluster that is to run it.
pub(crate) struct ClusterJob {
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) session: Vec<u8>,
    pub(crate) tasks: usize,
    pub(crate) query: sql::Query,
}

impl Remote for ClusterJob {
    fn submit<'a>(
        &'a self,
        state: &'a SessionState,
        query: &'a LogicalPlan,
        options: StepOptions,
        insert: Option<(&sql::Insert, &dyn Sink)>,
    ) -> BoxFuture<'a, Result<Box<dyn RemoteResults>>> {
        let work = match insert {
            None => Work::Query { query: self.query.clone(), wants_changes: options.changes },
            Some((insert, sink)) => Work::Insert {
                insert: Box::new(insert.clone()),
                client_sink: sink.partitioner().is_none().then(|| ClientSink {
                    mode: sink.mode(),
                    waits_for_commit: sink.waits_for_commit(),
                }),
                keeps_dropped_rows: options.keeps_dropped_rows.is_some(),
            },
        };
        Box::pin(async move {
            let is_routed = matches!(work, Work::Insert { client_sink: None, .. });
            let stages =
                Stages::plan(state, query, options, self.tasks, is_routed).await?.outline();
            let tasks = stages.iter().map(|stage| stage.tasks.len()).collect();
            let graph = JobGraph { session: self.session.clone(), tasks: self.tasks, work };
            let results = self.cluster.run(graph, stages);
            Ok(Box::new(ClusterResults { results, tasks, rows_read: 0, shuffled_bytes: 0 }) as _)
        })
    }
}

struct ClusterResults {
    results: BoxStream<'static, Result<TaskResult>>,
    /// The number of tasks in each stage.
    tasks: Vec<usize>,
    rows_read: u64,
    shuffled_bytes: u64,
}

#[async_trait]
impl RemoteResults for ClusterResults {
    fn rows_read(&self) -> u64 {
        self.rows_read
    }

    async fn next(&mut self, monitor: &Monitor) -> Result<Option<RemoteOutput>> {
        let Some(result) = self.results.try_next().await? else {
            let tasks = Vec::from_iter(self.tasks.iter().map(usize::to_string)).join(" + ");
            let bytes = indicatif::HumanCount(self.shuffled_bytes);
            tracing::info!(
                "the cluster ran {tasks} tasks, stage by stage, and shuffled {bytes} bytes"
            );
            return Ok(None);
        };
        match result {
            TaskResult::Rows(bytes) => {
                let rows = IpcStream::new(&bytes)?.next();
                let rows = rows.ok_or_else(|| Error::internal("a task sent no rows"))?;
                return Ok(Some(RemoteOutput::Rows(rows?)));
            }
            TaskResult::Files(files, rows) => {
                return Ok(Some(RemoteOutput::Files(PendingCommit(files), rows)));
            }
            TaskResult::Account(packet) => Stages::account(monitor, &packet)?,
            TaskResult::RowsRead(rows) => self.rows_read += rows,
            TaskResult::Shuffled(bytes) => self.shuffled_bytes += bytes,
        }
        Ok(Some(RemoteOutput::Metrics))
    }
}
