//! The clock, and conversions between times, numbers and text.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{NaiveDateTime, TimeDelta, Utc};

use super::prepared::Prepared;
use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Integer, Number, Text, Timestamp};
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::decimal::Shape;
use crate::sql::expr::rows::{Cell, Miss, Row, settle};
use crate::sql::expr::site::shortened;
use crate::sql::expr::time::{self, Parts, Pattern, Style, Zone};
use crate::types::SqlType;

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

/// The seconds of 0000-01-01 to 9999-12-31, outside of which TO_TIMESTAMP_LTZ gives NULL.
const EPOCH_SECONDS: std::ops::RangeInclusive<i64> = -62_167_219_200..=253_402_300_799;

pub(super) const FUNCTIONS: FunctionTable = &[
    ("CURRENT_TIMESTAMP", |call| clock(call, SqlType::TimestampLtz(3))),
    ("CURRENT_ROW_TIMESTAMP", |call| clock(call, SqlType::TimestampLtz(3))),
    ("NOW", |call| clock(call, SqlType::TimestampLtz(3))),
    ("LOCALTIMESTAMP", |call| clock(call, SqlType::Timestamp(3))),
    ("CURRENT_DATE", |call| clock(call, SqlType::Date)),
    ("CURRENT_TIME", |call| clock(call, SqlType::Time(0))),
    ("LOCALTIME", |call| clock(call, SqlType::Time(0))),
    ("DATE_FORMAT", date_format),
    ("FROM_UNIXTIME", from_unixtime),
    ("UNIX_TIMESTAMP", unix_timestamp),
    ("TO_DATE", to_date),
    ("TO_TIMESTAMP", to_timestamp),
    ("TO_TIMESTAMP_LTZ", |call| match call.type_of(0) {
        DataType::Utf8 => instant_from_text(call),
        DataType::Null if call.type_of(1).is_integer() => {
            let site = call.site;
            let [number, precision] = call.into_args()?;
            let args = vec![number.arrow_cast(&DataType::Int64), precision];
            instant_from_number(Call::new("TO_TIMESTAMP_LTZ", args, site))
        }
        DataType::Null => instant_from_text(call),
        _ => instant_from_number(call),
    }),
    ("CONVERT_TZ", convert_zone),
];

fn clock(call: Call, of: SqlType) -> Result<Typed> {
    call.takes(&[])?.volatile(of.to_arrow(), move |rows| {
        let now = Utc::now().naive_utc();
        let now = if let SqlType::TimestampLtz(_) = of { now } else { rows.zone.wall(now)? };
        rows.times(&of.to_arrow(), |_| Ok(now))
    })
}

fn date_format(call: Call) -> Result<Typed> {
    if call.type_of(0) == DataType::Utf8 {
        let call = call.takes(&[Text, Text])?;
        let input = Pattern::for_reading(DEFAULT_PATTERN, Style::Legacy)?;
        let output = Prepared::new(&call, 1, |text| Pattern::for_writing(text, Style::Legacy))?;
        return call.text(move |row, out| {
            let instant = read_instant(&input, row.text(0)?, *row.zone)?;
            output.with(row, |pattern| write_instant(pattern, instant, *row.zone, out))
        });
    }
    let call = call.takes(&[Timestamp, Text])?;
    let pattern = Prepared::new(&call, 1, |text| Pattern::for_writing(text, Style::Modern))?;
    call.text(move |row, out| {
        pattern.with(row, |pattern| Ok(pattern.write(row.wall(0)?, 0, out)?))
    })
}

fn write_instant(pattern: &Pattern, at: NaiveDateTime, zone: Zone, out: &mut String) -> Cell<()> {
    Ok(pattern.write(zone.wall(at)?, zone.offset(at).local_minus_utc(), out)?)
}

/// Reads with a pattern of the legacy style. An offset in the text overrides the zone.
fn read_instant(pattern: &Pattern, text: &str, zone: Zone) -> Cell<NaiveDateTime> {
    let parts = pattern.read(text)?.ok_or(Miss::Null)?;
    let wall = parts.carried().ok_or(Miss::Null)?;
    match parts.offset_seconds {
        Some(offset) => wall.checked_sub_signed(TimeDelta::seconds(offset)).ok_or(Miss::Null),
        None => Ok(zone.last_instant(wall)?),
    }
}

fn from_unixtime(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Integer], &[Text])?.or_default(1, DEFAULT_PATTERN);
    let pattern = Prepared::new(&call, 1, |text| Pattern::for_writing(text, Style::Legacy))?;
    call.text(move |row, out| {
        let seconds = row.integer(0)?;
        let instant = time::from_ticks(seconds, TimeUnit::Second).ok_or_else(|| {
            Error::data(format!("{seconds} seconds since 1970 is beyond the calendar"))
                .with_help("divide milliseconds by 1000")
        })?;
        pattern.with(row, |pattern| write_instant(pattern, instant, *row.zone, out))
    })
}

/// Text that does not have the pattern's form gives the least BIGINT, as Flink documents.
fn unix_timestamp(call: Call) -> Result<Typed> {
    if call.args.is_empty() {
        return call.volatile(DataType::Int64, |rows| {
            Ok(Arc::new(Int64Array::from_value(Utc::now().timestamp(), rows.len())))
        });
    }
    let call = call.takes_optional(&[Text], &[Text])?.or_default(1, DEFAULT_PATTERN);
    let pattern = Prepared::new(&call, 1, |text| Pattern::for_reading(text, Style::Legacy))?;
    call.number::<Int64Type>(move |row| {
        let text = row.text(0)?;
        pattern.with(row, |pattern| {
            let instant = settle(read_instant(pattern, text, *row.zone))?;
            Ok(instant.map_or(i64::MIN, |instant| instant.and_utc().timestamp_millis() / 1000))
        })
    })
}

