//! A key's items in order, however they arrive and however many there are.
//!
//! Most keys have an item or two, which are stored inline. One key may have millions, and an insert
//! in the middle of a vector would then move half of them. So a long list is divided into chunks,
//! and an insert or a removal moves items within one chunk only.
//!
//! Unlike a `BTreeMap`, it can be ordered by values that are kept elsewhere, and it can tell the
//! rank of an item.

use std::collections::VecDeque;

use smallvec::{Array, SmallVec};

/// A longer list is divided into chunks, until it has shrunk to a quarter of this.
const MAX_SHORT_ITEMS: usize = 32;

const MAX_CHUNK_ITEMS: usize = 256;

/// The caller keeps the order, by inserting at a [`SortedList::partition_point`]. `A` is the array
/// that is stored inline.
pub(crate) struct SortedList<A: Array>(Items<A>);

enum Items<A: Array> {
    Short(SmallVec<A>),
    Long(Box<Chunks<A::Item>>),
}

/// There is at least one chunk, and none is empty.
struct Chunks<T> {
    chunks: VecDeque<VecDeque<T>>,
    len: usize,
}

/// Where an item is, or the end of the list. It is valid until the list changes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Position {
    chunk: usize,
    at: usize,
}

impl Position {
    const FIRST: Self = Self { chunk: 0, at: 0 };
}

impl<A: Array> Default for SortedList<A> {
    fn default() -> Self {
        Self(Items::Short(SmallVec::new()))
    }
}

