//! Key groups: the fixed division of all keys that spreads state over threads and over the disk.
//!
//! The high 16 bits of a key's hash are its key group. A shard has a range of key groups, and so
//! does a block on disk. Checkpoints hold the hashes, so the hash function is part of their format:
//! it is the same in every release and on every machine.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType, Float64Type};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::row_format::RowFormat;

#[inline]
pub(crate) fn key_group(hash: u32) -> u32 {
    hash >> 16
}

/// The key groups from `start` up to `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyGroups {
    pub(crate) start: u32,
    pub(crate) end: u32,
}

impl KeyGroups {
    pub(crate) const ALL: Self = Self { start: 0, end: 1 << 16 };

    #[inline]
    pub(crate) fn contains(self, hash: u32) -> bool {
        (self.start..self.end).contains(&key_group(hash))
    }

    /// Joins ascending key groups, each with its size, into ranges of up to `limit_bytes`. A key
    /// group that is larger has a range to itself.
    pub(crate) fn with_sizes(
        sizes: impl Iterator<Item = (u32, usize)>,
        limit_bytes: usize,
    ) -> Vec<Self> {
        let (mut ranges, mut last_bytes) = (Vec::<Self>::new(), 0);
        for (group, size_bytes) in sizes {
            match ranges.last_mut().filter(|_| last_bytes + size_bytes <= limit_bytes) {
                Some(last) => (last.end, last_bytes) = (group + 1, last_bytes + size_bytes),
                None => {
                    ranges.push(Self { start: group, end: group + 1 });
                    last_bytes = size_bytes;
                }
            }
        }
        ranges
    }
}

/// Some rows, sorted by the shard that has their key. The shards have equal ranges of key groups.
pub(crate) struct RowsByShard {
    rows: Vec<u32>,
    /// For each shard, where its rows end.
    ends: Vec<u32>,
}

impl RowsByShard {
    /// A counting sort, so each shard's rows stay in their order.
    pub(crate) fn new(hashes: &[u32], shards: usize) -> Self {
        let shard_of = |hash: &u32| (key_group(*hash) as usize * shards) >> 16;
        let (mut nexts, mut start) = (vec![0; shards], 0);
        hashes.iter().for_each(|hash| nexts[shard_of(hash)] += 1);
        nexts.iter_mut().for_each(|next| start += std::mem::replace(next, start));
        let mut rows = vec![0; hashes.len()];
        for (row, hash) in (0..).zip(hashes) {
            let next: &mut u32 = &mut nexts[shard_of(hash)];
            rows[*next as usize] = row;
            *next += 1;
        }
        Self { rows, ends: nexts }
    }

    /// All the rows, shard by shard.
    pub(crate) fn rows(&self) -> &[u32] {
        &self.rows
    }

    /// Where the rows of `shard` are among [all the rows](Self::rows).
    pub(crate) fn range_of(&self, shard: usize) -> Range<usize> {
        let start = shard.checked_sub(1).map_or(0, |before| self.ends[before]);
        start as usize..self.ends[shard] as usize
    }

    pub(crate) fn rows_of(&self, shard: usize) -> &[u32] {
        &self.rows[self.range_of(shard)]
    }
}

/// The hash of each of `count` keys.
pub(crate) fn key_hashes(keys: &[ArrayRef], count: usize) -> Result<Vec<u32>> {
    let mut hashes = vec![0; count];
    keys.iter().try_for_each(|column| add_column(column, &mut hashes))?;
    Ok(hashes)
}

