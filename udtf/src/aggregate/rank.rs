//! ROW_NUMBER, RANK and DENSE_RANK of rows that come in time order.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use datafusion::common::{Result, internal_err};
use serde::{Deserialize, Serialize};

use super::function::AggregateFunction;
use crate::time::to_millis;

/// A ranking function. Its one argument is the row's time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

impl Ranking {
    /// The ranking function with this DataFusion name.
    pub(crate) fn named(function: &str) -> Option<Self> {
        match function {
            "row_number" => Some(Self::RowNumber),
            "rank" => Some(Self::Rank),
            "dense_rank" => Some(Self::DenseRank),
            _ => None,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RankState {
    rows: u64,
    rank: u64,
    time_ms: Option<i64>,
}

impl AggregateFunction for Ranking {
    type Value = i64;
    type State = RankState;
    type Output = u64;

    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<i64>>> {
        Ok(to_millis(&arguments[0])?.iter().copied().map(Some).collect())
    }

    fn add(&self, standing: &mut RankState, time_ms: &i64) -> Result<()> {
        standing.rows += 1;
        let is_tie = standing.time_ms.replace(*time_ms) == Some(*time_ms);
        standing.rank = match self {
            Self::Rank | Self::DenseRank if is_tie => standing.rank,
            Self::RowNumber | Self::Rank => standing.rows,
            Self::DenseRank => standing.rank + 1,
        };
        Ok(())
    }

    fn retract(&self, _: &mut RankState, _: &i64) -> Result<()> {
        internal_err!("a rank has no frame for rows to leave")
    }

    fn output(&self, standing: &mut RankState) -> Result<u64> {
        Ok(standing.rank)
    }

    fn column(&self, ranks: Vec<u64>) -> Result<ArrayRef> {
        Ok(Arc::new(UInt64Array::from(ranks)))
    }
}
