//! The sums beneath SUM and AVG, one for each kind of number.
//!
//! A sum is kept in a type so wide that it cannot overflow, and is narrowed to the result's type
//! only at the end. So whether a query fails depends on its rows, and not on their order.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, AsArray, Float64Array, Int64Array, PrimitiveArray,
};
use arrow::datatypes::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256};
use serde::{Deserialize, Serialize};

use super::function::Persistent;

pub(super) type Native<T> = <T as ArrowPrimitiveType>::Native;

pub(super) trait RunningSum: Persistent + Default + Send + Sync + 'static {
    /// The type that arguments are cast to.
    type Input: ArrowPrimitiveType;
    /// An argument as a frame of OVER keeps it.
    type Value: Persistent + Copy + Send;
    /// The type of the sum in a state column.
    type Sum: ArrowPrimitiveType;

    fn value(input: Native<Self::Input>) -> Self::Value;

    /// Adds `value` if `sign` is 1, and subtracts it if that is -1.
    fn change(&mut self, value: Self::Value, sign: i8);

    fn merge(&mut self, other: Native<Self::Sum>);

    fn get(&self) -> Native<Self::Sum>;

    /// The `sums` as the columns of a partial state.
    fn columns<'a>(sums: impl Iterator<Item = &'a Self> + Clone) -> Vec<ArrayRef> {
        vec![Arc::new(PrimitiveArray::<Self::Sum>::from_iter_values(sums.map(Self::get)))]
    }

    /// What merges a row of such `columns` into a sum.
    #[inline]
    fn merger(columns: &[ArrayRef]) -> impl Fn(&mut Self, usize) {
        let sums: &[_] = columns[0].as_primitive::<Self::Sum>().values();
        move |sum, row| sum.merge(sums[row])
    }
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

/// A sum of integers, or of decimals with up to 18 digits. `T` is their Arrow type.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct LongSum<T>(i128, PhantomData<fn(T)>);

impl<T> Default for LongSum<T> {
    fn default() -> Self {
        Self(0, PhantomData)
    }
}

impl<T: ArrowPrimitiveType<Native: Into<i128>>> RunningSum for LongSum<T> {
    type Input = T;
    type Value = Long;
    type Sum = Decimal128Type;

    #[inline]
    fn value(input: T::Native) -> Long {
        (input.into() as i64).into()
    }

    #[inline]
    fn change(&mut self, value: Long, sign: i8) {
        self.0 += i128::from(i64::from(value)) * i128::from(sign);
    }

    #[inline]
    fn merge(&mut self, other: i128) {
        self.0 += other;
    }

    #[inline]
    fn get(&self) -> i128 {
        self.0
    }
}

/// The most digits of the values of a [`DecimalSum`]. 128 bits hold the sum of 10¹⁴ such values.
pub(super) const DECIMAL_SUM_DIGITS: u8 = 24;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct DecimalSum(i128);

impl RunningSum for DecimalSum {
    type Input = Decimal128Type;
    type Value = i128;
    type Sum = Decimal128Type;

    #[inline]
    fn value(input: i128) -> i128 {
        input
    }

    #[inline]
    fn change(&mut self, value: i128, sign: i8) {
        self.merge(value.wrapping_mul(sign.into()));
    }

    #[inline]
    fn merge(&mut self, other: i128) {
        self.0 = self.0.wrapping_add(other);
    }

    #[inline]
    fn get(&self) -> i128 {
        self.0
    }
}

/// A sum of any decimals, in 256 bits.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct WideSum {
    low: u128,
    high: i128,
}

impl RunningSum for WideSum {
    type Input = Decimal128Type;
    type Value = i128;
    type Sum = Decimal256Type;

    #[inline]
    fn value(input: i128) -> i128 {
        input
    }

    #[inline]
    fn change(&mut self, value: i128, sign: i8) {
        self.merge(i256::from_i128(value.wrapping_mul(sign.into())));
    }

    fn merge(&mut self, other: i256) {
        (self.low, self.high) = self.get().wrapping_add(other).to_parts();
    }

    fn get(&self) -> i256 {
        i256::from_parts(self.low, self.high)
    }
}

/// A sum of floats that rounds as Flink's does.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct FloatSum(f64);

impl RunningSum for FloatSum {
    type Input = Float64Type;
    type Value = f64;
    type Sum = Float64Type;

    #[inline]
    fn value(input: f64) -> f64 {
        input
    }

    #[inline]
    fn change(&mut self, value: f64, sign: i8) {
        self.0 += value * f64::from(sign);
    }

    fn merge(&mut self, other: f64) {
        self.0 += other;
    }

    #[inline]
    fn get(&self) -> f64 {
        self.0
    }
}

/// A sum of floats from which a large value can be subtracted without leaving a trace. It is
/// `high + low`, which has twice the precision of a double.
#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub(super) struct CompensatedSum {
    pub(super) high: f64,
    pub(super) low: f64,
    /// How many values are +∞, and how many -∞. A NaN counts as both.
    infinite: [i64; 2],
}

impl CompensatedSum {
    pub(super) fn add_product(&mut self, a: f64, b: f64, sign: i8) {
        let product = a * b;
        self.change(product, sign);
        if product.is_finite() {
            self.change(a.mul_add(b, -product), sign);
        }
    }
}

impl RunningSum for CompensatedSum {
    type Input = Float64Type;
    type Value = f64;
    type Sum = Float64Type;

    #[inline]
    fn value(input: f64) -> f64 {
        input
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

    fn merge(&mut self, other: f64) {
        self.change(other, 1);
    }

    /// A value may be subtracted in another partial state than it was added to, so all parts stay.
    fn columns<'a>(sums: impl Iterator<Item = &'a Self> + Clone) -> Vec<ArrayRef> {
        let floats = |of: fn(&Self) -> f64| Float64Array::from_iter_values(sums.clone().map(of));
        let counts =
            |at: usize| Int64Array::from_iter_values(sums.clone().map(|it| it.infinite[at]));
        let (high, low) = (floats(|it| it.high), floats(|it| it.low));
        vec![Arc::new(high), Arc::new(low), Arc::new(counts(0)), Arc::new(counts(1))]
    }

    fn merger(columns: &[ArrayRef]) -> impl Fn(&mut Self, usize) {
        let [high, low] = [0, 1].map(|at| columns[at].as_primitive::<Float64Type>().values());
        let infinite = [2, 3].map(|at| columns[at].as_primitive::<Int64Type>().values());
        move |sum, row| {
            sum.merge(high[row]);
            sum.low += low[row];
            sum.infinite = [0, 1].map(|at| sum.infinite[at] + infinite[at][row]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_has_gone_leaves_no_trace() {
        for large in [1e20, f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
            let mut sum = CompensatedSum::default();
            [(0.25, 1), (large, 1), (1.5, 1)].into_iter().for_each(|(v, sign)| sum.change(v, sign));
            assert!(sum.get() == large || (sum.get().is_nan() && large.is_nan()));
            sum.change(large, -1);
            assert_eq!(sum.get(), 1.75);
        }
    }
}
