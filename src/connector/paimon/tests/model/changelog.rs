//! A table's changelog, applied to a map that accepts only changes that fit its rows.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use windrow_udtf::Change;

use super::super::{Fixture, lines};
use crate::connector::paimon::log::Consumer;

#[derive(Default)]
pub(super) struct Replica {
    /// Each row as a line, by the text of its first two columns.
    pub(super) rows: BTreeMap<String, String>,
    last_snapshot: i64,
}

impl Replica {
    /// Applies the new snapshots, and keeps the next ones from expiring.
    pub(super) async fn catch_up(&mut self, fixture: &Fixture) {
        let handle = fixture.table().await.handle;
        while let Some(snapshot) = handle.snapshot(self.last_snapshot + 1).await.unwrap() {
            self.last_snapshot += 1;
            let Some(list) = snapshot.changelog_manifest_list() else { continue };
            for entry in handle.entries_of(list).await.unwrap() {
                let mut batches = handle.read_unmerged(&entry.bucket, &entry.file).await.unwrap();
                while let Some(records) = batches.try_next().await.unwrap() {
                    for (row, change) in
                        lines(&[records.rows]).into_iter().zip(records.changes.values())
                    {
                        self.apply(*change, row);
                    }
                }
            }
        }
        let next = Consumer { next_snapshot: self.last_snapshot + 1, ..Consumer::default() };
        handle.put_consumer("replica", &next).await.unwrap();
    }

    fn apply(&mut self, change: i8, row: String) {
        let key = Vec::from_iter(row.split(' ').take(2)).join(" ");
        if change == Change::Insert as i8 || change == Change::UpdateAfter as i8 {
            assert_eq!(self.rows.insert(key, row), None, "snapshot {}", self.last_snapshot);
        } else {
            assert_eq!(self.rows.remove(&key), Some(row), "snapshot {}", self.last_snapshot);
        }
    }
}
