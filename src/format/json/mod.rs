//! JSON: an object for each row, usually on a line of its own.
//!
//! There is one general reader, and a fast path for blocks of flat rows. Both give columns of text.
//!
//! ```text
//! lines ──┬── scan ─────────────────┬──▶ columns of text
//!         └── tape ──▶ columns ─────┘
//! ```

mod columns;
mod options;
mod read;
mod scan;
mod selected;
mod strict;
mod tape;
mod token;
mod values;
mod write;

pub(crate) use self::options::JsonFormat;
pub(crate) use self::read::JsonDecoder;
pub(super) use self::strict::{check_strictly, first_value, without_half_pairs};
pub(super) use self::tape::{JsonKind, JsonValue, Tape};
pub(crate) use self::values::ValueSplitter;
pub(crate) use self::write::{records, write_lines};
