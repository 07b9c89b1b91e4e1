//! `$manifests` and `$table_indexes`: the manifests and the index files of the latest snapshot.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, ListArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields};
use async_trait::async_trait;
use paimon::spec::{
    BinaryRow, FileKind, GlobalIndexMeta, IndexFileMeta, IndexManifest, ManifestFileMeta,
};

use super::java_text;
use super::listing::{SystemColumns, SystemRow};
use crate::connector::paimon::handle::Handle;
use crate::error::Result;

pub(super) struct ManifestRow {
    manifest: ManifestFileMeta,
    min_partition: Option<String>,
    max_partition: Option<String>,
}

#[async_trait]
impl SystemRow for ManifestRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let Some(snapshot) = handle.latest().await? else { return Ok(Vec::new()) };
        let mut manifests = handle.manifests_of(&snapshot).await?;
        if let Some(changelog) = snapshot.changelog_manifest_list() {
            manifests.extend(handle.read_list(changelog).await?);
        }
        let fields = handle.schema().partition_fields();
        let row = |manifest: ManifestFileMeta| -> Result<Self> {
            let stats = manifest.partition_stats();
            // A bound has no bytes if all its values are NULL, or if the manifest has no statistics.
            let has_stats = fields.is_empty() || stats.null_counts().len() == fields.len();
            let bound = |bytes: &[u8]| match bytes {
                [] if has_stats => {
                    Ok(Some(format!("{{{}}}", vec!["null"; fields.len()].join(", "))))
                }
                [] => Ok(None),
                _ => java_text::partition(&BinaryRow::from_serialized_bytes(bytes)?, &fields)
                    .map(Some),
            };
            let (min_partition, max_partition) =
                (bound(stats.min_values())?, bound(stats.max_values())?);
            Ok(Self { manifest, min_partition, max_partition })
        };
        manifests.into_iter().map(row).collect()
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.string("file_name", |row| row.manifest.file_name().to_owned());
        columns.bigint("file_size", |row| row.manifest.file_size());
        columns.bigint("num_added_files", |row| row.manifest.num_added_files());
        columns.bigint("num_deleted_files", |row| row.manifest.num_deleted_files());
        columns.bigint("schema_id", |row| row.manifest.schema_id());
        columns.string("min_partition_stats", |row| row.min_partition.clone());
        columns.string("max_partition_stats", |row| row.max_partition.clone());
        columns.bigint("min_row_id", |row| row.manifest.min_row_id());
        columns.bigint("max_row_id", |row| row.manifest.max_row_id());
    }
}

pub(super) struct IndexRow {
    partition: String,
    bucket: i32,
    file: IndexFileMeta,
    /// The name of the column that a global index covers.
    column: Option<String>,
}

impl IndexRow {
    fn global(&self) -> Option<&GlobalIndexMeta> {
        self.file.global_index_meta.as_ref()
    }
}

#[async_trait]
impl SystemRow for IndexRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let latest = handle.latest().await?;
        let path = latest.and_then(|it| Some(handle.manifest_path(it.index_manifest()?)));
        let Some(path) = path else { return Ok(Vec::new()) };
        let (schema, mut rows) = (handle.schema(), Vec::new());
        let partition_fields = schema.partition_fields();
        for entry in IndexManifest::read(handle.table.file_io(), &path).await? {
            if entry.kind == FileKind::Add {
                let id = entry.index_file.global_index_meta.as_ref().map(|it| it.index_field_id);
                let column = schema.fields().iter().find(|field| Some(field.id()) == id);
                let partition = BinaryRow::from_serialized_bytes(&entry.partition)?;
                rows.push(Self {
                    partition: java_text::partition(&partition, &partition_fields)?,
                    bucket: entry.bucket,
                    file: entry.index_file,
                    column: column.map(|field| field.name().to_owned()),
                });
            }
        }
        Ok(rows)
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.string("partition", |row| row.partition.clone());
        columns.int("bucket", |row| row.bucket);
        columns.string("index_type", |row| row.file.index_type.clone());
        columns.string("file_name", |row| row.file.file_name.clone());
        columns.bigint("file_size", |row| row.file.file_size);
        columns.bigint("row_count", |row| row.file.row_count);
        columns.array("dv_ranges", deletion_vectors);
        columns.bigint("row_range_start", |row| row.global().map(|it| it.row_range_start));
        columns.bigint("row_range_end", |row| row.global().map(|it| it.row_range_end));
        columns.int("index_field_id", |row| row.global().map(|it| it.index_field_id));
        columns.string("index_field_name", |row| row.column.clone());
    }
}

/// The deletion vectors in each index file: their data file, offset, length and deleted rows.
fn deletion_vectors(rows: &[IndexRow]) -> ArrayRef {
    let lists = || rows.iter().map(|row| row.file.deletion_vectors_ranges.as_ref());
    let vectors = || lists().flatten().flatten();
    let columns: [(&str, ArrayRef); 4] = [
        ("f0", Arc::new(StringArray::from(Vec::from_iter(vectors().map(|it| it.0.as_str()))))),
        ("f1", Arc::new(Int32Array::from_iter_values(vectors().map(|it| it.1.offset)))),
        ("f2", Arc::new(Int32Array::from_iter_values(vectors().map(|it| it.1.length)))),
        ("_CARDINALITY", Arc::new(Int64Array::from_iter(vectors().map(|it| it.1.cardinality)))),
    ];
    let field =
        |(name, values): &(&str, ArrayRef)| Field::new(*name, values.data_type().clone(), true);
    let fields = Fields::from_iter(columns.iter().map(field));
    Arc::new(ListArray::new(
        Arc::new(Field::new_list_field(DataType::Struct(fields.clone()), true)),
        OffsetBuffer::from_lengths(lists().map(|list| list.map_or(0, |it| it.len()))),
        Arc::new(StructArray::new(fields, columns.map(|(_, values)| values).into(), None)),
        Some(NullBuffer::from_iter(lists().map(|list| list.is_some()))),
    ))
}
