//! The distinct values in a sliding window, with no union of sets.
//!
//! Each pair of a key and a value remembers the last window that it is in. A key's count rises
//! when a pair appears and falls after that window, so COUNT(DISTINCT) reads no values. Any other
//! DISTINCT call reduces the window's live values afresh.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use datafusion::common::Result;

use crate::aggregate::{Call, DistinctResult, DistinctSets, reduce_values};
use crate::state::{KeyTable, PairTable, prefetch};
use crate::time::WindowId;

/// The last window of a pair that is in none.
const GONE: WindowId = WindowId::MIN;

pub(super) struct LiveValues {
    reduce: DistinctResult,
    values: KeyTable,
    /// Pairs of a key and a value.
    pairs: PairTable,
    /// For each pair, its last window.
    until: Vec<WindowId>,
    /// The pairs that leave after a window, unless a later slice has kept them.
    leaving: BTreeMap<WindowId, Vec<u32>>,
    leaving_count: usize,
    /// For each key, its live pairs.
    counts: Vec<i64>,
}

impl LiveValues {
    pub(super) fn new(call: &Call) -> Result<Self> {
        Ok(Self {
            reduce: call.distinct.clone().unwrap_or(DistinctResult::Count),
            values: KeyTable::new(&call.argument_types)?,
            pairs: PairTable::default(),
            until: Vec::new(),
            leaving: BTreeMap::new(),
            leaving_count: 0,
            counts: Vec::new(),
        })
    }

    /// Adds a slice whose last window is `last`. `state` has a set of values for each of `keys`.
    pub(super) fn add(
        &mut self,
        state: &[ArrayRef],
        keys: &[usize],
        key_count: usize,
        last: WindowId,
    ) -> Result<()> {
        let (values, owners) = DistinctSets::flatten(state, keys);
        let mut pairs = self.values.intern(&values, owners.len())?;
        self.pairs.intern(owners.iter().copied(), &mut pairs, self.values.len());
        self.until.resize(self.pairs.len(), GONE);
        self.counts.resize(key_count, 0);

        let leaving = self.leaving.entry(last).or_default();
        for (at, (&pair, key)) in pairs.iter().zip(owners).enumerate() {
            prefetch(&self.until, *pairs.get(at + 16).unwrap_or(&pair));
            let until = &mut self.until[pair];
            if *until < last {
                self.counts[key as usize] += i64::from(*until == GONE);
                *until = last;
                leaving.push(pair as u32);
                self.leaving_count += 1;
            }
        }
        Ok(())
    }

    /// Removes the pairs whose last window is `fired`.
    pub(super) fn remove(&mut self, fired: WindowId) {
        let leaving = self.leaving.remove(&fired).unwrap_or_default();
        self.leaving_count -= leaving.len();
        for pair in leaving.into_iter().map(|pair| pair as usize) {
            if self.until[pair] == fired {
                self.until[pair] = GONE;
                self.counts[self.pairs.lefts()[pair] as usize] -= 1;
            }
        }
    }

    /// The result for each of `keys`. `row_of_key` gives a key's position among them.
    pub(super) fn results(
        &mut self,
        window: WindowId,
        keys: &[u32],
        row_of_key: &[usize],
    ) -> Result<ArrayRef> {
        let DistinctResult::With(new_accumulator) = &self.reduce else {
            let counts = keys.iter().map(|key| self.counts[*key as usize]);
            return Ok(Arc::new(Int64Array::from_iter_values(counts)));
        };
        let pairs = self.pairs.lefts().iter().zip(self.pairs.rights()).zip(&self.until);
        let (rows, values): (Vec<_>, Vec<_>) = pairs
            .filter(|(_, until)| **until >= window)
            .map(|((key, value), _)| (row_of_key[*key as usize], *value))
            .unzip();
        reduce_values(new_accumulator()?, &self.values.take(values)?, &rows, keys.len())
    }

    /// Every value so far, as the DISTINCT state of this many `rows`.
    pub(super) fn state(&self, row_of_key: &[u32], rows: usize) -> Result<Vec<ArrayRef>> {
        let owners: Vec<_> = self.pairs.lefts().iter().map(|k| row_of_key[*k as usize]).collect();
        DistinctSets::lists(&owners, self.pairs.rights(), rows, |values| self.values.take(values))
    }

    pub(super) fn size_bytes(&self) -> usize {
        let numbers = size_of_val(self.until.as_slice()) + size_of_val(self.counts.as_slice());
        self.values.size_bytes() + self.pairs.size_bytes() + numbers + 4 * self.leaving_count
    }
}
