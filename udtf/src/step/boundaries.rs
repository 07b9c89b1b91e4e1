//! The hook by which a cluster divides a plan into stages.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

use super::step_loop::StepPlan;
use crate::stream::{Partitioner, Stream};

/// Puts a boundary beneath each keyed operator, and one above the last.
pub(crate) trait StageBoundaries: Debug + Send + Sync {
    /// Ends a stage at `sender`, and gives the stream by which the next stage reads its rows. With
    /// no `partitioner`, they all go to one task. `sender.order` is the order that the receiving
    /// operator's own results must have.
    fn beneath(&self, sender: StepPlan, partitioner: Option<Partitioner>) -> Stream;

    /// All the rows of `sender`, as a plan that runs once.
    fn above(&self, sender: StepPlan) -> Arc<dyn ExecutionPlan>;
}
