//! JSON, CSV and raw bytes, to and from Arrow. Nothing here knows where bytes come from or go.
//!
//! Decoding takes a block of whole records through two stages:
//!
//! ```text
//! bytes ──json, csv──▶ columns of text ──convert──▶ columns of the declared types
//! ```
//!
//! The first stage only finds the values. The second reads them, so a decimal or a time means the
//! same in every format, and a bad one is known by its row and column.

pub(crate) mod convert;
pub(crate) mod csv;
mod exact;
pub(crate) mod infer;
pub(crate) mod json;
mod message;
mod parse;
mod raw;
#[cfg(test)]
mod tests;
pub(crate) mod text;
pub(crate) mod uuid;
pub(crate) mod zone;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;

use self::convert::Misfit;
pub(crate) use self::message::{MessageDecoder, MessageFormat};
use crate::error::{Error, Result};
use crate::options::Options;

/// A format whose records are lines of text, with its options.
#[derive(Debug, Clone)]
pub(crate) enum TextFormat {
    Json(json::JsonFormat),
    Csv(csv::CsvFormat),
}

/// The error for a `'format'` that Windrow lacks.
pub(crate) fn unsupported_format(name: &str, options: &Options) -> Error {
    let is_cdc = ["debezium-", "canal-", "maxwell-", "ogg-"].iter().any(|it| name.starts_with(it));
    let kind = if is_cdc { "CDC format" } else { "format" };
    let error = Error::unsupported(format!("the {kind} '{name}' is not supported"));
    let help = "read the changes as 'json', with a ROW column for the new values, and keep the last \
                of each key with ROW_NUMBER";
    is_cdc.then_some(help).into_iter().fold(error.at(options.span("format")), Error::with_help)
}

impl TextFormat {
    /// Takes the options of the format called `name`, if there is such a format.
    pub(crate) fn from_options(name: &str, options: &mut Options) -> Result<Option<Self>> {
        Ok(match name {
            "json" => Some(Self::Json(json::JsonFormat::from_options(options)?)),
            "csv" => Some(Self::Csv(csv::CsvFormat::from_options(options)?)),
            _ => None,
        })
    }

    /// For columns that nobody has declared. No value may change to fit them, and CSV has a header.
    pub(crate) fn with_inferred_columns(mut self) -> Self {
        match &mut self {
            Self::Json(format) => format.is_inferred = true,
            Self::Csv(format) => format.is_inferred = true,
        }
        self
    }

    /// Refuses a column whose type the format cannot hold.
    pub(crate) fn check(&self, columns: &Fields) -> Result<()> {
        match self {
            Self::Json(_) => Ok(()),
            Self::Csv(_) => csv::check(columns),
        }
    }

    pub(crate) fn ignores_parse_errors(&self) -> bool {
        match self {
            Self::Json(format) => format.ignore_parse_errors,
            Self::Csv(format) => format.ignore_parse_errors,
        }
    }

    /// The length of the whole records that `bytes` begins with, when more bytes may follow.
    pub(crate) fn whole_records(&self, bytes: &[u8]) -> usize {
        match self {
            Self::Json(_) => whole_lines(bytes),
            Self::Csv(format) => format.whole_records(bytes),
        }
    }

    /// Appends a record for each row.
    pub(crate) fn encode(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Json(format) => format.encode(rows, out),
            Self::Csv(format) => format.encode(rows, out),
        }
    }
}

/// Turns blocks of whole records into columns. Blocks are independent of each other.
#[derive(Debug)]
pub(crate) enum Decoder {
    Json(json::JsonDecoder),
    Csv(csv::CsvDecoder),
}

impl Decoder {
    /// The wanted columns that a header lacks, each with what to say of that. They are read as NULL.
    pub(crate) fn missing_columns(&self) -> &[(String, Fault)] {
        match self {
            Self::Json(_) => &[],
            Self::Csv(decoder) => decoder.missing_columns(),
        }
    }

    /// Decodes records that each end with a line break.
    pub(crate) fn decode(&self, block: &[u8]) -> Result<Rows, Fault> {
        match self {
            Self::Json(decoder) => decoder.decode_lines(block),
            Self::Csv(decoder) => decoder.decode(block),
        }
    }
}

/// A decoded block.
#[derive(Debug, Default)]
pub(crate) struct Rows {
    pub(crate) columns: Vec<ArrayRef>,
    /// For each row, where in the block its record begins.
    pub(crate) offsets: Vec<usize>,
    /// Records that `ignore-parse-errors` skipped.
    pub(crate) rejected: Vec<Rejected>,
    /// Values that `ignore-parse-errors` turned to NULL.
    pub(crate) nulled: u64,
}

#[derive(Debug)]
pub(crate) struct Rejected {
    /// Where in the block the record begins.
    pub(crate) offset: usize,
    pub(crate) reason: String,
    pub(crate) record: String,
}

impl Rows {
    pub(crate) fn reject(&mut self, offset: usize, reason: impl ToString, record: &[u8]) {
        let record = String::from_utf8_lossy(record).trim_end_matches(['\r', '\n']).to_owned();
        self.rejected.push(Rejected { offset, reason: reason.to_string(), record });
    }

    /// Places a bad value at its record.
    pub(crate) fn fault(&self, misfit: Misfit) -> Fault {
        let offset = misfit.row.and_then(|row| self.offsets.get(row));
        Fault { offset: offset.copied().unwrap_or(0), error: misfit.into_error() }
    }
}

/// A record that cannot be read. The caller knows what to call its place.
#[derive(Debug)]
pub(crate) struct Fault {
    /// Where in the block the record begins.
    pub(crate) offset: usize,
    pub(crate) error: Error,
}

/// Counts LF, CRLF and lone CR.
pub(crate) fn count_line_breaks(bytes: &[u8]) -> u64 {
    let lone_cr = memchr::memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', bytes).count() + lone_cr.count()) as u64
}

/// The length up to the last line break. A final CR does not count, as its LF may be yet to come.
fn whole_lines(bytes: &[u8]) -> usize {
    let settled = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    memchr::memrchr2(b'\n', b'\r', settled).map_or(0, |at| at + 1)
}

/// A value as a message shows it: quoted, on one line, and cut if long.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const MAX_CHARS: usize = 60;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * (MAX_CHARS + 1))]);
    let mut shown = String::new();
    for c in text.chars().take(MAX_CHARS) {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    let more = if text.chars().nth(MAX_CHARS).is_some() { "…" } else { "" };
    format!("'{shown}{more}'")
}
