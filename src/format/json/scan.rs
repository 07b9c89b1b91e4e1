//! The fast path of JSON: picks scalars out of objects, and passes over the members that no query
//! reads without copying them.
//!
//! Most lines have the same keys in the same order as the line before, so all that lies between two
//! values is first compared with what was there last time. Whatever is unusual is left to the
//! general reader, which also words the errors.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullBufferBuilder, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Fields;
use serde::de::IgnoredAny;

use super::strict::is_too_deep;
use super::token::{number, plain_string};

/// A column of text for each of `wanted`, if each line is an object in which those are scalars. The
/// lines are UTF-8, and have other members only if it `may_skip` them.
pub(super) fn scalars(wanted: &Fields, may_skip: bool, lines: &[&[u8]]) -> Option<Vec<ArrayRef>> {
    let mut columns: Vec<_> = wanted.iter().map(|_| Column::new(lines.len())).collect();
    let mut members = Vec::new();
    for line in lines {
        object(line, (wanted, may_skip), &mut members, &mut columns)?;
        columns.iter_mut().for_each(Column::end_row);
    }
    columns.into_iter().map(Column::finish).collect()
}

struct Column {
    bytes: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    /// Where the text of the current row begins, and whether it has any.
    start: usize,
    has_value: bool,
}

impl Column {
    fn new(rows: usize) -> Self {
        let (bytes, mut offsets) = (Vec::with_capacity(24 * rows), Vec::with_capacity(rows + 1));
        offsets.push(0);
        Self { bytes, offsets, nulls: NullBufferBuilder::new(rows), start: 0, has_value: false }
    }

    /// Of two members with one name, the later counts.
    #[inline(always)]
    fn set(&mut self, text: Option<&[u8]>) {
        self.bytes.truncate(self.start);
        self.bytes.extend_from_slice(text.unwrap_or_default());
        self.has_value = text.is_some();
    }

    #[inline(always)]
    fn end_row(&mut self) {
        self.start = self.bytes.len();
        self.offsets.push(self.start as i32);
        self.nulls.append(std::mem::take(&mut self.has_value));
    }

    fn finish(mut self) -> Option<ArrayRef> {
        i32::try_from(self.bytes.len()).ok()?;
        let offsets = OffsetBuffer::new(self.offsets.into());
        Some(Arc::new(StringArray::try_new(offsets, self.bytes.into(), self.nulls.finish()).ok()?))
    }
}

/// What was last seen at one position in an object.
struct Member<'a> {
    /// From the end of the value before it to the beginning of its own, such as `, "city": `.
    opening: &'a [u8],
    /// Its first sixteen bytes, and ones for as many as it has.
    head: u128,
    mask: u128,
    column: Option<usize>,
}

impl Member<'_> {
    #[inline(always)]
    fn begins(&self, rest: &[u8]) -> bool {
        match rest.first_chunk() {
            Some(head) if self.opening.len() <= 16 => {
                u128::from_le_bytes(*head) & self.mask == self.head
            }
            _ => rest.starts_with(self.opening),
        }
    }
}

#[inline(always)]
fn object<'a>(
    line: &'a [u8],
    (wanted, may_skip): (&Fields, bool),
    members: &mut Vec<Member<'a>>,
    columns: &mut [Column],
) -> Option<()> {
    let (mut rest, mut position) = (line, 0);
    loop {
        let Some(member) = members.get(position).filter(|known| known.begins(rest)) else {
            if position > 0 && matches!(after_spaces(rest), [b'}']) {
                return Some(());
            }
            members.truncate(position);
            let member = opening(rest, if position == 0 { b'{' } else { b',' }, wanted);
            members.push(member.filter(|it| may_skip || it.column.is_some())?);
            continue;
        };
        rest = after_spaces(&rest[member.opening.len()..]);
        let mut give = |text: Option<&[u8]>| member.column.map(|column| columns[column].set(text));
        let length = match rest.first()? {
            b'"' if let Some(length) = plain_string(&rest[1..]) => {
                give(Some(&rest[1..=length]));
                length + 2
            }
            b'"' => {
                let (text, length) = next_value::<String>(rest)?;
                give(Some(text.as_bytes()));
                length
            }
            b'0'..=b'9' | b'-' => {
                number(rest).inspect(|length| _ = give(Some(&rest[..*length])))?
            }
            b'{' | b'[' if member.column.is_none() && !is_too_deep(line) => {
                next_value::<IgnoredAny>(rest)?.1
            }
            _ => {
                let words: [&[u8]; 3] = [b"null", b"true", b"false"];
                let word = words.into_iter().find(|word| rest.starts_with(word))?;
                give((word != b"null").then_some(word));
                word.len()
            }
        };
        (rest, position) = (&rest[length..], position + 1);
    }
}

#[inline(always)]
fn after_spaces(mut rest: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\n' | b'\r', after @ ..] = rest {
        rest = after;
    }
    rest
}

#[cold]
fn opening<'a>(all: &'a [u8], first: u8, wanted: &Fields) -> Option<Member<'a>> {
    let rest = after_spaces(after_spaces(all).strip_prefix(&[first])?);
    let (key, length) = next_value::<String>(rest)?;
    let rest = after_spaces(after_spaces(&rest[length..]).strip_prefix(b":")?);
    let opening = &all[..all.len() - rest.len()];
    let word = |byte_of: fn(u8) -> u8| {
        opening.iter().take(16).rfold(0, |word, byte| word << 8 | u128::from(byte_of(*byte)))
    };
    let column = wanted.iter().position(|field| *field.name() == key);
    Some(Member { opening, head: word(|byte| byte), mask: word(|_| u8::MAX), column })
}

/// The value that `rest` begins with, and its length.
#[inline(never)]
fn next_value<'a, T: serde::Deserialize<'a>>(rest: &'a [u8]) -> Option<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
    Some((values.next()?.ok()?, values.byte_offset()))
}
