//! Single values, read from text.
//!
//! Whatever Flink's formats read faithfully reads the same here. Where Flink would guess (`1.9`
//! as 1, `yes` as FALSE, a decimal that is too wide as NULL), the value is refused.

pub(super) mod usual;

use arrow::datatypes::TimeUnit;
use chrono::NaiveDate;

const SECONDS_PER_DAY: i64 = 86_400;

pub(super) const NOT_UTF8_HELP: &str =
    "save the text as UTF-8, or name the code page of a file, as in 'windrow.encoding' = 'GBK'";

pub(super) const INFERRED_HELP: &str =
    "the type was inferred, from the files' beginnings: declare the columns with CREATE TABLE";

/// Why a value cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    NotANumber,
    NotATime,
    OutOfRange,
    Fraction,
    Separators,
    NotBoolean,
    NotBase64,
    NotUtf8,
    DateOrder,
    NumberAsTime,
    NoSuchTime,
    HasZone,
    LacksZone,
    Code,
    LosesDigits,
}

impl Cause {
    /// Completes "… cannot be read as TYPE".
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::NotANumber => ": it is not a plain number",
            Self::NotATime => ": it is not in the form of 2026-01-31 or 23:59:59",
            Self::OutOfRange => ": it is out of range",
            Self::Fraction => ": it has a fraction",
            Self::Separators => ": its separators could mark thousands or decimals",
            Self::NotBoolean => ": it is neither true nor false",
            Self::NotBase64 => ": it is not Base64",
            Self::NotUtf8 => ": it is not UTF-8",
            Self::DateOrder => ": the year must come first, or day and month could be either way",
            Self::NumberAsTime => ": a number does not tell its unit",
            Self::NoSuchTime => ": there is no such date or time",
            Self::HasZone => ": it has a zone offset",
            Self::LacksZone => ": it has no zone",
            Self::Code => ": it would lose its first character",
            Self::LosesDigits => ": it would lose digits",
        }
    }

    pub(super) fn help(self) -> Option<&'static str> {
        Some(match self {
            Self::Fraction => "declare the column as DECIMAL or DOUBLE",
            Self::Separators => {
                "write numbers like 1234.5, or declare the column as STRING and convert it with \
                 REPLACE and CAST"
            }
            Self::NotUtf8 => NOT_UTF8_HELP,
            Self::DateOrder | Self::NotATime => {
                "declare the column as STRING and add one such as \
                 `ts AS TO_TIMESTAMP(column, 'dd/MM/yyyy HH:mm:ss')`"
            }
            Self::NumberAsTime => {
                "for milliseconds since 1970, declare the column as BIGINT and add \
                 `ts AS TO_TIMESTAMP_LTZ(column, 3)`"
            }
            Self::HasZone => "declare the column as TIMESTAMP_LTZ",
            Self::LacksZone => "declare the column as TIMESTAMP, or end the value with Z or +08:00",
            _ => return None,
        })
    }
}

type Parsed<T> = Result<T, Cause>;

pub(super) fn boolean(text: &str) -> Parsed<bool> {
    match text.trim() {
        text if text.eq_ignore_ascii_case("true") => Ok(true),
        text if text.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(Cause::NotBoolean),
    }
}

/// An integer as a person typed it. `12.0` is 12, but `12.000` may mean twelve thousand.
#[inline]
pub(super) fn integer<T: TryFrom<i128>>(text: &str) -> Parsed<T> {
    if let Ok(value) = text.parse::<i64>() {
        return T::try_from(value.into()).map_err(|_| Cause::OutOfRange);
    }
    match text.trim().trim_start_matches(['-', '+']).strip_suffix(".000").map(str::as_bytes) {
        Some([b'1'..=b'9', rest @ ..]) if rest.len() < 3 => Err(Cause::Separators),
        _ => whole_number(text),
    }
}

/// A number in any notation whose value is whole.
pub(super) fn whole_number<T: TryFrom<i128>>(text: &str) -> Parsed<T> {
    match scaled(text, 0)? {
        (value, Digits::AllKept) => T::try_from(value).map_err(|_| Cause::OutOfRange),
        (_, Digits::Rounded) => Err(Cause::Fraction),
    }
}

pub(super) fn float<T: std::str::FromStr + Into<f64> + Copy>(text: &str) -> Parsed<T> {
    let value: T = text.parse().or_else(|_| text.trim().parse()).map_err(|_| no_number(text))?;
    let overflowed = value.into().is_infinite() && text.contains(|c: char| c.is_ascii_digit());
    if overflowed { Err(Cause::OutOfRange) } else { Ok(value) }
}

