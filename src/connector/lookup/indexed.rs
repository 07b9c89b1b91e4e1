//! The rows of a table that changes, found by a join's key.
//!
//! A change costs the same however large the table is. New rows are added at the end, and a row that
//! is replaced is only marked. The rows are copied when more than half of them are.

use arrow::array::{Array, ArrayRef, BooleanArray, Int8Array, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, concat_batches, filter_record_batch, interleave_record_batch};
use arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use foldhash::HashMap;
use windrow_udtf::Change;

use crate::error::Result;

/// Ends a chain.
const END: usize = usize::MAX;

/// The rows that have each hash of some columns, as a chain from the newest to the oldest.
struct HashIndex {
    columns: Vec<usize>,
    first: HashMap<u64, usize>,
    next: Vec<usize>,
}

impl HashIndex {
    fn new(columns: Vec<usize>) -> Self {
        Self { columns, first: HashMap::default(), next: Vec::new() }
    }

    fn hashes_in(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        hashes(self.columns.iter().map(|at| rows.column(*at)), rows.num_rows())
    }

    fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        for hash in self.hashes_in(rows)? {
            let earlier = self.first.insert(hash, self.next.len());
            self.next.push(earlier.unwrap_or(END));
        }
        Ok(())
    }

    /// Visits the live rows with `hash`, and takes the others out of its chain.
    fn find(&mut self, hash: u64, is_live: &[bool], mut visit: impl FnMut(usize)) {
        let Some(first) = self.first.get_mut(&hash) else { return };
        let (mut row, mut previous) = (*first, None);
        while row != END {
            let next = self.next[row];
            match (is_live[row], previous) {
                (true, _) => {
                    visit(row);
                    previous = Some(row);
                }
                (false, None) => *first = next,
                (false, Some(previous)) => self.next[previous] = next,
            }
            row = next;
        }
    }

    fn size_bytes(&self) -> usize {
        self.first.capacity() * size_of::<(u64, usize)>()
            + self.next.capacity() * size_of::<usize>()
    }
}

fn hashes<'a>(columns: impl Iterator<Item = &'a ArrayRef>, rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(columns, &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes)
}

pub(super) struct IndexedRows {
    schema: SchemaRef,
    /// Each batch with the number of its first row. Each is over twice as long as the next.
    batches: Vec<(usize, RecordBatch)>,
    is_live: Vec<bool>,
    live: usize,
    by_lookup_key: HashIndex,
    /// With no columns, rows are only added.
    by_primary_key: HashIndex,
}

impl IndexedRows {
    /// The keys are positions in `rows`.
    pub(super) fn new(
        rows: RecordBatch,
        lookup_key: Vec<usize>,
        primary_key: Vec<usize>,
    ) -> Result<Self> {
        let mut indexed = Self {
            schema: rows.schema(),
            batches: Vec::new(),
            is_live: Vec::new(),
            live: 0,
            by_lookup_key: HashIndex::new(lookup_key),
            by_primary_key: HashIndex::new(primary_key),
        };
        indexed.add(rows)?;
        Ok(indexed)
    }

    pub(super) fn num_rows(&self) -> usize {
        self.live
    }

    pub(super) fn size_bytes(&self) -> usize {
        let rows: usize = self.batches.iter().map(|(_, rows)| rows.get_array_memory_size()).sum();
        rows + self.is_live.len()
            + self.by_lookup_key.size_bytes()
            + self.by_primary_key.size_bytes()
    }

    /// Each of `rows` replaces or deletes the row with its primary key, which no other of them has.
    /// With no `changes`, all are new.
    pub(super) fn apply(&mut self, rows: RecordBatch, changes: Option<&Int8Array>) -> Result<()> {
        let Some(changes) = changes else { return self.add(rows) };
        self.remove(&rows)?;
        let is_added = BooleanArray::from_unary(changes, |change| change != Change::Delete as i8);
        self.add(filter_record_batch(&rows, &is_added)?)?;
        if self.live < self.is_live.len() / 2 {
            let keys = [&self.by_lookup_key, &self.by_primary_key].map(|it| it.columns.clone());
            let [lookup_key, primary_key] = keys;
            *self = Self::new(self.all()?, lookup_key, primary_key)?;
        }
        Ok(())
    }

    /// The rows with one of `keys`, which has the lookup key's columns, and perhaps a few others.
    pub(super) fn find(&mut self, keys: &[ArrayRef]) -> Result<RecordBatch> {
        let mut hashes = hashes(keys.iter(), keys.first().map_or(0, |key| key.len()))?;
        hashes.sort_unstable();
        hashes.dedup();
        let mut found = Vec::new();
        for hash in hashes {
            let start = found.len();
            self.by_lookup_key.find(hash, &self.is_live, |row| found.push(row));
            found[start..].reverse();
        }
        self.take(found.into_iter())
    }

