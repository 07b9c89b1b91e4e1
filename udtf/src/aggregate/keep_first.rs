//! `keep_first(row, upsert key)`: the first of a group's rows that has not been deleted.
//!
//! An update retracts a row and then adds its replacement. FIRST_VALUE would put that replacement
//! behind all the other rows. Here it keeps its place, since it has the same upsert key.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};

use super::arrivals::ArrivalQueue;
use super::function::AggregateFunction;
use super::values::{ValueBytes, ValueCodec};

pub(super) const KEEP_FIRST: &str = "keep_first";

/// The aggregate `keep_first(row, upsert key)`, for a GROUP BY over a changelog. It is FIRST_VALUE,
/// except that a row stays the first when it is updated.
pub fn keep_first_udaf() -> Arc<AggregateUDF> {
    Arc::new(KeepFirstUdaf(Signature::any(2, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct KeepFirstUdaf(Signature);

impl AggregateUDFImpl for KeepFirstUdaf {
    fn name(&self) -> &str {
        KEEP_FIRST
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{KEEP_FIRST} runs only in a GROUP BY that gives a changelog")
    }
}

pub(super) struct KeepFirst {
    rows: ValueCodec,
    keys: ValueCodec,
    null: ValueBytes,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Candidates {
    /// The first row, if an update has put it ahead of `others`.
    updated: Option<ValueBytes>,
    others: ArrivalQueue,
    /// The upsert key of the first row, if the last change has retracted that row.
    retracted_key: Option<ValueBytes>,
}

impl Candidates {
    fn first(&self) -> Option<&ValueBytes> {
        self.updated.as_ref().or_else(|| self.others.iter().next())
    }
}

impl KeepFirst {
    pub(super) fn new(types: &[DataType]) -> Result<Self> {
        let rows = ValueCodec::new(&types[..1], false)?;
        let null =
            rows.encode(&[ScalarValue::try_new_null(&types[0])?.to_array()?])?.swap_remove(0);
        Ok(Self { rows, keys: ValueCodec::new(&types[1..], false)?, null })
    }
}

impl AggregateFunction for KeepFirst {
    type Value = (ValueBytes, ValueBytes);
    type State = Candidates;
    type Output = ValueBytes;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<Self::Value>>> {
        let (rows, keys) = (self.rows.encode(&arguments[..1])?, self.keys.encode(&arguments[1..])?);
        Ok(rows.into_iter().zip(keys).map(Some).collect())
    }

    fn add(&self, state: &mut Candidates, (row, _): &Self::Value) -> Result<()> {
        state.retracted_key = None;
        state.others.push(row.clone());
        Ok(())
    }

    fn replace(&self, state: &mut Candidates, (row, key): &Self::Value) -> Result<()> {
        match state.retracted_key.take().as_ref() == Some(key) {
            true => state.updated = Some(row.clone()),
            false => state.others.push(row.clone()),
        }
        Ok(())
    }

    fn retract(&self, state: &mut Candidates, (row, key): &Self::Value) -> Result<()> {
        state.retracted_key = (state.first() == Some(row)).then(|| key.clone());
        if state.updated.take_if(|first| first == row).is_none() {
            state.others.remove(row);
        }
        Ok(())
    }

    fn output(&self, state: &mut Candidates) -> Result<ValueBytes> {
        Ok(state.first().unwrap_or(&self.null).clone())
    }

    fn column(&self, outputs: Vec<ValueBytes>) -> Result<ArrayRef> {
        Ok(self.rows.decode(&outputs)?.swap_remove(0))
    }

    fn heap_bytes(Candidates { updated, others, retracted_key }: &Candidates) -> usize {
        let all = others.iter().chain(updated).chain(retracted_key);
        ValueBytes::container_bytes(others.capacity(), all)
    }

    fn value_heap_bytes((row, key): &Self::Value) -> usize {
        row.heap_bytes() + key.heap_bytes()
    }
}