/// The unscaled value of a decimal, rounded half up. `limit` is ten to the power of its precision.
#[inline]
pub(super) fn decimal(text: &str, scale: i8, limit: u128) -> Parsed<i128> {
    let value = scaled(text, scale)?.0;
    if value.unsigned_abs() < limit { Ok(value) } else { Err(Cause::OutOfRange) }
}

enum Digits {
    AllKept,
    Rounded,
}

/// The number times ten to the power of `scale`, rounded half away from zero.
fn scaled(text: &str, scale: i8) -> Parsed<(i128, Digits)> {
    let mut cursor = Cursor(text.trim().as_bytes());
    let negative = cursor.one_of(b"-+") == Some(b'-');
    let whole = cursor.digits();
    let fraction = if cursor.one_of(b".").is_some() { cursor.digits() } else { &[] };
    let exponent = match cursor.one_of(b"eE") {
        Some(_) => str::from_utf8(cursor.0).ok().and_then(|rest| rest.parse::<i32>().ok()),
        None => cursor.0.is_empty().then_some(0),
    };
    let count = whole.len() + fraction.len();
    let exponent = exponent.filter(|_| count > 0).ok_or_else(|| no_number(text))?;

    let wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let kept = wanted.clamp(0, count as i64) as usize;
    let mut digits = whole.iter().chain(fraction).map(|digit| digit - b'0');
    let mut leading = digits.by_ref().take(kept);
    let mut value = if kept <= 18 {
        i128::from(leading.fold(0, |value, digit| value * 10 + i64::from(digit)))
    } else {
        leading
            .try_fold(0i128, |value, digit| value.checked_mul(10)?.checked_add(digit.into()))
            .ok_or(Cause::OutOfRange)?
    };
    if wanted > count as i64 && value != 0 {
        let zeros = u32::try_from(wanted - count as i64).ok();
        let padded = zeros.and_then(|zeros| value.checked_mul(10i128.checked_pow(zeros)?));
        value = padded.ok_or(Cause::OutOfRange)?;
    }
    if wanted >= 0 && digits.clone().next().is_some_and(|digit| digit >= 5) {
        value = value.checked_add(1).ok_or(Cause::OutOfRange)?;
    }
    let loss = if digits.all(|digit| digit == 0) { Digits::AllKept } else { Digits::Rounded };
    Ok((if negative { -value } else { value }, loss))
}

fn no_number(text: &str) -> Cause {
    let is_separator = |c: char| matches!(c, ',' | '.' | '\'') || c.is_whitespace();
    let body = text.trim().trim_start_matches(['-', '+']);
    let grouped = body.starts_with(|c: char| c.is_ascii_digit())
        && body.chars().all(|c| c.is_ascii_digit() || is_separator(c));
    if grouped { Cause::Separators } else { Cause::NotANumber }
}

/// Days since 1970.
pub(super) fn date(text: &str) -> Parsed<i32> {
    let mut cursor = Cursor(text.trim().as_bytes());
    let days = cursor.date()?;
    // Spreadsheets and data frames add midnight to a date.
    let at_midnight = cursor.one_of(b" T").is_none() || cursor.time()? == (0, 0);
    if at_midnight && cursor.0.is_empty() { Ok(days) } else { Err(Cause::NotATime) }
}

/// Units since midnight, rounded down.
pub(super) fn time(text: &str, unit: TimeUnit) -> Parsed<i32> {
    let mut cursor = Cursor(text.trim().as_bytes());
    let (seconds, nanos) = cursor.time()?;
    if !cursor.0.is_empty() {
        return Err(Cause::NotATime);
    }
    in_units(seconds, nanos, unit)?.try_into().map_err(|_| Cause::OutOfRange)
}

/// Whether a timestamp is a reading of a clock (`TIMESTAMP`) or an instant (`TIMESTAMP_LTZ`).
#[derive(Debug, Clone, Copy)]
pub(super) enum Clock {
    Wall,
    Instant,
}

/// Units since 1970, rounded down. Takes SQL's form and ISO 8601's alike.
pub(super) fn timestamp(text: &str, unit: TimeUnit, clock: Clock) -> Parsed<i64> {
    let mut cursor = Cursor(text.trim().as_bytes());
    let days = cursor.date()?;
    let (seconds, nanos) = if cursor.one_of(b" Tt").is_some() { cursor.time()? } else { (0, 0) };
    let offset_seconds = match (cursor.zone()?, clock) {
        (None | Some(0), Clock::Wall) => 0,
        (Some(_), Clock::Wall) => return Err(Cause::HasZone),
        (None, Clock::Instant) => return Err(Cause::LacksZone),
        (Some(offset), Clock::Instant) => offset,
    };
    in_units(i64::from(days) * SECONDS_PER_DAY + seconds - offset_seconds, nanos, unit)
}

