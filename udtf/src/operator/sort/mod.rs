//! ORDER BY, on all threads and beyond memory.
//!
//! Each row becomes one string of bytes that begins with its keys, so a comparison is a `memcmp`
//! however many columns break a tie, and nothing is gathered afterwards.
//!
//! ```text
//! batches ──▶ chunks ──▶ sorted runs ──▶ ranges of keys ──▶ batches
//!             a task     in memory, or   a task each
//!             each       on disk
//! ```

mod exec;
mod external;
mod runs;

pub(crate) use self::exec::ExternalSortExec;
pub(crate) use self::external::{Sort, Ties};
