//! Writing rows to a table.
//!
//! ```text
//! sink ──▶ kinds ──▶ writer ──▶ files ──▶ buffer ──┬─▶ buckets ──▶ router ──▶ bucket ──▶ sorted ──▶ layers
//!                    on a task of its own          └─▶ delegated
//! ```
//!
//! A writer of a primary-key table numbers its rows, and picks dynamic buckets, by what the table
//! held when it began. If someone else adds rows before it commits, an older value could win, or a
//! key land in two buckets. Such a commit is written again, by a writer that knows those rows.

mod bucket;
mod buckets;
mod buffer;
mod commit;
mod delegated;
mod files;
mod followers;
mod hash_index;
mod key_hash;
mod kinds;
mod layers;
mod others;
mod partitioner;
mod prepared;
mod recovery;
mod router;
mod sink;
mod sorted;
mod writer;

pub(super) use self::sink::PaimonSink;
