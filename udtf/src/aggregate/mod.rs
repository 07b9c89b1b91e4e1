//! Aggregate functions, for every operator that has any.
//!
//! | Function | Windows and sessions (merge states) | OVER and changelogs (retract rows) |
//! | --- | --- | --- |
//! | SUM, AVG, COUNT | ours: [`sum`], [`count`] | the same |
//! | MIN, MAX, FIRST_VALUE, LAST_VALUE | DataFusion's | [`pick`] |
//! | variances | DataFusion's | [`variance`] |
//! | PERCENTILE | [`gather`] | [`percentile`] |
//! | any other, a user's included | its own accumulator | the same, through [`general`] |
//!
//! In a window or a session over changes, SUM, AVG and COUNT subtract. Any other function gets the
//! values that are left in a [`multiset`].
//!
//! DISTINCT works with any of them. [`function`] has the contract of those that are ours.

mod arrivals;
mod call;
mod choose;
mod count;
mod distinct;
mod function;
mod gather;
mod general;
mod grouped;
mod keep_first;
mod last_value;
mod multiset;
mod order_tree;
mod percentile;
mod pick;
mod rank;
mod retractable;
mod running_sum;
mod sample;
mod sets;
mod sum;
mod sum_udf;
mod values;
mod variance;

pub(crate) use self::call::{Accumulators, Arguments, Call, States, evaluate, state_column};
pub(crate) use self::choose::{
    first_accumulator, last_accumulator, rank_accumulator, retractable_accumulator,
};
pub(crate) use self::distinct::{DistinctResult, DistinctSets, reduce_values};
pub(crate) use self::function::Retraction;
pub use self::gather::{Gather, Keep};
pub use self::keep_first::keep_first_udaf;
pub(crate) use self::percentile::decode_weighted;
pub(crate) use self::rank::Ranking;
pub(crate) use self::retractable::{
    FrameMoves, FrameSpan, KeyRun, Operation, RetractableAccumulator,
};
pub use self::sample::Sample;
pub(crate) use self::sample::weighted;
pub(crate) use self::sets::{GroupingSet, copy_for_sets};
pub use self::sum_udf::flink_aggregates;
