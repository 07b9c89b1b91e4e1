//! A query that a cluster runs, as the process that asked for it sees it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use windrow_udtf::{IpcStream, Monitor, Stage, Stages, StepOptions};

use super::Plan;
use crate::connector::{PendingCommit, SinkMode};
use crate::error::{Error, Result};
use crate::sql;

/// Runs tasks, and carries their packets.
pub(crate) trait Cluster: Send + Sync {
    /// Gives each task the `brief`. Nothing comes back until all have succeeded, and then each
    /// [`Delivery`] of the last stage once. Dropping the stream cancels the job.
    fn run(&self, brief: Brief, stages: Vec<Stage>) -> BoxStream<'static, Result<Delivery>>;
}

/// All that a process needs to plan a query as this one has.
#[derive(Serialize, Deserialize)]
pub(crate) struct Brief {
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
        /// Unless the tasks write the table: what its sink is like.
        stand_in: Option<StandIn>,
        keeps_dropped_rows: bool,
    },
}

/// As much of a sink as a plan depends on.
#[derive(Serialize, Deserialize)]
pub(crate) struct StandIn {
    pub(super) mode: SinkMode,
    pub(super) waits_for_commit: bool,
}

/// What a task of the last stage gives.
#[derive(Serialize, Deserialize)]
pub(crate) enum Delivery {
    /// An Arrow IPC stream.
    Rows(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Files that it has written, and the rows in them.
    Files(#[serde(with = "serde_bytes")] Vec<u8>, u64),
    /// For [`Stages::account`].
    Account(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The rows of scans that no account has.
    RowsRead(u64),
    /// From the cluster itself: the bytes that tasks have sent each other.
    Shuffled(u64),
}

/// Where a plan is to run.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) session: Vec<u8>,
    pub(crate) tasks: usize,
    pub(crate) query: sql::Query,
}

impl Remote {
    /// Plans the stages. They are submitted when their results are first asked for.
    pub(super) async fn submit(
        &self,
        plan: &Plan,
        options: StepOptions,
        work: Work,
    ) -> Result<Results> {
        let is_routed = matches!(work, Work::Insert { stand_in: None, .. });
        let stages = Stages::plan(&plan.state, &plan.logical, options, self.tasks, is_routed);
        let stages = stages.await?.outline();
        let tasks = stages.iter().map(|stage| stage.tasks.len()).collect();
        let brief = Brief { session: self.session.clone(), tasks: self.tasks, work };
        let deliveries = self.cluster.run(brief, stages);
        Ok(Results { deliveries, tasks, rows_read: 0, shuffled_bytes: 0 })
    }
}

pub(super) struct Results {
    deliveries: BoxStream<'static, Result<Delivery>>,
    /// Those of each stage.
    tasks: Vec<usize>,
    /// Beyond those in the job's monitor.
    pub(super) rows_read: u64,
    shuffled_bytes: u64,
}

pub(super) enum Arrival {
    Rows(RecordBatch),
    Files(PendingCommit, u64),
    /// The monitor has been told something, and may now hold dropped rows.
    News,
}

impl Results {
    pub(super) async fn next(&mut self, monitor: &Monitor) -> Result<Option<Arrival>> {
        let Some(delivery) = self.deliveries.try_next().await? else {
            let tasks = Vec::from_iter(self.tasks.iter().map(usize::to_string)).join(" + ");
            let bytes = indicatif::HumanCount(self.shuffled_bytes);
            tracing::info!(
                "the cluster ran {tasks} tasks, stage by stage, and shuffled {bytes} bytes"
            );
            return Ok(None);
        };
        match delivery {
            Delivery::Rows(bytes) => {
                let rows = IpcStream::new(&bytes)?.next();
                let rows = rows.ok_or_else(|| Error::internal("a task sent no rows"))?;
                return Ok(Some(Arrival::Rows(rows?)));
            }
            Delivery::Files(files, rows) => {
                return Ok(Some(Arrival::Files(PendingCommit(files), rows)));
            }
            Delivery::Account(packet) => Stages::account(monitor, &packet)?,
            Delivery::RowsRead(rows) => self.rows_read += rows,
            Delivery::Shuffled(bytes) => self.shuffled_bytes += bytes,
        }
        Ok(Some(Arrival::News))
    }
}
