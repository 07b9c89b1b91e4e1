//! The migration from format 1 of saved state. Nothing else reads that format.
//!
//! | | Format 1 | Format 2 |
//! | --- | --- | --- |
//! | A piece of state is known by | its position | its node's id |
//! | Its columns | have no names, and no key hash | have both |
//! | A join's two sides | share *wide* rows, with NULLs for the other side | are two inputs |
//! | An interval join | has an operator that orders its rows | takes them in any order |
//! | State on disk | is in *shares*: ranges of key hashes, in two forms | is in segments |
//!
//! A job that has restored such a checkpoint writes its next one whole, in format 2.

mod layout;
mod percentiles;
mod restore;
mod tables;

pub(crate) use self::layout::check_format1;
pub(crate) use self::restore::{FORMAT_1, Format1Chain, restore_format1};
