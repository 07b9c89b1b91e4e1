//! The fast path of JSON: picks scalars out of objects, and passes over the members that no query
//! reads without copying them.
//!
//! Most lines have the same keys in the same order as the line before, so all that lies between two
//! values is first compared with what was there last time. Whatever is unusual is left to the other
//! paths, which also word the errors.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use arrow::datatypes::Fields;
use serde::de::IgnoredAny;

use super::repair;

const SPACES: [char; 4] = [' ', '\t', '\n', '\r'];

/// A column of text for each of `wanted`, if each line is an object in which those are scalars.
pub(super) fn scalars(wanted: &Fields, lines: &[&[u8]]) -> Option<Vec<ArrayRef>> {
    let new = |_| StringBuilder::with_capacity(lines.len(), 16 * lines.len());
    let mut columns: Vec<_> = wanted.iter().map(new).collect();
    let (mut members, mut values) = (Vec::new(), vec![None; wanted.len()]);
    for line in lines {
        object(simdutf8::basic::from_utf8(line).ok()?, wanted, &mut members, &mut values)?;
        columns.iter_mut().zip(&mut values).for_each(|(to, value)| to.append_option(value.take()));
    }
    Some(columns.iter_mut().map(|column| Arc::new(column.finish()) as _).collect())
}

/// What was last seen at one position in an object.
struct Member<'a> {
    /// From the end of the value before it to the beginning of its own, such as `, "city": `.
    opening: &'a str,
    column: Option<usize>,
}

#[inline]
fn object<'a>(
    line: &'a str,
    wanted: &Fields,
    members: &mut Vec<Member<'a>>,
    values: &mut [Option<Cow<'a, str>>],
) -> Option<()> {
    let mut rest = line;
    for position in 0.. {
        match members.get(position).and_then(|known| rest.strip_prefix(known.opening)) {
            Some(after) => rest = after,
            None if position > 0 && (rest == "}" || rest.trim_matches(SPACES) == "}") => break,
            None => {
                let member = opening(&mut rest, if position == 0 { '{' } else { ',' }, wanted)?;
                members.truncate(position);
                members.push(member);
            }
        }
        if rest.starts_with(SPACES) {
            rest = rest.trim_start_matches(SPACES);
        }
        match members[position].column {
            Some(column) => values[column] = scalar(&mut rest)?,
            None if rest.starts_with(['{', '[']) => pass_nested(&mut rest, line)?,
            None => drop(scalar(&mut rest)?),
        }
    }
    Some(())
}

#[cold]
fn opening<'a>(rest: &mut &'a str, first: char, wanted: &Fields) -> Option<Member<'a>> {
    let all = *rest;
    *rest = all.trim_start_matches(SPACES).strip_prefix(first)?.trim_start_matches(SPACES);
    let key = string(rest)?;
    *rest = rest.trim_start_matches(SPACES).strip_prefix(':')?.trim_start_matches(SPACES);
    let column = wanted.iter().position(|field| *field.name() == key);
    Some(Member { opening: &all[..all.len() - rest.len()], column })
}

/// Takes a scalar from `rest`, and gives its text unless it is null.
#[inline(always)]
fn scalar<'a>(rest: &mut &'a str) -> Option<Option<Cow<'a, str>>> {
    let length = match rest.as_bytes().first()? {
        b'"' => return string(rest).map(Some),
        b'0'..=b'9' | b'-' => {
            let is_other = |byte| !matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E');
            rest.bytes().position(is_other)?
        }
        _ => ["null", "true", "false"].iter().find(|word| rest.starts_with(**word))?.len(),
    };
    let text;
    (text, *rest) = rest.split_at(length);
    Some((!text.starts_with('n')).then_some(Cow::Borrowed(text)))
}

#[inline(always)]
fn string<'a>(rest: &mut &'a str) -> Option<Cow<'a, str>> {
    let body = rest.strip_prefix('"')?;
    let end = memchr::memchr2(b'"', b'\\', body.as_bytes())?;
    match body[end..].strip_prefix('"') {
        Some(after) => *rest = after,
        None => return next_value::<String>(rest).map(Cow::Owned),
    }
    Some(Cow::Borrowed(&body[..end]))
}

fn pass_nested(rest: &mut &str, line: &str) -> Option<()> {
    let _: IgnoredAny = next_value(rest).filter(|_| !repair::is_too_deep(line.as_bytes()))?;
    Some(())
}

fn next_value<'a, T: serde::Deserialize<'a>>(rest: &mut &'a str) -> Option<T> {
    let mut values = serde_json::Deserializer::from_str(rest).into_iter();
    let value = values.next()?.ok()?;
    *rest = &rest[values.byte_offset()..];
    Some(value)
}
