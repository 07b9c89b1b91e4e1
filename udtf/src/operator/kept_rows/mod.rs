//! Keeping the current rows of a changelog by key, so that a retraction can find its row.
//!
//! One operator does that for three [purposes](Purpose). The key is an upsert key of the input, or
//! else the whole row.
//!
//! ```text
//!   input           +U a 1         +U a 2           -D a
//!   Normalize       +I a 1         -U a 1, +U a 2   -D a 2
//!
//!   input           +I a 1 10:00   -U a 1 10:05     +U a 2 10:05
//!   Materialize     +I a 1 10:00   -U a 1 10:00     +U a 2 10:05
//!   FinalRows                                                      a 2 10:05
//! ```

mod changes;
mod shard;
mod spec;
mod state;

pub(crate) use self::spec::{Derivation, KeepRows, Purpose};
