//! The `mysql-cdc` and `postgres-cdc` connectors: a table's rows, and then its changes.
//!
//! The snapshot is read in key order, through a series of short read-only transactions, or *views*.
//! The log is then read from before the first view. A change is passed on only if its row was read
//! through a view that did not have the change yet.
//!
//! ```text
//! log        ──┬────────┬────────┬──────────────▶
//! views        1        2        3
//! keys read    a…f      g…p      q…z
//! passed on    │  a…f   │  a…p   │  all
//! ```
//!
//! A job that resumes simply opens the next view. So the rows and changes have no gap and no
//! duplicate, and no table is locked.
//!
//! ```text
//! source ──▶ reader ──▶ snapshot, overlap ──▶ server ◀── mysql, postgres
//!               └─────▶ output ──▶ decode
//! ```

mod debezium;
mod decode;
mod geometry;
mod keyset;
mod mysql;
mod output;
mod overlap;
mod position;
mod postgres;
mod reader;
#[cfg(test)]
mod resume_tests;
mod server;
mod settings;
mod snapshot;
mod source;
mod startup;
mod table;
#[cfg(test)]
mod tests;
mod value;

pub(super) use self::source::source;
