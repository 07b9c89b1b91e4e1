//! A queue that is always one slice, for loops that run over many of its items.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::prefetch;

pub(crate) struct Queue<T> {
    items: Vec<T>,
    /// So many of them have left. They are dropped once they are the larger part.
    gone: usize,
}

impl<T> Queue<T> {
    #[inline]
    pub(crate) fn extend(&mut self, items: impl Iterator<Item = T>) {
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

    /// Asks for the memory at both its ends.
    #[inline]
    pub(crate) fn prefetch(&self) {
        if let Some(last) = self.items.len().checked_sub(1) {
            prefetch(&self.items, self.gone);
            prefetch(&self.items, last);
        }
    }

    /// A short one keeps its memory, for the next key that gets its slot.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.drop_front(self.len());
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.items.capacity() * size_of::<T>()
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { items: Vec::new(), gone: 0 }
    }
}

impl<T> Deref for Queue<T> {
    type Target = [T];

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
