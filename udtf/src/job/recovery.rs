//! Reading saved state back, in whichever format it is.

use datafusion::common::{DataFusionError, Result, not_impl_datafusion_err};

use super::format1::{FORMAT_1, Format1Chain, check_format1, restore_format1};
use super::identity::{JobLayout, NodeId};
use super::nodes::JobNodes;
use super::saved::{RecordChain, ReplayedState, STATE_VERSION, missing_part};
use crate::state::{Disk, StateDelta};

/// Gathers what a [`StepSet`](crate::StepSet) starts from: nothing, or a whole state and the
/// changes after it.
pub struct Recovery {
    disk: Disk,
    current: RecordChain<JobLayout, NodeId>,
    format1: Format1Chain,
}

/// What a job goes on from, once its operators have taken their state.
pub(super) struct RestoredJob {
    /// The queries that have yet to run once.
    pub(super) waiting: Vec<usize>,
    /// The saved position of each of the job's tables.
    pub(super) tables: Vec<StateDelta>,
}

impl Recovery {
    pub(super) fn new(disk: Disk) -> Self {
        Self { disk, current: RecordChain::new(), format1: RecordChain::new() }
    }

    /// Takes the next of the parts that [`Saved::encode`](crate::Saved::encode) gave, from the
    /// whole state on.
    ///
    /// # Errors
    /// If it is no such part, or state that was on disk cannot be written there again.
    pub fn add(&mut self, part: &[u8]) -> Result<()> {
        match part {
            [STATE_VERSION, records @ ..] => self.current.add(records, &self.disk),
            [FORMAT_1, records @ ..] => self.format1.add(records, &self.disk),
            _ => Err(later_release()),
        }
    }

    /// Fails if the state that begins with `first_part` is not compatible with the job's `layout`.
    pub(super) fn check_compatible(first_part: &[u8], layout: &JobLayout) -> Result<()> {
        match first_part {
            [STATE_VERSION, records @ ..] => {
                layout.match_nodes(&RecordChain::<_, NodeId>::layout_of(records)?).map(drop)
            }
            [FORMAT_1, records @ ..] => check_format1(&Format1Chain::layout_of(records)?, layout),
            _ => Err(later_release()),
        }
    }

    /// Gives each operator of `job` its state. `None` if there is no state.
    pub(super) fn restore(self, job: &JobNodes) -> Result<Option<RestoredJob>> {
        if let Some(state) = self.format1.replay()? {
            let waiting = state.waiting.clone();
            return Ok(Some(RestoredJob {
                waiting,
                tables: restore_format1(state, job, &self.disk)?,
            }));
        }
        let Some(ReplayedState { layout, waiting, mut deltas }) = self.current.replay()? else {
            return Ok(None);
        };
        let ids = job.layout.match_nodes(&layout)?;
        let mut take = |id: NodeId| deltas.remove(&id).ok_or_else(missing_part);
        for ((query, node), operator) in &job.operators {
            if let Some(id) = ids[*query][*node] {
                operator.restore(take(id)?)?;
            }
        }
        let tables = job
            .tables
            .iter()
            .map(|(query, node)| take(ids[*query][*node].ok_or_else(missing_part)?));
        Ok(Some(RestoredJob { waiting, tables: tables.collect::<Result<_>>()? }))
    }
}

fn later_release() -> DataFusionError {
    not_impl_datafusion_err!("the state was saved by a later release")
}
