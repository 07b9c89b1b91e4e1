//! A table that a lookup join holds in memory, and brings up to date from time to time.
//!
//! The join indexes the rows that it is given. So it is given the whole table once, for as long as
//! that does not change. A large table that has changed is indexed here instead, and the join is
//! given the rows for each batch of keys.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int8Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::collect;
use windrow_udtf::{Lookup, LookupFunction, LookupSource, StreamTable};

use super::indexed::IndexedRows;
use crate::error::{Error, ErrorKind, Result};
use crate::outage::Outage;

/// The stream waits while the table is read, and then runs at least this many times as long.
const REST_FACTOR: u32 = 4;

/// A table of up to so many rows is given to the join whole after each change.
const SMALL_ROWS: usize = 1 << 16;

/// Where a [`WholeTable`] finds its rows.
pub(crate) trait Versions: Debug + Send + Sync {
    /// The positions of the columns by which a change finds its row. They are none if rows are only
    /// added. `None` if the table is always read whole.
    fn key_of_changes(&self) -> Option<Vec<usize>>;

    /// A reader of the columns at these positions.
    fn reader(&self, columns: Vec<usize>, state: SessionState) -> Box<dyn VersionReader>;
}

#[async_trait]
pub(crate) trait VersionReader: Send {
    /// What has become of the table since the last call that did not fail. The first reads it whole.
    async fn refresh(&mut self) -> Result<Refresh>;
}

pub(crate) enum Refresh {
    Whole(RecordBatch),
    /// Batches for [`IndexedRows::apply`], in their order.
    Changes(Vec<(RecordBatch, Option<Int8Array>)>),
}

pub(crate) async fn scan_whole(
    table: &dyn TableProvider,
    columns: &Vec<usize>,
    state: &SessionState,
) -> Result<RecordBatch> {
    let plan = table.scan(state, Some(columns), &[], None).await?;
    Ok(concat_batches(&plan.schema(), &collect(plan, state.task_ctx()).await?)?)
}

impl Versions for StreamTable {
    fn key_of_changes(&self) -> Option<Vec<usize>> {
        None
    }

    fn reader(&self, columns: Vec<usize>, state: SessionState) -> Box<dyn VersionReader> {
        Box::new(StreamReader { table: self.clone(), columns, state })
    }
}

struct StreamReader {
    table: StreamTable,
    columns: Vec<usize>,
    state: SessionState,
}

#[async_trait]
impl VersionReader for StreamReader {
    async fn refresh(&mut self) -> Result<Refresh> {
        // The planner gives the final rows of a changelog, which a bare scan cannot.
        let table = provider_as_source(Arc::new(self.table.clone()));
        let rows = ViewTable::new(LogicalPlanBuilder::scan("lookup", table, None)?.build()?, None);
        scan_whole(&rows, &self.columns, &self.state).await.map(Refresh::Whole)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct WholeTable {
    pub(crate) name: String,
    pub(crate) schema: SchemaRef,
    pub(crate) versions: Arc<dyn Versions>,
    /// With none, it is read once.
    pub(crate) reload: Option<Duration>,
    pub(crate) state: SessionState,
}

impl WholeTable {
    /// `table` is bounded.
    pub(crate) fn of_stream(
        name: String,
        table: StreamTable,
        reload: Option<Duration>,
        state: &SessionState,
    ) -> Self {
        Self {
            name,
            schema: table.schema(),
            versions: Arc::new(table),
            reload,
            state: state.clone(),
        }
    }
}

impl LookupSource for WholeTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn open(&self, lookup: Lookup) -> DataFusionResult<Box<dyn LookupFunction>> {
        let (mut columns, primary_key) = (lookup.columns.clone(), self.versions.key_of_changes());
        let extra = primary_key.iter().flatten().filter(|at| !lookup.columns.contains(at));
        columns.extend(extra);
        let position = |column: &usize| columns.iter().position(|it| it == column);
        // A join may take floats for equal whose hashes differ.
        let is_hashed = |column: &usize| {
            let of = self.schema.field(*column).data_type();
            !of.is_floating() && !of.is_nested()
        };
        let hashed = lookup.key.iter().enumerate().filter(|(_, column)| is_hashed(column));
        let (asked, lookup_key) = hashed.filter_map(|(at, it)| Some((at, position(it)?))).unzip();
        let memory = MemoryConsumer::new(format!("the rows of `{}`", self.name));
        Ok(Box::new(Reader {
            primary_key: primary_key.map(|key| key.iter().filter_map(position).collect()),
            versions: self.versions.reader(columns, self.state.clone()),
            memory: memory.register(&self.state.runtime_env().memory_pool),
            table: self.clone(),
            lookup,
            asked,
            lookup_key,
            held: Held::Nothing,
            read: None,
            outage: None,
        }))
    }
}

/// The rows to which changes are applied.
enum Held {
    Nothing,
    /// As the join has them.
    Whole(RecordBatch),
    Indexed(Box<IndexedRows>),
}

struct Reader {
    table: WholeTable,
    lookup: Lookup,
    /// Reads the join's columns, and then the rest of the primary key.
    versions: Box<dyn VersionReader>,
    /// The columns that rows are found by, as positions in the join's key and in what is read.
    asked: Vec<usize>,
    lookup_key: Vec<usize>,
    /// Positions in what is read. `None` if there are never any changes.
    primary_key: Option<Vec<usize>>,
    held: Held,
    memory: MemoryReservation,
    /// When the last attempt began, and how long it took.
    read: Option<(Instant, Duration)>,
    outage: Option<Outage>,
}

impl Reader {
    fn is_due(&self) -> bool {
        self.read.is_none_or(|(began, took)| {
            self.table.reload.is_some_and(|it| began.elapsed() >= it.max(took * (1 + REST_FACTOR)))
        })
    }

