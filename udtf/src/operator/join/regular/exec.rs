//! The regular join as one of DataFusion's operators.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use super::join::RegularJoin;
use crate::operator::parallel::Resources;
use crate::stream::{in_partition_order, step_properties};

#[derive(Clone)]
pub(crate) struct RegularJoinExec {
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    join: Arc<RegularJoin>,
    properties: Arc<PlanProperties>,
}

impl RegularJoinExec {
    pub(crate) fn new(inputs: Vec<Arc<dyn ExecutionPlan>>, join: RegularJoin) -> Self {
        let properties = step_properties(Arc::clone(&join.schema), 1);
        Self { inputs, join: Arc::new(join), properties }
    }
}

impl fmt::Debug for RegularJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for RegularJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.join.description)
    }
}

impl ExecutionPlan for RegularJoinExec {
    fn name(&self) -> &str {
        "RegularJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; 2]
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = |side: usize| {
            Result::<_>::Ok(in_partition_order(&self.inputs[side], &context, Ok)?.boxed())
        };
        let inputs = [input(0)?, input(1)?];
        let results = Arc::clone(&self.join).run(inputs, Resources::new(context));
        let results = stream::once(results).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), results)))
    }
}
