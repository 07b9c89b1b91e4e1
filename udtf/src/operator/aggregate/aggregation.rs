//! What a window aggregate computes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortColumn, SortOptions, cast, lexsort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;

use crate::aggregate::{Call, DistinctResult, GroupingSet};
use crate::operator::output::Output;
use crate::operator::slicing::{Membership, Slicing};
use crate::time::{Bound, WindowId};

/// Finished windows, before their columns are put in the result's order.
pub(super) struct FiredWindows {
    /// Each window in turn, with the number of its rows.
    pub(super) windows: Vec<(WindowId, usize)>,
    pub(super) keys: Vec<ArrayRef>,
    pub(super) results: Vec<ArrayRef>,
}

impl FiredWindows {
    pub(super) fn rows(&self) -> usize {
        self.windows.iter().map(|(_, rows)| rows).sum()
    }
}

pub(crate) struct Aggregation {
    pub(super) slicing: Slicing,
    pub(super) keys: Vec<Arc<dyn PhysicalExpr>>,
    /// Empty for a plain GROUP BY. Otherwise the number of a set is a last key.
    pub(super) sets: Vec<GroupingSet>,
    /// The type of each key. For a dictionary, it is the type of the values.
    pub(super) key_types: Vec<DataType>,
    /// The aggregate calls, with the DISTINCT ones last.
    pub(crate) calls: Vec<Call>,
    /// The position in the query of each of `calls`.
    pub(super) call_positions: Vec<usize>,
    pub(super) outputs: Vec<Output>,
    pub(super) schema: SchemaRef,
    /// Whether a call must see its rows in their order of arrival.
    pub(crate) needs_order: bool,
    /// Whether the rows of a window must come in the order of their keys.
    pub(crate) sorts_results: bool,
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
        let calls = order.iter().map(|call| calls[*call].clone()).collect();
        Ok(Self {
            slicing,
            keys,
            sets,
            key_types,
            calls,
            call_positions: order,
            outputs,
            schema,
            needs_order: false,
            sorts_results: false,
        })
    }

    pub(super) fn bounds_ms(&self, window: WindowId) -> Range<i64> {
        let bound = |bound| self.slicing.windows.bound(window, bound);
        bound(Bound::Start)..bound(Bound::End)
    }

    /// What EXPLAIN shows of it.
    pub(crate) fn describe(&self) -> String {
        let names = |wanted: fn(&Output) -> bool| {
            let fields = self.outputs.iter().zip(self.schema.fields()).filter(|(it, _)| wanted(it));
            Vec::from_iter(fields.map(|(_, field)| field.name().as_str())).join(", ")
        };
        format!(
            "{}, time={}, keys=[{}], aggregates=[{}]",
            self.slicing.windows,
            self.slicing.time.1,
            names(|output| matches!(output, Output::Key(_))),
            names(|output| matches!(output, Output::Call(_))),
        )
    }

    /// Whether a slice can be in more than one window.
    pub(super) fn shares_slices(&self) -> bool {
        self.slicing.membership == Membership::ByTime && self.slicing.windows.overlap()
    }

    pub(super) fn distinct_calls(&self) -> Range<usize> {
        self.calls.partition_point(|call| call.distinct.is_none())..self.calls.len()
    }

    /// The positions of the COUNT(DISTINCT) calls. Their results for disjoint sets of values add
    /// up.
    pub(super) fn counting_calls(&self) -> impl Iterator<Item = usize> {
        self.distinct_calls()
            .filter(|at| matches!(self.calls[*at].distinct, Some(DistinctResult::Count)))
    }

    pub(super) fn plain_calls(&self) -> &[Call] {
        &self.calls[..self.distinct_calls().start]
    }

    /// The positions of the columns that order the result: the window's end, then the keys.
    pub(super) fn order_columns(&self) -> Vec<usize> {
        let keys = (0..self.key_types.len()).map(Output::Key);
        let wanted = std::iter::once(Output::Bound(Bound::End)).chain(keys);
        wanted.filter_map(|key| self.outputs.iter().position(|output| *output == key)).collect()
    }

    /// Sorts by [`Self::order_columns`]. `rows` must have whole windows, in ascending order.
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

    pub(super) fn rows_of(&self, fired: &FiredWindows) -> Result<RecordBatch> {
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
