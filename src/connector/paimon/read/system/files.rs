//! `$files`, `$buckets` and `$partitions`: the data files of the latest snapshot, and their sums.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, ListBuilder, StringBuilder};
use async_trait::async_trait;
use paimon::DataSplit;
use paimon::catalog::list_partitions_from_file_system;
use paimon::spec::{BinaryRow, DataFileMeta, Partition, TableSchema};

use super::java_text;
use super::listing::{SystemColumns, SystemRow};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::stats::key_fields;
use crate::error::Result;

/// What may follow the format in the name of a data file, as in `data-0.csv.gz`.
const COMPRESSIONS: [&str; 6] = ["bz2", "deflate", "gz", "lz4", "snappy", "zst"];

/// The splits of the latest snapshot, with the files that a query would pass over.
async fn all_splits(handle: &Handle) -> Result<Vec<DataSplit>> {
    let scan = handle.table.new_read_builder().new_scan().with_scan_all_files();
    Ok(scan.plan().await?.into_splits())
}

fn created_ms(file: &DataFileMeta) -> Option<i64> {
    file.creation_time.map(|time| time.timestamp_millis())
}

pub(super) struct FileRow {
    partition: String,
    bucket: i32,
    path: String,
    min_key: Option<String>,
    max_key: Option<String>,
    null_counts: String,
    min_values: String,
    max_values: String,
    file: DataFileMeta,
}

#[async_trait]
impl SystemRow for FileRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let (partition_fields, mut rows) = (handle.schema().partition_fields(), Vec::new());
        for split in all_splits(handle).await? {
            let partition = java_text::partition(split.partition(), &partition_fields)?;
            for file in split.data_files() {
                let written = handle.table.schema_manager().schema(file.schema_id).await?;
                let [null_counts, min_values, max_values] =
                    value_stats(file, &written, handle.schema())?;
                rows.push(Self {
                    partition: partition.clone(),
                    bucket: split.bucket(),
                    path: split.data_file_path(file),
                    min_key: key(&file.min_key, &written)?,
                    max_key: key(&file.max_key, &written)?,
                    null_counts,
                    min_values,
                    max_values,
                    file: file.clone(),
                });
            }
        }
        Ok(rows)
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.string("partition", |row| row.partition.clone());
        columns.int("bucket", |row| row.bucket);
        columns.string("file_path", |row| row.path.clone());
        columns.string("file_format", |row| file_format(&row.file.file_name));
        columns.bigint("schema_id", |row| row.file.schema_id);
        columns.int("level", |row| row.file.level);
        columns.bigint("record_count", |row| row.file.row_count);
        columns.bigint("file_size_in_bytes", |row| row.file.file_size);
        columns.string("min_key", |row| row.min_key.clone());
        columns.string("max_key", |row| row.max_key.clone());
        columns.string("null_value_counts", |row| row.null_counts.clone());
        columns.string("min_value_stats", |row| row.min_values.clone());
        columns.string("max_value_stats", |row| row.max_values.clone());
        columns.bigint("min_sequence_number", |row| row.file.min_sequence_number);
        columns.bigint("max_sequence_number", |row| row.file.max_sequence_number);
        columns.timestamp("creation_time", |row| created_ms(&row.file));
        columns.bigint("delete_row_count", |row| row.file.delete_row_count);
        columns.string("file_source", |row| row.file.file_source.map(file_source));
        columns.bigint("first_row_id", |row| row.file.first_row_id);
        columns.array("write_cols", written_columns);
    }
}

fn file_format(file_name: &str) -> Option<String> {
    let mut extensions = file_name.split_once('.')?.1.rsplit('.');
    extensions.find(|it| !COMPRESSIONS.contains(&it.to_lowercase().as_str())).map(str::to_owned)
}

fn file_source(number: i32) -> String {
    match number {
        0 => "APPEND".to_owned(),
        1 => "COMPACT".to_owned(),
        _ => number.to_string(),
    }
}

fn written_columns(rows: &[FileRow]) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for row in rows {
        lists.append_option(row.file.write_cols.as_ref().map(|names| names.iter().map(Some)));
    }
    Arc::new(lists.finish())
}

/// A row that a manifest stores, unless it has no values.
fn stored_row(bytes: &[u8]) -> Result<Option<BinaryRow>> {
    let row = (!bytes.is_empty()).then(|| BinaryRow::from_serialized_bytes(bytes)).transpose()?;
    Ok(row.filter(|row| row.arity() > 0))
}

/// The least or the greatest key of a file, as in `[1, a]`.
fn key(bytes: &[u8], written: &TableSchema) -> Result<Option<String>> {
    let Some(row) = stored_row(bytes)? else { return Ok(None) };
    Ok(Some(format!("[{}]", java_text::values(&row, &key_fields(written))?)))
}

