//! The slow path of JSON: rewrites a line into the declared shape, or says what is wrong with it.
//!
//! An object or array where a scalar is declared becomes a string, as in Flink. A line that is an
//! array gives a row for each of its objects.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use arrow::datatypes::{DataType, Fields};
use regex::bytes::{Captures, Regex};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::JsonFormat;
use super::write::write_string;
use crate::error::{Error, Result};
use crate::format::convert::Misfit;
use crate::format::parse::NOT_UTF8_HELP;
use crate::format::{excerpt, text};
use crate::types::type_name;

/// How deeply values may be nested. It is the limit of Flink's parser too.
const MAX_DEPTH: usize = 1000;

/// Collects repaired lines.
pub(super) struct Repairer<'a> {
    format: &'a JsonFormat,
    wanted: &'a Fields,
    out: String,
    /// Where in `out` each row ends. One that is unchanged may hold line breaks.
    ends: Vec<usize>,
    nulled: u64,
}

impl<'a> Repairer<'a> {
    pub(super) fn new(format: &'a JsonFormat, wanted: &'a Fields) -> Self {
        Self { format, wanted, out: String::new(), ends: Vec::new(), nulled: 0 }
    }

    /// Adds all the rows of a line and tells how many, or adds none.
    pub(super) fn add_line(&mut self, line: &[u8]) -> Result<usize> {
        let (length, rows, nulled) = (self.out.len(), self.ends.len(), self.nulled);
        let added = objects(line).and_then(|objects| {
            for object in &objects {
                let entries = parse::<Entries>(object)?;
                self.row(&entries, self.wanted).map_err(Misfit::into_error)?;
                self.ends.push(self.out.len());
            }
            Ok(objects.len())
        });
        if added.is_err() {
            self.out.truncate(length);
            self.ends.truncate(rows);
            self.nulled = nulled;
        }
        added
    }

    pub(super) fn add_unchanged(&mut self, line: &[u8]) {
        self.out.push_str(&String::from_utf8_lossy(line));
        self.ends.push(self.out.len());
    }

    /// The lines, and how many values were turned to null.
    pub(super) fn finish(&self) -> (Vec<&[u8]>, u64) {
        let starts = [&0].into_iter().chain(&self.ends);
        let lines = starts.zip(&self.ends).map(|(start, end)| &self.out.as_bytes()[*start..*end]);
        (lines.collect(), self.nulled)
    }

    fn row(&mut self, entries: &Entries, fields: &Fields) -> Result<(), Misfit> {
        self.out.push('{');
        for field in fields {
            let within = |misfit: Misfit| misfit.within(field.name());
            match entries.0.iter().rfind(|(key, _)| key.0 == *field.name()) {
                Some((key, value)) => {
                    self.entry(&key.0, value, field.data_type()).map_err(within)?;
                }
                None if self.format.fail_on_missing_field => {
                    let missing = "it is missing, and 'json.fail-on-missing-field' is set";
                    return Err(within(Misfit::new(None, Error::data(missing))));
                }
                None => {}
            }
        }
        self.out.push('}');
        Ok(())
    }

    fn entry(&mut self, key: &str, value: &RawValue, declared: &DataType) -> Result<(), Misfit> {
        self.separate();
        write_string(key, &mut self.out);
        self.out.push(':');
        self.value(value.get(), declared)
    }

    fn separate(&mut self) {
        if !self.out.ends_with(['{', '[']) {
            self.out.push(',');
        }
    }

