//! Parsing a line into a *tape*: a flat list of its values, each followed by those within it.
//!
//! ```text
//! {"a": [1, 2], "b": null}      object(7)  "a"  array(3)  1  2  "b"  null
//! ```
//!
//! An object or an array knows how many entries of the tape it takes, so a reader can pass over it
//! in one step. Nothing is copied, and one tape serves for all the lines of a block.
//!
//! The parser takes a little more than the [standard](super::strict) does: commas that are stray or
//! missing, control characters in strings, and any spelling of a number.

use std::borrow::Cow;

use super::strict::{MAX_DEPTH, check_strictly};
use super::token::{after_spaces, escaped_string, number, plain_string, unescape};
use crate::error::{Error, Result};
use crate::format::excerpt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::format) enum JsonKind {
    Null,
    /// A number, `true` or `false`.
    Bare,
    String,
    Object,
    Array,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    kind: JsonKind,
    has_escapes: bool,
    /// Where the value lies in the line.
    start: usize,
    end: usize,
    /// The number of entries that the value takes, this one included.
    size: usize,
}

#[derive(Debug, Default)]
pub(in crate::format) struct Tape {
    entries: Vec<Entry>,
    /// The positions of the objects and arrays that have not ended yet.
    open: Vec<usize>,
}

impl Tape {
    /// Parses a line that is one value, with no spaces around it.
    pub(in crate::format) fn parse<'a>(&'a mut self, line: &'a [u8]) -> Result<JsonValue<'a>> {
        match simdutf8::basic::from_utf8(line) {
            Ok(text) if self.fill(line) == Some(line.len()) => {
                Ok(JsonValue { line: text, entries: &self.entries })
            }
            _ => {
                check_strictly(line)?;
                Err(Error::data(format!("{} is not valid JSON", excerpt(line))))
            }
        }
    }

    /// Records the value that `line` begins with, and gives its length.
    fn fill(&mut self, line: &[u8]) -> Option<usize> {
        self.entries.clear();
        self.open.clear();
        let mut at = self.begin_value(line, 0)?;
        while let Some(&parent) = self.open.last() {
            while matches!(line.get(at)?, b',' | b' ' | b'\t' | b'\n' | b'\r') {
                at += 1;
            }
            at = match (self.entries[parent].kind, line[at]) {
                (JsonKind::Object, b'}') | (JsonKind::Array, b']') => {
                    let size = self.entries.len() - parent;
                    self.entries[parent] = Entry { end: at + 1, size, ..self.entries[parent] };
                    self.open.pop();
                    at + 1
                }
                (JsonKind::Object, b'"') => {
                    let colon = after_spaces(line, self.begin_value(line, at)?);
                    line.get(colon).filter(|byte| **byte == b':')?;
                    self.begin_value(line, after_spaces(line, colon + 1))?
                }
                (JsonKind::Object, _) => return None,
                _ => self.begin_value(line, at)?,
            };
        }
        Some(at)
    }

    /// Records the scalar or the opening bracket at `start`, and gives the position after it.
    #[inline(always)]
    fn begin_value(&mut self, line: &[u8], start: usize) -> Option<usize> {
        let (rest, mut has_escapes) = (&line[start..], false);
        let (kind, length) = match rest.first()? {
            b'"' if let Some(length) = plain_string(&rest[1..]) => (JsonKind::String, length + 2),
            b'"' => {
                has_escapes = true;
                (JsonKind::String, escaped_string(&rest[1..])? + 2)
            }
            b'0'..=b'9' | b'-' => (JsonKind::Bare, number(rest)?),
            bracket @ (b'{' | b'[') if self.open.len() < MAX_DEPTH => {
                self.open.push(self.entries.len());
                (if *bracket == b'{' { JsonKind::Object } else { JsonKind::Array }, 1)
            }
            _ if rest.starts_with(b"null") => (JsonKind::Null, 4),
            _ if rest.starts_with(b"true") => (JsonKind::Bare, 4),
            _ if rest.starts_with(b"false") => (JsonKind::Bare, 5),
            _ => return None,
        };
        self.entries.push(Entry { kind, has_escapes, start, end: start + length, size: 1 });
        Some(start + length)
    }
}

/// A value on a [`Tape`].
#[derive(Debug, Clone, Copy)]
pub(in crate::format) struct JsonValue<'a> {
    line: &'a str,
    /// The tape from the value's own entry on.
    entries: &'a [Entry],
}

impl<'a> JsonValue<'a> {
    pub(in crate::format) fn kind(self) -> JsonKind {
        self.entries[0].kind
    }

    /// The value as the line spells it.
    pub(in crate::format) fn json(self) -> &'a str {
        &self.line[self.entries[0].start..self.entries[0].end]
    }

    /// What a string holds, or the spelling of any other value.
    #[inline]
    pub(in crate::format) fn text(self) -> Cow<'a, str> {
        let Entry { kind, has_escapes, start, end, .. } = self.entries[0];
        let quote = usize::from(kind == JsonKind::String);
        let body = &self.line[start + quote..end - quote];
        if !has_escapes {
            return Cow::Borrowed(body);
        }
        let mut text = String::with_capacity(body.len());
        unescape(body, &mut text);
        Cow::Owned(text)
    }

    /// The elements of an array. For an object, each key is followed by its value.
    pub(in crate::format) fn elements(self) -> impl Iterator<Item = Self> {
        let mut next = 1;
        std::iter::from_fn(move || {
            let element = (next < self.entries[0].size).then(|| self.within(next))?;
            next += element.entries[0].size;
            Some(element)
        })
    }

    /// The keys and the values of an object, in their order.
    pub(in crate::format) fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut elements = self.elements();
        std::iter::from_fn(move || elements.next().zip(elements.next()))
    }

    /// The value of the last member called `name`, if this is an object that has one.
    pub(super) fn member(self, name: &str) -> Option<Self> {
        let members = (self.kind() == JsonKind::Object).then(|| self.members())?;
        members.filter(|(key, _)| key.text() == name).last().map(|(_, value)| value)
    }

    /// The values that stand for rows, if this is a whole line: itself, or an array's elements.
    pub(in crate::format) fn rows(self) -> impl Iterator<Item = Self> {
        let is_array = self.kind() == JsonKind::Array;
        let elements = is_array.then(|| self.elements()).into_iter().flatten();
        (!is_array).then_some(self).into_iter().chain(elements)
    }

    /// A number by which [`Self::within`] finds `inner` again, which is a value within this one.
    pub(super) fn offset_of(self, inner: Self) -> usize {
        self.entries.len() - inner.entries.len()
    }

    /// The value whose entry comes so many after this one's.
    pub(super) fn within(self, offset: usize) -> Self {
        Self { entries: &self.entries[offset..], ..self }
    }
}
