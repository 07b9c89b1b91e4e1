//! Top-N and deduplication: the rows whose ROW_NUMBER is within a limit.
//!
//! Their results have the input's query columns, the row's number, and any system columns.

mod changes;
mod first;
mod local;
mod shard;
mod spec;
mod top_rows;

pub(crate) use self::first::{FIRST_ROWS_TABLE, KeepFirst};
pub(crate) use self::local::LocalTopN;
pub(crate) use self::spec::{TopNEmit, TopNOperator};
