//! A shard's part of a checkpoint.
//!
//! Each slot is an entry. It has one row in the table `keys`, with its key and what its operator
//! packs for it, and may have any number in the table `rows`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::common::Result;
use hashbrown::HashMap;
use serde::de::DeserializeOwned;

use crate::state::{
    Delta, Extent, HashRange, ORDER_COLUMNS, Slots, Sorter, key_hashes, take_all, unnamed, unpack,
};

const KEYS: &str = "keys";
const ROWS: &str = "rows";
/// Rows that belong to no slot. Their keys stand just before their ranks.
const SORTED: &str = "sorted";

pub(crate) struct Saving<'a> {
    pub(in crate::operator) delta: &'a mut Delta,
    pub(in crate::operator) extent: Extent,
    pub(super) shard: usize,
}

impl Saving<'_> {
    pub(in crate::operator) fn entries(&self, slots: &[u32]) -> Vec<u64> {
        slots.iter().map(|slot| (self.shard as u64) << 32 | u64::from(*slot)).collect()
    }

    /// The slots that are to be saved. The delta replaces them, and those that have been closed.
    pub(in crate::operator) fn changed<T: Default>(&mut self, keys: &mut Slots<T>) -> Vec<u32> {
        let mut slots = keys.take_changed(self.extent);
        self.delta.replaced.extend(self.entries(&slots));
        slots.retain(|slot| keys.is_current(*slot).is_some());
        slots
    }

    /// `values` has a row for each of `slots`.
    pub(in crate::operator) fn add_keys<T: Default>(
        &mut self,
        keys: &Slots<T>,
        slots: &[u32],
        values: Vec<ArrayRef>,
    ) -> Result<()> {
        let is_current: BooleanArray = slots.iter().map(|slot| keys.is_current(*slot)).collect();
        let columns = [vec![Arc::new(is_current) as _], keys.keys(slots.iter().copied())?, values];
        self.delta.add(KEYS, self.entries(slots), columns.concat())
    }

    pub(in crate::operator) fn add_waiting(&mut self, waiting: &mut Sorter) -> Result<()> {
        let mut runs = waiting.unsaved(self.extent, self.delta);
        runs.try_for_each(|(entries, rows)| {
            self.delta.add(SORTED, entries, rows.columns().to_vec())
        })
    }

    /// `slots` has that of each row.
    pub(in crate::operator) fn add_rows(
        &mut self,
        slots: &[u32],
        columns: Vec<ArrayRef>,
    ) -> Result<()> {
        self.delta.add(ROWS, self.entries(slots), columns)
    }
}

/// Some rows of one shard: the slot of each, and their columns.
type Rows = (Vec<u32>, Vec<ArrayRef>);

pub(crate) struct Restoring<'a> {
    pub(in crate::operator) saved: &'a Delta,
    key_columns: usize,
    hashes: HashRange,
    /// The new slot of each of the shard's entries.
    slots: HashMap<u64, u32>,
}

impl<'a> Restoring<'a> {
    pub(super) fn new(saved: &'a Delta, key_columns: usize, hashes: HashRange) -> Self {
        Self { saved, key_columns, hashes, slots: HashMap::new() }
    }

    /// That of each shard that was saved. The first of the delta's is the operator's own.
    pub(in crate::operator) fn summaries<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.saved.summaries[1..].iter().map(|summary| unpack(summary)).collect()
    }

    /// Which of `count` keys are this shard's.
    fn own(&self, keys: &[ArrayRef], count: usize) -> Result<Vec<u32>> {
        Ok(self.hashes.pick(&key_hashes(keys, count)?))
    }

    /// Takes back the shard's part of what [`Saving::add_waiting`] was given.
    pub(in crate::operator) fn waiting(&self, to: &mut Sorter) -> Result<()> {
        for (entries, columns) in self.saved.rows(SORTED) {
            let ranks_from = columns.len() - ORDER_COLUMNS;
            let keys = &columns[ranks_from - self.key_columns..ranks_from];
            to.restore(unnamed(take_all(columns, self.own(keys, entries.len())?)?)?)?;
        }
        Ok(())
    }

    /// Opens a slot for each key that is now this shard's, and gives the values that it had.
    pub(in crate::operator) fn keys<T: Default>(&mut self, to: &mut Slots<T>) -> Result<Vec<Rows>> {
        let mut batches = Vec::new();
        for (entries, columns) in self.saved.rows(KEYS) {
            let rows = self.own(&columns[1..=self.key_columns], entries.len())?;
            let mut columns = take_all(columns, rows.clone())?;
            let values = columns.split_off(1 + self.key_columns);
            let keys = to.intern(&columns[1..], rows.len())?.into_iter();
            let open = |(key, is_current)| match is_current {
                true => to.open(key),
                false => to.open_aside(key),
            };
            let slots: Vec<_> = keys.zip(columns[0].as_boolean().values()).map(open).collect();
            self.slots.extend(rows.iter().map(|row| entries[*row as usize]).zip(slots.clone()));
            batches.push((slots, values));
        }
        Ok(batches)
    }

    /// The rows of the slots that [`Self::keys`] has opened, those of each in their order.
    pub(in crate::operator) fn rows(&self) -> impl Iterator<Item = Result<Rows>> {
        self.saved.rows(ROWS).map(|(entries, columns)| self.pick(entries, columns))
    }

    /// Those of some rows whose `entries` are this shard's.
    pub(in crate::operator) fn pick(&self, entries: &[u64], columns: &[ArrayRef]) -> Result<Rows> {
        let mine =
            (0..).zip(entries).filter_map(|(row, entry)| Some((row, self.slots.get(entry)?)));
        let (rows, slots): (Vec<u32>, Vec<u32>) = mine.unzip();
        Ok((slots, take_all(columns, rows)?))
    }
}
