//! Aggregate functions: Flink's SUM and AVG, percentiles, DISTINCT for any function, and results
//! row by row.

mod call;
mod distinct;
mod fold;
mod functions;
mod gather;
mod sample;
mod sets;
mod total;

pub(crate) use call::{Accumulators, Arguments, Call, States, evaluate};
pub(crate) use distinct::{DistinctSets, Reduce, reduce_values};
pub(crate) use fold::{
    Op, Player, Ranking, Removal, Slide, Span, Stretch, aggregate_player, first_player,
    last_player, rank_player,
};
pub use functions::flink_aggregates;
pub use gather::{Gather, Keep};
pub use sample::Sample;
pub(crate) use sets::{GroupingSet, copy_for_sets};
