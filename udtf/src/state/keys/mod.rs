//! Numbering the distinct values of some columns, from zero, in the order in which they appear.
//!
//! Each column is numbered by itself, so each can be read from its dictionary. The numbers of
//! several are then numbered in pairs:
//!
//! ```text
//!   region ─▶ 3 ─┐
//!                ├─▶ (3, 17) ─▶ 41
//!   city ─▶ 17 ──┘
//! ```
//!
//! DataFusion's `GroupValues` does not fit here. Reading its keys removes them, and it stalls on a
//! cache miss for each row.

mod column;
mod numbering;
mod strings;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;

use self::column::ColumnKeys;
use self::numbering::Words;

/// Gives each key a number. With no columns there is one key, which every row has.
pub(crate) struct KeyTable {
    first: Option<ColumnKeys>,
    /// Each further column, with the pairs of the number so far and its own.
    others: Vec<(ColumnKeys, Words)>,
}

impl KeyTable {
    pub(crate) fn new(types: &[DataType]) -> Result<Self> {
        let mut columns = types.iter().map(ColumnKeys::new);
        let first = columns.next().transpose()?;
        let others = columns.map(|column| Ok((column?, Words::new()))).collect::<Result<_>>()?;
        Ok(Self { first, others })
    }

    /// One more than the highest number. A dictionary's entries may count even if no row has them.
    pub(crate) fn len(&self) -> usize {
        let pairs = self.others.last().map(|(_, pairs)| pairs.keys().len());
        pairs.or(self.first.as_ref().map(ColumnKeys::len)).unwrap_or(1)
    }

    /// Makes room for about this many `more` keys.
    pub(crate) fn reserve(&mut self, more: usize) {
        match self.others.last_mut() {
            Some((_, pairs)) => pairs.reserve(more),
            None => self.first.iter_mut().for_each(|first| first.reserve(more)),
        }
    }

    /// Prepares for [`Self::intern`], in a table that has not been used for a while.
    pub(crate) fn prefetch(&self, columns: &[ArrayRef]) {
        self.first.iter().for_each(|first| first.prefetch(&columns[0]));
    }

    /// The number of each row's key. A column may be dictionary-encoded.
    pub(crate) fn intern(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        let Some(first) = &mut self.first else { return Ok(vec![0; rows]) };
        let mut ids = first.intern(&columns[0])?;
        for ((values, pairs), column) in self.others.iter_mut().zip(&columns[1..]) {
            let both = ids.into_iter().zip(values.intern(column)?);
            let words: Vec<_> =
                both.map(|(left, right)| (left as u64) << 32 | right as u64).collect();
            ids = pairs.intern(&words, None);
        }
        Ok(ids)
    }

    /// The keys with the given numbers.
    pub(crate) fn take(&self, mut ids: Vec<u32>) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for (values, pairs) in self.others.iter().rev() {
            let split = |id: &mut u32| {
                let pair = pairs.keys()[*id as usize];
                *id = (pair >> 32) as u32;
                pair as u32
            };
            columns.push(values.take(&Vec::from_iter(ids.iter_mut().map(split)))?);
        }
        columns.extend(self.first.as_ref().map(|values| values.take(&ids)).transpose()?);
        columns.reverse();
        Ok(columns)
    }

    pub(crate) fn size_bytes(&self) -> usize {
        let others =
            self.others.iter().map(|(values, pairs)| values.size_bytes() + pairs.size_bytes());
        self.first.as_ref().map_or(0, ColumnKeys::size_bytes) + others.sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{DictionaryArray, Float64Array, Int64Array, StringArray};
    use arrow::compute::cast;
    use arrow::datatypes::{Int32Type, TimeUnit};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn encoded_and_plain_strings_get_the_same_numbers() {
        let cities = [Some("上海"), None, Some(""), Some("上海")];
        let encoded: DictionaryArray<Int32Type> = cities.into_iter().collect();
        let other: DictionaryArray<Int32Type> = cities.into_iter().rev().collect();
        let mut table = KeyTable::new(&[DataType::Utf8]).unwrap();
        let mut ids_of = |column: ArrayRef| table.intern(&[column], 4).unwrap();
        assert_eq!(ids_of(Arc::new(encoded.clone())), [0, 2, 1, 0]);
        assert_eq!(ids_of(Arc::new(encoded)), [0, 2, 1, 0]);
        assert_eq!(ids_of(Arc::new(other)), [0, 1, 2, 0]);
        assert_eq!(ids_of(Arc::new(StringArray::from(cities.to_vec()))), [0, 2, 1, 0]);
    }

    #[test]
    fn floats_are_one_key_if_they_have_the_same_bits() {
        let floats = Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, 0.0, f64::NAN]));
        let mut table = KeyTable::new(&[DataType::Float64]).unwrap();
        assert_eq!(table.intern(&[floats], 5).unwrap(), [0, 1, 2, 0, 2]);
    }

    #[test]
    fn a_table_that_has_grown_finds_every_key_again() {
        let keys: ArrayRef = Arc::new(Int64Array::from_iter_values((0..100_000).map(|n| n << 20)));
        for keys in [cast(&keys, &DataType::Utf8).unwrap(), keys] {
            let mut table = KeyTable::new(&[keys.data_type().clone()]).unwrap();
            for _ in 0..2 {
                let ids = table.intern(&[Arc::clone(&keys)], 100_000).unwrap();
                assert!(ids.into_iter().eq(0..100_000));
            }
        }
    }

    fn types() -> impl Strategy<Value = Vec<DataType>> {
        let of = prop::sample::select(vec![
            DataType::Int16,
            DataType::Int32,
            DataType::Float32,
            DataType::Timestamp(TimeUnit::Millisecond, Some("+08:00".into())),
            DataType::Decimal128(10, 2),
            DataType::Utf8,
            DataType::Dictionary(DataType::Int8.into(), DataType::Int64.into()),
        ]);
        prop::collection::vec(of, 1..=3)
    }

    proptest! {
        #[test]
        fn keys_are_numbered_as_a_list_would_and_come_back_as_they_were(
            types in types(),
            rows in prop::collection::vec(prop::array::uniform3(prop::option::of(-3..4_i64)), 0..600),
            batch_rows in 1..400_usize,
        ) {
            let column = |(at, of)| cast(&Int64Array::from_iter(rows.iter().map(|row| row[at])), of);
            let columns: Vec<_> = types.iter().enumerate().map(|it| column(it).unwrap()).collect();
            let (mut table, mut ids) = (KeyTable::new(&types).unwrap(), Vec::new());
            for start in (0..rows.len()).step_by(batch_rows) {
                let count = batch_rows.min(rows.len() - start);
                let batch: Vec<_> = columns.iter().map(|it| it.slice(start, count)).collect();
                ids.extend(table.intern(&batch, count).unwrap().into_iter().map(|id| id as u32));
            }
            let mut list = Vec::new();
            for (key, id) in rows.iter().map(|row| &row[..types.len()]).zip(&ids) {
                if !list.contains(&key) {
                    list.push(key);
                }
                prop_assert_eq!(list.get(*id as usize), Some(&key));
            }
            prop_assert_eq!(table.len(), list.len());
            prop_assert_eq!(table.take(ids).unwrap(), columns);
        }
    }
}
