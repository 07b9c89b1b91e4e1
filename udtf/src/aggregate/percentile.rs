//! Percentiles with retractions, in logarithmic time for each row.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

use super::call::Call;
use super::function::AggregateFunction;
use super::order_tree::OrderTree;
use super::sample::{interpolate, summaries};
use super::values::{ValueBytes, ValueCodec};

/// Its results are the summaries that a [`Sample`](crate::aggregate::Sample) reads.
pub(super) struct Percentiles {
    fractions: Vec<f64>,
    codec: ValueCodec,
    result: DataType,
}

impl Percentiles {
    pub(super) fn new(call: &Call, fractions: Vec<f64>) -> Result<Self> {
        let result = call.function.field().data_type().clone();
        Ok(Self { fractions, codec: ValueCodec::new(&call.argument_types, false)?, result })
    }
}

/// It is saved as its values, each with its frequency.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<(f64, i128)>")]
pub(super) struct PercentileState(OrderTree);

impl Serialize for PercentileState {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.values().serialize(to)
    }
}

impl From<Vec<(f64, i128)>> for PercentileState {
    fn from(values: Vec<(f64, i128)>) -> Self {
        let mut tree = OrderTree::default();
        values.into_iter().for_each(|(value, frequency)| tree.add(value, frequency));
        Self(tree)
    }
}

/// Decodes a row's value and frequency. `None` if either is NULL or the frequency is not positive.
///
/// Arrow decodes only whole columns. In its row format, a ROW and each number begin with 1 unless
/// they are NULL. A number is big-endian with its sign bit inverted, and a negative double has its
/// other bits inverted too.
pub(crate) fn decode_weighted(row: &[u8]) -> Option<(f64, i128)> {
    let number = |bytes: &[u8]| match bytes {
        [1, bits @ ..] => Some(i64::from_be_bytes(bits.try_into().ok()?) ^ i64::MIN),
        _ => None,
    };
    let (bits, frequency) = match row {
        [1, pair @ ..] if pair.len() == 18 => (number(&pair[..9])?, number(&pair[9..])?),
        _ => (number(row)?, 1),
    };
    let value = f64::from_bits((bits ^ ((bits >> 63) & i64::MAX)) as u64);
    (frequency > 0).then_some((value, frequency.into()))
}

impl AggregateFunction for Percentiles {
    type Value = ValueBytes;
    type State = PercentileState;
    type Output = SmallVec<[f64; 2]>;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<ValueBytes>>> {
        Ok(self.codec.encode(arguments)?.into_iter().map(Some).collect())
    }

    fn add(&self, PercentileState(tree): &mut PercentileState, row: &ValueBytes) -> Result<()> {
        if let Some((value, frequency)) = decode_weighted(row) {
            tree.add(value, frequency);
        }
        Ok(())
    }

    fn retract(&self, PercentileState(tree): &mut PercentileState, row: &ValueBytes) -> Result<()> {
        if let Some((value, frequency)) = decode_weighted(row) {
            tree.remove(value, frequency);
        }
        Ok(())
    }

    fn output(&self, PercentileState(tree): &mut PercentileState) -> Result<Self::Output> {
        if tree.count() == 0 {
            return Ok(SmallVec::new());
        }
        let percentile = |at: &f64| interpolate(tree.count(), *at, |rank| tree.at(rank));
        Ok(self.fractions.iter().map(percentile).collect())
    }

    fn column(&self, outputs: Vec<Self::Output>) -> Result<ArrayRef> {
        summaries(&self.result, &self.fractions, &outputs)
    }

    fn heap_bytes(PercentileState(tree): &PercentileState) -> usize {
        tree.heap_bytes()
    }
}
