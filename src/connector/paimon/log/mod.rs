//! A table's log of changes: its snapshots, and the manifests that they name.
//!
//! ```text
//! snapshot-7 ──▶ base list  ──▶ manifests: the files that snapshots 1 to 6 added and removed
//!            ──▶ delta list ──▶ a manifest: those that 7 did
//!            ──▶ index manifest: the keys of each dynamic bucket, and each bucket's deletion vectors
//!            ──▶ changelog list ──▶ a manifest: the files with the changes that 7 made
//! ```
//!
//! The `paimon` crate's commit can replace another's, knows no COMPACT snapshot and no watermark,
//! and reads every manifest each time. So snapshots are made here, from its file formats.

mod confirm;
mod consumers;
mod ledger;
mod manifest;
mod publish;
mod snapshots;
mod watermarks;
mod writers;

pub(super) use self::consumers::{Consumer, own_consumer};
pub(super) use self::ledger::Ledger;
pub(super) use self::manifest::{Entry, fold};
pub(super) use self::publish::{Change, Failure, take_turn};
pub(super) use self::watermarks::{StoredWatermarks, WriterFile};
pub(super) use self::writers::is_windrows;
