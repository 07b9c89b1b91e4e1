//! Event times that are ahead of the clock, or of the time at which their rows were written.
//!
//! A watermark never goes back, so one row from a bad clock would make all the later rows of its
//! split late. In a live table such a row is used, but proposes no watermark. In any table it
//! is left out of the measured disorder, and of the latest event time.
//!
//! Whole streams may be ahead too, so a row that is ahead is trusted in three cases:
//!
//! - The stream has come there gradually, as a fast simulation does, or the clock was set back.
//! - A time zone could explain the lead, and several consecutive rows have one.
//! - The table has one partition, and that has had many rows and none that could be trusted.

use std::ops::Range;

use crate::time::TableClock;

/// How far the earliest zone is ahead of UTC.
const MAX_ZONE_MS: i64 = 14 * 3_600_000;

/// How many consecutive rows must have a lead that a zone explains before the next is trusted.
const ZONE_STREAK: u8 = 3;

/// How many rows of a stream that begins far ahead are not trusted. Trusting a burst from a bad
/// clock would lose every later row, while waiting loses none.
pub(crate) const OPENING_ROWS: u64 = 1000;

#[derive(Debug)]
pub(crate) struct SkewGuard {
    pub(crate) max_lead_ms: i64,
    /// Whether the table never ends.
    pub(crate) is_endless: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Skew {
    None,
    AsOfZone,
    Far,
}

/// The clock skew of each row of a batch: how far its event time is ahead of the clock.
pub(crate) struct ClockSkews {
    rows: Vec<Skew>,
    /// Whether the rows that are not trusted are kept from moving the watermark. Stored input
    /// moves it as in Flink, so that its results never depend on the clock.
    pub(crate) is_live: bool,
    /// The event time of a row that happens now.
    present_ms: i64,
    max_lead_ms: i64,
}

/// What came before a batch in its split.
pub(crate) struct SkewHistory {
    /// How many consecutive rows at its end had a lead that a zone explains.
    pub(crate) streak: u8,
    /// The latest event time that was trusted.
    pub(crate) latest_ms: Option<i64>,
    /// How many more rows that are far ahead stay untrusted, while no row has been trusted yet.
    pub(crate) opening_rows: u64,
}

impl SkewGuard {
    /// The skew of each row, or `None` if no row is ahead. `latest_ms` is the latest of `times_ms`.
    pub(crate) fn skews(
        &self,
        (times_ms, latest_ms): (&[i64], i64),
        written_ms: Option<&[i64]>,
        time: &TableClock,
    ) -> Option<ClockSkews> {
        let (now_ms, max_lead_ms) = (time.clock.now_ms(), self.max_lead_ms);
        // A TIMESTAMP may be a time in UTC or in the session's zone, so the later reading counts.
        let zone_ms = (time.at(now_ms) - now_ms).max(0);
        let lead = |time_ms: i64, written_ms: i64| {
            let beyond_ms = time_ms.saturating_sub(written_ms.min(now_ms));
            match beyond_ms.saturating_sub(max_lead_ms) {
                beyond_ms if beyond_ms <= zone_ms => Skew::None,
                ..=MAX_ZONE_MS if !time.is_zoned => Skew::AsOfZone,
                _ => Skew::Far,
            }
        };
        let first_written_ms = written_ms.into_iter().flatten().copied().fold(now_ms, i64::min);
        if lead(latest_ms, first_written_ms) == Skew::None {
            return None;
        }
        let of_row = |row: usize| lead(times_ms[row], written_ms.map_or(now_ms, |it| it[row]));
        let rows = (0..times_ms.len()).map(of_row);
        rows.clone().any(|lead| lead != Skew::None).then(|| ClockSkews {
            rows: rows.collect(),
            is_live: self.is_endless || written_ms.is_some(),
            present_ms: now_ms + zone_ms,
            max_lead_ms,
        })
    }

    /// Whether a single time is trusted, given that the split's rows have reached `latest_ms`.
    pub(crate) fn trusts(&self, time_ms: i64, latest_ms: Option<i64>, time: &TableClock) -> bool {
        self.skews((&[time_ms], time_ms), None, time)
            .is_none_or(|skews| latest_ms.is_some_and(|ms| time_ms <= skews.reach_ms(ms)))
    }
}

impl ClockSkews {
    /// The [`SkewHistory::streak`] after `rows`, if it was `streak` before them.
    pub(crate) fn streak(&self, streak: u8, rows: Range<usize>) -> u8 {
        self.rows[rows].iter().fold(streak, |streak, lead| match lead {
            Skew::None => 0,
            Skew::AsOfZone => ZONE_STREAK.min(streak + 1),
            Skew::Far => streak,
        })
    }

    /// The rows that are not trusted. `history` describes the split up to the row `first`. The rows
    /// before `first` are being read again and have already moved the watermark, so any of them
    /// that is ahead counts as untrusted.
    pub(crate) fn suspects(
        &self,
        times_ms: &[i64],
        first: usize,
        history: SkewHistory,
    ) -> Vec<usize> {
        let SkewHistory { mut streak, mut latest_ms, opening_rows } = history;
        let is_suspect = |&row: &usize| {
            let (lead, time_ms) = (self.rows[row], times_ms[row]);
            if row < first {
                return lead != Skew::None;
            }
            let is_trusted = lead == Skew::None
                || (lead == Skew::AsOfZone && streak >= ZONE_STREAK)
                || match latest_ms {
                    Some(latest_ms) => time_ms <= self.reach_ms(latest_ms),
                    None => (row - first) as u64 >= opening_rows,
                };
            streak = self.streak(streak, row..row + 1);
            latest_ms = latest_ms.max(is_trusted.then_some(time_ms));
            !is_trusted
        };
        (0..self.rows.len()).filter(is_suspect).collect()
    }

    /// The latest time that follows gradually on `latest_ms`. A stream that is years ahead may have
    /// gaps of days, so the step may be as long as the lead that the stream has already.
    fn reach_ms(&self, latest_ms: i64) -> i64 {
        latest_ms.saturating_add(latest_ms.saturating_sub(self.present_ms).max(self.max_lead_ms))
    }
}
