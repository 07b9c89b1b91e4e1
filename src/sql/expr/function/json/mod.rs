//! Functions of JSON text.

mod encode;
mod path;
mod query;
mod write;

use std::fmt::Write;

use serde_json::value::RawValue;

pub(super) use self::encode::{array_of_items, as_json, object_of_members};
use super::table::FunctionTable;
use crate::error::Result;
use crate::sql::expr::call::Param::Text;
use crate::sql::expr::call::{Call, Typed};

pub(super) const FUNCTIONS: FunctionTable = &[
    ("JSON_VALUE", query::value),
    ("JSON_QUERY", query::query),
    ("JSON_EXISTS", query::exists),
    ("JSON", encode::raw),
    ("JSON_ARRAY", encode::array),
    ("JSON_OBJECT", encode::object),
    ("JSON_STRING", encode::string),
    ("JSON_QUOTE", quote),
    ("JSON_UNQUOTE", unquote),
    ("is_json", is_json),
];

/// `text IS JSON kind`, which is FALSE for NULL. Like Flink, it reads only the first value.
fn is_json(call: Call) -> Result<Typed> {
    let call = call.takes(&[Text, Text])?;
    let is_of_kind: fn(&str) -> bool = match call.constant_text(1)? {
        "OBJECT" => |json| json.starts_with('{'),
        "ARRAY" => |json| json.starts_with('['),
        "SCALAR" => |json| !json.starts_with(['{', '[']),
        _ => |_| true,
    };
    call.predicate(move |row| {
        Ok(first_value(row.text(0).unwrap_or_default()).is_some_and(is_of_kind))
    })
}

/// The JSON value with which `text` begins.
fn first_value(text: &str) -> Option<&str> {
    let first = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().next()?;
    first.ok().map(RawValue::get)
}

/// Escapes `/` too, and all that is not ASCII.
fn quote(call: Call) -> Result<Typed> {
    call.takes(&[Text])?.text(|row, out| {
        for unit in write::quoted(row.text(0)?).encode_utf16() {
            match u8::try_from(unit) {
                Ok(b'/') => out.push_str("\\/"),
                Ok(ascii @ ..0x80) => out.push(ascii.into()),
                _ => write!(out, "\\u{unit:04x}")?,
            }
        }
        Ok(())
    })
}

/// Text that is not a JSON string stays as it is. Like Flink, it checks only the first value of the
/// text, so quotes within it need not be escaped.
fn unquote(call: Call) -> Result<Typed> {
    call.takes(&[Text])?.text(|row, out| {
        let text = row.text(0)?;
        let inner = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let bare = inner.filter(|_| first_value(text).is_some()).and_then(unescape);
        Ok(out.write_str(bare.as_deref().unwrap_or(text))?)
    })
}

/// `None` for an escape that JSON lacks. Half a surrogate pair becomes `?`, as in Java.
fn unescape(mut text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    while let Some((plain, rest)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (escape, rest) = rest.split_at_checked(if rest.starts_with('u') { 5 } else { 1 })?;
        units.push(match escape.as_bytes() {
            [same @ (b'"' | b'\\' | b'/')] => (*same).into(),
            b"b" => 0x08,
            b"t" => 0x09,
            b"n" => 0x0a,
            b"f" => 0x0c,
            b"r" => 0x0d,
            _ => u16::from_str_radix(&escape[1..], 16).ok()?,
        });
        text = rest;
    }
    units.extend(text.encode_utf16());
    Some(char::decode_utf16(units).map(|next| next.unwrap_or('?')).collect())
}
