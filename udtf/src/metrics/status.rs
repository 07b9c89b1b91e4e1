//! Where each partition of a job stands, for those who watch it.

use std::collections::BTreeMap;

use super::disorder::Disorder;
use crate::time::{TableClock, Watermark};

/// A table that a job reads. Its times are readings of the session's clock, as window bounds are,
/// in milliseconds since 1970.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TableStatus {
    /// What the query calls it.
    pub name: String,
    /// The delay of its watermark, if that is a constant.
    pub delay_ms: Option<i64>,
    /// How far out of order its rows have come, if the job takes event time from it.
    pub disorder: Option<Disorder>,
    /// Its partitions, in the order in which they were found. A file in a watched folder leaves the
    /// list once it has been removed.
    pub partitions: Vec<PartitionStatus>,
}

/// A partition of a table: a file, or a partition of a topic. The counts are those of this run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The partition's name, such as its path.
    pub name: String,
    /// Whether the job's watermark waits for it.
    pub activity: Activity,
    /// Whether it is active, and no other active partition of the job has a lower watermark.
    pub holds_back: bool,
    /// Its watermark. `None` before its first row, and if its table declares none.
    pub watermark_ms: Option<i64>,
    /// How far the watermark is behind the clock, unless it is finished.
    pub lag_ms: Option<i64>,
    /// How long it has had no row, if it is a partition that never ends.
    pub silent_ms: Option<i64>,
    /// The rows that were read from it, including the late and the rejected ones.
    pub rows_read: u64,
    /// Its rows that were dropped as late.
    pub rows_late: u64,
    /// Its records that were rejected.
    pub rows_rejected: u64,
}

/// Whether a partition counts for the watermark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// The watermark waits for it.
    Active,
    /// It has been silent for the idle timeout. The watermark does not wait for it until its next
    /// row.
    Idle,
    /// It has been read to its end.
    Finished,
}

#[derive(Debug, Default)]
pub(crate) struct SourceMetrics {
    pub(crate) tables: Vec<TableEntry>,
    /// The splits, by their numbers. A number is never used again.
    pub(crate) partitions: BTreeMap<usize, PartitionEntry>,
    next_number: usize,
}

#[derive(Debug)]
pub(crate) struct TableEntry {
    /// The table's status, with an empty list of partitions.
    pub(crate) status: TableStatus,
    pub(crate) time: TableClock,
}

#[derive(Debug)]
pub(crate) struct PartitionEntry {
    table: usize,
    /// The split's status, without the fields that depend on the clock or on other splits.
    pub(crate) status: PartitionStatus,
    pub(crate) watermark: Watermark,
    /// When a live split last had a row, by the monotonic clock. `None` while it has rows.
    pub(crate) silent_since_ms: Option<i64>,
}

impl SourceMetrics {
    /// Adds a split of `table`, and gives its number.
    pub(crate) fn add_partition(&mut self, table: usize, name: &str) -> usize {
        let status = PartitionStatus {
            name: name.to_owned(),
            activity: Activity::Active,
            holds_back: false,
            watermark_ms: None,
            lag_ms: None,
            silent_ms: None,
            rows_read: 0,
            rows_late: 0,
            rows_rejected: 0,
        };
        let (watermark, silent_since_ms) = (Watermark::START, None);
        let number = self.next_number;
        self.next_number += 1;
        self.partitions
            .insert(number, PartitionEntry { table, status, watermark, silent_since_ms });
        number
    }

    pub(crate) fn status(&self) -> Vec<TableStatus> {
        let is_awaited = |it: &PartitionEntry| {
            it.status.activity == Activity::Active
                && self.tables[it.table].status.disorder.is_some()
        };
        let lowest =
            self.partitions.values().filter(|it| is_awaited(it)).map(|it| it.watermark).min();
        let mut tables: Vec<_> = self.tables.iter().map(|table| table.status.clone()).collect();
        for entry in self.partitions.values() {
            let time = &self.tables[entry.table].time;
            let (now_ms, monotonic_ms) = (time.clock.now_ms(), time.clock.monotonic_ms());
            let proposal_ms = (entry.watermark > Watermark::START).then_some(entry.watermark.0);
            let running_ms = proposal_ms.filter(|_| entry.status.activity != Activity::Finished);
            tables[entry.table].partitions.push(PartitionStatus {
                holds_back: is_awaited(entry) && Some(entry.watermark) == lowest,
                watermark_ms: proposal_ms
                    .map(|ms| if time.is_zoned { time.zone.wall(ms) } else { ms }),
                lag_ms: running_ms.map(|ms| time.at(now_ms).saturating_sub(ms)),
                silent_ms: entry.silent_since_ms.map(|since_ms| (monotonic_ms - since_ms).max(0)),
                ..entry.status.clone()
            });
        }
        tables
    }
}
