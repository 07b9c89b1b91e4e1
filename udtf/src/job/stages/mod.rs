//! A query that ends, in stages whose tasks can run in different processes.
//!
//! No plan is ever sent. Each process plans the same query, which gives the same cuts, and then runs
//! the part that its [`Task`] names. Whoever runs the tasks only has to carry packets between them.

mod deal;
mod outline;
mod task;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use self::outline::Layout;
pub use self::outline::{Stage, Task};
pub use self::task::{RunningTask, Shipment};
use super::query::{Query, StepOptions};
use crate::state::{Disk, Page, pack};
use crate::step::{Cut, Cuts, Monitor, Postmark, Settings};

/// Gives each row of a query a hash. Rows with equal hashes reach the same task of its last stage.
pub type Router = Arc<dyn Fn(&RecordBatch) -> Result<Vec<u32>> + Send + Sync>;

/// A query that is planned as stages.
///
/// ```text
/// plan ──▶ outline                                  once
/// plan ──▶ (route_by) ──▶ receive, … ──▶ start      for each task
/// ```
pub struct Stages {
    query: Query,
    /// One for each stage but the last.
    cuts: Vec<Cut>,
    layout: Layout,
    router: Option<Router>,
    monitor: Monitor,
    /// Those of earlier tasks, which are passed on.
    accounts: Vec<Page>,
    disk: Disk,
}

/// What one task sends another. The bytes that follow it are a page or an account.
#[derive(Serialize, Deserialize)]
enum Header {
    Page { cut: usize, postmark: Postmark },
    Account,
}

impl Header {
    fn before(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        Ok([&pack(self)?, bytes].concat())
    }

    fn of(packet: &[u8]) -> Result<(Self, &[u8])> {
        postcard::take_from_bytes(packet)
            .or_else(|error| exec_err!("a packet is unreadable: {error}"))
    }
}

impl Stages {
    /// As [`Steps::plan`](crate::Steps::plan). A table or an operator gets up to `tasks` tasks, and
    /// so does the last stage if it `is_routed`.
    ///
    /// # Errors
    /// As there, and if the query never ends.
    pub async fn plan(
        state: &SessionState,
        plan: &LogicalPlan,
        options: StepOptions,
        tasks: usize,
        is_routed: bool,
    ) -> Result<Self> {
        let (queries, mut state) = ([(plan.clone(), options)], state.clone());
        // Parts that were planned at once would get their numbers by chance.
        state.config_mut().options_mut().execution.planning_concurrency = 1;
        let mut settings = Settings::for_queries(&state, &queries);
        let made = Arc::new(Cuts::default());
        (settings.cuts, settings.tasks) = (Some(Arc::clone(&made)), tasks.max(1));
        let planned = Query::plan_all(&state, &queries, settings.clone()).await;
        let (mut cuts, mut query) = (made.take(), planned?.remove(0));
        if !query.is_bounded() || cuts.iter().any(|cut| !cut.rows.pipeline.is_bounded()) {
            return exec_err!("a query that never ends cannot run in stages");
        }
        // No two machines have the same clock.
        if cuts.iter().any(|cut| cut.rows.pipeline.follows_clock()) {
            (settings, cuts) = (Settings::for_queries(&state, &queries), Vec::new());
            query = Query::plan_all(&state, &queries, settings.clone()).await?.remove(0);
        }
        Ok(Self {
            layout: Layout::new(&cuts, query.physical_plan(), tasks.max(1), is_routed),
            disk: Disk::new(&state.runtime_env().disk_manager),
            monitor: settings.monitor,
            router: None,
            accounts: Vec::new(),
            query,
            cuts,
        })
    }

    /// What is known of the query before it runs.
    pub fn query(&self) -> &Query {
        &self.query
    }

    /// The stages, each after those that it takes packets from. The last gives the query's rows.
    pub fn outline(&self) -> Vec<Stage> {
        self.layout.outline()
    }

    /// Tells how the query's rows reach the tasks of the last stage. By default all go to one.
    pub fn route_by(&mut self, router: Router) {
        self.router = Some(router);
    }

    /// Takes one of the packets for this process's task. They may come in any order.
    ///
    /// # Errors
    /// If it is not of this query, or cannot be written to the temporary folder.
    pub fn receive(&mut self, packet: &[u8]) -> Result<()> {
        match Header::of(packet)? {
            (Header::Page { cut, postmark }, columns) => match self.cuts.get(cut) {
                Some(cut) => cut.inbox.add(postmark, columns),
                None => exec_err!("a packet is of another query"),
            },
            (Header::Account, _) => self.disk.write(packet).map(|page| self.accounts.push(page)),
        }
    }

    /// Begins a task of the [outline](Self::outline), once it has received all its packets.
    ///
    /// # Errors
    /// If a partition that the task names is gone.
    pub fn start(self, task: &Task) -> Result<RunningTask> {
        RunningTask::new(self, task)
    }

    /// Adds a packet of the last stage to a job's progress and dropped rows.
    ///
    /// # Errors
    /// If it is no such packet.
    pub fn account(monitor: &Monitor, packet: &[u8]) -> Result<()> {
        match Header::of(packet)? {
            (Header::Account, account) => monitor.add_account(account),
            (Header::Page { .. }, _) => exec_err!("a packet is not of the last stage"),
        }
    }
}
