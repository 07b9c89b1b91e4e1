//! JSON: an object for each row, usually on a line of its own.
//!
//! There is one general reader, and a fast path for blocks with nothing unusual in them.
//!
//! ```text
//! lines ──┬── scan ──▶ where each value lies ──┬──▶ columns of the declared types
//!         └── tape ──▶ columns of text ────────┘
//! ```

mod cdc;
mod columns;
mod lines;
mod options;
mod pick;
mod read;
mod scan;
mod selected;
mod strict;
mod tape;
mod token;
mod values;
mod write;

pub(super) use self::cdc::ENVELOPES;
pub(crate) use self::cdc::{CdcDecoder, CdcFormat};
pub(crate) use self::options::JsonFormat;
pub(crate) use self::read::JsonDecoder;
pub(super) use self::strict::{check_strictly, first_value, without_half_pairs};
pub(super) use self::tape::{JsonKind, JsonValue, Tape};
pub(crate) use self::values::ValueSplitter;
pub(super) use self::write::append_lines;
pub(crate) use self::write::{records, write_lines};
