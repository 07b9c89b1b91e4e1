//! A table that a lookup join holds in memory, and reads again from time to time.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionState;
use datafusion::physical_plan::collect;
use windrow_udtf::{Lookup, LookupFunction, LookupSource, StreamTable};

use crate::error::{Error, ErrorKind, Result};
use crate::outage::Outage;

/// The stream waits while the table is read, and then runs at least this many times as long.
const REST_FACTOR: u32 = 4;

/// Where a [`WholeTable`] finds its rows.
#[async_trait]
pub(crate) trait Versions: Debug + Send + Sync {
    /// What changes whenever the rows do, if there is such a thing.
    async fn version(&self) -> Result<Option<i64>>;

    /// As it is now.
    async fn table(&self) -> Result<Arc<dyn TableProvider>>;
}

#[async_trait]
impl Versions for StreamTable {
    async fn version(&self) -> Result<Option<i64>> {
        Ok(None)
    }

    async fn table(&self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(self.clone()))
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
        Ok(Box::new(Reader {
            table: self.clone(),
            lookup,
            version: None,
            read: None,
            outage: None,
        }))
    }
}

struct Reader {
    table: WholeTable,
    lookup: Lookup,
    version: Option<i64>,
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

    async fn changed_rows(&mut self) -> Result<Option<RecordBatch>> {
        let WholeTable { name, schema, versions, state, .. } = &self.table;
        let version = versions.version().await?;
        if version.is_some() && version == self.version {
            return Ok(None);
        }
        let latest = versions.table().await?;
        if !latest.schema().fields().starts_with(schema.fields()) {
            return Err(Error::data(format!("the columns of `{name}` have changed")));
        }
        let plan = latest.scan(state, Some(&self.lookup.columns), &[], None).await?;
        let rows = concat_batches(&plan.schema(), &collect(plan, state.task_ctx()).await?)?;
        self.version = version;
        Ok(Some(rows))
    }
}

#[async_trait]
impl LookupFunction for Reader {
    async fn find(&mut self, _: &[ArrayRef]) -> DataFusionResult<Option<RecordBatch>> {
        if !self.is_due() {
            return Ok(None);
        }
        let began = Instant::now();
        let rows = self.changed_rows().await;
        let has_rows = self.read.replace((began, began.elapsed())).is_some();
        match rows {
            // A job that never ends goes on with the rows that it has, unless that would be for good.
            Err(error)
                if has_rows
                    && !self.lookup.is_bounded
                    && error.kind() != ErrorKind::Unsupported =>
            {
                let task = format!("refresh `{}`", self.table.name);
                self.outage.get_or_insert_with(|| Outage::new(task)).report(error);
                Ok(None)
            }
            rows => {
                self.outage.take().inspect(Outage::end);
                Ok(rows?)
            }
        }
    }
}
