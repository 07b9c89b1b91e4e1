//! One value of a row, as the text that its declared type is read from.

use std::borrow::Cow;

use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::NaiveDateTime;
use encoding_rs::Encoding;

use super::debezium::BytesAsText;
use super::geometry;
use super::keyset::hex;
use super::server::Request;
use super::table::{Calendar, Kind, integer};
use crate::error::{Error, Result};

/// MySQL's names of character sets, and the labels of the encodings that read them.
const CHARSETS: [(&str, &str); 26] = [
    ("big5", "big5"),
    ("cp1250", "cp1250"),
    ("cp1251", "cp1251"),
    ("cp1256", "cp1256"),
    ("cp1257", "cp1257"),
    ("cp866", "cp866"),
    ("cp932", "sjis"),
    ("eucjpms", "euc-jp"),
    ("euckr", "euc-kr"),
    ("gb18030", "gb18030"),
    ("gb2312", "gbk"),
    ("gbk", "gbk"),
    ("greek", "greek"),
    ("hebrew", "hebrew"),
    ("koi8r", "koi8-r"),
    ("koi8u", "koi8-u"),
    ("latin1", "latin1"),
    ("latin2", "latin2"),
    ("latin5", "latin5"),
    ("latin7", "iso-8859-13"),
    ("sjis", "sjis"),
    ("tis620", "tis-620"),
    ("ucs2", "utf-16be"),
    ("ujis", "euc-jp"),
    ("utf16", "utf-16be"),
    ("utf16le", "utf-16le"),
];

const SECONDS: &str = "%Y-%m-%d %H:%M:%S";

/// The kind of an array's element, and its value.
type Element<'a> = (&'a Kind, Option<Vec<u8>>);

fn encoding(charset: &str) -> Option<&'static Encoding> {
    if charset.starts_with("utf8") || charset == "ascii" {
        return Some(encoding_rs::UTF_8);
    }
    Encoding::for_label(CHARSETS.iter().find(|(name, _)| *name == charset)?.1.as_bytes())
}

pub(super) fn is_known_charset(charset: &str) -> bool {
    charset == "utf32" || encoding(charset).is_some()
}

/// `value` as bytes if it is declared as such, and otherwise as text. `None` is NULL.
pub(super) fn shown<'a>(
    kind: &'a Kind,
    value: &'a [u8],
    to: &DataType,
    request: &Request,
) -> Result<Option<Cow<'a, [u8]>>> {
    let owned = |text: String| Cow::Owned(text.into_bytes());
    let truth = |is_true: bool| Cow::Borrowed(if is_true { &b"true"[..] } else { b"false" });
    let number = || integer(value).ok_or_else(|| malformed("a number"));
    Ok(Some(match (kind, to) {
        (Kind::Boolean, _) => truth(value == b"t"),
        (Kind::Integer { .. } | Kind::Bits(_), DataType::Boolean) => truth(number()? != 0),
        // Flink gives the lowest byte first.
        (Kind::Bits(bits), DataType::Binary) => {
            number()?.to_le_bytes()[..usize::from(*bits).div_ceil(8).min(8)].to_vec().into()
        }
        // Zero stands for a value that was none of the labels.
        (Kind::Enum(_), _) if value == b"0" => Cow::Borrowed(&[]),
        (Kind::Enum(labels), _) => {
            let label = usize::try_from(number()? - 1).ok().and_then(|at| labels.get(at));
            label.ok_or_else(|| malformed("one of the column's labels"))?.as_bytes().into()
        }
        (Kind::Set(labels), _) => owned(members(labels, number()?).collect::<Vec<_>>().join(",")),
        (Kind::Text { charset }, _) => text(value, charset)?,
        (Kind::Bytes { .. }, _) => bytes(value.into(), to, request),
        (Kind::HexBytes, _) => {
            bytes(unhex(value).ok_or_else(|| malformed("bytea"))?.into(), to, request)
        }
        (Kind::Json, _) if !request.settings.has_compact_json => spaced(value).into(),
        (Kind::Geometry, DataType::Utf8) => {
            owned(geometry::json(value).ok_or_else(|| malformed("a geometry"))?)
        }
        (Kind::Calendar { calendar, is_nullable, .. }, _) => {
            // A zero date is NULL, or where that cannot be, the start of 1970.
            let is_zero = [5..7, 8..10].into_iter().any(|part| value.get(part) == Some(b"00"));
            let value = match (is_zero, calendar) {
                (true, _) if *is_nullable => return Ok(None),
                (true, Calendar::Date) => &b"1970-01-01"[..],
                (true, _) => b"1970-01-01 00:00:00",
                (false, _) => value,
            };
            in_zone(value, *calendar, to, request)?
        }
        _ => value.into(),
    }))
}

