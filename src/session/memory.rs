//! The memory that a session's jobs share, and the folder for state beyond it.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use datafusion::common::resources_err;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::error::{Error, Result};

/// A process may take half as much again as its limit.
const DEFAULT_PERCENT: u64 = 50;

/// What a sort or a join may take, however low the limit. They cannot work in less.
const LEAST_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Memory {
    pub(super) limit_bytes: Option<u64>,
    /// By default the system's temporary folder.
    pub(super) folders: Vec<PathBuf>,
}

impl Memory {
    pub(super) fn runtime(&self) -> Result<Arc<RuntimeEnv>> {
        static DEFAULT_BYTES: LazyLock<u64> = LazyLock::new(default_limit_bytes);

        let limit_bytes = self.limit_bytes.unwrap_or_else(|| *DEFAULT_BYTES);
        let limit_bytes = limit_bytes.try_into().unwrap_or(usize::MAX);
        let pool = Pool { limit_bytes, pool: GreedyMemoryPool::new(limit_bytes.max(LEAST_BYTES)) };
        let mode = match self.folders.is_empty() {
            true => DiskManagerMode::OsTmpDirectory,
            false => DiskManagerMode::Directories(self.folders.clone()),
        };
        let disks = DiskManagerBuilder::default().with_max_temp_directory_size(u64::MAX);
        RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool))
            .with_disk_manager_builder(disks.with_mode(mode))
            .build_arc()
            .map_err(|error| Error::from(error).context("cannot use the temporary folder"))
    }
}

/// A share of the container's memory, or of the machine's. No limit if neither is known.
fn default_limit_bytes() -> u64 {
    let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let total_bytes = System::new_with_specifics(wanted).map_or(0, |system| {
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
    });
    if total_bytes == 0 { u64::MAX } else { total_bytes / 100 * DEFAULT_PERCENT }
}

/// State keeps to the limit that this states. Other operators take what it grants.
#[derive(Debug)]
struct Pool {
    limit_bytes: usize,
    pool: GreedyMemoryPool,
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.shrink(reservation, bytes);
    }

    fn try_grow(
        &self,
        reservation: &MemoryReservation,
        bytes: usize,
    ) -> datafusion::common::Result<()> {
        // DataFusion's GROUP BY holds half as much again as it reserves when it sorts its groups to
        // spill them, which a refusal makes it do.
        let (name, size_bytes) = (reservation.consumer().name(), reservation.size() + bytes);
        if name.starts_with("GroupedHashAggregate")
            && size_bytes > LEAST_BYTES.max(self.limit_bytes / 2)
        {
            return resources_err!("{name} needs more than its share of the memory limit");
        }
        self.pool.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}
