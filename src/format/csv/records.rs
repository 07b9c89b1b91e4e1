//! Cuts a block of CSV into records and fields.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::CsvFormat;
use super::scan::ends_with_a_record;
use crate::format::lines::whole_lines;

/// The records of a block, one at a time. Blank lines and comments are passed over.
pub(super) struct Records<'a> {
    block: &'a [u8],
    position: usize,
    allow_comments: bool,
    reader: Reader,
    dialect: Dialect,
    /// Whether `reader` cannot read the format at all, or the records in which a space follows a quote.
    is_by_hand: bool,
    spaced_quote: Option<[u8; 2]>,
    values: Vec<u8>,
    ends: Vec<usize>,
}

/// For where csv-core falls short: it knows escapes only within quotes, and does not tell which fields
/// were quoted.
struct Dialect {
    delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    trim_spaces: bool,
    /// The text of NULL if it has an escape, as `\N` does, which must then not be undone.
    escaped_null: Option<Vec<u8>>,
}

pub(super) struct Record<'a> {
    /// Where in the block the record begins.
    pub(super) offset: usize,
    /// The record as it was written.
    pub(super) raw: &'a [u8],
    /// False when the block ends before the record does, as it will after an unclosed quote.
    pub(super) is_whole: bool,
    /// All fields, end to end, without their quotes.
    values: &'a [u8],
    ends: &'a [usize],
}

impl<'a> Records<'a> {
    pub(super) fn new(format: &CsvFormat, block: &'a [u8]) -> Self {
        let reader = ReaderBuilder::new()
            .delimiter(format.delimiter)
            .quoting(format.quote.is_some())
            .quote(format.quote.unwrap_or_default())
            .build();
        let (values, ends) = (vec![0; 1024], vec![0; 64]);
        let CsvFormat { delimiter, quote, escape, trim_spaces, allow_comments, .. } = *format;
        let null = format.null_literal.as_ref().map(|null| null.as_bytes().to_vec());
        let escaped_null = null.filter(|null| escape.is_some_and(|escape| null.contains(&escape)));
        let dialect = Dialect { delimiter, quote, escape, trim_spaces, escaped_null };
        let is_by_hand = escape.is_some() || trim_spaces;
        Self {
            block,
            position: 0,
            allow_comments,
            reader,
            dialect,
            is_by_hand,
            spaced_quote: None,
            values,
            ends,
        }
        .of(block)
    }

    /// Those of another block. A reader is too costly to build for each.
    pub(super) fn of(mut self, block: &'a [u8]) -> Self {
        self.reader.reset();
        let spaced = self
            .dialect
            .quote
            .filter(|_| self.dialect.delimiter != b' ')
            .map(|quote| [quote, b' ']);
        let spaced_quote = spaced.filter(|spaced| memchr::memmem::find(block, spaced).is_some());
        Self { block, position: 0, spaced_quote, ..self }
    }

