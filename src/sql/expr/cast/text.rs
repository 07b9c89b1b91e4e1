//! Casts to strings.

use std::fmt::{self, Debug, UpperExp, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Float32Type};
use chrono::{Datelike, Timelike};

use crate::error::Result;
use crate::format::text::with_all_digits;
use crate::sql::expr::rows::ArgumentRows;
use crate::sql::expr::time::Zone;
use crate::types::{MAX_LENGTH, SqlType, precision_of};

/// Each value as `CAST(value AS STRING)` spells it.
pub(in crate::sql::expr) fn render(values: &ArrayRef, zone: Zone) -> Result<ArrayRef> {
    let rows = ArgumentRows::new(std::slice::from_ref(values), values.len(), zone);
    match values.data_type() {
        DataType::Utf8 => Ok(Arc::clone(values)),
        DataType::Boolean => rows.texts(|row, out| {
            let value = values.as_boolean().value(row.index(0)?);
            Ok(out.write_str(if value { "TRUE" } else { "FALSE" })?)
        }),
        DataType::Float32 => rows.texts(|row, out| {
            Ok(write_double(values.as_primitive::<Float32Type>().value(row.index(0)?), out)?)
        }),
        DataType::Float64 => rows.texts(|row, out| Ok(write_double(row.double(0)?, out)?)),
        DataType::Binary => rows.texts(|row, out| {
            let bytes = values.as_binary::<i32>().value(row.index(0)?);
            Ok(out.write_str(&String::from_utf8_lossy(bytes))?)
        }),
        of @ (DataType::Timestamp(unit, _) | DataType::Time32(unit)) => {
            let digits = usize::from(precision_of(*unit));
            rows.texts(|row, out| {
                let time = row.wall(0)?;
                if matches!(of, DataType::Timestamp(..)) {
                    write!(out, "{:04}-{:02}-{:02} ", time.year(), time.month(), time.day())?;
                }
                write!(out, "{:02}:{:02}:{:02}", time.hour(), time.minute(), time.second())?;
                if digits > 0 {
                    let fraction = time.nanosecond() / 10_u32.pow(9 - digits as u32);
                    write!(out, ".{fraction:0digits$}")?;
                }
                // A TIME loses the zeros at the end of its fraction, but keeps one digit.
                if digits > 0 && matches!(of, DataType::Time32(_)) {
                    let shortest = out.len() + 1 - digits;
                    out.truncate(out.trim_end_matches('0').len().max(shortest));
                }
                Ok(())
            })
        }
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let items = render(lists.values(), zone)?;
            rows.texts(|row, out| {
                let range = &lists.value_offsets()[row.index(0)?..];
                let items = (range[0]..range[1]).map(|item| shown(&items, item as usize));
                Ok(write_all(out, '[', items, ']')?)
            })
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            let (keys, items) = (render(maps.keys(), zone)?, render(maps.values(), zone)?);
            rows.texts(|row, out| {
                let range = &maps.value_offsets()[row.index(0)?..];
                let entries = (range[0] as usize..range[1] as usize).map(|entry| {
                    let (key, item) = (shown(&keys, entry), shown(&items, entry));
                    fmt::from_fn(move |f| write!(f, "{key}={item}"))
                });
                Ok(write_all(out, '{', entries, '}')?)
            })
        }
        DataType::Struct(_) => {
            let fields = values.as_struct().columns().iter().map(|field| render(field, zone));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            rows.texts(|row, out| {
                let index = row.index(0)?;
                Ok(write_all(out, '(', fields.iter().map(|field| shown(field, index)), ')')?)
            })
        }
        DataType::Decimal128(..) => Ok(arrow_cast(&with_all_digits(values)?, &DataType::Utf8)?),
        _ => Ok(arrow_cast(values, &DataType::Utf8)?),
    }
}

fn shown(texts: &ArrayRef, index: usize) -> &str {
    if texts.is_null(index) { "NULL" } else { texts.as_string::<i32>().value(index) }
}

fn write_all(
    out: &mut String,
    open: char,
    items: impl Iterator<Item = impl fmt::Display>,
    close: char,
) -> fmt::Result {
    out.push(open);
    for (position, item) in items.enumerate() {
        write!(out, "{}{item}", if position > 0 { ", " } else { "" })?;
    }
    out.write_char(close)
}

/// Java's spelling: `0.001`, `1.0E7`, `-Infinity`.
fn write_double<T>(value: T, out: &mut String) -> fmt::Result
where
    T: Copy + Debug + UpperExp + Into<f64>,
{
    let wide: f64 = value.into();
    if wide.is_infinite() {
        return out.write_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    }
    if wide == 0.0 || wide.is_nan() || (1e-3..1e7).contains(&wide.abs()) {
        return write!(out, "{value:?}");
    }
    let start = out.len();
    write!(out, "{value:E}")?;
    if let Some(exponent) = out[start..].find('E').filter(|_| !out[start..].contains('.')) {
        out.insert_str(start + exponent, ".0");
    }
    Ok(())
}

/// Cuts strings to the type's length, and pads those of a CHAR.
pub(super) fn fit(texts: ArrayRef, to: &SqlType) -> Result<ArrayRef> {
    let (length, pad) = match *to {
        SqlType::Char(length) => (length as usize, true),
        SqlType::Varchar(length) if length < MAX_LENGTH => (length as usize, false),
        _ => return Ok(texts),
    };
    ArgumentRows::new(std::slice::from_ref(&texts), texts.len(), Zone::UTC).texts(|row, out| {
        let padding = std::iter::repeat_n(' ', if pad { length } else { 0 });
        out.extend(row.text(0)?.chars().chain(padding).take(length));
        Ok(())
    })
}
