//! GROUP BY that keeps a row for each key, and emits the changes to that row.
//!
//! ```text
//!   rows      a 1      b 5      a 2
//!   changes   +I a 1   +I b 5   -U a 1, +U a 3
//! ```
//!
//! With a [`Trigger`], a window's bounds are among the keys. That serves windows that fire early or
//! late, and the rows of sessions that are grouped by other keys than their own.

mod changes;
mod shard;
mod spec;

pub(crate) use self::spec::{Firing, Grouping, Trigger};
