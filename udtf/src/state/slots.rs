//! State for each key, in slots that are used again once their keys are forgotten.

use std::ops::{Index, IndexMut};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::delta::CheckpointKind;
use super::gather::MAX_CHUNK_BYTES;
use super::keys::KeyTable;
use super::prefetch::{prefetch, prefetch_all};

const NONE: u32 = u32::MAX;

/// A slot's number also indexes any other vectors that its operator keeps.
///
/// A key has one current slot. It may get a fresh slot while the old one is still in use. That lets
/// an operator expire a key at an exact row, and free the old slot in a later sweep.
pub(crate) struct Slots<T> {
    types: Vec<DataType>,
    keys: KeyTable,
    /// For each key, its current slot.
    current: Vec<u32>,
    /// For each slot, its key, unless it is free.
    owners: Vec<u32>,
    values: Vec<T>,
    free: Vec<u32>,
    /// How many more rows must be processed before the next sweep is worth its cost.
    rows_until_sweep: usize,
    /// For each slot, whether it has changed since it was saved. It is empty before the first save.
    /// A slot past its end counts as changed.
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
            rows_until_sweep: 0,
            is_changed: Vec::new(),
        })
    }

    /// One more than the highest slot.
    pub(crate) fn capacity(&self) -> usize {
        self.values.len()
    }

    /// The number of each row's key, which is valid until [`Self::forget_keys`].
    pub(crate) fn intern(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        self.keys.prefetch(columns);
        let keys = self.keys.intern(columns, rows)?;
        self.current.resize(self.keys.len(), NONE);
        self.rows_until_sweep = self.rows_until_sweep.saturating_sub(rows);
        let (current, values) = (self.current.as_slice(), self.values.as_slice());
        if values.len() <= rows {
            prefetch_all(values);
        } else {
            // A key with no slot prefetches the last one, since an unmapped address is slow.
            let last = values.len() - 1;
            keys.iter().for_each(|key| prefetch(current, *key));
            keys.iter().for_each(|key| prefetch(values, last.min(current[*key] as usize)));
        }
        Ok(keys)
    }

    #[inline]
    pub(crate) fn slot_of(&self, key: usize) -> Option<u32> {
        Some(self.current[key]).filter(|slot| *slot != NONE)
    }

    #[inline]
    pub(crate) fn prefetch(&self, slot: u32) {
        prefetch(&self.values, slot as usize);
    }

    /// Gives `key` a fresh slot.
    #[inline]
    pub(crate) fn open(&mut self, key: usize) -> u32 {
        let slot = self.open_non_current(key);
        self.touch(self.current[key]);
        self.current[key] = slot;
        slot
    }

    /// A fresh slot of `key`, which does not become its current one.
    #[inline]
    pub(crate) fn open_non_current(&mut self, key: usize) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.owners.push(NONE);
            self.values.push(T::default());
            self.values.len() as u32 - 1
        });
        if let Some(later) = self.free.iter().nth_back(4) {
            self.prefetch(*later);
        }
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

    /// The slots that a checkpoint must cover, closed ones included. Resets the change flags.
    pub(crate) fn take_changed(&mut self, checkpoint_kind: CheckpointKind) -> Vec<u32> {
        let before = std::mem::replace(&mut self.is_changed, vec![false; self.values.len()]);
        let is_changed = |slot: &u32| before.get(*slot as usize) != Some(&false);
        (0..self.capacity() as u32)
            .filter(|s| checkpoint_kind == CheckpointKind::Full || is_changed(s))
            .collect()
    }

    /// Whether a slot is the current one of its key. `None` if it is free.
    pub(crate) fn is_current(&self, slot: u32) -> Option<bool> {
        self.current.get(self.owners[slot as usize] as usize).map(|current| *current == slot)
    }

    #[inline]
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

    /// The slots in use, for changes that a checkpoint need not know of. None is marked changed.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        let slots = (0..).zip(&mut self.values).zip(&self.owners);
        slots.filter(|(_, key)| **key != NONE).map(|(slot, _)| slot)
    }

    /// The keys of slots that are in use.
    pub(crate) fn keys(&self, slots: impl Iterator<Item = u32>) -> Result<Vec<ArrayRef>> {
        self.keys.take(slots.map(|slot| self.owners[slot as usize]).collect())
    }

    /// Divides `slots` into runs whose keys can be [copied](Self::keys) at once.
    pub(crate) fn chunks<'a>(&self, slots: &'a [u32]) -> std::slice::Chunks<'a, u32> {
        let key_bytes = self.keys.size_bytes().div_ceil(self.keys.len().max(1));
        slots.chunks((MAX_CHUNK_BYTES / key_bytes.max(1)).max(1))
    }

    /// Whether enough rows and steps have passed to amortize a sweep, which is a scan of every
    /// slot. Call it once in each step.
    pub(crate) fn is_sweep_due(&mut self) -> bool {
        self.is_sweep_due_over(0)
    }

    /// The same for a sweep that also scans this many `rows` in the slots.
    pub(crate) fn is_sweep_due_over(&mut self, rows: usize) -> bool {
        /// A step costs at least as much as a look at this many slots.
        const STEP_CREDIT: usize = 1024;

        let is_due = self.rows_until_sweep <= STEP_CREDIT;
        self.rows_until_sweep =
            if is_due { self.capacity() + rows } else { self.rows_until_sweep - STEP_CREDIT };
        is_due
    }

    /// Drops the keys that have no slot, if they are the majority. Call it during a sweep.
    pub(crate) fn forget_keys(&mut self) -> Result<()> {
        if self.types.is_empty() || self.keys.len() <= 2 * (self.capacity() - self.free.len()) {
            return Ok(());
        }
        let slots: Vec<_> = self.iter().map(|(slot, _)| slot).collect();
        let (mut table, mut keys) = (KeyTable::new(&self.types)?, Vec::new());
        for chunk in self.chunks(&slots) {
            keys.extend(table.intern(&self.keys(chunk.iter().copied())?, chunk.len())?);
        }
        self.keys = table;
        let before = std::mem::replace(&mut self.current, vec![NONE; self.keys.len()]);
        for (slot, key) in slots.into_iter().zip(keys) {
            let old_key = std::mem::replace(&mut self.owners[slot as usize], key as u32);
            if before[old_key as usize] == slot {
                self.current[key] = slot;
            }
        }
        Ok(())
    }

    /// The size in memory, excluding heap memory that the values own.
    pub(crate) fn size_bytes(&self) -> usize {
        let slots = self.capacity() * (size_of::<T>() + 8);
        self.keys.size_bytes() + size_of_val(self.current.as_slice()) + slots
    }
}

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: u32) -> &T {
        &self.values[slot as usize]
    }
}

impl<T: Default> IndexMut<u32> for Slots<T> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut T {
        self.touch(slot);
        &mut self.values[slot as usize]
    }
}
