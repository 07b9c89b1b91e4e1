//! SUM and AVG, with Flink's result types. The state is a sum and a count.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, Int64Array, PrimitiveArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, Float64Type, Int64Type, i256,
};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

use super::function::{AggregateFunction, Mergeable, collect_values, for_each_valid};
use super::running_sum::{Native, RunningSum};
use crate::report::sql_name;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Statistic {
    Sum,
    Avg,
}

/// One call of SUM or AVG.
#[derive(Debug, Clone)]
pub(super) struct SumCall {
    pub(super) statistic: Statistic,
    /// The call as messages show it.
    pub(super) name: Arc<str>,
    pub(super) argument: DataType,
    pub(super) result: DataType,
}

impl SumCall {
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

/// The function of a [`SumCall`], which adds its values up in an `S`.
pub(super) struct Sum<S>(SumCall, PhantomData<S>);

impl<S> Sum<S> {
    pub(super) fn new(call: SumCall) -> Self {
        Self(call, PhantomData)
    }
}

impl<S: RunningSum<Sum: ArrowPrimitiveType<Native: Total>>> AggregateFunction for Sum<S> {
    type Value = S::Value;
    type State = (S, i64);
    type Output = (Native<S::Sum>, i64);

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<S::Value>>> {
        collect_values(self, arguments)
    }

    #[inline]
    fn add(&self, (sum, count): &mut (S, i64), value: &S::Value) -> Result<()> {
        sum.change(*value, 1);
        *count += 1;
        Ok(())
    }

    #[inline]
    fn retract(&self, state: &mut (S, i64), value: &S::Value) -> Result<()> {
        state.0.change(*value, -1);
        state.1 -= 1;
        // Rounding errors must not outlast the values that made them.
        if state.1 == 0 && S::Input::DATA_TYPE.is_floating() {
            *state = Default::default();
        }
        Ok(())
    }

    #[inline]
    fn output(&self, (sum, count): &mut (S, i64)) -> Result<Self::Output> {
        Ok((sum.get(), *count))
    }

    fn column(&self, totals: Vec<Self::Output>) -> Result<ArrayRef> {
        Total::results(&totals, &self.0)
    }
}

impl<S: RunningSum<Sum: ArrowPrimitiveType<Native: Total>>> Mergeable for Sum<S> {
    #[inline]
    fn for_each_value(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&NullBuffer>,
        mut take: impl FnMut(usize, S::Value) -> Result<()>,
    ) -> Result<()> {
        let column = match arguments[0].as_primitive_opt::<S::Input>() {
            Some(column) => column.clone(),
            None => cast(&arguments[0], &S::Input::DATA_TYPE)?.as_primitive().clone(),
        };
        for_each_valid(column.values(), [column.nulls(), filter], |row, it| take(row, S::value(it)))
    }

    #[inline]
    fn subtract(&self, (sum, count): &mut (S, i64), value: &S::Value) -> Result<()> {
        sum.change(*value, -1);
        *count -= 1;
        Ok(())
    }

    fn state_columns(states: &[(S, i64)]) -> Vec<ArrayRef> {
        let mut columns = S::columns(states.iter().map(|it| &it.0));
        columns.push(Arc::new(Int64Array::from_iter_values(states.iter().map(|it| it.1))));
        columns
    }

    fn merge(states: &mut [(S, i64)], columns: &[ArrayRef], groups: &[usize]) {
        let counts = columns[columns.len() - 1].as_primitive::<Int64Type>().values();
        let merge = S::merger(columns);
        for (row, (group, count)) in groups.iter().zip(counts).enumerate() {
            merge(&mut states[*group].0, row);
            states[*group].1 += count;
        }
    }
}

/// The type of a finished sum.
pub(super) trait Total: Copy {
    /// The result of `call` for each sum and its count of values.
    fn results(totals: &[(Self, i64)], call: &SumCall) -> Result<ArrayRef>;
}

impl Total for i128 {
    fn results(totals: &[(Self, i64)], call: &SumCall) -> Result<ArrayRef> {
        if call.result.is_decimal() {
            let is_sum = call.statistic == Statistic::Sum;
            return results::<Decimal128Type, _>(totals, call, |sum, count| {
                match is_sum && Decimal128Type::is_valid_decimal_precision(sum, 38) {
                    true => Ok(sum),
                    false => decimal_result(i256::from_i128(sum), count, call),
                }
            });
        }
        let bits = 8 * call.result.primitive_width().unwrap_or(8);
        results::<Int64Type, _>(totals, call, |sum, count| {
            let result =
                if call.statistic == Statistic::Sum { sum } else { sum / i128::from(count) };
            let fits = matches!(result >> (bits - 1), 0 | -1);
            if fits { Ok(result as i64) } else { Err(call.overflow(result)) }
        })
    }
}

impl Total for i256 {
    fn results(totals: &[(Self, i64)], call: &SumCall) -> Result<ArrayRef> {
        results::<Decimal128Type, _>(totals, call, |sum, count| decimal_result(sum, count, call))
    }
}

impl Total for f64 {
    fn results(totals: &[(Self, i64)], call: &SumCall) -> Result<ArrayRef> {
        results::<Float64Type, _>(totals, call, |sum, count| {
            Ok(if call.statistic == Statistic::Sum { sum } else { sum / count as f64 })
        })
    }
}

/// A column of the call's type. It is NULL where the count is zero, and else what `result` gives.
#[inline]
fn results<T: ArrowPrimitiveType, S: Copy>(
    totals: &[(S, i64)],
    call: &SumCall,
    result: impl Fn(S, i64) -> Result<T::Native>,
) -> Result<ArrayRef> {
    let (mut results, mut has_nulls) = (Vec::with_capacity(totals.len()), false);
    for (sum, count) in totals {
        has_nulls |= *count == 0;
        results.push(if *count == 0 { Default::default() } else { result(*sum, *count)? });
    }
    let is_valid = |row: usize| totals[row].1 != 0;
    let nulls = has_nulls.then(|| BooleanBuffer::collect_bool(totals.len(), is_valid).into());
    let results = PrimitiveArray::<T>::new(results.into(), nulls);
    match call.result.is_decimal() {
        true => Ok(Arc::new(results.with_data_type(call.result.clone()))),
        false => Ok(cast(&results, &call.result)?),
    }
}

#[inline(never)]
fn decimal_result(sum: i256, count: i64, call: &SumCall) -> Result<i128> {
    let scale_of = |of: &DataType| if let DataType::Decimal128(_, scale) = of { *scale } else { 0 };
    let scale = scale_of(&call.result);
    let result = match call.statistic {
        Statistic::Sum => sum,
        Statistic::Avg => {
            let more_digits = (scale - scale_of(&call.argument)) as u32;
            let scaled = sum.mul_checked(i256::from(10).wrapping_pow(more_digits))?;
            // Division truncates toward zero, so this rounds half away from it.
            let half = i256::from(count.abs() / 2);
            (if scaled.is_negative() { scaled - half } else { scaled + half }) / i256::from(count)
        }
    };
    result
        .to_i128()
        .filter(|fitted| Decimal128Type::is_valid_decimal_precision(*fitted, 38))
        .ok_or_else(|| call.overflow(Decimal256Type::format_decimal(result, 76, scale)))
}
