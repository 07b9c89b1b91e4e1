//! Expiring snapshots, with the files that only they need.
//!
//! The snapshots go first, from the oldest up. So a crash leaves every snapshot that remains whole,
//! and at worst some orphans.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use paimon::spec::Snapshot;

use super::reach::{Data, Reach};
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::index_file::bucket_of_index;
use crate::connector::paimon::log::{Entry, Ledger};
use crate::connector::paimon::policy::Retention;
use crate::connector::paimon::store::FILES_AT_ONCE;
use crate::error::Result;

/// The most snapshots that are looked at together.
const BATCH: i64 = 256;

/// Gives the number that expired. `ledger` is brought up to date.
pub(super) async fn expire(
    handle: &Handle,
    ledger: &mut Ledger,
    retention: &Retention,
) -> Result<i64> {
    let mut expired = 0;
    loop {
        ledger.catch_up(handle).await?;
        let earliest = handle.hinted_earliest_id().await?;
        let most = BATCH.min(retention.limit - expired);
        let snapshots = due(
            handle,
            earliest..=(earliest + most).min(ledger.id() - retention.min + 1),
            ledger.id(),
            retention,
        )
        .await?;
        let Some((kept, old)) = snapshots.split_last().filter(|(_, old)| !old.is_empty()) else {
            return Ok(expired);
        };
        let garbage = garbage(handle, old, kept, ledger).await;
        // If it is gone, someone else is at the same work.
        let Some(garbage) = handle.unless_expired(earliest, garbage).await? else {
            return Ok(expired);
        };
        for snapshot in old {
            handle.store.delete(vec![handle.snapshot_path(snapshot.id())]).await?;
        }
        handle.store.sync(&handle.path("snapshot")).await?;
        handle.hint_earliest(kept.id()).await;
        handle.store.delete(garbage).await?;
        expired += old.len() as i64;
        if (old.len() as i64) < BATCH {
            return Ok(expired);
        }
    }
}

/// The first of `ids` that may expire, and after them the first that stays.
async fn due(
    handle: &Handle,
    ids: std::ops::RangeInclusive<i64>,
    latest: i64,
    retention: &Retention,
) -> Result<Vec<Snapshot>> {
    let (first, mut snapshots) = (*ids.start(), Vec::new());
    for id in ids {
        let Some(snapshot) = handle.snapshot(id).await? else { return Ok(Vec::new()) };
        // The one before it was the latest until then, and a reader may have just begun on it.
        let is_old = (snapshot.time_millis() as i64) < retention.older_than_ms;
        if id > first && !is_old && latest - id + 1 < retention.max {
            break;
        }
        snapshots.push(snapshot);
    }
    if snapshots.len() > 1 {
        let consumers = handle.live_consumers(retention).await?;
        let needed = consumers.iter().map(|consumer| consumer.next_snapshot).min();
        snapshots.retain(|snapshot| needed.is_none_or(|needed| snapshot.id() <= needed));
    }
    Ok(snapshots)
}

/// The paths of the files that `old` snapshots need, and neither `kept` nor any later one.
async fn garbage(
    handle: &Handle,
    old: &[Snapshot],
    kept: &Snapshot,
    live: &Ledger,
) -> Result<Vec<String>> {
    let mut gone = Reach::default();
    let mut files = removed_by(handle, old[1..].iter().chain([kept])).await?;
    for snapshot in old {
        gone.add(handle, snapshot, Data::None).await?;
        if let Some(changelog) = snapshot.changelog_manifest_list() {
            files.extend(handle.entries_of(changelog).await?);
        }
    }

    let mut needed = Reach::default();
    needed.add(handle, kept, Data::None).await?;
    live.files().for_each(|entry| needed.add_file(entry));
    for holder in holders(handle, old[0].id(), kept.id()).await? {
        needed.add_tagged(handle, &holder, Data::None).await?;
        Ledger::at(handle, holder).await?.files().for_each(|entry| needed.add_file(entry));
    }
    let needed = needed.into_names();

    let mut paths = Vec::new();
    let mut folders: HashMap<&Bucket, String> = HashMap::new();
    for entry in files.iter().filter(|entry| !needed.contains(&entry.file.file_name)) {
        if !folders.contains_key(&entry.bucket) {
            folders.insert(&entry.bucket, handle.folder_of(&entry.bucket).await?);
        }
        paths.extend(entry.file.collect_files(&folders[&entry.bucket]));
    }
    for index in gone.indexes.iter().filter(|it| !needed.contains(&it.index_file.file_name)) {
        paths.push(handle.index_path(&bucket_of_index(index), &index.index_file).await?);
    }
    for (folder, names) in [("manifest", gone.manifests), ("statistics", gone.statistics)] {
        paths
            .extend(names.difference(&needed).map(|name| handle.path(&format!("{folder}/{name}"))));
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// The files that `snapshots` remove for good, and do not only move to another level.
async fn removed_by<'a>(
    handle: &Handle,
    snapshots: impl Iterator<Item = &'a Snapshot>,
) -> Result<Vec<Arc<Entry>>> {
    let lists: Vec<_> = snapshots.map(|it| it.delta_manifest_list().to_owned()).collect();
    let read = |list: String| async move { handle.entries_of(&list).await };
    let mut deltas = stream::iter(lists).map(read).buffered(FILES_AT_ONCE);
    let mut removed = HashMap::new();
    while let Some(entries) = deltas.try_next().await? {
        let (added, gone): (Vec<_>, Vec<_>) = entries.into_iter().partition(|it| it.is_added());
        removed.extend(gone.into_iter().map(|entry| (entry.file.file_name.clone(), entry)));
        added.iter().for_each(|entry| drop(removed.remove(&entry.file.file_name)));
    }
    Ok(removed.into_values().collect())
}

/// The tags and branches that may need a file of the snapshots from `first` until `end`.
async fn holders(handle: &Handle, first: i64, end: i64) -> Result<Vec<Snapshot>> {
    let mut holders = handle.tags().await?;
    holders.retain(|tag| tag.id() < end);
    // A file that an older tag has, and that lasted until `first`, is in the tags between as well.
    holders.drain(..holders.partition_point(|tag| tag.id() < first).saturating_sub(1));
    for branch in handle.branches().await? {
        holders.extend(branch.tags().await?);
        holders.extend(branch.snapshot(branch.earliest_id().await?).await?);
    }
    Ok(holders)
}
