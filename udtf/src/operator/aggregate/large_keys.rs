//! Dividing a key whose COUNT(DISTINCT) has more values than memory holds.
//!
//! The values go to parts by their own hash, so no value is in two, and the counts of the parts add
//! up. The first part also has the states of all other calls.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::Result;

use super::aggregation::Aggregation;
use super::group_rows::GROUP_KEYS_FROM;
use crate::aggregate::{DistinctSets, state_column};
use crate::operator::keyed::KeySplitter;
use crate::operator::output::Output;
use crate::state::{KeyTable, LEADING_COLUMNS, key_hashes, take_all};

impl Aggregation {
    /// Divides [groups](super::group_rows), which come after `leading` other columns. `part_of` is
    /// given the hash of a value. A part after the first has only the groups with a value in it.
    pub(crate) fn split_values(
        &self,
        (columns, leading): (&[ArrayRef], usize),
        parts: usize,
        part_of: impl Fn(u32) -> usize,
    ) -> Result<Vec<Vec<ArrayRef>>> {
        let (count, states_from) =
            (columns[0].len(), leading + GROUP_KEYS_FROM + self.key_types.len());
        let mut split = vec![columns.to_vec(); parts];
        let mut has_value = vec![vec![false; count]; parts];
        for (at, call) in self.calls.iter().enumerate() {
            let column = states_from + at;
            if self.counting_calls().all(|counting| counting != at) {
                let empty = call.empty_state(count)?;
                split[1..].iter_mut().for_each(|part| part[column] = Arc::clone(&empty));
                continue;
            }
            let sets = columns[column].as_struct().columns();
            let (values, groups) = DistinctSets::flatten(sets, &Vec::from_iter(0..count));
            let mut members = vec![Vec::new(); parts];
            for (value, hash) in (0..).zip(key_hashes(&values, groups.len())?) {
                members[part_of(hash)].push(value);
            }
            for (part, members) in members.into_iter().enumerate() {
                let groups = Vec::from_iter(members.iter().map(|value| groups[*value as usize]));
                groups.iter().for_each(|group| has_value[part][*group as usize] = true);
                let sets =
                    DistinctSets::lists(&groups, &members, count, |it| take_all(&values, &it))?;
                split[part][column] = state_column(sets, count)?;
            }
        }
        for (columns, has_value) in split.iter_mut().zip(has_value).skip(1) {
            let rows = (0..).zip(has_value).filter(|(_, has_value)| *has_value).map(|(row, _)| row);
            *columns = take_all(columns, &Vec::from_iter(rows))?;
        }
        Ok(split)
    }
}

impl KeySplitter for Aggregation {
    fn split(&self, columns: &[ArrayRef], parts: usize) -> Result<Vec<Vec<ArrayRef>>> {
        self.split_values((columns, LEADING_COLUMNS), parts, |hash| hash as usize % parts)
    }

    fn add_results(&self, first: &mut [RecordBatch], other: &[RecordBatch]) -> Result<()> {
        let identity = self.order_columns();
        let types = identity.iter().map(|at| self.schema.field(*at).data_type().clone());
        let mut groups = KeyTable::new(&Vec::from_iter(types))?;
        let mut number = |batches: &[RecordBatch]| -> Result<Vec<_>> {
            let of_batch =
                |it: &RecordBatch| groups.intern(it.project(&identity)?.columns(), it.num_rows());
            batches.iter().map(of_batch).collect()
        };
        let (first_groups, other_groups) = (number(first)?, number(other)?);
        let is_count = |it: &Output| self.counting_calls().any(|call| *it == Output::Call(call));
        for column in (0..self.outputs.len()).filter(|at| is_count(&self.outputs[*at])) {
            let counts_of = |rows: &RecordBatch| {
                rows.column(column).as_primitive::<Int64Type>().values().clone()
            };
            let mut more = vec![0; groups.len()];
            for (rows, groups) in other.iter().zip(&other_groups) {
                groups
                    .iter()
                    .zip(counts_of(rows).iter())
                    .for_each(|(group, count)| more[*group] = *count);
            }
            for (rows, groups) in first.iter_mut().zip(&first_groups) {
                let (counts, mut columns) = (counts_of(rows), rows.columns().to_vec());
                let sums =
                    groups.iter().zip(counts.iter()).map(|(group, count)| count + more[*group]);
                columns[column] = Arc::new(Int64Array::from_iter_values(sums));
                *rows = RecordBatch::try_new(rows.schema(), columns)?;
            }
        }
        Ok(())
    }
}
