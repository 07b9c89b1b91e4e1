//! What operators share whose state has outgrown its memory.
//!
//! Such an operator divides its state on disk into shares of the keys, and no longer works on each
//! row as it comes. It adds the rows to their shares, and holds its watermark back. Now and then a
//! *round* brings one share after another into memory, and up to date.
//!
//! ```text
//!   rows ─▶ share 1 │ state │ rows │ rows │ ─┐
//!        ─▶ share 2 │ state │ rows │ rows │ ─┼─▶ round ─▶ results
//!        ─▶ share 3 │ state │ rows │ rows │ ─┘
//! ```
//!
//! Results do not depend on where a step ends, so they are the same, only later. The disk is read
//! and written in large pieces, and never for a single key.

mod run;
mod schedule;

pub(super) use self::run::{Run, merged};
pub(super) use self::schedule::{Occasion, Schedule};

use crate::state::Room;

/// Into how many a share of this size is split, so that each has room to grow.
pub(super) fn split_count(size_bytes: usize, room: Room) -> usize {
    (4 * size_bytes).div_ceil(room.thread_bytes()).clamp(2, 16)
}
