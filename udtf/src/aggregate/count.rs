//! COUNT, and DISTINCT for any function.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;

use super::function::{AggregateFunction, Mergeable, collect_values, for_each_valid};
use super::values::{ValueBytes, ValueCodec};

pub(super) struct Count;

impl AggregateFunction for Count {
    type Value = ();
    type State = i64;
    type Output = i64;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<()>>> {
        collect_values(self, arguments)
    }

    #[inline]
    fn add(&self, count: &mut i64, (): &()) -> Result<()> {
        *count += 1;
        Ok(())
    }

    #[inline]
    fn retract(&self, count: &mut i64, (): &()) -> Result<()> {
        *count -= 1;
        Ok(())
    }

    #[inline]
    fn output(&self, count: &mut i64) -> Result<i64> {
        Ok(*count)
    }

    fn column(&self, counts: Vec<i64>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(counts)))
    }
}

impl Mergeable for Count {
    #[inline]
    fn for_each_value(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&NullBuffer>,
        take: impl FnMut(usize, ()) -> Result<()>,
    ) -> Result<()> {
        let either = |nulls: Option<NullBuffer>, column: &ArrayRef| {
            NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
        };
        let nulls = arguments.iter().fold(None, either);
        for_each_valid(&vec![(); arguments[0].len()], [nulls.as_ref(), filter], take)
    }

    fn state_columns(counts: &[i64]) -> Vec<ArrayRef> {
        vec![Arc::new(Int64Array::from(counts.to_vec()))]
    }

    fn merge(counts: &mut [i64], columns: &[ArrayRef], groups: &[usize]) {
        let others = columns[0].as_primitive::<Int64Type>().values();
        groups.iter().zip(others).for_each(|(group, count)| counts[*group] += count);
    }
}

/// DISTINCT with retractions. It counts the copies of each value. The inner function sees only the
/// addition of the first copy and the retraction of the last.
pub(super) struct Distinct<F> {
    function: F,
    codec: ValueCodec,
}

impl<F> Distinct<F> {
    pub(super) fn new(function: F, types: &[DataType]) -> Result<Self> {
        Ok(Self { function, codec: ValueCodec::new(types, false)? })
    }
}

impl<F: AggregateFunction> AggregateFunction for Distinct<F> {
    type Value = (ValueBytes, F::Value);
    type State = (HashMap<ValueBytes, u64, foldhash::fast::RandomState>, F::State);
    type Output = F::Output;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<Self::Value>>> {
        let both = self.codec.encode(arguments)?.into_iter().zip(self.function.values(arguments)?);
        Ok(both.map(|(bytes, value)| Some((bytes, value?))).collect())
    }

    fn add(&self, (copies, state): &mut Self::State, (bytes, value): &Self::Value) -> Result<()> {
        if let Some(count) = copies.get_mut(bytes) {
            *count += 1;
            return Ok(());
        }
        copies.insert(bytes.clone(), 1);
        self.function.add(state, value)
    }

    fn retract(
        &self,
        (copies, state): &mut Self::State,
        (bytes, value): &Self::Value,
    ) -> Result<()> {
        let Some(count) = copies.get_mut(bytes) else { return Ok(()) };
        *count -= 1;
        if *count > 0 {
            return Ok(());
        }
        copies.remove(bytes);
        self.function.retract(state, value)
    }

    fn output(&self, (_, state): &mut Self::State) -> Result<F::Output> {
        self.function.output(state)
    }

    fn column(&self, outputs: Vec<F::Output>) -> Result<ArrayRef> {
        self.function.column(outputs)
    }

    fn prepare_to_save(&self, (_, state): &mut Self::State) -> Result<()> {
        self.function.prepare_to_save(state)
    }

    fn heap_bytes((copies, state): &Self::State) -> usize {
        let counts_bytes = copies.capacity() * size_of::<u64>();
        ValueBytes::container_bytes(copies.capacity(), copies.keys())
            + counts_bytes
            + F::heap_bytes(state)
    }

    fn value_heap_bytes((bytes, value): &Self::Value) -> usize {
        bytes.heap_bytes() + F::value_heap_bytes(value)
    }
}