#[inline]
fn in_units(seconds: i64, nanos: u32, unit: TimeUnit) -> Parsed<i64> {
    // Constant divisors let the compiler avoid division.
    let (per_second, part) = match unit {
        TimeUnit::Second => (1, 0),
        TimeUnit::Millisecond => (1_000, nanos / 1_000_000),
        TimeUnit::Microsecond => (1_000_000, nanos / 1_000),
        TimeUnit::Nanosecond => (1_000_000_000, nanos),
    };
    (i128::from(seconds) * per_second + i128::from(part)).try_into().map_err(|_| Cause::OutOfRange)
}

/// The part of a value that is yet to be read.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn one_of<const N: usize>(&mut self, wanted: &[u8; N]) -> Option<u8> {
        let (first, rest) = self.0.split_first()?;
        wanted.iter().find(|byte| *byte == first)?;
        self.0 = rest;
        Some(*first)
    }

    #[inline]
    fn digits(&mut self) -> &'a [u8] {
        let count = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        digits
    }

    /// A month, a day or a part of a time: one digit or two.
    #[inline]
    fn small_number(&mut self) -> Parsed<u32> {
        let digits = self.digits();
        if matches!(digits.len(), 1 | 2) { Ok(value_of(digits)) } else { Err(Cause::NotATime) }
    }

    #[inline]
    fn date(&mut self) -> Parsed<i32> {
        let is_number = |bytes: &[u8]| {
            let points = bytes.iter().filter(|byte| **byte == b'.').count();
            points < 2 && bytes.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
        };
        let all = self.0;
        let year = self.digits();
        let separator = match (year.len(), self.one_of(b"-/.")) {
            (4, Some(separator @ (b'-' | b'/'))) => separator,
            (1.., _) if is_number(all) => return Err(Cause::NumberAsTime),
            (1 | 2, Some(_)) => return Err(Cause::DateOrder),
            _ => return Err(Cause::NotATime),
        };
        let month = self.small_number()?;
        self.one_of(&[separator]).ok_or(Cause::NotATime)?;
        let date = NaiveDate::from_ymd_opt(value_of(year) as i32, month, self.small_number()?);
        Ok(date.ok_or(Cause::NoSuchTime)?.to_epoch_days())
    }

    /// Seconds since midnight, and nanoseconds.
    #[inline]
    fn time(&mut self) -> Parsed<(i64, u32)> {
        let hour = self.small_number()?;
        self.one_of(b":").ok_or(Cause::NotATime)?;
        let minute = self.small_number()?;
        let (mut second, mut nanos) = (0, 0);
        if self.one_of(b":").is_some() {
            second = self.small_number()?;
            if self.one_of(b".,").is_some() {
                let digits = self.digits();
                let digits = &digits[..digits.len().min(9)];
                nanos = value_of(digits) * 10u32.pow(9 - digits.len() as u32);
            }
        }
        if hour > 23 || minute > 59 || second > 59 {
            return Err(Cause::NoSuchTime);
        }
        Ok((i64::from(hour * 3600 + minute * 60 + second), nanos))
    }

    /// Reads to the end: nothing, or a zone offset in seconds.
    #[inline]
    fn zone(&mut self) -> Parsed<Option<i64>> {
        self.0 = self.0.trim_ascii_start();
        match self.0 {
            b"" => return Ok(None),
            b"Z" | b"z" | b"UTC" => return Ok(Some(0)),
            _ => {}
        }
        let sign = if self.one_of(b"-+").ok_or(Cause::NotATime)? == b'-' { -1 } else { 1 };
        let digits = self.digits();
        let (hours, minutes) = match (digits.len(), self.one_of(b":")) {
            (2, None) => (value_of(digits), 0),
            (2, Some(_)) => (value_of(digits), self.small_number()?),
            (4, None) => (value_of(&digits[..2]), value_of(&digits[2..])),
            _ => return Err(Cause::NotATime),
        };
        if !self.0.is_empty() || hours > 18 || minutes > 59 {
            return Err(Cause::NotATime);
        }
        Ok(Some(sign * i64::from(hours * 3600 + minutes * 60)))
    }
}

/// The value of at most nine digits.
#[inline]
fn value_of(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}
