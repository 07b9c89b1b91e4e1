//! Following the commits of other writers, which may make a writer's own files stale.

use std::collections::HashSet;

use paimon::CommitMessage;
use paimon::spec::CommitKind;

use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::options;
use crate::error::Result;

/// What other writers have done to a table with a primary key since some snapshot.
#[derive(Debug, Default)]
pub(super) struct Others {
    /// The last snapshot that is accounted for.
    seen: i64,
    /// Where they have added or removed rows.
    partitions: HashSet<Vec<u8>>,
    /// Whether they may have done so anywhere.
    pub(super) is_unknown: bool,
}

impl Others {
    pub(super) fn since(snapshot: i64) -> Self {
        Self { seen: snapshot, ..Self::default() }
    }

    /// Accounts for the snapshots up to `latest` that are not `user`'s.
    pub(super) async fn read_on(&mut self, handle: &Handle, user: &str, latest: i64) -> Result<()> {
        while handle.is_keyed() && !self.is_unknown && self.seen < latest {
            self.seen += 1;
            let Some(snapshot) = handle.snapshot(self.seen).await? else {
                self.is_unknown = true;
                break;
            };
            if matches!(snapshot.commit_kind(), CommitKind::APPEND | CommitKind::OVERWRITE)
                && snapshot.commit_user() != user
            {
                let entries = handle.entries_of(snapshot.delta_manifest_list()).await;
                let entries = handle.unless_expired(self.seen, entries).await?;
                self.is_unknown = entries.is_none();
                self.partitions
                    .extend(entries.iter().flatten().map(|it| it.bucket.partition.clone()));
            }
        }
        Ok(())
    }

    pub(super) fn have_written(&self) -> bool {
        self.is_unknown || !self.partitions.is_empty()
    }

    /// Whether `messages` may put a key in another dynamic bucket than they did.
    pub(super) fn meet(&self, handle: &Handle, messages: &[CommitMessage]) -> bool {
        let is_shared =
            |message: &CommitMessage| match options::moves_between_partitions(handle.schema()) {
                true => !self.partitions.is_empty(),
                false => self.partitions.contains(&message.partition),
            };
        self.is_unknown
            || (options::has_dynamic_buckets(handle.schema()) && messages.iter().any(is_shared))
    }
}
