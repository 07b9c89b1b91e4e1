//! The data files of one bucket at one snapshot, and reading them in the order of their keys.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Int8Array, Int64Array};
use futures::{StreamExt, TryStreamExt, stream};
use paimon::spec::{DataField, DataFileMeta, FileKind, IndexManifest, Predicate, Snapshot};
use paimon::{DataSplit, DeletionFile, Table};
use windrow_udtf::Change;

use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::index_file::bucket_of_index;
use crate::connector::paimon::log::Entry;
use crate::connector::paimon::rows::{Batches, Records, SplitReader, TableView};
use crate::connector::paimon::{options, stats};
use crate::error::Result;

/// A data file, less the rows that its deletion vector masks.
#[derive(Debug, Clone)]
pub(super) struct MaskedFile {
    pub(super) entry: Arc<Entry>,
    deletions: Option<DeletionFile>,
}

impl MaskedFile {
    pub(super) fn meta(&self) -> &DataFileMeta {
        &self.entry.file
    }
}

/// The deletion vectors of a snapshot, by bucket and by the name of their data file.
#[derive(Debug, Default)]
pub(super) struct Deletions(HashMap<Bucket, HashMap<String, DeletionFile>>);

impl Deletions {
    pub(super) async fn of(handle: &Handle, snapshot: &Snapshot) -> Result<Self> {
        let mut all = Self::default();
        let Some(name) = snapshot.index_manifest() else { return Ok(all) };
        // Dynamic buckets have an index manifest too, which changes with most commits.
        let schema = handle.table.schema_manager().schema(snapshot.schema_id()).await?;
        if !options::has_deletion_vectors(&schema) {
            return Ok(all);
        }
        for entry in IndexManifest::read(handle.store.files(), &handle.manifest_path(name)).await? {
            let (bucket, index) = (bucket_of_index(&entry), &entry.index_file);
            let (FileKind::Add, Some(ranges)) = (entry.kind, &index.deletion_vectors_ranges) else {
                continue;
            };
            let path = handle.index_path(&bucket, index).await?;
            all.0.entry(bucket).or_default().extend(ranges.iter().map(|(file, range)| {
                let (offset, length) = (range.offset.into(), range.length.into());
                (file.clone(), DeletionFile::new(path.clone(), offset, length, range.cardinality))
            }));
        }
        Ok(all)
    }

    pub(super) fn buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.0.keys()
    }

    pub(super) fn mask(&self, entry: &Arc<Entry>) -> MaskedFile {
        MaskedFile { entry: entry.clone(), deletions: self.of_file(entry).cloned() }
    }

    /// Whether they mask the same rows of a file as the `earlier` ones. A vector only grows, but
    /// moves whenever another in its index file changes.
    pub(super) fn agree_with(&self, earlier: &Self, entry: &Entry) -> bool {
        match (self.of_file(entry), earlier.of_file(entry)) {
            (Some(own), Some(theirs)) if own.cardinality().is_some() => {
                own.cardinality() == theirs.cardinality()
            }
            (own, theirs) => own == theirs,
        }
    }

    fn of_file(&self, entry: &Entry) -> Option<&DeletionFile> {
        self.0.get(&entry.bucket)?.get(&entry.file.file_name)
    }
}

/// Reads some columns of a table with a primary key. Every read gives its keys in order, each once.
#[derive(Debug, Clone)]
pub(super) struct SortedReader {
    pub(super) handle: Handle,
    /// The table in the schema that `fields` belong to.
    pub(super) table: Table,
    pub(super) fields: Vec<DataField>,
}

impl SortedReader {
    /// The rows that `files` make together, as inserts with no sequence numbers. Some that
    /// fail `predicate` are left out.
    pub(super) fn rows(
        &self,
        files: Vec<MaskedFile>,
        predicate: Option<Predicate>,
    ) -> Batches<Records> {
        let rows = self.read(files, TableView::Rows, SplitReader::read, predicate);
        rows.map_ok(|rows| Records {
            sequence_numbers: Int64Array::from_value(0, rows.num_rows()),
            changes: Int8Array::from_value(Change::Insert as i8, rows.num_rows()),
            rows,
        })
        .boxed()
    }

    /// A record for every key in `files`, also if it is a retraction.
    pub(super) fn records(&self, files: Vec<MaskedFile>) -> Batches<Records> {
        self.read(files, TableView::AuditLog, SplitReader::records, None)
    }

    /// Groups the files whose keys overlap. The groups are in the order of their keys.
    pub(super) fn sections(&self, files: Vec<MaskedFile>) -> Result<Vec<Vec<MaskedFile>>> {
        let ranges = stats::key_ranges(files.iter().map(MaskedFile::meta), self.table.schema())?;
        let mut files = Vec::from_iter(ranges.into_iter().zip(files));
        files.sort_by_key(|(range, _)| *range);
        let (mut sections, mut reach) = (Vec::<Vec<_>>::new(), None);
        for ((least, greatest), file) in files {
            match sections.last_mut() {
                Some(section) if Some(least) <= reach => section.push(file),
                _ => sections.push(vec![file]),
            }
            reach = reach.max(Some(greatest));
        }
        Ok(sections)
    }

    fn read<T: Send + 'static>(
        &self,
        files: Vec<MaskedFile>,
        view: TableView,
        read: fn(SplitReader, DataSplit) -> Batches<T>,
        predicate: Option<Predicate>,
    ) -> Batches<T> {
        let this = self.clone();
        let open = async move {
            let Some(first) = files.first() else { return Ok(stream::empty().boxed()) };
            let bucket = this.handle.split(&first.entry.bucket, vec![first.meta().clone()]);
            let bucket = bucket.await?.build()?;
            let reader = SplitReader::new(&this.table, view, this.fields.clone())?;
            let reader = reader.with_predicate(predicate);
            let splits = this.sections(files)?.into_iter().map(move |files| split(&bucket, files));
            let splits = stream::iter(splits).map_ok(move |split| read(reader.clone(), split));
            Result::<Batches<T>>::Ok(splits.try_flatten().boxed())
        };
        stream::once(open).try_flatten().boxed()
    }
}

/// A split of one section in `bucket`. At level 0 even a lone file may have a key twice.
fn split(bucket: &DataSplit, files: Vec<MaskedFile>) -> Result<DataSplit> {
    let is_raw = matches!(&files[..], [file] if file.meta().level > 0)
        && files[0].meta().delete_row_count == Some(0);
    let mut builder = DataSplit::builder()
        .with_snapshot(bucket.snapshot_id())
        .with_partition(bucket.partition().clone())
        .with_bucket(bucket.bucket())
        .with_bucket_path(bucket.bucket_path().to_owned())
        .with_total_buckets(bucket.total_buckets())
        .with_raw_convertible(is_raw)
        .with_data_files(files.iter().map(|file| file.meta().clone()).collect());
    if files.iter().any(|file| file.deletions.is_some()) {
        builder =
            builder.with_data_deletion_files(files.into_iter().map(|it| it.deletions).collect());
    }
    Ok(builder.build()?)
}
