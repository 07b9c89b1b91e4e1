//! The functions of an OVER, and what follows from their frames.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_plan::PhysicalExpr;

use super::frame::Frame;
use crate::aggregate::{
    Arguments, Call, Ranking, RetractableAccumulator, Retraction, evaluate, first_accumulator,
    last_accumulator, rank_accumulator, retractable_accumulator,
};
use crate::metrics::Monitor;
use crate::stream::TimeColumn;

pub(crate) enum OverFunction {
    Aggregate(Call),
    Rank {
        ranking: Ranking,
        time: Arc<dyn PhysicalExpr>,
    },
    /// The first or the last value of the frame, or `otherwise`. LAG and LEAD are of this kind.
    Edge {
        value: Arc<dyn PhysicalExpr>,
        is_first: bool,
        skips_nulls: bool,
        otherwise: ScalarValue,
    },
}

impl OverFunction {
    pub(super) fn accumulator(
        &self,
        retraction: Retraction,
    ) -> Result<Box<dyn RetractableAccumulator>> {
        match self {
            Self::Aggregate(call) => retractable_accumulator(call, retraction),
            Self::Rank { ranking, .. } => Ok(rank_accumulator(*ranking)),
            Self::Edge { is_first: true, skips_nulls, otherwise, .. } => {
                first_accumulator(&otherwise.data_type(), *skips_nulls, retraction)
            }
            Self::Edge { skips_nulls, otherwise, .. } => last_accumulator(otherwise, *skips_nulls),
        }
    }

    pub(super) fn arguments(&self, rows: &RecordBatch) -> Result<Arguments> {
        match self {
            Self::Aggregate(call) => call.arguments(rows),
            Self::Edge { value, .. } | Self::Rank { time: value, .. } => {
                Ok(Arguments { values: evaluate(std::slice::from_ref(value), rows)?, keep: None })
            }
        }
    }
}

/// The plan of an OVER. Its results have the input's query columns, one column for each function,
/// and maybe an [`ArrivalColumn`](crate::stream::ArrivalColumn).
pub(crate) struct Over {
    pub(crate) time: TimeColumn,
    pub(crate) query_columns: usize,
    /// The query columns that nothing reads any more. In the results they have the type `Null`.
    pub(crate) unread: Vec<usize>,
    pub(crate) functions: Vec<(OverFunction, Frame)>,
    /// Whether the rows are ordered by processing time, in which no row is late.
    pub(crate) is_processing_time: bool,
    /// Whether another operator takes event time from the results.
    pub(crate) passes_time: bool,
    /// Whether the results must come in a defined order, and so need their ranks.
    pub(crate) is_ranked: bool,
    pub(crate) ttl_ms: Option<i64>,
    pub(crate) monitor: Monitor,
}

impl Over {
    pub(super) fn frames(&self) -> impl Iterator<Item = Frame> {
        self.functions.iter().map(|(_, frame)| *frame)
    }

    /// Flink's rule for bounded frames: a row is late only if its key has emitted its time.
    pub(super) fn accepts_rows_behind_watermark(&self) -> bool {
        self.frames().all(Frame::trails)
    }

    /// Whether the results have an [`ArrivalColumn`](crate::stream::ArrivalColumn).
    pub(crate) fn gives_arrivals(&self) -> bool {
        self.passes_time && self.accepts_rows_behind_watermark() && self.time.arrivals.is_some()
    }

    /// How long after its newest row a key is forgotten: 1.5 times the longest reach, if all the
    /// frames are bounded in time.
    pub(super) fn retention_ms(&self) -> Option<i64> {
        self.frames().try_fold(0, |longest, frame| Some(longest.max(frame.reach_ms()? * 3 / 2)))
    }
}
