//! Variances and standard deviations from which values can be retracted.
//!
//! They keep the sum of the values and the sum of their squares, both in twice the precision of a
//! double. Windows and sessions retract nothing, and use DataFusion's faster accumulators.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::function::AggregateFunction;
use super::running_sum::{CompensatedSum, RunningSum};

/// A variance or a standard deviation.
pub(super) struct Variance {
    is_sample: bool,
    is_root: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Moments {
    count: i64,
    sum: CompensatedSum,
    squares: CompensatedSum,
}

impl Variance {
    /// The function with this DataFusion name.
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

impl AggregateFunction for Variance {
    type Value = f64;
    type State = Moments;
    type Output = Option<f64>;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<f64>>> {
        Ok(cast(&arguments[0], &DataType::Float64)?.as_primitive::<Float64Type>().iter().collect())
    }

    fn add(&self, moments: &mut Moments, value: &f64) -> Result<()> {
        moments.change(*value, 1);
        Ok(())
    }

    fn retract(&self, moments: &mut Moments, value: &f64) -> Result<()> {
        moments.change(*value, -1);
        Ok(())
    }

    fn output(&self, Moments { count, sum, squares }: &mut Moments) -> Result<Option<f64>> {
        let (n, freedom) = (*count as f64, *count - i64::from(self.is_sample));
        if freedom <= 0 || !squares.get().is_finite() {
            return Ok((freedom > 0).then_some(f64::NAN));
        }
        // n Σx² - (Σx)², in which nearly all of the digits may cancel.
        let mut difference = CompensatedSum::default();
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
    fn a_variance_survives_a_large_mean() {
        let mut moments = Moments::default();
        let values = [(3.0, 1), (1.7e12 + 1.0, 1), (1.7e12 + 2.0, 1), (1.7e12 + 6.0, 1), (3.0, -1)];
        values.into_iter().for_each(|(value, sign)| moments.change(value, sign));
        assert_eq!(Variance::named("var").unwrap().output(&mut moments).unwrap(), Some(7.0));
    }
}
