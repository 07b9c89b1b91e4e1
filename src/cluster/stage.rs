//! A query's stages as a plan for Ballista, to which each is one opaque node.
//!
//! ```text
//!   StageExec ─▶ hash by label ─▶ StageExec ─▶ hash by label ─▶ the client
//! ```
//!
//! A row of that plan is a whole packet, with a label that hashes to the share that it is for.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type, UInt64Type};
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties,
};
use serde::{Deserialize, Serialize};
use windrow_udtf::Stage;

/// A row has a packet, or else the bytes that some tasks have sent.
pub(super) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("label", DataType::UInt32, false),
        Field::new("packet", DataType::LargeBinary, true),
        Field::new("sent_bytes", DataType::UInt64, false),
    ]))
});

pub(super) fn row(label: u32, packet: Option<&[u8]>, sent_bytes: u64) -> Result<RecordBatch> {
    let packet = Arc::new(LargeBinaryArray::from(vec![packet]));
    let (label, sent) = (UInt32Array::from(vec![label]), UInt64Array::from(vec![sent_bytes]));
    Ok(RecordBatch::try_new(Arc::clone(&SCHEMA), vec![Arc::new(label), packet, Arc::new(sent)])?)
}

pub(super) fn packets(rows: &RecordBatch) -> impl Iterator<Item = &[u8]> {
    rows.column(1).as_binary::<i64>().iter().flatten()
}

pub(super) fn sent_bytes(rows: &RecordBatch) -> u64 {
    rows.column(2).as_primitive::<UInt64Type>().values().iter().sum()
}

fn label_column() -> Vec<Arc<dyn PhysicalExpr>> {
    vec![Arc::new(Column::new("label", 0))]
}

/// For each of so many shares, a label that DataFusion's hash sends there.
pub(super) fn labels(shares: usize) -> Result<Vec<u32>> {
    let mut hash =
        BatchPartitioner::new_hash_partitioner(label_column(), shares, Default::default())?;
    let candidates = Arc::new(UInt32Array::from_iter_values(0..64 * shares as u32)) as _;
    let mut labels = vec![None; shares];
    hash.partition(RecordBatch::try_from_iter([("label", candidates)])?, |share, rows| {
        labels[share] = rows.column(0).as_primitive::<UInt32Type>().values().first().copied();
        Ok(())
    })?;
    Option::from_iter(labels).map_or_else(|| exec_err!("a share has no label"), Ok)
}

/// What a [`StageExec`] is sent as.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    #[serde(with = "serde_bytes")]
    pub(super) brief: Vec<u8>,
    pub(super) stage: Stage,
    pub(super) is_last: bool,
}

/// Runs a task of an order, on the streams of its inputs.
pub(super) type Runner = Arc<
    dyn Fn(Arc<Order>, usize, Vec<SendableRecordBatchStream>) -> SendableRecordBatchStream
        + Send
        + Sync,
>;

/// Each of its partitions is a task.
#[derive(Clone)]
pub(super) struct StageExec {
    pub(super) order: Arc<Order>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// Only an executor has one.
    runner: Option<Runner>,
    properties: Arc<PlanProperties>,
}

/// The plan of the stage `at`, and of those before it.
///
/// The last is shuffled too, since Ballista does not recover from a lost input in a final stage.
pub(super) fn plan(brief: &[u8], stages: &[Stage], at: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let stage = stages[at].clone();
    let inputs =
        stage.inputs.iter().map(|input| plan(brief, stages, *input)).collect::<Result<_>>()?;
    let shares = Partitioning::Hash(label_column(), stage.shares);
    let order = Order { brief: brief.to_vec(), stage, is_last: at + 1 == stages.len() };
    Ok(Arc::new(RepartitionExec::try_new(Arc::new(StageExec::new(order, inputs, None)), shares)?))
}

impl StageExec {
    pub(super) fn new(
        order: Order,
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
        let open = |(input, share): &(usize, usize)| match self.inputs.get(*input) {
            Some(input) => input.execute(*share, Arc::clone(&context)),
            None => exec_err!("a task lacks an input"),
        };
        Ok(runner(
            Arc::clone(&self.order),
            task,
            own.inputs.iter().map(open).collect::<Result<_>>()?,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_of_shares_has_its_labels() {
        for shares in (1..70).chain([1000, 1024]) {
            let labels = std::collections::BTreeSet::from_iter(labels(shares).unwrap());
            assert_eq!(labels.len(), shares);
        }
    }
}