impl<A: Array> SortedList<A> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Items::Short(items) => items.len(),
            Items::Long(long) => long.len,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The position of the first item that is not `is_before`.
    #[inline]
    pub(crate) fn partition_point(&self, is_before: impl Fn(&A::Item) -> bool) -> Position {
        match &self.0 {
            Items::Short(items) => Position { chunk: 0, at: items.partition_point(is_before) },
            Items::Long(long) => {
                let passed = long.chunks.partition_point(|it| it.back().is_some_and(&is_before));
                match long.chunks.get(passed) {
                    Some(chunk) => Position { chunk: passed, at: chunk.partition_point(is_before) },
                    None => self.end(),
                }
            }
        }
    }

    /// The position after the last item.
    #[inline]
    pub(crate) fn end(&self) -> Position {
        match &self.0 {
            Items::Short(items) => Position { chunk: 0, at: items.len() },
            Items::Long(long) => {
                let chunk = long.chunks.len() - 1;
                Position { chunk, at: long.chunks[chunk].len() }
            }
        }
    }

    /// The position after that of an item.
    #[inline]
    pub(crate) fn after(&self, Position { chunk, at }: Position) -> Position {
        match &self.0 {
            Items::Long(long)
                if at + 1 == long.chunks[chunk].len() && chunk + 1 < long.chunks.len() =>
            {
                Position { chunk: chunk + 1, at: 0 }
            }
            _ => Position { chunk, at: at + 1 },
        }
    }

    /// The number of items before a position. It looks at each chunk before it.
    pub(crate) fn rank(&self, Position { chunk, at }: Position) -> usize {
        match &self.0 {
            Items::Short(_) => at,
            Items::Long(long) => long.chunks.range(..chunk).map(VecDeque::len).sum::<usize>() + at,
        }
    }

    #[inline]
    pub(crate) fn get(&self, Position { chunk, at }: Position) -> Option<&A::Item> {
        match &self.0 {
            Items::Short(items) => items.get(at),
            Items::Long(long) => long.chunks[chunk].get(at),
        }
    }

    /// The item just before a position.
    #[inline]
    pub(crate) fn before(&self, Position { chunk, at }: Position) -> Option<&A::Item> {
        match (&self.0, at.checked_sub(1)) {
            (_, Some(at)) => self.get(Position { chunk, at }),
            (Items::Short(_), None) => None,
            (Items::Long(long), None) => long.chunks[chunk.checked_sub(1)?].back(),
        }
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<&A::Item> {
        self.get(Position::FIRST)
    }

    #[inline]
    pub(crate) fn last(&self) -> Option<&A::Item> {
        self.before(self.end())
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &A::Item> {
        self.iter_from(Position::FIRST)
    }

    #[inline]
    pub(crate) fn iter_from(&self, mut position: Position) -> impl Iterator<Item = &A::Item> {
        std::iter::from_fn(move || {
            let item = self.get(position)?;
            position = self.after(position);
            Some(item)
        })
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut A::Item> {
        let (short, long) = match &mut self.0 {
            Items::Short(items) => (items.as_mut_slice(), None),
            Items::Long(long) => (Default::default(), Some(&mut long.chunks)),
        };
        short.iter_mut().chain(long.into_iter().flatten().flatten())
    }

    #[inline]
    pub(crate) fn insert(&mut self, position: Position, item: A::Item) {
        match &mut self.0 {
            Items::Short(items) if items.len() < MAX_SHORT_ITEMS => items.insert(position.at, item),
            Items::Short(items) => {
                let chunks = VecDeque::from([items.drain(..).collect()]);
                let mut long = Box::new(Chunks { chunks, len: MAX_SHORT_ITEMS });
                long.insert(position, item);
                self.0 = Items::Long(long);
            }
            Items::Long(long) => long.insert(position, item),
        }
    }

    /// Removes the item at `position`. Returns `None` at the end of the list.
    #[inline]
    pub(crate) fn remove(&mut self, position: Position) -> Option<A::Item> {
        match &mut self.0 {
            Items::Short(items) => (position.at < items.len()).then(|| items.remove(position.at)),
            Items::Long(long) => {
                let item = long.remove(position);
                if long.len <= MAX_SHORT_ITEMS / 4 {
                    self.0 = Items::Short(long.chunks.drain(..).flatten().collect());
                }
                item
            }
        }
    }

    #[inline]
    pub(crate) fn pop_first(&mut self) -> Option<A::Item> {
        self.remove(Position::FIRST)
    }

    #[inline]
    pub(crate) fn pop_last(&mut self) -> Option<A::Item> {
        let end = self.end();
        self.remove(Position { at: end.at.checked_sub(1)?, ..end })
    }

    /// An estimate of its heap memory, excluding what the items own.
    pub(crate) fn size_bytes(&self) -> usize {
        let capacity = match &self.0 {
            Items::Short(items) if items.spilled() => items.capacity(),
            Items::Short(_) => 0,
            // A chunk is half full when it has just been split.
            Items::Long(long) => 2 * long.len,
        };
        capacity * size_of::<A::Item>()
    }
}

impl<T> Chunks<T> {
    fn insert(&mut self, Position { mut chunk, mut at }: Position, item: T) {
        if self.chunks[chunk].len() == MAX_CHUNK_ITEMS {
            // Items that come in order leave full chunks behind them.
            let kept = if at == MAX_CHUNK_ITEMS { at } else { MAX_CHUNK_ITEMS / 2 };
            let later = self.chunks[chunk].split_off(kept);
            self.chunks.insert(chunk + 1, later);
            if at >= kept {
                (chunk, at) = (chunk + 1, at - kept);
            }
        }
        self.chunks[chunk].insert(at, item);
        self.len += 1;
    }

    fn remove(&mut self, Position { chunk, at }: Position) -> Option<T> {
        let items = &mut self.chunks[chunk];
        let item = items.remove(at)?;
        self.len -= 1;
        if items.is_empty() {
            self.chunks.remove(chunk);
        } else if items.capacity() > 4 * items.len() + MAX_SHORT_ITEMS {
            items.shrink_to(2 * items.len());
        }
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type List = SortedList<[u32; 2]>;

    #[test]
    fn no_order_of_arrival_makes_a_long_chunk_or_many_short_ones() {
        const COUNT: u32 = 20_000;
        let orders: [fn(u32) -> u32; 3] = [|n| n, |n| COUNT - 1 - n, |n| n * 7919 % COUNT];
        for order in orders {
            let mut list = List::default();
            for item in (0..COUNT).map(order) {
                list.insert(list.partition_point(|it| *it < item), item);
            }
            assert!(list.iter().copied().eq(0..COUNT));
            let Items::Long(long) = &list.0 else { panic!("it is one vector") };
            assert!(long.chunks.iter().all(|chunk| chunk.len() <= MAX_CHUNK_ITEMS));
            assert!(long.chunks.len() <= 2 * COUNT as usize / MAX_CHUNK_ITEMS + 1);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn it_grows_and_shrinks_as_a_vector_does(
            added in prop::collection::vec(0..500_u32, 0..900),
            removed in prop::collection::vec((0..3, 0..500_u32), 0..1200),
        ) {
            let (mut list, mut vector) = (List::default(), Vec::new());
            for item in added {
                let position = list.partition_point(|it| *it < item);
                let at = vector.partition_point(|it| *it < item);
                prop_assert_eq!(list.rank(position), at);
                prop_assert_eq!(list.before(position), vector[..at].last());
                prop_assert!(list.iter_from(position).take(3).eq(vector[at..].iter().take(3)));
                list.insert(position, item);
                vector.insert(at, item);
            }
            for (way, item) in removed {
                let (taken, at) = match way {
                    0 => (list.pop_first(), 0),
                    1 => (list.pop_last(), vector.len().saturating_sub(1)),
                    _ => (
                        list.remove(list.partition_point(|it| *it < item)),
                        vector.partition_point(|it| *it < item),
                    ),
                };
                prop_assert_eq!(taken, (at < vector.len()).then(|| vector.remove(at)));
                prop_assert_eq!((list.first(), list.last()), (vector.first(), vector.last()));
                prop_assert_eq!(list.len(), vector.len());
            }
            prop_assert!(list.iter_mut().eq(&mut vector));
        }
    }
}
