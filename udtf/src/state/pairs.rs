//! Numbering pairs of small numbers, such as a slice and a key.
//!
//! In rows that are roughly in time order, a key stays with one slice for a while. So each key
//! remembers its last pair, and only a change of slice needs a search. A key's pairs form a linked
//! ring, which is searched while it is short. Longer ones move to a hash table.

use hashbrown::HashMap;

use super::prefetch::prefetch;

const NONE: u32 = u32::MAX;

/// The most pairs that are searched one by one.
const MAX_RING: u8 = 8;

/// The number of rows that are prefetched together.
const BLOCK_ROWS: usize = 128;

/// The latest pair of one `right`, in one of its ways.
#[derive(Clone, Copy)]
struct Recent {
    left: u32,
    id: u32,
}

/// Numbers pairs `(left, right)` from zero, in the order in which they first appear.
///
/// Like a set-associative cache, each `right` remembers a pair for each of `WAYS` consecutive
/// lefts. Two ways suit slices, since the rows near a boundary alternate between two slices.
#[derive(Default)]
pub(crate) struct PairTable<const WAYS: usize = 1> {
    lefts: Vec<u32>,
    rights: Vec<u32>,
    recent: Vec<Recent>,
    /// For each pair, the next in its ring.
    nexts: Vec<u32>,
    /// The number of pairs for each of `recent`. Above [`MAX_RING`], they are all in `hashed`.
    counts: Vec<u8>,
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
        mut lefts: impl Iterator<Item = u32>,
        rights: &mut [usize],
        right_count: usize,
    ) {
        self.recent.resize(WAYS * right_count, Recent { left: NONE, id: NONE });
        self.counts.resize(WAYS * right_count, 0);
        let is_large = size_of_val(self.recent.as_slice()) > 64 << 10;
        for block in rights.chunks_mut(BLOCK_ROWS) {
            if is_large {
                block.iter().for_each(|right| prefetch(&self.recent, WAYS * right));
            }
            for (right, left) in block.iter_mut().zip(&mut lefts) {
                let way = WAYS * *right + left as usize % WAYS;
                let recent = self.recent[way];
                *right =
                    if recent.left == left { recent.id } else { self.pair(left, way) } as usize;
            }
        }
    }

    #[inline(never)]
    fn pair(&mut self, left: u32, way: usize) -> u32 {
        let (last, count, new) = (self.recent[way].id, self.counts[way], self.lefts.len() as u32);
        let key = |left: u32| u64::from(left) << 32 | way as u64;
        let next = |id: &u32| Some(self.nexts[*id as usize]).filter(|next| *next != last);
        let mut ring = std::iter::successors(Some(last).filter(|_| count > 0), next);
        let id = if count < MAX_RING {
            ring.find(|id| self.lefts[*id as usize] == left).unwrap_or(new)
        } else {
            if count == MAX_RING {
                self.hashed.extend(ring.map(|id| (key(self.lefts[id as usize]), id)));
                self.counts[way] += 1;
            }
            *self.hashed.entry(key(left)).or_insert(new)
        };
        if id == new {
            self.lefts.push(left);
            self.rights.push((way / WAYS) as u32);
            self.nexts.push(new);
            if (1..MAX_RING).contains(&count) {
                self.nexts.swap(last as usize, new as usize);
            }
            self.counts[way] += u8::from(count < MAX_RING);
        }
        self.recent[way] = Recent { left, id };
        id
    }

    pub(crate) fn size_bytes(&self) -> usize {
        12 * self.lefts.len() + 9 * self.recent.len() + self.hashed.allocation_size()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn check<const WAYS: usize>(all: &[(u32, usize)]) {
        let (mut pairs, mut list) = (PairTable::<WAYS>::default(), Vec::new());
        let mut ids: Vec<_> = all.iter().map(|(_, right)| *right).collect();
        pairs.intern(all.iter().map(|(left, _)| *left), &mut ids, 3);
        for (pair, id) in all.iter().zip(ids) {
            if !list.contains(pair) {
                list.push(*pair);
            }
            assert_eq!(list.get(id), Some(pair));
        }
        let rights = pairs.rights().iter().map(|right| *right as usize);
        assert_eq!(pairs.lefts().iter().copied().zip(rights).collect::<Vec<_>>(), list);
    }

    proptest! {
        #[test]
        fn pairs_are_numbered_as_a_list_would(all in prop::collection::vec((0..30_u32, 0..3_usize), 0..300)) {
            check::<1>(&all);
            check::<2>(&all);
        }
    }
}