    fn value(&mut self, json: &str, declared: &DataType) -> Result<(), Misfit> {
        let misfit = |error| Misfit::new(None, error);
        match (json.as_bytes().first(), declared) {
            (Some(b'n'), _) => self.out.push_str(json),
            (Some(b'{'), DataType::Struct(fields)) => {
                self.row(&parse(json).map_err(misfit)?, fields)?;
            }
            (Some(b'{'), DataType::Map(entries, _))
                if let DataType::Struct(entry) = entries.data_type() =>
            {
                self.out.push('{');
                for (key, value) in parse::<Entries>(json).map_err(misfit)?.0 {
                    self.entry(&key.0, value, entry[1].data_type())?;
                }
                self.out.push('}');
            }
            (Some(b'['), DataType::List(element)) => {
                self.out.push('[');
                for value in parse::<Vec<&RawValue>>(json).map_err(misfit)? {
                    self.separate();
                    self.value(value.get(), element.data_type())?;
                }
                self.out.push(']');
            }
            _ if declared.is_nested() && self.format.ignore_parse_errors => {
                self.nulled += 1;
                self.out.push_str("null");
            }
            _ if declared.is_nested() => {
                let (value, name) = (excerpt(json.as_bytes()), type_name(declared));
                return Err(misfit(Error::data(format!("{value} cannot be read as {name}"))));
            }
            (Some(b'{' | b'['), _) => write_string(&compact(json).map_err(misfit)?, &mut self.out),
            (Some(b'"'), _) => write_string(&parse::<Text>(json).map_err(misfit)?.0, &mut self.out),
            _ => self.out.push_str(json),
        }
        Ok(())
    }
}

/// The objects of a line: itself, or the elements of an array.
pub(in crate::format) fn objects(line: &[u8]) -> Result<Vec<&str>> {
    let Ok(text) = str::from_utf8(line) else {
        let error = Error::data(format!("{} is not UTF-8", excerpt(line)));
        return Err(error.with_help(NOT_UTF8_HELP));
    };
    if is_too_deep(line) {
        return Err(Error::data(format!("values are nested more than {MAX_DEPTH} deep")));
    }
    let values = match line.first() {
        Some(b'[') => parse::<Vec<&RawValue>>(text)?,
        _ => vec![parse::<&RawValue>(text)?],
    };
    let texts = values.into_iter().map(RawValue::get);
    texts
        .map(|json| match json.starts_with('{') {
            true => Ok(json),
            false => Err(Error::data(format!("{} is not a JSON object", excerpt(json.as_bytes())))),
        })
        .collect()
}

/// The keys and values of an object that is valid, in their order.
pub(in crate::format) fn members(object: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let entries = parse::<Entries>(object).map_or(Vec::new(), |entries| entries.0);
    entries.into_iter().map(|(key, value)| (key.0, value.get()))
}

/// What a string that is valid holds.
pub(in crate::format) fn text_of(string: &str) -> Cow<'_, str> {
    parse::<Text>(string).map_or(Cow::Borrowed(string), |text| text.0)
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

pub(super) fn is_too_deep(line: &[u8]) -> bool {
    if line.len() <= MAX_DEPTH || memchr::memchr2_iter(b'[', b'{', line).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let mut depth = 0usize;
    tokens(line).any(|token| {
        match token {
            b"[" | b"{" => depth += 1,
            b"]" | b"}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// An object or array as Flink spells it in a STRING: no spaces, and floats in Java's form.
fn compact(json: &str) -> Result<String> {
    let mut out = String::with_capacity(json.len());
    for token in tokens(json.as_bytes()).map(String::from_utf8_lossy) {
        let float = token.contains(['.', 'e', 'E']).then(|| token.parse::<f64>().ok()).flatten();
        match float.filter(|float| float.is_finite()) {
            Some(float) => text::write_float(float, &mut out).map_err(Error::data)?,
            None if token.contains('\\') => write_string(&parse::<Text>(&token)?.0, &mut out),
            None => out.push_str(token.trim_ascii()),
        }
    }
    Ok(out)
}

/// Cuts JSON into strings, words and single other bytes. Unlike a parser it does not recurse.
fn tokens(mut json: &[u8]) -> impl Iterator<Item = &[u8]> {
    let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    std::iter::from_fn(move || {
        let mut length = json.iter().take_while(in_word).count().max(1);
        if *json.first()? == b'"' {
            while let Some(byte) = json.get(length) {
                length += if *byte == b'\\' { 2 } else { 1 };
                if *byte == b'"' {
                    break;
                }
            }
        }
        json.split_off(..length.min(json.len()))
    })
}

/// A string that is borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's entries in their order, with the values left unparsed.
struct Entries<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Entries<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Entries<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
