//! The physical operators. Most run once in every step, and keep their state outside the plan. The
//! sort, the regular join and `concat` run once, above the steps.

mod aggregate;
mod assign;
mod concat;
mod group;
mod interleave;
mod join;
mod keyed;
mod late_copies;
mod over;
mod parallel;
mod rank;
mod session;
mod slicing;
mod sort;
mod spill;

pub(crate) use aggregate::{Aggregation, WindowAggregateExec};
pub(crate) use assign::WindowAssignExec;
pub(crate) use concat::ConcatExec;
pub(crate) use group::{Firing, Grouping, Trigger};
pub(crate) use interleave::Interleave;
pub(crate) use join::{
    IntervalJoin, LookupJoin, LookupJoinExec, Matching, Pairing, ReadOnce, RegularJoin,
    RegularJoinExec, Stage, WindowJoin,
};
pub(crate) use keyed::{Exchange, KeyedExec, TimeColumn};
pub(crate) use over::{Frame, Function, Over, SortedOver, Sorting, Unit};
pub(crate) use rank::{KeepFirst, Showing, TopN};
pub(crate) use session::{Content, Sessions};
pub(crate) use slicing::{Membership, Slicing};
pub(crate) use sort::{ExternalSortExec, Sort, Ties};

use crate::time::Bound;

/// Where a column of an aggregate's result comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum Output {
    Bound(Bound),
    Key(usize),
    Call(usize),
}
