//! CAST and TRY_CAST, and the conversions that expressions make by themselves.

mod nested;
mod number;
mod on_misfit;
mod text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, new_null_array};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::DataType;
use chrono::{NaiveDate, NaiveDateTime, Timelike};

pub(super) use self::number::parse_float;
pub(super) use self::on_misfit::OnMisfit;
pub(super) use self::text::render;
use super::call::{Call, Typed, sql_name};
use super::decimal::Shape;
use super::interval;
use super::rows::{ArgumentRows, Cell, Miss, Row};
use super::site::{Site, shortened};
use super::time::{self, Parts, Zone};
use crate::error::{Error, Result};
use crate::sql::syntax::parse_type_text;
use crate::types::SqlType;

/// Binds `CAST(value AS type)` and `TRY_CAST`.
pub(super) fn explicit(call: Call) -> Result<Typed> {
    let to = parse_type_text(call.constant_text(1)?)?;
    let on_misfit = if call.name == "cast" { OnMisfit::Fail } else { OnMisfit::Null };
    let site = call.site;
    let [value, _] = call.into_args()?;
    let cast = bind(value, &to, on_misfit, site)?;
    // In GROUP BY, DataFusion would take a BIGINT literal for a position.
    Ok(if to == SqlType::BigInt { cast } else { fold(&cast).and_then(Result::ok).unwrap_or(cast) })
}

/// `TYPEOF(value)`: the name of the type that carries the value.
pub(super) fn type_of(call: Call) -> Result<Typed> {
    if call.args.len() == 2 {
        return Err(Error::unsupported("TYPEOF with a second argument is not supported"));
    }
    let [value] = call.into_args()?;
    Ok(Typed::literal(sql_name(&value.of)))
}

impl Typed {
    /// The value in another type, as an expression converts it without being told.
    pub(super) fn coerce(self, to: &DataType, site: &Site) -> Result<Self> {
        let widens = match (Shape::of(&self.of), Shape::of(to)) {
            (Some(from), Some(target)) if self.of.is_integer() || to.is_decimal() => {
                from.whole() <= target.whole() && from.scale <= target.scale
            }
            _ => to.is_floating() && (self.of.is_integer() || self.of == DataType::Float32),
        };
        if widens || self.of == *to || self.of.is_null() || matches!(to, DataType::Decimal256(..)) {
            return Ok(self.arrow_cast(to));
        }
        let cast = self.cast(to, site)?;
        fold(&cast).unwrap_or(Ok(cast))
    }

    /// The value in another type, as CAST converts it.
    pub(super) fn cast(self, to: &DataType, site: &Site) -> Result<Self> {
        let target = SqlType::from_arrow(to).ok_or_else(|| refusal(&self.of, &sql_name(to)))?;
        bind(self, &target, OnMisfit::Fail, site)
    }
}

/// Computes the cast of a literal now, unless it depends on the session's zone.
fn fold(cast: &Typed) -> Option<Result<Typed>> {
    let is_instant = |of: &DataType| matches!(of, DataType::Timestamp(_, Some(_)));
    let datafusion::logical_expr::Expr::ScalarFunction(function) = &cast.expr else { return None };
    let from = function.args.first()?.as_literal()?;
    let is_cast = function.name().contains("CAST_AS_");
    let needs_zone = is_instant(&from.data_type()) != is_instant(&cast.of) || cast.of.is_nested();
    (is_cast && !needs_zone).then(|| cast.evaluate())?
}

fn bind(value: Typed, to: &SqlType, on_misfit: OnMisfit, site: &Site) -> Result<Typed> {
    let of = to.to_arrow();
    if value.of.is_null() {
        return Ok(value.arrow_cast(&of));
    }
    let value = nested::type_nulls(value, &of, site)?;
    if matches!((&value.of, to), (DataType::Interval(_), SqlType::Char(_) | SqlType::Varchar(_))) {
        return bind(interval::to_text(value, site)?, to, on_misfit, site);
    }
    if value.of == of && SqlType::from_arrow(&of).as_ref() == Some(to) {
        return Ok(value);
    }
    if !SqlType::from_arrow(&value.of).is_some_and(|from| is_castable(&from, to)) {
        return Err(refusal(&value.of, &to.to_string()));
    }
    let name = format!("{}CAST_AS_{to}", if on_misfit == OnMisfit::Null { "TRY_" } else { "" });
    let to = to.clone();
    Call::new(&name, vec![value], site)
        .kernel(of, move |rows| convert(&rows.column(0)?, &to, on_misfit, rows.zone))
}

fn refusal(from: &DataType, to: &str) -> Error {
    let error = Error::script(format!("cannot cast {} to {to}", sql_name(from)));
    match from {
        _ if from.is_numeric() && to.starts_with("TIMESTAMP") => {
            error.with_help("use TO_TIMESTAMP_LTZ(n, 3) for milliseconds, or (n, 0) for seconds")
        }
        DataType::Timestamp(..) => {
            error.with_help("UNIX_TIMESTAMP(CAST(time AS STRING)) gives seconds since 1970")
        }
        DataType::Interval(_) => error.with_help("EXTRACT(EPOCH FROM interval) gives its seconds"),
        _ => error,
    }
}

