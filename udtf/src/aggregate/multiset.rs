//! Any aggregate function in a window over changes: count the copies of each value, and give the
//! function the values that are left.
//!
//! A retraction may reach another thread or slice than the row that it takes back. So a partial
//! state has counts below zero too, and they cancel when the states merge.
//!
//! ```text
//!   slice 1   +5 +7     5 → 1, 7 → 1
//!   slice 2   -7 +6     7 → -1, 6 → 1
//!   merged              5 → 1, 6 → 1     MAX is 6
//! ```

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::distinct::{DistinctSets, NewAccumulator, reduce_values};
use crate::state::{KeyTable, PairTable};
use crate::stream::Change;

/// How a function wants the values that are left.
#[derive(Debug, Clone, Copy)]
pub(super) struct Survivors {
    /// Whether it wants each value once.
    pub(super) are_distinct: bool,
    /// Whether it wants them in order of arrival. A retraction takes back the oldest copy.
    pub(super) are_ordered: bool,
}

/// The values of each group. Its last argument is the column of kinds. Its state is a list column
/// for each other argument, and a list of counts.
pub(super) struct Multisets {
    types: Vec<DataType>,
    survivors: Survivors,
    reduce: Arc<NewAccumulator>,
    values: KeyTable,
    /// Pairs of a group and a value, and how many copies each pair has.
    members: PairTable,
    copies: Vec<i64>,
    /// If order matters, the member of each copy that was added. An older state may have an older
    /// copy, so none is cancelled before the end.
    additions: Vec<u32>,
    groups: usize,
}

impl Multisets {
    pub(super) fn new(
        types: &[DataType],
        survivors: Survivors,
        reduce: Arc<NewAccumulator>,
    ) -> Result<Self> {
        Ok(Self {
            types: types.to_vec(),
            survivors,
            reduce,
            values: KeyTable::new(types)?,
            members: PairTable::default(),
            copies: Vec::new(),
            additions: Vec::new(),
            groups: 0,
        })
    }

    fn insert(
        &mut self,
        values: &[ArrayRef],
        groups: impl Iterator<Item = u32>,
        counts: impl Iterator<Item = i64>,
    ) -> Result<()> {
        let mut members = self.values.intern(values, values[0].len())?;
        self.members.intern(groups, &mut members, self.values.len());
        self.copies.resize(self.members.len(), 0);
        for (member, count) in members.into_iter().zip(counts) {
            self.copies[member] += count;
            if self.survivors.are_ordered && count > 0 {
                self.additions.push(member as u32);
            }
        }
        Ok(())
    }

    fn drain(&mut self, emit_to: EmitTo) -> Result<Self> {
        if emit_to != EmitTo::All {
            return internal_err!("a window over changes cannot emit some of its groups");
        }
        let empty = Self::new(&self.types, self.survivors, Arc::clone(&self.reduce))?;
        Ok(std::mem::replace(self, empty))
    }

    /// The member of each copy that is left, as the function wants them.
    fn surviving(&mut self) -> Vec<u32> {
        let mut left = std::mem::take(&mut self.copies);
        let mut members = Vec::new();
        if !self.survivors.are_ordered {
            let most = if self.survivors.are_distinct { 1 } else { i64::MAX };
            for (copies, member) in left.into_iter().zip(0..) {
                members.extend(std::iter::repeat_n(member, copies.clamp(0, most) as usize));
            }
            return members;
        }
        for member in self.additions.iter().rev() {
            let copies = &mut left[*member as usize];
            *copies -= 1;
            if *copies == 0 || (*copies > 0 && !self.survivors.are_distinct) {
                members.push(*member);
            }
        }
        members.reverse();
        members
    }

    fn values_of(&self, members: impl Iterator<Item = u32>) -> Result<Vec<ArrayRef>> {
        self.values.take(members.map(|it| self.members.rights()[it as usize]).collect())
    }
}

impl GroupsAccumulator for Multisets {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        keep: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.groups = total_groups;
        let kept = |column: &ArrayRef| {
            keep.map_or_else(|| Ok(Arc::clone(column)), |it| filter(column, it))
        };
        let mut values = arguments.iter().map(kept).collect::<Result<Vec<_>, _>>()?;
        let kinds = values.remove(values.len() - 1);
        let count =
            |row| if Change::at(Some(kinds.as_primitive()), row).is_retraction() { -1 } else { 1 };
        let groups =
            groups.iter().enumerate().filter(|(row, _)| keep.is_none_or(|it| it.value(*row)));
        self.insert(&values, groups.map(|(_, group)| *group as u32), (0..kinds.len()).map(count))
    }

    fn merge_batch(
        &mut self,
        state: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.groups = total_groups;
        let (mut values, owners) = DistinctSets::flatten(state, groups);
        let counts = values.remove(values.len() - 1);
        let counts = counts.as_primitive::<Int64Type>().values().iter().copied();
        self.insert(&values, owners.into_iter(), counts)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let mut sets = self.drain(emit_to)?;
        sets.additions.iter().for_each(|member| sets.copies[*member as usize] -= 1);
        let others = (0..).zip(sets.copies.iter().copied()).filter(|(_, copies)| *copies != 0);
        let entries =
            Vec::from_iter(sets.additions.iter().map(|member| (*member, 1)).chain(others));
        let owners = Vec::from_iter(entries.iter().map(|it| sets.members.lefts()[it.0 as usize]));
        DistinctSets::lists(
            &owners,
            &Vec::from_iter(0..entries.len() as u32),
            sets.groups,
            |order| {
                let entries = order.iter().map(|at| entries[*at as usize]);
                let mut columns = sets.values_of(entries.clone().map(|(member, _)| member))?;
                columns
                    .push(Arc::new(Int64Array::from_iter_values(entries.map(|(_, count)| count))));
                Ok(columns)
            },
        )
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let mut sets = self.drain(emit_to)?;
        let members = sets.surviving();
        let groups =
            Vec::from_iter(members.iter().map(|it| sets.members.lefts()[*it as usize] as usize));
        reduce_values((sets.reduce)()?, &sets.values_of(members.into_iter())?, &groups, sets.groups)
    }

    fn size(&self) -> usize {
        let counts_bytes = size_of_val(&self.copies[..]) + size_of_val(&self.additions[..]);
        self.values.size_bytes() + self.members.size_bytes() + counts_bytes
    }
}
