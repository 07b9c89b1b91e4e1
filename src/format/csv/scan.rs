//! The fast path of CSV: one pass that notes where the wanted fields lie. Nothing is copied before it
//! is read as its type.
//!
//! It knows records of the right width, whose fields are plain or wholly in quotes. Any other block is
//! left to the general reader, which also words the errors.

use std::borrow::Cow;

use crate::format::texts::{MAX_BYTES, Span};

/// Each of the eight bytes of a word is one.
const ONES: u64 = u64::MAX / 255;

/// The fields that a scan has found.
pub(super) struct Scanned<'a> {
    /// The block, and after it the fields in which quotes were doubled.
    pub(super) bytes: Cow<'a, [u8]>,
    /// Where each record begins.
    pub(super) offsets: Vec<usize>,
    /// The spans of the fields at each position in a record. They are none if it is not wanted.
    pub(super) fields: Vec<Vec<Span>>,
}

/// Scans a `block` that ends with a line break. `is_wanted` has an entry for each field of a record.
pub(super) fn scan<'a>(
    block: &'a [u8],
    delimiter: u8,
    quote: Option<u8>,
    is_wanted: &[bool],
) -> Option<Scanned<'a>> {
    if block.len() >= MAX_BYTES || is_wanted.is_empty() {
        return None;
    }
    let (mut offsets, mut fields) = (Vec::new(), vec![Vec::new(); is_wanted.len()]);
    let (mut at, mut unquoted) = (0, Vec::new());
    while let Some(first) = block.get(at) {
        if matches!(first, b'\n' | b'\r') {
            at += 1;
            continue;
        }
        let start = at;
        for (position, (spans, is_wanted)) in fields.iter_mut().zip(is_wanted).enumerate() {
            if position > 0 {
                at = (block[at] == delimiter).then_some(at + 1)?;
            }
            let span;
            (span, at) = match quote.filter(|quote| block.get(at) == Some(quote)) {
                Some(quote) => quoted(block, at + 1, quote, &mut unquoted)?,
                None => {
                    plain_end(block, at, delimiter).map(|end| (Span::new(at, end - at), end))?
                }
            };
            if *is_wanted {
                spans.push(span);
            }
        }
        let is_gap = |byte: &u8| *byte == delimiter || byte.is_ascii_whitespace();
        if !matches!(block[at], b'\n' | b'\r') || block[start..at].iter().all(is_gap) {
            return None;
        }
        offsets.push(start);
    }
    let bytes = if unquoted.is_empty() { block.into() } else { [block, &unquoted].concat().into() };
    Some(Scanned { bytes, offsets, fields })
}

/// The position of the next delimiter or line break.
#[inline(always)]
fn plain_end(block: &[u8], mut at: usize, delimiter: u8) -> Option<usize> {
    while let Some(bytes) = block[at..].first_chunk() {
        let equal = |byte: u8| {
            let differences = u64::from_le_bytes(*bytes) ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences
        };
        let found = (equal(delimiter) | equal(b'\n') | equal(b'\r')) & (ONES << 7);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    Some(at + memchr::memchr3(delimiter, b'\n', b'\r', &block[at..])?)
}

/// The text of the field whose quotes open before `start`, and the position of the byte after them.
fn quoted(block: &[u8], start: usize, quote: u8, unquoted: &mut Vec<u8>) -> Option<(Span, usize)> {
    let (before, mut at) = (unquoted.len(), start);
    loop {
        let end = at + memchr::memchr(quote, &block[at..])?;
        let is_doubled = *block.get(end + 1)? == quote;
        if !is_doubled && at == start {
            return Some((Span::new(start, end - start), end + 1));
        }
        unquoted.extend_from_slice(&block[at..end + usize::from(is_doubled)]);
        if !is_doubled {
            return Some((Span::new(block.len() + before, unquoted.len() - before), end + 1));
        }
        at = end + 2;
    }
}

/// Whether `lines` end outside any quotes, as far as their quotes alone can tell. They can if each
/// pair encloses a whole field, or a part of one between doubled quotes.
pub(super) fn ends_with_a_record(lines: &[u8], delimiter: u8, quote: u8) -> bool {
    let is_edge =
        |byte: Option<&u8>| byte.is_none_or(|it| [delimiter, quote, b'\n', b'\r'].contains(it));
    let mut quotes = memchr::memchr_iter(quote, lines);
    while let Some(opening) = quotes.next() {
        let closes_a_field = quotes.next().is_some_and(|closing| is_edge(lines.get(closing + 1)));
        if !closes_a_field || !is_edge(lines[..opening].last()) {
            return false;
        }
    }
    true
}