fn is_castable(from: &SqlType, to: &SqlType) -> bool {
    use SqlType as T;
    let (source, target) = (from.to_arrow(), to.to_arrow());
    match (from, to) {
        (T::Array(from), T::Array(to)) => is_castable(from, to),
        (T::Map(key, value), T::Map(to_key, to_value)) => {
            is_castable(key, to_key) && is_castable(value, to_value)
        }
        (T::Row(from), T::Row(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|(a, b)| is_castable(&a.1, &b.1))
        }
        (_, T::Char(_) | T::Varchar(_)) => true,
        (T::Char(_) | T::Varchar(_), _) => !target.is_nested(),
        (T::Date, T::Time(_)) | (T::Time(_), T::Date) => false,
        (T::Boolean, _) => *to == T::Boolean || target.is_numeric(),
        (_, T::Boolean) => source.is_integer(),
        _ => {
            source == target
                || (source.is_numeric() && target.is_numeric())
                || (source.is_temporal() && target.is_temporal())
        }
    }
}

/// Converts an array to a type that its own can be cast to.
pub(super) fn convert(
    values: &ArrayRef,
    to: &SqlType,
    on_misfit: OnMisfit,
    zone: Zone,
) -> Result<ArrayRef> {
    let target = to.to_arrow();
    let Some(from) = SqlType::from_arrow(values.data_type()) else {
        return match values.data_type() {
            DataType::Null => Ok(new_null_array(&target, values.len())),
            other => Err(refusal(other, &to.to_string())),
        };
    };
    if from == *to && *values.data_type() == target {
        return Ok(Arc::clone(values));
    }
    let values = [arrow_cast(values, &from.to_arrow())?];
    let rows = ArgumentRows::new(&values, values[0].len(), zone);
    let [values] = &values;
    // Each conversion gives NULL for a value that does not fit.
    let converted = match to {
        SqlType::Array(_) | SqlType::Map(..) | SqlType::Row(_) => {
            let part =
                |part: &ArrayRef, to: &SqlType, on_misfit| convert(part, to, on_misfit, zone);
            return nested::convert(values, to, on_misfit, &part);
        }
        SqlType::Char(_) | SqlType::Varchar(_) => text::fit(render(values, zone)?, to)?,
        SqlType::Binary(length) => bytes(values, *length as usize, true)?,
        SqlType::Varbinary(length) => bytes(values, *length as usize, false)?,
        _ if target.is_temporal() => {
            let ticks = rows
                .numbers(|row| time::ticks(temporal(row, &from, to)?, &target).ok_or(Miss::Null))?;
            time::array_of(ticks, &target)?
        }
        _ => number::convert(&rows, &target)?,
    };
    if on_misfit == OnMisfit::Fail
        && converted.null_count() > values.null_count()
        && let Some(row) = (0..values.len()).find(|&i| converted.is_null(i) && values.is_valid(i))
    {
        return Err(misfit(&values.slice(row, 1), to, zone)?);
    }
    Ok(converted)
}

fn misfit(value: &ArrayRef, to: &SqlType, zone: Zone) -> Result<Error> {
    let text = shortened(render(value, zone)?.as_string::<i32>().value(0));
    Ok(match value.data_type() {
        DataType::Utf8 => Error::data(format!("'{text}' is not a valid {to}"))
            .with_help("TRY_CAST gives NULL for such a value"),
        _ => Error::data(format!("{text} does not fit {to}")),
    })
}

fn bytes(values: &ArrayRef, length: usize, pad: bool) -> Result<ArrayRef> {
    let values = arrow_cast(values, &DataType::Binary)?;
    if pad && length.saturating_mul(values.len()) > super::rows::MAX_TEXT_BYTES {
        return Err(super::rows::too_much_text());
    }
    let fit = |value: &[u8]| {
        let mut value = value.to_vec();
        value.resize(if pad { length } else { length.min(value.len()) }, 0);
        value
    };
    Ok(Arc::new(values.as_binary::<i32>().iter().map(|v| v.map(fit)).collect::<BinaryArray>()))
}

/// A value of a date, time or string type, as the date or time type `to` stores it.
fn temporal(row: Row, from: &SqlType, to: &SqlType) -> Cell<NaiveDateTime> {
    let time = match (from, to) {
        (SqlType::Varchar(_), SqlType::Date) => {
            Parts::date(row.text(0)?).and_then(Parts::exact).ok_or(Miss::Null)?
        }
        (SqlType::Varchar(_), SqlType::Time(_)) => {
            Parts::time(row.text(0)?).and_then(Parts::exact).ok_or(Miss::Null)?
        }
        (SqlType::Varchar(_), _) => {
            Parts::timestamp(row.text(0)?).and_then(Parts::clamped).ok_or(Miss::Null)?
        }
        (SqlType::TimestampLtz(_), SqlType::TimestampLtz(_)) => row.stored(0)?,
        _ => row.wall(0)?,
    };
    let (time, precision) = match (from, to) {
        (SqlType::TimestampLtz(_), SqlType::TimestampLtz(precision)) => (time, precision),
        (_, SqlType::TimestampLtz(precision)) => (row.zone.instant(time)?, precision),
        (_, SqlType::Timestamp(precision)) => (time, precision),
        (_, SqlType::Time(precision)) => (NaiveDate::default().and_time(time.time()), precision),
        _ => return Ok(time),
    };
    let step = 10_u32.pow(9 - u32::from(*precision));
    time.with_nanosecond(time.nanosecond() / step * step).ok_or(Miss::Null)
}
