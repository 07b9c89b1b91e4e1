//! Parts of times, rounding to a unit, and distances between times.

use arrow::datatypes::{DataType, Int32Type, Int64Type, TimeUnit};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use datafusion::common::ScalarValue;
use datafusion::prelude::lit;

use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Any, Integer, Temporal, Text};
use crate::sql::expr::call::{Call, Typed, sql_name};
use crate::sql::expr::decimal::overflow;
use crate::sql::expr::interval;
use crate::sql::expr::time::{self, NANOS_PER_DAY, NANOS_PER_SECOND};

pub(super) const FUNCTIONS: FunctionTable = &[
    ("extract", extract),
    ("YEAR", |call| shorthand(call, "YEAR")),
    ("QUARTER", |call| shorthand(call, "QUARTER")),
    ("MONTH", |call| shorthand(call, "MONTH")),
    ("WEEK", |call| shorthand(call, "WEEK")),
    ("DAYOFYEAR", |call| shorthand(call, "DOY")),
    ("DAYOFMONTH", |call| shorthand(call, "DAY")),
    ("DAYOFWEEK", |call| shorthand(call, "DOW")),
    ("HOUR", |call| shorthand(call, "HOUR")),
    ("MINUTE", |call| shorthand(call, "MINUTE")),
    ("SECOND", |call| shorthand(call, "SECOND")),
    ("floor_to", |call| round(call, false)),
    ("ceil_to", |call| round(call, true)),
    ("TIMESTAMPADD", add),
    ("TIMESTAMPDIFF", difference),
];

const NANOS_PER_MILLI: i64 = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Unit {
    Months(u32),
    Nanos(i64),
}

impl Unit {
    const WEEK: Self = Self::Nanos(7 * NANOS_PER_DAY);

    fn parse(name: &str) -> Result<Self> {
        Ok(match name.trim_start_matches("SQL_TSI_") {
            "YEAR" => Self::Months(12),
            "QUARTER" => Self::Months(3),
            "MONTH" => Self::Months(1),
            "WEEK" => Self::WEEK,
            "DAY" => Self::Nanos(NANOS_PER_DAY),
            "HOUR" => Self::Nanos(3600 * NANOS_PER_SECOND),
            "MINUTE" => Self::Nanos(60 * NANOS_PER_SECOND),
            "SECOND" => Self::Nanos(NANOS_PER_SECOND),
            "MILLISECOND" => Self::Nanos(NANOS_PER_MILLI),
            _ => return Err(unknown_unit(name)),
        })
    }

    fn is_within_day(self) -> bool {
        matches!(self, Self::Nanos(nanos) if nanos < NANOS_PER_DAY)
    }
}

fn unknown_unit(name: &str) -> Error {
    Error::unsupported(format!("the unit {name} is not supported here")).with_help(
        "use YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND or MILLISECOND, without quotes",
    )
}

fn check_time_of_day(of: &DataType, is_within_day: bool, unit: &str) -> Result<()> {
    if matches!(of, DataType::Time32(_)) && !is_within_day {
        return Err(Error::script(format!("a TIME has no {unit}")));
    }
    Ok(())
}

fn shorthand(call: Call, field: &str) -> Result<Typed> {
    let is_interval = matches!(call.type_of(0), DataType::Interval(_));
    let mut call = call.takes(&[if is_interval { Any } else { Temporal }])?;
    call.args.insert(0, Typed::literal(field));
    extract(call)
}