/// The elements of a value that is declared as an ARRAY.
pub(super) fn elements<'a>(kind: &'a Kind, value: &[u8]) -> Result<Vec<Element<'a>>> {
    match kind {
        Kind::Set(labels) => {
            let members = members(labels, integer(value).ok_or_else(|| malformed("a SET"))?);
            Ok(members.map(|label| (&Kind::Plain, Some(label.into()))).collect())
        }
        Kind::Array(element) => array(value, kind, element).ok_or_else(|| malformed("an array")),
        _ => Err(Error::data(
            "it is declared as an ARRAY, but is no array and no SET in the database",
        )),
    }
}

fn members(labels: &[String], bits: i128) -> impl Iterator<Item = &str> {
    labels.iter().enumerate().filter(move |(at, _)| bits >> at & 1 == 1).map(|(_, it)| it.as_str())
}

/// Reads `{1,NULL,"a \"b\"",{2,3}}`, which may follow bounds such as `[0:3]=`.
fn array<'a>(text: &[u8], nested: &'a Kind, scalar: &'a Kind) -> Option<Vec<Element<'a>>> {
    let body = text.get(text.iter().position(|it| *it == b'{')? + 1..)?.strip_suffix(b"}")?;
    let (mut elements, mut start) = (Vec::new(), 0);
    let (mut depth, mut is_quoted, mut is_escaped) = (0, false, false);
    for (at, byte) in body.iter().chain(b",").enumerate().filter(|_| !body.is_empty()) {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' => depth += 1,
            b'}' => depth -= 1,
            b',' if depth == 0 => {
                elements.push(match &body[std::mem::replace(&mut start, at + 1)..at] {
                    b"NULL" => (scalar, None),
                    inner @ [b'{', ..] => (nested, Some(inner.to_vec())),
                    [b'"', quoted @ .., b'"'] => (scalar, Some(unescaped(quoted))),
                    plain => (scalar, Some(plain.to_vec())),
                });
            }
            _ => {}
        }
    }
    Some(elements)
}

fn unescaped(text: &[u8]) -> Vec<u8> {
    let mut bytes = text.iter().copied();
    std::iter::from_fn(|| {
        bytes.next().and_then(|it| if it == b'\\' { bytes.next() } else { Some(it) })
    })
    .collect()
}

fn text<'a>(value: &'a [u8], charset: &str) -> Result<Cow<'a, [u8]>> {
    let decoded = match encoding(charset) {
        // The whole column is checked later.
        Some(encoding) if encoding == encoding_rs::UTF_8 => return Ok(value.into()),
        Some(encoding) => {
            encoding.decode_without_bom_handling_and_without_replacement(value).map(Cow::into_owned)
        }
        None => {
            value.as_chunks().0.iter().map(|it| char::from_u32(u32::from_be_bytes(*it))).collect()
        }
    };
    Ok(decoded.ok_or_else(|| malformed(&format!("text in {charset}")))?.into_bytes().into())
}

fn bytes<'a>(value: Cow<'a, [u8]>, to: &DataType, request: &Request) -> Cow<'a, [u8]> {
    match request.settings.bytes_as_text {
        BytesAsText::Base64 if *to == DataType::Utf8 => {
            BASE64_STANDARD.encode(value).into_bytes().into()
        }
        BytesAsText::Hex if *to == DataType::Utf8 => hex(&value).into_bytes().into(),
        _ => value,
    }
}

fn unhex(text: &[u8]) -> Option<Vec<u8>> {
    let digit = |it: u8| char::from(it).to_digit(16);
    let pairs = text.strip_prefix(br"\x")?.as_chunks().0.iter();
    pairs.map(|[high, low]| Some((digit(*high)? << 4 | digit(*low)?) as u8)).collect()
}

/// JSON with a space after each comma and colon, as MySQL prints it.
fn spaced(json: &[u8]) -> Vec<u8> {
    let (mut spaced, mut is_quoted, mut is_escaped) = (Vec::new(), false, false);
    for byte in json {
        spaced.push(*byte);
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            b',' | b':' if !is_quoted => spaced.push(b' '),
            _ => {}
        }
    }
    spaced
}

/// A TIMESTAMP is an instant, and a DATETIME a time on the clock of the server's zone.
fn in_zone<'a>(
    value: &'a [u8],
    of: Calendar,
    to: &DataType,
    request: &Request,
) -> Result<Cow<'a, [u8]>> {
    let (is_instant, wants_instant) =
        (of == Calendar::Timestamp, matches!(to, DataType::Timestamp(_, Some(_))));
    let end = if wants_instant { "Z" } else { "" };
    if of == Calendar::Date || is_instant == wants_instant || request.zone.is_utc() {
        return Ok(if wants_instant {
            [value, end.as_bytes()].concat().into()
        } else {
            value.into()
        });
    }
    let text = String::from_utf8_lossy(value);
    let (time, fraction) = NaiveDateTime::parse_and_remainder(&text, SECONDS)
        .map_err(|_| Error::data(format!("there is no time '{text}'")))?;
    let time = if is_instant { request.zone.wall(time)? } else { request.zone.instant(time)? };
    Ok(format!("{}{fraction}{end}", time.format(SECONDS)).into_bytes().into())
}

fn malformed(expected: &str) -> Error {
    Error::data(format!("the server has a value that is not {expected}"))
}
