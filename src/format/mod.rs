//! JSON, CSV and raw bytes, to and from Arrow, and Parquet from it. Nothing here knows where bytes come from or go.
//!
//! Decoding takes a block of whole records through two stages:
//!
//! ```text
//! bytes ──json, csv──▶ where each value lies ──convert──▶ columns of the declared types
//! ```
//!
//! The first stage only finds the values. The second reads them, so a decimal or a time means the
//! same in every format, and a bad one is known by its row and column.

mod builtin;
pub(crate) mod convert;
pub(crate) mod csv;
mod decoded;
mod exact;
mod excerpt;
pub(crate) mod infer;
pub(crate) mod json;
mod lines;
mod message;
pub(crate) mod parquet;
mod parse;
mod raw;
mod registry;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod texts;
pub(crate) mod uuid;
pub(crate) mod zone;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Fields;

pub use self::decoded::{DecodedBlock, Fault};
pub(crate) use self::excerpt::excerpt;
use self::lines::whole_lines;
pub(crate) use self::lines::{count_line_breaks, filled_lines};
pub use self::message::{Format, MessageDecoder};
pub(crate) use self::registry::{Formats, unsupported_format};
use crate::error::{Error, Result};
use crate::options::Options;

/// A format whose records are lines of text, with its options.
#[derive(Debug, Clone)]
pub(crate) enum TextFormat {
    Json(json::JsonFormat),
    Cdc(json::CdcFormat),
    Csv(csv::CsvFormat),
}

impl TextFormat {
    /// Takes the options of the format called `name`, if there is such a format.
    pub(crate) fn from_options(name: &str, options: &mut Options) -> Result<Option<Self>> {
        Ok(match name {
            "json" => Some(Self::Json(json::JsonFormat::from_options(options)?)),
            "csv" => Some(Self::Csv(csv::CsvFormat::from_options(options)?)),
            _ => match json::ENVELOPES.into_iter().find(|it| it.name == name) {
                Some(envelope) => {
                    Some(Self::Cdc(json::CdcFormat::from_options(envelope, options)?))
                }
                None => None,
            },
        })
    }

    /// For columns that nobody has declared. No value may change to fit them, and CSV has a header.
    pub(crate) fn with_inferred_columns(mut self) -> Result<Self> {
        match &mut self {
            Self::Json(format) => format.is_inferred = true,
            Self::Csv(format) => format.is_inferred = true,
            Self::Cdc(format) => {
                let message = format!("the columns of '{}' cannot be inferred", format.name());
                return Err(Error::unsupported(message).with_help("declare them with CREATE TABLE"));
            }
        }
        Ok(self)
    }

    /// Refuses a column whose type the format cannot hold.
    pub(crate) fn check(&self, columns: &Fields) -> Result<()> {
        match self {
            Self::Json(_) | Self::Cdc(_) => Ok(()),
            Self::Csv(_) => csv::check(columns),
        }
    }

    pub(crate) fn ignores_parse_errors(&self) -> bool {
        match self {
            Self::Json(format) => format.ignore_parse_errors,
            Self::Cdc(format) => format.is_lenient(),
            Self::Csv(format) => format.ignore_parse_errors,
        }
    }

    /// The length of the whole records that `bytes` begins with, when more bytes may follow.
    pub(crate) fn whole_records(&self, bytes: &[u8]) -> usize {
        match self {
            Self::Json(_) | Self::Cdc(_) => whole_lines(bytes),
            Self::Csv(format) => format.whole_records(bytes),
        }
    }

    /// Appends a record for each row. For a CDC format, the last column is each row's kind of change.
    pub(crate) fn encode(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Json(format) => format.encode(rows, out),
            Self::Cdc(format) => {
                let mut rows = rows.clone();
                let changes = rows.remove_column(rows.num_columns() - 1);
                let messages = format.messages(&rows, Some(changes.as_primitive()))?;
                json::append_lines(&messages, out);
                Ok(())
            }
            Self::Csv(format) => format.encode(rows, out),
        }
    }
}

/// Turns blocks of whole records into columns. Blocks are independent of each other.
#[derive(Debug)]
pub(crate) enum Decoder {
    Json(json::JsonDecoder),
    Cdc(json::CdcDecoder),
    Csv(csv::CsvDecoder),
}

impl Decoder {
    /// The wanted columns that a header lacks, each with what to say of that. They are read as NULL.
    pub(crate) fn missing_columns(&self) -> &[(String, Fault)] {
        match self {
            Self::Json(_) | Self::Cdc(_) => &[],
            Self::Csv(decoder) => decoder.missing_columns(),
        }
    }

    /// Decodes records that each end with a line break.
    pub(crate) fn decode(&self, block: &[u8]) -> Result<DecodedBlock, Fault> {
        match self {
            Self::Json(decoder) => decoder.decode_lines(block),
            Self::Cdc(decoder) => decoder.decode_lines(block),
            Self::Csv(decoder) => decoder.decode(block),
        }
    }
}
