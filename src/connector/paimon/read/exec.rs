//! The operator that scans a Paimon table or a system table.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::config::ConfigOptions;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, future, stream};

use crate::connector::ROWS_READ;
use crate::connector::paimon::rows::Batches;
use crate::connector::paimon::types;
use crate::error::{Error, Result};

/// How far a split is read ahead of its turn.
const READ_AHEAD_BATCHES: usize = 32;

/// The splits that a scan has planned, in the order of their rows. They display as in EXPLAIN.
pub(super) trait PlannedSplits: fmt::Debug + fmt::Display + Send + Sync {
    /// The number of splits.
    fn count(&self) -> usize;

    /// The number of rows that these splits give together.
    fn row_count(&self, splits: Range<usize>) -> Precision<usize>;

    /// The rows of one split. Their types may be Paimon's.
    fn read(&self, split: usize, context: &TaskContext) -> Result<Batches<RecordBatch>>;
}

/// Gives the rows of one split after another, while the next splits are read on other threads.
#[derive(Debug, Clone)]
pub(super) struct PaimonScanExec {
    table_name: String,
    splits: Arc<dyn PlannedSplits>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl PaimonScanExec {
    /// A scan that gives the columns of `splits` in the types of `schema`.
    pub(super) fn new(table_name: &str, schema: SchemaRef, splits: Arc<dyn PlannedSplits>) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        let (table_name, metrics) = (table_name.to_owned(), ExecutionPlanMetricsSet::new());
        Self { table_name, splits, properties, metrics }
    }

    /// The consecutive splits that an output partition reads.
    fn splits_of(&self, partition: usize) -> Range<usize> {
        let partitions = self.properties.partitioning.partition_count();
        let first_of = |partition: usize| partition * self.splits.count() / partitions;
        first_of(partition)..first_of(partition + 1)
    }
}

impl ExecutionPlan for PaimonScanExec {
    fn name(&self) -> &str {
        "PaimonTableScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// Divides the splits among partitions, whose rows are in order one partition after another.
    /// Only a caller that asks for the existing order keeps them so; the optimizer would mix them.
    fn repartitioned(
        &self,
        count: usize,
        config: &ConfigOptions,
    ) -> DataFusionResult<Option<Arc<dyn ExecutionPlan>>> {
        let count = count.min(self.splits.count());
        let properties = PlanProperties::clone(&self.properties);
        let properties = properties.with_partitioning(Partitioning::UnknownPartitioning(count));
        Ok((count > 1 && config.optimizer.prefer_existing_sort)
            .then(|| Arc::new(Self { properties: properties.into(), ..self.clone() }) as _))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> DataFusionResult<Arc<Statistics>> {
        let splits = partition.map_or(0..self.splits.count(), |it| self.splits_of(it));
        let rows = self.splits.row_count(splits);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let (name, splits, schema) = (self.table_name.clone(), self.splits.clone(), self.schema());
        let threads = context.session_config().target_partitions();
        let rows_read = MetricBuilder::new(&self.metrics).global_counter(ROWS_READ);
        let start = move |split| {
            let batches = splits.read(split, &context);
            future::ready(batches.map(|it| read_ahead(it, schema.clone()).err_into::<Error>()))
        };
        let rows = stream::iter(self.splits_of(partition))
            .map(start)
            .buffered(threads)
            .try_flatten()
            .inspect_ok(move |batch| rows_read.add(batch.num_rows()))
            .map_err(move |error| unreadable(&name, error).into());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

impl DisplayAs for PaimonScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let columns = Vec::from_iter(schema.fields().iter().map(|it| it.name().as_str()));
        let (name, table) = (self.name(), &self.table_name);
        write!(f, "{name}: table={table}, projection=[{}], {}", columns.join(", "), self.splits)
    }
}

/// Starts to read `batches` in a task of their own, which also gives them the types of `schema`.
fn read_ahead(mut batches: Batches<RecordBatch>, schema: SchemaRef) -> SendableRecordBatchStream {
    let mut builder = RecordBatchReceiverStream::builder(schema.clone(), READ_AHEAD_BATCHES);
    let sender = builder.tx();
    builder.spawn(async move {
        while let Some(batch) = batches.next().await {
            let batch = batch.and_then(|batch| types::convert(&batch, &schema));
            let is_last = batch.is_err();
            if sender.send(batch.map_err(Into::into)).await.is_err() || is_last {
                break;
            }
        }
        Ok(())
    });
    builder.build()
}

/// Names the table in an error of its scan.
pub(super) fn unreadable(table_name: &str, error: Error) -> Error {
    error.context(format!("cannot read `{table_name}`"))
}
