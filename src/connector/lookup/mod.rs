//! What the tables of lookup joins share: their `'lookup.…'` options, and being held whole.

mod indexed;
mod options;
mod whole;

pub(super) use self::options::{Caching, Limits};
pub(super) use self::whole::{Refresh, VersionReader, Versions, WholeTable, scan_whole};
