//! Joins: window, interval, lookup and temporal, and the regular join. That runs once if its inputs
//! are final rows ([`regular`]), and otherwise in steps ([`stream`]).
//!
//! Each finds candidate pairs by its keys, and tests many at once against the whole condition.

mod index;
mod interval;
mod lookup;
mod predicate;
mod regular;
mod results;
mod stream;
mod table;
mod temporal;
mod window;

pub(crate) use self::interval::{INTERVAL_SIDE_TABLES, IntervalJoin, SavedJoinRow};
pub(crate) use self::lookup::{LookupJoin, LookupJoinExec, LookupStage, ReadOnce};
pub(crate) use self::predicate::{JoinPredicate, is_filter};
pub(crate) use self::regular::{RegularJoin, RegularJoinExec};
pub(crate) use self::stream::{StreamJoin, StreamJoinSide};
pub(crate) use self::table::JoinSpec;
pub(crate) use self::temporal::TemporalJoinOperator;
pub(crate) use self::window::{WINDOW_SIDE_TABLES, WindowJoin};
