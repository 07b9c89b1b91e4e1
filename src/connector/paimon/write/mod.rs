//! Writing rows to a table.
//!
//! A writer of a primary-key table numbers its rows, and picks dynamic buckets, by what the table
//! held when it began. If someone else adds rows before it commits, an older value could win, or a
//! key land in two buckets. Such a commit is written again, by a writer that knows those rows.

mod buffer;
mod commit;
mod partitioner;
mod prepared;
mod recovery;
mod sink;
mod writer;

pub(super) use self::sink::PaimonSink;
