//! A query that is planned as stages: what a scheduler and its workers call.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::boundary::{Boundary, BoundaryCollector};
use super::outline::{Stage, StageGraph};
use super::packet::PacketHeader;
use crate::job::{Query, StepOptions};
use crate::metrics::Monitor;
use crate::state::{Disk, Page};
use crate::step::JobSettings;
use crate::stream::Partitioner;

/// A query that is planned as stages.
///
/// ```text
/// plan ──▶ outline                                  once
/// plan ──▶ (route_by) ──▶ receive, … ──▶ start      for each task
/// ```
pub struct Stages {
    pub(super) query: Query,
    /// One for each stage but the last.
    pub(super) boundaries: Vec<Boundary>,
    pub(super) layout: StageGraph,
    pub(super) router: Option<Partitioner>,
    pub(super) monitor: Monitor,
    /// The account packets of earlier tasks, which this task passes on.
    pub(super) accounts: Vec<Page>,
    disk: Disk,
}

impl Stages {
    /// As [`Steps::plan`](crate::Steps::plan). A table or an operator gets up to `tasks` tasks, and
    /// so does the last stage if it `is_routed`.
    ///
    /// # Errors
    /// As for `Steps::plan`, and if the query never ends.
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
        let mut settings = JobSettings::for_queries(&state, &queries);
        let made = Arc::new(BoundaryCollector::default());
        (settings.boundaries, settings.tasks) = (Some(Arc::clone(&made) as _), tasks.max(1));
        let planned = Query::plan_all(&state, &queries, settings.clone()).await;
        let (mut boundaries, mut query) = (made.take(), planned?.remove(0));
        if !query.is_bounded()
            || boundaries.iter().any(|boundary| !boundary.sender.pipeline.is_bounded())
        {
            return exec_err!("a query that never ends cannot run in stages");
        }
        // No two machines have the same clock.
        if boundaries.iter().any(|boundary| boundary.sender.pipeline.follows_clock()) {
            (settings, boundaries) = (JobSettings::for_queries(&state, &queries), Vec::new());
            query = Query::plan_all(&state, &queries, settings.clone()).await?.remove(0);
        }
        Ok(Self {
            layout: StageGraph::new(&boundaries, query.physical_plan(), tasks.max(1), is_routed),
            disk: Disk::new(&state.runtime_env().disk_manager),
            monitor: settings.monitor,
            router: None,
            accounts: Vec::new(),
            query,
            boundaries,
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
    pub fn route_by(&mut self, router: Partitioner) {
        self.router = Some(router);
    }

    /// Takes one of the packets for this process's task. They may come in any order.
    ///
    /// # Errors
    /// If it is not of this query, or cannot be written to the temporary folder.
    pub fn receive(&mut self, packet: &[u8]) -> Result<()> {
        match PacketHeader::of(packet)? {
            (PacketHeader::Page { boundary, page_order }, columns) => {
                match self.boundaries.get(boundary) {
                    Some(boundary) => boundary.input.add(page_order, columns),
                    None => exec_err!("a packet is of another query"),
                }
            }
            (PacketHeader::Account, _) => {
                self.disk.write(packet).map(|page| self.accounts.push(page))
            }
        }
    }

    /// Adds a packet of the last stage to a job's progress and dropped rows.
    ///
    /// # Errors
    /// If it is no such packet.
    pub fn account(monitor: &Monitor, packet: &[u8]) -> Result<()> {
        match PacketHeader::of(packet)? {
            (PacketHeader::Account, account) => monitor.add_account(account),
            (PacketHeader::Page { .. }, _) => exec_err!("a packet is not of the last stage"),
        }
    }
}
