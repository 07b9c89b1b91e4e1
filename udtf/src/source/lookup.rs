//! What a table must provide to be looked up by the rows of a stream.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::report::unsupported;

/// A table whose rows may change while a job runs.
pub trait LookupSource: Debug + Send + Sync {
    /// Its columns.
    fn schema(&self) -> SchemaRef;

    /// Prepares for one join, and reads nothing.
    ///
    /// # Errors
    /// If the table cannot be looked up by that key.
    fn open(&self, lookup: Lookup) -> Result<Box<dyn LookupFunction>>;
}

/// What a join asks of a [`LookupSource`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Lookup {
    /// The columns to give, as positions in [`LookupSource::schema`].
    pub columns: Vec<usize>,
    /// The lookup key: those of `columns` that the stream has values for. It may be empty.
    pub key: Vec<usize>,
    /// Whether the stream ends.
    pub is_bounded: bool,
}

impl Lookup {
    /// A lookup of `columns` by `key`, for a stream that ends if it `is_bounded`.
    pub fn new(columns: Vec<usize>, key: Vec<usize>, is_bounded: bool) -> Self {
        Self { columns, key, is_bounded }
    }
}

/// Finds rows for one batch of a stream after another.
#[async_trait]
pub trait LookupFunction: Send {
    /// The current rows that have one of `keys`, each once. Extra rows do no harm. `keys` has a
    /// column for each of [`Lookup::key`], with repeats and NULLs. `None` means the same rows as
    /// last time.
    async fn find(&mut self, keys: &[ArrayRef]) -> Result<Option<RecordBatch>>;
}

/// A table that is joined as it is when each row of the other side comes.
#[derive(Debug)]
pub struct LookupTable {
    pub(crate) name: String,
    pub(crate) dimension: Arc<dyn LookupSource>,
}

impl LookupTable {
    /// `name` is what plans and messages call it.
    pub fn new(name: impl Into<String>, dimension: Arc<dyn LookupSource>) -> Self {
        Self { name: name.into(), dimension }
    }
}

#[async_trait]
impl TableProvider for LookupTable {
    fn schema(&self) -> SchemaRef {
        self.dimension.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let message = format!("`{}` cannot be looked up in this way", self.name);
        Err(unsupported(message, None, "use JOIN or LEFT JOIN, with no subquery in ON"))
    }
}
