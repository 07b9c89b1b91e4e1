//! A queue that is always one slice, for loops that run over many of its items.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::prefetch::prefetch;

pub(crate) struct Queue<T> {
    items: Vec<T>,
    /// How many of `items` have left the queue. They are dropped once they are the majority.
    gone: usize,
}

impl<T> Queue<T> {
    #[inline]
    pub(crate) fn extend(&mut self, items: impl ExactSizeIterator<Item = T>) {
        // Powers of two, so that the next key to have this memory seldom needs more.
        let count = self.items.len() + items.len();
        if count > self.items.capacity() {
            self.items.reserve_exact(count.next_power_of_two() - self.items.len());
        }
        self.items.extend(items);
    }

    #[inline]
    pub(crate) fn drop_front(&mut self, count: usize) {
        self.gone += count;
        if 2 * self.gone > self.items.len() {
            self.items.drain(..std::mem::take(&mut self.gone));
            if self.items.capacity() > 4 * self.items.len() + 32 {
                self.items.shrink_to(2 * self.items.len());
            }
        }
    }

    /// Prefetches the first item, and the place of the next one.
    #[inline]
    pub(crate) fn prefetch(&self) {
        if self.items.capacity() > 0 {
            prefetch(&self.items, self.gone);
            prefetch(&self.items, self.items.len());
        }
    }

    /// Empties the queue. A short queue keeps its memory, for the next key that gets its slot.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.drop_front(self.len());
    }

    #[inline]
    pub(crate) fn size_bytes(&self) -> usize {
        self.items.capacity() * size_of::<T>()
    }
}

impl<T> Default for Queue<T> {
    #[inline]
    fn default() -> Self {
        Self { items: Vec::new(), gone: 0 }
    }
}

impl<T> Deref for Queue<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.items[self.gone..]
    }
}

impl<T: Serialize> Serialize for Queue<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.deref().serialize(to)
    }
}

impl<'a, T: Deserialize<'a>> Deserialize<'a> for Queue<T> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        Ok(Self { items: Vec::deserialize(from)?, gone: 0 })
    }
}
