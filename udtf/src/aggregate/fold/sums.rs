//! SUM, AVG and variances, which remove a value by subtracting it.
//!
//! That is exact for integers and decimals. Floats are summed with twice their precision, and
//! their infinities counted apart, so a large value leaves no trace of its own once it has gone.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    i256,
};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::{Fold, Saved};
use crate::aggregate::total::{self, Call, NarrowDecimal, WideDecimal, results};

/// A running sum.
pub(super) trait Sum: Saved + Default + Send + 'static {
    type Value: Saved + Copy + Send;
    type Sum;

    fn values(column: &ArrayRef) -> Result<Vec<Option<Self::Value>>>;

    /// `sign` is 1 or -1.
    fn change(&mut self, value: Self::Value, sign: i8);

    fn get(&self) -> Self::Sum;

    fn results(totals: &[total::Total<Self::Sum>], call: &Call) -> Result<ArrayRef>;
}

/// An `i64` with no alignment: with its NULL flag it takes 9 bytes of a frame, and not 16.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "i64", into = "i64")]
pub(super) struct Long([u8; 8]);

impl From<i64> for Long {
    #[inline]
    fn from(value: i64) -> Self {
        Self(value.to_ne_bytes())
    }
}

impl From<Long> for i64 {
    #[inline]
    fn from(Long(bytes): Long) -> Self {
        Self::from_ne_bytes(bytes)
    }
}

/// Of integers, and of decimals with up to 18 digits.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LongSum(i128);

impl Sum for LongSum {
    type Value = Long;
    type Sum = i128;

