//! The fast path of JSON: one pass that notes where the wanted values lie, and passes over the others.
//! Nothing is copied before it is read as its type.
//!
//! Most objects have their keys in the order of the one before. So all that lies between two values is
//! first compared with what followed the same key last time, and only looked up if it differs.
//! Whatever is unusual is left to the general reader, which also words the errors.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Fields};
use foldhash::HashMap;

use super::token::{after_spaces, escaped_string, number, plain_string, skip_nested, unescape};
use crate::format::convert::Converter;
use crate::format::texts::{MAX_BYTES, Span, Texts, nulls_of};

/// Whether the scan can read a column of this type. It knows no MAP.
pub(super) fn can_scan(of: &DataType) -> bool {
    match of {
        DataType::Struct(fields) => fields.iter().all(|field| can_scan(field.data_type())),
        DataType::List(element) => can_scan(element.data_type()),
        other => !other.is_nested(),
    }
}

/// The scan of one block.
pub(super) struct Scan<'a> {
    block: Block<'a>,
    rows: Objects<'a>,
}

struct Block<'a> {
    text: &'a str,
    /// The strings that had escapes. Their spans count on from the end of `text`.
    unescaped: String,
    /// Whether an object may have members that are not wanted.
    may_skip: bool,
}

impl<'a> Scan<'a> {
    /// `None` if the block is not UTF-8.
    pub(super) fn new(block: &'a [u8], wanted: &'a Fields, may_skip: bool) -> Option<Self> {
        let text = simdutf8::basic::from_utf8(block).ok().filter(|text| text.len() < MAX_BYTES)?;
        let block = Block { text, unescaped: String::new(), may_skip };
        Some(Self { block, rows: Objects::new(wanted) })
    }

    /// Reads an object from each line that is not blank, and gives the offsets of those lines.
    pub(super) fn lines(&mut self) -> Option<Vec<usize>> {
        let bytes = self.block.text.as_bytes();
        let (mut offsets, mut at, mut line_start, mut breaks) = (Vec::new(), 0, Some(0), 0);
        while let Some(byte) = bytes.get(at) {
            match byte {
                b'\n' | b'\r' => (at, line_start, breaks) = (at + 1, Some(at + 1), breaks + 1),
                b' ' | b'\t' => at += 1,
                _ => {
                    offsets.push(line_start.take()?);
                    at = self.rows.read(&mut self.block, at, offsets.len() - 1)?;
                }
            }
        }
        // Any other line break lies within an object.
        let count = |byte| memchr::memchr_iter(byte, bytes).count();
        (breaks == count(b'\n') + count(b'\r')).then_some(offsets)
    }

    /// Reads the object that fills each of `records`, but for spaces.
    pub(super) fn records(&mut self, records: impl Iterator<Item = Range<usize>>) -> Option<()> {
        let bytes = self.block.text.as_bytes();
        records.enumerate().try_for_each(|(row, record)| {
            let end = self.rows.read(&mut self.block, after_spaces(bytes, record.start), row)?;
            (after_spaces(&bytes[..record.end], end) == record.end).then_some(())
        })
    }

    /// The wanted columns of so many `rows`. `None` if a value does not fit its type.
    pub(super) fn finish(self, rows: usize, converter: &mut Converter) -> Option<Vec<ArrayRef>> {
        let (text, objects) = self.into_parts();
        objects.finish(text.as_bytes(), rows, converter)
    }

    /// The text in which the values lie, and where.
    pub(super) fn into_parts(self) -> (Cow<'a, str>, Objects<'a>) {
        let Block { text, unescaped, .. } = self.block;
        let all = if unescaped.is_empty() {
            Cow::Borrowed(text)
        } else {
            [text, &unescaped].concat().into()
        };
        (all, self.rows)
    }
}

/// The values of one column or field. It may lack the last rows, which are then missing.
pub(super) struct Column<'a> {
    /// For a scalar, where its text lies. For an ARRAY, which of the elements are its own.
    pub(super) spans: Vec<Span>,
    pub(super) parts: Parts<'a>,
}

