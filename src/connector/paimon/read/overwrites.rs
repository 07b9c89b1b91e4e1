//! The overwrites that a follower of a table with a primary key has passed over.
//!
//! Such a follower takes a key's old row from the table. After an overwrite that it has not read,
//! that may be a row which it never gave, and taking it back would spoil every sum and join. So it
//! remembers the partitions, and stops at the first retraction in one of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use parking_lot::Mutex;

use super::part::Part;
use crate::connector::loss::OnLoss;
use crate::connector::paimon::rows::is_retraction;
use crate::error::Result;

/// For the checksum of each such partition, the first snapshot that overwrote it.
#[derive(Debug, Clone, Default)]
pub(super) struct PassedOverwrites(Arc<Mutex<BTreeMap<u32, i64>>>);

impl PassedOverwrites {
    pub(super) fn add(&self, partition: &[u8], snapshot: i64) {
        self.0.lock().entry(crc32fast::hash(partition)).or_insert(snapshot);
    }

    /// Words for a checkpoint's note, each with a space after it, of those before `snapshot`.
    pub(super) fn save(&self, snapshot: i64) -> String {
        let all = self.0.lock();
        let earlier = all.iter().filter(|(_, overwrite)| **overwrite < snapshot);
        earlier.map(|(partition, overwrite)| format!("{partition}@{overwrite} ")).collect()
    }

    pub(super) fn restore(&self, note: &str) {
        let words = note.split(' ').filter_map(|word| word.split_once('@'));
        let parsed = words.filter_map(|(key, id)| Some((key.parse().ok()?, id.parse().ok()?)));
        *self.0.lock() = parsed.collect();
    }

    /// `part` of `snapshot`, which meets a loss if it takes back a row of such a partition.
    pub(super) fn guard(&self, part: Part, snapshot: i64, on_loss: OnLoss) -> Part {
        let partition = part.partition.as_deref().map(crc32fast::hash);
        let known = partition.and_then(|it| Some((it, *self.0.lock().get(&it)?)));
        let Some((partition, overwrite)) = known else { return part };
        let all = self.clone();
        let batches = part.batches.map(move |batch| {
            let batch = batch?;
            let mut changes = batch.changes.iter().flat_map(|it| it.values());
            if changes.any(|it| is_retraction(*it)) && all.0.lock().contains_key(&partition) {
                meet_loss(snapshot, overwrite, on_loss)?;
                all.0.lock().remove(&partition);
            }
            Ok(batch)
        });
        Part { batches: batches.boxed(), ..part }
    }
}

fn meet_loss(snapshot: i64, overwrite: i64, on_loss: OnLoss) -> Result<()> {
    let loss = format!(
        "snapshot {snapshot} takes back a row that the job may not have, since it passed over the \
         overwrite in snapshot {overwrite}"
    );
    on_loss.meet(loss, "take back such rows all the same").map_err(|error| {
        error.with_help(
            "a new job reads overwrites with 'streaming-read-overwrite' = 'true', or keeps the rows \
             that it has given with 'scan.remove-normalize' = 'false'",
        )
    })
}
