//! One snapshot of a Paimon table as a DataFusion table, and the planning of its splits.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::datasource::empty::EmptyTable;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use paimon::arrow::build_target_arrow_schema;
use paimon::spec::{DataField, Predicate, Snapshot};
use paimon::table::AuditLogTable;
use paimon::{DataSplit, ScanTrace, Table};

use super::exec::{PaimonScanExec, PlannedSplits, unreadable};
use super::memory::split_resources;
use super::predicate::to_predicate;
use super::travel::{TIME_TRAVEL, travel};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::pins::Pins;
use crate::connector::paimon::rows::{Batches, SplitReader, TableView};
use crate::connector::paimon::{definition, evolution, options, support};
use crate::error::Result;
use crate::options::Options;
use crate::types::SqlType;

/// The table's rows: the latest, or those of the snapshot that `options` or `pins` select.
pub(crate) async fn rows(
    handle: &Handle,
    options: Options,
    pins: Option<&Pins>,
) -> Result<Arc<dyn TableProvider>> {
    let name = handle.name().to_string();
    support::check_readable(handle.schema()).map_err(|error| unreadable(&name, error))?;
    let pins = pins.filter(|_| TIME_TRAVEL.iter().all(|key| options.get(key).is_none()));
    let mut table = travel(handle, options).await?;
    let schema = definition::to_spec(&table)?.schema();
    if let Some(pins) = pins {
        match pins.table(handle).await? {
            Some(pinned) => table = pinned,
            None => return Ok(Arc::new(EmptyTable::new(schema))),
        }
    }
    let fields = table.schema().fields().to_vec();
    Ok(Arc::new(SnapshotTable { name, table, view: TableView::Rows, fields, schema }))
}

/// The table's rows at `snapshot`, in its present columns.
pub(super) fn rows_at(handle: &Handle, snapshot: &Snapshot) -> Result<Arc<dyn TableProvider>> {
    let (name, table) =
        (handle.name().to_string(), handle.table.copy_with_pinned_snapshot(snapshot));
    let (schema, fields) =
        (definition::to_spec(&table)?.schema(), table.schema().fields().to_vec());
    Ok(Arc::new(SnapshotTable { name, table, view: TableView::Rows, fields, schema }))
}

/// The table's `$audit_log`, which messages call `name`.
pub(super) fn audit_log(table: &Table, name: String) -> Result<Arc<dyn TableProvider>> {
    support::check_readable(table.schema()).map_err(|error| unreadable(&name, error))?;
    let fields = AuditLogTable::new(table.clone()).fields()?;
    let column = |field: &FieldRef| {
        let ours = SqlType::from_arrow(field.data_type()).map(|of| of.to_arrow());
        Field::new(field.name(), ours.unwrap_or_else(|| field.data_type().clone()), true)
    };
    let columns = Vec::from_iter(build_target_arrow_schema(&fields)?.fields().iter().map(column));
    let (table, schema) = (table.clone(), Arc::new(Schema::new(columns)));
    Ok(Arc::new(SnapshotTable { name, table, view: TableView::AuditLog, fields, schema }))
}

#[derive(Debug)]
struct SnapshotTable {
    name: String,
    table: Table,
    view: TableView,
    /// The view's columns in Paimon's types. `schema` has the same in ours.
    fields: Vec<DataField>,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for SnapshotTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(filters.iter().map(|filter| self.support(filter)).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.fields.len()).collect());
        let schema = Arc::new(self.schema.project(&projection)?);
        let fields = Vec::from_iter(projection.iter().map(|at| self.fields[*at].clone()));
        let splits = self.plan(&fields, filters, limit).await;
        let splits = splits.map_err(|error| unreadable(&self.name, error))?;
        Ok(Arc::new(PaimonScanExec::new(&self.name, schema, Arc::new(splits))))
    }
}

impl SnapshotTable {
    /// A filter on partition keys is settled by planning. The query must still test any other.
    fn support(&self, filter: &Expr) -> TableProviderFilterPushDown {
        match to_predicate(filter, self.table.schema().fields()) {
            Some(it) if self.table.new_read_builder().is_exact_filter_pushdown(&it) => {
                TableProviderFilterPushDown::Exact
            }
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        }
    }