    pub(super) fn all(&self) -> Result<RecordBatch> {
        self.take((0..self.is_live.len()).filter(|row| self.is_live[*row]))
    }

    fn add(&mut self, mut rows: RecordBatch) -> Result<()> {
        self.by_lookup_key.add(&rows)?;
        if !self.by_primary_key.columns.is_empty() {
            self.by_primary_key.add(&rows)?;
        }
        let mut start = self.is_live.len();
        self.is_live.resize(start + rows.num_rows(), true);
        self.live += rows.num_rows();
        while let Some(last) = self.batches.pop_if(|it| it.1.num_rows() <= 2 * rows.num_rows()) {
            (start, rows) = (last.0, concat_batches(&self.schema, [&last.1, &rows])?);
        }
        self.batches.push((start, rows));
        Ok(())
    }

    /// Marks the rows that have the primary key of one of `rows`.
    fn remove(&mut self, rows: &RecordBatch) -> Result<()> {
        let mut pairs = Vec::new();
        for (new, hash) in self.by_primary_key.hashes_in(rows)?.into_iter().enumerate() {
            self.by_primary_key
                .find(hash, &self.is_live, |old| pairs.push((pairs.len(), old, new)));
        }
        let candidates = self.take(pairs.iter().map(|(_, old, _)| *old))?;
        for at in &self.by_primary_key.columns {
            let compare =
                make_comparator(candidates.column(*at), rows.column(*at), SortOptions::default())?;
            pairs.retain(|(candidate, _, new)| compare(*candidate, *new).is_eq());
        }
        for (_, old, _) in pairs {
            self.live -= usize::from(std::mem::take(&mut self.is_live[old]));
        }
        Ok(())
    }

    fn take(&self, rows: impl Iterator<Item = usize>) -> Result<RecordBatch> {
        let place = |row: usize| {
            let batch = self.batches.partition_point(|(start, _)| *start <= row) - 1;
            (batch, row - self.batches[batch].0)
        };
        let (places, batches) =
            (Vec::from_iter(rows.map(place)), self.batches.iter().map(|it| &it.1));
        Ok(interleave_record_batch(&Vec::from_iter(batches), &places)?)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use arrow::array::{AsArray, Int32Array};
    use arrow::datatypes::Int32Type;
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    fn batch(rows: impl Iterator<Item = (i32, i32)>) -> RecordBatch {
        let (keys, groups): (Vec<_>, Vec<_>) = rows.unzip();
        let column = |values| Arc::new(Int32Array::from(values)) as ArrayRef;
        RecordBatch::try_from_iter([("key", column(keys)), ("group", column(groups))]).unwrap()
    }

    fn sorted(rows: &RecordBatch) -> Vec<(i32, i32)> {
        let column = |at| rows.column(at).as_primitive::<Int32Type>().values().to_vec();
        let mut rows = Vec::from_iter(column(0).into_iter().zip(column(1)));
        rows.sort();
        rows
    }

    proptest! {
        #[test]
        fn rows_are_those_of_a_map_and_take_at_most_twice_its_space(
            mut model in btree_map(0..20, 0..4, 0..20),
            commits in vec(btree_map(0..20, prop::option::weighted(0.7, 0..4), 0..6), 0..40),
        ) {
            let rows = |model: &BTreeMap<i32, i32>| Vec::from_iter(model.clone());
            let mut indexed = IndexedRows::new(batch(rows(&model).into_iter()), vec![1], vec![0]).unwrap();
            for commit in commits {
                let kind = |row: &Option<i32>| row.map_or(Change::Delete, |_| Change::UpdateAfter) as i8;
                let changes = Int8Array::from_iter_values(commit.values().map(kind));
                let written = batch(commit.iter().map(|(key, group)| (*key, group.unwrap_or(9))));
                indexed.apply(written, Some(&changes)).unwrap();
                model.retain(|key, _| !commit.contains_key(key));
                model.extend(commit.iter().filter_map(|(key, group)| Some((*key, (*group)?))));

                let keys: ArrayRef = Arc::new(Int32Array::from(vec![Some(2), Some(0), None, Some(2)]));
                let mut expected = rows(&model);
                expected.retain(|(_, group)| [0, 2].contains(group));
                prop_assert_eq!(sorted(&indexed.find(&[keys]).unwrap()), expected);
                prop_assert_eq!(sorted(&indexed.all().unwrap()), rows(&model));
                prop_assert!(indexed.is_live.len() <= 2 * model.len() + 1);
                prop_assert!(indexed.batches.len() <= 8);
            }
        }
    }
}
