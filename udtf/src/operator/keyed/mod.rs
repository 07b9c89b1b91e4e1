//! The keyed framework: all that stateful operators have in common.
//!
//! ```text
//!   input ─▶ route by key ─┐ ┌─▶ shard ─┐
//!                          ├─┤          ├─▶ merge ─▶ results
//!   input ─▶ route by key ─┘ └─▶ shard ─┘
//!                                 ▲ │
//!                         by key  │ ▼  when memory is full
//!                              segments
//! ```
//!
//! An operator implements [`KeyedOperator`] and [`Shard`]. A shard is the state of a range of key
//! groups, and knows nothing of threads, of other shards or of the disk. The framework does the
//! rest:
//!
//! | Job | File |
//! | --- | --- |
//! | take the rows of a step from each input | [`exec`] |
//! | find each row's shard | [`exchange`] |
//! | run the shards on all threads | [`shards`], [`shard_count`] |
//! | put their results in order, if that matters | [`merge`] |
//! | turn a shard into tables and back | [`snapshot`] |
//! | keep to the memory limit | [`state`], [`spilled`], [`spill_pass`] |
//!
//! Results depend neither on the number of shards nor on where a step ends. That is what lets the
//! framework move keys between shards, and defer rows while the state is on disk.

mod exchange;
mod exec;
mod factory;
mod merge;
mod operator;
mod shard_count;
mod shards;
mod snapshot;
mod spill_pass;
mod spilled;
mod state;

pub(crate) use self::exchange::{KeySelector, RowFilter, ShardInput, ShardRows};
pub(crate) use self::exec::{KeyedExec, KeyedPlan};
pub(crate) use self::factory::{RESULTS_TABLE, ShardFactory, input_table};
pub(crate) use self::operator::{
    ColumnNames, KeySplitter, KeyedOperator, OperatorTime, Shard, ShardOutput, StateAccess,
};
pub(crate) use self::snapshot::{
    KEYS_TABLE, KeyChunk, ROWS_TABLE, StateReader, StateWriter, declare_keys, strs,
};
pub(crate) use self::state::{KeyedState, SharedKeyedState};
