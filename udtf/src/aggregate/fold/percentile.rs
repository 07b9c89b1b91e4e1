//! Percentiles, in logarithmic time for a row.
//!
//! The first release computed them with [`General`](super::general::General), so the values of a
//! frame are in its encoding, and its states are still read.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result};
use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::ByteBuf;
use smallvec::SmallVec;

use super::Fold;
use super::order_tree::OrderTree;
use super::values::{Bytes, Codec};
use crate::aggregate::Call;
use crate::aggregate::sample::{interpolate, summaries, weighted};
use crate::state::unpack_columns;

/// Its results are the summaries that a [`Sample`](crate::aggregate::Sample) reads.
pub(super) struct Percentiles {
    fractions: Vec<f64>,
    codec: Codec,
    result: DataType,
}

impl Percentiles {
    pub(super) fn new(call: &Call, fractions: Vec<f64>) -> Result<Self> {
        let result = call.function.field().data_type().clone();
        Ok(Self { fractions, codec: Codec::new(&call.argument_types, false)?, result })
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "SavedState")]
pub(super) struct State(OrderTree);

/// The first two variants are how postcard encodes a state of `General`, which begins with an
/// `Option`.
#[derive(Serialize, Deserialize)]
enum SavedState {
    Rows(Vec<Bytes>),
    /// A packed column with one array of values, and the rows that came after those.
    Gathered(ByteBuf, Vec<Bytes>),
    Counted(Vec<(f64, i128)>),
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        SavedState::Counted(self.0.values()).serialize(to)
    }
}

impl TryFrom<SavedState> for State {
    type Error = DataFusionError;

    fn try_from(saved: SavedState) -> Result<Self> {
        let (mut values, rows) = match saved {
            SavedState::Counted(values) => (values, Vec::new()),
            SavedState::Rows(rows) => (Vec::new(), rows),
            SavedState::Gathered(packed, rows) => {
                let mut values = Vec::new();
                for column in unpack_columns(&packed)? {
                    let arrays = column.as_list_opt::<i32>().into_iter().flat_map(|it| it.iter());
                    arrays.flatten().for_each(|it| values.extend(weighted(&it, 0..it.len())));
                }
                (values, rows)
            }
        };
        values.extend(rows.iter().filter_map(|row| decode(row)));
        let mut tree = OrderTree::default();
        values.into_iter().for_each(|(value, frequency)| tree.add(value, frequency));
        Ok(Self(tree))
    }
}

/// The value and the frequency of a row that counts.
///
/// Arrow decodes only whole columns. In its row format, a ROW and each number begin with 1 unless
/// they are NULL. A number is big-endian with its sign bit inverted, and a negative double has its
/// other bits inverted too.
fn decode(row: &[u8]) -> Option<(f64, i128)> {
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

impl Fold for Percentiles {
    type Value = Bytes;
    type State = State;
    type Output = SmallVec<[f64; 2]>;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<Bytes>>> {
        Ok(self.codec.encode(arguments)?.into_iter().map(Some).collect())
    }

    fn add(&self, State(tree): &mut State, row: &Bytes) -> Result<()> {
        if let Some((value, frequency)) = decode(row) {
            tree.add(value, frequency);
        }
        Ok(())
    }

    fn remove(&self, State(tree): &mut State, row: &Bytes) -> Result<()> {
        if let Some((value, frequency)) = decode(row) {
            tree.remove(value, frequency);
        }
        Ok(())
    }

    fn output(&self, State(tree): &mut State) -> Result<Self::Output> {
        if tree.count() == 0 {
            return Ok(SmallVec::new());
        }
        let percentile = |at: &f64| interpolate(tree.count(), *at, |rank| tree.at(rank));
        Ok(self.fractions.iter().map(percentile).collect())
    }

    fn column(&self, outputs: Vec<Self::Output>) -> Result<ArrayRef> {
        summaries(&self.result, &self.fractions, &outputs)
    }

    fn heap_bytes(State(tree): &State) -> usize {
        tree.heap_bytes()
    }
}
