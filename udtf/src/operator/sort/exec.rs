//! The sort as one of DataFusion's operators.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

use super::external::Sort;
use crate::operator::parallel::Resources;
use crate::stream::in_partition_order;

/// With one partition in its `properties`, it sorts all those of its input together.
#[derive(Clone)]
pub(crate) struct ExternalSortExec {
    pub(crate) input: Arc<dyn ExecutionPlan>,
    pub(crate) sort: Arc<Sort>,
    pub(crate) properties: Arc<PlanProperties>,
}

impl fmt::Debug for ExternalSortExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ExternalSortExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: keys=[{}]", self.name(), self.sort.description)?;
        self.sort.fetch.map_or(Ok(()), |fetch| write!(f, ", fetch={fetch}"))
    }
}

impl ExecutionPlan for ExternalSortExec {
    fn name(&self) -> &str {
        "ExternalSortExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = match self.properties.partitioning.partition_count() {
            1 => in_partition_order(&self.input, &context, Ok)?,
            _ => self.input.execute(partition, Arc::clone(&context))?.boxed(),
        };
        let sorted = Arc::clone(&self.sort).apply(rows, Resources::new(context));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), sorted)))
    }
}
