//! GROUPING SETS, ROLLUP and CUBE: a row counts once in each set, with NULL for the keys that the
//! set leaves out, and with the set's number as a last key.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array, new_null_array};
use arrow::compute::nullif;
use datafusion::common::Result;

use crate::state::take_all;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct GroupingSet {
    /// DataFusion's `__grouping_id`.
    pub(crate) id: u64,
    /// For each key, whether this set leaves it out.
    pub(crate) is_left_out: Vec<bool>,
}

impl GroupingSet {
    /// The keys of some rows in this set.
    pub(crate) fn keys(&self, keys: &[ArrayRef], rows: usize) -> Vec<ArrayRef> {
        let key = |(key, is_left_out): (&ArrayRef, &bool)| match is_left_out {
            true => new_null_array(key.data_type(), rows),
            false => Arc::clone(key),
        };
        let id: ArrayRef = Arc::new(UInt64Array::from_value(self.id, rows));
        keys.iter().zip(&self.is_left_out).map(key).chain([id]).collect()
    }
}

/// Copies each row once for each set. Returns its `columns`, followed by its keys in that set.
pub(crate) fn copy_for_sets(
    sets: &[GroupingSet],
    columns: &[ArrayRef],
    keys: &[ArrayRef],
    rows: usize,
) -> Result<Vec<ArrayRef>> {
    let copies = || (0..rows as u32).flat_map(|row| sets.iter().map(move |set| (row, set)));
    let order: Vec<_> = copies().map(|(row, _)| row).collect();
    let mut copied = take_all(columns, &order)?;
    for (at, key) in take_all(keys, &order)?.iter().enumerate() {
        let is_left_out: Vec<_> = copies().map(|(_, set)| set.is_left_out[at]).collect();
        copied.push(nullif(key, &BooleanArray::from(is_left_out))?);
    }
    copied.push(Arc::new(UInt64Array::from_iter_values(copies().map(|(_, set)| set.id))));
    Ok(copied)
}
