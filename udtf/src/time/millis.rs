//! Arrow's timestamps and intervals as milliseconds.

use std::fmt;
use std::time::Duration;

use arrow::array::{Array, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{
    DataType, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, TimestampSecondType,
};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err};

const DAY_MS: i64 = 86_400_000;

/// The greatest distance of an event time from 1970: 100,000 years. Within it, window arithmetic
/// cannot overflow and every bound can be printed.
pub(crate) const MAX_TIME_MS: i64 = 100_000 * 366 * DAY_MS;

/// The values of a timestamp array, rounded down to milliseconds. Those of NULLs are arbitrary.
pub(crate) fn to_millis(times: &dyn Array) -> Result<ScalarBuffer<i64>> {
    let DataType::Timestamp(unit, _) = times.data_type() else {
        return internal_err!("an event time of type {}", times.data_type());
    };
    Ok(match unit {
        TimeUnit::Millisecond => times.as_primitive::<TimestampMillisecondType>().values().clone(),
        TimeUnit::Second => {
            let seconds = times.as_primitive::<TimestampSecondType>().values();
            seconds.iter().map(|time| time.saturating_mul(1_000)).collect()
        }
        TimeUnit::Microsecond => {
            let micros = times.as_primitive::<TimestampMicrosecondType>().values();
            micros.iter().map(|time| time.div_euclid(1_000)).collect()
        }
        TimeUnit::Nanosecond => {
            let nanos = times.as_primitive::<TimestampNanosecondType>().values();
            nanos.iter().map(|time| time.div_euclid(1_000_000)).collect()
        }
    })
}

/// [`to_millis`] of the column `name`, which must have no NULL and stay within [`MAX_TIME_MS`].
pub(crate) fn event_times(times: &dyn Array, name: &str) -> Result<ScalarBuffer<i64>> {
    if times.null_count() > 0 {
        return exec_err!("the event time `{name}` of a row is NULL, so it is in no window");
    }
    let times_ms = to_millis(times)?;
    if let Some(stray_ms) = times_ms.iter().find(|ms| !(-MAX_TIME_MS..=MAX_TIME_MS).contains(*ms)) {
        check_range(*stray_ms, name)?;
    }
    Ok(times_ms)
}

#[inline]
pub(crate) fn check_range(time_ms: i64, name: &str) -> Result<()> {
    if (-MAX_TIME_MS..=MAX_TIME_MS).contains(&time_ms) {
        return Ok(());
    }
    exec_err!(
        "the event time `{name}` of a row is {time_ms} ms from 1970, which is over 100,000 years; \
         is its unit right?"
    )
}

/// The length of an interval, if it is a fixed and whole number of milliseconds.
pub(crate) fn interval_millis(interval: &ScalarValue) -> Option<i64> {
    match interval {
        ScalarValue::IntervalDayTime(Some(length)) => {
            Some(i64::from(length.days) * DAY_MS + i64::from(length.milliseconds))
        }
        ScalarValue::IntervalMonthDayNano(Some(length))
            if length.months == 0 && length.nanoseconds % 1_000_000 == 0 =>
        {
            Some(i64::from(length.days) * DAY_MS + length.nanoseconds / 1_000_000)
        }
        _ => None,
    }
}

/// Shows milliseconds in the largest unit that divides them.
pub(crate) struct Interval(pub(crate) i64);

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(DAY_MS, "d"), (3_600_000, "h"), (60_000, "min"), (1_000, "s")];
        match units.into_iter().find(|(unit_ms, _)| self.0 != 0 && self.0 % unit_ms == 0) {
            Some((unit_ms, unit)) => write!(f, "{} {unit}", self.0 / unit_ms),
            None => write!(f, "{} ms", self.0),
        }
    }
}

/// Shows milliseconds since 1970 as SQL does.
pub(crate) struct Timestamp(pub(crate) i64);

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match chrono::DateTime::from_timestamp_millis(self.0) {
            Some(time) => write!(f, "{}", time.naive_utc()),
            None => write!(f, "{} ms from 1970", self.0),
        }
    }
}

/// A duration in milliseconds, cut to a length that can be added to any event time.
pub(crate) fn duration_millis(duration: Duration) -> i64 {
    duration.as_millis().min(MAX_TIME_MS as u128) as i64
}