pub(super) enum Parts<'a> {
    None,
    Fields(Objects<'a>),
    /// The elements, and how many they are.
    Elements(Box<Column<'a>>, usize),
}

impl<'a> Column<'a> {
    fn new(of: &'a DataType) -> Self {
        let parts = match of {
            DataType::Struct(fields) => Parts::Fields(Objects::new(fields)),
            DataType::List(element) => Parts::Elements(Self::new(element.data_type()).into(), 0),
            _ => Parts::None,
        };
        Self { spans: Vec::new(), parts }
    }

    #[inline(always)]
    pub(super) fn span(&self, row: usize) -> Span {
        self.spans.get(row).copied().unwrap_or(Span::MISSING)
    }

    /// A field of a ROW.
    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        if let Parts::Fields(objects) = &self.parts { objects.at(&[name]) } else { None }
    }

    /// Reads the value of `row` that begins at `at`, and gives its end.
    #[inline(always)]
    fn read(&mut self, block: &mut Block<'a>, at: usize, row: usize) -> Option<usize> {
        let (span, end) = match self.parts {
            Parts::None => block.scalar(at)?,
            _ => self.read_nested(block, at, row)?,
        };
        if self.spans.len() != row {
            // Of two members with one name the later counts, which the general reader sees to.
            (self.spans.len() < row).then(|| self.spans.resize(row, Span::MISSING))?;
        }
        self.spans.push(span);
        Some(end)
    }

    #[inline(never)]
    fn read_nested(
        &mut self,
        block: &mut Block<'a>,
        at: usize,
        row: usize,
    ) -> Option<(Span, usize)> {
        let bytes = block.text.as_bytes();
        match &mut self.parts {
            _ if bytes[at..].starts_with(b"null") => Some((Span::NULL, at + 4)),
            Parts::Fields(objects) => Some((Span::new(0, 0), objects.read(block, at, row)?)),
            Parts::Elements(elements, count) if bytes.get(at) == Some(&b'[') => {
                let (first, mut at) = (*count, after_spaces(bytes, at + 1));
                while *bytes.get(at)? != b']' {
                    if *count > first {
                        at = (bytes[at] == b',').then(|| after_spaces(bytes, at + 1))?;
                    }
                    at = after_spaces(bytes, elements.read(block, at, *count)?);
                    *count += 1;
                }
                Some((Span::new(first, *count - first), at + 1))
            }
            _ => None,
        }
    }

    pub(super) fn finish(
        mut self,
        of: &DataType,
        bytes: &[u8],
        rows: usize,
        converter: &mut Converter,
    ) -> Option<ArrayRef> {
        self.spans.resize(rows, Span::NULL);
        Some(match (self.parts, of) {
            (Parts::Fields(objects), _) => {
                let (fields, nulls) = (objects.fields.clone(), nulls_of(&self.spans));
                let columns = objects.finish(bytes, rows, converter)?;
                Arc::new(StructArray::try_new_with_length(fields, columns, nulls, rows).ok()?)
            }
            (Parts::Elements(elements, count), DataType::List(element)) => {
                let offsets =
                    OffsetBuffer::from_lengths(self.spans.iter().map(|it| it.len as usize));
                let values = elements.finish(element.data_type(), bytes, count, converter)?;
                let nulls = nulls_of(&self.spans);
                Arc::new(ListArray::try_new(Arc::clone(element), offsets, values, nulls).ok()?)
            }
            _ => converter.read(Texts { bytes, spans: &self.spans }, of).ok()?,
        })
    }
}

impl<'a> Block<'a> {
    /// Where the text of the scalar at `at` lies, and where the scalar ends.
    #[inline(always)]
    fn scalar(&mut self, at: usize) -> Option<(Span, usize)> {
        match &self.text.as_bytes()[at..] {
            [b'"', body @ ..] => match plain_string(body) {
                Some(len) => Some((Span::new(at + 1, len), at + len + 2)),
                None => self.escaped(at + 1),
            },
            rest @ [b'0'..=b'9' | b'-', ..] => {
                number(rest).map(|len| (Span::new(at, len), at + len))
            }
            [b'n', b'u', b'l', b'l', ..] => Some((Span::NULL, at + 4)),
            [b't', b'r', b'u', b'e', ..] => Some((Span::new(at, 4), at + 4)),
            [b'f', b'a', b'l', b's', b'e', ..] => Some((Span::new(at, 5), at + 5)),
            _ => None,
        }
    }

    #[inline(never)]
    fn escaped(&mut self, body: usize) -> Option<(Span, usize)> {
        let (end, before) =
            (body + escaped_string(&self.text.as_bytes()[body..])?, self.unescaped.len());
        unescape(&self.text[body..end], &mut self.unescaped);
        Some((Span::new(self.text.len() + before, self.unescaped.len() - before), end + 1))
    }

    /// The end of the value at `at`, which is not wanted. `last` is the member's last object or array.
    #[inline(always)]
    fn skip(&mut self, at: usize, last: &mut &'a [u8]) -> Option<usize> {
        let bytes = self.text.as_bytes();
        match &bytes[at..] {
            [b'"', body @ ..] => {
                Some(at + plain_string(body).or_else(|| escaped_string(body))? + 2)
            }
            rest @ [b'{' | b'[', ..] => {
                if last.is_empty() || !rest.starts_with(last) {
                    *last = &bytes[at..skip_nested(bytes, at)?];
                }
                Some(at + last.len())
            }
            _ => Some(self.scalar(at)?.1),
        }
    }
}

