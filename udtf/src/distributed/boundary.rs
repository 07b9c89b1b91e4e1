//! The boundaries between the stages of one query.

use std::fmt;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::shuffle_read::{ShuffleInput, ShuffleReadExec};
use crate::step::{StageBoundaries, StepPlan};
use crate::stream::{Partitioner, RowOrder, Stream};

pub(super) struct Boundary {
    /// The plan of the stage before it.
    pub(super) sender: StepPlan,
    pub(super) routing: Routing,
    pub(super) input: Arc<ShuffleInput>,
}

/// How the rows that cross a boundary reach the tasks of the next stage.
pub(super) enum Routing {
    ByKey(Partitioner),
    ToOneTask,
    /// As the query's caller says, since the next stage is the last.
    ByCaller,
}

/// Collects the boundaries while a query is planned, from its leaves up.
#[derive(Default)]
pub(super) struct BoundaryCollector(Mutex<Vec<Boundary>>);

impl BoundaryCollector {
    fn add(&self, sender: StepPlan, routing: Routing) -> Arc<ShuffleInput> {
        let input = Arc::new(ShuffleInput::new(&sender));
        self.0.lock().push(Boundary { sender, routing, input: Arc::clone(&input) });
        input
    }

    /// The boundaries refer back to the collector through their plans, so they must be taken.
    pub(super) fn take(&self) -> Vec<Boundary> {
        std::mem::take(&mut self.0.lock())
    }
}

impl StageBoundaries for BoundaryCollector {
    fn beneath(&self, sender: StepPlan, partitioner: Option<Partitioner>) -> Stream {
        let Stream { layout, lineage, .. } = sender.stream.clone();
        let input = self.add(sender, partitioner.map_or(Routing::ToOneTask, Routing::ByKey));
        let watermark = input.watermark.clone();
        Stream { plan: Arc::new(ShuffleReadExec::new(input, false)), layout, watermark, lineage }
    }

    fn above(&self, sender: StepPlan) -> Arc<dyn ExecutionPlan> {
        let sender = StepPlan { order: RowOrder::Any, ..sender };
        Arc::new(ShuffleReadExec::new(self.add(sender, Routing::ByCaller), true))
    }
}

impl fmt::Debug for BoundaryCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoundaryCollector").finish_non_exhaustive()
    }
}
