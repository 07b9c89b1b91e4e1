//! Tables for queries: one snapshot, a stream of snapshots, a lookup, or a system table.
//!
//! ```text
//! filters ──predicate──▶ snapshot plans the splits ──▶ exec runs them in order ──▶ SplitReader
//! ```

mod exec;
mod follow;
mod keyed;
mod lookup;
mod memory;
mod overwrites;
mod part;
mod pin;
mod predicate;
mod records;
mod snapshot;
mod source;
mod system;
mod travel;
mod writers;

pub(super) use self::lookup::dimension;
pub(super) use self::snapshot::rows;
pub(crate) use self::source::{cannot_follow, is_followed, leave_stream_options, source};
pub(super) use self::system::system_table;
pub(super) use self::travel::travel;
