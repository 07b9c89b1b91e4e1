//! Functions whose result is one of their values: MIN, MAX, FIRST_VALUE, LAST_VALUE, LAG and LEAD.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::{Result, ScalarValue};
use serde::{Deserialize, Serialize};

use super::arrivals::Arrivals;
use super::values::{Bytes, Codec};
use super::{Fold, Saved};

/// What one slot keeps in order to choose.
pub(super) trait Choice: Saved + Default + Send + 'static {
    fn add(&mut self, value: &Bytes);

    fn remove(&mut self, _: &Bytes) {}

    fn chosen(&self) -> Option<&Bytes>;

    /// How many values it keeps outside itself.
    fn kept(&self) -> usize {
        0
    }
}

pub(super) struct Pick<C> {
    codec: Codec,
    skips_nulls: bool,
    /// The result where there is nothing to choose from.
    otherwise: Bytes,
    /// For MIN and MAX, the NaN that sorts after every number, and so is chosen only by itself.
    last_nan: Option<f32>,
    choice: PhantomData<C>,
}

impl<C> Pick<C> {
    pub(super) fn new(otherwise: &ScalarValue, skips_nulls: bool) -> Result<Self> {
        Self::with(Codec::new(&[otherwise.data_type()], false)?, otherwise, skips_nulls)
    }

    /// For a choice of the least. In a descending encoding, that is the greatest.
    pub(super) fn extreme(of: &DataType, is_max: bool) -> Result<Self> {
        let codec = Codec::new(std::slice::from_ref(of), is_max)?;
        let last_nan = Some(f32::NAN.copysign(if is_max { -1.0 } else { 1.0 }));
        Ok(Self { last_nan, ..Self::with(codec, &ScalarValue::try_new_null(of)?, true)? })
    }

    fn with(codec: Codec, otherwise: &ScalarValue, skips_nulls: bool) -> Result<Self> {
        let otherwise = codec.encode(&[otherwise.to_array()?])?.swap_remove(0);
        Ok(Self { codec, skips_nulls, otherwise, last_nan: None, choice: PhantomData })
    }
}

impl<C: Choice> Fold for Pick<C> {
    type Value = Bytes;
    type State = C;
    type Output = Bytes;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<Bytes>>> {
        let nulls = arguments[0].logical_nulls().filter(|_| self.skips_nulls);
        let is_kept = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let values = self
            .codec
            .encode(&[replace_nans(&arguments[0], self.last_nan)])?
            .into_iter()
            .enumerate();
        Ok(values.map(|(row, value)| is_kept(row).then_some(value)).collect())
    }

    fn add(&self, choice: &mut C, value: &Bytes) -> Result<()> {
        choice.add(value);
        Ok(())
    }

    fn remove(&self, choice: &mut C, value: &Bytes) -> Result<()> {
        choice.remove(value);
        Ok(())
    }

    fn output(&self, choice: &mut C) -> Result<Bytes> {
        Ok(choice.chosen().unwrap_or(&self.otherwise).clone())
    }

    fn column(&self, outputs: Vec<Bytes>) -> Result<ArrayRef> {
        Ok(replace_nans(&self.codec.decode(&outputs)?[0], self.last_nan.map(f32::abs)))
    }

    fn heap_bytes(choice: &C) -> usize {
        choice.kept() * size_of::<Bytes>()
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

/// The least, where nothing is removed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Least(Option<Bytes>);

impl Choice for Least {
    fn add(&mut self, value: &Bytes) {
        if self.0.as_ref().is_none_or(|least| value[..] < least[..]) {
            self.0 = Some(value.clone());
        }
    }

    fn chosen(&self) -> Option<&Bytes> {
        self.0.as_ref()
    }
}

/// The least of a frame. A value is dropped as soon as a newer one is less.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SlidingLeast(VecDeque<Bytes>);

impl Choice for SlidingLeast {
    fn add(&mut self, value: &Bytes) {
        while self.0.pop_back_if(|older| value[..] < older[..]).is_some() {}
        self.0.push_back(value.clone());
    }

    fn remove(&mut self, value: &Bytes) {
        self.0.pop_front_if(|least| least == value);
    }

    fn chosen(&self) -> Option<&Bytes> {
        self.0.front()
    }

    fn kept(&self) -> usize {
        self.0.capacity()
    }
}

/// The least, where any value may be removed. It counts the copies of each.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct AnyLeast(BTreeMap<Bytes, u64>);

impl Choice for AnyLeast {
    fn add(&mut self, value: &Bytes) {
        *self.0.entry(value.clone()).or_default() += 1;
    }

    fn remove(&mut self, value: &Bytes) {
        match self.0.get_mut(value) {
            Some(copies @ 2..) => *copies -= 1,
            _ => drop(self.0.remove(value)),
        }
    }

    fn chosen(&self) -> Option<&Bytes> {
        self.0.keys().next()
    }

    fn kept(&self) -> usize {
        2 * self.0.len()
    }
}

/// The first, where nothing is removed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct First(Option<Bytes>);

impl Choice for First {
    fn add(&mut self, value: &Bytes) {
        self.0.get_or_insert_with(|| value.clone());
    }

    fn chosen(&self) -> Option<&Bytes> {
        self.0.as_ref()
    }
}

/// The last of a frame, which is also the last to leave it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Last {
    value: Bytes,
    count: u64,
}

impl Choice for Last {
    fn add(&mut self, value: &Bytes) {
        (self.value, self.count) = (value.clone(), self.count + 1);
    }

    fn remove(&mut self, _: &Bytes) {
        self.count -= 1;
    }

    fn chosen(&self) -> Option<&Bytes> {
        (self.count > 0).then_some(&self.value)
    }
}

/// The first or the last, where any value may be removed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct InOrder<const IS_LAST: bool>(Arrivals);

impl<const IS_LAST: bool> Choice for InOrder<IS_LAST> {
    fn add(&mut self, value: &Bytes) {
        self.0.push(value.clone());
    }

    fn remove(&mut self, value: &Bytes) {
        self.0.remove(value);
    }

    fn chosen(&self) -> Option<&Bytes> {
        if IS_LAST { self.0.iter().next_back() } else { self.0.iter().next() }
    }

    fn kept(&self) -> usize {
        self.0.capacity()
    }
}
