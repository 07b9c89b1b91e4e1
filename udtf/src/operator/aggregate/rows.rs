//! Partials as rows, for checkpoints and for the disk. Each group has its partial's entry, the first
//! and the last window of its slice, its keys, and a struct with the state of each call.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StructArray, UInt64Array};
use arrow::datatypes::{Field, Int64Type, UInt64Type};
use datafusion::common::Result;

use super::aggregation::Aggregation;
use super::partial::Partial;
use super::reduce::Reduced;
use super::runs::SliceRun;
use super::sliding::Held;
use crate::aggregate::DistinctSets;
use crate::state::{HashRange, key_hashes, own_bytes, take_all};
use crate::time::{Slice, WindowId};

const KEYS_FROM: usize = 3;

/// The groups of a partial are next to each other, and partials are in order of arrival. The same
/// goes for a run, which is an entry with several slices.
pub(super) struct Rows<'a> {
    aggregation: &'a Aggregation,
    pub(super) columns: Vec<ArrayRef>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(aggregation: &'a Aggregation, columns: Vec<ArrayRef>) -> Self {
        Self { aggregation, columns }
    }

    /// The columns of the rows of a partial or a run.
    pub(super) fn of(entry: u64, slice: Slice, held: &Held) -> Result<Vec<ArrayRef>> {
        let partial = held.groups()?;
        let windows = |of: fn(&Slice) -> WindowId| -> ArrayRef {
            let Held::Run(run) = held else {
                return Arc::new(Int64Array::from_value(of(&slice).0, partial.rows));
            };
            let repeat = |(it, rows): &(Slice, u32)| std::iter::repeat_n(of(it).0, *rows as usize);
            Arc::new(Int64Array::from(Vec::from_iter(run.slices().iter().flat_map(repeat))))
        };
        let entries: ArrayRef = Arc::new(UInt64Array::from_value(entry, partial.rows));
        let mut columns = vec![entries, windows(|it| it.first), windows(|it| it.last)];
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

    /// The partials and runs of `rows`, less the windows before `first`. Slices with none left are
    /// left out.
    pub(super) fn reduced(&self, rows: &[u32], first: WindowId) -> Result<Vec<Reduced>> {
        let (entries, [firsts, lasts]) =
            (self.columns[0].as_primitive::<UInt64Type>(), self.windows());
        let slice_of = |row: &u32| {
            let [first, last] = [firsts, lasts].map(|all| WindowId(all[*row as usize]));
            Slice { first, last }
        };
        let is_same_slice = |a: &u32, b: &u32| slice_of(a) == slice_of(b);
        let mut reduced = Vec::new();
        for rows in rows.chunk_by(|a, b| entries.value(*a as usize) == entries.value(*b as usize)) {
            // Slices that lose windows may become equal, and so cannot stay in one run.
            let (apart, run) = match is_same_slice(&rows[0], &rows[rows.len() - 1]) {
                true => (rows, &[][..]),
                false => rows.split_at(rows.partition_point(|row| slice_of(row).first < first)),
            };
            for rows in apart.chunk_by(is_same_slice) {
                let slice = slice_of(&rows[0]).from(first);
                if !slice.is_empty() {
                    reduced.push(Reduced::Partial(slice, self.partial(rows)?));
                }
            }
            if !run.is_empty() {
                let slices =
                    run.chunk_by(is_same_slice).map(|it| (slice_of(&it[0]), it.len() as u32));
                reduced.push(Reduced::Run(SliceRun::new(slices.collect(), self.partial(run)?)));
            }
        }
        Ok(reduced)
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
