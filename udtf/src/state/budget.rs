//! An operator's reservation in DataFusion's memory pool, which decides when its state spills.

use std::sync::Arc;

use datafusion::common::{Result, human_readable_size, resources_err};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// State is reserved this many times over. A table that grows, a window that fires and a checkpoint
/// each need a copy of it for a moment.
const COPIES: usize = 2;

/// The memory that an operator may work with, however low the limit.
const LEAST_BYTES: usize = 16 << 20;

/// The limit to assume for an unbounded pool, when a checkpoint restores spilled state.
const ASSUMED_LIMIT_BYTES: usize = 4 << 30;

pub(crate) struct MemoryBudget {
    pool: Arc<dyn MemoryPool>,
    reservation: MemoryReservation,
    limit_bytes: Option<usize>,
    has_spilled: bool,
}

/// The memory that an operator works in while its state is on disk.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SpillBudget {
    pub(crate) size_bytes: usize,
    /// How many threads share it.
    pub(crate) threads: usize,
    pub(crate) limit_bytes: usize,
}

impl MemoryBudget {
    pub(crate) fn new(name: &str, pool: &Arc<dyn MemoryPool>) -> Self {
        let limit_bytes = match pool.memory_limit() {
            MemoryLimit::Finite(bytes) => Some(bytes),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        };
        let reservation = MemoryConsumer::new(name).with_can_spill(true).register(pool);
        Self { pool: Arc::clone(pool), reservation, limit_bytes, has_spilled: false }
    }

    /// Reserves memory for state of this size, and tells whether it may stay there.
    ///
    /// Small state always may. If that fills the pool, larger state goes to disk in its place.
    pub(crate) fn fits(&mut self, size_bytes: usize) -> bool {
        let wanted = COPIES * size_bytes;
        let is_granted = self.reserve(wanted);
        self.limit_bytes.is_none_or(|limit| {
            wanted <= limit / 16 || (is_granted && self.pool.reserved() <= limit - limit / 4)
        })
    }

    /// Tells whether the pool granted all of `wanted`. The last sixteenth of the pool is left to
    /// DataFusion's own operators, which fail without it.
    fn reserve(&mut self, wanted: usize) -> bool {
        let others = self.pool.reserved().saturating_sub(self.reservation.size());
        let free = self.limit_bytes.map(|limit| (limit - limit / 16).saturating_sub(others));
        let granted = free.map_or(wanted, |free| free.min(wanted));
        if self.reservation.try_resize(granted).is_err() {
            self.limit_bytes.get_or_insert(wanted);
            return false;
        }
        granted == wanted
    }

    /// Reserves memory for state that cannot be divided, and so cannot go to disk.
    pub(crate) fn require(&mut self, size_bytes: usize) -> Result<()> {
        let limit_bytes = self.limit_bytes.unwrap_or(usize::MAX);
        self.reserve(size_bytes);
        check_fit("state that has no key", size_bytes, limit_bytes)
    }

    /// Reserves only the memory for working on state that is on disk, and for its `index_bytes`.
    pub(crate) fn for_spilling(&mut self, threads: usize, index_bytes: usize) -> SpillBudget {
        let limit_bytes = self.limit_bytes.unwrap_or(ASSUMED_LIMIT_BYTES);
        if let Some(limit) = self.limit_bytes.filter(|_| !self.has_spilled) {
            let (name, limit) = (self.reservation.consumer().name(), human_readable_size(limit));
            tracing::info!(
                "the state of {name} goes to disk, to keep to the memory limit of {limit}"
            );
            self.has_spilled = true;
        }
        let size_bytes = (limit_bytes / 8).max(256);
        self.reserve(COPIES * size_bytes + index_bytes);
        SpillBudget {
            size_bytes,
            threads: threads.min(size_bytes / LEAST_BYTES).max(1),
            limit_bytes,
        }
    }
}

impl SpillBudget {
    pub(crate) fn thread_bytes(self) -> usize {
        self.size_bytes / self.threads
    }

    /// The size of a block on disk: cheap to read for one key, and well within a thread's budget.
    pub(crate) fn block_bytes(self) -> usize {
        (self.thread_bytes() / 8).clamp(256, 32 << 10)
    }

    /// Fails if a key group has outgrown the limit, which in practice takes a single key that
    /// large.
    pub(crate) fn check_key_group(self, size_bytes: usize) -> Result<()> {
        check_fit("the state of one key", size_bytes, self.limit_bytes)
    }
}

fn check_fit(what: &str, size_bytes: usize, limit_bytes: usize) -> Result<()> {
    if size_bytes <= limit_bytes.max(4 * LEAST_BYTES) {
        return Ok(());
    }
    let [size, limit] = [size_bytes, limit_bytes].map(human_readable_size);
    resources_err!("{what} must fit in memory, but takes {size} of a limit of {limit}")
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::GreedyMemoryPool;

    use super::*;

    #[test]
    fn no_number_of_operators_leaves_nothing_for_a_merge() {
        let ways: [fn(&mut MemoryBudget); 3] = [
            |it| _ = it.for_spilling(2, 0),
            |it| assert!(it.fits(1 << 25)),
            |it| it.require(1 << 28).unwrap(),
        ];
        for reserve in ways {
            let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1 << 30));
            let mut budgets = Vec::from_iter((0..40).map(|_| MemoryBudget::new("state", &pool)));
            budgets.iter_mut().for_each(reserve);
            assert!(!budgets[39].fits(1 << 27));
            MemoryConsumer::new("merge").register(&pool).try_grow(1 << 26).unwrap();
        }
    }
}