/// A file's counts of NULLs, least values and greatest values, each as in `{a=1, b=null}`.
///
/// The maps have the columns of the `current` schema. The file has statistics for those of the
/// schema that it was `written` with, or for some of them.
fn value_stats(
    file: &DataFileMeta,
    written: &TableSchema,
    current: &TableSchema,
) -> Result<[String; 3]> {
    let stats = &file.value_stats;
    let (least, greatest) = (stored_row(stats.min_values())?, stored_row(stats.max_values())?);
    let mut by_name = BTreeMap::new();
    for field in current.fields() {
        let old = written.fields().iter().enumerate().find(|(_, old)| old.id() == field.id());
        let Some((position, old)) = old else {
            by_name.insert(field.name(), [Some(file.row_count.to_string()), None, None]);
            continue;
        };
        let position = match &file.value_stats_cols {
            Some(names) => names.iter().position(|name| name == old.name()),
            None => Some(position),
        };
        let bound = |row: &Option<BinaryRow>| match row.as_ref().zip(position) {
            Some((row, at)) if at < row.arity() as usize => {
                java_text::value(row, at, old).map(Some)
            }
            _ => Ok(None),
        };
        let nulls = position.and_then(|at| *stats.null_counts().get(at)?).map(|it| it.to_string());
        by_name.insert(field.name(), [nulls, bound(&least)?, bound(&greatest)?]);
    }
    Ok([0, 1, 2].map(|statistic: usize| {
        let entries = by_name.iter().map(|(name, values)| {
            format!("{name}={}", values[statistic].as_deref().unwrap_or("null"))
        });
        format!("{{{}}}", Vec::from_iter(entries).join(", "))
    }))
}

pub(super) struct BucketRow {
    partition: String,
    bucket: i32,
    files: Vec<DataFileMeta>,
}

impl BucketRow {
    fn sum(&self, of: fn(&DataFileMeta) -> i64) -> i64 {
        self.files.iter().map(of).fold(0, i64::saturating_add)
    }
}

#[async_trait]
impl SystemRow for BucketRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let partition_fields = handle.schema().partition_fields();
        let mut buckets = BTreeMap::<_, Vec<DataFileMeta>>::new();
        for split in all_splits(handle).await? {
            let text = java_text::partition(split.partition(), &partition_fields)?;
            // Two partitions have the same text if their values hold commas, so the bytes count too.
            let key = (text, split.bucket(), split.partition().to_serialized_bytes());
            buckets.entry(key).or_default().extend_from_slice(split.data_files());
        }
        let row = |((partition, bucket, _), files)| Self { partition, bucket, files };
        Ok(buckets.into_iter().map(row).collect())
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.string("partition", |row| row.partition.clone());
        columns.int("bucket", |row| row.bucket);
        columns.bigint("record_count", |row| row.sum(|file| file.row_count));
        columns.bigint("file_size_in_bytes", |row| row.sum(|file| file.file_size));
        columns.bigint("file_count", |row| row.files.len() as i64);
        columns.timestamp("last_update_time", |row| row.files.iter().filter_map(created_ms).max());
    }
}

pub(super) struct PartitionRow {
    /// The partition's keys and values, as in `day=2026-01-01/hour=8`.
    name: String,
    totals: Partition,
}

#[async_trait]
impl SystemRow for PartitionRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let mut rows = Vec::new();
        for totals in list_partitions_from_file_system(&handle.table).await? {
            let part = |key: &String| Some(format!("{key}={}", totals.spec.get(key)?));
            let parts = Vec::from_iter(handle.schema().partition_keys().iter().filter_map(part));
            rows.push(Self { name: parts.join("/"), totals });
        }
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(rows)
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.string("partition", |row| row.name.clone());
        columns.bigint("record_count", |row| Some(row.totals.record_count).filter(|it| *it >= 0));
        columns.bigint("file_size_in_bytes", |row| row.totals.file_size_in_bytes);
        columns.bigint("file_count", |row| row.totals.file_count);
        columns.timestamp("last_update_time", |row| {
            Some(row.totals.last_file_creation_time).filter(|ms| *ms > 0)
        });
        // Only a metastore knows the others.
        columns.timestamp("created_at", |_| None::<i64>);
        columns.string("created_by", |_| None::<String>);
        columns.string("updated_by", |_| None::<String>);
        columns.string("options", |_| None::<String>);
        columns.int("total_buckets", |row| row.totals.total_buckets);
        columns.array("done", |rows| Arc::new(BooleanArray::from(vec![false; rows.len()])));
    }
}
