//! Numbering pairs of small numbers, such as a slice and a key.
//!
//! In rows that are roughly in time order, a key stays with one slice for a while. So each key
//! remembers its last pair, and only a change of partner needs the hash table. A key that never
//! changes partner is never hashed at all.

use hashbrown::HashMap;

const NONE: u32 = u32::MAX;

/// The latest pair of one `right`, in one of its ways.
#[derive(Clone, Copy)]
struct Recent {
    left: u32,
    id: u32,
}

/// Numbers pairs `(left, right)` from zero, in the order in which they first appear.
///
/// A `right` remembers a pair for each of so many consecutive lefts. Two ways suit slices, since the
/// rows near a boundary alternate between two.
#[derive(Default)]
pub(crate) struct PairTable<const WAYS: usize = 1> {
    lefts: Vec<u32>,
    rights: Vec<u32>,
    recent: Vec<Recent>,
    /// Whether each of `recent` has had a second partner, and so has all its pairs in `hashed`.
    is_hashed: Vec<bool>,
    hashed: HashMap<u64, u32, foldhash::fast::RandomState>,
}

impl<const WAYS: usize> PairTable<WAYS> {
    pub(crate) fn len(&self) -> usize {
        self.lefts.len()
    }

    /// The first half of each pair, by number.
    pub(crate) fn lefts(&self) -> &[u32] {
        &self.lefts
    }

    /// The second half of each pair, by number.
    pub(crate) fn rights(&self) -> &[u32] {
        &self.rights
    }

    /// Replaces each of `rights`, all under `right_count`, with the number of its pair.
    #[inline]
    pub(crate) fn intern(
        &mut self,
        lefts: impl Iterator<Item = u32>,
        rights: &mut [usize],
        right_count: usize,
    ) {
        self.recent.resize(WAYS * right_count, Recent { left: NONE, id: NONE });
        self.is_hashed.resize(WAYS * right_count, false);
        for (left, right) in lefts.zip(rights) {
            let way = WAYS * *right + left as usize % WAYS;
            let recent = self.recent[way];
            *right = if recent.left == left { recent.id } else { self.pair(left, way) } as usize;
        }
    }

    #[inline(never)]
    fn pair(&mut self, left: u32, way: usize) -> u32 {
        let key = |left: u32| u64::from(left) << 32 | way as u64;
        let (recent, new) = (self.recent[way], self.lefts.len() as u32);
        let id = if recent.id == NONE {
            new
        } else {
            if !std::mem::replace(&mut self.is_hashed[way], true) {
                self.hashed.insert(key(recent.left), recent.id);
            }
            *self.hashed.entry(key(left)).or_insert(new)
        };
        if id == new {
            self.lefts.push(left);
            self.rights.push((way / WAYS) as u32);
        }
        self.recent[way] = Recent { left, id };
        id
    }

    pub(crate) fn size_bytes(&self) -> usize {
        8 * self.lefts.capacity() + 9 * self.recent.capacity() + self.hashed.allocation_size()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn a_pair_keeps_its_number<const WAYS: usize>() {
        let mut pairs = PairTable::<WAYS>::default();
        let mut rights = [0, 1, 0, 0, 1, 0, 0, 0];
        pairs.intern([5, 5, 6, 5, 5, 7, 6, 5].into_iter(), &mut rights, 2);
        assert_eq!(rights, [0, 1, 2, 0, 1, 3, 2, 0]);
        assert_eq!(pairs.lefts(), [5, 5, 6, 7]);
        assert_eq!(pairs.rights(), [0, 1, 0, 0]);
    }

    #[test]
    fn a_pair_keeps_its_number_when_its_key_changes_partner_and_back() {
        a_pair_keeps_its_number::<1>();
        a_pair_keeps_its_number::<2>();
    }
}
