//! What a window aggregate computes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortColumn, SortOptions, cast, lexsort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;

use crate::aggregate::{Call, GroupingSet, Reduce};
use crate::operator::{Membership, Output, Slicing};
use crate::time::{Bound, WindowId};

/// Finished windows, before their columns are put in the result's order.
pub(super) struct Fired {
    /// Each window in turn, with the number of its rows.
    pub(super) windows: Vec<(WindowId, usize)>,
    pub(super) keys: Vec<ArrayRef>,
    pub(super) results: Vec<ArrayRef>,
}

impl Fired {
    pub(super) fn rows(&self) -> usize {
        self.windows.iter().map(|(_, rows)| rows).sum()
    }
}

pub(crate) struct Aggregation {
    pub(super) slicing: Slicing,
    pub(super) keys: Vec<Arc<dyn PhysicalExpr>>,
    /// Empty for a plain GROUP BY. Otherwise the number of a set is a last key.
    pub(super) sets: Vec<GroupingSet>,
    /// The types of the keys' values, for a dictionary too.
    pub(super) key_types: Vec<DataType>,
    /// Those that are DISTINCT come last.
    pub(super) calls: Vec<Call>,
    pub(super) outputs: Vec<Output>,
    pub(super) schema: SchemaRef,
    /// Whether a call must see its rows in their order of arrival.
    pub(crate) needs_order: bool,
}

impl Aggregation {
    /// `outputs` has an entry for each field of `schema`, and one of them is [`Bound::End`].
    pub(crate) fn new(
        slicing: Slicing,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        sets: Vec<GroupingSet>,
        calls: Vec<Call>,
        mut outputs: Vec<Output>,
        input: &Schema,
        schema: SchemaRef,
    ) -> Result<Self> {
        let value_type = |key: &Arc<dyn PhysicalExpr>| match key.data_type(input)? {
            DataType::Dictionary(_, values) => Ok(*values),
            plain => Ok(plain),
        };
        let mut key_types = keys.iter().map(value_type).collect::<Result<Vec<_>>>()?;
        key_types.extend(sets.first().map(|_| DataType::UInt64));
        let mut order: Vec<_> = (0..calls.len()).collect();
        order.sort_by_key(|call| calls[*call].distinct.is_some());
        for output in &mut outputs {
            if let Output::Call(call) = output {
                *call = order.iter().take_while(|other| *other != call).count();
            }
        }
        let calls = order.into_iter().map(|call| calls[call].clone()).collect();
        Ok(Self { slicing, keys, sets, key_types, calls, outputs, schema, needs_order: false })
    }

    /// Whether a slice can be in more than one window.
    pub(super) fn shares_slices(&self) -> bool {
        self.slicing.membership == Membership::ByTime && self.slicing.windows.overlap()
    }

    pub(super) fn distinct_calls(&self) -> Range<usize> {
        self.calls.partition_point(|call| call.distinct.is_none())..self.calls.len()
    }

    /// The calls of COUNT(DISTINCT), whose results for disjoint shares of the values add up.
    pub(super) fn counting_calls(&self) -> impl Iterator<Item = usize> {
        self.distinct_calls().filter(|at| matches!(self.calls[*at].distinct, Some(Reduce::Count)))
    }

    pub(super) fn plain_calls(&self) -> &[Call] {
        &self.calls[..self.distinct_calls().start]
    }

    /// The positions in the result of what its rows are ordered by: the window, then the keys.
    pub(super) fn order_columns(&self) -> Vec<usize> {
        let keys = (0..self.key_types.len()).map(Output::Key);
        let wanted = std::iter::once(Output::Bound(Bound::End)).chain(keys);
        wanted.filter_map(|key| self.outputs.iter().position(|output| *output == key)).collect()
    }

    /// The rows of some whole windows, which are in turn, in the order of [`Self::order_columns`].
    pub(super) fn sort(&self, rows: RecordBatch) -> Result<RecordBatch> {
        if self.key_types.is_empty() || rows.num_rows() == 0 {
            return Ok(rows);
        }
        let key = |column| SortColumn {
            values: Arc::clone(rows.column(column)),
            options: Some(SortOptions::default()),
        };
        let mut keys: Vec<_> = self.order_columns().into_iter().map(key).collect();
        let ends = &keys[0].values;
        if ends.slice(0, 1) == ends.slice(ends.len() - 1, 1) {
            // One window. Sorting by a single column is several times as fast.
            keys.remove(0);
        }
        Ok(take_record_batch(&rows, &lexsort_to_indices(&keys, None)?)?)
    }

    pub(super) fn rows_of(&self, fired: &Fired) -> Result<RecordBatch> {
        let columns = self.outputs.iter().zip(self.schema.fields()).map(|(output, field)| {
            let of = field.data_type();
            match output {
                Output::Bound(bound) => {
                    Ok(self.slicing.bounds(fired.windows.iter().copied(), *bound, of))
                }
                Output::Key(key) => Ok(cast(&fired.keys[*key], of)?),
                Output::Call(call) => Ok(Arc::clone(&fired.results[*call])),
            }
        });
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_>>()?)?)
    }
}
