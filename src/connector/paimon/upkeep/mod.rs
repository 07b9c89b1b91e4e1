//! What keeps a table fast and small: compaction, and the removal of snapshots and files.
//!
//! None of it holds a lock that a commit needs, or changes a row. Whoever is overtaken by another
//! committer throws its own work away.

mod background;
mod compact;
mod deletion_vectors;
mod expire;
mod forced;
mod lookup;
mod lookup_files;
mod manifests;
mod orphans;
mod plan;
mod reach;
mod rewrite;
#[cfg(test)]
mod tests;
mod work;

pub(super) use self::background::Upkeep;
use self::compact::Compactor;
pub(super) use self::forced::ForcedCompactions;
pub(crate) use self::orphans::SAFE_AGE_MS;
pub(crate) use self::plan::Effort;
use super::handle::Handle;
use super::log::Ledger;
use super::partitions::{PartitionFilter, PartitionValues};
use super::policy::{self, Retention};
use super::store::Access;
use super::writable::check_writable;
use crate::error::{Error, Result};
use crate::options::Options;

/// What `CALL sys.expire_snapshots` puts in the place of a table's options.
#[derive(Debug, Default)]
pub(crate) struct Expiry {
    pub(crate) retain_max: Option<i64>,
    pub(crate) retain_min: Option<i64>,
    pub(crate) older_than_ms: Option<i64>,
    pub(crate) max_deletes: Option<i64>,
}

/// With no `partitions`, all are compacted.
pub(super) async fn compact(
    handle: &Handle,
    partitions: &[PartitionValues],
    effort: Effort,
) -> Result<()> {
    check_writable(handle.schema(), &Options::default())?;
    let filter = |values| PartitionFilter::new(handle.schema(), values);
    let filters = partitions.iter().map(filter).collect::<Result<Vec<_>>>()?;
    let _lock = handle.lock(Access::Shared).await?;
    let (mut compactor, mut buckets) = (Compactor::new(), Vec::new());
    compactor.ledger.catch_up(handle).await?;
    for bucket in compactor.ledger.buckets() {
        let verdicts = filters.iter().map(|filter| filter.admits(&bucket.partition));
        if filters.is_empty() || verdicts.collect::<Result<Vec<_>>>()?.contains(&true) {
            buckets.push(bucket.clone());
        }
    }
    compactor.compact(handle, buckets, effort).await?;
    compactor.merge_manifests(handle, effort).await
}

/// Gives the number of snapshots that expired.
pub(super) async fn expire_snapshots(handle: &Handle, wish: &Expiry) -> Result<i64> {
    check_removable(handle)?;
    let table = Retention::of(handle.schema());
    let max = wish.retain_max.unwrap_or(table.max.max(wish.retain_min.unwrap_or(0)));
    let retention = Retention {
        min: wish.retain_min.unwrap_or(table.min.min(max)),
        max,
        older_than_ms: wish.older_than_ms.unwrap_or(table.older_than_ms),
        limit: wish.max_deletes.unwrap_or(table.limit),
        ..table
    };
    if retention.min > retention.max {
        return Err(Error::script("retain_min is greater than retain_max"));
    }
    let _lock = handle.lock(Access::Shared).await?;
    expire::expire(handle, &mut Ledger::default(), &retention).await
}

/// Gives the number of files, and their bytes.
pub(super) async fn remove_orphans(
    handle: &Handle,
    older_than_ms: i64,
    is_dry_run: bool,
) -> Result<(u64, u64)> {
    check_removable(handle)?;
    orphans::remove_orphans(handle, older_than_ms, is_dry_run).await
}

/// A table with features that Windrow lacks may need files in ways that it does not know.
fn check_removable(handle: &Handle) -> Result<()> {
    if policy::keeps_changelog_apart(handle.schema()) {
        return Err(Error::unsupported("its changelog is kept longer than its snapshots"));
    }
    check_writable(handle.schema(), &Options::default())
}
