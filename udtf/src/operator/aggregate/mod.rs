//! The aggregate over TUMBLE, HOP and CUMULATE windows.
//!
//! As in Flink, it has a local and a global phase:
//!
//! ```text
//!  a thread's rows ─▶ local aggregate ─┐ groups,   ┌─▶ shard: hold, combine, fire ─▶ rows
//!                                      ├─ by key ──┤
//!  a thread's rows ─▶ local aggregate ─┘           └─▶ shard: hold, combine, fire ─▶ rows
//! ```
//!
//! A row is touched once, by the thread that has it. It updates the group of its slice and key,
//! however many windows overlap. Only those groups cross threads, so a key with half of all rows
//! slows nothing.
//!
//! A shard's state is [partials](partial): immutable Arrow columns, in the order of their windows.
//! A checkpoint shares them as they are. Rows that are far out of order give [`runs`] in their
//! place, which have many slices each.

mod aggregation;
mod global;
mod group_rows;
mod large_keys;
mod live_values;
mod local;
mod partial;
mod runs;
mod slice_store;
mod sliding;
mod stacks;

pub(crate) use self::aggregation::Aggregation;
pub(crate) use self::global::PARTIALS_TABLE;
pub(crate) use self::group_rows::GROUP_KEYS_FROM;
pub(crate) use self::local::LocalWindowAggregateExec;
