//! The aggregate over TUMBLE, HOP and CUMULATE windows.
//!
//! A step has two phases, each on all threads:
//!
//! ```text
//!  share of the chunk ─▶ reduce ─┐ partials,  ┌─▶ shard: hold, combine, fire ─▶ rows
//!                                ├─ by hash ──┤
//!  share of the chunk ─▶ reduce ─┘ of the key └─▶ shard: hold, combine, fire ─▶ rows
//! ```
//!
//! A row is touched once, by the thread that has it: it updates the group of its slice and key,
//! however many windows overlap. Only those groups, as [`Partial`](partial::Partial)s, cross
//! threads, so a key with half of all rows slows nothing.
//!
//! A shard's state is its partials: immutable Arrow columns, in the order of their windows. They
//! can be shared with a checkpoint, or moved to disk, as they are. Rows that are far out of order give
//! [`runs`] in their place, which have many slices each.

mod aggregation;
mod dealer;
mod exec;
mod live_values;
mod operator;
mod partial;
mod reduce;
mod round;
mod rows;
mod runs;
mod shard;
mod sliding;
mod spilled;
mod stacks;

pub(crate) use aggregation::Aggregation;
pub(crate) use exec::WindowAggregateExec;
