//! Apache Paimon tables, in a warehouse or at a path of their own.
//!
//! The `paimon` crate reads the files of the format, and writes its manifests. This module adds a
//! faster writer of data files, and what the crate leaves to its caller: commits that lose nothing
//! beside other writers, compaction and expiry, following a table as a stream, and refusing options
//! that it would ignore.
//!
//! ```text
//! warehouse, table ──▶ read, write ──▶ upkeep ──▶ log ──▶ handle ──▶ store
//! ```

mod alter;
mod data_file;
mod definition;
mod error;
mod evolution;
mod footer_stats;
mod handle;
mod index_file;
mod layout;
mod located;
mod log;
mod options;
mod partitions;
mod pins;
mod policy;
mod read;
mod rows;
mod stats;
mod store;
mod support;
mod table;
#[cfg(test)]
mod tests;
mod types;
mod upkeep;
mod warehouse;
mod writable;
mod write;

pub(crate) use self::alter::Alteration;
pub(crate) use self::located::Located;
pub(crate) use self::options::DERIVED_PREFIX;
pub(crate) use self::partitions::PartitionValues;
pub(crate) use self::pins::Pins;
pub(crate) use self::read::{cannot_follow, is_followed, leave_stream_options};
pub(crate) use self::store::DryRunTables;
pub(crate) use self::table::PaimonTable;
pub(crate) use self::upkeep::{Effort, Expiry, SAFE_AGE_MS};
pub(crate) use self::warehouse::Warehouse;
