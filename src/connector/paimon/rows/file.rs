//! Reading one data file of a split, in the present types of its columns.

use std::collections::HashMap;

use arrow::array::{AsArray, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use paimon::spec::{DataField, DataFileMeta, TableSchema};
use paimon::table::AuditLogTable;
use paimon::{DataSplit, DataSplitBuilder, Table};

use super::records::{Batches, ROW_KINDS, Records};
use crate::connector::paimon::evolution::{evolve_rows, needs_cast};
use crate::error::{Error, Result};

const BATCH_ROWS: usize = 8192;

/// The `fields` of the rows in the file at position `at`, in a table with no primary key.
pub(super) async fn read_appended(
    table: &Table,
    split: &DataSplit,
    at: usize,
    fields: Vec<DataField>,
) -> Result<Batches<RecordBatch>> {
    let read = |table: &Table, fields| -> Result<Batches<RecordBatch>> {
        let table = table.copy_with_options(batch_size());
        let read = table.new_read_builder().with_read_type(fields).new_read()?;
        Ok(read.to_arrow(&[one_file(split, at)?])?.err_into().boxed())
    };
    let Some(old) = as_written(table, &split.data_files()[at], &fields).await? else {
        return read(table, fields);
    };
    let mut written = old.schema().fields().to_vec();
    written.retain(|old| fields.iter().any(|field| field.id() == old.id()));
    Ok(read(&old, written.clone())?.map(move |rows| evolve_rows(&rows?, &written, &fields)).boxed())
}

/// Every record in the file at position `at`, in a table with a primary key.
pub(super) async fn read_records(
    table: &Table,
    split: &DataSplit,
    at: usize,
) -> Result<Batches<Records>> {
    let fields = table.schema().fields().to_vec();
    let file = &split.data_files()[at];
    if file.schema_id == table.schema().id() {
        return audit_log(table, one_file(split, at)?);
    }
    // In any other schema than a file's own, the crate loses the kinds of its records.
    let old = match as_written(table, file, &fields).await? {
        Some(old) => old,
        None => in_schema(table, &*table.schema_manager().schema(file.schema_id).await?),
    };
    let records = audit_log(&old, one_file(split, at)?)?.map(move |records| {
        let records = records?;
        Ok(Records { rows: evolve_rows(&records.rows, old.schema().fields(), &fields)?, ..records })
    });
    Ok(records.boxed())
}

/// The table in the schema of `file`, if the crate would misread one of `fields` in that file.
pub(super) async fn as_written(
    table: &Table,
    file: &DataFileMeta,
    fields: &[DataField],
) -> Result<Option<Table>> {
    if file.schema_id == table.schema().id() {
        return Ok(None);
    }
    let written = table.schema_manager().schema(file.schema_id).await?;
    let is_cast = |field: &&DataField| needs_cast(written.fields(), std::slice::from_ref(field));
    let Some(field) = fields.iter().find(is_cast) else { return Ok(None) };
    // A cast back to the older type would cut values short.
    if file.schema_id > table.schema().id() {
        let message = format!("the type of `{}` has changed since the job began", field.name());
        return Err(Error::unsupported(message).with_help("run the job again"));
    }
    Ok(Some(in_schema(table, &written)))
}

fn in_schema(table: &Table, schema: &TableSchema) -> Table {
    let (name, location) = (table.identifier().clone(), table.location().to_owned());
    Table::new(table.file_io().clone(), name, location, schema.clone(), None)
}

/// `split`, in a form in which the crate's audit log finds the kind of each record. The crate
/// finds those of a file of another schema only while it merges.
pub(super) fn for_audit_log(table: &Table, split: DataSplit) -> Result<DataSplit> {
    let (schema, files) = (table.schema(), split.data_files());
    if schema.primary_keys().is_empty() || files.iter().all(|file| file.schema_id == schema.id()) {
        return Ok(split);
    }
    let mut builder = beside(&split).with_raw_convertible(false).with_data_files(files.to_vec());
    if let Some(deletions) = split.data_deletion_files() {
        builder = builder.with_data_deletion_files(deletions.to_vec());
    }
    Ok(builder.build()?)
}

/// The beginning of another split in the same bucket.
pub(super) fn beside(split: &DataSplit) -> DataSplitBuilder {
    DataSplit::builder()
        .with_snapshot(split.snapshot_id())
        .with_partition(split.partition().clone())
        .with_bucket(split.bucket())
        .with_bucket_path(split.bucket_path().to_owned())
        .with_total_buckets(split.total_buckets())
}

fn one_file(split: &DataSplit, at: usize) -> Result<DataSplit> {
    // The crate reads a file as it is only if it is told that the file has no deletes.
    let file = DataFileMeta { delete_row_count: Some(0), ..split.data_files()[at].clone() };
    let mut builder = beside(split).with_raw_convertible(true).with_data_files(vec![file]);
    if let Some(deletions) = split.deletion_file_for_data_file_index(at) {
        builder = builder.with_data_deletion_files(vec![Some(deletions.clone())]);
    }
    Ok(builder.build()?)
}

/// The crate's audit log of a split, which is the only reading of it that shows retractions.
pub(super) fn audit_log(table: &Table, split: DataSplit) -> Result<Batches<Records>> {
    let mut options = batch_size();
    options.insert("table-read.sequence-number.enabled".into(), "true".into());
    let log = AuditLogTable::new(table.copy_with_options(options));
    Ok(log.new_read()?.to_arrow(&[split])?.map(|batch| records(batch?)).boxed())
}

/// The option that makes the crate give batches of our size.
pub(super) fn batch_size() -> HashMap<String, String> {
    HashMap::from([("read.batch-size".into(), BATCH_ROWS.to_string())])
}

/// The audit log has the kind of a row as text, then its sequence number, then its columns.
fn records(mut rows: RecordBatch) -> Result<Records> {
    let (kinds, numbers) = (rows.remove_column(0), rows.remove_column(0));
    let change = |kind| {
        let change = ROW_KINDS.iter().position(|known| Some(*known) == kind);
        change
            .map(|it| it as i8)
            .ok_or_else(|| Error::data("a data file has a row of no known kind"))
    };
    let changes = kinds.as_string::<i32>().iter().map(change).collect::<Result<Vec<_>>>()?;
    let sequence_numbers = numbers.as_primitive().clone();
    Ok(Records { rows, sequence_numbers, changes: changes.into() })
}
