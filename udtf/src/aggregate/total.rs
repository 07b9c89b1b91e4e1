//! The accumulator of SUM and AVG: a sum and a count for each group.
//!
//! The sum is kept in a type so wide that it cannot overflow, and is fitted to the result's type
//! only at the end. So whether a query fails depends on its rows, and not on their order.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BooleanArray, Int64Array,
    PrimitiveArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, i256,
};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use crate::report::sql_name;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Statistic {
    Sum,
    Avg,
}

/// What one call of SUM or AVG computes.
#[derive(Debug, Clone)]
pub(super) struct Call {
    pub(super) statistic: Statistic,
    /// What messages call it.
    pub(super) name: Arc<str>,
    pub(super) argument: DataType,
    pub(super) result: DataType,
}

impl Call {
    fn overflow(&self, value: impl std::fmt::Display) -> DataFusionError {
        let mend = match &self.result {
            DataType::Int64 => "; cast its argument to DECIMAL(38, 0)",
            narrower if narrower.is_integer() => "; cast its argument to BIGINT",
            _ => "",
        };
        let sql_type = sql_name(&self.result);
        exec_datafusion_err!("{} is {value}, which does not fit {sql_type}{mend}", self.name)
    }
}

/// How the values of one type are added up.
pub(super) trait Summable: Debug + Send + Sync + 'static {
    type Value: ArrowPrimitiveType;
    type Sum: ArrowPrimitiveType + Debug;

    fn widen(value: Native<Self::Value>) -> Native<Self::Sum>;

    /// The result for a group of `count` values, which is at least one.
    fn finish(sum: Native<Self::Sum>, count: i64, call: &Call) -> Result<Native<Self::Value>>;
}

type Native<T> = <T as ArrowPrimitiveType>::Native;

macro_rules! summable_integer {
    ($($integer:ty),*) => {$(
        impl Summable for $integer {
            type Value = Self;
            type Sum = Decimal128Type;

            fn widen(value: Native<Self>) -> i128 {
                value.into()
            }

            fn finish(sum: i128, count: i64, call: &Call) -> Result<Native<Self>> {
                let result = match call.statistic {
                    Statistic::Sum => sum,
                    Statistic::Avg => sum / i128::from(count),
                };
                result.try_into().map_err(|_| call.overflow(result))
            }
        }
    )*};
}
summable_integer!(Int8Type, Int16Type, Int32Type, Int64Type);

macro_rules! summable_float {
    ($($float:ty),*) => {$(
        impl Summable for $float {
            type Value = Self;
            type Sum = Float64Type;

            fn widen(value: Native<Self>) -> f64 {
                value.into()
            }

            fn finish(sum: f64, count: i64, call: &Call) -> Result<Native<Self>> {
                Ok(match call.statistic {
                    Statistic::Sum => sum,
                    Statistic::Avg => sum / count as f64,
                } as _)
            }
        }
    )*};
}
summable_float!(Float32Type, Float64Type);

/// The most digits of a [`NarrowDecimal`]. 128 bits hold the sum of 10¹⁴ such values.
pub(super) const NARROW_DECIMAL_DIGITS: u8 = 24;

#[derive(Debug)]
pub(super) struct NarrowDecimal;

impl Summable for NarrowDecimal {
    type Value = Decimal128Type;
    type Sum = Decimal128Type;

    fn widen(value: i128) -> i128 {
        value
    }

    #[inline]
    fn finish(sum: i128, count: i64, call: &Call) -> Result<i128> {
        if call.statistic == Statistic::Sum && Decimal128Type::is_valid_decimal_precision(sum, 38) {
            return Ok(sum);
        }
        WideDecimal::finish(i256::from_i128(sum), count, call)
    }
}

#[derive(Debug)]
pub(super) struct WideDecimal;

impl Summable for WideDecimal {
    type Value = Decimal128Type;
    type Sum = Decimal256Type;

    fn widen(value: i128) -> i256 {
        i256::from_i128(value)
    }

    #[inline(never)]
    fn finish(sum: i256, count: i64, call: &Call) -> Result<i128> {
        let scale_of =
            |of: &DataType| if let DataType::Decimal128(_, scale) = of { *scale } else { 0 };
        let scale = scale_of(&call.result);
        let result = match call.statistic {
            Statistic::Sum => sum,
            Statistic::Avg => {
                let more_digits = (scale - scale_of(&call.argument)) as u32;
                let scaled = sum.mul_checked(i256::from(10).wrapping_pow(more_digits))?;
                // Division truncates toward zero, so this rounds half away from it.
                let half = i256::from(count / 2);
                (if scaled.is_negative() { scaled - half } else { scaled + half })
                    / i256::from(count)
            }
        };
        result
            .to_i128()
            .filter(|fitted| Decimal128Type::is_valid_decimal_precision(*fitted, 38))
            .ok_or_else(|| call.overflow(Decimal256Type::format_decimal(result, 76, scale)))
    }
}

