//! Joins: window, interval, lookup, and the regular join of two bounded inputs.
//!
//! Each finds candidate pairs by its keys, and tests many at once against the whole condition.

mod index;
mod interval;
mod lookup;
mod predicate;
mod regular;
mod results;
mod table;
mod window;

pub(crate) use self::interval::{INTERVAL_SIDE_TABLES, IntervalJoin, SavedJoinRow};
pub(crate) use self::lookup::{LookupJoin, LookupJoinExec, LookupStage, ReadOnce};
pub(crate) use self::predicate::JoinPredicate;
pub(crate) use self::regular::{RegularJoin, RegularJoinExec};
pub(crate) use self::table::JoinSpec;
pub(crate) use self::window::{WINDOW_SIDE_TABLES, WindowJoin};
