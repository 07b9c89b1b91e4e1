//! Making the next snapshot. Its file is put only if it is absent, so of several committers one
//! wins, and the others look at the table again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use paimon::spec::{
    CommitKind, FileKind, IndexManifest, IndexManifestEntry, ManifestFileMeta, Snapshot,
    TableSchema,
};

use super::ledger::{Ledger, Page};
use super::manifest::{Drafts, Entry, fold};
use super::watermarks::{StoredWatermarks, next_watermark_ms};
use super::writers::{is_windrows, now_ms};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::policy::Visibility;
use crate::connector::paimon::store::{Access, Lock};
use crate::error::{Error, Result};

const SNAPSHOT_VERSION: i32 = 3;

/// How long a committer waits for its turn. The process that has it may be suspended.
const LONGEST_TURN: Duration = Duration::from_secs(60);

/// The longest pause after a lost race, which keeps the losers from meeting again.
const MAX_PAUSE_MS: u64 = 20;

/// What a snapshot does to the one before it.
pub(crate) struct Change<'a> {
    pub(crate) kind: CommitKind,
    pub(crate) user: &'a str,
    pub(crate) number: i64,
    /// The table's watermark, unless it has a higher one already.
    pub(crate) watermark_ms: Option<i64>,
    /// Those of its own writer.
    pub(crate) watermarks: Option<&'a StoredWatermarks>,
    pub(crate) entries: Vec<Arc<Entry>>,
    pub(crate) changelog: Vec<Arc<Entry>>,
    /// Each removes the index of its type in its bucket, and one that is added takes its place.
    pub(crate) indexes: Vec<IndexManifestEntry>,
    /// The partitions whose indexes are dropped first.
    pub(crate) cleared: HashSet<Vec<u8>>,
    /// How many of the newest manifests are merged into one.
    pub(crate) merged_manifests: usize,
}

/// A commit that did not report success.
#[derive(Debug)]
pub(crate) enum Failure {
    NotPublished(Error),
    /// A snapshot may name the files, so they must stay.
    Unknown(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::NotPublished(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::NotPublished(error) | Failure::Unknown(error)) = failure;
        error
    }
}

/// On a local disk Windrow's committers take turns, which spares them lost races.
pub(crate) async fn take_turn(handle: &Handle) -> Result<Lock> {
    let folder = handle.path("schema");
    let turn = handle.store.lock(&folder, Access::Exclusive, || ());
    tokio::time::timeout(LONGEST_TURN, turn).await.unwrap_or_else(|_| Ok(Lock::default()))
}

impl<'a> Change<'a> {
    pub(crate) fn new(kind: CommitKind, user: &'a str, number: i64) -> Self {
        Self {
            kind,
            user,
            number,
            watermark_ms: None,
            watermarks: None,
            entries: Vec::new(),
            changelog: Vec::new(),
            indexes: Vec::new(),
            cleared: HashSet::new(),
            merged_manifests: 0,
        }
    }

