//! The metrics and dropped rows that a task sends to its job's monitor.

use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use crate::metrics::{DropKind, DroppedRow, Monitor, Progress};
use crate::state::{pack, unpack};

/// A part of a job's account. Each is added to the job's monitor once.
#[derive(Default, Serialize, Deserialize)]
struct TaskAccount {
    /// In the order of [`counts`].
    counts: [u64; 6],
    event_times_ms: Option<(i64, i64)>,
    earliest_ahead_ms: Option<i64>,
    dropped: Vec<(DroppedRow, DropKind, String)>,
}

fn counts(progress: &mut Progress) -> [&mut u64; 6] {
    let Progress {
        rows_read, rows_late, rows_rejected, values_nulled, rows_ahead, bytes_read, ..
    } = progress;
    [rows_read, rows_late, rows_rejected, values_nulled, rows_ahead, bytes_read]
}

impl Monitor {
    /// Takes the rows that it has kept, if there are any.
    pub(crate) fn account_of_dropped_rows(&self) -> Result<Option<Vec<u8>>> {
        let dropped = self.dropped_rows().take_rows();
        (!dropped.is_empty())
            .then(|| pack(&TaskAccount { dropped, ..TaskAccount::default() }))
            .transpose()
    }

    pub(crate) fn account_of_progress(&self) -> Result<Vec<u8>> {
        let mut progress = self.progress();
        let Progress { event_times_ms, earliest_ahead_ms, .. } = progress;
        let counts = counts(&mut progress).map(|count| *count);
        pack(&TaskAccount { counts, event_times_ms, earliest_ahead_ms, dropped: Vec::new() })
    }

    pub(crate) fn add_account(&self, account: &[u8]) -> Result<()> {
        let account: TaskAccount = unpack(account)?;
        self.update(|progress| {
            counts(progress).into_iter().zip(account.counts).for_each(|(sum, it)| *sum += it);
            let spans = progress.event_times_ms.into_iter().chain(account.event_times_ms);
            progress.event_times_ms = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            account.earliest_ahead_ms.into_iter().for_each(|ms| progress.note_time_ahead(ms));
        });
        let mut dropped_rows = self.dropped_rows();
        account
            .dropped
            .into_iter()
            .for_each(|(row, fate, reason)| dropped_rows.keep(row, fate, reason));
        Ok(())
    }
}
