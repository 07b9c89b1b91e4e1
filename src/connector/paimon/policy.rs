//! What a table's options say about its upkeep, with the defaults filled in.

use std::time::Duration;

use paimon::spec::TableSchema;

use super::options::{self, is_on, parse_size};
use crate::options::duration_ms;

/// Paimon's default is 5. With so few runs, a table of small commits is rewritten far more often.
const DEFAULT_TRIGGER: usize = 8;

/// Paimon's default, from which the number of levels follows.
const JAVAS_TRIGGER: usize = 5;

/// The levels at which a table's rows show: to those who read its changelog, and with deletion
/// vectors or `first-row` to any query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visibility {
    AtOnce,
    /// After a lookup compaction.
    AboveLevel0,
    /// After a full compaction, at this level.
    At(i32),
}

impl Visibility {
    pub(super) fn of(schema: &TableSchema) -> Self {
        if options::is(schema, "changelog-producer", "full-compaction") {
            Self::At(top_level(schema))
        } else if options::looks_up(schema) {
            Self::AboveLevel0
        } else {
            Self::AtOnce
        }
    }

    pub(super) fn shows(self, level: i32) -> bool {
        match self {
            Self::AtOnce => true,
            Self::AboveLevel0 => level > 0,
            Self::At(top) => level == top,
        }
    }
}

/// Every how many commits a writer compacts all levels, if it commits once in an `interval`.
pub(super) fn commits_per_full_compaction(schema: &TableSchema, interval: Duration) -> Option<i64> {
    let wanted_ms = options::effective(schema, "changelog-producer.compaction-interval");
    let by_time = wanted_ms.and_then(duration_ms).map(|ms| ms / interval.as_millis().max(1) as i64);
    let stated = count(schema, "full-compaction.delta-commits").map(|it| it as i64).or(by_time);
    let implied = matches!(Visibility::of(schema), Visibility::At(_)).then_some(1);
    stated.or(implied).map(|it| it.max(1)).filter(|_| !schema.primary_keys().is_empty())
}

/// When files are compacted, and into what.
#[derive(Debug, Clone)]
pub(crate) struct Compaction {
    /// A bucket with this many sorted runs is compacted.
    pub(super) trigger: usize,
    /// A writer waits for the compaction of a bucket that has more.
    pub(super) stop_trigger: usize,
    pub(super) top_level: i32,
    pub(super) visibility: Visibility,
    pub(super) size_ratio_percent: u64,
    pub(super) max_amplification_percent: u64,
    /// The fewest small files that are worth merging.
    pub(super) min_files: usize,
    pub(super) target_bytes: u64,
    /// A snapshot with this many manifests has some merged.
    pub(super) min_manifests: usize,
}

impl Compaction {
    pub(super) fn of(schema: &TableSchema) -> Self {
        let count = |key| count(schema, key);
        let trigger = count("num-sorted-run.compaction-trigger").unwrap_or(DEFAULT_TRIGGER).max(2);
        let default_target = if schema.primary_keys().is_empty() { 256 << 20 } else { 128 << 20 };
        let target = schema.options().get("target-file-size").and_then(|text| parse_size(text));
        Self {
            trigger,
            stop_trigger: count("num-sorted-run.stop-trigger").unwrap_or(trigger + 3).max(trigger),
            top_level: top_level(schema),
            visibility: Visibility::of(schema),
            size_ratio_percent: count("compaction.size-ratio").unwrap_or(1) as u64,
            max_amplification_percent: count("compaction.max-size-amplification-percent")
                .unwrap_or(200) as u64,
            min_files: count("compaction.min.file-num").unwrap_or(5).max(2),
            target_bytes: target.unwrap_or(default_target) as u64,
            min_manifests: count("manifest.merge-min-count").unwrap_or(30).max(2),
        }
    }
}

/// The level of a bucket's oldest rows. It must be Java's, whose `table$ro` reads only that level.
pub(super) fn top_level(schema: &TableSchema) -> i32 {
    let trigger = count(schema, "num-sorted-run.compaction-trigger").unwrap_or(JAVAS_TRIGGER);
    count(schema, "num-levels").map_or(trigger, |levels| levels - 1).max(1) as i32
}

/// Which snapshots are kept.
#[derive(Debug, Clone)]
pub(crate) struct Retention {
    pub(super) min: i64,
    pub(super) max: i64,
    /// A snapshot may go if it was replaced before this time.
    pub(super) older_than_ms: i64,
    /// The most that go at once.
    pub(super) limit: i64,
    /// How long a consumer lasts without news.
    pub(super) consumer_ms: Option<i64>,
}

impl Retention {
    pub(super) const DEFAULT_MIN: usize = 10;

    pub(super) fn of(schema: &TableSchema) -> Self {
        let count = |key| count(schema, key).map(|count| count as i64);
        let duration = |key| schema.options().get(key).and_then(|text| duration_ms(text));
        let retained_ms = duration("snapshot.time-retained").unwrap_or(3_600_000);
        let max = count("snapshot.num-retained.max").unwrap_or(i64::MAX);
        Self {
            min: count("snapshot.num-retained.min").unwrap_or(Self::DEFAULT_MIN as i64).min(max),
            max,
            older_than_ms: chrono::Utc::now().timestamp_millis().saturating_sub(retained_ms),
            limit: count("snapshot.expire.limit").unwrap_or(i64::MAX),
            consumer_ms: duration("consumer.expiration-time"),
        }
    }
}

/// Whether writers leave the upkeep to someone else.
pub(super) fn is_write_only(schema: &TableSchema) -> bool {
    is_on(schema, "write-only") || is_on(schema, "write.compaction-skip")
}

/// Whether changelog files outlive their snapshots, which only other engines keep track of.
pub(super) fn keeps_changelog_apart(schema: &TableSchema) -> bool {
    schema.options().keys().any(|key| key.starts_with("changelog.") && key.contains("retained"))
}

pub(super) fn count(schema: &TableSchema, key: &str) -> Option<usize> {
    let count: i32 = schema.options().get(key)?.trim().parse().ok()?;
    usize::try_from(count).ok().filter(|count| *count > 0)
}
