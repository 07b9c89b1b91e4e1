//! Which table the next step takes its chunk from.
//!
//! Tables take turns. But tables that meet in a join, or in a union beneath a window, form an
//! [`AlignmentGroup`] and behave like the splits of one table. A table that is ahead is not read,
//! and an idle table takes its watermark from the others. An idle table does so even if no operator
//! waits for it, because the watermark of the query's result does.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use futures::FutureExt;
use futures::future::select_all;

use super::chunk::StepInput;
use super::driver::SourceDriver;
use super::pipeline::{AlignmentGroup, Pipeline};

/// How long a table that may be read ahead waits for one that lags, and has yet to say that it has
/// no rows.
const LAGGARD_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct SourceDrivers {
    /// In the order in which the plans first name their tables.
    pub(crate) all: Vec<SourceDriver>,
    /// The alignment groups, each with two or more positions in `all`.
    groups: Vec<AlignmentGroup<usize>>,
    /// For each plan, the group of its tables that have a watermark, if there are two or more.
    companions: Vec<AlignmentGroup<usize>>,
    /// The plans whose tables are read to their ends before any others, in this order.
    preferred: Vec<usize>,
    /// The table that is asked first.
    turn: usize,
    /// Whether that table has been found ready, and its chunk has yet to be taken.
    is_ready: bool,
}

impl SourceDrivers {
    /// Each plan comes with the number by which [`Self::next_readers`] names it.
    pub(crate) fn new(plans: &[(usize, Arc<Pipeline>)]) -> Result<Self> {
        let mut tables: Vec<Arc<StepInput>> = Vec::new();
        for table in plans.iter().flat_map(|(_, plan)| plan.tables()) {
            if !tables.iter().any(|other| other.shares_reader(&table)) {
                tables.push(table);
            }
        }
        let by_position = |group: AlignmentGroup| {
            let is_member =
                |at: &usize| group.tables.iter().any(|it| it.shares_reader(&tables[*at]));
            let tables = Vec::from_iter((0..tables.len()).filter(is_member));
            (tables.len() > 1).then_some(AlignmentGroup { tables, reads_ahead: group.reads_ahead })
        };
        let groups = plans.iter().flat_map(|(_, plan)| plan.alignment_groups());
        let groups: Vec<_> = groups.filter_map(by_position).collect();
        let timed = |(_, plan): &(usize, Arc<Pipeline>)| {
            let tables = plan.tables().into_iter().filter(|it| it.has_watermark).collect();
            AlignmentGroup { tables, reads_ahead: false }
        };
        let companions: Vec<_> = plans.iter().map(timed).filter_map(by_position).collect();
        let driver = |at: usize| {
            let is_in =
                |groups: &[AlignmentGroup<usize>]| groups.iter().any(|it| it.tables.contains(&at));
            SourceDriver::new(&tables[at], plans, (is_in(&groups), is_in(&companions)))
        };
        let all = (0..tables.len()).map(driver).collect::<Result<_>>()?;
        Ok(Self { all, groups, companions, preferred: Vec::new(), turn: 0, is_ready: false })
    }

    /// Puts the tables of `plans`, which end, before all others. A plan that shares a table is left
    /// out, since that table may have to wait for one of the others.
    pub(crate) fn prefer(&mut self, plans: impl Iterator<Item = usize>) {
        let has_own_tables = |plan: &usize| {
            let is_shared = |it: &SourceDriver| {
                it.readers().any(|it| it == *plan) && it.readers().any(|it| it != *plan)
            };
            !self.all.iter().any(is_shared)
        };
        self.preferred = plans.filter(has_own_tables).collect();
    }

    /// Whether the table `at` must wait for the end of a preferred plan.
    fn yields(&self, at: usize) -> bool {
        let reads = |driver: &SourceDriver, plan: usize| driver.readers().any(|it| it == plan);
        let is_running =
            |plan: &&usize| self.all.iter().any(|it| reads(it, **plan) && !it.has_ended());
        self.preferred.iter().find(is_running).is_some_and(|plan| !reads(&self.all[at], *plan))
    }

    pub(crate) fn have_ended(&self) -> bool {
        self.all.iter().all(SourceDriver::has_ended)
    }

    /// How long a table must wait before it is read, or `None` if it may not be read now. A table
    /// that is idle is first moved up to the others.
    fn align(&mut self, at: usize) -> Option<Duration> {
        let groups = if self.all[at].reads_as_ready() { &self.companions } else { &self.groups };
        let groups = groups.iter().filter(|group| group.tables.contains(&at));
        let members = groups
            .flat_map(|group| group.tables.iter().map(|it| (&self.all[*it], group.reads_ahead)));
        let running = members.filter(|(driver, _)| !driver.has_ended());
        let active = running.clone().filter(|(driver, _)| !driver.is_idle());
        let (own, mut wait) = (&self.all[at], Some(Duration::ZERO));
        if own.is_idle() {
            let lowest = active.map(|(driver, _)| driver.watermark()).min();
            let highest = running.map(|(driver, _)| driver.watermark()).max();
            lowest
                .or(highest)
                .into_iter()
                .for_each(|watermark| self.all[at].advance_idle_watermark(watermark));
        } else if !own.reads_as_ready() {
            for (laggard, reads_ahead) in active.filter(|(it, _)| it.watermark() < own.watermark())
            {
                let needed = if laggard.is_caught_up() { Duration::ZERO } else { LAGGARD_WAIT };
                wait = wait.filter(|_| reads_ahead).map(|wait| wait.max(needed));
            }
        }
        wait.filter(|_| !self.all[at].has_ended() && !self.all[at].awaits_its_turn())
    }

    /// Whether a table is part of the way through rows that it could not give again.
    pub(crate) fn must_finish_a_table(&self) -> bool {
        self.all.iter().any(SourceDriver::must_finish)
    }

    /// Waits until [`Self::advance`] would not. It may be cancelled.
    pub(crate) async fn ready(&mut self) -> Result<()> {
        // A table may report its reason for a step only once.
        if !self.is_ready {
            self.choose_table().await?;
            self.is_ready = true;
        }
        Ok(())
    }

    async fn choose_table(&mut self) -> Result<()> {
        // A start that lost the race below would begin again in every step.
        for driver in &mut self.all {
            driver.start(None).await?;
        }
        let finishing = self.all.iter().position(SourceDriver::must_finish);
        if let Some(at) = finishing {
            self.turn = at;
            return self.all[at].ready().await;
        }
        let waits = Vec::from_iter(
            (0..self.all.len()).map(|at| self.align(at).filter(|_| !self.yields(at))),
        );
        let mut tables = Vec::from_iter(self.all.iter_mut().enumerate());
        tables.rotate_left(self.turn);
        let ready = tables.into_iter().filter_map(|(at, driver)| {
            let wait = waits[at]?;
            let ready = async move {
                if !wait.is_zero() {
                    tokio::time::sleep(wait).await;
                }
                driver.ready().await.map(|()| at)
            };
            Some(ready.boxed())
        });
        let ready = Vec::from_iter(ready);
        if !ready.is_empty() {
            self.turn = select_all(ready).await.0?;
        }
        Ok(())
    }

    /// The plans that read the table that [`Self::ready`] has chosen.
    pub(crate) fn next_readers(&self) -> Vec<usize> {
        self.all[self.turn].readers().collect()
    }

    /// Puts a chunk of that table where its plans take it from.
    pub(crate) async fn advance(&mut self) -> Result<()> {
        let turn = self.turn;
        (self.turn, self.is_ready) = ((turn + 1) % self.all.len(), false);
        self.all[turn].advance().await
    }
}
