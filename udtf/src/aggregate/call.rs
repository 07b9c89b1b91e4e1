//! Calls of aggregate functions, and their accumulators.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, new_null_array,
};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::PhysicalExpr;

use super::count::Count;
use super::distinct::{DistinctResult, DistinctSets};
use super::gather::Gather;
use super::grouped::Grouped;
use super::last_value::LastValue;
use super::multiset::{Multisets, Survivors};
use super::sum_udf::{sum_call, sum_of_changes};
use crate::state::take_all;

/// The arguments of a call, evaluated on a batch.
pub(crate) struct Arguments {
    pub(crate) values: Vec<ArrayRef>,
    /// The result of the call's FILTER, with NULL turned into false.
    pub(crate) keep: Option<BooleanArray>,
}

pub(crate) fn evaluate(
    exprs: &[Arc<dyn PhysicalExpr>],
    rows: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| expr.evaluate(rows)?.into_array(rows.num_rows())).collect()
}

/// The intermediate results of some calls for some groups: a struct column for each call.
pub(crate) type States = Vec<ArrayRef>;

/// The columns of one call's intermediate results, as one struct column.
pub(crate) fn state_column(columns: Vec<ArrayRef>, groups: usize) -> Result<ArrayRef> {
    let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
    Ok(Arc::new(StructArray::try_new_with_length(fields.collect(), columns, None, groups)?))
}

/// One call of an aggregate function.
#[derive(Clone)]
pub(crate) struct Call {
    /// The function without DISTINCT, which `distinct` applies.
    pub(super) function: Arc<AggregateFunctionExpr>,
    /// The arguments and then any ORDER BY keys, as DataFusion's accumulators expect.
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    pub(crate) argument_types: Vec<DataType>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    pub(crate) distinct: Option<DistinctResult>,
    /// Set if its last argument is the column of kinds. It tells which values then count.
    changes: Option<Survivors>,
}

impl Call {
    pub(crate) fn new(
        function: Arc<AggregateFunctionExpr>,
        filter: Option<Arc<dyn PhysicalExpr>>,
        is_distinct: bool,
        input: &Schema,
    ) -> Result<Self> {
        let mut arguments = function.expressions();
        arguments.extend(function.order_bys().iter().map(|key| Arc::clone(&key.expr)));
        let argument_types = arguments.iter().map(|a| a.data_type(input)).collect::<Result<_>>()?;
        let distinct = is_distinct.then(|| match function.fun().name() {
            "count" => DistinctResult::Count,
            _ => {
                let function = Arc::clone(&function);
                DistinctResult::With(Arc::new(move || accumulator_of(&function)))
            }
        });
        Ok(Self { function, arguments, argument_types, filter, distinct, changes: None })
    }

    /// The same call in a window or a session over changes, whose `kinds` are in a column.
    pub(crate) fn of_changes(mut self, kinds: Arc<dyn PhysicalExpr>, needs_order: bool) -> Self {
        let is_extreme = matches!(self.function.fun().name(), "min" | "max");
        let are_distinct = self.distinct.take().is_some() || is_extreme;
        self.arguments.push(kinds);
        self.argument_types.push(DataType::Int8);
        Self { changes: Some(Survivors { are_distinct, are_ordered: needs_order }), ..self }
    }

    pub(crate) fn is_percentile(&self) -> bool {
        Gather::fractions_of(self.function.fun()).is_some()
    }

    pub(crate) fn arguments(&self, rows: &RecordBatch) -> Result<Arguments> {
        let filter = evaluate(self.filter.as_slice(), rows)?;
        let keep = filter.first().map(|keep| as_boolean_array(keep)).transpose()?;
        // Not every accumulator reads NULL in a filter as false.
        let keep = keep.map(|keep| match keep.null_count() {
            0 => keep.clone(),
            _ => prep_null_mask_filter(keep),
        });
        Ok(Arguments { values: evaluate(&self.arguments, rows)?, keep })
    }

    fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        match (&self.distinct, self.changes) {
            (_, Some(survivors)) => self.accumulator_of_changes(survivors),
            (Some(reduce), _) => {
                Ok(Box::new(DistinctSets::new(&self.argument_types, reduce.clone())?))
            }
            (None, None) => accumulator_of(&self.function),
        }
    }

    fn accumulator_of_changes(&self, survivors: Survivors) -> Result<Box<dyn GroupsAccumulator>> {
        let (function, types) = (Arc::clone(&self.function), &self.argument_types);
        Ok(match sum_call(&function, &types[0]) {
            Some(sum) if !survivors.are_distinct => sum_of_changes(sum),
            _ if function.fun().name() == "count" && !survivors.are_distinct => {
                Box::new(Grouped::of_changes(Count))
            }
            _ => {
                let reduce = Arc::new(move || accumulator_of(&function));
                Box::new(Multisets::new(&types[..types.len() - 1], survivors, reduce)?)
            }
        })
    }

    /// One struct column with the empty state, repeated for this many `groups`.
    pub(crate) fn empty_state(&self, groups: usize) -> Result<ArrayRef> {
        let nulls = Vec::from_iter(self.argument_types.iter().map(|of| new_null_array(of, 1)));
        let (mut accumulator, keep_none) = (self.accumulator()?, BooleanArray::from(vec![false]));
        accumulator.update_batch(&nulls, &[0], Some(&keep_none), 1)?;
        state_column(take_all(&accumulator.state(EmitTo::All)?, &vec![0; groups])?, groups)
    }
}

fn accumulator_of(function: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if function.fun().name() == "count" {
        return Ok(Box::new(Grouped::new(Count)));
    }
    if function.groups_accumulator_supported() {
        return function.create_groups_accumulator();
    }
    let function = Arc::clone(function);
    let is_last_value = function.fun().name() == "last_value" && function.order_bys().is_empty();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || {
        let accumulator = function.create_accumulator()?;
        Ok(if is_last_value { Box::new(LastValue(accumulator)) } else { accumulator })
    })))
}

/// An accumulator for each of some calls.
pub(crate) struct Accumulators(Vec<Box<dyn GroupsAccumulator>>);

impl Accumulators {
    pub(crate) fn new(calls: &[Call]) -> Result<Self> {
        calls.iter().map(Call::accumulator).collect::<Result<_>>().map(Self)
    }

    /// Adds each of `rows` to its entry of `groups`.
    pub(crate) fn update(
        &mut self,
        calls: &[Call],
        rows: &RecordBatch,
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        calls.iter().zip(&mut self.0).try_for_each(|(call, accumulator)| {
            let Arguments { values, keep } = call.arguments(rows)?;
            accumulator.update_batch(&values, groups, keep.as_ref(), total_groups)
        })
    }

    /// Adds each row of `states` to its entry of `groups`. States of further calls are ignored.
    ///
    /// Each group that `total_groups` adds must get a row: DataFusion's accumulators take a batch
    /// without NULLs to mean that no group so far is NULL.
    pub(crate) fn merge(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        let mut pairs = self.0.iter_mut().zip(states);
        pairs.try_for_each(|(to, state)| {
            to.merge_batch(state.as_struct().columns(), groups, None, total_groups)
        })
    }

    pub(crate) fn into_states(mut self, groups: usize) -> Result<States> {
        self.0.iter_mut().map(|it| state_column(it.state(EmitTo::All)?, groups)).collect()
    }

    pub(crate) fn into_results(mut self) -> Result<Vec<ArrayRef>> {
        self.0.iter_mut().map(|accumulator| accumulator.evaluate(EmitTo::All)).collect()
    }
}
