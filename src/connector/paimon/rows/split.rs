//! The one way from a split to its batches, for queries, lookups, followers and compaction.
//!
//! The `paimon` crate reads most splits as Java does, and skips the rows that fail a predicate as
//! it goes. It misreads three kinds, which are read here as records and corrected:
//!
//! - a split with a file in which a wanted column has another type;
//! - a split with the totals that Java's lookup compaction leaves;
//! - in an audit log, a split whose retractions a merge engine folds.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use paimon::arrow::{ReadBudget, build_target_arrow_schema};
use paimon::resource::ResourceContext;
use paimon::spec::{DataField, Predicate, ROW_KIND_FIELD_ID, SEQUENCE_NUMBER_FIELD_ID};
use paimon::table::AuditLogRead;
use paimon::{DataSplit, Table};
use windrow_udtf::Change;

use super::file::{batch_size, for_audit_log, read_appended};
use super::records::{Batches, ROW_KINDS, Records};
use super::staging::{needs_staging, read_merged};
use crate::connector::paimon::options;
use crate::error::{Error, Result};

/// What a reader shows of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TableView {
    /// The rows that exist.
    Rows,
    /// `$audit_log`: the last record of each key, even if it is a retraction, with its kind.
    AuditLog,
}

/// Reads the splits of one scan. Its clones share a budget for the row groups that they fetch.
#[derive(Debug, Clone)]
pub(crate) struct SplitReader {
    table: Table,
    view: TableView,
    fields: Vec<DataField>,
    predicate: Option<Predicate>,
    budget: Arc<ReadBudget>,
    resources: Option<ResourceContext>,
}

impl SplitReader {
    /// A reader of these `fields` of the view.
    pub(crate) fn new(table: &Table, view: TableView, fields: Vec<DataField>) -> Result<Self> {
        let options = table.schema().core_options();
        let budget = Arc::new(ReadBudget::new(
            options.parquet_row_group_parallelism()?,
            options.parquet_row_group_max_inflight_bytes()?,
        )?);
        let table = table.copy_with_options(batch_size());
        Ok(Self { table, view, fields, predicate: None, budget, resources: None })
    }

    /// Lets the reader skip rows that fail `predicate`. It may still give some of them.
    pub(crate) fn with_predicate(self, predicate: Option<Predicate>) -> Self {
        Self { predicate, ..self }
    }

    /// Makes the reader reserve its working memory from `resources`.
    pub(crate) fn with_resources(self, resources: ResourceContext) -> Self {
        Self { resources: Some(resources), ..self }
    }

    /// The rows of `split`, in Paimon's Arrow types.
    pub(crate) fn read(self, split: DataSplit) -> Batches<RecordBatch> {
        let open = async move {
            match self.needs_correction(&split).await? {
                true => self.read_corrected(split).await,
                false => self.read_unchanged(split),
            }
        };
        stream::once(open).try_flatten().boxed()
    }

    async fn needs_correction(&self, split: &DataSplit) -> Result<bool> {
        let schema = self.table.schema();
        let has_retractions = split.data_files().iter().any(|it| it.delete_row_count != Some(0));
        if self.view == TableView::AuditLog && has_retractions && options::merges_columns(schema) {
            return Ok(true);
        }
        // A sequence field or a sequence group decides what becomes of the other columns.
        let has_sequences =
            self.is_keyed() && schema.options().keys().any(|key| key.contains("sequence"));
        let fields = if has_sequences { schema.fields() } else { &self.fields };
        needs_staging(&self.table, split, fields).await
    }

    fn is_keyed(&self) -> bool {
        !self.table.schema().primary_keys().is_empty()
    }

    fn read_unchanged(self, split: DataSplit) -> Result<Batches<RecordBatch>> {
        let mut builder = self.table.new_read_builder();
        builder.with_read_type(self.fields).with_parquet_read_budget(self.budget);
        if let Some(predicate) = self.predicate {
            builder.with_filter(predicate);
        }
        if let Some(resources) = self.resources {
            builder.with_resources(resources);
        }
        let batches = match self.view {
            TableView::Rows => builder.new_read()?.to_arrow(&[split])?,
            TableView::AuditLog => {
                let split = for_audit_log(&self.table, split)?;
                AuditLogRead::new(builder.new_read()?)?.to_arrow(&[split])?
            }
        };
        Ok(batches.err_into().boxed())
    }

    async fn read_corrected(self, split: DataSplit) -> Result<Batches<RecordBatch>> {
        if options::is_on(self.table.schema(), "data-evolution.enabled") {
            let message = "with 'data-evolution.enabled', a column's type must not change";
            return Err(Error::unsupported(message));
        }
        let records = match self.is_keyed() {
            true => read_merged(&self.table, &split).await?,
            false => self.read_as_inserts(split),
        };
        let schema = build_target_arrow_schema(&self.fields)?;
        Ok(records.map(move |records| self.project(&records?, &schema)).boxed())
    }

    /// The rows of a split of a table with no primary key, file by file.
    fn read_as_inserts(&self, split: DataSplit) -> Batches<Records> {
        let (table, mut fields) = (self.table.clone(), self.fields.clone());
        fields.retain(|field| table.schema().fields().contains(field));
        let files = stream::iter(0..split.data_files().len()).then(move |at| {
            let (table, split, fields) = (table.clone(), split.clone(), fields.clone());
            async move { read_appended(&table, &split, at, fields).await }
        });
        let inserts = files.try_flatten().map_ok(|rows| Records {
            sequence_numbers: Int64Array::new_null(rows.num_rows()),
            changes: Int8Array::from_value(Change::Insert as i8, rows.num_rows()),
            rows,
        });
        inserts.boxed()
    }

    /// What the view shows of `records`. `schema` is the Arrow schema of the reader's fields.
    fn project(&self, records: &Records, schema: &SchemaRef) -> Result<RecordBatch> {
        let column = |field: &DataField| -> Result<ArrayRef> {
            Ok(match field.id() {
                ROW_KIND_FIELD_ID => {
                    let kinds = records.changes.values().iter().map(|it| ROW_KINDS[*it as usize]);
                    Arc::new(StringArray::from_iter_values(kinds))
                }
                SEQUENCE_NUMBER_FIELD_ID => Arc::new(records.sequence_numbers.clone()),
                _ => records.rows.column(records.rows.schema().index_of(field.name())?).clone(),
            })
        };
        let columns = self.fields.iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(records.rows.num_rows()));
        let rows = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        Ok(match self.view {
            TableView::Rows => filter_record_batch(&rows, &records.additions())?,
            TableView::AuditLog => rows,
        })
    }
}
