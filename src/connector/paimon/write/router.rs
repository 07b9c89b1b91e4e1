//! Finding the bucket of each row.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use paimon::spec::{
    EMPTY_SERIALIZED_ROW, IndexManifest, IndexManifestEntry, Snapshot, batch_to_serialized_bytes,
};

use super::hash_index::HashIndex;
use super::key_hash::key_hashes;
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::log::Ledger;
use crate::connector::paimon::{layout, options};
use crate::error::Result;

type ByPartition<T> = HashMap<Vec<u8>, T>;

/// Some rows of one bucket, in their order of arrival.
#[derive(Default)]
pub(super) struct BucketRows {
    pub(super) batches: Vec<RecordBatch>,
    /// The position of each row's batch, and its position there.
    pub(super) picks: Vec<(usize, usize)>,
}

impl BucketRows {
    /// Adds the rows of `batch` at `rows`.
    pub(super) fn add(&mut self, batch: &RecordBatch, rows: impl Iterator<Item = usize>) {
        self.picks.extend(rows.map(|row| (self.batches.len(), row)));
        self.batches.push(batch.clone());
    }
}

pub(super) struct Router {
    handle: Handle,
    /// The positions of the partition keys, and of the columns whose hash decides the bucket.
    partition_key: Vec<usize>,
    bucket_key: Vec<usize>,
    /// With dynamic buckets, the index of each partition that has had a row.
    indexes: ByPartition<HashIndex>,
    /// The name of the index manifest that was read last, and its entries by partition.
    manifest: Option<(String, ByPartition<Vec<IndexManifestEntry>>)>,
}

impl Router {
    pub(super) fn new(handle: &Handle) -> Self {
        let schema = handle.schema();
        let bucket_key = match options::has_dynamic_buckets(schema) {
            true => schema.trimmed_primary_keys(),
            false => schema.bucket_keys(),
        };
        Self {
            handle: handle.clone(),
            partition_key: layout::positions(schema, schema.partition_keys()),
            bucket_key: layout::positions(schema, &bucket_key),
            indexes: HashMap::default(),
            manifest: None,
        }
    }

    /// Divides `batches` by bucket. A dynamic bucket is found in the table as `ledger` has it, which
    /// moves on if its snapshot expires. With no `ledger`, the table is taken to be empty.
    pub(super) async fn route(
        &mut self,
        batches: &[RecordBatch],
        mut ledger: Option<&mut Ledger>,
    ) -> Result<BTreeMap<Bucket, BucketRows>> {
        let mut routed = BTreeMap::<Bucket, BucketRows>::new();
        for batch in batches {
            let hashes = self.hashes(batch)?;
            for (partition, rows) in self.by_partition(batch)? {
                let mut numbers = Vec::from_iter(rows.iter().map(|row| hashes[*row as usize]));
                if options::has_dynamic_buckets(self.handle.schema()) {
                    let index = self.index_of(&partition, ledger.as_deref_mut()).await?;
                    for hash in &mut numbers {
                        *hash = index.assign(*hash)?;
                    }
                } else {
                    let buckets = self.handle.schema().core_options().bucket().max(1);
                    numbers.iter_mut().for_each(|hash| *hash = (*hash % buckets).abs());
                }
                for (number, rows) in by_number(&rows, &numbers) {
                    let bucket = Bucket { partition: partition.clone(), number };
                    routed
                        .entry(bucket)
                        .or_default()
                        .add(batch, rows.iter().map(|it| *it as usize));
                }
            }
            // The job's steps share this thread.
            tokio::task::coop::consume_budget().await;
        }
        Ok(routed)
    }

    fn hashes(&self, rows: &RecordBatch) -> Result<Vec<i32>> {
        let schema = self.handle.schema();
        match schema.core_options().bucket() > 1 || options::has_dynamic_buckets(schema) {
            true => key_hashes(rows, &self.bucket_key, schema.fields()),
            false => Ok(vec![0; rows.num_rows()]),
        }
    }

    /// Each partition of `batch`, with the positions of its rows.
    fn by_partition(&self, batch: &RecordBatch) -> Result<Vec<(Vec<u8>, Vec<u32>)>> {
        if self.partition_key.is_empty() {
            return Ok(vec![(
                EMPTY_SERIALIZED_ROW.clone(),
                (0..batch.num_rows() as u32).collect(),
            )]);
        }
        let key = batch.project(&self.partition_key)?;
        let types = key.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        let values = RowConverter::new(types.collect())?.convert_columns(key.columns())?;
        let mut partitions = HashMap::<_, Vec<u32>>::default();
        (0..).zip(&values).for_each(|(row, value)| partitions.entry(value).or_default().push(row));
        let named = |rows: Vec<u32>| {
            let (first, fields) = (batch.slice(rows[0] as usize, 1), self.handle.schema().fields());
            Ok((batch_to_serialized_bytes(&first, &self.partition_key, fields)?.remove(0), rows))
        };
        partitions.into_values().map(named).collect()
    }

    async fn index_of(
        &mut self,
        partition: &[u8],
        mut ledger: Option<&mut Ledger>,
    ) -> Result<&mut HashIndex> {
        while !self.indexes.contains_key(partition) {
            let snapshot = ledger.as_ref().and_then(|ledger| ledger.snapshot());
            let loaded =
                self.load_index(partition, snapshot.and_then(Snapshot::index_manifest)).await;
            let loaded = match snapshot {
                Some(snapshot) => self.handle.unless_expired(snapshot.id(), loaded).await?,
                None => Some(loaded?),
            };
            match (loaded, &mut ledger) {
                (None, Some(ledger)) => ledger.catch_up(&self.handle).await?,
                (loaded, _) => self.indexes.extend(loaded.map(|it| (partition.to_vec(), it))),
            }
        }
        Ok(self.indexes.get_mut(partition).expect("the loop has loaded it"))
    }

    async fn load_index(&mut self, partition: &[u8], manifest: Option<&str>) -> Result<HashIndex> {
        let Some(name) = manifest else { return HashIndex::load(&self.handle, &[]).await };
        if self.manifest.as_ref().is_none_or(|(known, _)| known != name) {
            let (path, mut entries) =
                (self.handle.manifest_path(name), HashMap::<_, Vec<_>>::default());
            for entry in IndexManifest::read(self.handle.store.files(), &path).await? {
                entries.entry(entry.partition.clone()).or_default().push(entry);
            }
            self.manifest = Some((name.to_owned(), entries));
        }
        let entries = self.manifest.as_ref().and_then(|(_, entries)| entries.get(partition));
        HashIndex::load(&self.handle, entries.map_or(&[], Vec::as_slice)).await
    }

    /// See [`HashIndex::take_changed`].
    pub(super) fn take_changed_index(&mut self, bucket: &Bucket) -> Option<Vec<u8>> {
        self.indexes.get_mut(&bucket.partition)?.take_changed(bucket.number)
    }
}

/// Each of the `numbers`, with those of `rows` that have it.
fn by_number(rows: &[u32], numbers: &[i32]) -> impl Iterator<Item = (i32, Vec<u32>)> + use<> {
    let least = numbers.iter().copied().min().unwrap_or(0);
    let count = numbers.iter().max().map_or(0, |most| most - least + 1) as usize;
    let mut groups = vec![Vec::new(); count];
    rows.iter().zip(numbers).for_each(|(row, number)| groups[(number - least) as usize].push(*row));
    (least..).zip(groups).filter(|(_, rows)| !rows.is_empty())
}
