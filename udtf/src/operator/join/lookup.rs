//! Joining each row of a stream with a table as it is just then. It keeps nothing of the stream, so
//! rows keep their order, their lateness and their kind of change.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, RecordBatch};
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

use super::index::Pair;
use super::table::{JoinSpec, JoinTable, picks_of};
use crate::aggregate::evaluate;
use crate::operator::kept_rows::Derivation;
use crate::source::LookupFunction;
use crate::stream::{batch, step_properties};

pub(crate) type Exprs = Vec<Arc<dyn PhysicalExpr>>;

/// What is done to a table's rows before they are joined.
pub(crate) enum LookupStage {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Exprs, SchemaRef),
}

impl LookupStage {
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
impl LookupFunction for ReadOnce {
    async fn find(&mut self, _: &[ArrayRef]) -> Result<Option<RecordBatch>> {
        let Some((plan, context)) = self.0.take() else { return Ok(None) };
        Ok(Some(concat_batches(&plan.schema(), &collect(plan, context).await?)?))
    }
}

pub(crate) struct LookupJoin {
    pub(crate) matching: Arc<JoinSpec>,
    /// Which side the stream is.
    pub(crate) side: usize,
    /// The keys that the lookup function takes: each one's position among the join's keys, and its
    /// type in the table.
    pub(crate) asked: Vec<(usize, DataType)>,
    pub(crate) stages: Vec<LookupStage>,
    /// Whether each row of the stream gives at least one, with its [`Derivation`] after the join's
    /// columns.
    pub(crate) tells_derivations: bool,
    pub(crate) description: String,
}

/// The rows that the lookup function returned last.
struct FoundRows {
    table: JoinTable,
    _memory: MemoryReservation,
}

struct LookupState {
    lookup_function: Box<dyn LookupFunction>,
    found: Option<Arc<FoundRows>>,
}

#[derive(Clone)]
pub(crate) struct LookupJoinExec {
    input: Arc<dyn ExecutionPlan>,
    join: Arc<LookupJoin>,
    table: Arc<Mutex<LookupState>>,
    properties: Arc<PlanProperties>,
}

impl LookupJoinExec {
    /// `schema` ends with the system columns of `input`.
    pub(crate) fn new(
        input: Arc<dyn ExecutionPlan>,
        join: LookupJoin,
        lookup_function: Box<dyn LookupFunction>,
        schema: SchemaRef,
    ) -> Self {
        let properties = step_properties(schema, input.output_partitioning().partition_count());
        let table = Arc::new(Mutex::new(LookupState { lookup_function, found: None }));
        Self { input, join: Arc::new(join), table, properties }
    }

    async fn find(&self, keys: &[ArrayRef], context: &TaskContext) -> Result<Arc<FoundRows>> {
        let LookupJoin { matching, side, asked, stages, .. } = self.join.as_ref();
        // A value that the column's type cannot hold becomes NULL, and so finds nothing.
        let asked = asked.iter().map(|(key, of)| cast(&keys[*key], of));
        let asked = asked.collect::<Result<Vec<_>, _>>()?;
        let table = &mut *self.table.lock().await;
        if let Some(rows) = table.lookup_function.find(&asked).await? {
            table.found = None;
            let rows = stages.iter().try_fold(rows, |rows, stage| stage.apply(&rows))?;
            let found = JoinTable::new(Arc::clone(matching), 1 - side, rows)?;
            let memory = MemoryConsumer::new(self.name()).register(context.memory_pool());
            memory.try_grow(found.size_bytes())?;
            table.found = Some(Arc::new(FoundRows { table: found, _memory: memory }));
        }
        table.found.clone().ok_or_else(|| internal_datafusion_err!("a first lookup gave no rows"))
    }

    async fn join(&self, rows: RecordBatch, context: &TaskContext) -> Result<Vec<RecordBatch>> {
        if rows.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let LookupJoin { matching, side, tells_derivations, .. } = self.join.as_ref();
        let keys = matching.keys_of(*side, &rows)?;
        let FoundRows { table, .. } = &*self.find(&keys, context).await?;
        let (mut search, mut pairs) = (table.search(&rows, &keys)?, Vec::new());
        while let Some(found) = table.next(&mut search, &rows)? {
            pairs.extend(found);
        }
        let derivations = tells_derivations.then(|| with_every_row(&mut pairs, rows.num_rows()));
        let batch_rows = context.session_config().batch_size();
        let result = |(pairs, start): (&[Pair], usize)| {
            let [own, theirs] = picks_of(pairs);
            let mut columns = table.results(&rows, [&own, &theirs])?;
            columns
                .extend(derivations.iter().map(|it| Arc::new(it.slice(start, pairs.len())) as _));
            for system in &rows.columns()[matching.pairing.widths[*side]..] {
                columns.push(take(system, &own, None)?);
            }
            batch(&self.schema(), columns, pairs.len())
        };
        pairs.chunks(batch_rows).zip((0..).step_by(batch_rows)).map(result).collect()
    }
}

/// Adds a pair for each input row that has none. Returns the [`Derivation`] of each pair.
fn with_every_row(pairs: &mut Vec<Pair>, rows: usize) -> Int8Array {
    let (mut found, mut derivations) = (std::mem::take(pairs).into_iter().peekable(), Vec::new());
    for row in 0..rows as u32 {
        let first = found.next_if(|pair| pair.0 == row);
        derivations
            .push(if first.is_some() { Derivation::First } else { Derivation::Nothing } as i8);
        pairs.push(first.unwrap_or((row, None)));
        pairs.extend(std::iter::from_fn(|| found.next_if(|pair| pair.0 == row)));
        derivations.resize(pairs.len(), Derivation::Further as i8);
    }
    derivations.into()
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
