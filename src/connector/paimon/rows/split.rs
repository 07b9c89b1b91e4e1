//! The one way from a split to its batches, for queries, lookups, followers and compaction.
//!
//! The `paimon` crate reads the files that need no merging and no cast, and skips the rows that
//! fail a predicate as it goes. Any other split is read as records, which are cast and merged here.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use paimon::arrow::build_target_arrow_schema;
use paimon::resource::ResourceContext;
use paimon::spec::{DataField, Predicate, ROW_KIND_FIELD_ID, SEQUENCE_NUMBER_FIELD_ID};
use paimon::{DataSplit, Table};
use windrow_udtf::Change;

use super::engine::MergeEngine;
use super::file::FileReader;
use super::merge::Merger;
use super::records::{Batches, Records};
use super::runs;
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
    files: FileReader,
    view: TableView,
    fields: Vec<DataField>,
}

impl SplitReader {
    /// A reader of these `fields` of the view.
    pub(crate) fn new(table: &Table, view: TableView, fields: Vec<DataField>) -> Result<Self> {
        Ok(Self { files: FileReader::new(table)?, view, fields })
    }

    /// Lets the reader skip rows that fail `predicate`. It may still give some of them.
    pub(crate) fn with_predicate(mut self, predicate: Option<Predicate>) -> Self {
        self.files.predicate = predicate;
        self
    }

    /// Makes the reader reserve its working memory from `resources`.
    pub(crate) fn with_resources(mut self, resources: ResourceContext) -> Self {
        self.files.resources = Some(resources);
        self
    }

    /// The rows of `split`, in Paimon's Arrow types.
    pub(crate) fn read(self, split: DataSplit) -> Batches<RecordBatch> {
        let open = async move {
            let is_unchanged = self.view == TableView::Rows
                && !self.needs_merge(&split)
                && !self.needs_cast(&split).await?;
            match is_unchanged {
                true => self.files.unchanged(split, self.fields),
                false => Ok(self.records(split).map_ok(|records| records.rows).boxed()),
            }
        };
        stream::once(open).try_flatten().boxed()
    }

    /// The same rows, each with its kind of change.
    pub(crate) fn records(self, split: DataSplit) -> Batches<Records> {
        stream::once(self.open(split)).try_flatten().boxed()
    }

    async fn open(self, split: DataSplit) -> Result<Batches<Records>> {
        let (table, stored) = (self.files.table.schema(), self.stored_fields());
        let is_keyed = !table.primary_keys().is_empty();
        let records = if self.needs_merge(&split) {
            let merger = Merger::new(MergeEngine::for_columns(table, &stored)?)?;
            runs::merged(self.files.clone(), split, merger)?
        } else if self.needs_cast(&split).await? {
            if options::is_on(table, "data-evolution.enabled") {
                let message = "with 'data-evolution.enabled', a column's type must not change";
                return Err(Error::unsupported(message));
            }
            self.file_by_file(split, stored, is_keyed)
        } else if is_keyed {
            self.file_by_file(split, stored, is_keyed)
        } else {
            self.files.unchanged(split, stored)?.map_ok(as_inserts).boxed()
        };
        let schema = build_target_arrow_schema(&self.fields)?;
        Ok(records.map(move |records| self.project(records?, &schema)).boxed())
    }

    /// Those of its fields that are columns of the table.
    fn stored_fields(&self) -> Vec<DataField> {
        let columns = self.files.table.schema().fields();
        self.fields.iter().filter(|field| columns.contains(field)).cloned().collect()
    }

    fn needs_merge(&self, split: &DataSplit) -> bool {
        let has_retractions = split.data_files().iter().any(|it| it.delete_row_count != Some(0));
        !self.files.table.schema().primary_keys().is_empty()
            && (has_retractions || !split.raw_convertible())
    }

    async fn needs_cast(&self, split: &DataSplit) -> Result<bool> {
        let fields = self.stored_fields();
        for file in split.data_files() {
            if self.files.needs_cast(file, &fields).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The records of a split whose files need no merging.
    fn file_by_file(
        &self,
        split: DataSplit,
        fields: Vec<DataField>,
        is_keyed: bool,
    ) -> Batches<Records> {
        let (reader, split) = (self.files.clone(), Arc::new(split));
        let files = stream::iter(0..split.data_files().len()).then(move |at| {
            let (reader, split, fields) = (reader.clone(), Arc::clone(&split), fields.clone());
            async move {
                match is_keyed {
                    true => reader.records(&split, at, fields).await,
                    false => Ok(reader.rows(&split, at, fields).await?.map_ok(as_inserts).boxed()),
                }
            }
        });
        files.try_flatten().boxed()
    }

    /// What the view shows of `records`. `schema` is the Arrow schema of the reader's fields.
    fn project(&self, records: Records, schema: &SchemaRef) -> Result<Records> {
        let column = |field: &DataField| -> Result<ArrayRef> {
            Ok(match field.id() {
                ROW_KIND_FIELD_ID => {
                    let kinds = records.changes.values().iter().map(|it| Change::ALL[*it as usize]);
                    Arc::new(StringArray::from_iter_values(kinds.map(Change::sign)))
                }
                SEQUENCE_NUMBER_FIELD_ID => Arc::new(records.sequence_numbers.clone()),
                _ => records.rows.column(records.rows.schema().index_of(field.name())?).clone(),
            })
        };
        let columns = self.fields.iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(records.rows.num_rows()));
        let rows = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        let records = Records { rows, ..records };
        match self.view {
            TableView::Rows => records.filter(&records.additions()),
            TableView::AuditLog => Ok(records),
        }
    }
}

/// Rows of a table with no primary key.
fn as_inserts(rows: RecordBatch) -> Records {
    Records {
        sequence_numbers: Int64Array::new_null(rows.num_rows()),
        changes: Int8Array::from_value(Change::Insert as i8, rows.num_rows()),
        rows,
    }
}