    /// Makes the snapshot after that of `ledger`, which moves to it. False if another was first.
    pub(crate) async fn publish(
        &self,
        handle: &Handle,
        ledger: &mut Ledger,
    ) -> Result<bool, Failure> {
        let others = ledger.other_writers(handle).await?;
        others.allow_commit(handle)?;
        let at_risk = if others.share_the_table() { handle.time_at_risk() } else { Duration::ZERO };
        let properties = others.properties();
        // If the snapshot before is replaced after this one is built on it, a commit is lost.
        if let Some(before) = ledger.snapshot().filter(|it| !at_risk.is_zero() && is_windrows(it)) {
            handle.outwait_risk(before).await;
            if !handle.confirm(before).await? {
                return Ok(false);
            }
        }
        let drafts = Drafts::new(handle);
        let (snapshot, manifests, new) = match self.draft(handle, ledger, &drafts, properties).await
        {
            Ok(drafted) => drafted,
            Err(error) => {
                drafts.discard().await;
                let is_overtaken = handle.latest_id().await? != ledger.id();
                return if is_overtaken { Ok(false) } else { Err(error.into()) };
            }
        };
        let json = serde_json::to_vec_pretty(&snapshot).map_err(Error::internal)?;
        let id = snapshot.id();
        let put = async {
            if !handle.store.put_if_absent(&handle.snapshot_path(id), json.into()).await?
                || !self.is_in_history(handle, id).await?
            {
                return Ok(false);
            }
            if !at_risk.is_zero() {
                tokio::time::sleep(at_risk).await;
            }
            handle.confirm(&snapshot).await
        };
        if !put.await.map_err(Failure::Unknown)? {
            drafts.discard().await;
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..MAX_PAUSE_MS))).await;
            return Ok(false);
        }
        ledger.adopt(snapshot, manifests, new);
        handle.store.hint(&handle.path("snapshot/LATEST"), id.to_string().into()).await;
        Ok(true)
    }

    /// The snapshot, all its manifests, and those of them that are new.
    async fn draft(
        &self,
        handle: &Handle,
        ledger: &Ledger,
        drafts: &Drafts<'_>,
        properties: HashMap<String, String>,
    ) -> Result<(Snapshot, Vec<ManifestFileMeta>, Vec<Page>)> {
        let (kept, merged) = ledger.pages().split_at(ledger.pages().len() - self.merged_manifests);
        let mut manifests: Vec<_> = kept.iter().map(|(manifest, _)| manifest.clone()).collect();
        let merged = fold(merged.iter().flat_map(|(_, entries)| entries));
        let changelog = async {
            match self.changelog.is_empty() {
                true => Ok(None),
                false => Ok(Some(drafts.write_list(Vec::new(), &self.changelog).await?.0)),
            }
        };
        // All are awaited, so that none is still being written when the drafts are discarded.
        let (base, delta, changelog, index, latest) = futures::join!(
            drafts.write_list(manifests.clone(), &merged),
            drafts.write_list(Vec::new(), &self.entries),
            changelog,
            self.write_indexes(handle, ledger, drafts),
            handle.refreshed(),
        );
        let (latest, (base, merged_manifest), (delta, manifest)) = (latest?, base?, delta?);
        let changelog: Result<_> = changelog;

        let before = ledger.snapshot();
        let total = before.and_then(Snapshot::total_record_count);
        let total = total.unwrap_or_else(|| net_rows(ledger.files()));
        let watermarks = self.watermarks.map(StoredWatermarks::to_property).transpose()?;
        let shows_all_rows = self.shows_all_rows(&*latest.stored_schema().await?, ledger);
        let (watermark_ms, pending) = next_watermark_ms(before, self.watermark_ms, shows_all_rows);
        let snapshot = Snapshot::builder()
            .version(SNAPSHOT_VERSION)
            .id(ledger.id() + 1)
            .schema_id(latest.schema().id())
            .base_manifest_list(base)
            .delta_manifest_list(delta)
            .changelog_manifest_list(changelog?)
            .index_manifest(index?)
            .commit_user(self.user.to_owned())
            .commit_identifier(self.number)
            .commit_kind(self.kind.clone())
            // Time travel searches by halving, so times must not fall.
            .time_millis(now_ms().max(before.map_or(0, Snapshot::time_millis)))
            .total_record_count(Some(total + net_rows(self.entries.iter())))
            .delta_record_count(Some(net_rows(self.entries.iter())))
            .changelog_record_count(Some(net_rows(self.changelog.iter())).filter(|rows| *rows > 0))
            .watermark(watermark_ms)
            .properties(Some(properties.into_iter().chain(watermarks).chain(pending).collect()))
            .next_row_id(before.and_then(Snapshot::next_row_id))
            .build();
        let new =
            [merged_manifest.map(|it| (it, merged)), manifest.map(|it| (it, self.entries.clone()))];
        let new: Vec<Page> = new.into_iter().flatten().collect();
        manifests.extend(new.iter().map(|(manifest, _)| manifest.clone()));
        Ok((snapshot, manifests, new))
    }

    /// Whether it leaves no file of `ledger`, and adds none, whose rows wait for a compaction.
    fn shows_all_rows(&self, table: &TableSchema, ledger: &Ledger) -> bool {
        let visibility = Visibility::of(table);
        let unshown =
            ledger.files().chain(&self.entries).filter(|it| !visibility.shows(it.file.level));
        visibility == Visibility::AtOnce || net_rows(unshown) == 0
    }

    /// Gives the name of the snapshot's index manifest.
    async fn write_indexes(
        &self,
        handle: &Handle,
        ledger: &Ledger,
        drafts: &Drafts<'_>,
    ) -> Result<Option<String>> {
        let before = ledger.snapshot().and_then(Snapshot::index_manifest);
        if self.indexes.is_empty() && self.cleared.is_empty() {
            return Ok(before.map(str::to_owned));
        }
        let mut indexes = match before {
            Some(name) => {
                IndexManifest::read(handle.store.files(), &handle.manifest_path(name)).await?
            }
            None => Vec::new(),
        };
        let place = |it: &IndexManifestEntry| {
            (it.partition.clone(), it.bucket, it.index_file.index_type.clone())
        };
        let replaced: HashSet<_> = self.indexes.iter().map(place).collect();
        indexes
            .retain(|it| !self.cleared.contains(&it.partition) && !replaced.contains(&place(it)));
        indexes.extend(self.indexes.iter().filter(|it| it.kind == FileKind::Add).cloned());
        if indexes.is_empty() {
            return Ok(None);
        }
        let (name, path) = drafts.reserve("index-manifest");
        IndexManifest::write(handle.store.files(), &path, &indexes).await?;
        Ok(Some(name))
    }

    /// An id is also free once its snapshot has expired. A committer that was held up for that long
    /// has put a snapshot on which no later one builds, and takes it back here.
    async fn is_in_history(&self, handle: &Handle, id: i64) -> Result<bool> {
        if handle.has_snapshot(id - 1).await?
            || handle.table.snapshot_manager().list_all_ids().await?.last() == Some(&id)
        {
            return Ok(true);
        }
        let unknown =
            || Error::io(format!("cannot tell whether snapshot {id} counts: it has expired"));
        let is_built_on = match handle.snapshot(id + 1).await? {
            Some(next) => {
                let ours =
                    self.entries.iter().find(|entry| entry.is_added()).ok_or_else(unknown)?;
                handle.builds_on(&next, &ours.file.file_name).await?
            }
            None if handle.has_snapshot(id).await? => false,
            None => return Err(unknown()),
        };
        if !is_built_on {
            handle.store.delete(vec![handle.snapshot_path(id)]).await?;
        }
        Ok(is_built_on)
    }
}

fn net_rows<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>) -> i64 {
    entries.map(|entry| entry.file.row_count * if entry.is_added() { 1 } else { -1 }).sum()
}
