//! What a source may leave unread of times that a query only puts into windows.

use std::ops::RangeInclusive;

use crate::time::Windows;

/// The last millisecond of the year 9999.
const LAST_MS: i64 = 253_402_300_799_999;

/// A column of times that a query reads only to find their windows.
///
/// A *slice* is a span of times that are all in the same windows. If a run of rows lies in one slice,
/// and no row of it can be late, the result does not depend on which of its times each row has. A
/// source that knows the earliest and the latest of them, as from the statistics of a page, may then
/// give the first row the earliest, the last row the latest, and the others any time between.
#[derive(Debug, Clone)]
pub struct TimeSlices {
    /// The name of the column in [`Source::schema`](crate::Source::schema).
    pub column: String,
    pub(crate) windows: Windows,
    /// How far the watermark is behind the latest time of a split, if the table has one.
    pub(crate) delay_ms: Option<i64>,
}

impl TimeSlices {
    /// Whether that holds for rows with `times_ms`, after rows up to `before_ms` in their split.
    pub fn are_alike(&self, times_ms: RangeInclusive<i64>, before_ms: i64) -> bool {
        let (earliest_ms, latest_ms) = times_ms.into_inner();
        if earliest_ms < 0 || latest_ms < earliest_ms || latest_ms > LAST_MS {
            return false;
        }
        let end_ms = self.windows.times_of(self.windows.slice_of(earliest_ms)).end;
        let is_open = |delay_ms| before_ms.max(latest_ms).saturating_sub(delay_ms) < end_ms - 1;
        latest_ms < end_ms && self.delay_ms.is_none_or(is_open)
    }
}
