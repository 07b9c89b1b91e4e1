//! Joining each row of a stream with a table as it is just then. It keeps nothing of the stream, so
//! rows keep their order, their lateness and their kind of change.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{cast, concat_batches, filter_record_batch, take};
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr,
    PlanProperties, collect,
};
use futures::{TryStreamExt, stream};
use tokio::sync::Mutex;

use super::table::{JoinTable, Matching, picks_of};
use crate::aggregate::evaluate;
use crate::step::{Finder, batch, step_properties};

type Exprs = Vec<Arc<dyn PhysicalExpr>>;

/// What is done to a table's rows before they are joined.
pub(crate) enum Stage {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Exprs, SchemaRef),
}

impl Stage {
    fn apply(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        match self {
            Self::Filter(condition) => {
                let holds = condition.evaluate(rows)?.into_array(rows.num_rows())?;
                Ok(filter_record_batch(rows, as_boolean_array(&holds)?)?)
            }
            Self::Project(exprs, schema) => batch(schema, evaluate(exprs, rows)?, rows.num_rows()),
        }
    }
}

/// The rows of a bounded plan, which is run when they are first needed.
pub(crate) struct ReadOnce(pub(crate) Option<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)>);

#[async_trait]
impl Finder for ReadOnce {
    async fn find(&mut self, _: &[ArrayRef]) -> Result<Option<RecordBatch>> {
        let Some((plan, context)) = self.0.take() else { return Ok(None) };
        Ok(Some(concat_batches(&plan.schema(), &collect(plan, context).await?)?))
    }
}

pub(crate) struct LookupJoin {
    pub(crate) matching: Arc<Matching>,
    /// Which side the stream is.
    pub(crate) side: usize,
    /// The keys that the finder takes, by their position among all keys, and their types there.
    pub(crate) asked: Vec<(usize, DataType)>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) description: String,
}

/// What the finder gave last.
struct Found {
    table: JoinTable,
    _memory: MemoryReservation,
}

struct Table {
    finder: Box<dyn Finder>,
    found: Option<Arc<Found>>,
}

#[derive(Clone)]
pub(crate) struct LookupJoinExec {
    input: Arc<dyn ExecutionPlan>,
    join: Arc<LookupJoin>,
    table: Arc<Mutex<Table>>,
    properties: Arc<PlanProperties>,
}

impl LookupJoinExec {
    /// `schema` ends with the hidden column of `input`, if that has one.
    pub(crate) fn new(
        input: Arc<dyn ExecutionPlan>,
        join: LookupJoin,
        finder: Box<dyn Finder>,
        schema: SchemaRef,
    ) -> Self {
        let properties = step_properties(schema, input.output_partitioning().partition_count());
        let table = Arc::new(Mutex::new(Table { finder, found: None }));
        Self { input, join: Arc::new(join), table, properties }
    }

    async fn find(&self, keys: &[ArrayRef], context: &TaskContext) -> Result<Arc<Found>> {
        let LookupJoin { matching, side, asked, stages, .. } = self.join.as_ref();
        // A value that the column's type cannot hold becomes NULL, and so finds nothing.
        let asked = asked.iter().map(|(key, of)| cast(&keys[*key], of));
        let asked = asked.collect::<Result<Vec<_>, _>>()?;
        let table = &mut *self.table.lock().await;
        if let Some(rows) = table.finder.find(&asked).await? {
            table.found = None;
            let rows = stages.iter().try_fold(rows, |rows, stage| stage.apply(&rows))?;
            let found = JoinTable::new(Arc::clone(matching), 1 - side, rows)?;
            let memory = MemoryConsumer::new(self.name()).register(context.memory_pool());
            memory.try_grow(found.size_bytes())?;
            table.found = Some(Arc::new(Found { table: found, _memory: memory }));
        }
        table.found.clone().ok_or_else(|| internal_datafusion_err!("a first lookup gave no rows"))
    }

    async fn join(&self, rows: RecordBatch, context: &TaskContext) -> Result<Vec<RecordBatch>> {
        if rows.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let LookupJoin { matching, side, .. } = self.join.as_ref();
        let keys = matching.keys_of(*side, &rows)?;
        let Found { table, .. } = &*self.find(&keys, context).await?;
        let (mut search, mut results) = (table.search(&rows, &keys)?, Vec::new());
        while let Some(pairs) = table.next(&mut search, &rows)? {
            for pairs in pairs.chunks(context.session_config().batch_size()) {
                let [own, theirs] = picks_of(pairs);
                let mut columns = table.results(&rows, [&own, &theirs])?;
                for hidden in &rows.columns()[matching.pairing.widths[*side]..] {
                    columns.push(take(hidden, &own, None)?);
                }
                results.push(batch(&self.schema(), columns, pairs.len())?);
            }
        }
        Ok(results)
    }
}

impl fmt::Debug for LookupJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for LookupJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "LookupJoinExec: {}", self.join.description)
    }
}

impl ExecutionPlan for LookupJoinExec {
    fn name(&self) -> &str {
        "LookupJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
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
        let plan = self.clone();
        let joined = self.input.execute(partition, Arc::clone(&context))?.and_then(move |rows| {
            let (plan, context) = (plan.clone(), Arc::clone(&context));
            async move {
                let batches = plan.join(rows, &context).await?;
                Ok(stream::iter(batches.into_iter().map(Result::<_>::Ok)))
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), joined.try_flatten())))
    }
}
