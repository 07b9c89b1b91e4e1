//! The hash table beneath all keys: open addressing, with a word for each key.
//!
//! A numeric key is its own word, and is found with one memory access. A string's word is its hash,
//! so the [string](super::strings) is compared too. The keys are also listed by number, so they can be read while the
//! table is in use.

use std::hash::BuildHasher;

use arrow::buffer::NullBuffer;
use foldhash::fast::RandomState;

use crate::state::prefetch::{CACHED_ROWS, prefetch};

/// The rows that are looked up together. The table has room for as many new keys.
const BLOCK_ROWS: usize = 256;

/// A table begins with room for its first rows, up to this many, and grows fourfold up to that
/// size.
const FIRST_KEYS: usize = 1 << 13;

#[derive(Clone, Copy, Default)]
struct Entry {
    word: u64,
    /// One more than the key's number. Zero in an entry that is free.
    count: usize,
}

#[derive(Clone, Copy)]
struct Spread {
    /// It differs from table to table, so that no input can be made to collide.
    seed: u64,
    shift: u32,
}

impl Spread {
    /// Where the search for a word begins. Multiples of the fraction of √2 lie evenly apart.
    #[inline(always)]
    fn home(self, word: u64) -> usize {
        ((word ^ self.seed).wrapping_mul(0x6a09_e667_f3bc_c909) >> self.shift) as usize
    }
}

/// The list of keys, and the rows that are being looked up.
pub(super) trait Rows {
    /// Whether the key of `row` is the key `id`. `has_word` tells whether their words are equal.
    fn is_key_if(&self, has_word: bool, row: usize, id: usize) -> bool;

    /// Lists the key of `row`, or a blank for NULL.
    fn push(&mut self, row: Option<usize>);
}

pub(super) struct Table {
    /// Its length is a power of two, and at most half of the entries are in use.
    entries: Vec<Entry>,
    spread: Spread,
    pub(super) len: usize,
    /// The number of NULL, which has no entry.
    pub(super) null: Option<usize>,
}

impl Table {
    pub(super) fn new() -> Self {
        let spread = Spread { seed: RandomState::default().hash_one(0_u8), shift: 63 };
        Self { entries: Vec::new(), spread, len: 0, null: None }
    }

    #[inline(always)]
    pub(super) fn intern(
        &mut self,
        words: &[u64],
        nulls: Option<&NullBuffer>,
        mut rows: impl Rows,
    ) -> Vec<usize> {
        let (mut ids, known) = (Vec::with_capacity(words.len()), self.len);
        let all = [(0, words.len())];
        let valid: Vec<_> = nulls.map_or(all.to_vec(), |nulls| nulls.valid_slices().collect());
        for (start, end) in valid.into_iter().chain([(words.len(), words.len())]) {
            if ids.len() < start {
                let null = *self.null.get_or_insert_with(|| {
                    rows.push(None);
                    self.len += 1;
                    self.len - 1
                });
                ids.resize(start, null);
            }
            for first in (start..end).step_by(BLOCK_ROWS) {
                let block = &words[first..end.min(first + BLOCK_ROWS)];
                if 2 * (self.len + block.len()) > self.entries.len() {
                    // If most rows so far were new, so will the rest be.
                    let (left, are_new) = (words.len() - first, 2 * (self.len - known) > first);
                    let expected = if self.len == 0 { left.min(FIRST_KEYS) } else { block.len() };
                    self.grow(if are_new && first >= BLOCK_ROWS { left } else { expected });
                }

                self.intern_block(block, &mut rows, &mut ids);
            }
        }
        ids
    }

    /// Looks up the `words` of the next rows, and appends their numbers to `ids`.
    #[inline(never)]
    fn intern_block(&mut self, words: &[u64], rows: &mut impl Rows, ids: &mut Vec<usize>) {
        let (entries, spread, first) = (self.entries.as_mut_slice(), self.spread, ids.len());
        ids.resize(first + words.len(), 0);
        let ids = &mut ids[first..];
        // Most keys are in their first bucket. With no branch here, their cache misses overlap.
        let (mut others, mut count) = ([0_u8; BLOCK_ROWS], 0);
        for (at, (word, id)) in words.iter().zip(&mut *ids).enumerate() {
            let entry = entries[spread.home(*word)];
            *id = entry.count.wrapping_sub(1);
            others[count % BLOCK_ROWS] = at as u8;
            let has_word = (entry.word == *word) & (entry.count > 0);
            count += usize::from(!rows.is_key_if(has_word, first + at, *id));
        }
        for at in others[..count].iter().map(|at| usize::from(*at)) {
            let (word, mut place) = (words[at], spread.home(words[at]));
            ids[at] = loop {
                let entry = &mut entries[place];
                if entry.count == 0 {
                    rows.push(Some(first + at));
                    self.len += 1;
                    *entry = Entry { word, count: self.len };
                    break self.len - 1;
                }
                if rows.is_key_if(entry.word == word, first + at, entry.count - 1) {
                    break entry.count - 1;
                }
                place = (place + 1) & (entries.len() - 1);
            };
        }
    }

    pub(super) fn reserve(&mut self, more: usize) {
        if 2 * (self.len + more) > self.entries.len() {
            self.grow(more);
        }
    }

    #[inline(never)]
    fn grow(&mut self, more: usize) {
        let mut count = (2 * (self.len + more)).next_power_of_two();
        if self.entries.len() <= 2 * FIRST_KEYS {
            count = count.max(4 * self.entries.len());
        }
        self.spread.shift = u64::BITS - count.ilog2();
        let mut old = std::mem::replace(&mut self.entries, vec![Entry::default(); count]);
        // Moving the entries in use together first spares a branch that cannot be predicted.
        let mut used = 0;
        for at in 0..old.len() {
            old[used] = old[at];
            used += usize::from(old[at].count > 0);
        }
        for &entry in &old[..used] {
            let mut at = self.spread.home(entry.word);
            while self.entries[at].count > 0 {
                at = (at + 1) & (count - 1);
            }
            self.entries[at] = entry;
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(self.entries.as_slice())
    }
}

/// Numbers keys of 64 bits.
pub(super) struct Words {
    table: Table,
    keys: Vec<u64>,
}

impl Rows for (&mut Vec<u64>, &[u64]) {
    #[inline(always)]
    fn is_key_if(&self, has_word: bool, _: usize, _: usize) -> bool {
        has_word
    }

    #[inline(always)]
    fn push(&mut self, row: Option<usize>) {
        self.0.push(row.map_or(0, |row| self.1[row]));
    }
}

impl Words {
    pub(super) fn new() -> Self {
        Self { table: Table::new(), keys: Vec::new() }
    }

    pub(super) fn intern(&mut self, words: &[u64], nulls: Option<&NullBuffer>) -> Vec<usize> {
        self.table.intern(words, nulls, (&mut self.keys, words))
    }

    pub(super) fn reserve(&mut self, more: usize) {
        self.table.reserve(more);
        self.keys.reserve(more);
    }

    pub(super) fn prefetch(&self, words: &[u64]) {
        let Table { entries, spread, .. } = &self.table;
        if !entries.is_empty() {
            words.iter().take(CACHED_ROWS).for_each(|word| prefetch(entries, spread.home(*word)));
        }
    }

    /// The keys, indexed by their numbers.
    pub(super) fn keys(&self) -> &[u64] {
        &self.keys
    }

    pub(super) fn null(&self) -> Option<usize> {
        self.table.null
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.table.size_bytes() + size_of_val(self.keys())
    }
}
