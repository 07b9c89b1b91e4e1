//! The hash table beneath all keys: open addressing, with a word for each key.
//!
//! A number is its own word, and is found with one look at memory. That of a string is its hash, and
//! the string is then compared too. The keys are also listed by number, so they can be read while
//! the table is in use.

use std::hash::{BuildHasher, Hasher};

use arrow::buffer::NullBuffer;
use foldhash::fast::RandomState;

use crate::state::prefetch;

/// The table has room for so many new keys whenever it begins on as many rows.
const BLOCK_ROWS: usize = 256;

/// A row's entry is asked for so many rows before its turn.
const AHEAD_ROWS: usize = 24;

/// A table with fewer entries grows fourfold.
const SMALL_ENTRIES: usize = 1 << 14;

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
trait Rows {
    fn is_key(&self, row: usize, id: usize) -> bool;

    /// Lists the key of `row`, or a blank for NULL.
    fn push(&mut self, row: Option<usize>);
}

struct Table {
    /// A power of two of them, at most half in use.
    entries: Vec<Entry>,
    spread: Spread,
    len: usize,
    /// The number of NULL, which has no entry.
    null: Option<usize>,
}

impl Table {
    fn new() -> Self {
        let spread = Spread { seed: RandomState::default().hash_one(0_u8), shift: 63 };
        Self { entries: Vec::new(), spread, len: 0, null: None }
    }

    #[inline(always)]
    fn intern(
        &mut self,
        words: &[u64],
        nulls: Option<&NullBuffer>,
        mut rows: impl Rows,
    ) -> Vec<usize> {
        let mut ids = Vec::with_capacity(words.len());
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
                self.intern_block(words, first..end.min(first + BLOCK_ROWS), &mut rows, &mut ids);
            }
        }
        ids
    }

    #[inline(never)]
    fn intern_block(
        &mut self,
        words: &[u64],
        block: std::ops::Range<usize>,
        rows: &mut impl Rows,
        ids: &mut Vec<usize>,
    ) {
        if 2 * (self.len + block.len()) > self.entries.len() {
            self.grow(block.len());
        }
        let (entries, spread, len) = (self.entries.as_mut_slice(), self.spread, &mut self.len);
        ids.extend(words[block.clone()].iter().zip(block).map(|(&word, row)| {
            if let Some(later) = words.get(row + AHEAD_ROWS) {
                prefetch(entries, spread.home(*later));
            }
            let mut at = spread.home(word);
            loop {
                let entry = &mut entries[at];
                if entry.word == word && entry.count > 0 && rows.is_key(row, entry.count - 1) {
                    return entry.count - 1;
                }
                if entry.count == 0 {
                    rows.push(Some(row));
                    *len += 1;
                    *entry = Entry { word, count: *len };
                    return *len - 1;
                }
                at = (at + 1) & (entries.len() - 1);
            }
        }));
    }

    #[inline(never)]
    fn grow(&mut self, more: usize) {
        let mut count = (2 * (self.len + more)).next_power_of_two();
        if self.entries.len() < SMALL_ENTRIES {
            count = count.max(4 * self.entries.len());
        }
        self.spread.shift = u64::BITS - count.ilog2();
        let old = std::mem::replace(&mut self.entries, vec![Entry::default(); count]);
        for entry in old.into_iter().filter(|entry| entry.count > 0) {
            let mut at = self.spread.home(entry.word);
            while self.entries[at].count > 0 {
                at = (at + 1) & (count - 1);
            }
            self.entries[at] = entry;
        }
    }

    fn size_bytes(&self) -> usize {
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
    fn is_key(&self, _: usize, _: usize) -> bool {
        true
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

    /// By number.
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

/// Numbers strings of bytes.
pub(super) struct Strings {
    table: Table,
    hasher: RandomState,
    keys: EndToEnd,
}

struct EndToEnd {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
}

impl EndToEnd {
    #[inline(always)]
    fn get(&self, id: usize) -> &[u8] {
        &self.bytes[self.offsets[id]..self.offsets[id + 1]]
    }
}

impl<'a, F: Fn(usize) -> &'a [u8]> Rows for (&mut EndToEnd, F) {
    #[inline(always)]
    fn is_key(&self, row: usize, id: usize) -> bool {
        self.0.get(id) == self.1(row)
    }

    fn push(&mut self, row: Option<usize>) {
        self.0.bytes.extend_from_slice(row.map_or(&[], &self.1));
        self.0.offsets.push(self.0.bytes.len());
    }
}

impl Strings {
    pub(super) fn new() -> Self {
        let keys = EndToEnd { bytes: Vec::new(), offsets: vec![0] };
        Self { table: Table::new(), hasher: RandomState::default(), keys }
    }

    pub(super) fn intern<'a>(
        &mut self,
        (rows, nulls): (usize, Option<&NullBuffer>),
        string_of: impl Fn(usize) -> &'a [u8],
    ) -> Vec<usize> {
        let hash = |row| {
            let mut hasher = self.hasher.build_hasher();
            hasher.write(string_of(row));
            hasher.finish()
        };
        let hashes: Vec<_> = (0..rows).map(hash).collect();
        self.table.intern(&hashes, nulls, (&mut self.keys, string_of))
    }

    pub(super) fn len(&self) -> usize {
        self.table.len
    }

    #[inline]
    pub(super) fn get(&self, id: usize) -> &[u8] {
        self.keys.get(id)
    }

    pub(super) fn null(&self) -> Option<usize> {
        self.table.null
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.table.size_bytes() + self.keys.bytes.len() + size_of_val(self.keys.offsets.as_slice())
    }
}
