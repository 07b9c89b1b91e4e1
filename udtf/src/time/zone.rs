//! Windows on instants follow the wall clock of a time zone.
//!
//! Rows are windowed by what the clock showed. That is not monotonic: when clocks go back, an hour
//! is shown twice. So the watermark on the wall stays before that hour until its second pass.
//!
//! ```text
//! instant            08:00   08:30   09:00   09:30   10:00
//! wall               01:00   01:30   01:00   01:30   02:00
//! wall watermark     00:59   00:59   01:00   01:30   02:00
//! ```

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, TimestampMillisecondArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::DataType;
use chrono::{DateTime, LocalResult, Offset, TimeZone};
use datafusion::common::Result;
use datafusion::config::ConfigOptions;

use super::millis::MAX_TIME_MS;
use super::watermark::Watermark;

/// No zone changes its offset twice within this time.
const STEADY_MS: i64 = 3_600_000;

const DAY_MS: i64 = 86_400_000;

/// A time zone. `None` is UTC, and also serves timestamps that have no zone.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Zone(Option<Tz>);

impl Zone {
    pub(crate) const UTC: Self = Self(None);

    pub(crate) fn of_session(config: &ConfigOptions) -> Result<Self> {
        match config.execution.time_zone.as_deref() {
            None | Some("UTC" | "+00:00") => Ok(Self::UTC),
            Some(name) => Ok(Self(Some(name.parse()?))),
        }
    }

    fn offset_ms(self, instant_ms: i64) -> i64 {
        let (Some(zone), Some(instant)) = (self.0, DateTime::from_timestamp_millis(instant_ms))
        else {
            return 0;
        };
        millis_of(zone.offset_from_utc_datetime(&instant.naive_utc()))
    }

    pub(crate) fn is_utc(self) -> bool {
        self.0.is_none()
    }

    /// What the clock shows at an instant.
    pub(crate) fn wall(self, instant_ms: i64) -> i64 {
        instant_ms.saturating_add(self.offset_ms(instant_ms))
    }

    /// [`Self::wall`] of each instant. Instants that lie close together share one look-up.
    pub(crate) fn walls(self, instants_ms: ScalarBuffer<i64>) -> ScalarBuffer<i64> {
        if self.0.is_none() {
            return instants_ms;
        }
        let (mut steady, mut offset_ms) = (0..0, 0);
        let wall = |instant_ms: &i64| {
            if !steady.contains(instant_ms) {
                offset_ms = self.offset_ms(*instant_ms);
                let around = instant_ms.saturating_sub(STEADY_MS / 2)
                    ..instant_ms.saturating_add(STEADY_MS / 2);
                let is_steady =
                    [around.start, around.end].map(|at| self.offset_ms(at)) == [offset_ms; 2];
                steady = if is_steady { around } else { 0..0 };
            }
            instant_ms.saturating_add(offset_ms)
        };
        instants_ms.iter().map(wall).collect()
    }

    /// The instants at which the clock shows `wall_ms`, first and last. A time that it skips is
    /// moved on by the length of the gap.
    fn instants(self, wall_ms: i64) -> (i64, i64) {
        let (Some(zone), Some(wall)) = (self.0, DateTime::from_timestamp_millis(wall_ms)) else {
            return (wall_ms, wall_ms);
        };
        let (first_ms, last_ms) = match zone.offset_from_local_datetime(&wall.naive_utc()) {
            LocalResult::Single(only) => (millis_of(only), millis_of(only)),
            LocalResult::Ambiguous(first, last) => (millis_of(first), millis_of(last)),
            LocalResult::None => {
                (self.offset_ms(wall_ms - DAY_MS), self.offset_ms(wall_ms - DAY_MS))
            }
        };
        (wall_ms - first_ms, wall_ms - last_ms)
    }

    /// The first instant at which the clock shows `wall_ms`.
    pub(crate) fn instant(self, wall_ms: i64) -> i64 {
        self.instants(wall_ms).0
    }

    /// The latest time that the clock will never show again after `watermark`.
    pub(crate) fn wall_watermark(self, watermark: Watermark) -> Watermark {
        if self.0.is_none() || watermark.0.saturating_abs() > MAX_TIME_MS {
            return watermark;
        }
        let mut before_ms = watermark.0 + 1;
        let mut after_ms = self.instants(self.wall(before_ms)).1;
        // In the first pass of a repeated hour, search for the instant at which it starts again.
        let offset_ms = self.offset_ms(before_ms);
        while after_ms - before_ms > 1 {
            let middle_ms = before_ms.midpoint(after_ms);
            match self.offset_ms(middle_ms) == offset_ms {
                true => before_ms = middle_ms,
                false => after_ms = middle_ms,
            }
        }
        Watermark(self.wall(after_ms) - 1)
    }

    /// The instant for a timer that waits for the wall-clock time `wall_ms`. A watermark reaches
    /// this instant no later than its [`Self::wall_watermark`] reaches `wall_ms`.
    pub(crate) fn deadline_ms(self, wall_ms: i64) -> i64 {
        self.instant_watermark(Watermark(wall_ms)).0
    }

    /// Turns a wall-clock watermark into an instant. The result is before every instant at which
    /// the clock shows a time after `watermark`.
    pub(crate) fn instant_watermark(self, watermark: Watermark) -> Watermark {
        let next_ms = self.instant(watermark.0 + 1);
        // A time that the clock skips is moved on, past some that it shows.
        let skipped_ms = self.wall(next_ms) - (watermark.0 + 1);
        Watermark(next_ms - skipped_ms - 1)
    }
}

fn millis_of(offset: impl Offset) -> i64 {
    i64::from(offset.fix().local_minus_utc()) * 1_000
}

/// A column of `of`, a timestamp type in milliseconds.
pub(crate) fn timestamps(times_ms: Vec<i64>, of: &DataType) -> ArrayRef {
    Arc::new(TimestampMillisecondArray::from(times_ms).with_data_type(of.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wall_watermark_is_before_all_that_the_clock_will_show() {
        const MINUTE_MS: i64 = 60_000;
        // Clocks go forward, go back, go back by half an hour, and skip a whole day.
        for (name, day) in [
            ("America/Los_Angeles", "2026-03-08"),
            ("America/Los_Angeles", "2026-11-01"),
            ("Australia/Lord_Howe", "2026-04-04"),
            ("Pacific/Apia", "2011-12-30"),
        ] {
            let zone = Zone(Some(name.parse().unwrap()));
            let start = format!("{day}T00:00:00Z").parse::<DateTime<chrono::Utc>>().unwrap();
            let instants: Vec<_> =
                (0..1440).map(|minute| start.timestamp_millis() + minute * MINUTE_MS).collect();
            let walls = zone.walls(instants.clone().into());
            assert!(walls.windows(2).any(|pair| pair[1] - pair[0] != MINUTE_MS), "{name}");
            for (minute, instant) in instants.iter().enumerate() {
                assert_eq!(walls[minute], zone.wall(*instant));
                let lowest = walls[minute..].iter().min().unwrap();
                assert_eq!(zone.wall_watermark(Watermark(instant - 1)).0, lowest - 1, "{name}");
            }
        }
    }
}
