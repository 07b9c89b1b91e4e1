//! The hash that decides which shard has a key.
//!
//! State on disk is divided by it, and stays so in a checkpoint. It is therefore part of their
//! format: the same in every release, and on every machine.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType, Float64Type};
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

/// The hashes from `start` up to `end`, and so a share of all keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HashRange {
    start: u64,
    end: u64,
}

impl HashRange {
    pub(crate) const ALL: Self = Self { start: 0, end: 1 << 32 };

    /// So many equal parts, in order. Some are empty if it has fewer hashes.
    pub(crate) fn split(self, parts: usize) -> impl Iterator<Item = Self> {
        let bound =
            move |part: usize| self.start + (self.end - self.start) * part as u64 / parts as u64;
        (0..parts).map(move |part| Self { start: bound(part), end: bound(part + 1) })
    }

    pub(crate) fn can_split(self) -> bool {
        self.end - self.start > 1
    }

    #[inline]
    pub(crate) fn contains(self, hash: u32) -> bool {
        (self.start..self.end).contains(&hash.into())
    }

    /// The positions of the hashes that it contains.
    pub(crate) fn pick(self, hashes: &[u32]) -> Vec<u32> {
        (0..).zip(hashes).filter(|(_, hash)| self.contains(**hash)).map(|(row, _)| row).collect()
    }
}

/// For each of `ranges`, which split [`HashRange::ALL`], the positions of its hashes.
pub(crate) fn deal(hashes: &[u32], ranges: &[HashRange]) -> Vec<Vec<u32>> {
    let expected = (hashes.len() + hashes.len() / 4) / ranges.len();
    let mut dealt: Vec<_> = ranges.iter().map(|_| Vec::with_capacity(expected)).collect();
    for (row, hash) in (0..).zip(hashes) {
        // Most ranges are equal parts, which need no search.
        let mut at = (((u64::from(*hash) + 1) * ranges.len() as u64 - 1) >> 32) as usize;
        if !ranges[at].contains(*hash) {
            at = ranges.partition_point(|range| range.end <= u64::from(*hash));
        }
        dealt[at].push(row);
    }
    dealt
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
            add_words(column, hashes, |row| word_of(texts.value(row).as_bytes()));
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
            let converter = RowConverter::new(vec![SortField::new(of.clone())])?;
            let rows = converter.convert_columns(std::slice::from_ref(column))?;
            add_words(column, hashes, |row| word_of(rows.row(row).data()));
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

#[inline]
fn word_of(bytes: &[u8]) -> u64 {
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
    fn consecutive_keys_are_dealt_evenly_at_every_depth() {
        let numbers = Arc::new(Int64Array::from_iter_values((0..200_000).map(|n| n << 10))) as _;
        let texts = cast(&numbers, &DataType::Utf8).unwrap();
        for keys in [numbers, texts] {
            let hashes = key_hashes(&[keys], 200_000).unwrap();
            for rows in deal(&hashes, &Vec::from_iter(HashRange::ALL.split(200))) {
                assert!((850..1150).contains(&rows.len()), "{}", rows.len());
            }
        }
    }
}
