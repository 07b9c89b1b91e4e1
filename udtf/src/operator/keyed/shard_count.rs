//! How many shards an operator has.
//!
//! A backlog runs best on many shards. The rows and keys of the active shard then stay in the
//! processor's cache, and a key with many rows holds up no others. A trickle runs best on one shard
//! for each thread, since each shard has a fixed cost in each step. Rescaling copies the state, so
//! it is done once the wrong number has cost about as much as that copy.

/// A step with this many rows for each thread is large. One with under a sixteenth is small.
const LARGE_STEP_ROWS: usize = 32 << 10;

const MAX_SHARDS_PER_THREAD: usize = 16;

/// More shards would each get too few rows of a batch, unless there are as many threads.
const MAX_SHARDS: usize = 64;

/// Rough costs: of a row in a shard that is too large, of a step in a shard that has next to
/// nothing to do, of moving a byte of state, and of a move itself.
const ROW_NS: usize = 100;
const SHARD_NS: usize = 20_000;
const BYTE_NS: usize = 10;
const MOVE_NS: usize = 2_000_000;

pub(super) struct ShardCount {
    threads: usize,
    shards: usize,
    most_shards: usize,
    /// What the wrong number has cost so far.
    wasted_ns: usize,
    /// What rescaling cost when that began. State that grows must not put it off for ever.
    move_ns: usize,
}

impl ShardCount {
    pub(super) fn new(threads: usize, may_have_more: bool) -> Self {
        let each =
            if may_have_more { (MAX_SHARDS / threads).clamp(1, MAX_SHARDS_PER_THREAD) } else { 1 };
        Self { threads, shards: threads, most_shards: threads * each, wasted_ns: 0, move_ns: 0 }
    }

    /// The number of shards for the steps after one that added this many `rows` to `state_bytes`.
    pub(super) fn for_step(&mut self, rows: usize, state_bytes: usize) -> usize {
        let large_rows = LARGE_STEP_ROWS * self.threads;
        let (best, waste_ns) = match rows {
            _ if rows >= large_rows => (self.most_shards, rows * ROW_NS),
            _ if rows < large_rows / 16 => (self.threads, self.shards * SHARD_NS),
            _ => return self.shards,
        };
        if self.wasted_ns == 0 {
            self.move_ns = MOVE_NS + state_bytes * BYTE_NS;
        }
        self.wasted_ns = if best == self.shards { 0 } else { self.wasted_ns + waste_ns };
        if self.wasted_ns >= self.move_ns {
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
        let mut count = ShardCount::new(2, true);
        assert_eq!(count.for_step(100, 0), 2);
        assert_eq!(count.for_step(250_000, 0), 32);
        let steps = (0..100_000).position(|_| count.for_step(100, GIGABYTE) == 2);
        assert!(steps.is_some_and(|steps| steps > 1000), "{steps:?}");
    }

    #[test]
    fn state_that_grows_in_a_backlog_is_still_rescaled() {
        let mut count = ShardCount::new(2, true);
        assert!((1..10).any(|step| count.for_step(250_000, step * (10 << 20)) == 32));
    }

    #[test]
    fn bursts_do_not_move_large_state_to_and_fro() {
        let mut count = ShardCount::new(2, true);
        let mut steps = [250_000, 250_000, 100].into_iter().cycle().take(10_000);
        assert!(steps.all(|rows| count.for_step(rows, GIGABYTE) == 2));
    }

    #[test]
    fn with_no_key_there_is_one_shard() {
        assert_eq!(ShardCount::new(1, false).for_step(250_000, 0), 1);
    }
}