fn to_date(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Text], &[Text])?;
    let pattern = Prepared::new(&call, 1, |text| Pattern::for_reading(text, Style::Legacy))?;
    call.time(DataType::Date32, move |row| match row.arity() {
        1 => Parts::date(row.text(0)?).and_then(Parts::exact).ok_or(Miss::Null),
        _ => pattern.with(row, |pattern| read_instant(pattern, row.text(0)?, Zone::UTC)),
    })
}

/// Reads with the row's pattern, if the call has one, and failing that in SQL's own form.
fn read_wall(row: Row, pattern: &Prepared<Pattern>) -> Cell<Option<NaiveDateTime>> {
    let text = row.text(0)?;
    let by_pattern = match row.arity() {
        1 => None,
        _ => pattern.with(row, |pattern| Ok(pattern.read(text)?.and_then(Parts::clamped)))?,
    };
    Ok(by_pattern.or_else(|| Parts::timestamp(text.trim())?.clamped()))
}

fn to_timestamp(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Text], &[Text])?;
    let pattern = Prepared::new(&call, 1, |text| Pattern::for_reading(text, Style::Modern))?;
    let of = SqlType::Timestamp(3).to_arrow();
    call.time(of, move |row| read_wall(row, &pattern)?.ok_or(Miss::Null))
}

/// The text is a time in UTC unless a zone is given, whatever the session's zone is. Text of another
/// form is NULL if there is a pattern, and an error if there is none.
fn instant_from_text(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Text], &[Text, Text])?;
    let pattern = Prepared::new(&call, 1, |text| Pattern::for_reading(text, Style::Modern))?;
    let zone = Prepared::new(&call, 2, Zone::parse)?;
    let precision = pattern.fixed().map_or(0, Pattern::precision).max(3);
    call.time(SqlType::TimestampLtz(precision).to_arrow(), move |row| {
        let Some(wall) = read_wall(row, &pattern)? else {
            if row.arity() > 1 {
                return Err(Miss::Null);
            }
            let error = Error::data(format!("'{}' is not a timestamp", shortened(row.text(0)?)));
            return Err(error.with_help("with a pattern, such text gives NULL").into());
        };
        if row.arity() > 2 { zone.with(row, |zone| Ok(zone.instant(wall)?)) } else { Ok(wall) }
    })
}

/// The number counts seconds, thousandths and so on, as the second argument says.
fn instant_from_number(call: Call) -> Result<Typed> {
    let mut call = call.takes_optional(&[Number], &[Integer])?.or_default(1, 3_i64);
    let check = |digits: i64| match u32::try_from(digits) {
        Ok(digits @ 0..=9) => Ok(digits),
        _ => Err(Error::script(format!("the precision must be 0 to 9, not {digits}"))),
    };
    let precision = call.constant_integer(1).map(check).transpose()?.unwrap_or(3).max(3);
    let of = SqlType::TimestampLtz(precision as u8).to_arrow();
    let result_digits = precision.next_multiple_of(3);
    let number = call.args.remove(0);
    let (scale, is_float) = (Shape::of(&number.of).map_or(0, |s| s.scale), number.of.is_floating());
    let is_decimal = number.of.is_decimal();
    call.args.insert(
        0,
        match (is_float, is_decimal) {
            (true, _) => number.arrow_cast(&DataType::Float64),
            (_, true) => number,
            _ => number.arrow_cast(&DataType::Int64),
        },
    );
    call.kernel(of.clone(), move |rows| {
        let ticks = rows.numbers(|row| {
            let digits = check(row.integer(1)?)?;
            let (count, digits) = if is_float {
                // Flink multiplies as doubles, so 0.25 of a second can come out as 249 ms.
                let nanos = row.double(0)? * f64::from(10_u32.pow(9 - digits));
                let ticks = (nanos as i128).div_euclid(10_i128.pow(9 - result_digits));
                (ticks.try_into().ok().filter(|_| !nanos.is_nan()), result_digits)
            } else if is_decimal {
                ((row.unscaled(0)? / 10_i128.pow(scale.into())).try_into().ok(), digits)
            } else {
                (Some(row.integer(0)?), digits)
            };
            rescale(count.ok_or(Miss::Null)?, digits, result_digits)
        })?;
        time::array_of(ticks, &of)
    })
}

/// A count of `10^-from` seconds as one of `10^-to`.
fn rescale(count: i64, from: u32, to: u32) -> Cell<i64> {
    if !EPOCH_SECONDS.contains(&count.div_euclid(10_i64.pow(from))) {
        return Err(Miss::Null);
    }
    match to.checked_sub(from) {
        Some(more) => Ok(count.checked_mul(10_i64.pow(more)).ok_or_else(time::out_of_range)?),
        None => Ok(count.div_euclid(10_i64.pow(from - to))),
    }
}

fn convert_zone(call: Call) -> Result<Typed> {
    let call = call.takes(&[Text, Text, Text])?;
    let pattern = Pattern::for_reading(DEFAULT_PATTERN, Style::Legacy)?;
    let (from, to) = (Prepared::new(&call, 1, Zone::parse)?, Prepared::new(&call, 2, Zone::parse)?);
    call.text(move |row, out| {
        let instant = from.with(row, |zone| read_instant(&pattern, row.text(0)?, *zone))?;
        to.with(row, |zone| write_instant(&pattern, instant, *zone, out))
    })
}
