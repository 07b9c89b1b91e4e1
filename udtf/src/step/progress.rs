//! The account of a job's rows.

use std::sync::Arc;

use parking_lot::Mutex;

/// How far a job has come. Every row that is read is used, late or rejected.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Rows taken from the sources, the late and the rejected among them.
    pub rows_read: u64,
    /// Rows that came after all their windows had fired.
    pub rows_late: u64,
    /// Records that a source could not read, and was told to skip.
    pub rows_rejected: u64,
    /// Values that a source could not read, and was told to turn to NULL.
    pub values_nulled: u64,
    /// Rows that were used, but were too far ahead of the clock to move the watermark.
    pub rows_ahead: u64,
    /// About how much of `bytes_total` is read.
    pub bytes_read: u64,
    /// The stored size of the input, if every source knows its own.
    pub bytes_total: Option<u64>,
    /// About how large the state of the windows and other streaming operators is.
    pub state_bytes: u64,
    /// The most that `state_bytes` has been.
    pub peak_state_bytes: u64,
    /// The earliest and the latest event time so far, in milliseconds since 1970.
    pub event_times_ms: Option<(i64, i64)>,
}

/// A view of a running job, from any thread.
#[derive(Debug, Clone)]
pub struct Monitor(Arc<Mutex<Progress>>);

impl Monitor {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Progress { bytes_total: Some(0), ..Progress::default() })))
    }

    /// The counts so far.
    pub fn progress(&self) -> Progress {
        *self.0.lock()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.0.lock());
    }
}
