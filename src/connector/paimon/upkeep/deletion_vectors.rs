//! Deletion vectors: for each data file, the positions of its rows that later ones have replaced.
//!
//! With them no key has two live records above level 0, so a reader merges nothing. A bucket's
//! vectors lie in one index file, which is written anew when any of them changes:
//!
//! ```text
//! version │ length, magic number, Roaring bitmap, CRC-32 │ length, …
//! ```

use std::collections::{BTreeMap, HashMap};

use bytes::{Buf, BufMut};
use paimon::DeletionFile;
use paimon::spec::{DeletionVectorMeta, IndexFileMeta, IndexManifest};
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::index_file::bucket_of_index;
use crate::connector::paimon::log::Ledger;
use crate::connector::paimon::options;
use crate::error::{Error, Result};

const INDEX_TYPE: &str = "DELETION_VECTORS";
const FILE_VERSION: u8 = 1;

/// What a vector of 32-bit positions begins with, and one of 64-bit positions.
const MAGIC: [u8; 4] = 1_581_511_376_i32.to_be_bytes();
const MAGIC_64: [u8; 4] = 1_681_511_377_i32.to_le_bytes();

/// The index files with the deletion vectors of each bucket, in one snapshot.
#[derive(Default)]
pub(super) struct VectorFiles {
    manifest: Option<String>,
    by_bucket: HashMap<Bucket, Vec<IndexFileMeta>>,
}

impl VectorFiles {
    /// Moves to the snapshot of `ledger`.
    pub(super) async fn follow(&mut self, handle: &Handle, ledger: &Ledger) -> Result<()> {
        let manifest = ledger.snapshot().and_then(|snapshot| snapshot.index_manifest());
        let manifest = manifest.filter(|_| options::has_deletion_vectors(handle.schema()));
        if manifest == self.manifest.as_deref() {
            return Ok(());
        }
        let mut by_bucket = HashMap::<_, Vec<_>>::new();
        if let Some(name) = manifest {
            let entries =
                IndexManifest::read(handle.store.files(), &handle.manifest_path(name)).await?;
            for entry in entries.into_iter().filter(|it| it.index_file.index_type == INDEX_TYPE) {
                by_bucket.entry(bucket_of_index(&entry)).or_default().push(entry.index_file);
            }
        }
        *self = Self { manifest: manifest.map(str::to_owned), by_bucket };
        Ok(())
    }

    pub(super) fn of(&self, bucket: &Bucket) -> &[IndexFileMeta] {
        self.by_bucket.get(bucket).map_or(&[], Vec::as_slice)
    }
}

/// The vectors of one bucket, by the names of their data files.
#[derive(Default)]
pub(super) struct DeletionVectors {
    vectors: BTreeMap<String, RoaringBitmap>,
    /// Where each was read from.
    stored: HashMap<String, DeletionFile>,
    pub(super) has_changed: bool,
}

impl DeletionVectors {
    pub(super) async fn load(
        handle: &Handle,
        bucket: &Bucket,
        files: &[IndexFileMeta],
    ) -> Result<Self> {
        let mut all = Self::default();
        for file in files {
            let (path, content) = handle.read_index(bucket, file).await?;
            for (name, it) in file.deletion_vectors_ranges.iter().flatten() {
                let vector = content.get(it.offset as usize..).and_then(decode);
                let vector = vector.ok_or_else(|| Error::data(format!("{path} is damaged")))?;
                let (offset, length) = (it.offset.into(), it.length.into());
                let stored = DeletionFile::new(path.clone(), offset, length, it.cardinality);
                all.vectors.insert(name.clone(), vector);
                all.stored.insert(name.clone(), stored);
            }
        }
        Ok(all)
    }

    /// The vector of a data file as it was loaded, for a reader.
    pub(super) fn stored(&self, data_file: &str) -> Option<DeletionFile> {
        self.stored.get(data_file).cloned()
    }

    pub(super) fn count(&self, data_file: &str) -> u64 {
        self.vectors.get(data_file).map_or(0, RoaringBitmap::len)
    }

    /// Marks rows of a data file as deleted, and tells which of them were not before.
    pub(super) fn delete(&mut self, data_file: &str, positions: &[u32]) -> Vec<bool> {
        let vector = self.vectors.entry(data_file.to_owned()).or_default();
        let were_live = Vec::from_iter(positions.iter().map(|position| vector.insert(*position)));
        self.has_changed |= were_live.contains(&true);
        were_live
    }

    /// Forgets the vector of a data file that is gone.
    pub(super) fn remove(&mut self, data_file: &str) {
        self.has_changed |= self.vectors.remove(data_file).is_some();
    }

    /// Writes all of them to a new index file, unless there are none.
    pub(super) async fn write(
        mut self,
        handle: &Handle,
        bucket: &Bucket,
    ) -> Result<Option<IndexFileMeta>> {
        self.vectors.retain(|_, vector| !vector.is_empty());
        if self.vectors.is_empty() {
            return Ok(None);
        }
        let is_64 = options::is_on(handle.schema(), "deletion-vectors.bitmap64");
        let (mut content, mut ranges) = (vec![FILE_VERSION], Vec::new());
        for (name, vector) in self.vectors {
            let (offset, cardinality) = (content.len() as i32, Some(vector.len() as i64));
            let body = encode(vector, is_64).map_err(Error::internal)?;
            content.put_u32(body.len() as u32);
            content.put_slice(&body);
            content.put_u32(crc32fast::hash(&body));
            // Only the length of the 64-bit form counts the numbers around the body.
            let length = body.len() as i32 + if is_64 { 8 } else { 0 };
            ranges.push((name, DeletionVectorMeta { offset, length, cardinality }));
        }
        let file = handle.write_index(bucket, INDEX_TYPE, (content, ranges.len())).await?;
        Ok(Some(IndexFileMeta {
            deletion_vectors_ranges: Some(ranges.into_iter().collect()),
            ..file
        }))
    }
}

fn encode(mut vector: RoaringBitmap, is_64: bool) -> std::io::Result<Vec<u8>> {
    vector.optimize();
    let mut body = Vec::from(if is_64 { MAGIC_64 } else { MAGIC });
    match is_64 {
        true => RoaringTreemap::from_bitmaps([(0, vector)]).serialize_into(&mut body)?,
        false => vector.serialize_into(&mut body)?,
    }
    Ok(body)
}

/// The vector with which `bytes` begin. `None` if it is damaged.
fn decode(mut bytes: &[u8]) -> Option<RoaringBitmap> {
    let length = bytes.try_get_u32().ok()?;
    let body = bytes.split_off(..length as usize)?;
    if bytes.try_get_u32().ok()? != crc32fast::hash(body) {
        return None;
    }
    match body.split_first_chunk()? {
        (&MAGIC, bitmap) => RoaringBitmap::deserialize_from(bitmap).ok(),
        (&MAGIC_64, bitmaps) => {
            let positions = RoaringTreemap::deserialize_from(bitmaps).ok()?;
            positions.iter().map(|position| u32::try_from(position).ok()).collect()
        }
        _ => None,
    }
}
