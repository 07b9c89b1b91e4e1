//! A query's stages as a plan for Ballista, to which each is one opaque node.
//!
//! ```text
//!   StageExec ─▶ hash by label ─▶ StageExec ─▶ hash by label ─▶ the client
//! ```
//!
//! A row of that plan is a whole packet: see [`super::post`].

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use serde::{Deserialize, Serialize};
use windrow_udtf::Stage;

use super::post::{SCHEMA, label_column};

/// The serialized form of a [`StageExec`]: the job, and one of its stages.
#[derive(Serialize, Deserialize)]
pub(super) struct StageSpec {
    #[serde(with = "serde_bytes")]
    pub(super) graph: Vec<u8>,
    pub(super) stage: Stage,
    /// How many tasks each of its inputs has.
    pub(super) senders: Vec<usize>,
    pub(super) is_last: bool,
}

/// Runs one task of a stage, on the streams of its inputs.
pub(super) type Runner = Arc<
    dyn Fn(Arc<StageSpec>, usize, Vec<SendableRecordBatchStream>) -> SendableRecordBatchStream
        + Send
        + Sync,
>;

/// One stage as a node of Ballista's plan. Each of its partitions is a task.
#[derive(Clone)]
pub(super) struct StageExec {
    pub(super) order: Arc<StageSpec>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// What runs a task. Only an executor has it.
    runner: Option<Runner>,
    properties: Arc<PlanProperties>,
}

/// The plan of the stage `at`, and of those before it.
///
/// The last is shuffled too, since Ballista does not try a final stage again after an I/O error.
pub(super) fn plan(graph: &[u8], stages: &[Stage], at: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let stage = stages[at].clone();
    let inputs =
        stage.inputs.iter().map(|input| plan(graph, stages, *input)).collect::<Result<_>>()?;
    let outputs = Partitioning::Hash(label_column(), stage.outputs);
    let senders = stage.inputs.iter().map(|input| stages[*input].tasks.len()).collect();
    let order =
        StageSpec { graph: graph.to_vec(), stage, senders, is_last: at + 1 == stages.len() };
    Ok(Arc::new(RepartitionExec::try_new(Arc::new(StageExec::new(order, inputs, None)), outputs)?))
}

impl StageExec {
    pub(super) fn new(
        order: StageSpec,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        runner: Option<Runner>,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&SCHEMA)),
            Partitioning::UnknownPartitioning(order.stage.tasks.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { order: Arc::new(order), inputs, runner, properties: Arc::new(properties) }
    }
}

impl fmt::Debug for StageExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "StageExec: tasks={}", self.order.stage.tasks.len())
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        "StageExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(&self, task: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (Some(runner), Some(own)) = (&self.runner, self.order.stage.tasks.get(task)) else {
            return exec_err!("only an executor runs a task");
        };
        let open = |(input, output): &(usize, usize)| match self.inputs.get(*input) {
            Some(input) => input.execute(*output, Arc::clone(&context)),
            None => exec_err!("a task lacks an input"),
        };
        Ok(runner(
            Arc::clone(&self.order),
            task,
            own.inputs.iter().map(open).collect::<Result<_>>()?,
        ))
    }
}
