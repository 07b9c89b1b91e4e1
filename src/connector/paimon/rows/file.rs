//! Reading one data file of a split, in the present types of its columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, Int8Array, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use paimon::arrow::ReadBudget;
use paimon::resource::ResourceContext;
use paimon::spec::{DataField, DataFileMeta, Predicate, TableSchema};
use paimon::{DataSplit, Table};
use windrow_udtf::Change;

use super::records::{Batches, Records};
use crate::connector::paimon::evolution::{evolve_rows, needs_cast};
use crate::connector::paimon::layout;
use crate::error::{Error, Result};

const BATCH_ROWS: usize = 8192;

/// Reads the files of one scan through the `paimon` crate.
#[derive(Debug, Clone)]
pub(super) struct FileReader {
    pub(super) table: Table,
    /// Rows that fail it may be skipped.
    pub(super) predicate: Option<Predicate>,
    /// What the working memory is reserved from.
    pub(super) resources: Option<ResourceContext>,
    /// For the row groups that all its clones fetch ahead. `None` if they fetch none ahead.
    budget: Option<Arc<ReadBudget>>,
}

impl FileReader {
    pub(super) fn new(table: &Table) -> Result<Self> {
        let options = table.schema().core_options();
        let budget = ReadBudget::new(
            options.parquet_row_group_parallelism()?,
            options.parquet_row_group_max_inflight_bytes()?,
        )?;
        let table = table.copy_with_options(batch_size());
        Ok(Self { table, predicate: None, resources: None, budget: Some(Arc::new(budget)) })
    }

    /// For files that are open together, and would wait for each other if they shared a budget.
    pub(super) fn side_by_side(self) -> Self {
        Self { budget: None, ..self }
    }

    /// The `fields` of `split`, as the crate gives them.
    pub(super) fn unchanged(
        &self,
        split: DataSplit,
        fields: Vec<DataField>,
    ) -> Result<Batches<RecordBatch>> {
        self.read(&self.table, split, fields, self.predicate.clone())
    }

    /// The `fields` of the rows in the file at position `at`.
    pub(super) async fn rows(
        &self,
        split: &DataSplit,
        at: usize,
        fields: Vec<DataField>,
    ) -> Result<Batches<RecordBatch>> {
        let (file, split) = (&split.data_files()[at], one_file(split, at)?);
        let Some(old) = self.other_schema(file, &fields).await? else {
            return self.read(&self.table, split, fields, self.key_predicate(self.table.schema()));
        };
        let mut written = layout::record_fields(&old);
        written.retain(|old| fields.iter().any(|field| field.id() == old.id()));
        let (name, location) = (self.table.identifier().clone(), self.table.location().to_owned());
        let schema = old.copy_with_options(batch_size());
        let table = Table::new(self.table.file_io().clone(), name, location, schema, None);
        let rows = self.read(&table, split, written.clone(), self.key_predicate(&old))?;
        Ok(rows.map(move |rows| evolve_rows(&rows?, &written, &fields)).boxed())
    }

    /// As [`Self::rows`], with the retractions, in a table with a primary key.
    pub(super) async fn records(
        &self,
        split: &DataSplit,
        at: usize,
        fields: Vec<DataField>,
    ) -> Result<Batches<Records>> {
        let fields = [&layout::system_fields()[..], &fields].concat();
        Ok(self.rows(split, at, fields).await?.map(|rows| records(rows?)).boxed())
    }

    /// Whether the crate would misread one of `fields` in `file`.
    pub(super) async fn needs_cast(&self, file: &DataFileMeta, of: &[DataField]) -> Result<bool> {
        Ok(self.other_schema(file, of).await?.is_some_and(|old| needs_cast(old.fields(), of)))
    }

    /// The schema of `file`, if that is not the table's.
    async fn other_schema(
        &self,
        file: &DataFileMeta,
        fields: &[DataField],
    ) -> Result<Option<Arc<TableSchema>>> {
        if file.schema_id == self.table.schema().id() {
            return Ok(None);
        }
        let written = self.table.schema_manager().schema(file.schema_id).await?;
        let is_cast = |it: &&DataField| needs_cast(written.fields(), std::slice::from_ref(it));
        // A cast back to the older type would cut values short.
        if file.schema_id > self.table.schema().id()
            && let Some(field) = fields.iter().find(is_cast)
        {
            let message = format!("the type of `{}` has changed since the job began", field.name());
            return Err(Error::unsupported(message).with_help("run the job again"));
        }
        Ok(Some(written))
    }

    /// The part of the predicate that holds for all of a key's records or none, as far as it also
    /// fits a file in the `written` schema.
    fn key_predicate(&self, written: &TableSchema) -> Option<Predicate> {
        let table = self.table.schema();
        let is_key = |at: &usize| {
            let field = &table.fields()[*at];
            table.primary_keys().iter().any(|key| key == field.name())
                && written.fields().get(*at) == Some(field)
        };
        let mut terms = match self.predicate.clone()? {
            Predicate::And(terms) => terms,
            term => vec![term],
        };
        terms.retain(|term| {
            let mut positions = HashSet::new();
            term.collect_leaf_field_indices(&mut positions);
            positions.iter().all(is_key)
        });
        (!terms.is_empty()).then(|| Predicate::and(terms))
    }

    fn read(
        &self,
        table: &Table,
        split: DataSplit,
        fields: Vec<DataField>,
        predicate: Option<Predicate>,
    ) -> Result<Batches<RecordBatch>> {
        let budget = match &self.budget {
            Some(shared) => Arc::clone(shared),
            None => Arc::new(ReadBudget::new(1, layout::ROW_GROUP_BYTES as u64)?),
        };
        let mut builder = table.new_read_builder();
        builder.with_read_type(fields).with_parquet_read_budget(budget);
        if let Some(predicate) = predicate {
            builder.with_filter(predicate);
        }
        if let Some(resources) = &self.resources {
            builder.with_resources(resources.clone());
        }
        Ok(builder.new_read()?.to_arrow(&[split])?.err_into().boxed())
    }
}

fn one_file(split: &DataSplit, at: usize) -> Result<DataSplit> {
    let mut builder = DataSplit::builder()
        .with_snapshot(split.snapshot_id())
        .with_partition(split.partition().clone())
        .with_bucket(split.bucket())
        .with_bucket_path(split.bucket_path().to_owned())
        .with_total_buckets(split.total_buckets())
        .with_data_files(vec![split.data_files()[at].clone()])
        // The crate reads a file of a stream as it is, and merges nothing.
        .with_streaming(true);
    if let Some(deletions) = split.deletion_file_for_data_file_index(at) {
        builder = builder.with_data_deletion_files(vec![Some(deletions.clone())]);
    }
    Ok(builder.build()?)
}

/// The option that makes the crate give batches of our size.
fn batch_size() -> HashMap<String, String> {
    HashMap::from([("read.batch-size".into(), BATCH_ROWS.to_string())])
}

fn records(rows: RecordBatch) -> Result<Records> {
    let changes: &Int8Array = rows.column(1).as_primitive();
    if changes.values().iter().any(|it| *it as usize >= Change::ALL.len()) {
        return Err(Error::data("a data file has a row of no known kind"));
    }
    Ok(Records::from_columns(rows))
}