fn extract(call: Call) -> Result<Typed> {
    if let DataType::Interval(_) = call.type_of(1) {
        return interval::extract(call);
    }
    let call = call.takes(&[Text, Temporal])?;
    let field = call.constant_text(0)?;
    let is_within_day = field.ends_with("SECOND") || matches!(field, "HOUR" | "MINUTE");
    check_time_of_day(&call.type_of(1), is_within_day, field)?;
    fn part<N: Into<i64>>(
        call: Call,
        read: impl Fn(NaiveDateTime) -> N + Send + Sync + 'static,
    ) -> Result<Typed> {
        call.number::<Int64Type>(move |row| Ok(read(row.wall(1)?).into()))
    }
    match field {
        "MILLENNIUM" => part(call, |time| (time.year() + 999) / 1000),
        "CENTURY" => part(call, |time| (time.year() + 99) / 100),
        "DECADE" => part(call, |time| time.year() / 10),
        "YEAR" => part(call, |time| time.year()),
        "ISOYEAR" => part(call, |time| time.iso_week().year()),
        "QUARTER" => part(call, |time| time.quarter()),
        "MONTH" => part(call, |time| time.month()),
        "WEEK" => part(call, |time| time.iso_week().week()),
        "DOY" => part(call, |time| time.ordinal()),
        "DAY" => part(call, |time| time.day()),
        "DOW" => part(call, |time| time.weekday().number_from_sunday()),
        "ISODOW" => part(call, |time| time.weekday().number_from_monday()),
        "HOUR" => part(call, |time| time.hour()),
        "MINUTE" => part(call, |time| time.minute()),
        "SECOND" => part(call, |time| time.second()),
        "MILLISECOND" => part(call, |time| time.nanosecond() / 1_000_000),
        "MICROSECOND" => part(call, |time| time.nanosecond() / 1_000),
        "NANOSECOND" => part(call, |time| time.nanosecond()),
        "EPOCH" => part(call, |time| time.and_utc().timestamp_millis() / 1000),
        other => Err(unknown_unit(other)),
    }
}

/// `FLOOR(time TO unit)` and `CEIL`. An instant is rounded on the wall clock and keeps its offset.
fn round(call: Call, up: bool) -> Result<Typed> {
    let call = call.takes(&[Text, Temporal])?;
    let (name, of) = (call.constant_text(0)?, call.type_of(1));
    let unit = match name {
        "DECADE" => Unit::Months(120),
        "CENTURY" => Unit::Months(1_200),
        "MILLENNIUM" => Unit::Months(12_000),
        _ => Unit::parse(name)?,
    };
    check_time_of_day(&of, unit.is_within_day(), name)?;
    // Flink rounds whole milliseconds, with two exceptions. A DATE goes up to the next day, and a
    // TIMESTAMP goes up to the next millisecond if it has finer digits.
    let head_start = match (&of, unit) {
        (DataType::Date32, Unit::Nanos(NANOS_PER_DAY)) if up => NANOS_PER_DAY,
        (DataType::Timestamp(_, None), Unit::Nanos(NANOS_PER_MILLI)) if up => NANOS_PER_MILLI - 1,
        _ => 0,
    };
    call.time(of, move |row| {
        let (stored, wall) = (row.stored(1)?, row.wall(1)?);
        let rounded = rounded(time::add_nanos(wall, head_start.into())?, unit, up)?;
        Ok(rounded.checked_sub_signed(wall - stored).ok_or_else(time::out_of_range)?)
    })
}

/// Weeks begin on Sunday. Above a day, Flink rounds up the date alone, whatever the time of day,
/// and it moves to the next quarter from every day but 1 January, and to the next decade, century
/// or millennium from every day.
fn rounded(time: NaiveDateTime, unit: Unit, up: bool) -> Result<NaiveDateTime> {
    let midnight = time.date().and_time(NaiveTime::MIN);
    match unit {
        Unit::Months(months @ 13..) => {
            // A decade begins with a year that ends in 0, and the longer units with one in 1.
            let (years, first) = (months as i32 / 12, i32::from(months > 120));
            let year = ((time.year() - first).div_euclid(years) + i32::from(up)) * years + first;
            let start = NaiveDate::from_ymd_opt(year, 1, 1).ok_or_else(time::out_of_range)?;
            Ok(start.and_time(NaiveTime::MIN))
        }
        Unit::Months(months) => {
            let month = time.month0() / months * months + 1;
            let start = NaiveDate::from_ymd_opt(time.year(), month, 1);
            let start = start.ok_or_else(time::out_of_range)?.and_time(NaiveTime::MIN);
            let is_at_start = if months == 1 { time.day() == 1 } else { time.ordinal() == 1 };
            time::add_months(start, if up && !is_at_start { months.into() } else { 0 })
        }
        Unit::WEEK => {
            let past = i128::from(time.weekday().num_days_from_sunday());
            let days = if up { (7 - past) % 7 } else { -past };
            time::add_nanos(midnight, days * i128::from(NANOS_PER_DAY))
        }
        Unit::Nanos(step) => {
            let nanos = (time - midnight).num_milliseconds() * NANOS_PER_MILLI;
            let steps = if up { (nanos + step - 1) / step } else { nanos / step };
            time::add_nanos(midnight, (steps * step).into())
        }
    }
}

