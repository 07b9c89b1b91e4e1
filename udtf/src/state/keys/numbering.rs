//! The hash table beneath all keys: open addressing, over a list of the keys by number.
//!
//! An entry has only a hash and a number. So the table grows without a look at the keys, and they
//! can be read while it is in use. Rows are taken a block at a time, whose entries are all asked for
//! before the first is read.

use std::hash::{BuildHasher, Hasher};

use arrow::buffer::NullBuffer;
use foldhash::fast::RandomState;

use crate::state::prefetch;

const BLOCK_ROWS: usize = 256;

/// A table with no more entries stays in the cache.
const CACHED_ENTRIES: usize = 1 << 15;

/// Keys by number.
pub(super) trait List: Default {
    type Key<'a>: Copy + Default;

    fn len(&self) -> usize;

    fn hash(key: Self::Key<'_>, seed: &Seed) -> u32;

    fn is_at(&self, id: usize, key: Self::Key<'_>) -> bool;

    fn prefetch(&self, id: usize);

    fn push(&mut self, key: Self::Key<'_>);

    fn size_bytes(&self) -> usize;
}

/// It differs from table to table, so that no input can be made to collide.
pub(super) struct Seed(RandomState, u64);

#[derive(Default)]
pub(super) struct Words(pub(super) Vec<u64>);

impl List for Words {
    type Key<'a> = u64;

    fn len(&self) -> usize {
        self.0.len()
    }

    /// The factor is the fraction of √2, whose multiples spread consecutive numbers evenly.
    #[inline]
    fn hash(key: u64, Seed(_, seed): &Seed) -> u32 {
        let product = u128::from(key ^ seed) * 0x6a09_e667_f3bc_c909;
        ((product as u64 ^ (product >> 64) as u64) >> 32) as u32
    }

    #[inline]
    fn is_at(&self, id: usize, key: u64) -> bool {
        self.0[id] == key
    }

    #[inline]
    fn prefetch(&self, id: usize) {
        self.0.get(id).map(prefetch);
    }

    #[inline]
    fn push(&mut self, key: u64) {
        self.0.push(key);
    }

    fn size_bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

/// Strings of bytes, end to end.
pub(super) struct Strings {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
}

impl Default for Strings {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }
}

impl Strings {
    #[inline]
    pub(super) fn get(&self, id: usize) -> &[u8] {
        &self.bytes[self.offsets[id]..self.offsets[id + 1]]
    }
}

impl List for Strings {
    type Key<'a> = &'a [u8];

    fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    fn hash(key: &[u8], Seed(state, _): &Seed) -> u32 {
        let mut hasher = state.build_hasher();
        hasher.write(key);
        let hash = hasher.finish();
        (hash >> 32) as u32 ^ hash as u32
    }

    #[inline]
    fn is_at(&self, id: usize, key: &[u8]) -> bool {
        self.get(id) == key
    }

    #[inline]
    fn prefetch(&self, id: usize) {
        self.offsets.get(id).map(prefetch);
    }

    #[inline]
    fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.offsets.push(self.bytes.len());
    }

    fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(self.offsets.as_slice())
    }
}

#[derive(Clone, Copy, Default)]
struct Entry {
    hash: u32,
    /// One more than the key's number. Zero in an entry that is free.
    count: u32,
}

pub(super) struct Numbering<L> {
    pub(super) keys: L,
    /// The number of NULL, which has a default value in `keys` and no entry.
    pub(super) null: Option<usize>,
    /// A power of two of them, at most half in use.
    entries: Vec<Entry>,
    seed: Seed,
}

impl<L: List> Numbering<L> {
    pub(super) fn new() -> Self {
        let state = RandomState::default();
        let word = state.hash_one(0_u8);
        Self { keys: L::default(), null: None, entries: Vec::new(), seed: Seed(state, word) }
    }

    /// Appends the number of each of so many `rows` to `ids`.
    #[inline]
    pub(super) fn intern<'a>(
        &mut self,
        (rows, nulls): (usize, Option<&NullBuffer>),
        key_of: impl Fn(usize) -> L::Key<'a>,
        ids: &mut Vec<usize>,
    ) {
        let (nulls, before) = (nulls.filter(|nulls| nulls.null_count() > 0), ids.len());
        ids.resize(before + rows, 0);
        for (ids, first) in ids[before..].chunks_mut(BLOCK_ROWS).zip((0..).step_by(BLOCK_ROWS)) {
            self.reserve(ids.len());
            for (hash, row) in ids.iter_mut().zip(first..) {
                *hash = L::hash(key_of(row), &self.seed) as usize;
            }
            let entries = self.entries.as_mut_slice();
            if entries.len() > CACHED_ENTRIES {
                let first_entry = |hash: &usize| &entries[home(*hash as u32, entries)];
                ids.iter().map(first_entry).for_each(prefetch);
                for entry in ids.iter().map(first_entry) {
                    self.keys.prefetch(entry.count.saturating_sub(1) as usize);
                }
            }
            for (id, row) in ids.iter_mut().zip(first..) {
                *id = if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                    *self.null.get_or_insert_with(|| {
                        self.keys.push(Default::default());
                        self.keys.len() - 1
                    })
                } else {
                    number(entries, &mut self.keys, *id as u32, key_of(row))
                };
            }
        }
    }

    fn reserve(&mut self, more: usize) {
        let needed = 2 * (self.keys.len() + more);
        if needed <= self.entries.len() {
            return;
        }
        // A small table is sparser, which spares branches that cannot be predicted.
        let count = needed.next_power_of_two() << usize::from(needed < CACHED_ENTRIES);
        let old = std::mem::replace(&mut self.entries, vec![Entry::default(); count]);
        for entry in old.into_iter().filter(|entry| entry.count > 0) {
            let mut at = home(entry.hash, &self.entries);
            while self.entries[at].count > 0 {
                at = (at + 1) & (count - 1);
            }
            self.entries[at] = entry;
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.keys.size_bytes() + size_of_val(self.entries.as_slice())
    }
}

/// Where the search for a hash begins.
#[inline]
fn home(hash: u32, entries: &[Entry]) -> usize {
    ((u64::from(hash) * entries.len() as u64) >> 32) as usize
}

#[inline(always)]
fn number<L: List>(entries: &mut [Entry], keys: &mut L, hash: u32, key: L::Key<'_>) -> usize {
    let mut at = home(hash, entries);
    loop {
        let entry = &mut entries[at];
        if entry.count == 0 {
            keys.push(key);
            *entry = Entry { hash, count: keys.len() as u32 };
            return keys.len() - 1;
        }
        if entry.hash == hash && keys.is_at(entry.count as usize - 1, key) {
            return entry.count as usize - 1;
        }
        at = (at + 1) & (entries.len() - 1);
    }
}
