//! Numbering strings of bytes.
//!
//! Most keys are short, and their lengths vary from row to row. A branch on the length, as in a hash
//! function or in `memcmp`, is then mispredicted half the time. So each string has a *prefix* of
//! fixed size, with its first bytes and its length, and a short one is hashed and compared as that.

use std::hash::BuildHasher;

use arrow::array::{Array, BinaryArray};
use arrow::buffer::NullBuffer;
use foldhash::fast::RandomState;

use super::numbering::{Rows, Table};

/// The bytes of a string that its prefix has. The last byte has the length, or this and one more.
const PREFIX_BYTES: usize = 15;

/// For each such length, the bits of a prefix that are the string's.
const MASKS: [u128; PREFIX_BYTES + 2] = {
    let (mut masks, mut length) = ([u128::MAX >> 8; PREFIX_BYTES + 2], 0);
    while length < PREFIX_BYTES {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

/// The prefix of the first `length` of `bytes`.
#[inline(always)]
fn prefix(bytes: &[u8], length: usize) -> u128 {
    let first = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; PREFIX_BYTES + 1];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    });
    let length = length.min(PREFIX_BYTES + 1);
    u128::from_le_bytes(first) & MASKS[length] | (length as u128) << (8 * PREFIX_BYTES)
}

#[inline(always)]
fn is_whole(prefix: u128) -> bool {
    (prefix >> (8 * PREFIX_BYTES)) as usize <= PREFIX_BYTES
}

pub(super) struct Strings {
    table: Table,
    hasher: RandomState,
    keys: Keys,
}

/// The strings end to end, and their prefixes.
struct Keys {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
    prefixes: Vec<u128>,
}

impl Keys {
    #[inline(always)]
    fn get(&self, id: usize) -> &[u8] {
        &self.bytes[self.offsets[id]..self.offsets[id + 1]]
    }
}

struct Lookup<'a, F> {
    keys: &'a mut Keys,
    prefixes: &'a [u128],
    string_of: F,
}

impl<'a, F: Fn(usize) -> &'a [u8]> Rows for Lookup<'_, F> {
    #[inline(always)]
    fn is_key_if(&self, has_word: bool, row: usize, id: usize) -> bool {
        let prefix = self.prefixes[row];
        has_word
            && self.keys.prefixes[id] == prefix
            && (is_whole(prefix) || self.keys.get(id) == (self.string_of)(row))
    }

    fn push(&mut self, row: Option<usize>) {
        self.keys.bytes.extend_from_slice(row.map_or(&[], &self.string_of));
        self.keys.offsets.push(self.keys.bytes.len());
        self.keys.prefixes.push(row.map_or(0, |row| self.prefixes[row]));
    }
}

impl Strings {
    pub(super) fn new() -> Self {
        let keys = Keys { bytes: Vec::new(), offsets: vec![0], prefixes: Vec::new() };
        Self { table: Table::new(), hasher: RandomState::default(), keys }
    }

    pub(super) fn intern_array(&mut self, strings: &BinaryArray) -> Vec<usize> {
        let (bytes, ends) = (strings.value_data(), strings.value_offsets().windows(2));
        let prefixes =
            ends.map(|ends| prefix(&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize));
        self.intern_with(&Vec::from_iter(prefixes), strings.nulls(), |row| strings.value(row))
    }

    pub(super) fn intern<'a>(
        &mut self,
        rows: usize,
        string_of: impl Fn(usize) -> &'a [u8],
    ) -> Vec<usize> {
        let prefixes = (0..rows).map(&string_of).map(|string| prefix(string, string.len()));
        self.intern_with(&Vec::from_iter(prefixes), None, string_of)
    }

    fn intern_with<'a>(
        &mut self,
        prefixes: &[u128],
        nulls: Option<&NullBuffer>,
        string_of: impl Fn(usize) -> &'a [u8],
    ) -> Vec<usize> {
        let hash = |(row, prefix): (usize, &u128)| match is_whole(*prefix) {
            true => self.hasher.hash_one(prefix),
            false => self.hasher.hash_one(string_of(row)),
        };
        let hashes = Vec::from_iter(prefixes.iter().enumerate().map(hash));
        self.table.intern(&hashes, nulls, Lookup { keys: &mut self.keys, prefixes, string_of })
    }

    pub(super) fn reserve(&mut self, more: usize) {
        self.table.reserve(more);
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
        let Keys { bytes, offsets, prefixes } = &self.keys;
        self.table.size_bytes() + bytes.len() + size_of_val(&**offsets) + size_of_val(&**prefixes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_differ_by_any_byte_and_by_their_length() {
        let zeros = (0..20).map(|length| vec![0; length]);
        let ending = (0..20).map(|length| [vec![0; length], vec![1]].concat());
        let all = BinaryArray::from_iter_values(zeros.chain(ending));
        let mut strings = Strings::new();
        assert!(strings.intern_array(&all).into_iter().eq(0..40));
        assert!(strings.intern(40, |row| all.value(39 - row)).into_iter().eq((0..40).rev()));
        assert_eq!(strings.intern_array(&all.slice(3, 1)), [3]);
    }
}