fn add(call: Call) -> Result<Typed> {
    let call = call.takes(&[Text, Integer, Temporal])?;
    let (name, of) = (call.constant_text(0)?, call.type_of(2));
    let unit = Unit::parse(name)?;
    let of = match of {
        DataType::Date32 if unit.is_within_day() => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        DataType::Timestamp(TimeUnit::Second, zone) if unit == Unit::Nanos(NANOS_PER_MILLI) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone)
        }
        same => same,
    };
    // As a plain sum, it can bound an interval join.
    if let (Unit::Nanos(nanos), Some(count), DataType::Timestamp(_, None)) =
        (unit, call.constant_integer(1), &of)
        && let Some(nanos) = count.checked_mul(nanos)
    {
        let [_, _, time] = call.into_args()?;
        let by =
            ScalarValue::new_interval_mdn(0, (nanos / NANOS_PER_DAY) as i32, nanos % NANOS_PER_DAY);
        return Ok(Typed { expr: time.arrow_cast(&of).expr + lit(by), of });
    }
    call.time(of, move |row| {
        let (count, time) = (row.integer(1)?, row.stored(2)?);
        Ok(match unit {
            Unit::Months(months) => time::add_months(time, count.saturating_mul(months.into()))?,
            Unit::Nanos(nanos) => time::add_nanos(time, i128::from(count) * i128::from(nanos))?,
        })
    })
}

/// Whole units from the first time to the second, counted as the times are stored.
fn difference(call: Call) -> Result<Typed> {
    let call = call.takes(&[Text, Temporal, Temporal])?;
    let unit = Unit::parse(call.constant_text(0)?)?;
    let (from, to) = (call.type_of(1), call.type_of(2));
    let kind = |of: &DataType| {
        (matches!(of, DataType::Time32(_)), matches!(of, DataType::Timestamp(_, Some(_))))
    };
    if kind(&from) != kind(&to) {
        let (from, to) = (sql_name(&from), sql_name(&to));
        return Err(Error::script(format!("TIMESTAMPDIFF cannot count from {from} to {to}"))
            .with_help("CAST one to the other's type"));
    }
    call.number::<Int32Type>(move |row| {
        let (from, to) = (row.stored(1)?, row.stored(2)?);
        let count = match unit {
            Unit::Months(months) => months_between(from, to)? / i64::from(months),
            Unit::Nanos(nanos) => {
                let millis = to.and_utc().timestamp_millis() - from.and_utc().timestamp_millis();
                millis / (nanos / NANOS_PER_MILLI)
            }
        };
        Ok(count.try_into().map_err(|_| overflow(&DataType::Int32))?)
    })
}

/// Whole months between the dates, less one if the last is short by the time of day.
fn months_between(from: NaiveDateTime, to: NaiveDateTime) -> Result<i64> {
    let (early, late) = (from.min(to), from.max(to));
    let month = |time: NaiveDateTime| i64::from(time.year()) * 12 + i64::from(time.month());
    let mut months = month(late) - month(early);
    if time::add_months(early, months)?.date() > late.date() {
        months -= 1;
    }
    let months = if to < from { -months } else { months };
    let reached = time::add_months(from, months)?;
    Ok(months - i64::from(reached.date() == to.date() && to < reached))
}
