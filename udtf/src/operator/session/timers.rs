//! Timers that say when to check each key for closed sessions, kept in buckets of time.
//!
//! Alarms that are due together need no order, so none costs the search that a heap would. A step
//! looks through one bucket that is only partly due.

use std::collections::BTreeMap;

const BUCKETS_PER_GAP: i64 = 16;

/// A time, and the slot of a key.
type Alarm = (i64, u32);

pub(super) struct SessionTimers {
    /// A bucket is two to this power milliseconds wide.
    shift: u32,
    buckets: BTreeMap<i64, Vec<Alarm>>,
    /// Those that were set since the last step. They go to their buckets together.
    new: Vec<Alarm>,
    count: usize,
}

impl SessionTimers {
    pub(super) fn new(gap_ms: i64) -> Self {
        Self {
            shift: (gap_ms / BUCKETS_PER_GAP).max(1).ilog2(),
            buckets: BTreeMap::new(),
            new: Vec::new(),
            count: 0,
        }
    }

    #[inline]
    pub(super) fn set(&mut self, time_ms: i64, slot: u32) {
        self.new.push((time_ms, slot));
        self.count += 1;
    }

    /// Removes and returns the alarms up to `now_ms`.
    pub(super) fn take_due(&mut self, now_ms: i64) -> Vec<Alarm> {
        let (mut new, shift) = (std::mem::take(&mut self.new), self.shift);
        let (mut due, last) =
            (Vec::from_iter(new.extract_if(.., |it| it.0 <= now_ms)), now_ms >> shift);
        new.sort_unstable_by_key(|(time_ms, _)| time_ms >> shift);
        for alarms in new.chunk_by(|a, b| a.0 >> shift == b.0 >> shift) {
            self.buckets.entry(alarms[0].0 >> shift).or_default().extend_from_slice(alarms);
        }
        while let Some(mut bucket) = self.buckets.first_entry().filter(|it| *it.key() <= last) {
            due.extend(bucket.get_mut().extract_if(.., |(time_ms, _)| *time_ms <= now_ms));
            if !bucket.get().is_empty() {
                break;
            }
            bucket.remove();
        }
        self.count -= due.len();
        due
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.count * size_of::<Alarm>()
    }
}
