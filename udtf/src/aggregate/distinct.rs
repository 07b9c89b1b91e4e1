//! DISTINCT for any aggregate function: collect each group's values once, then reduce them.
//!
//! Values are numbered once for all groups, and a group's set is its pairs in one [`PairTable`].
//! So there is no set per group, and no allocation per row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, LargeListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::function::kept_rows;
use crate::state::{KeyTable, PairTable};

pub(super) type NewAccumulator = dyn Fn() -> Result<Box<dyn GroupsAccumulator>> + Send + Sync;

/// What becomes of a group's distinct values.
#[derive(Clone)]
pub(crate) enum DistinctResult {
    /// COUNT(DISTINCT): the values without a NULL are counted, and never read back.
    Count,
    /// The values go through the function's accumulator, in order of first appearance.
    With(Arc<NewAccumulator>),
}

/// The result for each of `total_groups`, some of which may have none of `values`.
pub(crate) fn reduce_values(
    mut accumulator: Box<dyn GroupsAccumulator>,
    values: &[ArrayRef],
    groups: &[usize],
    total_groups: usize,
) -> Result<ArrayRef> {
    // With no filter and no NULL, DataFusion's accumulators take every group to have a value.
    let keep_all = BooleanArray::from(vec![true; groups.len()]);
    accumulator.update_batch(values, groups, Some(&keep_all), total_groups)?;
    accumulator.evaluate(EmitTo::All)
}

/// The distinct values of each group. Its state is a list column for each argument.
pub(crate) struct DistinctSets {
    types: Vec<DataType>,
    reduce: DistinctResult,
    values: KeyTable,
    /// Pairs of a group and a value.
    members: PairTable,
    groups: usize,
}

impl DistinctSets {
    pub(crate) fn new(types: &[DataType], reduce: DistinctResult) -> Result<Self> {
        Ok(Self {
            types: types.to_vec(),
            reduce,
            values: KeyTable::new(types)?,
            members: PairTable::default(),
            groups: 0,
        })
    }

    /// The state column that holds the values of an argument.
    pub(crate) fn state_field(name: &str, argument: &DataType) -> FieldRef {
        Arc::new(Field::new(name, DataType::new_large_list(argument.clone(), true), true))
    }

    /// Flattens the lists of `state`. Returns the values, and the group of each. `groups` has the
    /// group of each list.
    pub(crate) fn flatten(state: &[ArrayRef], groups: &[usize]) -> (Vec<ArrayRef>, Vec<u32>) {
        let offsets = state[0].as_list::<i64>().offsets();
        let mut owners = Vec::new();
        for (length, group) in offsets.lengths().zip(groups) {
            owners.extend(std::iter::repeat_n(*group as u32, length));
        }
        let values = state.iter().map(|lists| {
            let lists = lists.as_list::<i64>();
            lists.values().slice(lists.value_offsets()[0] as usize, owners.len())
        });
        (values.collect(), owners)
    }

    /// Builds the state columns of this many `groups`: the inverse of [`Self::flatten`]. `owners`
    /// has the group of each of `members`, and `take` returns the values of members.
    pub(crate) fn lists(
        owners: &[u32],
        members: &[u32],
        groups: usize,
        take: impl FnOnce(Vec<u32>) -> Result<Vec<ArrayRef>>,
    ) -> Result<Vec<ArrayRef>> {
        let sizes = sizes(owners, groups).into_iter().map(|size| size as usize);
        let offsets = OffsetBuffer::<i64>::from_lengths(sizes);
        let (mut next, mut by_group) = (offsets.to_vec(), vec![0; members.len()]);
        for (group, member) in owners.iter().zip(members) {
            by_group[next[*group as usize] as usize] = *member;
            next[*group as usize] += 1;
        }
        let list = |values: ArrayRef| -> Result<ArrayRef> {
            let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
            Ok(Arc::new(LargeListArray::try_new(item, offsets.clone(), values, None)?))
        };
        take(by_group)?.into_iter().map(list).collect()
    }

    fn insert(&mut self, values: &[ArrayRef], groups: impl Iterator<Item = u32>) -> Result<()> {
        let mut ids = self.values.intern(values, values[0].len())?;
        self.members.intern(groups, &mut ids, self.values.len());
        Ok(())
    }

    fn drain(&mut self, emit_to: EmitTo) -> Result<Self> {
        if emit_to != EmitTo::All && emit_to != EmitTo::First(self.groups) {
            return internal_err!("DISTINCT cannot emit some of its groups");
        }
        let empty = Self::new(&self.types, self.reduce.clone())?;
        Ok(std::mem::replace(self, empty))
    }
}

fn sizes(owners: &[u32], groups: usize) -> Vec<i64> {
    let mut sizes = vec![0; groups];
    owners.iter().for_each(|group| sizes[*group as usize] += 1);
    sizes
}

impl GroupsAccumulator for DistinctSets {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        keep: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.groups = total_groups;
        let mut kept = kept_rows(keep);
        if matches!(self.reduce, DistinctResult::Count) {
            for column in values {
                kept = NullBuffer::union(kept.as_ref(), column.logical_nulls().as_ref());
            }
        }
        let Some(kept) = kept.filter(|kept| kept.null_count() > 0) else {
            return self.insert(values, groups.iter().map(|group| *group as u32));
        };
        let mask = BooleanArray::new(kept.inner().clone(), None);
        let values = values.iter().map(|column| filter(column, &mask));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        self.insert(&values, kept.valid_indices().map(|row| groups[row] as u32))
    }

    fn merge_batch(
        &mut self,
        state: &[ArrayRef],
        groups: &[usize],
        _keep: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.groups = total_groups;
        let (values, owners) = Self::flatten(state, groups);
        self.insert(&values, owners.into_iter())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let sets = self.drain(emit_to)?;
        let (owners, members) = (sets.members.lefts(), sets.members.rights());
        Self::lists(owners, members, sets.groups, |it| sets.values.take(it))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let sets = self.drain(emit_to)?;
        let DistinctResult::With(new_accumulator) = &sets.reduce else {
            return Ok(Arc::new(Int64Array::from(sizes(sets.members.lefts(), sets.groups))));
        };
        let groups: Vec<_> = sets.members.lefts().iter().map(|group| *group as usize).collect();
        let values = sets.values.take(sets.members.rights().to_vec())?;
        reduce_values(new_accumulator()?, &values, &groups, sets.groups)
    }

    fn size(&self) -> usize {
        self.values.size_bytes() + self.members.size_bytes()
    }
}

impl std::fmt::Debug for DistinctSets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DistinctSets({} values)", self.members.len())
    }
}

/// One group's values, for DataFusion's own operators.
#[derive(Debug)]
pub(super) struct DistinctSet(pub(super) parking_lot::Mutex<DistinctSets>);

impl DistinctSet {
    /// The state, which unlike that of a [`GroupsAccumulator`] is left in place.
    fn peek(&mut self) -> Result<Vec<ArrayRef>> {
        let sets = self.0.get_mut();
        sets.groups = 1;
        let state = sets.state(EmitTo::All)?;
        sets.merge_batch(&state, &[0], None, 1)?;
        Ok(state)
    }
}

impl Accumulator for DistinctSet {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.get_mut().update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.0.get_mut().merge_batch(state, &vec![0; state[0].len()], None, 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.peek()?.iter().map(|lists| ScalarValue::try_from_array(lists, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let state = self.peek()?;
        let result = self.0.get_mut().evaluate(EmitTo::All)?;
        self.merge_batch(&state)?;
        ScalarValue::try_from_array(&result, 0)
    }

    fn size(&self) -> usize {
        self.0.lock().size()
    }
}
