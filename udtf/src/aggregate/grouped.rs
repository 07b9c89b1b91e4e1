//! Runs a [`Mergeable`] function as a DataFusion accumulator, as windows and sessions need.

use std::fmt;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::function::{Mergeable, kept_rows};
use crate::state::{CACHED_ROWS, prefetch};
use crate::stream::Change;

/// A state for each group.
pub(super) struct Grouped<F: Mergeable> {
    function: F,
    states: Vec<F::State>,
    /// Whether a last argument has the [`Change`] of each row.
    takes_changes: bool,
}

impl<F: Mergeable> Grouped<F> {
    pub(super) fn new(function: F) -> Self {
        Self { function, states: Vec::new(), takes_changes: false }
    }

    /// An accumulator whose last argument is the column of kinds, and which subtracts retractions.
    pub(super) fn of_changes(function: F) -> Self {
        Self { takes_changes: true, ..Self::new(function) }
    }

    fn results(function: &F, states: &mut [F::State]) -> Result<ArrayRef> {
        let mut outputs = Vec::with_capacity(states.len());
        for state in states {
            outputs.push(function.output(state)?);
        }
        function.column(outputs)
    }

    /// The function and its state, for use as the accumulator of a single group.
    fn only_group(&mut self) -> (&F, &mut [F::State]) {
        self.states.resize_with(1, F::State::default);
        (&self.function, &mut self.states)
    }
}

impl<F: Mergeable> GroupsAccumulator for Grouped<F> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.states.resize_with(total_groups, F::State::default);
        let (function, states) = (&self.function, self.states.as_mut_slice());
        if total_groups > 4 * CACHED_ROWS {
            groups.iter().take(CACHED_ROWS).for_each(|group| prefetch(states, *group));
        }
        if let Some((kinds, arguments)) = arguments.split_last().filter(|_| self.takes_changes) {
            let kinds = Some(kinds.as_primitive());
            let apply = |row: usize, value| match Change::at(kinds, row).is_retraction() {
                true => function.subtract(&mut states[groups[row]], &value),
                false => function.add(&mut states[groups[row]], &value),
            };
            return function.for_each_value(arguments, kept_rows(filter).as_ref(), apply);
        }
        let add = |row: usize, value| function.add(&mut states[groups[row]], &value);
        function.for_each_value(arguments, kept_rows(filter).as_ref(), add)
    }

    fn merge_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.states.resize_with(total_groups, F::State::default);
        F::merge(&mut self.states, columns, groups);
        Ok(())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(F::state_columns(&emit_to.take_needed(&mut self.states)))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Self::results(&self.function, &mut emit_to.take_needed(&mut self.states))
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<F::State>()
    }
}

impl<F: Mergeable> Accumulator for Grouped<F> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let (function, states) = self.only_group();
        let state = &mut states[0];
        function.for_each_value(arguments, None, |_, value| function.add(state, &value))
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        F::merge(self.only_group().1, columns, &vec![0; columns[0].len()]);
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let (function, states) = self.only_group();
        let state = &mut states[0];
        function.for_each_value(arguments, None, |_, value| function.retract(state, &value))
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let columns = F::state_columns(self.only_group().1);
        columns.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (function, states) = self.only_group();
        ScalarValue::try_from_array(&Self::results(function, states)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + GroupsAccumulator::size(self)
    }
}

impl<F: Mergeable> fmt::Debug for Grouped<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Grouped({} groups)", self.states.len())
    }
}
