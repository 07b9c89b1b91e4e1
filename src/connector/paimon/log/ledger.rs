//! The data files of a snapshot, kept in memory and brought up to date by what changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use paimon::spec::{ManifestFileMeta, Snapshot};

use super::manifest::{Entry, fold};
use super::writers::OtherWriters;
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::error::Result;

/// A manifest with its entries.
pub(super) type Page = (ManifestFileMeta, Vec<Arc<Entry>>);

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    snapshot: Option<Snapshot>,
    pages: Vec<Page>,
    /// The live files, in the order in which they were added.
    files: BTreeMap<Bucket, Vec<Arc<Entry>>>,
    /// It may be behind `snapshot`, since only committers need it.
    writers: OtherWriters,
}

impl Ledger {
    pub(crate) async fn at(handle: &Handle, snapshot: Snapshot) -> Result<Self> {
        let mut ledger = Self::default();
        ledger.move_to(handle, snapshot).await?;
        Ok(ledger)
    }

    /// Moves to the table's latest snapshot.
    pub(crate) async fn catch_up(&mut self, handle: &Handle) -> Result<()> {
        while let Some(latest) = handle.latest().await? {
            let id = latest.id();
            if self.snapshot.as_ref() == Some(&latest)
                || handle.unless_expired(id, self.move_to(handle, latest).await).await?.is_some()
            {
                return Ok(());
            }
        }
        *self = Self::default();
        Ok(())
    }

    /// Reads only the manifests that it does not have. After an error it is as it was.
    pub(crate) async fn move_to(&mut self, handle: &Handle, snapshot: Snapshot) -> Result<()> {
        let manifests = handle.manifests_of(&snapshot).await?;
        let known: HashSet<_> = self.manifests().map(ManifestFileMeta::file_name).collect();
        let mut new = manifests.clone();
        new.retain(|manifest| !known.contains(manifest.file_name()));
        let entries = handle.read_manifests(&new).await?;
        self.adopt(snapshot, manifests, new.into_iter().zip(entries).collect());
        Ok(())
    }

    /// Moves to a snapshot of `manifests`, of which those that it does not have are `new`.
    pub(super) fn adopt(
        &mut self,
        snapshot: Snapshot,
        manifests: Vec<ManifestFileMeta>,
        new: Vec<Page>,
    ) {
        let names = manifests.iter().map(ManifestFileMeta::file_name);
        let applied = self.pages.len();
        let is_extension = self.manifests().map(|it| it.file_name()).eq(names.take(applied));
        let mut pages: HashMap<_, _> = self
            .pages
            .drain(..)
            .chain(new)
            .map(|page| (page.0.file_name().to_owned(), page))
            .collect();
        self.pages = manifests.iter().filter_map(|it| pages.remove(it.file_name())).collect();
        if !is_extension {
            self.files.clear();
        }
        let mut changes: BTreeMap<&Bucket, Vec<_>> = BTreeMap::new();
        let unapplied = &self.pages[if is_extension { applied } else { 0 }..];
        for entry in unapplied.iter().flat_map(|(_, entries)| entries) {
            changes.entry(&entry.bucket).or_default().push(entry);
        }
        for (bucket, changes) in changes {
            let before = self.files.remove(bucket).unwrap_or_default();
            let mut live = fold(before.iter().chain(changes));
            live.retain(|entry| entry.is_added());
            self.files.extend((!live.is_empty()).then(|| (bucket.clone(), live)));
        }
        self.snapshot = Some(snapshot);
    }

    /// The other engines that have committed up to its snapshot.
    pub(crate) async fn other_writers(&mut self, handle: &Handle) -> Result<&OtherWriters> {
        if let Some(snapshot) = &self.snapshot {
            self.writers.catch_up(handle, snapshot).await?;
        }
        Ok(&self.writers)
    }

    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref()
    }

    /// Zero before the first snapshot.
    pub(crate) fn id(&self) -> i64 {
        self.snapshot.as_ref().map_or(0, Snapshot::id)
    }

    pub(crate) fn manifests(&self) -> impl ExactSizeIterator<Item = &ManifestFileMeta> {
        self.pages.iter().map(|(manifest, _)| manifest)
    }

    pub(super) fn pages(&self) -> &[Page] {
        &self.pages
    }

    pub(crate) fn buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.files.keys()
    }

    pub(crate) fn files_in(&self, bucket: &Bucket) -> &[Arc<Entry>] {
        self.files.get(bucket).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn files_in_partition(&self, partition: &[u8]) -> impl Iterator<Item = &Arc<Entry>> {
        let bucket = |number| Bucket { partition: partition.to_vec(), number };
        self.files.range(bucket(i32::MIN)..=bucket(i32::MAX)).flat_map(|(_, files)| files)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.files.values().flatten()
    }
}
