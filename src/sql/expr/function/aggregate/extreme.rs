//! MIN and MAX of FLOAT and DOUBLE.
//!
//! NaN is the result only for a group that has no other value, and -0.0 is less than 0.0. So the
//! order of the rows makes no difference. DataFusion's own functions forget the values before a
//! NaN, and never give an infinity that a group has alone.
//!
//! The names and the state are those of DataFusion's functions, which checkpoints may hold.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF,
    Signature, Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct FloatExtreme {
    is_max: bool,
    signature: Signature,
}

impl FloatExtreme {
    pub(super) fn function(is_max: bool) -> Arc<AggregateUDF> {
        let types = vec![DataType::Float32, DataType::Float64];
        let signature = Signature::uniform(1, types, Volatility::Immutable);
        Arc::new(Self { is_max, signature }.into())
    }
}

impl AggregateUDFImpl for FloatExtreme {
    fn name(&self) -> &str {
        if self.is_max { "max" } else { "min" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match args.return_type() {
            DataType::Float32 => Box::new(Extremes::<Float32Type>::new(self.is_max)),
            _ => Box::new(Extremes::<Float64Type>::new(self.is_max)),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match args.return_type() {
            DataType::Float32 => Box::new(Extremes::<Float32Type>::new(self.is_max)),
            _ => Box::new(Extremes::<Float64Type>::new(self.is_max)),
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

/// FLOAT or DOUBLE.
trait Float: ArrowPrimitiveType<Native: Into<f64>> + std::fmt::Debug + Send + Sync {
    fn narrow(value: f64) -> Self::Native;
}

impl Float for Float32Type {
    fn narrow(value: f64) -> f32 {
        value as f32
    }
}

impl Float for Float64Type {
    fn narrow(value: f64) -> f64 {
        value
    }
}

/// The sort key of a group with no value, and that of NaN. Both are below those of all numbers.
const NULL_KEY: i64 = i64::MIN;
const NAN_KEY: i64 = i64::MIN + 1;

/// Turns the bits of a double into an integer that sorts as the double does, and back.
#[inline]
fn reorder(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

/// Keeps the greatest sort key of each group, so a row costs one comparison of integers.
#[derive(Debug)]
struct Extremes<T> {
    /// All ones for MIN, which reverses the order of the keys.
    inversion: i64,
    keys: Vec<i64>,
    float: PhantomData<T>,
}

impl<T: Float> Extremes<T> {
    fn new(is_max: bool) -> Self {
        Self { inversion: if is_max { 0 } else { -1 }, keys: Vec::new(), float: PhantomData }
    }

    #[inline]
    fn key(value: T::Native, inversion: i64) -> i64 {
        let value: f64 = value.into();
        if value.is_nan() { NAN_KEY } else { reorder(value.to_bits() as i64) ^ inversion }
    }

    fn results(&self, keys: &[i64]) -> ArrayRef {
        let values = keys.iter().map(|key| match *key {
            NULL_KEY | NAN_KEY => T::narrow(f64::NAN),
            key => T::narrow(f64::from_bits(reorder(key ^ self.inversion) as u64)),
        });
        let valid = BooleanBuffer::collect_bool(keys.len(), |group| keys[group] != NULL_KEY);
        let nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
        Arc::new(PrimitiveArray::<T>::new(values.collect(), nulls))
    }
}

impl<T: Float> GroupsAccumulator for Extremes<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        keep: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.keys.resize(total_groups, NULL_KEY);
        let values = values[0].as_primitive::<T>();
        let (keys, inversion) = (self.keys.as_mut_slice(), self.inversion);
        let mut add = |group: usize, value| {
            keys[group] = keys[group].max(Self::key(value, inversion));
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
        keep: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        GroupsAccumulator::update_batch(self, state, groups, keep, total_groups)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![GroupsAccumulator::evaluate(self, emit_to)?])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let keys = emit_to.take_needed(&mut self.keys);
        Ok(self.results(&keys))
    }

    fn size(&self) -> usize {
        self.keys.capacity() * size_of::<i64>()
    }
}

/// One group, for an aggregate with no GROUP BY.
impl<T: Float> Accumulator for Extremes<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<T>().iter().flatten();
        let keys = values.map(|value| Self::key(value, self.inversion));
        self.keys = Vec::from_iter(keys.max().max(self.keys.first().copied()));
        Ok(())
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, state)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![Accumulator::evaluate(self)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let key = self.keys.first().copied().unwrap_or(NULL_KEY);
        ScalarValue::try_from_array(&self.results(&[key]), 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + GroupsAccumulator::size(self)
    }
}