    /// A job that never ends goes on with the rows that it has, unless that would be for good.
    async fn refresh(&mut self) -> Result<Refresh> {
        match self.versions.refresh().await {
            Err(error)
                if self.read.is_some()
                    && !self.lookup.is_bounded
                    && error.kind() != ErrorKind::Unsupported =>
            {
                let task = format!("refresh `{}`", self.table.name);
                self.outage.get_or_insert_with(|| Outage::new(task)).report(error);
                Ok(Refresh::Changes(Vec::new()))
            }
            refresh => {
                self.outage.take().inspect(Outage::end);
                refresh
            }
        }
    }

    /// Gives all the rows, if the join is to have them anew.
    fn apply(&mut self, refresh: Refresh) -> Result<Option<RecordBatch>> {
        let changes = match refresh {
            Refresh::Whole(rows) => {
                self.held =
                    self.primary_key.as_ref().map_or(Held::Nothing, |_| Held::Whole(rows.clone()));
                self.memory.free();
                return Ok(Some(rows));
            }
            Refresh::Changes(changes) if changes.is_empty() => return Ok(None),
            Refresh::Changes(changes) => changes,
        };
        let mut indexed = match std::mem::replace(&mut self.held, Held::Nothing) {
            Held::Indexed(indexed) => indexed,
            Held::Whole(rows) => {
                let primary_key = self.primary_key.clone().unwrap_or_default();
                Box::new(IndexedRows::new(rows, self.lookup_key.clone(), primary_key)?)
            }
            Held::Nothing => return Err(Error::internal("a table has changed that is not held")),
        };
        changes.into_iter().try_for_each(|(rows, kinds)| indexed.apply(rows, kinds.as_ref()))?;
        if indexed.num_rows() <= SMALL_ROWS || self.asked.is_empty() {
            return self.apply(Refresh::Whole(indexed.all()?));
        }
        self.memory.try_resize(indexed.size_bytes())?;
        self.held = Held::Indexed(indexed);
        Ok(None)
    }
}

#[async_trait]
impl LookupFunction for Reader {
    async fn find(&mut self, keys: &[ArrayRef]) -> DataFusionResult<Option<RecordBatch>> {
        let mut rows = None;
        if self.is_due() {
            let began = Instant::now();
            let refresh = self.refresh().await?;
            rows = self.apply(refresh)?;
            self.read = Some((began, began.elapsed()));
        }
        if let Held::Indexed(indexed) = &mut self.held {
            let keys = Vec::from_iter(self.asked.iter().map(|at| Arc::clone(&keys[*at])));
            rows = Some(indexed.find(&keys)?);
        }
        let columns = Vec::from_iter(0..self.lookup.columns.len());
        Ok(rows.map(|rows| rows.project(&columns)).transpose()?)
    }
}
