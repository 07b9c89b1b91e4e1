//! Casts to numbers and to BOOLEAN. A value that does not fit becomes NULL.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};

use crate::error::Result;
use crate::sql::expr::decimal::{self, Rounding, Shape};
use crate::sql::expr::rows::{ArgumentRows, Cell, Miss, Row};

pub(super) fn convert(rows: &ArgumentRows, to: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    let values = rows.array(0);
    let via = |step: ArrayRef| convert(&ArgumentRows::new(&[step], rows.len(), rows.zone), to);
    Ok(match (values.data_type(), to) {
        (T::Utf8, T::Boolean) => rows.booleans(|row| parse_boolean(row.text(0)?))?,
        (T::Utf8, T::Float32) => {
            Arc::new(rows.numbers::<Float32Type>(|row| parse_float(row.text(0)?))?)
        }
        (T::Utf8, T::Float64) => {
            Arc::new(rows.numbers::<Float64Type>(|row| parse_float(row.text(0)?))?)
        }
        (T::Utf8, _) if to.is_integer() => {
            via(Arc::new(rows.numbers::<Int64Type>(|row| parse_integer(row.text(0)?))?))?
        }
        (T::Utf8, T::Decimal128(_, scale)) => decimals(rows, to, |row| {
            Ok(decimal::parse(trim(row.text(0)?), (*scale).into(), Rounding::HalfUp))
        })?,
        (T::Boolean, T::Decimal128(..)) => via(arrow_cast(values, &T::Int64)?)?,
        (T::Float32, T::Decimal128(..)) => via(arrow_cast(values, &T::Float64)?)?,
        (T::Float64, T::Decimal128(_, scale)) => decimals(rows, to, |row| {
            Ok(decimal::from_double(row.double(0)?, (*scale).into(), Rounding::HalfUp))
        })?,
        (T::Decimal128(_, scale), T::Float32 | T::Float64) => {
            let to_double = |value| decimal::to_double(value, (*scale).into());
            via(Arc::new(
                values.as_primitive::<Decimal128Type>().unary::<_, Float64Type>(to_double),
            ))?
        }
        (T::Float64, T::Float32) => {
            Arc::new(values.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(|value| {
                Some(value as f32).filter(|narrow| narrow.is_finite() == value.is_finite())
            }))
        }
        // Arrow truncates to an integer, and rounds half up to a smaller scale, as Flink does.
        _ => arrow_cast(values, to)?,
    })
}

fn decimals(
    rows: &ArgumentRows,
    to: &DataType,
    each: impl Fn(Row) -> Cell<Option<i128>>,
) -> Result<ArrayRef> {
    let limit = Shape::of(to).map_or(0, Shape::limit);
    let values = rows.numbers::<Decimal128Type>(|row| {
        each(row)?.filter(|value| value.unsigned_abs() < limit).ok_or(Miss::Null)
    })?;
    Ok(Arc::new(values.with_data_type(to.clone())))
}

/// Java's `trim`.
fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

fn parse_boolean(text: &str) -> Cell<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "t", "yes", "y", "1"]) {
        Ok(true)
    } else if among(["false", "f", "no", "n", "0"]) {
        Ok(false)
    } else {
        Err(Miss::Null)
    }
}

/// A fraction is dropped, and an exponent is not allowed.
fn parse_integer(text: &str) -> Cell<i64> {
    let text = text.trim_matches(' ');
    match text.split_once('.') {
        Some((_, fraction)) if !fraction.bytes().all(|b| b.is_ascii_digit()) => Err(Miss::Null),
        Some(("" | "-" | "+", _)) => Ok(0),
        Some((whole, _)) => whole.parse().map_err(|_| Miss::Null),
        None => text.parse().map_err(|_| Miss::Null),
    }
}

/// Java allows a suffix `d` or `f`, and only its own spellings of NaN and infinity.
pub(in crate::sql::expr) fn parse_float<T: FromStr>(text: &str) -> Cell<T> {
    let text = trim(text);
    let number = match text.trim_start_matches(['-', '+']) {
        "NaN" | "Infinity" => text,
        digits if digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
            text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text)
        }
        _ => return Err(Miss::Null),
    };
    number.parse().map_err(|_| Miss::Null)
}
