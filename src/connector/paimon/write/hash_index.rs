//! Dynamic buckets: a partition's index of which bucket has each key.
//!
//! A new key goes to the first bucket that is not full. A key is known by its hash alone. Each bucket
//! has an index file that lists its hashes, as integers with the highest byte first.

use std::collections::BTreeMap;

use foldhash::HashMap;
use paimon::spec::{IndexFileMeta, IndexManifestEntry};

use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::index_file::bucket_of_index;
use crate::error::{Error, Result};

const INDEX_TYPE: &str = "HASH";

/// Java numbers buckets with a `short`.
const MAX_BUCKETS: i32 = i16::MAX as i32;

pub(super) struct HashIndex {
    bucket_by_hash: HashMap<i32, i32>,
    buckets: BTreeMap<i32, IndexedBucket>,
    /// The buckets before this one are full.
    filling: i32,
    keys_per_bucket: usize,
}

#[derive(Default)]
struct IndexedBucket {
    /// The content of its index file.
    hashes: Vec<[u8; 4]>,
    has_new_keys: bool,
}

impl HashIndex {
    /// Reads the index files among `entries`, which are those of one partition.
    pub(super) async fn load(handle: &Handle, entries: &[IndexManifestEntry]) -> Result<Self> {
        let keys_per_bucket = handle.schema().core_options().dynamic_bucket_target_row_num().max(1);
        let mut index = Self {
            bucket_by_hash: HashMap::default(),
            buckets: BTreeMap::new(),
            filling: 0,
            keys_per_bucket: keys_per_bucket as usize,
        };
        for entry @ IndexManifestEntry { bucket, index_file, .. } in entries {
            if index_file.index_type != INDEX_TYPE {
                continue;
            }
            let (path, content) = handle.read_index(&bucket_of_index(entry), index_file).await?;
            if content.len() as i64 != 4 * index_file.row_count {
                return Err(Error::data(format!(
                    "{path} is damaged: it has not the size it should"
                )));
            }
            let hashes = content.as_chunks().0.to_vec();
            index.bucket_by_hash.extend(hashes.iter().map(|it| (i32::from_be_bytes(*it), *bucket)));
            index.buckets.insert(*bucket, IndexedBucket { hashes, has_new_keys: false });
        }
        Ok(index)
    }

    /// The bucket of the key with this `hash`.
    pub(super) fn assign(&mut self, hash: i32) -> Result<i32> {
        let new = match self.bucket_by_hash.entry(hash) {
            std::collections::hash_map::Entry::Occupied(known) => return Ok(*known.get()),
            std::collections::hash_map::Entry::Vacant(new) => new,
        };
        while self.filling < MAX_BUCKETS {
            let bucket = self.buckets.entry(self.filling).or_default();
            if bucket.hashes.len() < self.keys_per_bucket {
                bucket.hashes.push(hash.to_be_bytes());
                bucket.has_new_keys = true;
                return Ok(*new.insert(self.filling));
            }
            self.filling += 1;
        }
        Err(Error::data(format!("a partition needs more than {MAX_BUCKETS} buckets"))
            .with_help("raise 'dynamic-bucket.target-row-num'"))
    }

    /// The content of a new index file for `bucket`, if it has gained keys since the last.
    pub(super) fn take_changed(&mut self, bucket: i32) -> Option<Vec<u8>> {
        let bucket = self.buckets.get_mut(&bucket)?;
        std::mem::take(&mut bucket.has_new_keys).then(|| bucket.hashes.as_flattened().to_vec())
    }
}

/// Writes what [`HashIndex::take_changed`] has given.
pub(super) async fn write_index_file(
    handle: &Handle,
    bucket: &Bucket,
    content: Vec<u8>,
) -> Result<IndexFileMeta> {
    let keys = content.len() / 4;
    handle.write_index(bucket, INDEX_TYPE, (content, keys)).await
}