    fn values(column: &ArrayRef) -> Result<Vec<Option<Self::Value>>> {
        fn longs<T: Copy>(values: &[T], long: impl Fn(T) -> i64) -> Vec<Option<Long>> {
            values.iter().map(|value| Some(long(*value).into())).collect()
        }
        let mut values = match column.as_primitive_opt::<Decimal128Type>() {
            Some(decimals) => longs(decimals.values(), |value| value as i64),
            None => {
                longs(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().values(), |it| it)
            }
        };
        if let Some(nulls) = column.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| values[row] = None);
        }
        Ok(values)
    }

    #[inline]
    fn change(&mut self, value: Self::Value, sign: i8) {
        self.0 += i128::from(i64::from(value)) * i128::from(sign);
    }

    fn get(&self) -> i128 {
        self.0
    }

    fn results(totals: &[total::Total<i128>], call: &Call) -> Result<ArrayRef> {
        match call.argument {
            DataType::Int8 => results::<Int8Type>(totals, call),
            DataType::Int16 => results::<Int16Type>(totals, call),
            DataType::Int32 => results::<Int32Type>(totals, call),
            DataType::Int64 => results::<Int64Type>(totals, call),
            _ => results::<NarrowDecimal>(totals, call),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct WideSum {
    low: u128,
    high: i128,
}

impl Sum for WideSum {
    type Value = i128;
    type Sum = i256;

    fn values(column: &ArrayRef) -> Result<Vec<Option<i128>>> {
        Ok(column.as_primitive::<Decimal128Type>().iter().collect())
    }

    fn change(&mut self, value: i128, sign: i8) {
        let change = i256::from_i128(value.wrapping_mul(sign.into()));
        (self.low, self.high) = self.get().wrapping_add(change).to_parts();
    }

    fn get(&self) -> i256 {
        i256::from_parts(self.low, self.high)
    }

    fn results(totals: &[total::Total<i256>], call: &Call) -> Result<ArrayRef> {
        results::<WideDecimal>(totals, call)
    }
}

/// The sum is `high + low`.
#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub(super) struct FloatSum {
    high: f64,
    low: f64,
    /// How many values are +∞, and how many -∞. A NaN counts as both.
    infinite: [i64; 2],
}

impl FloatSum {
    fn add_product(&mut self, a: f64, b: f64, sign: i8) {
        let product = a * b;
        self.change(product, sign);
        if product.is_finite() {
            self.change(a.mul_add(b, -product), sign);
        }
    }
}

impl Sum for FloatSum {
    type Value = f64;
    type Sum = f64;

    fn values(column: &ArrayRef) -> Result<Vec<Option<f64>>> {
        Ok(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().iter().collect())
    }

    #[inline]
    fn change(&mut self, value: f64, sign: i8) {
        if !value.is_finite() {
            self.infinite[0] += i64::from(sign) * i64::from(value != f64::NEG_INFINITY);
            self.infinite[1] += i64::from(sign) * i64::from(value != f64::INFINITY);
            return;
        }
        // Knuth's two-sum: what the addition rounds away, exactly.
        let value = value * f64::from(sign);
        let sum = self.high + value;
        let taken = sum - self.high;
        if sum.is_finite() {
            self.low += (self.high - (sum - taken)) + (value - taken);
        }
        self.high = sum;
    }

    fn get(&self) -> f64 {
        match self.infinite.map(|count| count > 0) {
            [false, false] => self.high + self.low,
            [true, false] => f64::INFINITY,
            [false, true] => f64::NEG_INFINITY,
            [true, true] => f64::NAN,
        }
    }

    fn results(totals: &[total::Total<f64>], call: &Call) -> Result<ArrayRef> {
        match call.argument {
            DataType::Float32 => results::<Float32Type>(totals, call),
            _ => results::<Float64Type>(totals, call),
        }
    }
}

/// SUM or AVG.
pub(super) struct Total<S>(Call, PhantomData<S>);

impl<S> Total<S> {
    pub(super) fn new(call: Call) -> Self {
        Self(call, PhantomData)
    }
}

impl<S: Sum> Fold for Total<S> {
    type Value = S::Value;
    type State = (S, i64);
    type Output = total::Total<S::Sum>;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<S::Value>>> {
        S::values(&arguments[0])
    }

    fn add(&self, (sum, count): &mut (S, i64), value: &S::Value) -> Result<()> {
        sum.change(*value, 1);
        *count += 1;
        Ok(())
    }

    fn remove(&self, state: &mut (S, i64), value: &S::Value) -> Result<()> {
        state.0.change(*value, -1);
        state.1 -= 1;
        if state.1 <= 0 {
            *state = Default::default();
        }
        Ok(())
    }

    fn output(&self, (sum, count): &mut (S, i64)) -> Result<Self::Output> {
        Ok(total::Total { sum: sum.get(), count: *count })
    }

    fn column(&self, outputs: Vec<Self::Output>) -> Result<ArrayRef> {
        S::results(&outputs, &self.0)
    }
}

/// A variance or a standard deviation.
pub(super) struct Spread {
    is_sample: bool,
    is_root: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Moments {
    count: i64,
    sum: FloatSum,
    squares: FloatSum,
}

impl Spread {
    /// By DataFusion's name for it.
    pub(super) fn named(function: &str) -> Option<Self> {
        matches!(function, "var" | "var_pop" | "stddev" | "stddev_pop").then(|| Self {
            is_sample: !function.ends_with("_pop"),
            is_root: function.starts_with("stddev"),
        })
    }
}

impl Moments {
    fn change(&mut self, value: f64, sign: i8) {
        self.count += i64::from(sign);
        self.sum.change(value, sign);
        self.squares.add_product(value, value, sign);
        if self.count <= 0 {
            *self = Self::default();
        }
    }
}

impl Fold for Spread {
    type Value = f64;
    type State = Moments;
    type Output = Option<f64>;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<f64>>> {
        FloatSum::values(&arguments[0])
    }

    fn add(&self, moments: &mut Moments, value: &f64) -> Result<()> {
        moments.change(*value, 1);
        Ok(())
    }

    fn remove(&self, moments: &mut Moments, value: &f64) -> Result<()> {
        moments.change(*value, -1);
        Ok(())
    }

    fn output(&self, Moments { count, sum, squares }: &mut Moments) -> Result<Option<f64>> {
        let (n, freedom) = (*count as f64, *count - i64::from(self.is_sample));
        if freedom <= 0 || !squares.get().is_finite() {
            return Ok((freedom > 0).then_some(f64::NAN));
        }
        // n Σx² - (Σx)², in which nearly all of the digits may cancel.
        let mut difference = FloatSum::default();
        difference.add_product(n, squares.high, 1);
        difference.add_product(sum.high, sum.high, -1);
        difference.change(n * squares.low - (2.0 * sum.high + sum.low) * sum.low, 1);
        let variance = difference.get().max(0.0) / (n * freedom as f64);
        Ok(Some(if self.is_root { variance.sqrt() } else { variance }))
    }

    fn column(&self, outputs: Vec<Option<f64>>) -> Result<ArrayRef> {
        Ok(Arc::new(Float64Array::from(outputs)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_has_gone_leaves_no_trace() {
        for large in [1e20, f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
            let mut sum = FloatSum::default();
            [(0.25, 1), (large, 1), (1.5, 1)].into_iter().for_each(|(v, sign)| sum.change(v, sign));
            assert!(sum.get() == large || (sum.get().is_nan() && large.is_nan()));
            sum.change(large, -1);
            assert_eq!(sum.get(), 1.75);
        }
    }

    #[test]
    fn a_variance_survives_a_large_mean() {
        let mut moments = Moments::default();
        let values = [(3.0, 1), (1.7e12 + 1.0, 1), (1.7e12 + 2.0, 1), (1.7e12 + 6.0, 1), (3.0, -1)];
        values.into_iter().for_each(|(value, sign)| moments.change(value, sign));
        assert_eq!(Spread::named("var").unwrap().output(&mut moments).unwrap(), Some(7.0));
    }
}
