//! Several queries as one job, whose state can be saved between any two steps.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, exec_err};
use datafusion::execution::{DiskManager, SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;

use super::identity::QueryLayout;
use super::nodes::JobNodes;
use super::query::{Query, StepOptions};
use super::recovery::Recovery;
use super::saved::Saved;
use crate::metrics::Monitor;
use crate::state::{CheckpointKind, Disk};
use crate::step::{JobSettings, SourceDriver, StepLoop};

/// Queries that run together. A table that several of them read is read once.
///
/// ```text
/// plan ──▶ start ──▶ ready, next_step ──▶ save ──▶ ready, next_step ──▶ …
/// ```
pub struct StepSet {
    queries: Vec<Query>,
    steps: StepLoop,
    nodes: JobNodes,
    /// The queries that run once, and have yet to.
    waiting: Vec<usize>,
    monitor: Monitor,
    disks: Arc<DiskManager>,
    has_saved: bool,
    has_stepped: bool,
}

impl StepSet {
    /// As [`Steps::plan`](crate::Steps::plan), for each of `queries`.
    ///
    /// # Errors
    /// If a table cannot be listed, or a query cannot be run so as to give Flink's answer.
    pub async fn plan(
        state: &SessionState,
        queries: &[(LogicalPlan, StepOptions)],
    ) -> Result<Self> {
        let settings = JobSettings::for_queries(state, queries);
        let monitor = settings.monitor.clone();
        let priorities = Vec::from_iter(queries.iter().map(|(_, options)| options.priority));
        let queries = Query::plan_all(state, queries, settings).await?;

        let mut by_priority = Vec::from_iter(0..queries.len());
        by_priority.sort_by_key(|at| priorities[*at]);
        let waiting = by_priority.iter().copied().filter(|at| queries[*at].runs_once()).collect();
        let plan =
            |(at, it): (usize, &Query)| Some((at, it.step_plan.clone()?, Arc::clone(&it.context)));
        let mut steps = StepLoop::new(queries.iter().enumerate().filter_map(plan))?;
        steps.tables.prefer(by_priority.into_iter().filter(|at| priorities[*at].is_some()));
        let nodes = JobNodes::new(&queries, &steps.tables);
        nodes.operators.iter().for_each(|(_, operator)| monitor.watch(operator));
        let disks = Arc::clone(&state.runtime_env().disk_manager);
        Ok(Self {
            queries,
            steps,
            nodes,
            waiting,
            monitor,
            disks,
            has_saved: false,
            has_stepped: false,
        })
    }

    /// The queries, in the order in which they were given.
    pub fn queries(&self) -> &[Query] {
        &self.queries
    }

    /// A view of the progress of all the queries.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// The columns of [`Self::take_dropped_rows`].
    ///
    /// # Errors
    /// Only for a fault in this crate.
    pub fn dropped_rows_schema() -> Result<SchemaRef> {
        Ok(Monitor::new(None).take_dropped_rows()?.schema())
    }

    /// The late and rejected rows since the last call, if any are
    /// [kept](StepOptions::keeps_dropped_rows). No saved state has them, so take them after each
    /// step.
    ///
    /// # Errors
    /// Only for a fault in this crate.
    pub fn take_dropped_rows(&mut self) -> Result<Option<RecordBatch>> {
        self.monitor.has_dropped_rows().then(|| self.monitor.take_dropped_rows()).transpose()
    }

    /// Checks that [`Self::start`] would take a state, from the first part that [`Saved::encode`]
    /// gave for it.
    ///
    /// # Errors
    /// `Plan`, with the difference, if it is that of other queries.
    pub fn check_compatible(&self, first_part: &[u8]) -> Result<()> {
        Recovery::check_compatible(first_part, &self.nodes.layout)
    }

    /// Whether any of its operators keeps rows or results between steps.
    pub fn has_state(&self) -> bool {
        !self.nodes.operators.is_empty()
    }

    /// An empty [`Recovery`], for [`Self::start`].
    pub fn recovery(&self) -> Recovery {
        Recovery::new(Disk::new(&self.disks))
    }

    /// Finds the splits, and reads no row. It goes on from any state that `saved` was given.
    /// The threads and the memory limit may be others than they were.
    ///
    /// # Errors
    /// `Plan`, with the difference, if the state is that of other queries. Any other if a table
    /// cannot be read from where it was left.
    pub async fn start(&mut self, saved: Recovery) -> Result<()> {
        let Some(restored) = saved.restore(&self.nodes)? else {
            for driver in &mut self.steps.tables.all {
                driver.start(None).await?;
            }
            return Ok(());
        };
        self.waiting = restored.waiting;
        for (driver, delta) in self.steps.tables.all.iter_mut().zip(restored.tables) {
            driver.start(Some(&delta)).await?;
        }
        Ok(())
    }

    /// Waits until [`Self::next_step`] would not. Unlike that, it may be cancelled.
    ///
    /// # Errors
    /// If a source fails.
    pub async fn ready(&mut self) -> Result<()> {
        self.measure_state();
        if self.waiting.is_empty() { self.steps.tables.ready().await } else { Ok(()) }
    }

    /// Takes a chunk of one table, and gives the rows that it completes for each query that reads
    /// it, with that query's position. All must be read to their end. `None` follows the last step.
    ///
    /// # Errors
    /// If a source fails, or the step before failed or was not read to its end.
    pub async fn next_step(&mut self) -> Result<Option<Vec<(usize, SendableRecordBatchStream)>>> {
        self.steps.check_idle()?;
        self.has_stepped = true;
        self.measure_state();
        if !self.waiting.is_empty() {
            let at = self.waiting.remove(0);
            let query = &self.queries[at];
            let rows =
                execute_stream(Arc::clone(query.physical_plan()), Arc::clone(&query.context));
            return Ok(Some(vec![(at, rows?)]));
        }
        self.steps.next_step().await
    }

    /// Ends each table that would go on, after the rows that it has by now.
    pub fn drain(&mut self) {
        self.steps.tables.all.iter_mut().for_each(SourceDriver::drain);
    }

    /// False while a table is being read that cannot be read from the middle again, such as the
    /// result of a bounded subquery. The next steps take nothing but the rest of its rows.
    pub fn can_save(&self) -> bool {
        !self.steps.tables.must_finish_a_table()
    }

    /// Freezes the positions of the tables and the state of the operators. Steps may then go on.
    ///
    /// # Errors
    /// If a step is under way, it [cannot be saved](Self::can_save) just now, a query has no
    /// [`StepOptions::saved_as`], or changes are asked for before a whole state was.
    pub fn save(&mut self, checkpoint_kind: CheckpointKind) -> Result<Saved> {
        self.steps.check_idle()?;
        if !self.can_save() {
            return exec_err!("a table that cannot be read from the middle has yet to end");
        }
        if self.queries.iter().any(|query| query.saved_as.is_none()) {
            return exec_err!("a query that is to be saved must be planned with `saved_as`");
        }
        if checkpoint_kind == CheckpointKind::Incremental && !self.has_saved {
            return exec_err!("the first state that a run saves must be whole");
        }
        let JobNodes { layout, operators, tables } = &self.nodes;
        let ids = layout.0.iter().map(QueryLayout::ids).collect::<Result<Vec<_>>>()?;
        let (mut deltas, mut acknowledgements) = (Vec::new(), Vec::new());
        for ((query, node), operator) in operators {
            deltas.push((ids[*query][*node], operator.save(checkpoint_kind)?));
        }
        for ((query, node), driver) in tables.iter().zip(&mut self.steps.tables.all) {
            let (delta, acknowledgement) = driver.save(checkpoint_kind)?;
            deltas.push((ids[*query][*node], delta));
            acknowledgements.extend(acknowledgement);
        }
        let has_changes = self.has_stepped || deltas.iter().any(|(_, it)| !it.replaced.is_empty());
        (self.has_saved, self.has_stepped) = (true, false);
        deltas
            .iter_mut()
            .for_each(|(_, delta)| delta.is_whole = checkpoint_kind == CheckpointKind::Full);
        let (layout, waiting) = (layout.clone(), self.waiting.clone());
        Ok(Saved { layout, waiting, deltas, acknowledgements, has_changes })
    }

    fn measure_state(&self) {
        let state_bytes = self.nodes.operators.iter().map(|(_, it)| it.size_bytes() as u64).sum();
        self.monitor.update(|progress| {
            progress.state_bytes = state_bytes;
            progress.peak_state_bytes = progress.peak_state_bytes.max(state_bytes);
        });
    }
}