fn add_column(column: &ArrayRef, hashes: &mut [u32]) -> Result<()> {
    fn numbers<T: ArrowNativeType>(column: &ArrayRef, hashes: &mut [u32], word: fn(T) -> u64) {
        let data = column.to_data();
        let values = &data.buffer::<T>(0)[..hashes.len()];
        add_words(column, hashes, |row| word(values[row]));
    }

    match (column.data_type(), column.data_type().primitive_width()) {
        (DataType::Dictionary(_, values), _) => add_column(&cast(column, values)?, hashes)?,
        (DataType::Utf8, _) => {
            let texts = column.as_string::<i32>();
            add_words(column, hashes, |row| stable_hash(texts.value(row).as_bytes()));
        }
        (float, _) if float.is_floating() => {
            let floats = cast(column, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>().values();
            // Both zeros, and all NaNs, may be one key.
            let bits = |value: f64| if value.is_nan() { 1 } else { (value + 0.0).to_bits() };
            add_words(column, hashes, |row| bits(floats[row]));
        }
        (_, Some(4)) => numbers::<u32>(column, hashes, u64::from),
        (_, Some(8)) => numbers::<u64>(column, hashes, |word| word),
        (of, _) => {
            let rows = RowFormat::of(of)?.encode(std::slice::from_ref(column))?;
            add_words(column, hashes, |row| stable_hash(rows.row(row).data()));
        }
    }
    Ok(())
}

#[inline]
fn add_words(column: &ArrayRef, hashes: &mut [u32], word: impl Fn(usize) -> u64) {
    let add = |hash: &mut u32, word| *hash = (mix(u64::from(*hash) << 32, word) >> 32) as u32;
    match column.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => hashes.iter_mut().enumerate().for_each(|(row, hash)| add(hash, word(row))),
        Some(nulls) => {
            for (row, (hash, is_valid)) in hashes.iter_mut().zip(nulls).enumerate() {
                add(hash, if is_valid { word(row) } else { u64::MAX });
            }
        }
    }
}

/// A hash of `bytes` that is the same in every release.
#[inline]
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.iter().fold(0, |word, byte| word << 8 | u64::from(*byte));
    words.iter().fold(last ^ (bytes.len() as u64) << 56, |a, b| mix(a, u64::from_le_bytes(*b)))
}

/// A multiplication by the golden ratio, whose halves are folded together.
#[inline]
fn mix(state: u64, word: u64) -> u64 {
    let product = u128::from(state ^ word ^ 0x7769_6e64_726f_7721) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{
        BooleanArray, Decimal128Array, Float32Array, Int32Array, Int64Array, StringArray,
    };

    use super::*;

    #[test]
    fn the_hashes_that_checkpoints_rely_on_stay_as_they_are() {
        let columns: [ArrayRef; 6] = [
            Arc::new(Int64Array::from(vec![Some(7), None])),
            Arc::new(Int32Array::from(vec![7, -7])),
            Arc::new(StringArray::from(vec!["上海", "a text of several words"])),
            Arc::new(Float32Array::from(vec![0.0, -0.0])),
            Arc::new(Decimal128Array::from(vec![7, -7])),
            Arc::new(BooleanArray::from(vec![true, false])),
        ];
        let alone = columns.iter().map(|it| key_hashes(std::slice::from_ref(it), 2).unwrap());
        let all = (alone.collect::<Vec<_>>(), key_hashes(&columns, 2).unwrap());
        insta::assert_snapshot!(format!("{all:?}"), @"([[1077531877, 981616473], [1077531877, 3040848900], [214931213, 3389584591], [3138598726, 3138598726], [1716637030, 967588355], [3149795585, 3656814538]], [482692474, 1075533796])");
    }

    #[test]
    fn consecutive_keys_are_spread_evenly() {
        let numbers = Arc::new(Int64Array::from_iter_values((0..200_000).map(|n| n << 10))) as _;
        let texts = cast(&numbers, &DataType::Utf8).unwrap();
        for keys in [numbers, texts] {
            let hashes = key_hashes(&[keys], 200_000).unwrap();
            let by_shard = RowsByShard::new(&hashes, 200);
            for rows in (0..200).map(|shard| by_shard.rows_of(shard)) {
                assert!((850..1150).contains(&rows.len()), "{}", rows.len());
            }
        }
    }
}
