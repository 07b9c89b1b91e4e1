//! A system table that lists a table's metadata: how one is declared, and how it is scanned.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::read::exec::{PaimonScanExec, PlannedSplits, unreadable};
use crate::connector::paimon::rows::Batches;
use crate::error::Result;

/// A row of a system table.
#[async_trait]
pub(super) trait SystemRow: Sized + Send + 'static {
    /// Reads all the rows, in the order in which a query gives them.
    async fn list(handle: &Handle) -> Result<Vec<Self>>;

    /// Adds the system table's columns, in order.
    fn columns(columns: &mut SystemColumns<Self>);
}

/// Builds the columns of some rows. Each method takes a column's name, and its value in a row.
pub(super) struct SystemColumns<'a, R> {
    rows: &'a [R],
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<R> SystemColumns<'_, R> {
    pub(super) fn string<V: Into<Option<String>>>(&mut self, name: &'static str, of: fn(&R) -> V) {
        let values = Vec::from_iter(self.rows.iter().map(|row| of(row).into()));
        self.add(name, Arc::new(StringArray::from(values)));
    }

    pub(super) fn int<V: Into<Option<i32>>>(&mut self, name: &'static str, of: fn(&R) -> V) {
        let values = Vec::from_iter(self.rows.iter().map(|row| of(row).into()));
        self.add(name, Arc::new(Int32Array::from(values)));
    }

    pub(super) fn bigint<V: Into<Option<i64>>>(&mut self, name: &'static str, of: fn(&R) -> V) {
        let values = Vec::from_iter(self.rows.iter().map(|row| of(row).into()));
        self.add(name, Arc::new(Int64Array::from(values)));
    }

    /// Adds a `TIMESTAMP(3)`, from milliseconds since 1970.
    pub(super) fn timestamp<V: Into<Option<i64>>>(&mut self, name: &'static str, of: fn(&R) -> V) {
        let values = Vec::from_iter(self.rows.iter().map(|row| of(row).into()));
        self.add(name, Arc::new(TimestampMillisecondArray::from(values)));
    }

    /// Adds a column of any type, which `of` builds from all the rows.
    pub(super) fn array(&mut self, name: &'static str, of: fn(&[R]) -> ArrayRef) {
        self.add(name, of(self.rows));
    }

    fn add(&mut self, name: &'static str, values: ArrayRef) {
        let is_nullable = true;
        self.columns.push((name, values, is_nullable));
    }
}

/// The system table of the rows `R`. They are read when a query scans it.
pub(super) fn listing<R: SystemRow>(
    handle: &Handle,
    name: String,
) -> Result<Arc<dyn TableProvider>> {
    let schema = to_batch::<R>(&[])?.schema();
    Ok(Arc::new(Listing { name, handle: handle.clone(), schema, read: read::<R> }))
}

fn read<R: SystemRow>(handle: &Handle) -> BoxFuture<'_, Result<RecordBatch>> {
    R::list(handle).map(|rows| to_batch(&rows?)).boxed()
}

fn to_batch<R: SystemRow>(rows: &[R]) -> Result<RecordBatch> {
    let mut columns = SystemColumns { rows, columns: Vec::new() };
    R::columns(&mut columns);
    Ok(RecordBatch::try_from_iter_with_nullable(columns.columns)?)
}

#[derive(Debug)]
struct Listing {
    name: String,
    handle: Handle,
    schema: SchemaRef,
    read: fn(&Handle) -> BoxFuture<'_, Result<RecordBatch>>,
}

#[async_trait]
impl TableProvider for Listing {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let mut rows = (self.read)(&self.handle).await.map_err(|it| unreadable(&self.name, it))?;
        if let Some(projection) = projection {
            rows = rows.project(projection)?;
        }
        Ok(Arc::new(PaimonScanExec::new(&self.name, rows.schema(), Arc::new(ListedRows(rows)))))
    }
}

/// The rows of a system table, as one split.
#[derive(Debug)]
struct ListedRows(RecordBatch);

impl PlannedSplits for ListedRows {
    fn count(&self) -> usize {
        1
    }

    fn row_count(&self, _: Range<usize>) -> Precision<usize> {
        Precision::Exact(self.0.num_rows())
    }

    fn read(&self, _: usize, _: &TaskContext) -> Result<Batches<RecordBatch>> {
        Ok(stream::iter([Ok(self.0.clone())]).boxed())
    }
}

impl fmt::Display for ListedRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rows={}", self.0.num_rows())
    }
}
