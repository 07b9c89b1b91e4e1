//! Things to do at a time, earliest first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A time, a row's sequence number that breaks ties, and the slot of the row's key.
pub(crate) type Timer = (i64, i64, u32);

#[derive(Default)]
pub(crate) struct Timers(BinaryHeap<Reverse<Timer>>);

impl Timers {
    pub(crate) fn set(&mut self, timer: Timer) {
        self.0.push(Reverse(timer));
    }

    pub(crate) fn first_ms(&self) -> Option<i64> {
        self.0.peek().map(|Reverse((time_ms, ..))| *time_ms)
    }

    pub(crate) fn pop_due(&mut self, now_ms: i64) -> Option<Timer> {
        self.first_ms().filter(|time_ms| *time_ms <= now_ms)?;
        self.0.pop().map(|Reverse(timer)| timer)
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.0.capacity() * size_of::<Timer>()
    }
}
