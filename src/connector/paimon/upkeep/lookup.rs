//! The search of a lookup compaction: for each new key, its record in the levels that the compaction
//! leaves alone.
//!
//! That record is the key's row so far. It is merged with the new ones, it is the old row in the
//! changelog, and a deletion vector marks it as replaced.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::BooleanArray;
use paimon::spec::{BinaryRow, DataField, DataFileMeta, Datum};

use super::deletion_vectors::DeletionVectors;
use super::lookup_files::{LookupFile, LookupFiles};
use crate::connector::background::blocking;
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::rows::{Merger, Slice};
use crate::connector::paimon::stats::{compare_keys, decode_key, key_fields};
use crate::error::Result;

pub(super) struct OlderLevels<'a> {
    handle: &'a Handle,
    bucket: &'a Bucket,
    copies: &'a LookupFiles,
    /// The copy that was last searched at each level. The next keys likely need it again, even if
    /// `copies` has no room for it.
    current: HashMap<i32, (String, Arc<LookupFile>)>,
    key_fields: Vec<DataField>,
    /// From the newest level to the oldest, each with its least and its greatest key.
    files: Vec<(DataFileMeta, [Vec<Datum>; 2])>,
}

/// A key that is looked for, and a record that has it.
struct Wanted<'a> {
    key: &'a [u8],
    slice: &'a Slice,
    row: usize,
}

impl<'a> OlderLevels<'a> {
    pub(super) fn new(
        (handle, bucket): (&'a Handle, &'a Bucket),
        mut files: Vec<DataFileMeta>,
        copies: &'a LookupFiles,
    ) -> Result<Self> {
        let key_fields = key_fields(handle.schema());
        files.sort_by_key(|file| file.level);
        let with_bounds = |file: DataFileMeta| {
            let least = decode_key(&file.min_key, &key_fields)?;
            let greatest = decode_key(&file.max_key, &key_fields)?;
            Ok((file, [least, greatest]))
        };
        let files = files.into_iter().map(with_bounds).collect::<Result<_>>()?;
        Ok(Self { handle, bucket, copies, current: HashMap::new(), key_fields, files })
    }

    /// The newest record of each key that `chunk` has only at level 0. With `vectors`, those records
    /// are marked as deleted, and any that were so already do not count.
    pub(super) async fn find(
        &mut self,
        chunk: &[Slice],
        merger: &Arc<Merger>,
        mut vectors: Option<&mut DeletionVectors>,
    ) -> Result<Vec<Slice>> {
        let mut wanted = if self.files.is_empty() { Vec::new() } else { only_new(chunk) };
        let mut found = Vec::new();
        for (file, [least, greatest]) in &self.files {
            let start =
                self.count_while(&wanted, merger, |key| compare_keys(key, least).is_lt())?;
            let end =
                self.count_while(&wanted, merger, |key| compare_keys(key, greatest).is_le())?;
            if start >= end {
                continue;
            }
            let copy = match self.current.get(&file.level) {
                Some((name, copy)) if *name == file.file_name => Arc::clone(copy),
                _ => self.copies.get(self.handle, self.bucket, file, merger).await?,
            };
            self.current.insert(file.level, (file.file_name.clone(), Arc::clone(&copy)));
            let keys = Vec::from_iter(wanted[start..end].iter().map(|it| Box::from(it.key)));
            let for_search = Arc::clone(merger);
            let mut hits = blocking(move || copy.find(&keys, &for_search)).await?;
            if let Some(vectors) = &mut vectors {
                let were_live = vectors.delete(&file.file_name, &hits.positions);
                hits.records = hits.records.filter(&BooleanArray::from(were_live))?;
            }
            let hits = merger.slice(hits.records, file.level)?;
            if !hits.rows.is_empty() {
                let mut keys = hits.keys().peekable();
                wanted.retain(|it| keys.next_if_eq(&it.key).is_none());
                drop(keys);
                found.push(hits);
            }
        }
        Ok(found)
    }

    /// How many of the `wanted` keys come first that `holds` for. A file's bounds are Paimon's values.
    fn count_while(
        &self,
        wanted: &[Wanted],
        merger: &Merger,
        holds: impl Fn(&[Datum]) -> bool,
    ) -> Result<usize> {
        let values = |it: &Wanted| {
            let (rows, fields) = (&it.slice.records.rows, self.handle.schema().fields());
            let key = BinaryRow::from_arrow(rows, it.row, &merger.engine.key, fields)?;
            decode_key(&key.to_serialized_bytes(), &self.key_fields)
        };
        let mut failure = Ok(());
        let count = wanted.partition_point(|it| {
            values(it).map_err(|error| failure = Err(error)).is_ok_and(|key| holds(&key))
        });
        failure.map(|()| count)
    }
}

/// The keys that `chunk` has only at level 0, in their order.
fn only_new(chunk: &[Slice]) -> Vec<Wanted<'_>> {
    let mut wanted = Vec::new();
    for slice in chunk.iter().filter(|slice| slice.level == 0) {
        wanted.extend(slice.rows.clone().map(|row| Wanted { key: slice.key(row), slice, row }));
    }
    wanted.sort_by_key(|it| it.key);
    wanted.dedup_by_key(|it| it.key);
    for slice in chunk.iter().filter(|slice| slice.level > 0) {
        wanted.retain(|it| {
            let row = slice.partition_point(|key| key < it.key);
            row == slice.rows.end || slice.key(row) != it.key
        });
    }
    wanted
}

/// Which records of `merged` have none of the keys in `found`.
pub(super) fn are_new(merged: &Slice, found: &[Slice]) -> BooleanArray {
    let found: HashSet<_> = found.iter().flat_map(Slice::keys).collect();
    merged.keys().map(|key| Some(!found.contains(key))).collect()
}
