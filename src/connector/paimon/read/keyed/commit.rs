//! The files of each bucket before and after a snapshot.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use paimon::spec::{CommitKind, Snapshot};

use super::bucket::BucketCommit;
use super::files::{Deletions, MaskedFile};
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::log::{Entry, Ledger};
use crate::error::Result;

/// The table's files at one snapshot. Moving on to the next reads only what is new.
#[derive(Debug, Default)]
pub(super) struct TableFiles {
    ledger: Ledger,
    /// The deletion vectors, and the index manifest that lists them.
    deletions: (Option<String>, Arc<Deletions>),
}

impl TableFiles {
    /// The files of each bucket at `snapshot`.
    pub(super) async fn at(
        &mut self,
        handle: &Handle,
        snapshot: &Snapshot,
    ) -> Result<Vec<Vec<MaskedFile>>> {
        let deletions = self.deletions_at(handle, snapshot).await?;
        self.ledger.move_to(handle, snapshot.clone()).await?;
        let files = |bucket| self.ledger.files_in(bucket).iter().map(|it| deletions.mask(it));
        let buckets = self.ledger.buckets().filter(|bucket| is_visible(bucket));
        Ok(buckets.map(|bucket| files(bucket).collect()).collect())
    }

    /// The buckets that `snapshot` has changed. `delta` has its entries, and `previous` is the
    /// snapshot before it, unless that has expired.
    pub(super) async fn commits(
        &mut self,
        handle: &Handle,
        (previous, snapshot): (Option<&Snapshot>, &Snapshot),
        delta: &[Arc<Entry>],
    ) -> Result<BTreeMap<Bucket, BucketCommit>> {
        let old = self.deletions_at(handle, previous.unwrap_or(snapshot)).await?;
        let new = self.deletions_at(handle, snapshot).await?;
        self.ledger.move_to(handle, snapshot.clone()).await?;
        // A compaction masks only the keys of the files that it removes.
        let masks_anew = *snapshot.commit_kind() != CommitKind::COMPACT && !Arc::ptr_eq(&old, &new);
        let mut entries: BTreeMap<_, Vec<_>> = BTreeMap::new();
        entries.extend(new.buckets().filter(|_| masks_anew).map(|bucket| (bucket, Vec::new())));
        delta.iter().for_each(|entry| entries.entry(&entry.bucket).or_default().push(entry));

        let mut commits = BTreeMap::new();
        for (bucket, entries) in entries.into_iter().filter(|(bucket, _)| is_visible(bucket)) {
            let (added, removed): (Vec<_>, Vec<_>) = entries.iter().partition(|it| it.is_added());
            let added: HashSet<_> = added.iter().map(|it: &&Arc<Entry>| it.identity()).collect();
            let before = Vec::from_iter(removed.iter().map(|entry| old.mask(entry)));
            let mut commit = BucketCommit {
                only_adds: before.is_empty(),
                touched: before.clone(),
                before,
                after: Vec::new(),
            };
            for entry in self.ledger.files_in(bucket) {
                commit.after.push(new.mask(entry));
                if added.contains(&entry.identity()) {
                    commit.touched.push(new.mask(entry));
                    continue;
                }
                commit.before.push(old.mask(entry));
                if masks_anew && !new.agree_with(&old, entry) {
                    commit.touched.push(old.mask(entry));
                    commit.only_adds = false;
                }
            }
            commits.extend((!commit.touched.is_empty()).then(|| (bucket.clone(), commit)));
        }
        Ok(commits)
    }

    async fn deletions_at(&mut self, handle: &Handle, at: &Snapshot) -> Result<Arc<Deletions>> {
        if self.deletions.0.as_deref() != at.index_manifest() {
            let deletions = Arc::new(Deletions::of(handle, at).await?);
            self.deletions = (at.index_manifest().map(str::to_owned), deletions);
        }
        Ok(self.deletions.1.clone())
    }
}

/// Rows whose bucket is postponed are in the table only once a compaction has given them one.
fn is_visible(bucket: &Bucket) -> bool {
    bucket.number >= 0
}
