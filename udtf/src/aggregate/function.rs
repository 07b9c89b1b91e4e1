//! The contract of an aggregate function that Windrow implements itself.
//!
//! A function says once how a value is added to a state, how it is retracted, and what the result
//! is. Two generic accumulators then run it in loops over values of its own type:
//!
//! | Accumulator | For | Needs |
//! | --- | --- | --- |
//! | [`Grouped`](super::grouped::Grouped) | windows, sessions, DataFusion | [`Mergeable`] |
//! | [`super::RetractableAccumulator`] | OVER and changelogs | [`AggregateFunction`] |

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use datafusion::common::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Which rows an operator may retract.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retraction {
    Never,
    /// Always the one that was added first, as in a sliding frame.
    Oldest,
    Any,
}

/// A value that a checkpoint can hold.
pub(super) trait Persistent: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Persistent for T {}

pub(super) trait AggregateFunction: Send + 'static {
    type Value: Persistent + Send;
    type State: Persistent + Default + Send;
    type Output;

    /// A value for each row, or `None` for a row that the function skips.
    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<Self::Value>>>;

    fn add(&self, state: &mut Self::State, value: &Self::Value) -> Result<()>;

    /// Adds what may be the second half of an update, if the last change to `state` was the first.
    #[inline]
    fn replace(&self, state: &mut Self::State, value: &Self::Value) -> Result<()> {
        self.add(state, value)
    }

    /// Retracts `value`. This must not fail on a value that was never added, which happens after a
    /// key has expired.
    fn retract(&self, state: &mut Self::State, value: &Self::Value) -> Result<()>;

    /// The result so far. The state stays in use.
    fn output(&self, state: &mut Self::State) -> Result<Self::Output>;

    fn column(&self, outputs: Vec<Self::Output>) -> Result<ArrayRef>;

    /// Brings a state into the form that is serialized.
    fn prepare_to_save(&self, _: &mut Self::State) -> Result<()> {
        Ok(())
    }

    /// The heap memory that a state owns.
    #[inline]
    fn heap_bytes(_: &Self::State) -> usize {
        0
    }

    /// The same for a value.
    fn value_heap_bytes(_: &Self::Value) -> usize {
        0
    }
}

/// A function whose states can be merged, and stored as Arrow columns.
pub(super) trait Mergeable: AggregateFunction<State: Sync> + Sync {
    /// Calls `take` with the position and the value of each row that the function does not skip
    /// and that `filter` keeps. Unlike [`AggregateFunction::values`], it copies nothing.
    fn for_each_value(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&NullBuffer>,
        take: impl FnMut(usize, Self::Value) -> Result<()>,
    ) -> Result<()>;

    /// Retracts `value` from a partial state. The value may have been added to another.
    #[inline]
    fn subtract(&self, state: &mut Self::State, value: &Self::Value) -> Result<()> {
        self.retract(state, value)
    }

    fn state_columns(states: &[Self::State]) -> Vec<ArrayRef>;

    /// Merges each row of the state `columns` into its entry of `groups`.
    fn merge(states: &mut [Self::State], columns: &[ArrayRef], groups: &[usize]);
}

/// [`AggregateFunction::values`] of a function that is [`Mergeable`].
pub(super) fn collect_values<F: Mergeable>(
    function: &F,
    arguments: &[ArrayRef],
) -> Result<Vec<Option<F::Value>>> {
    let mut values = Vec::new();
    values.resize_with(arguments[0].len(), || None);
    function.for_each_value(arguments, None, |row, value| {
        values[row] = Some(value);
        Ok(())
    })?;
    Ok(values)
}

/// Calls `take` with each of `values` that is valid in all of `masks`, and with its position.
#[inline]
pub(super) fn for_each_valid<T: Copy>(
    values: &[T],
    masks: [Option<&NullBuffer>; 2],
    mut take: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    match NullBuffer::union(masks[0], masks[1]).filter(|valid| valid.null_count() > 0) {
        None => values.iter().enumerate().try_for_each(|(row, value)| take(row, *value)),
        Some(valid) => valid.valid_indices().try_for_each(|row| take(row, values[row])),
    }
}

/// The rows that a FILTER keeps.
pub(super) fn kept_rows(filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    filter.and_then(|it| NullBuffer::union(Some(&it.values().clone().into()), it.nulls()))
}
