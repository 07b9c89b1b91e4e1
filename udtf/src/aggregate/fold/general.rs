//! Any other aggregate, a user's included, through its DataFusion `Accumulator`.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::arrivals::Arrivals;
use super::values::{Bytes, Codec};
use super::{Fold, Removal};
use crate::aggregate::Call;
use crate::state::{pack_columns, unpack_columns};

pub(super) struct General {
    function: Arc<AggregateFunctionExpr>,
    codec: Codec,
    /// Whether its accumulator can take a row back. If not, all the rest are aggregated again.
    retracts: bool,
    /// Whether the rows are kept once they are aggregated. They are then what a checkpoint holds.
    keeps_rows: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    #[serde(skip)]
    accumulator: Option<Box<dyn Accumulator>>,
    /// The state of the last accumulator, for the next to begin with.
    settled: Option<ByteBuf>,
    rows: Arrivals,
    /// How many of `rows` the accumulator has seen.
    #[serde(skip)]
    seen: usize,
}

impl General {
    pub(super) fn new(call: &Call, removal: Removal) -> Result<Self> {
        let function = Arc::clone(&call.function);
        let subtracts = matches!(function.fun().name(), "sum" | "avg");
        // DataFusion's accumulators may count on the oldest row being the one that leaves.
        let is_in_turn = subtracts || (removal == Removal::Oldest && call.distinct.is_none());
        let retracts = removal != Removal::Never
            && is_in_turn
            && function.create_sliding_accumulator().is_ok();
        let keeps_rows = removal != Removal::Never && !(retracts && subtracts);
        Ok(Self { function, codec: Codec::new(&call.argument_types, false)?, retracts, keeps_rows })
    }

    /// The accumulator, once it has seen all the rows.
    fn caught_up<'a>(&self, state: &'a mut State) -> Result<&'a mut Box<dyn Accumulator>> {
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

impl Fold for General {
    type Value = Bytes;
    type State = State;
    type Output = ScalarValue;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<Bytes>>> {
        Ok(self.codec.encode(arguments)?.into_iter().map(Some).collect())
    }

    fn add(&self, state: &mut State, row: &Bytes) -> Result<()> {
        /// The most rows that wait to be aggregated together.
        const MAX_UNSEEN: usize = 1024;

        state.rows.push(row.clone());
        if state.rows.len() >= MAX_UNSEEN && !self.keeps_rows {
            self.caught_up(state)?;
        }
        Ok(())
    }

    fn remove(&self, state: &mut State, row: &Bytes) -> Result<()> {
        if self.retracts {
            self.caught_up(state)?.retract_batch(&self.codec.decode([row])?)?;
            state.rows.remove(row);
            state.seen = state.rows.len();
        } else if state.rows.remove(row) {
            (state.accumulator, state.seen) = (None, 0);
        }
        Ok(())
    }

    fn output(&self, state: &mut State) -> Result<ScalarValue> {
        self.caught_up(state)?.evaluate()
    }

    fn column(&self, outputs: Vec<ScalarValue>) -> Result<ArrayRef> {
        match outputs.is_empty() {
            true => Ok(new_empty_array(self.function.field().data_type())),
            false => ScalarValue::iter_to_array(outputs),
        }
    }

    /// An accumulator may give up its state by telling it, and so is not used again.
    fn settle(&self, state: &mut State) -> Result<()> {
        if let Some(mut accumulator) = state.accumulator.take_if(|_| !self.keeps_rows) {
            let values = accumulator.state()?;
            let columns = values.iter().map(ScalarValue::to_array).collect::<Result<_>>()?;
            state.settled = Some(pack_columns(columns)?.into());
        }
        Ok(())
    }

    fn heap_bytes(state: &State) -> usize {
        let rows: usize = state.rows.iter().map(|row| size_of::<Bytes>().max(row.len())).sum();
        let settled = state.settled.as_ref().map_or(0, |settled| settled.len());
        rows + settled + state.accumulator.as_ref().map_or(0, |accumulator| accumulator.size())
    }
}
