//! Merging manifests, so that a reader needs few.

use paimon::spec::CommitKind;

use super::compact::Compactor;
use super::plan::Effort;
use crate::connector::ONLY_COMMIT;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::log::{Change, take_turn};
use crate::connector::paimon::policy::Compaction;
use crate::error::{Error, Result};

impl Compactor {
    /// Merges the newest manifests, if there are many. An older one joins them unless it is more
    /// than twice their size, so a large table's entries are seldom rewritten.
    pub(super) async fn merge_manifests(&mut self, handle: &Handle, effort: Effort) -> Result<()> {
        let least = match effort {
            Effort::Needed | Effort::AllLevels => Compaction::of(handle.schema()).min_manifests,
            Effort::Full => 2,
        };
        let mut turn = None;
        loop {
            self.ledger.catch_up(handle).await?;
            if self.ledger.manifests().len() < least {
                return Ok(());
            }
            if turn.is_none() {
                turn = Some(take_turn(handle).await?);
                continue;
            }
            let sizes =
                self.ledger.manifests().map(|it| it.num_added_files() + it.num_deleted_files());
            let sizes: Vec<_> = sizes.collect();
            let is_large = |at: &usize| sizes[*at] > 2 * sizes[at + 1..].iter().sum::<i64>();
            let kept = (0..least - 2).take_while(is_large).count();
            let mut change = Change::new(CommitKind::COMPACT, &self.user, ONLY_COMMIT as i64);
            change.merged_manifests = sizes.len() - kept;
            if change.publish(handle, &mut self.ledger).await.map_err(Error::from)? {
                return Ok(());
            }
        }
    }
}
