//! The `filesystem` connector: Parquet, Arrow IPC, JSON lines and CSV, in files and folders.
//!
//! ```text
//! 'path' ──location──▶ listing ──▶ a partition for each file ──▶ parquet_scan | ipc_scan | text ──▶ pieces
//! ```
//!
//! The source reads through `object_store`. The sink writes to the local disk itself, as it must
//! sync what it writes.

mod blocks;
mod commit;
mod describe;
mod encoder;
mod file;
mod follow;
mod hive;
mod ipc;
mod ipc_columns;
mod ipc_scan;
mod listing;
mod location;
mod metadata;
mod parquet;
mod parquet_scan;
mod prune;
mod scan;
mod settings;
mod shape;
mod sink;
mod source;
mod staging;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod watch;
mod writer;

pub(crate) use self::describe::describe;
pub(super) use self::location::exists;
pub(crate) use self::sink::sink;
pub(crate) use self::source::source;
