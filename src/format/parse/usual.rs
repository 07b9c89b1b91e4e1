//! The usual spellings of numbers and times, read eight bytes at a time.
//!
//! Each function gets a value's length, and a window of bytes that begins with the value. It gives
//! `None` for any spelling that is unusual, wrong or would be rounded, which the general parsers then
//! judge.

use arrow::datatypes::TimeUnit;
use chrono::NaiveDate;

use super::{Clock, SECONDS_PER_DAY};
use crate::types::precision_of;

/// A value and whatever follows it.
pub(in crate::format) type Window = [u8; 32];

/// Each of the eight bytes of a word is one.
const ONES: u64 = u64::MAX / 255;

const POWERS_OF_TEN: [i64; 19] = {
    let (mut powers, mut at) = ([1; 19], 1);
    while at < powers.len() {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

/// Up to sixteen digits, with no zero before them.
#[inline(always)]
pub(in crate::format) fn integer(window: &Window, len: usize) -> Option<i64> {
    let (start, sign) = after_sign(window, len)?;
    let value = match len - start {
        count @ ..=8 => digits(window, start, count)?,
        count @ ..=16 => {
            digits(window, start, count - 8)? * POWERS_OF_TEN[8] + digits(window, len - 8, 8)?
        }
        _ => return None,
    };
    Some(sign * value)
}

/// The unscaled value of a number such as `-12.5`.
#[inline(always)]
pub(in crate::format) fn decimal(window: &Window, len: usize, scale: i8) -> Option<i128> {
    let (value, fraction_digits) = fixed_point(window, len)?;
    let factor = POWERS_OF_TEN.get((scale as usize).checked_sub(fraction_digits)?)?;
    Some(i128::from(value) * i128::from(*factor))
}

/// With at most fifteen digits both sides of the division are exact, so it gives the nearest double.
#[inline(always)]
pub(in crate::format) fn double(window: &Window, len: usize) -> Option<f64> {
    let (value, fraction_digits) = fixed_point(window, len).filter(|_| len <= 15)?;
    let value = value.abs() as f64 / POWERS_OF_TEN[fraction_digits] as f64;
    Some(if window[0] == b'-' { -value } else { value })
}

/// Up to eight digits on each side of the point, as one integer, and how many of them follow the point.
#[inline(always)]
fn fixed_point(window: &Window, len: usize) -> Option<(i64, usize)> {
    let (start, sign) = after_sign(window, len)?;
    let point = len.min(start + non_digits(word(window, start)?).trailing_zeros() as usize / 8);
    let fraction_digits = (len - point).saturating_sub(1);
    if point == start || fraction_digits > 8 || (point < len) & (window[point] != b'.') {
        return None;
    }
    let (whole, fraction) =
        (digits(window, start, point - start)?, digits(window, point + 1, fraction_digits)?);
    Some((sign * (whole * POWERS_OF_TEN[fraction_digits] + fraction), fraction_digits))
}

/// Where the digits begin, and 1 or -1. A code such as `007` is not usual.
#[inline(always)]
fn after_sign(window: &Window, len: usize) -> Option<(usize, i64)> {
    let start = usize::from(window[0] == b'-');
    let is_code = window[0] == b'0' && len > 1 && window[1] != b'.';
    (len > start && !is_code).then_some((start, 1 - 2 * start as i64))
}

/// The eight bytes from `start` on, with each digit as its value.
#[inline(always)]
fn word(window: &Window, start: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*window.get(start..)?.first_chunk()?) ^ (ONES * u64::from(b'0')))
}

/// Its lowest bit that is set is in the first byte of a [`word`] that is no digit.
#[inline(always)]
fn non_digits(word: u64) -> u64 {
    (word.wrapping_add(ONES * (128 - 10)) | word) & (ONES << 7)
}

/// The value of up to eight digits. Neighbours are joined: into pairs, then fours, then all eight.
#[inline(always)]
fn digits(window: &Window, start: usize, count: usize) -> Option<i64> {
    let singles = word(window, start)?.unbounded_shl(64 - 8 * count as u32);
    let pairs = singles.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    (non_digits(singles) == 0).then_some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
}

/// Reads times such as `2026-01-31 23:59:59.5`. Most are in the minute of the one before.
pub(in crate::format) struct Timestamps {
    /// The digits of a second that the unit holds.
    precision: usize,
    clock: Clock,
    /// The last minute as it was spelled, and in units since 1970.
    minute: ([u8; 16], i64),
}

impl Timestamps {
    pub(in crate::format) fn new(unit: TimeUnit, clock: Clock) -> Self {
        Self { precision: precision_of(unit).into(), clock, minute: (*b"1970-01-01 00:00", 0) }
    }

