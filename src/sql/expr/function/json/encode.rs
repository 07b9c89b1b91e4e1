//! SQL values as JSON text.

use std::collections::BTreeMap;
use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use datafusion::common::ScalarValue;

use super::write::{quoted, reformat, write_each, write_scalar};
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Any, Text};
use crate::sql::expr::call::{Call, Typed, sql_name};
use crate::sql::expr::cast::render;
use crate::sql::expr::function::collection::items::{Collections, parts};
use crate::sql::expr::kernel::Kernel;
use crate::sql::expr::rows::{ArgumentRows, Cell, Miss};
use crate::sql::expr::site::shortened;
use crate::sql::expr::time::Zone;

/// The functions whose results another embeds as they are, and not as strings.
const MAKE_JSON: [&str; 3] = ["JSON", "JSON_ARRAY", "JSON_OBJECT"];

fn check_encodable(of: &DataType, function: &str) -> Result<()> {
    let parts = parts(of);
    let is_encodable = match of {
        DataType::Map(..) => parts[0] == DataType::Utf8,
        DataType::Time32(_) | DataType::Interval(_) => false,
        _ => true,
    };
    if !is_encodable {
        return Err(Error::unsupported(format!("{function} of {} is not supported", sql_name(of)))
            .with_help("CAST it, or a map's keys, to STRING"));
    }
    parts.iter().try_for_each(|part| check_encodable(part, function))
}

fn text_at(texts: &ArrayRef, index: usize) -> Option<&str> {
    texts.is_valid(index).then(|| texts.as_string::<i32>().value(index))
}

fn write_array<'a>(items: impl Iterator<Item = Option<&'a str>>, out: &mut String) -> Cell<()> {
    write_each(out, ['[', ']'], items, |item, out| Ok(out.write_str(item.unwrap_or("null"))?))
}

fn write_object(members: BTreeMap<&str, Option<&str>>, out: &mut String) -> Cell<()> {
    write_each(out, ['{', '}'], members, |(key, value), out| {
        Ok(write!(out, "{}:{}", quoted(key), value.unwrap_or("null"))?)
    })
}

/// Each value as JSON text. NULL stays NULL.
fn encode(values: &ArrayRef) -> Result<ArrayRef> {
    let rows = ArgumentRows::new(std::slice::from_ref(values), values.len(), Zone::UTC);
    match values.data_type() {
        DataType::List(_) => {
            let lists = Collections::new(&rows);
            let items = encode(lists.items)?;
            rows.texts(|row, out| write_array(lists.range(row)?.map(|i| text_at(&items, i)), out))
        }
        DataType::Map(..) => {
            let (maps, items) = (Collections::new(&rows), encode(values.as_map().values())?);
            let keys = render(maps.items, Zone::UTC)?;
            let member = |entry| Some((text_at(&keys, entry)?, text_at(&items, entry)));
            rows.texts(|row, out| write_object(maps.range(row)?.filter_map(member).collect(), out))
        }
        DataType::Struct(fields) => {
            let columns = values.as_struct().columns().iter().map(encode);
            let columns = columns.collect::<Result<Vec<_>>>()?;
            rows.texts(|row, out| {
                let (index, names) = (row.index(0)?, fields.iter().map(|f| f.name().as_str()));
                write_object(names.zip(columns.iter().map(|c| text_at(c, index))).collect(), out)
            })
        }
        DataType::Binary => {
            rows.texts(|row, out| Ok(write!(out, "\"{}\"", STANDARD.encode(row.bytes(0)?))?))
        }
        of => {
            let texts = render(values, Zone::UTC)?;
            rows.texts(|row, out| {
                write_simple(texts.as_string::<i32>().value(row.index(0)?), of, out)
            })
        }
    }
}

/// Writes a value that has no parts, from what CAST to STRING makes of it.
fn write_simple(text: &str, of: &DataType, out: &mut String) -> Cell<()> {
    match of {
        DataType::Boolean => out.push_str(&text.to_lowercase()),
        DataType::Decimal128(..) => write_scalar(text, out)?,
        DataType::Timestamp(_, zone) => {
            let (time, fraction) = text.split_once('.').unwrap_or((text, ""));
            let fraction = fraction.trim_end_matches('0');
            let point = if fraction.is_empty() { "" } else { "." };
            let zone = if zone.is_some() { "Z" } else { "" };
            write!(out, "\"{}{point}{fraction}{zone}\"", time.replace(' ', "T"))?;
        }
        _ if of.is_numeric() && !text.ends_with(char::is_alphabetic) => out.push_str(text),
        _ => out.push_str(&quoted(text)),
    }
    Ok(())
}

