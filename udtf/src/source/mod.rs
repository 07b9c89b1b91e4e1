//! Tables that are read in steps: what a source must provide, and reading its splits.
//!
//! ```text
//! Source ─▶ SplitReader ─▶ SplitCursor ───────▶ SplitSet
//!           decodes one    its position and     all splits of a table,
//!           split ahead    its watermark        and their joint watermark
//! ```

mod assemble;
mod contract;
mod cursor;
mod enumerator;
mod filter;
mod finished;
mod lookup;
mod plan_source;
mod rejections;
mod scan_columns;
mod scan_context;
mod slices;
mod split;
mod split_reader;
mod split_set;
mod table;

pub(crate) use self::assemble::assemble;
pub use self::contract::{Scan, Source};
pub(crate) use self::cursor::{CursorEvent, SplitCursor, SplitRows};
pub use self::enumerator::{SplitEnumerator, SplitPosition};
pub(crate) use self::filter::{Filters, plan_filter};
pub use self::lookup::{Lookup, LookupFunction, LookupSource, LookupTable};
pub(crate) use self::plan_source::{PlanSource, ends};
pub(crate) use self::rejections::EventTimeChecks;
pub(crate) use self::scan_columns::ScanColumns;
pub(crate) use self::scan_context::{ArrivalNeed, ScanContext};
pub use self::slices::TimeSlices;
pub use self::split::{DecodedBatch, Piece, Split};
pub(crate) use self::split_reader::PIECE_BUFFER_BYTES;
pub(crate) use self::split_set::SplitSet;
pub(crate) use self::table::SourceRecovery;
pub use self::table::StreamTable;