    #[inline(always)]
    pub(in crate::format) fn read(&mut self, window: &Window, len: usize) -> Option<i64> {
        let len = match self.clock {
            Clock::Wall => len,
            Clock::Instant => len.checked_sub(1).filter(|last| window.get(*last) == Some(&b'Z'))?,
        };
        let fraction_digits = len.checked_sub(19)?.saturating_sub(1);
        let has_fraction =
            (window[19] == b'.') & (1..=self.precision.min(8)).contains(&fraction_digits);
        let seconds = digits(window, 17, 2).filter(|seconds| *seconds < 60)?;
        if window[16] != b':' || !((len == 19) | has_fraction) {
            return None;
        }
        let minute = window.first_chunk()?;
        if self.minute.0 != *minute {
            self.minute =
                (*minute, minute_seconds(window)?.checked_mul(POWERS_OF_TEN[self.precision])?);
        }
        let fraction =
            digits(window, 20, fraction_digits)? * POWERS_OF_TEN[self.precision - fraction_digits];
        self.minute.1.checked_add(seconds * POWERS_OF_TEN[self.precision] + fraction)
    }
}

/// The seconds since 1970 of `2026-01-31 23:59`.
#[inline(never)]
fn minute_seconds(window: &Window) -> Option<i64> {
    let [year, month, day, hour, minute] = [(0, 4), (5, 2), (8, 2), (11, 2), (14, 2)]
        .map(|(start, count)| digits(window, start, count));
    let date = NaiveDate::from_ymd_opt(year? as i32, month? as u32, day? as u32)?;
    let is_usual = matches!([4, 7, 10, 13].map(|at| window[at]), [b'-', b'-', b' ' | b'T', b':']);
    (is_usual && hour? < 24 && minute? < 60)
        .then_some(i64::from(date.to_epoch_days()) * SECONDS_PER_DAY + hour? * 3600 + minute? * 60)
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;
    use proptest::prelude::*;

    use super::*;
    use crate::format::{exact, parse};

    fn window(text: &str, after: &str) -> Window {
        *format!("{text}{after:7<32}").as_bytes().first_chunk().unwrap()
    }

    #[test]
    fn the_usual_spellings_are_read_here() {
        assert_eq!(integer(&window("-1234567890123", "4"), 14), Some(-1_234_567_890_123));
        assert_eq!(decimal(&window("0.5", "5"), 3, 2), Some(50));
        assert_eq!(decimal(&window("12", ".5"), 2, 2), Some(1200));
        assert_eq!(double(&window("116.397128", ""), 10), Some(116.397128));
        let mut times = Timestamps::new(TimeUnit::Millisecond, Clock::Wall);
        assert_eq!(times.read(&window("1970-01-02 00:00:01.5", ""), 21), Some(86_401_500));
        assert_eq!(times.read(&window("1970-01-02T00:00:02", ".5"), 19), Some(86_402_000));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]

        #[test]
        fn a_number_is_read_as_the_general_parsers_read_it(
            text in "[-+]?[0-9]{0,17}([.e:][0-9.]{0,9})?",
            after in "[0-9.,é]{0,3}",
            scale in 0..22_i8,
        ) {
            let (window, len) = (window(&text, &after), text.len());
            if let Some(value) = integer(&window, len) {
                prop_assert_eq!(parse::integer(&text), Ok(value));
                prop_assert_eq!(exact::change(&text, &DataType::Int64), None);
            }
            if let Some(value) = decimal(&window, len, scale) {
                prop_assert_eq!(parse::decimal(&text, scale, u128::MAX), Ok(value));
                prop_assert_eq!(exact::change(&text, &DataType::Decimal128(38, scale)), None);
            }
            if let Some(value) = double(&window, len) {
                prop_assert_eq!(parse::float(&text).map(f64::to_bits), Ok(value.to_bits()));
                prop_assert_eq!(exact::change(&text, &DataType::Float64), None);
            }
        }

        #[test]
        fn a_time_is_read_as_the_general_parser_reads_it(
            minute in "[0-2][09][0-9]{2}-[01][0-3]-[0-3][09][ T_][0-2][0-4]:[056]9",
            ends in prop::collection::vec("[:-][056]0(\\.[0-9]{0,10})?Z?", 3),
        ) {
            for unit in [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Nanosecond] {
                for clock in [Clock::Wall, Clock::Instant] {
                    let mut times = Timestamps::new(unit, clock);
                    for text in ends.iter().map(|end| format!("{minute}{end}")) {
                        if let Some(time) = times.read(&window(&text, "."), text.len()) {
                            prop_assert_eq!(parse::timestamp(&text, unit, clock), Ok(time));
                            prop_assert_eq!(exact::change(&text, &DataType::Timestamp(unit, None)), None);
                        }
                    }
                }
            }
        }
    }
}
