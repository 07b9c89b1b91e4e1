//! How many shards an operator has.
//!
//! A backlog wants many, so that the rows and the keys of the one at work stay in the processor's
//! cache, and so that a key with many rows holds up no others. A trickle wants one for each thread,
//! since each shard has a fixed cost in each step. Changing over copies the state, and is done once
//! the wrong grain has cost about as much.

/// A step with so many rows for each thread is large, and one with fewer than a sixteenth is small.
const LARGE_STEP_ROWS: usize = 32 << 10;

const MAX_SHARDS_PER_THREAD: usize = 16;

/// More would each get too few rows of a batch, unless there are as many threads.
const MAX_SHARDS: usize = 64;

/// Rough costs: of a row in a shard that is too large, of a step in a shard that has next to
/// nothing to do, and of moving a byte of state.
const ROW_NS: usize = 100;
const SHARD_NS: usize = 20_000;
const BYTE_NS: usize = 10;
const MOVE_NS: usize = 2_000_000;

pub(super) struct Grain {
    threads: usize,
    shards: usize,
    most_shards: usize,
    wasted_ns: usize,
}

impl Grain {
    pub(super) fn new(threads: usize, has_keys: bool) -> Self {
        let each =
            if has_keys { (MAX_SHARDS / threads).clamp(1, MAX_SHARDS_PER_THREAD) } else { 1 };
        Self { threads, shards: threads, most_shards: threads * each, wasted_ns: 0 }
    }

    /// The number of shards for a step with so many `rows`.
    pub(super) fn shards_for(&mut self, rows: usize, state_bytes: usize) -> usize {
        let large_rows = LARGE_STEP_ROWS * self.threads;
        let (best, waste_ns) = match rows {
            _ if rows >= large_rows => (self.most_shards, rows * ROW_NS),
            _ if rows < large_rows / 16 => (self.threads, self.shards * SHARD_NS),
            _ => return self.shards,
        };
        self.wasted_ns = if best == self.shards { 0 } else { self.wasted_ns + waste_ns };
        if self.wasted_ns >= MOVE_NS + state_bytes * BYTE_NS {
            (self.shards, self.wasted_ns) = (best, 0);
        }
        self.shards
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIGABYTE: usize = 1 << 30;

    #[test]
    fn a_backlog_gets_many_shards_at_once_and_a_trickle_few_after_a_while() {
        let mut grain = Grain::new(2, true);
        assert_eq!(grain.shards_for(100, 0), 2);
        assert_eq!(grain.shards_for(250_000, 0), 32);
        let steps = (0..100_000).position(|_| grain.shards_for(100, GIGABYTE) == 2);
        assert!(steps.is_some_and(|steps| steps > 1000), "{steps:?}");
    }

    #[test]
    fn bursts_do_not_move_large_state_to_and_fro() {
        let mut grain = Grain::new(2, true);
        let mut steps = [250_000, 250_000, 100].into_iter().cycle().take(10_000);
        assert!(steps.all(|rows| grain.shards_for(rows, GIGABYTE) == 2));
    }

    #[test]
    fn with_no_key_there_is_one_shard() {
        assert_eq!(Grain::new(1, false).shards_for(250_000, 0), 1);
    }
}
