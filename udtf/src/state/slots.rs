//! State for each key, in slots that are used again once their keys are forgotten.

use std::ops::{Index, IndexMut};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::{Extent, KeyTable, prefetch};

const NONE: u32 = u32::MAX;

/// A slot's number also indexes any other vectors that its operator keeps.
///
/// A key has one current slot. It may be given a fresh one while the old is still in use, which
/// lets an operator forget a key at the exact row, and clear up later.
pub(crate) struct Slots<T> {
    types: Vec<DataType>,
    keys: KeyTable,
    /// For each key, its current slot.
    current: Vec<u32>,
    /// For each slot, its key, unless it is free.
    owners: Vec<u32>,
    values: Vec<T>,
    free: Vec<u32>,
    /// The work that is still to be done before the next sweep.
    debt: usize,
    /// For each slot, whether it has changed since it was saved. Empty until then, and a slot that
    /// is past its end counts as changed.
    is_changed: Vec<bool>,
}

impl<T: Default> Slots<T> {
    pub(crate) fn new(types: &[DataType]) -> Result<Self> {
        Ok(Self {
            types: types.to_vec(),
            keys: KeyTable::new(types)?,
            current: Vec::new(),
            owners: Vec::new(),
            values: Vec::new(),
            free: Vec::new(),
            debt: 0,
            is_changed: Vec::new(),
        })
    }

    /// One more than the highest slot.
    pub(crate) fn capacity(&self) -> usize {
        self.values.len()
    }

    /// The number of each row's key, which holds until [`Self::forget_keys`].
    pub(crate) fn intern(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        let keys = self.keys.intern(columns, rows)?;
        self.current.resize(self.keys.len(), NONE);
        self.debt = self.debt.saturating_sub(rows);
        let (current, values) = (self.current.as_slice(), self.values.as_slice());
        if values.len() <= rows {
            (0..values.len()).for_each(|slot| prefetch(values, slot));
        } else {
            // A key with no slot asks for the last: an address that is not mapped is slow to skip.
            let last = values.len() - 1;
            keys.iter().for_each(|key| prefetch(values, last.min(current[*key] as usize)));
        }
        Ok(keys)
    }

    #[inline]
    pub(crate) fn slot_of(&self, key: usize) -> Option<u32> {
        Some(self.current[key]).filter(|slot| *slot != NONE)
    }

    /// Gives `key` a fresh slot.
    pub(crate) fn open(&mut self, key: usize) -> u32 {
        let slot = self.open_aside(key);
        self.touch(self.current[key]);
        self.current[key] = slot;
        slot
    }

    /// A fresh slot of `key`, which does not become its current one.
    pub(crate) fn open_aside(&mut self, key: usize) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.owners.push(NONE);
            self.values.push(T::default());
            self.values.len() as u32 - 1
        });
        self.owners[slot as usize] = key as u32;
        self.touch(slot);
        slot
    }

    /// Notes a change to what an operator keeps elsewhere for a slot. `IndexMut` does so by itself.
    #[inline]
    pub(crate) fn touch(&mut self, slot: u32) {
        if let Some(is_changed) = self.is_changed.get_mut(slot as usize) {
            *is_changed = true;
        }
    }

    /// The slots that are to be saved, with those that have been closed.
    pub(crate) fn take_changed(&mut self, extent: Extent) -> Vec<u32> {
        let before = std::mem::replace(&mut self.is_changed, vec![false; self.values.len()]);
        let is_changed = |slot: &u32| before.get(*slot as usize) != Some(&false);
        (0..self.capacity() as u32).filter(|s| extent == Extent::Whole || is_changed(s)).collect()
    }

    /// Whether a slot is the current one of its key. `None` if it is free.
    pub(crate) fn is_current(&self, slot: u32) -> Option<bool> {
        self.current.get(self.owners[slot as usize] as usize).map(|current| *current == slot)
    }

    pub(crate) fn close(&mut self, slot: u32) -> T {
        let key = std::mem::replace(&mut self.owners[slot as usize], NONE) as usize;
        if self.current[key] == slot {
            self.current[key] = NONE;
        }
        self.free.push(slot);
        self.touch(slot);
        std::mem::take(&mut self.values[slot as usize])
    }

    /// The slots in use.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let slots = (0..).zip(&self.values).zip(&self.owners);
        slots.filter(|(_, key)| **key != NONE).map(|(slot, _)| slot)
    }

    /// For changes that a checkpoint need not know of.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        let slots = (0..).zip(&mut self.values).zip(&self.owners);
        slots.filter(|(_, key)| **key != NONE).map(|(slot, _)| slot)
    }

    /// The keys of slots that are in use.
    pub(crate) fn keys(&self, slots: impl Iterator<Item = u32>) -> Result<Vec<ArrayRef>> {
        self.keys.take(slots.map(|slot| self.owners[slot as usize]).collect())
    }

    /// Whether the rows and steps since the last sweep have paid for a look at every slot. Call
    /// it once in a step.
    pub(crate) fn is_sweep_due(&mut self) -> bool {
        /// A step costs at least as much as a look at so many slots.
        const STEP_CREDIT: usize = 1024;

        let is_due = self.debt <= STEP_CREDIT;
        self.debt = if is_due { self.capacity() } else { self.debt - STEP_CREDIT };
        is_due
    }

    /// Drops the keys that have no slot, if they are most of all. It is part of a sweep.
    pub(crate) fn forget_keys(&mut self) -> Result<()> {
        if self.types.is_empty() || self.keys.len() <= 2 * (self.capacity() - self.free.len()) {
            return Ok(());
        }
        let slots: Vec<_> = self.iter().map(|(slot, _)| slot).collect();
        let columns = self.keys(slots.iter().copied())?;
        self.keys = KeyTable::new(&self.types)?;
        let keys = self.keys.intern(&columns, slots.len())?;
        let before = std::mem::replace(&mut self.current, vec![NONE; self.keys.len()]);
        for (slot, key) in slots.into_iter().zip(keys) {
            let old_key = std::mem::replace(&mut self.owners[slot as usize], key as u32);
            if before[old_key as usize] == slot {
                self.current[key] = slot;
            }
        }
        Ok(())
    }

    /// Without what the values own.
    pub(crate) fn size_bytes(&self) -> usize {
        let slots = self.capacity() * (size_of::<T>() + 8);
        self.keys.size_bytes() + size_of_val(self.current.as_slice()) + slots
    }
}

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    fn index(&self, slot: u32) -> &T {
        &self.values[slot as usize]
    }
}

impl<T: Default> IndexMut<u32> for Slots<T> {
    fn index_mut(&mut self, slot: u32) -> &mut T {
        self.touch(slot);
        &mut self.values[slot as usize]
    }
}
