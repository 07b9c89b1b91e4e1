//! The hash that decides a row's bucket: Murmur3 of its key, laid out as one of Paimon's binary rows.
//!
//! ```text
//! | 8 bytes: no NULLs | 8 bytes for each field | what does not fit there, padded to 8 bytes |
//! ```
//!
//! The `paimon` crate allocates such a row for each key. For the usual types the hash is computed here
//! a column at a time, with no row ever built.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use paimon::spec::{DataField, batch_hash_codes};

use crate::error::Result;

const SEED: u32 = 42;

/// More fields need a second word for their NULLs.
const MAX_FIELDS: usize = 56;

/// Text of up to so many bytes lies in its field, beneath a byte with its length.
const INLINE_BYTES: usize = 7;

/// The hash of the columns at `key` in each of `rows`, which has the table's `fields`.
pub(super) fn key_hashes(
    rows: &RecordBatch,
    key: &[usize],
    fields: &[DataField],
) -> Result<Vec<i32>> {
    let columns = Vec::from_iter(key.iter().map(|at| rows.column(*at)));
    match by_column(&columns, rows.num_rows()) {
        Some(hashes) => Ok(hashes),
        None => Ok(batch_hash_codes(rows, key, fields)?),
    }
}

/// `None` for a NULL, or a type that is not usual in a key.
fn by_column(columns: &[&ArrayRef], count: usize) -> Option<Vec<i32>> {
    if columns.len() > MAX_FIELDS || columns.iter().any(|column| column.null_count() > 0) {
        return None;
    }
    // Each row's hash and its length, so far.
    let mut hashes = vec![mix(SEED, 0); count];
    let mut lengths = vec![8 * (1 + columns.len() as u32); count];
    for column in columns {
        add_field(column, &mut hashes, &mut lengths)?;
    }
    columns.iter().for_each(|column| add_what_did_not_fit(column, &mut hashes));
    Some(hashes.iter().zip(lengths).map(|(hash, length)| avalanche(hash ^ length) as i32).collect())
}

fn add_field(column: &ArrayRef, hashes: &mut [u32], lengths: &mut [u32]) -> Option<()> {
    let rows = hashes.iter_mut().zip(lengths);
    match column.data_type() {
        DataType::Int32 | DataType::Date32 => {
            for ((hash, _), value) in rows.zip(column.to_data().buffer::<u32>(0)) {
                *hash = mix(*hash, u64::from(*value));
            }
        }
        DataType::Int64 | DataType::Timestamp(TimeUnit::Millisecond, _) => {
            for ((hash, _), value) in rows.zip(column.to_data().buffer::<u64>(0)) {
                *hash = mix(*hash, *value);
            }
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let times = column.as_primitive::<TimestampMicrosecondType>().values();
            for ((hash, length), micros) in rows.zip(times) {
                *hash =
                    mix(*hash, u64::from(*length) << 32 | (micros.rem_euclid(1000) * 1000) as u64);
                *length += 8;
            }
        }
        DataType::Utf8 => {
            for ((hash, length), text) in rows.zip(column.as_string::<i32>().iter().flatten()) {
                if text.len() <= INLINE_BYTES {
                    *hash = mix(*hash, word(text.as_bytes()) | (0x80 | text.len() as u64) << 56);
                } else {
                    *hash = mix(*hash, u64::from(*length) << 32 | text.len() as u64);
                    *length += text.len().next_multiple_of(8) as u32;
                }
            }
        }
        _ => return None,
    }
    Some(())
}

fn add_what_did_not_fit(column: &ArrayRef, hashes: &mut [u32]) {
    if let Some(times) = column.as_primitive_opt::<TimestampMicrosecondType>() {
        for (hash, micros) in hashes.iter_mut().zip(times.values()) {
            *hash = mix(*hash, micros.div_euclid(1000) as u64);
        }
    } else if let Some(texts) = column.as_string_opt::<i32>() {
        let rows = hashes.iter_mut().zip(texts.iter().flatten());
        for (hash, text) in rows.filter(|(_, text)| text.len() > INLINE_BYTES) {
            *hash = text.as_bytes().chunks(8).map(word).fold(*hash, mix);
        }
    }
}

/// Up to eight bytes, lowest first.
fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte))
}

/// Two rounds of Murmur3.
#[inline]
fn mix(hash: u32, word: u64) -> u32 {
    [word as u32, (word >> 32) as u32].into_iter().fold(hash, |hash, block| {
        let block = block.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ block).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    })
}

/// The last round of Murmur3.
#[inline]
fn avalanche(hash: u32) -> u32 {
    let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringArray};
    use arrow::compute::cast;
    use paimon::arrow::build_target_arrow_schema;
    use paimon::spec::{BigIntType, DataType, DateType, IntType, TimestampType, VarCharType};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_hashes_are_those_of_the_crate(
            rows in prop::collection::vec((any::<i32>(), any::<i64>(), "[a上]{0,18}"), 2..20),
            key in prop::collection::vec(0..6_usize, 1..5),
        ) {
            let types = [
                DataType::Int(IntType::new()),
                DataType::Date(DateType::new()),
                DataType::BigInt(BigIntType::new()),
                DataType::Timestamp(TimestampType::new(3).unwrap()),
                DataType::Timestamp(TimestampType::new(6).unwrap()),
                DataType::VarChar(VarCharType::new(100).unwrap()),
            ];
            let fields = Vec::from_iter((0..).zip(types).map(|(id, of)| DataField::new(id, id.to_string(), of)));
            let schema = build_target_arrow_schema(&fields).unwrap();
            let column = |at: usize| {
                let values: ArrayRef = match at {
                    0 | 1 => Arc::new(Int64Array::from_iter_values(rows.iter().map(|it| it.0.into()))),
                    2..=4 => Arc::new(Int64Array::from_iter_values(rows.iter().map(|it| it.1))),
                    _ => Arc::new(StringArray::from_iter_values(rows.iter().map(|it| &it.2))),
                };
                cast(&values, schema.field(at).data_type()).unwrap()
            };
            let all = RecordBatch::try_new(schema.clone(), (0..6).map(column).collect()).unwrap();
            let rows = all.slice(1, rows.len() - 1);
            let ours = by_column(&Vec::from_iter(key.iter().map(|at| rows.column(*at))), rows.num_rows());
            prop_assert_eq!(ours, Some(batch_hash_codes(&rows, &key, &fields).unwrap()));
        }
    }
}
