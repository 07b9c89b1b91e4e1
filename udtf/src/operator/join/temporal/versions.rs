//! The versions of one key.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::state::RowAddress;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) time_ms: i64,
    /// Its watermark on arrival.
    pub(super) arrival_ms: i64,
    pub(super) number: i64,
    pub(super) is_delete: bool,
    #[serde(skip)]
    pub(super) address: RowAddress,
}

/// A left row came after its version had been let go.
pub(super) struct TooLate;

#[derive(Default)]
pub(super) struct Versions {
    /// By time, and then by arrival.
    pub(super) all: SmallVec<[Version; 1]>,
    /// The processing time at which the key last had a row of either side, for TTL.
    pub(super) last_row_ms: i64,
}

impl Versions {
    pub(super) fn insert(&mut self, version: Version) {
        let order = |it: &Version| (it.time_ms, it.number);
        self.all.insert(self.all.partition_point(|it| order(it) < order(&version)), version);
    }

    /// The position of the version that a row at `time_ms` sees.
    fn in_force_at(&self, time_ms: i64) -> Option<usize> {
        let begun = &self.all[..self.all.partition_point(|it| it.time_ms <= time_ms)];
        begun.iter().rposition(|it| it.arrival_ms <= time_ms)
    }

    /// The position of the oldest version that is still wanted at this watermark, if the watermark
    /// has passed any.
    fn oldest_wanted(&self, watermark_ms: i64) -> Option<usize> {
        self.in_force_at(watermark_ms.checked_sub(1)?)
    }

    /// The row for `time_ms`, as if the versions had been let go up to `watermark_ms`.
    pub(super) fn find(
        &self,
        time_ms: i64,
        watermark_ms: i64,
    ) -> Result<Option<RowAddress>, TooLate> {
        let found = self.in_force_at(time_ms);
        if time_ms < watermark_ms && found < self.oldest_wanted(watermark_ms) {
            return Err(TooLate);
        }
        Ok(found.map(|at| self.all[at]).filter(|it| !it.is_delete).map(|it| it.address))
    }

    /// Lets go of the versions that are no longer wanted, and tells how many those were.
    pub(super) fn let_go(&mut self, watermark_ms: i64) -> usize {
        self.all.drain(..self.oldest_wanted(watermark_ms).unwrap_or(0)).count()
    }
}
