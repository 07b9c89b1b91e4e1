//! Values as Java Paimon spells them in its system tables.

use std::time::Duration;

use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, Local, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Utc};
use paimon::spec::{BinaryRow, DataField, DataType, Datum};

use crate::error::{Error, Result};
use crate::format::text::write_float;

/// The values of a partition's keys, as in `{2026-01-01, 8}`.
pub(super) fn partition(row: &BinaryRow, fields: &[DataField]) -> Result<String> {
    Ok(format!("{{{}}}", values(row, fields)?))
}

/// The values of `fields` in `row`, with commas between them.
pub(super) fn values(row: &BinaryRow, fields: &[DataField]) -> Result<String> {
    let values = fields.iter().enumerate().map(|(at, field)| value(row, at, field));
    Ok(values.collect::<Result<Vec<_>>>()?.join(", "))
}

/// The value of `field`, which is at position `at` in `row`.
pub(super) fn value(row: &BinaryRow, at: usize, field: &DataField) -> Result<String> {
    let Some(datum) = row.get_datum(at, field.data_type())? else { return Ok("null".to_owned()) };
    spell(datum, field.data_type()).ok_or_else(|| {
        Error::data(format!("a manifest has a value of `{}` that cannot be shown", field.name()))
    })
}

/// The text of a value, unless it is beyond the calendar or has no text.
fn spell(datum: Datum, of: &DataType) -> Option<String> {
    let digits = match of {
        DataType::Time(of) => of.precision(),
        DataType::Timestamp(of) => of.precision(),
        DataType::LocalZonedTimestamp(of) => of.precision(),
        _ => 0,
    } as usize;
    let mut text = String::new();
    Some(match datum {
        Datum::Bool(value) => value.to_string(),
        Datum::TinyInt(value) => value.to_string(),
        Datum::SmallInt(value) => value.to_string(),
        Datum::Int(value) => value.to_string(),
        Datum::Long(value) => value.to_string(),
        Datum::Float(value) => write_float(value, &mut text).ok().and(Some(text))?,
        Datum::Double(value) => write_float(value, &mut text).ok().and(Some(text))?,
        Datum::Decimal { unscaled, scale, .. } => {
            Decimal128Type::format_decimal(unscaled, Decimal128Type::MAX_PRECISION, scale as i8)
        }
        Datum::String(value) => value,
        Datum::Bytes(value) => String::from_utf8_lossy(&value).into_owned(),
        Datum::Date(days) => instant(i64::from(days) * 86_400_000, 0)?.date_naive().to_string(),
        Datum::Time(millis) => time(instant(millis.into(), 0)?.time(), digits),
        Datum::Timestamp { millis, nanos } => {
            timestamp(instant(millis, nanos)?.naive_utc(), digits)
        }
        Datum::LocalZonedTimestamp { millis, nanos } => {
            let local = instant(millis, nanos)?.with_timezone(&Local).fixed_offset();
            timestamp(local.naive_utc().checked_add_offset(*local.offset())?, digits)
        }
        Datum::Variant { .. } => return None,
    })
}

fn instant(millis: i64, nanos: i32) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_millis(millis)?
        .checked_add_signed(TimeDelta::nanoseconds(nanos.into()))
}

/// A time of day. Its fraction has at least one digit, and no trailing zeros beyond that.
fn time(time: NaiveTime, digits: usize) -> String {
    let needed = format!("{:09}", time.nanosecond()).trim_end_matches('0').len();
    with_fraction(time, digits.min(needed.max(1)))
}

/// A timestamp, whose fraction has all the digits of its type.
fn timestamp(time: NaiveDateTime, digits: usize) -> String {
    format!("{} {}", time.date(), with_fraction(time.time(), digits))
}

fn with_fraction(time: NaiveTime, digits: usize) -> String {
    let point = if digits > 0 { "." } else { "" };
    let fraction = format!("{:09}", time.nanosecond());
    format!("{}{point}{fraction:.digits$}", time.format("%H:%M:%S"))
}

/// A duration in the form of ISO 8601, as in `PT72H` or `PT1M0.5S`.
pub(super) fn duration(seconds: f64) -> String {
    let length = Duration::try_from_secs_f64(seconds.abs()).unwrap_or_default();
    let (whole, nanos) = (length.as_secs(), length.subsec_nanos());
    let mut text = String::from(if seconds < 0.0 { "-PT" } else { "PT" });
    for (count, unit) in [(whole / 3600, 'H'), (whole / 60 % 60, 'M')] {
        if count > 0 {
            text += &format!("{count}{unit}");
        }
    }
    if nanos > 0 {
        text += &format!("{}S", format!("{}.{nanos:09}", whole % 60).trim_end_matches('0'));
    } else if whole % 60 > 0 || whole == 0 {
        text += &format!("{}S", whole % 60);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::duration;

    #[test]
    fn durations_are_spelled_as_in_java() {
        let spelled = [0.0, 0.5, 60.0, 90.0, 3600.25, 259_200.0].map(duration);
        assert_eq!(spelled, ["PT0S", "PT0.5S", "PT1M", "PT1M30S", "PT1H0.25S", "PT72H"]);
    }
}