    pub(super) fn next(&mut self) -> Option<Record<'_>> {
        // The reader would skip these too, but without telling where the record then begins.
        loop {
            let rest = &self.block[self.position..];
            self.position += match rest.first()? {
                b'\r' | b'\n' => 1,
                b'#' | b' '
                    if self.allow_comments
                        && rest.iter().find(|byte| **byte != b' ') == Some(&b'#') =>
                {
                    memchr::memchr2(b'\r', b'\n', rest)?
                }
                _ => break,
            };
        }
        let offset = self.position;
        let read = (!self.is_by_hand).then(|| self.read());
        let is_spaced =
            |spaced: [u8; 2]| self.block[offset..self.position].windows(2).any(|it| it == spaced);
        let (length, width, is_whole) =
            match read.filter(|_| !self.spaced_quote.is_some_and(is_spaced)) {
                Some(read) => read,
                None => {
                    self.position = offset;
                    let is_whole = self.read_by_hand().is_some();
                    (self.values.len(), self.ends.len(), is_whole)
                }
            };
        let raw = &self.block[offset..self.position];
        Some(Record {
            offset,
            raw,
            is_whole,
            values: &self.values[..length],
            ends: &self.ends[..width],
        })
    }

    /// Tells how much of `values` and `ends` a record has filled, and whether it is whole.
    fn read(&mut self) -> (usize, usize, bool) {
        let (mut length, mut width) = (0, 0);
        let is_whole = loop {
            let rest = &self.block[self.position..];
            if rest.is_empty() {
                break false;
            }
            let (result, read, written, ended) =
                self.reader.read_record(rest, &mut self.values[length..], &mut self.ends[width..]);
            self.position += read;
            length += written;
            width += ended;
            match result {
                ReadRecordResult::Record => break true,
                ReadRecordResult::InputEmpty | ReadRecordResult::End => break false,
                ReadRecordResult::OutputFull => self.values.resize(2 * self.values.len() + 1, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len() + 1, 0),
            }
        };
        (length, width, is_whole)
    }

    /// `None` if the block ends before the record.
    fn read_by_hand(&mut self) -> Option<()> {
        let Dialect { delimiter, quote, escape, trim_spaces, .. } = self.dialect;
        self.values.clear();
        self.ends.clear();
        let (mut has_begun, mut in_quotes, mut was_quoted) = (false, false, false);
        // Where the field ends if the spaces after it are trimmed.
        let mut end = 0;
        loop {
            if let Some(null) = self.dialect.escaped_null.as_ref().filter(|_| !has_begun)
                && let Some([next, ..]) = self.block[self.position..].strip_prefix(null.as_slice())
                && [delimiter, b'\r', b'\n'].contains(next)
            {
                self.values.extend(null);
                (self.position, end) = (self.position + null.len(), self.values.len());
            }
            match self.take_byte()? {
                byte if Some(byte) == escape => {
                    let escaped = self.take_byte()?;
                    let control = b"0nrt".iter().position(|letter| *letter == escaped);
                    self.values.push(control.map_or(escaped, |at| b"\0\n\r\t"[at]));
                }
                byte if Some(byte) == quote && !has_begun => (in_quotes, was_quoted) = (true, true),
                byte if Some(byte) == quote && in_quotes => {
                    in_quotes = self.block.get(self.position) == Some(&byte);
                    self.position += usize::from(in_quotes);
                    self.values.extend(in_quotes.then_some(byte));
                }
                byte if in_quotes => self.values.push(byte),
                byte if [delimiter, b'\r', b'\n'].contains(&byte) => {
                    self.values.truncate(end);
                    self.ends.push(end);
                    if byte != delimiter {
                        return Some(());
                    }
                    (has_begun, was_quoted) = (false, false);
                    continue;
                }
                byte if (trim_spaces || was_quoted) && byte.is_ascii_whitespace() => {
                    self.values.extend(has_begun.then_some(byte));
                    continue;
                }
                byte => self.values.push(byte),
            }
            (has_begun, end) = (true, self.values.len());
        }
    }

    fn take_byte(&mut self) -> Option<u8> {
        let byte = *self.block.get(self.position)?;
        self.position += 1;
        Some(byte)
    }
}

impl<'a> Record<'a> {
    pub(super) fn width(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub(super) fn field(&self, position: usize) -> Option<&'a [u8]> {
        let end = *self.ends.get(position)?;
        let start = if position == 0 { 0 } else { self.ends[position - 1] };
        Some(&self.values[start..end])
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.width()).filter_map(|position| self.field(position))
    }

    /// How many fields hold more than spaces.
    pub(super) fn filled(&self) -> usize {
        self.fields().filter(|field| !field.trim_ascii().is_empty()).count()
    }

    /// Whether there is nothing but separators and spaces, as in a spreadsheet's empty row.
    pub(super) fn is_empty(&self, delimiter: u8) -> bool {
        self.raw.iter().all(|byte| *byte == delimiter || byte.is_ascii_whitespace())
    }
}

impl CsvFormat {
    /// Whether only delimiters, quotes and line breaks have a meaning in it.
    pub(super) fn is_plain(&self) -> bool {
        self.escape.is_none() && !self.trim_spaces && !self.allow_comments
    }

    pub(in crate::format) fn whole_records(&self, bytes: &[u8]) -> usize {
        let lines = &bytes[..whole_lines(bytes)];
        let is_whole = match self.quote.filter(|_| self.is_plain()) {
            Some(quote) => ends_with_a_record(lines, self.delimiter, quote),
            None => {
                self.quote.iter().chain(&self.escape).all(|it| memchr::memchr(*it, lines).is_none())
            }
        };
        if is_whole {
            return lines.len();
        }
        let mut records = Records::new(self, lines);
        while let Some(record) = records.next() {
            if !record.is_whole {
                return record.offset;
            }
        }
        lines.len()
    }
}
