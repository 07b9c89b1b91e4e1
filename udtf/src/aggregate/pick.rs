//! Functions whose result is one of their values: MIN, MAX, FIRST_VALUE, LAST_VALUE, LAG and LEAD.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::{Result, ScalarValue};
use serde::{Deserialize, Serialize};

use super::arrivals::ArrivalQueue;
use super::function::{AggregateFunction, Persistent};
use super::values::{ValueBytes, ValueCodec};

/// The state that one key needs in order to choose its result.
pub(super) trait Choice: Persistent + Default + Send + 'static {
    fn add(&mut self, value: &ValueBytes);

    fn remove(&mut self, _: &ValueBytes) {}

    fn chosen(&self) -> Option<&ValueBytes>;

    fn heap_bytes(&self) -> usize {
        self.chosen().map_or(0, ValueBytes::heap_bytes)
    }
}

pub(super) struct Pick<C> {
    codec: ValueCodec,
    skips_nulls: bool,
    /// The result where there is nothing to choose from.
    otherwise: ValueBytes,
    /// For MIN and MAX, the NaN that sorts after every number, and so is chosen only by itself.
    last_nan: Option<f32>,
    choice: PhantomData<C>,
}

impl<C> Pick<C> {
    pub(super) fn new(otherwise: &ScalarValue, skips_nulls: bool) -> Result<Self> {
        Self::with(ValueCodec::new(&[otherwise.data_type()], false)?, otherwise, skips_nulls)
    }

    /// MIN or MAX. Both choose the least bytes, and MAX encodes its values in descending order.
    pub(super) fn extreme(of: &DataType, is_max: bool) -> Result<Self> {
        let codec = ValueCodec::new(std::slice::from_ref(of), is_max)?;
        let last_nan = Some(f32::NAN.copysign(if is_max { -1.0 } else { 1.0 }));
        Ok(Self { last_nan, ..Self::with(codec, &ScalarValue::try_new_null(of)?, true)? })
    }

    fn with(codec: ValueCodec, otherwise: &ScalarValue, skips_nulls: bool) -> Result<Self> {
        let otherwise = codec.encode(&[otherwise.to_array()?])?.swap_remove(0);
        Ok(Self { codec, skips_nulls, otherwise, last_nan: None, choice: PhantomData })
    }
}

impl<C: Choice> AggregateFunction for Pick<C> {
    type Value = ValueBytes;
    type State = C;
    type Output = ValueBytes;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<ValueBytes>>> {
        let nulls = arguments[0].logical_nulls().filter(|_| self.skips_nulls);
        let is_kept = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let values = self
            .codec
            .encode(&[replace_nans(&arguments[0], self.last_nan)])?
            .into_iter()
            .enumerate();
        Ok(values.map(|(row, value)| is_kept(row).then_some(value)).collect())
    }

    fn add(&self, choice: &mut C, value: &ValueBytes) -> Result<()> {
        choice.add(value);
        Ok(())
    }

    fn retract(&self, choice: &mut C, value: &ValueBytes) -> Result<()> {
        choice.remove(value);
        Ok(())
    }

    fn output(&self, choice: &mut C) -> Result<ValueBytes> {
        Ok(choice.chosen().unwrap_or(&self.otherwise).clone())
    }

    fn column(&self, outputs: Vec<ValueBytes>) -> Result<ArrayRef> {
        Ok(replace_nans(&self.codec.decode(&outputs)?[0], self.last_nan.map(f32::abs)))
    }

    fn heap_bytes(choice: &C) -> usize {
        choice.heap_bytes()
    }

    fn value_heap_bytes(value: &ValueBytes) -> usize {
        value.heap_bytes()
    }
}

/// Gives every NaN the sign of `nan`, which decides at which end of the numbers it sorts.
fn replace_nans(values: &ArrayRef, nan: Option<f32>) -> ArrayRef {
    match (values.data_type(), nan) {
        (DataType::Float32, Some(nan)) => {
            let replace = |value: f32| if value.is_nan() { nan } else { value };
            Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(replace))
        }
        (DataType::Float64, Some(nan)) => {
            let nan = if nan.is_sign_negative() { -f64::NAN } else { f64::NAN };
            let replace = |value: f64| if value.is_nan() { nan } else { value };
            Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(replace))
        }
        _ => Arc::clone(values),
    }
}

/// The least value, if nothing is retracted.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Least(Option<ValueBytes>);

impl Choice for Least {
    fn add(&mut self, value: &ValueBytes) {
        if self.0.as_ref().is_none_or(|least| value[..] < least[..]) {
            self.0 = Some(value.clone());
        }
    }

    fn chosen(&self) -> Option<&ValueBytes> {
        self.0.as_ref()
    }
}

/// The least value of a sliding frame. A value is dropped as soon as a newer one is less.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SlidingLeast(VecDeque<ValueBytes>);

impl Choice for SlidingLeast {
    fn add(&mut self, value: &ValueBytes) {
        while self.0.pop_back_if(|older| value[..] < older[..]).is_some() {}
        self.0.push_back(value.clone());
    }

    fn remove(&mut self, value: &ValueBytes) {
        self.0.pop_front_if(|least| least == value);
    }

    fn chosen(&self) -> Option<&ValueBytes> {
        self.0.front()
    }

    fn heap_bytes(&self) -> usize {
        ValueBytes::container_bytes(self.0.capacity(), self.0.iter())
    }
}

/// The least value, if any value may be retracted. It counts the copies of each.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct AnyLeast(BTreeMap<ValueBytes, u64>);

impl Choice for AnyLeast {
    fn add(&mut self, value: &ValueBytes) {
        *self.0.entry(value.clone()).or_default() += 1;
    }

    fn remove(&mut self, value: &ValueBytes) {
        match self.0.get_mut(value) {
            Some(copies @ 2..) => *copies -= 1,
            _ => drop(self.0.remove(value)),
        }
    }

    fn chosen(&self) -> Option<&ValueBytes> {
        self.0.keys().next()
    }

    fn heap_bytes(&self) -> usize {
        ValueBytes::container_bytes(2 * self.0.len(), self.0.keys())
    }
}

/// The first value, if nothing is retracted.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct First(Option<ValueBytes>);

impl Choice for First {
    fn add(&mut self, value: &ValueBytes) {
        self.0.get_or_insert_with(|| value.clone());
    }

    fn chosen(&self) -> Option<&ValueBytes> {
        self.0.as_ref()
    }
}

/// The last value of a frame. That is also the last to leave, so a count of the others suffices.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Last {
    value: ValueBytes,
    count: u64,
}

impl Choice for Last {
    fn add(&mut self, value: &ValueBytes) {
        (self.value, self.count) = (value.clone(), self.count + 1);
    }

    fn remove(&mut self, _: &ValueBytes) {
        self.count -= 1;
    }

    fn chosen(&self) -> Option<&ValueBytes> {
        (self.count > 0).then_some(&self.value)
    }
}

/// The first or the last value, if any value may be retracted.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct InOrder<const IS_LAST: bool>(ArrivalQueue);

impl<const IS_LAST: bool> Choice for InOrder<IS_LAST> {
    fn add(&mut self, value: &ValueBytes) {
        self.0.push(value.clone());
    }

    fn remove(&mut self, value: &ValueBytes) {
        self.0.remove(value);
    }

    fn chosen(&self) -> Option<&ValueBytes> {
        if IS_LAST { self.0.iter().next_back() } else { self.0.iter().next() }
    }

    fn heap_bytes(&self) -> usize {
        ValueBytes::container_bytes(self.0.capacity(), self.0.iter())
    }
}
