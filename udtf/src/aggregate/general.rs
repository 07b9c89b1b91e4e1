//! Any other aggregate, a user's included, through its DataFusion `Accumulator`.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::arrivals::ArrivalQueue;
use super::call::Call;
use super::function::{AggregateFunction, Retraction};
use super::values::{ValueBytes, ValueCodec};
use crate::state::{pack_columns, unpack_columns};

pub(super) struct GenericFunction {
    function: Arc<AggregateFunctionExpr>,
    codec: ValueCodec,
    /// Whether its accumulator can retract a row. If not, the remaining rows are aggregated again.
    retracts: bool,
    /// Whether the rows are kept once they are aggregated. They are then what a checkpoint holds.
    keeps_rows: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct GenericState {
    #[serde(skip)]
    accumulator: Option<Box<dyn Accumulator>>,
    /// The serialized state of the previous accumulator, which the next one starts from.
    settled: Option<ByteBuf>,
    rows: ArrivalQueue,
    /// How many of `rows` the accumulator has seen.
    #[serde(skip)]
    seen: usize,
}

impl GenericFunction {
    pub(super) fn new(call: &Call, retraction: Retraction) -> Result<Self> {
        let function = Arc::clone(&call.function);
        let subtracts = matches!(function.fun().name(), "sum" | "avg");
        // DataFusion's accumulators may count on the oldest row being the one that leaves.
        let is_in_turn = subtracts || (retraction == Retraction::Oldest && call.distinct.is_none());
        let retracts = retraction != Retraction::Never
            && is_in_turn
            && function.create_sliding_accumulator().is_ok();
        let keeps_rows = retraction != Retraction::Never && !(retracts && subtracts);
        Ok(Self {
            function,
            codec: ValueCodec::new(&call.argument_types, false)?,
            retracts,
            keeps_rows,
        })
    }

    /// The accumulator, once it has seen all the rows.
    fn caught_up<'a>(&self, state: &'a mut GenericState) -> Result<&'a mut Box<dyn Accumulator>> {
        let accumulator = match state.accumulator.take() {
            Some(accumulator) => accumulator,
            None if self.retracts => self.function.create_sliding_accumulator()?,
            None => self.function.create_accumulator()?,
        };
        let accumulator = state.accumulator.insert(accumulator);
        if let Some(settled) = state.settled.take() {
            accumulator.merge_batch(&unpack_columns(&settled)?)?;
        }
        if state.seen < state.rows.len() {
            let unseen =
                Vec::from_iter(state.rows.iter().rev().take(state.rows.len() - state.seen));
            accumulator.update_batch(&self.codec.decode(unseen.into_iter().rev())?)?;
        }
        if !self.keeps_rows {
            state.rows.clear();
        }
        state.seen = state.rows.len();
        Ok(accumulator)
    }
}

impl AggregateFunction for GenericFunction {
    type Value = ValueBytes;
    type State = GenericState;
    type Output = ScalarValue;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<ValueBytes>>> {
        Ok(self.codec.encode(arguments)?.into_iter().map(Some).collect())
    }

    fn add(&self, state: &mut GenericState, row: &ValueBytes) -> Result<()> {
        /// The most rows that wait to be aggregated together.
        const MAX_UNSEEN: usize = 1024;

        state.rows.push(row.clone());
        if state.rows.len() >= MAX_UNSEEN && !self.keeps_rows {
            self.caught_up(state)?;
        }
        Ok(())
    }

    fn retract(&self, state: &mut GenericState, row: &ValueBytes) -> Result<()> {
        if self.retracts {
            self.caught_up(state)?.retract_batch(&self.codec.decode([row])?)?;
            state.rows.remove(row);
            state.seen = state.rows.len();
        } else if state.rows.remove(row) {
            (state.accumulator, state.seen) = (None, 0);
        }
        Ok(())
    }

    fn output(&self, state: &mut GenericState) -> Result<ScalarValue> {
        self.caught_up(state)?.evaluate()
    }

    fn column(&self, outputs: Vec<ScalarValue>) -> Result<ArrayRef> {
        match outputs.is_empty() {
            true => Ok(new_empty_array(self.function.field().data_type())),
            false => ScalarValue::iter_to_array(outputs),
        }
    }

    /// `Accumulator::state` may consume the state, so the accumulator is dropped afterwards.
    fn prepare_to_save(&self, state: &mut GenericState) -> Result<()> {
        if let Some(mut accumulator) = state.accumulator.take_if(|_| !self.keeps_rows) {
            let values = accumulator.state()?;
            let columns = values.iter().map(ScalarValue::to_array).collect::<Result<_>>()?;
            state.settled = Some(pack_columns(columns)?.into());
        }
        Ok(())
    }

    fn value_heap_bytes(value: &ValueBytes) -> usize {
        value.heap_bytes()
    }

    fn heap_bytes(state: &GenericState) -> usize {
        let rows: usize = state.rows.iter().map(|row| size_of::<ValueBytes>().max(row.len())).sum();
        let settled = state.settled.as_ref().map_or(0, |settled| settled.len());
        rows + settled + state.accumulator.as_ref().map_or(0, |accumulator| accumulator.size())
    }
}
