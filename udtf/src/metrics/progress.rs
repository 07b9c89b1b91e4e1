//! The counts of a job's rows.

/// How far a job has come. Every row that is read is used, late or rejected.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Rows taken from the sources, the late and the rejected among them.
    pub rows_read: u64,
    /// Rows that came after all their windows had fired. One that is late for several queries of a
    /// job counts once.
    pub rows_late: u64,
    /// Records that a source could not read and was told to skip, and rows that an event-time check
    /// or a destination refused.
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
    /// The earliest and the latest event time so far, in milliseconds since 1970. Rows that were
    /// too far ahead of the clock to be trusted are left out.
    pub event_times_ms: Option<(i64, i64)>,
    /// The earliest event time among the rows that were too far ahead of the clock.
    pub earliest_ahead_ms: Option<i64>,
}

impl Progress {
    /// The rows that were neither late nor rejected. Those that a query filters out are among them.
    pub fn rows_used(&self) -> u64 {
        self.rows_read.saturating_sub(self.rows_late + self.rows_rejected)
    }

    pub(crate) fn note_time_ahead(&mut self, time_ms: i64) {
        self.earliest_ahead_ms = Some(self.earliest_ahead_ms.map_or(time_ms, |ms| ms.min(time_ms)));
    }
}
