//! When keys are next looked at, in buckets of time.
//!
//! Alarms that are due together need no order, so none costs the search that a heap would. A step
//! looks through one bucket that is only partly due.

use std::collections::BTreeMap;

const BUCKETS_PER_GAP: i64 = 16;

/// A time, and the slot of a key.
type Alarm = (i64, u32);

pub(super) struct Alarms {
    /// A bucket is two to this power milliseconds wide.
    shift: u32,
    buckets: BTreeMap<i64, Vec<Alarm>>,
    count: usize,
}

impl Alarms {
    pub(super) fn new(gap_ms: i64) -> Self {
        Self {
            shift: (gap_ms / BUCKETS_PER_GAP).max(1).ilog2(),
            buckets: BTreeMap::new(),
            count: 0,
        }
    }

    pub(super) fn set(&mut self, time_ms: i64, slot: u32) {
        self.buckets.entry(time_ms >> self.shift).or_default().push((time_ms, slot));
        self.count += 1;
    }

    /// Those up to `now_ms`.
    pub(super) fn take_due(&mut self, now_ms: i64) -> Vec<Alarm> {
        let (mut due, last) = (Vec::new(), now_ms >> self.shift);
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
