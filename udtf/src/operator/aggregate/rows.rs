//! Partials as rows, for checkpoints and for the disk. Each group has its partial's entry, the first
//! and the last window of its slice, its keys, and a struct with the state of each call.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StructArray, UInt64Array};
use arrow::datatypes::{Field, Int64Type, UInt64Type};
use datafusion::common::Result;

use super::aggregation::Aggregation;
use super::partial::Partial;
use crate::aggregate::DistinctSets;
use crate::state::{HashRange, key_hashes, own_bytes, take_all};
use crate::time::{Slice, WindowId};

const KEYS_FROM: usize = 3;

/// The groups of a partial are next to each other, and partials are in order of arrival.
pub(super) struct Rows<'a> {
    aggregation: &'a Aggregation,
    pub(super) columns: Vec<ArrayRef>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(aggregation: &'a Aggregation, columns: Vec<ArrayRef>) -> Self {
        Self { aggregation, columns }
    }

    /// The columns of a partial's rows.
    pub(super) fn of(entry: u64, slice: Slice, partial: Partial) -> Result<Vec<ArrayRef>> {
        let window = |id: WindowId| Arc::new(Int64Array::from_value(id.0, partial.rows)) as _;
        let entries: ArrayRef = Arc::new(UInt64Array::from_value(entry, partial.rows));
        let mut columns = vec![entries, window(slice.first), window(slice.last)];
        columns.extend(partial.keys);
        for state in partial.states {
            columns.push(as_struct(state, partial.rows)?);
        }
        Ok(columns)
    }

    fn states_from(&self) -> usize {
        KEYS_FROM + self.aggregation.key_types.len()
    }

    fn windows(&self) -> [&[i64]; 2] {
        [1, 2].map(|at| self.columns[at].as_primitive::<Int64Type>().values().as_ref())
    }

    pub(super) fn key_hashes(&self) -> Result<Vec<u32>> {
        key_hashes(&self.columns[KEYS_FROM..self.states_from()], self.columns[0].len())
    }

    pub(super) fn take(&self, rows: Vec<u32>) -> Result<Self> {
        Ok(Self::new(self.aggregation, take_all(&self.columns, rows)?))
    }

    /// From the first window of any row to the last of any.
    pub(super) fn span(&self) -> Option<Slice> {
        let [firsts, lasts] = self.windows();
        Some(Slice { first: WindowId(*firsts.iter().min()?), last: WindowId(*lasts.iter().max()?) })
    }

    /// The bytes of the values that COUNT(DISTINCT) counts.
    pub(super) fn counted_bytes(&self) -> usize {
        let states = self.aggregation.counting_calls().map(|at| self.state(at));
        let lists = states.flatten().map(|lists| Arc::clone(lists.as_list::<i64>().values()));
        own_bytes(&Vec::from_iter(lists))
    }

    fn state(&self, call: usize) -> &[ArrayRef] {
        self.columns[self.states_from() + call].as_struct().columns()
    }

    /// The same groups, in which COUNT(DISTINCT) has only the values with one of `hashes`.
    pub(super) fn with_values(&self, hashes: HashRange) -> Result<Self> {
        let (mut columns, count) = (self.columns.clone(), self.columns[0].len());
        for call in self.aggregation.counting_calls().filter(|_| hashes != HashRange::ALL) {
            let (values, owners) =
                DistinctSets::flatten(self.state(call), &Vec::from_iter(0..count));
            let kept = hashes.pick(&key_hashes(&values, owners.len())?);
            let owners: Vec<_> = kept.iter().map(|at| owners[*at as usize]).collect();
            let lists = DistinctSets::lists(&owners, &kept, count, |it| take_all(&values, it))?;
            columns[self.states_from() + call] = as_struct(lists, count)?;
        }
        Ok(Self::new(self.aggregation, columns))
    }

    /// The partials of `rows`, less the windows before `first`. Those with none left are left out.
    pub(super) fn partials(
        &self,
        rows: &[u32],
        first: WindowId,
    ) -> impl Iterator<Item = Result<(Slice, Partial)>> {
        let (entries, [firsts, lasts]) =
            (self.columns[0].as_primitive::<UInt64Type>(), self.windows());
        let groups = rows.chunk_by(|a, b| entries.value(*a as usize) == entries.value(*b as usize));
        groups.filter_map(move |rows| {
            let [own_first, last] = [firsts, lasts].map(|all| WindowId(all[rows[0] as usize]));
            let slice = Slice { first: own_first, last }.from(first);
            (!slice.is_empty()).then(|| Ok((slice, self.partial(rows)?)))
        })
    }

    fn partial(&self, rows: &[u32]) -> Result<Partial> {
        let keys = take_all(&self.columns[KEYS_FROM..self.states_from()], rows.to_vec())?;
        let state = |call| take_all(self.state(call), rows.to_vec());
        let states = (0..self.aggregation.calls.len()).map(state).collect::<Result<_>>()?;
        Ok(Partial::new(keys, states, rows.len()))
    }
}

fn as_struct(state: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
    let fields = state.iter().map(|column| Field::new("", column.data_type().clone(), true));
    Ok(Arc::new(StructArray::try_new_with_length(fields.collect(), state, None, rows)?))
}
