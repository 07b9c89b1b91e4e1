//! The compactions that a writer does before it goes on, because its rows do not show without them.
//!
//! ```text
//! APPEND     new files at level 0
//! COMPACT    the same rows at a level that shows, with their changelog and deletion vectors
//! ```
//!
//! What is left to do is told by the table's levels alone. After a crash between the two snapshots,
//! the next run finds the files that do not show yet. So each change is in the changelog once.

use std::collections::BTreeSet;
use std::time::Duration;

use paimon::CommitMessage;

use super::compact::Compactor;
use super::plan::Effort;
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::policy::{self, Visibility};
use crate::connector::paimon::store::Access;
use crate::connector::{ONLY_COMMIT, SinkMemory};
use crate::error::Result;

pub(crate) struct ForcedCompactions {
    compactor: Compactor,
    /// The time between two commits.
    pub(crate) interval: Duration,
    /// The buckets that the next full compaction takes.
    since_full: BTreeSet<Bucket>,
    /// Whether it has looked for the rows that earlier runs left unshown.
    has_looked: bool,
}

impl ForcedCompactions {
    pub(crate) fn new() -> Self {
        Self {
            compactor: Compactor::for_commits(),
            interval: Duration::ZERO,
            since_full: BTreeSet::new(),
            has_looked: false,
        }
    }

    pub(crate) fn keep_within(&mut self, memory: SinkMemory) {
        self.compactor.keep_within(memory);
    }

    /// Moves the files of an overwrite to a level that shows, before they are committed. The old rows
    /// then go in the same snapshot in which the new ones come. After an error, `messages` name the
    /// files that are left.
    pub(crate) async fn raise(
        &self,
        handle: &Handle,
        messages: &mut [CommitMessage],
    ) -> Result<()> {
        if Visibility::of(handle.schema()) != Visibility::AtOnce {
            for message in messages {
                self.compactor.compact_uncommitted(handle, message).await?;
            }
        }
        Ok(())
    }

    /// Does what is due after the commit `number`, which has rows of the `written` buckets. Gives
    /// those of them that it leaves to the upkeep.
    pub(crate) async fn follow(
        &mut self,
        handle: &Handle,
        number: i64,
        mut written: Vec<Bucket>,
    ) -> Result<Vec<Bucket>> {
        let table = handle.schema();
        let visibility = Visibility::of(table);
        if policy::is_write_only(table) {
            return Ok(written);
        }
        // A commit that had to be written again may have gone to other buckets.
        if visibility != Visibility::AtOnce && (!written.is_empty() || !self.has_looked) {
            (written, self.has_looked) = (self.compactor.unshown(handle).await?, true);
        }
        if let Some(period) = policy::commits_per_full_compaction(table, self.interval) {
            self.since_full.extend(written.iter().cloned());
            if number % period == 0 || number == ONLY_COMMIT as i64 {
                return self.compact_fully(handle).await.map(|()| Vec::new());
            }
        }
        if visibility == Visibility::AboveLevel0 {
            self.compact(handle, std::mem::take(&mut written), Effort::Needed).await?;
        }
        Ok(written)
    }

    /// Whether rows wait for a full compaction, without which they do not show.
    pub(crate) fn has_unshown_rows(&self, handle: &Handle) -> bool {
        !self.since_full.is_empty() && matches!(Visibility::of(handle.schema()), Visibility::At(_))
    }

    /// Leaves no row to a later full compaction, because the job ends or stops.
    pub(crate) async fn finish(&mut self, handle: &Handle) -> Result<()> {
        match Visibility::of(handle.schema()) {
            Visibility::At(_) => self.compact_fully(handle).await,
            _ => Ok(()),
        }
    }

    async fn compact_fully(&mut self, handle: &Handle) -> Result<()> {
        let buckets = Vec::from_iter(std::mem::take(&mut self.since_full));
        self.compact(handle, buckets, Effort::AllLevels).await
    }

    /// Buckets that another engine's streaming writer compacts are left to it.
    async fn compact(
        &mut self,
        handle: &Handle,
        buckets: Vec<Bucket>,
        effort: Effort,
    ) -> Result<()> {
        if buckets.is_empty() {
            return Ok(());
        }
        let _lock = handle.lock(Access::Shared).await?;
        let Err(error) = self.compactor.run(handle, buckets, effort).await else { return Ok(()) };
        if Visibility::of(handle.schema()) == Visibility::AtOnce {
            tracing::warn!("cannot compact `{}`: {error}", handle.name());
            return Ok(());
        }
        Err(error.context("the rows are committed, but not compacted").with_help(
            "they show once the table is compacted, by its next writer or by CALL sys.compact",
        ))
    }
}