pub(super) fn string(call: Call) -> Result<Typed> {
    let call = call.takes(&[Any])?;
    check_encodable(&call.type_of(0), call.name)?;
    call.kernel(DataType::Utf8, |rows| encode(&rows.column(0)?))
}

/// A value that `call` is to embed, as JSON text.
pub(in crate::sql::expr::function) fn as_json(value: Typed, call: &Call) -> Result<Typed> {
    if Kernel::of(&value.expr).is_some_and(|inner| MAKE_JSON.iter().any(|name| inner.is(name))) {
        return Ok(value);
    }
    check_encodable(&value.of, call.name)?;
    string(Call::new("JSON_STRING", vec![value], call.site))
}

/// `JSON(text)`, which says that the text is JSON already. Empty text is NULL.
pub(super) fn raw(call: Call) -> Result<Typed> {
    call.takes(&[Text])?.text(|row, out| match row.text(0)?.trim() {
        "" => Err(Miss::Null),
        text if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            reformat(text, 0, out)
        }
        text => Err(Error::data(format!("'{}' is not JSON", shortened(text))).into()),
    })
}

/// Converts every `step`th argument after the first, in which the parser says whether to keep
/// NULLs.
fn with_json_values<'a>(mut call: Call<'a>, step: usize, form: &str) -> Result<(Call<'a>, bool)> {
    let Some(&ScalarValue::Boolean(Some(keeps_nulls))) = call.constant(0) else {
        return Err(call.mismatch(form));
    };
    for arg in (step..call.args.len()).step_by(step) {
        call.args[arg] = as_json(call.args[arg].clone(), &call)?;
    }
    Ok((call, keeps_nulls))
}

pub(super) fn array(call: Call) -> Result<Typed> {
    let (call, keeps_nulls) = with_json_values(call, 1, "value, …")?;
    call.text(move |row, out| {
        let items = (1..row.arity()).map(|arg| row.text(arg).ok());
        write_array(items.filter(|item| keeps_nulls || item.is_some()), out)
    })
}

pub(super) fn object(call: Call) -> Result<Typed> {
    let (call, keeps_nulls) = with_json_values(call, 2, "key VALUE value, …")?;
    let mut members = BTreeMap::new();
    for arg in (2..call.args.len()).step_by(2) {
        let refusal = |_| Error::unsupported("the keys of JSON_OBJECT must be string literals");
        members.insert(call.constant_text(arg - 1).map_err(refusal)?.to_owned(), arg);
    }
    let members: Vec<_> = members.into_iter().map(|(key, arg)| (quoted(&key), arg)).collect();
    call.text(move |row, out| {
        let present = members.iter().filter_map(|(key, arg)| {
            Some((key, row.text(*arg).ok().or(keeps_nulls.then_some("null"))?))
        });
        write_each(out, ['{', '}'], present, |(key, text), out| Ok(write!(out, "{key}:{text}")?))
    })
}

/// Joins an array of JSON texts. A NULL array has none.
pub(in crate::sql::expr::function) fn array_of_items(call: Call) -> Result<Typed> {
    call.kernel(DataType::Utf8, |rows| {
        let lists = Collections::new(rows);
        rows.texts(|row, out| {
            write_array(lists.range(row).unwrap_or_default().map(|i| text_at(lists.items, i)), out)
        })
    })
}

/// Joins an array of rows, each a key and JSON text. The second argument says whether to keep NULLs.
pub(in crate::sql::expr::function) fn object_of_members(call: Call) -> Result<Typed> {
    call.kernel(DataType::Utf8, |rows| {
        let lists = Collections::new(rows);
        let columns = lists.items.as_struct().columns();
        rows.texts(|row, out| {
            let mut members = BTreeMap::new();
            for item in lists.range(row).unwrap_or_default() {
                let key = text_at(&columns[0], item).ok_or_else(|| Error::data("a key is NULL"))?;
                if members.insert(key, text_at(&columns[1], item)).is_some() {
                    let message = format!("two rows of a group have the key '{}'", shortened(key));
                    return Err(Error::data(message).into());
                }
            }
            let keeps_nulls = row.boolean(1)?;
            members.retain(|_, value| keeps_nulls || value.is_some());
            write_object(members, out)
        })
    })
}
