//! The aggregate functions of a merge engine, each of which folds one column for many keys.
//!
//! A function does not know what a record is. It is given [`Steps`], which say for each key what to
//! do with which value. Most functions only choose among the values, and so work for any type.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray, UInt32Array,
    make_comparator,
};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use paimon::spec::{DataField, TableSchema};

use super::listagg::listagg;
use super::steps::{Step, Steps};
use crate::connector::paimon::options;
use crate::error::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Function {
    Sum {
        fails_on_overflow: bool,
    },
    /// `min` and `bool_and` keep the value that is `Less`, `max` and `bool_or` the `Greater`.
    Extreme(Ordering),
    FirstValue,
    FirstNonNullValue,
    LastValue,
    LastNonNullValue,
    Listagg {
        delimiter: String,
        is_distinct: bool,
    },
    /// One that Windrow only reads, through the `paimon` crate.
    Other,
}

/// A column's function, with its options.
#[derive(Debug, Clone)]
pub(crate) struct Aggregate {
    pub(super) name: String,
    pub(crate) function: Function,
    pub(crate) ignores_retractions: bool,
}

impl Aggregate {
    pub(super) fn new(name: &str, schema: &TableSchema, column: &str) -> Self {
        let key = |option| format!("fields.{column}.{option}");
        let is_on = |option| options::is_on(schema, &key(option));
        let function = match name {
            "sum" => Function::Sum { fails_on_overflow: is_on("sum.fail-on-overflow") },
            "min" | "bool_and" => Function::Extreme(Ordering::Less),
            "max" | "bool_or" => Function::Extreme(Ordering::Greater),
            "first_value" => Function::FirstValue,
            "first_non_null_value" | "first_not_null_value" => Function::FirstNonNullValue,
            "last_value" => Function::LastValue,
            "last_non_null_value" => Function::LastNonNullValue,
            "listagg" => {
                let delimiter = options::effective(schema, &key("list-agg-delimiter"));
                let delimiter = delimiter.unwrap_or(",").to_owned();
                Function::Listagg { delimiter, is_distinct: is_on("distinct") }
            }
            _ => Function::Other,
        };
        Self { name: name.to_owned(), function, ignores_retractions: is_on("ignore-retract") }
    }

    /// Whether a retraction makes the column NULL.
    pub(crate) fn is_cleared(&self) -> bool {
        matches!(self.function, Function::LastValue | Function::LastNonNullValue)
            && !self.ignores_retractions
    }

    /// Whether a retraction does anything but fail.
    pub(super) fn takes_retractions(&self) -> bool {
        self.ignores_retractions
            || self.is_cleared()
            || matches!(self.function, Function::Sum { .. } | Function::Other)
    }

    /// One value for each key of `steps`.
    pub(super) fn fold(
        &self,
        of: &DataField,
        values: &ArrayRef,
        steps: &Steps,
    ) -> Result<ArrayRef> {
        if !self.takes_retractions() && steps.has_retraction() {
            return Err(Error::data(format!("{} cannot take a retraction", self.name)));
        }
        match &self.function {
            Function::Sum { fails_on_overflow } => {
                let starts_at_zero = !of.data_type().is_nullable();
                Sum { aggregate: self, fails_on_overflow: *fails_on_overflow, starts_at_zero }
                    .fold(values, steps)
            }
            Function::Listagg { delimiter, is_distinct } => {
                listagg(values, steps, delimiter, *is_distinct)
            }
            _ => self.choose(values, steps),
        }
    }

