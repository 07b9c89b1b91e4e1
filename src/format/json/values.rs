//! JSON whose records do not each have a line: objects that are indented, or one array of them all.

use std::ops::Range;

use serde::de::IgnoredAny;

use crate::format::filled_lines;

/// How many lines that are no whole values are examined, before a text is taken to be JSON lines.
const MAX_ODD_LINES: usize = 100;

/// Finds the records in the blocks of such a text, one block after another.
#[derive(Debug, Default)]
pub(crate) struct ValueSplitter {
    is_in_array: bool,
}

impl ValueSplitter {
    /// One for the text that begins with `head`, unless that is JSON lines.
    pub(crate) fn for_text(head: &[u8], is_whole: bool) -> Option<Self> {
        let first = head.len() - head.trim_ascii_start().len();
        let is_odd = |(_, line): &(usize, &[u8])| match line {
            [b'{', .., b'}'] | [b'[', .., b']'] => false,
            _ => matches!(line, [b'{' | b'[', ..]),
        };
        let goes_on = |(offset, line): (usize, &[u8])| {
            let is_first = offset <= first;
            let rest = head[offset..].trim_ascii_start();
            match value_length(rest) {
                Ok(length) => length > line.len(),
                _ if is_first && matches!(line, [b'{' | b'['] | [b'[', .., b',' | b'{']) => true,
                Err(error) => is_first && error.is_eof() && !is_whole,
            }
        };
        let mut lines = filled_lines(head).peekable();
        // The first line is examined whatever its last character, since a block may end anywhere.
        let suspects = lines.next().into_iter().chain(lines.filter(is_odd));
        suspects.take(MAX_ODD_LINES).any(goes_on).then(Self::default)
    }

    /// The records that `bytes` begins with, and the length that they take. A broken one reaches up to
    /// the line that seems to begin the next, and is for the decoder to report.
    pub(crate) fn split(&mut self, bytes: &[u8], is_last: bool) -> (Vec<Range<usize>>, usize) {
        let (mut records, mut at) = (Vec::new(), 0);
        while let Some(byte) = bytes.get(at) {
            let length = match byte {
                // Its LF may be yet to come.
                b'\r' if at + 1 == bytes.len() && !is_last => break,
                b' ' | b'\t' | b'\r' | b'\n' | b',' => 0,
                b'[' | b']' if self.is_in_array == (*byte == b']') => {
                    self.is_in_array = !self.is_in_array;
                    0
                }
                _ => match value_length(&bytes[at..]) {
                    Ok(length) if is_last || at + length < bytes.len() => length,
                    Err(error) if !error.is_eof() => match next_record(bytes, at, error.line()) {
                        Some(next) => next - at,
                        None if is_last => bytes.len() - at,
                        None => break,
                    },
                    _ if is_last => bytes.len() - at,
                    _ => break,
                },
            };
            records.extend((length > 0).then_some(at..at + length));
            at += length.max(1);
        }
        (records, at)
    }

    /// Whether the text so far has begun an array and not closed it.
    pub(crate) fn is_in_array(&self) -> bool {
        self.is_in_array
    }
}

fn value_length(bytes: &[u8]) -> serde_json::Result<usize> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    values.next().transpose().map(|_| values.byte_offset())
}

/// Where the record after the one at `start` begins, whose `bad_line` counts from one: at the first line
/// from there on that opens an object or closes the array, and is indented no further.
fn next_record(bytes: &[u8], start: usize, bad_line: usize) -> Option<usize> {
    let indent =
        bytes[..start].iter().rev().take_while(|it| matches!(it, b' ' | b'\t' | b'[')).count();
    let lines = memchr::memchr_iter(b'\n', &bytes[start..]).map(|at| start + at + 1);
    lines.skip(bad_line.saturating_sub(2)).find(|line| {
        let own = bytes[*line..].iter().take_while(|it| matches!(it, b' ' | b'\t')).count();
        own <= indent && matches!(bytes.get(line + own), Some(b'{' | b']'))
    })
}