    async fn plan(
        &self,
        fields: &[DataField],
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<SnapshotSplits> {
        let terms = Vec::from_iter(filters.iter().flat_map(split_conjunction));
        let is_exact =
            terms.iter().all(|it| self.support(it) == TableProviderFilterPushDown::Exact);
        let limit = limit.filter(|_| is_exact);
        let all_fields = self.table.schema().fields();
        let predicates = Vec::from_iter(terms.iter().filter_map(|it| to_predicate(it, all_fields)));

        // A file's statistics are in the types that it was written with. So a predicate on a column
        // whose type has changed is used only if none of the files that remain is that old.
        let (mut trusted, mut stale_schemas) = (Vec::new(), HashSet::new());
        let history =
            if is_exact { Vec::new() } else { self.table.schema_manager().list_all().await? };
        for predicate in &predicates {
            let mut positions = HashSet::new();
            predicate.collect_leaf_field_indices(&mut positions);
            let tested = Vec::from_iter(positions.into_iter().map(|at| all_fields[at].clone()));
            let stale = history.iter().filter(|old| evolution::needs_cast(old.fields(), &tested));
            let stale = Vec::from_iter(stale.map(|old| old.id()));
            trusted.extend(stale.is_empty().then(|| predicate.clone()));
            stale_schemas.extend(stale);
        }
        let mut planned = self.plan_with(fields, trusted, limit).await?;
        if !stale_schemas.is_empty() && !planned.has_file_of(&stale_schemas) {
            planned = self.plan_with(fields, predicates, limit).await?;
        }
        Ok(SnapshotSplits { is_count_exact: is_exact && limit.is_none(), ..planned })
    }

    async fn plan_with(
        &self,
        fields: &[DataField],
        predicates: Vec<Predicate>,
        limit: Option<usize>,
    ) -> Result<SnapshotSplits> {
        let schema = self.table.schema();
        let predicate = (!predicates.is_empty()).then(|| Predicate::and(predicates));
        let mut builder = self.table.new_read_builder();
        let stored = fields.iter().filter(|field| schema.fields().contains(field));
        builder.with_read_type(stored.cloned().collect());
        if let Some(predicate) = &predicate {
            builder.with_filter(predicate.clone());
        }
        if let Some(limit) = limit {
            builder.with_limit(limit);
        }
        let (plan, trace) = match self.view {
            TableView::Rows => builder.new_scan().plan_with_trace().await?,
            TableView::AuditLog => builder.new_audit_scan().plan_with_trace().await?,
        };
        let mut splits = plan.into_splits();
        let is_regrouped = options::is_on(schema, "deletion-vectors.enabled")
            || options::is(schema, "merge-engine", "first-row");
        if self.view == TableView::AuditLog && is_regrouped {
            // The crate gives the buckets of such an audit log in the order of a hash map.
            splits.sort_by_cached_key(|it| (it.partition().to_serialized_bytes(), it.bucket()));
        }
        let reader = SplitReader::new(&self.table, self.view, fields.to_vec())?;
        let reader = reader.with_predicate(predicate.clone());
        let view = self.view;
        Ok(SnapshotSplits { splits, reader, view, predicate, limit, trace, is_count_exact: false })
    }
}

#[derive(Debug)]
struct SnapshotSplits {
    splits: Vec<DataSplit>,
    reader: SplitReader,
    view: TableView,
    predicate: Option<Predicate>,
    limit: Option<usize>,
    /// What planning has read and ruled out.
    trace: ScanTrace,
    /// Whether the query wants every row of the splits, and no other.
    is_count_exact: bool,
}

impl SnapshotSplits {
    fn has_file_of(&self, schema_ids: &HashSet<i64>) -> bool {
        let mut files = self.splits.iter().flat_map(DataSplit::data_files);
        files.any(|file| schema_ids.contains(&file.schema_id))
    }
}

impl PlannedSplits for SnapshotSplits {
    fn count(&self) -> usize {
        self.splits.len()
    }

    fn row_count(&self, splits: Range<usize>) -> Precision<usize> {
        if self.view == TableView::AuditLog {
            return Precision::Absent;
        }
        let splits = &self.splits[splits];
        let rows_of = |it: &DataSplit| it.merged_row_count().unwrap_or_else(|| it.row_count());
        let rows = splits.iter().map(|it| usize::try_from(rows_of(it)).unwrap_or(0)).sum();
        match self.is_count_exact && splits.iter().all(|it| it.merged_row_count().is_some()) {
            true => Precision::Exact(rows),
            false => Precision::Inexact(rows),
        }
    }

    fn read(&self, split: usize, context: &TaskContext) -> Result<Batches<RecordBatch>> {
        let reader = self.reader.clone().with_resources(split_resources(context)?);
        Ok(reader.read(self.splits[split].clone()))
    }
}

impl fmt::Display for SnapshotSplits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trace = &self.trace;
        let files: usize = self.splits.iter().map(|it| it.data_files().len()).sum();
        let bytes = trace.planned_data_file_bytes;
        write!(f, "splits={}, files={files}, bytes={bytes}", self.splits.len())?;
        if let Some(id) = trace.snapshot_id {
            write!(f, ", snapshot={id}")?;
        }
        if let Some(limit) = self.limit {
            write!(f, ", limit={limit}")?;
        }
        let Some(predicate) = &self.predicate else { return Ok(()) };
        write!(
            f,
            ", predicate={predicate}, manifests={}/{}, \
             pruned_by=[partition={}, bucket={}, statistics={}]",
            trace.manifest_files_after_partition_pruning,
            trace.manifest_files_before_partition_pruning,
            trace.manifest_entries_pruned_by_partition,
            trace.manifest_entries_pruned_by_bucket,
            trace.manifest_entries_pruned_by_data_stats
                + trace.manifest_entries_pruned_by_cross_schema_stats,
        )
    }
}