/// The state of [`Totals`] for one group.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Total<T> {
    pub(super) sum: T,
    pub(super) count: i64,
}

pub(super) fn results<S: Summable>(
    totals: &[Total<Native<S::Sum>>],
    call: &Call,
) -> Result<ArrayRef> {
    let (mut results, mut has_nulls) = (Vec::with_capacity(totals.len()), false);
    for total in totals {
        has_nulls |= total.count == 0;
        results.push(match total.count {
            0 => Default::default(),
            count => S::finish(total.sum, count, call)?,
        });
    }
    let is_valid = |row: usize| totals[row].count != 0;
    let nulls = has_nulls.then(|| BooleanBuffer::collect_bool(totals.len(), is_valid).into());
    let results = PrimitiveArray::<S::Value>::new(results.into(), nulls);
    Ok(Arc::new(results.with_data_type(call.result.clone())))
}

#[derive(Debug)]
pub(super) struct Totals<S: Summable> {
    call: Call,
    groups: Vec<Total<Native<S::Sum>>>,
    summable: PhantomData<S>,
}

impl<S: Summable> Totals<S> {
    pub(super) fn new(call: Call) -> Self {
        Self { call, groups: Vec::new(), summable: PhantomData }
    }

    fn results(&self, totals: &[Total<Native<S::Sum>>]) -> Result<ArrayRef> {
        results::<S>(totals, &self.call)
    }

    fn columns(totals: &[Total<Native<S::Sum>>]) -> Vec<ArrayRef> {
        let sums = PrimitiveArray::<S::Sum>::from_iter_values(totals.iter().map(|t| t.sum));
        vec![Arc::new(sums), Arc::new(Int64Array::from_iter_values(totals.iter().map(|t| t.count)))]
    }

    fn only_group(&mut self) -> &mut Total<Native<S::Sum>> {
        self.groups.resize(1, Total::default());
        &mut self.groups[0]
    }
}

impl<S: Summable> GroupsAccumulator for Totals<S> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        keep: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.groups.resize(total_groups, Total::default());
        let values = values[0].as_primitive::<S::Value>();
        let totals = self.groups.as_mut_slice();
        let mut add = |group: usize, value| {
            let total = &mut totals[group];
            total.sum = total.sum.add_wrapping(S::widen(value));
            total.count += 1;
        };
        let kept = keep
            .and_then(|keep| NullBuffer::union(Some(&keep.values().clone().into()), keep.nulls()));
        match NullBuffer::union(values.nulls(), kept.as_ref()).filter(|n| n.null_count() > 0) {
            None => groups.iter().zip(values.values()).for_each(|(group, v)| add(*group, *v)),
            Some(valid) => {
                valid.valid_indices().for_each(|row| add(groups[row], values.value(row)))
            }
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        state: &[ArrayRef],
        groups: &[usize],
        _keep: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.groups.resize(total_groups, Total::default());
        let sums = state[0].as_primitive::<S::Sum>().values();
        let counts = state[1].as_primitive::<Int64Type>().values();
        for ((group, sum), count) in groups.iter().zip(sums).zip(counts) {
            let total = &mut self.groups[*group];
            total.sum = total.sum.add_wrapping(*sum);
            total.count += count;
        }
        Ok(())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(Self::columns(&emit_to.take_needed(&mut self.groups)))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let totals = emit_to.take_needed(&mut self.groups);
        self.results(&totals)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Total<Native<S::Sum>>>()
    }
}

/// One group, for DataFusion's own operators.
impl<S: Summable> Accumulator for Totals<S> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, state, &vec![0; state[0].len()], None, 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let total = self.only_group();
        for value in values[0].as_primitive::<S::Value>().iter().flatten() {
            total.sum = total.sum.sub_wrapping(S::widen(value));
            total.count -= 1;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let columns = Self::columns(&[*self.only_group()]);
        columns.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = *self.only_group();
        ScalarValue::try_from_array(&self.results(&[total])?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + GroupsAccumulator::size(self)
    }
}
