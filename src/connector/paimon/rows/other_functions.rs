//! The aggregate functions that only the `paimon` crate has, such as `collect` and the sketches.
//!
//! The crate applies them only while it reads a table. So the values are written to a temporary
//! table of one column, whose key is the position of the result, and are read back from it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int8Array, Int64Array, RecordBatch, UInt32Array, new_null_array,
};
use arrow::compute::{interleave, take};
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use paimon::arrow::build_target_arrow_schema;
use paimon::catalog::Identifier;
use paimon::io::FileIOBuilder;
use paimon::spec::{BigIntType, BinaryRow, DataField, DataFileMeta, DataType, TableSchema};
use paimon::{DataSplit, Table};
use tempfile::TempDir;
use windrow_udtf::Change;

use super::steps::{Step, Steps};
use crate::connector::paimon::layout;
use crate::error::{Error, Result};

/// One value for each key of `steps`. It blocks, and needs the runtime to go on meanwhile.
pub(super) fn fold(
    table: &TableSchema,
    of: &DataField,
    function: &str,
    values: &ArrayRef,
    steps: &Steps,
) -> Result<ArrayRef> {
    // Sources of `interleave`. The crate's results follow them.
    let (null, mut picks) = (new_null_array(values.data_type(), 1), Vec::new());
    let (mut keys, mut rows, mut changes) = (Vec::new(), Vec::new(), Vec::new());
    for (key, steps) in steps.by_key().enumerate() {
        let steps = &steps[steps.iter().rposition(|it| it.1 == Step::Reset).unwrap_or(0)..];
        if let [(row, Step::Reset)] = steps {
            picks.push((0, *row as usize));
            continue;
        }
        picks.push((1, 0));
        let older = steps.iter().rev().filter(|it| it.1 == Step::AddOlder);
        let ordered = older.chain(steps.iter().filter(|it| it.1 != Step::AddOlder));
        // With a NULL before it, no value is a key's only one, which would not be folded.
        for (row, step) in
            [(None, Step::Add)].into_iter().chain(ordered.map(|it| (Some(it.0), it.1)))
        {
            keys.push(key as i64);
            rows.push(row);
            let change = if step == Step::Retract { Change::UpdateBefore } else { Change::Insert };
            changes.push(change as i8);
        }
    }
    let mut results = Vec::new();
    if !keys.is_empty() {
        let records: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(0..keys.len() as i64)),
            Arc::new(Int8Array::from(changes)),
            Arc::new(Int64Array::from(keys)),
            take(values, &UInt32Array::from(rows), None)?,
        ];
        let merged = write_and_read(schema(table, of, function)?, records);
        results = tokio::runtime::Handle::current().block_on(merged)?;
    }
    let mut sources: Vec<&dyn Array> = vec![values, &null];
    for batch in &results {
        for (row, key) in batch.column(0).as_primitive::<Int64Type>().values().iter().enumerate() {
            picks[*key as usize] = (sources.len(), row);
        }
        sources.push(batch.column(1));
    }
    Ok(interleave(&sources, &picks)?)
}

/// A table with a key and the column `of`, which keeps its options.
fn schema(table: &TableSchema, of: &DataField, function: &str) -> Result<TableSchema> {
    let (name, mut options) = (of.name(), table.options().clone());
    let prefix = format!("fields.{name}.");
    options.retain(|key, _| key.starts_with(&prefix));
    options.insert(format!("{prefix}aggregate-function"), function.into());
    options.insert("merge-engine".into(), "aggregation".into());
    let position = DataType::BigInt(BigIntType::with_nullable(false));
    let fields = [
        DataField::new(table.highest_field_id() + 1, format!("{name} position"), position),
        DataField::new(of.id(), name.to_owned(), of.data_type().copy_with_nullable(true)?),
    ];
    layout::reshaped(table, &fields, &[fields[0].name()], options)
}

async fn write_and_read(keyed: TableSchema, records: Vec<ArrayRef>) -> Result<Vec<RecordBatch>> {
    let folder = TempDir::with_prefix("windrow-")
        .map_err(|error| Error::io(error).context("cannot make a temporary folder"))?;
    let (files, location) = (FileIOBuilder::new("file").build()?, folder.path().to_string_lossy());
    let at_folder = |schema| {
        Table::new(files.clone(), Identifier::new("", ""), location.to_string(), schema, None)
    };
    let (fields, options) = (
        layout::record_fields(&keyed),
        HashMap::from([("file.compression".into(), "none".into())]),
    );
    let plain = at_folder(layout::reshaped(&keyed, &fields, &[], options)?);
    let mut writer = plain.new_write_builder().new_write()?;
    let records = RecordBatch::try_new(build_target_arrow_schema(&fields)?, records)?;
    writer.write_arrow(&[records], None).await?;
    let written = writer.prepare_commit().await?.into_iter().flat_map(|it| it.new_files);
    let split = DataSplit::builder()
        .with_snapshot(1)
        .with_partition(BinaryRow::new(0))
        .with_bucket(0)
        .with_bucket_path(format!("{location}/bucket-0"))
        .with_total_buckets(1)
        .with_raw_convertible(false)
        .with_data_files(written.map(unbounded).collect());
    let rows = at_folder(keyed).new_read_builder().new_read()?.to_arrow(&[split.build()?])?;
    Ok(rows.try_collect().await?)
}

/// The crate merges all the files whose keys have no known bounds.
fn unbounded(file: DataFileMeta) -> DataFileMeta {
    DataFileMeta { min_key: Vec::new(), max_key: Vec::new(), ..file }
}
