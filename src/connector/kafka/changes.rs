//! The kinds of change that a batch of messages gives.

use arrow::array::{Array, BinaryArray, Int8Array, UInt32Array};
use arrow::compute::take_arrays;
use windrow_udtf::Change;

use crate::error::Result;
use crate::format::DecodedBlock;

/// Makes the rows of `values` the changes of an `upsert-kafka` topic. Each replaces the row of its key.
/// A *tombstone*, which is a message with no value, becomes a delete whose columns are NULL.
pub(super) fn add_tombstones(values: &mut DecodedBlock, messages: &BinaryArray) -> Result<()> {
    if messages.null_count() == 0 {
        values.changes =
            Some(Int8Array::from_value(Change::UpdateAfter as i8, values.offsets.len()));
        return Ok(());
    }
    let of_row = std::mem::take(&mut values.offsets);
    let (mut decoded, mut rows) = (of_row.iter().zip(0u32..).peekable(), Vec::new());
    for message in 0..messages.len() {
        // The 'raw' format gives a row for a tombstone too.
        while let Some((_, row)) = decoded.next_if(|(of, _)| **of == message) {
            rows.extend(messages.is_valid(message).then_some(Some(row)));
        }
        rows.extend(messages.is_null(message).then_some(None));
        values.offsets.resize(rows.len(), message);
    }
    let kind = |row: &Option<_>| if row.is_some() { Change::UpdateAfter } else { Change::Delete };
    values.changes = Some(Int8Array::from_iter_values(rows.iter().map(|row| kind(row) as i8)));
    values.columns = take_arrays(&values.columns, &UInt32Array::from(rows), None)?;
    Ok(())
}

/// The changes of the rows that are kept. What is left of an update is a delete or an insert.
pub(super) fn kept_changes(changes: &Int8Array, is_kept: &[bool]) -> Int8Array {
    let kind = |row| Change::at(Some(changes), row);
    let kept = |row: usize| match kind(row) {
        Change::UpdateBefore if is_kept.get(row + 1) == Some(&false) => Change::Delete,
        Change::UpdateAfter
            if row > 0 && !is_kept[row - 1] && kind(row - 1) == Change::UpdateBefore =>
        {
            Change::Insert
        }
        kind => kind,
    };
    Int8Array::from_iter_values(
        (0..changes.len()).filter(|row| is_kept[*row]).map(|row| kept(row) as i8),
    )
}
