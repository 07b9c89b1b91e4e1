//! The standard's grammar, by which a line is judged that is in any way unusual.
//!
//! `serde_json` checks the line, and its complaints are put in our words.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::de::{Deserialize, IgnoredAny};
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::format::excerpt;
use crate::format::parse::NOT_UTF8_HELP;

/// How deeply values may be nested. It is the limit of Flink's parser too.
pub(super) const MAX_DEPTH: usize = 1000;

/// Checks that `line` is valid JSON, and is an object or an array of objects.
pub(in crate::format) fn check_strictly(line: &[u8]) -> Result<()> {
    let Ok(text) = str::from_utf8(line) else {
        let error = Error::data(format!("{} is not UTF-8", excerpt(line)));
        return Err(error.with_help(NOT_UTF8_HELP));
    };
    if is_too_deep(line) {
        return Err(Error::data(format!("values are nested more than {MAX_DEPTH} deep")));
    }
    let check_object = |value: &RawValue| match value.get() {
        json if json.starts_with('{') => Ok(()),
        json => Err(Error::data(format!("{} is not a JSON object", excerpt(json.as_bytes())))),
    };
    match line.first() {
        Some(b'[') => parse::<Vec<&RawValue>>(text)?.into_iter().try_for_each(check_object),
        _ => check_object(parse(text)?),
    }
}

/// The object or array that `line` begins with, and what follows it. If there is none, all the line.
pub(in crate::format) fn first_value(line: &[u8]) -> (&[u8], &[u8]) {
    let mut values = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
    match (line.first(), values.next()) {
        (Some(b'{' | b'['), Some(Ok(_))) => {
            let (value, rest) = line.split_at(values.byte_offset());
            (value, rest.trim_ascii())
        }
        _ => (line, &[]),
    }
}

/// Half a surrogate pair is left where a text was cut within an emoji. Flink reads it as `?`.
pub(in crate::format) fn without_half_pairs(line: &[u8]) -> Cow<'_, [u8]> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?-u)\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F][[:xdigit:]]{2})";
        Regex::new(pattern).expect("the pattern is valid")
    });
    ESCAPES.replace_all(line, |found: &Captures| match found.get(1) {
        Some(_) => b"?".to_vec(),
        None => found[0].to_vec(),
    })
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        let shown = excerpt(json.as_bytes());
        if error.is_eof() {
            return Error::data(format!("the JSON in {shown} is cut short"));
        }
        // The parser saw one record, and counts lines from its beginning.
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        let line =
            if error.line() > 1 { format!(" of its line {}", error.line()) } else { String::new() };
        Error::data(format!("{shown} is not valid JSON: {cause} at byte {}{line}", error.column()))
    })
}

/// Whether `line` has more than [`MAX_DEPTH`] brackets open at once, outside its strings.
pub(super) fn is_too_deep(line: &[u8]) -> bool {
    if line.len() <= MAX_DEPTH || memchr::memchr2_iter(b'[', b'{', line).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut bytes, mut depth, mut is_in_string) = (line.iter(), 0_usize, false);
    while depth <= MAX_DEPTH
        && let Some(byte) = bytes.next()
    {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    depth > MAX_DEPTH
}
