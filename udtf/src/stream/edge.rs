//! An edge of a plan: the operators that make its rows, and what those rows carry.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};

use super::arrival::ArrivalColumn;
use super::change::Change;
use crate::metrics::Monitor;
use crate::time::WatermarkCell;

/// Whether the order of a job's rows matters to whoever takes them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Hash)]
pub enum RowOrder {
    /// The same on every run: windows by their ends, the rows of OVER by time, and other rows by
    /// arrival. A changelog has the change that each row makes.
    #[default]
    Defined,
    /// Whatever is fastest. A changelog has at most one update for each key in a step.
    Any,
}

/// Which system columns the batches of a stream have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct StreamLayout {
    /// The number of the query's own columns.
    pub(crate) columns: usize,
    /// Whether each row has its [`Change`]. If not, all rows are inserts.
    pub(crate) has_kinds: bool,
    /// Whether there is an [`ArrivalColumn`]. If not, no row is late.
    pub(crate) has_arrivals: bool,
}

impl StreamLayout {
    /// The layout of inserts with no system column.
    pub(crate) fn plain(columns: usize) -> Self {
        Self { columns, has_kinds: false, has_arrivals: false }
    }

    /// The position of the column of kinds.
    pub(crate) fn kinds(self) -> Option<usize> {
        self.has_kinds.then_some(self.columns)
    }

    /// The position of the [`ArrivalColumn`].
    pub(crate) fn arrivals(self) -> Option<usize> {
        self.has_arrivals.then_some(self.columns + usize::from(self.has_kinds))
    }

    /// The positions of the system columns.
    pub(crate) fn system_columns(self) -> Range<usize> {
        self.columns..self.columns + usize::from(self.has_kinds) + usize::from(self.has_arrivals)
    }

    /// `columns`, and after them the system columns.
    pub(crate) fn schema(self, columns: &Schema, monitor: &Monitor) -> SchemaRef {
        let kinds = self.has_kinds.then(Change::field);
        let arrivals = self.has_arrivals.then(|| ArrivalColumn::field(monitor));
        let fields = Vec::from_iter(columns.fields().iter().cloned().chain(kinds).chain(arrivals));
        Arc::new(Schema::new_with_metadata(fields, columns.metadata().clone()))
    }
}

/// The output of a part of the plan that runs in each step.
#[derive(Debug, Clone)]
pub(crate) struct Stream {
    pub(crate) plan: Arc<dyn ExecutionPlan>,
    pub(crate) layout: StreamLayout,
    /// The watermark after the rows of the current step.
    pub(crate) watermark: WatermarkCell,
    /// The nearest tables and stateful operators that the rows come from, as positions among the
    /// nodes of the pipeline. The id of the next stateful operator is derived from their ids.
    pub(crate) lineage: Vec<usize>,
}

impl Stream {
    /// The stream after `plan`, a stateless operator over this one that passes the system columns
    /// on.
    pub(crate) fn through(self, plan: Arc<dyn ExecutionPlan>) -> Self {
        let columns = plan.schema().fields().len() - self.layout.system_columns().len();
        Self { plan, layout: StreamLayout { columns, ..self.layout }, ..self }
    }

    /// Replaces the query's columns with `columns`, and passes the system columns on.
    pub(crate) fn project(self, mut columns: Vec<(Arc<dyn PhysicalExpr>, String)>) -> Result<Self> {
        columns.extend(self.layout.system_columns().map(|at| self.column(at)));
        let plan = ProjectionExec::try_new(columns, Arc::clone(&self.plan))?;
        Ok(self.through(Arc::new(plan)))
    }

    /// An expression for one of its columns, and that column's name.
    pub(crate) fn column(&self, at: usize) -> (Arc<dyn PhysicalExpr>, String) {
        let name = self.plan.schema().field(at).name().clone();
        (Arc::new(datafusion::physical_expr::expressions::Column::new(&name, at)), name)
    }

    /// The stream with a watermark that stays `lag_ms` behind.
    pub(crate) fn lagging(self, lag_ms: i64) -> Self {
        Self { watermark: self.watermark.lagging(lag_ms), ..self }
    }
}

/// Gives each row a hash. Rows with equal hashes go to the same task.
pub type Partitioner = Arc<dyn Fn(&RecordBatch) -> Result<Vec<u32>> + Send + Sync>;
