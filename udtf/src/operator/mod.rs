//! The physical operators.
//!
//! Those that keep state run once in every step, in the [keyed framework](keyed). The sort, the
//! regular join, `partial_groups` and `concat` run only once, above the steps.

mod aggregate;
mod assign;
mod concat;
mod group;
mod interleave;
mod join;
mod kept_rows;
mod keyed;
mod late_copies;
mod output;
mod over;
mod parallel;
mod partial_groups;
mod rank;
mod session;
mod slicing;
mod sort;

pub(crate) use self::aggregate::{
    Aggregation, GROUP_KEYS_FROM, LocalWindowAggregateExec, PARTIALS_TABLE,
};
pub(crate) use self::assign::WindowAssignExec;
pub(crate) use self::concat::ConcatExec;
pub(crate) use self::group::{Firing, Grouping, Trigger};
pub(crate) use self::interleave::Interleave;
pub(crate) use self::join::{
    INTERVAL_SIDE_TABLES, IntervalJoin, JoinPredicate, JoinSpec, LookupJoin, LookupJoinExec,
    LookupStage, ReadOnce, RegularJoin, RegularJoinExec, SavedJoinRow, StreamJoin, StreamJoinSide,
    TemporalJoinOperator, WINDOW_SIDE_TABLES, WindowJoin, is_filter,
};
pub(crate) use self::kept_rows::{Derivation, KeepRows, Purpose};
pub(crate) use self::keyed::{
    ColumnNames, KEYS_TABLE, KeySelector, KeyedExec, KeyedOperator, KeyedPlan, KeyedState,
    OperatorTime, RESULTS_TABLE, ROWS_TABLE, ShardFactory, SharedKeyedState, input_table,
};
pub(crate) use self::output::Output;
pub(crate) use self::over::{Frame, Over, OverFunction, SortedOver, Sorting, Unit, WAITING_TABLE};
pub(crate) use self::partial_groups::PartialGroupsExec;
pub(crate) use self::rank::{FIRST_ROWS_TABLE, KeepFirst, LocalTopN, TopNEmit, TopNOperator};
pub(crate) use self::session::{SessionContent, Sessions};
pub(crate) use self::slicing::{Membership, Slicing};
pub(crate) use self::sort::{ExternalSortExec, Sort, Ties};