/// The objects at one place in the rows: the rows themselves, or the values of one ROW.
pub(super) struct Objects<'a> {
    pub(super) fields: &'a Fields,
    pub(super) columns: Vec<Column<'a>>,
    /// All that it has seen, and their positions by their openings. The first stands before an object.
    members: Vec<Member<'a>>,
    known: HashMap<&'a [u8], usize>,
}

struct Member<'a> {
    /// From the end of the value before it to the beginning of its own, such as `, "city": `.
    opening: &'a [u8],
    /// Its first sixteen bytes, and ones for as many as it has.
    head: u128,
    mask: u128,
    column: Option<usize>,
    /// The object or array that it last had, if it is not wanted. A message's schema is the same in each.
    skipped: &'a [u8],
    /// The member that followed it last time.
    next: usize,
}

impl Member<'_> {
    #[inline(always)]
    fn begins(&self, rest: &[u8]) -> bool {
        match rest.first_chunk() {
            Some(head) if u128::from_le_bytes(*head) & self.mask != self.head => false,
            Some(_) if self.opening.len() <= 16 => true,
            _ => !self.opening.is_empty() && rest.starts_with(self.opening),
        }
    }
}

impl<'a> Objects<'a> {
    pub(super) fn new(fields: &'a Fields) -> Self {
        let no_member =
            Member { opening: &[], head: 1, mask: 0, column: None, skipped: &[], next: 0 };
        let columns = fields.iter().map(|field| Column::new(field.data_type())).collect();
        Self { fields, columns, members: vec![no_member], known: HashMap::default() }
    }

    /// The column, or the field within columns, that these names lead to.
    pub(super) fn at(&self, path: &[&str]) -> Option<&Column<'a>> {
        let (first, rest) = path.split_first()?;
        rest.iter().try_fold(&self.columns[self.fields.find(first)?.0], |row, name| row.field(name))
    }

    /// Reads the object of `row` that begins at `at`, and gives its end.
    #[inline(always)]
    fn read(&mut self, block: &mut Block<'a>, mut at: usize, row: usize) -> Option<usize> {
        let (bytes, mut last) = (block.text.as_bytes(), 0);
        loop {
            let mut next = self.members[last].next;
            if !self.members[next].begins(&bytes[at..]) {
                let mark = after_spaces(bytes, at);
                match (bytes.get(mark)?, last) {
                    (b'}', 1..) => return Some(mark + 1),
                    (b'{', 0) if bytes.get(after_spaces(bytes, mark + 1)) == Some(&b'}') => {
                        return Some(after_spaces(bytes, mark + 1) + 1);
                    }
                    (b'{', 0) | (b',', 1..) => next = self.look_up(block, at, mark + 1)?,
                    _ => return None,
                }
                self.members[last].next = next;
            }
            let member = &mut self.members[next];
            at += member.opening.len();
            if bytes.get(at).is_some_and(|byte| *byte <= b' ') {
                at = after_spaces(bytes, at);
            }
            at = match member.column {
                Some(column) => self.columns[column].read(block, at, row)?,
                None => block.skip(at, &mut member.skipped)?,
            };
            last = next;
        }
    }

    /// The member whose opening begins at `start`, and has its key after `mark`.
    #[inline(never)]
    fn look_up(&mut self, block: &Block<'a>, start: usize, mark: usize) -> Option<usize> {
        let bytes = block.text.as_bytes();
        let quote = after_spaces(bytes, mark);
        let body = bytes[quote..].strip_prefix(b"\"")?;
        let key_end = quote + 1 + plain_string(body).or_else(|| escaped_string(body))?;
        let colon =
            Some(after_spaces(bytes, key_end + 1)).filter(|at| bytes.get(*at) == Some(&b':'))?;
        let opening = &bytes[start..after_spaces(bytes, colon + 1)];
        if let Some(known) = self.known.get(opening) {
            return Some(*known);
        }
        let mut key = String::new();
        unescape(&block.text[quote + 1..key_end], &mut key);
        let column = self.fields.iter().position(|field| *field.name() == key);
        if column.is_none() && !block.may_skip {
            return None;
        }
        let word = |byte_of: fn(u8) -> u8| {
            opening.iter().take(16).rfold(0, |word, byte| word << 8 | u128::from(byte_of(*byte)))
        };
        self.members.push(Member {
            opening,
            head: word(|it| it),
            mask: word(|_| u8::MAX),
            column,
            skipped: &[],
            next: 0,
        });
        self.known.insert(opening, self.members.len() - 1);
        Some(self.members.len() - 1)
    }

    fn finish(self, bytes: &[u8], rows: usize, converter: &mut Converter) -> Option<Vec<ArrayRef>> {
        let columns = self.columns.into_iter().zip(self.fields);
        columns
            .map(|(column, field)| column.finish(field.data_type(), bytes, rows, converter))
            .collect()
    }
}
