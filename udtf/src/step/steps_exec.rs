//! The step loop as an operator.
//!
//! Beneath a [`StepsExec`] the plan runs once for each chunk. Above it, DataFusion sees one
//! ordinary stream, so a sort, a limit or a join there runs once, over all the rows.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{Boundedness, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};

use super::step_loop::{StepLoop, StepPlan};
use crate::stream::step_properties;

#[derive(Debug, Clone)]
pub(crate) struct StepsExec {
    pub(crate) step_plan: StepPlan,
    properties: Arc<PlanProperties>,
    /// The step is hidden from DataFusion's optimizer, which would repartition its rows.
    shows_step: bool,
}

impl StepsExec {
    pub(crate) fn new(step_plan: StepPlan) -> Self {
        let boundedness = match step_plan.pipeline.is_bounded() {
            true => Boundedness::Bounded,
            false => Boundedness::Unbounded { requires_infinite_memory: false },
        };
        let properties = PlanProperties::clone(&step_properties(Arc::clone(&step_plan.schema), 1))
            .with_boundedness(boundedness)
            .with_scheduling_type(SchedulingType::Cooperative);
        Self { step_plan, properties: Arc::new(properties), shows_step: false }
    }
}

impl DisplayAs for StepsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "StepsExec: order={:?}", self.step_plan.order)
    }
}

impl ExecutionPlan for StepsExec {
    fn name(&self) -> &str {
        "StepsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        if self.shows_step { vec![&self.step_plan.stream.plan] } else { Vec::new() }
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(step) = children.pop() else { return Ok(self) };
        let mut exec = Self::clone(&self);
        exec.step_plan.stream.plan = step;
        Ok(Arc::new(exec))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let steps = StepLoop::new([(0, self.step_plan.clone(), context)])?;
        let steps = stream::try_unfold(steps, |mut steps| async {
            let rows = steps.next_step().await?.and_then(|mut outputs| outputs.pop());
            Result::<_>::Ok(rows.map(|(_, rows)| (rows, steps)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), steps.try_flatten())))
    }
}

/// The last of the optimizer's rules: it lets EXPLAIN see inside the steps.
#[derive(Debug)]
pub(crate) struct RevealSteps;

impl PhysicalOptimizerRule for RevealSteps {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| {
            Ok(match plan.downcast_ref::<StepsExec>() {
                Some(steps) => {
                    Transformed::yes(Arc::new(StepsExec { shows_step: true, ..steps.clone() }) as _)
                }
                None => Transformed::no(plan),
            })
        })
        .data()
    }

    fn name(&self) -> &str {
        "reveal_steps"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