    fn choose(&self, values: &ArrayRef, steps: &Steps) -> Result<ArrayRef> {
        let compare = matches!(self.function, Function::Extreme(_))
            .then(|| make_comparator(values, values, SortOptions::default()))
            .transpose()?;
        let nulls = values.logical_nulls();
        let choose = |steps: &[(u32, Step)]| {
            let (mut result, mut has_first) = (None, false);
            // `None` is NULL. Java adds an older value by swapping the two sides.
            let mut add = |before: Option<u32>, after: Option<u32>| match &self.function {
                Function::LastValue => after,
                Function::FirstValue | Function::FirstNonNullValue => {
                    let counts = after.is_some() || self.function == Function::FirstValue;
                    if counts && !std::mem::replace(&mut has_first, true) { after } else { before }
                }
                Function::Extreme(wanted)
                    if let (Some(before), Some(after), Some(compare)) =
                        (before, after, &compare) =>
                {
                    let is_better = compare(after as usize, before as usize) == *wanted;
                    Some(if is_better { after } else { before })
                }
                _ => after.or(before),
            };
            for (row, step) in steps {
                let is_valid = nulls.as_ref().is_none_or(|it| it.is_valid(*row as usize));
                let value = is_valid.then_some(*row);
                result = match step {
                    Step::Add => add(result, value),
                    Step::AddOlder => add(value, result),
                    Step::Reset => value,
                    Step::Collect | Step::CollectUnlessSummed => value.or(result),
                    Step::Retract if self.ignores_retractions => result,
                    Step::Retract => {
                        result.filter(|_| !is_valid && self.function != Function::LastValue)
                    }
                };
            }
            result
        };
        Ok(take(values, &UInt32Array::from_iter(steps.by_key().map(choose)), None)?)
    }
}

/// As in Java, integers wrap around unless told to fail. A decimal of up to 18 digits may outgrow its
/// type as far as the integer that stores it allows, and one that does not fit is NULL.
struct Sum<'a> {
    aggregate: &'a Aggregate,
    fails_on_overflow: bool,
    starts_at_zero: bool,
}

impl Sum<'_> {
    fn fold(&self, values: &ArrayRef, steps: &Steps) -> Result<ArrayRef> {
        Ok(match values.data_type() {
            DataType::Int8 => Arc::new(self.sums::<Int8Type>(values, steps)?),
            DataType::Int16 => Arc::new(self.sums::<Int16Type>(values, steps)?),
            DataType::Int32 => Arc::new(self.sums::<Int32Type>(values, steps)?),
            DataType::Int64 => Arc::new(self.sums::<Int64Type>(values, steps)?),
            DataType::Float32 => Arc::new(self.sums::<Float32Type>(values, steps)?),
            DataType::Float64 => Arc::new(self.sums::<Float64Type>(values, steps)?),
            DataType::Decimal128(precision, _) => {
                let (sums, of) = (self.sums::<Decimal128Type>(values, steps)?, values.data_type());
                let fits = |sum: i128| match precision {
                    ..=9 => i32::try_from(sum).is_ok(),
                    10..=18 => i64::try_from(sum).is_ok(),
                    _ => sum.unsigned_abs() < 10_u128.pow((*precision).into()),
                };
                let sums = sums.unary_opt::<_, Decimal128Type>(|sum| fits(sum).then_some(sum));
                Arc::new(sums.with_data_type(of.clone()))
            }
            _ => return Err(Error::data("sum needs a column of numbers")),
        })
    }

    fn sums<T: ArrowPrimitiveType>(
        &self,
        values: &ArrayRef,
        steps: &Steps,
    ) -> Result<PrimitiveArray<T>> {
        let (values, zero) = (values.as_primitive::<T>(), T::Native::ZERO);
        let is_decimal = matches!(values.data_type(), DataType::Decimal128(..));
        let sum = |steps: &[(u32, Step)]| {
            let mut sum = self.starts_at_zero.then_some(zero);
            for (row, step) in steps {
                let value = values.is_valid(*row as usize).then(|| values.value(*row as usize));
                let so_far = sum.unwrap_or(zero);
                let (exact, wrapped) = match (step, value) {
                    (Step::Reset, _) => {
                        sum = value;
                        continue;
                    }
                    (_, None) | (Step::CollectUnlessSummed, _) => continue,
                    (Step::Retract, _) if self.aggregate.ignores_retractions => continue,
                    (Step::Retract, Some(it)) => (so_far.sub_checked(it), so_far.sub_wrapping(it)),
                    (_, Some(it)) => (so_far.add_checked(it), so_far.add_wrapping(it)),
                };
                match exact {
                    Err(_) if is_decimal => return Ok(None),
                    Err(_) if self.fails_on_overflow => {
                        return Err(Error::data("the sum overflows"));
                    }
                    _ => sum = Some(wrapped),
                }
            }
            Ok(sum)
        };
        steps.by_key().map(sum).collect()
    }
}
