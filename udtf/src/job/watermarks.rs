//! What a query promises about the rows that it has yet to give.

use crate::planner::{ColumnLag, Lag, LagInputs, Lags};
use crate::state::WatermarkHold;
use crate::step::Pipeline;
use crate::time::{Watermark, Zone};

/// The watermarks of a query's result. A row that is still to come is after each of them, unless it
/// is made of a row that was behind the watermark of its own table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Watermarks {
    /// The watermark of the result's time attribute, whether or not that is one of its columns.
    pub overall: Watermark,
    /// The watermark of each column that is known to follow event time.
    pub columns: Vec<Option<Watermark>>,
    /// The watermark of the input rows, for a time column that `columns` has none for. `None` if
    /// the tables have no watermark.
    pub source: Option<SourceWatermark>,
    /// Whether the query has given all its rows. Its watermarks then stand at the latest event time
    /// that it has read.
    pub is_final: bool,
}

/// A watermark for the event times of all the input rows that later results will be made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SourceWatermark {
    /// For a TIMESTAMP_LTZ.
    pub instant: Watermark,
    /// For a TIMESTAMP, in the session's zone.
    pub wall: Watermark,
}

impl Watermarks {
    /// The watermarks of a query that runs in `pipeline`, and whose last operator is at
    /// `watermark`.
    pub(super) fn running(
        lags: &Lags,
        zone: Zone,
        pipeline: &Pipeline,
        watermark: Watermark,
    ) -> Self {
        let rows = pipeline.hold_watermark(WatermarkHold::Rows);
        let session_start = pipeline.hold_watermark(WatermarkHold::Sessions);
        let beneath_clock = pipeline.watermark_beneath_clock().min(rows);
        Self::new(lags, watermark.min(rows), &LagInputs { zone, session_start, beneath_clock })
    }

    /// The watermarks of a query that has ended, and whose latest event time was `latest`.
    pub(super) fn ended(lags: &Lags, zone: Zone, latest: Watermark) -> Self {
        let inputs = LagInputs { zone, session_start: latest, beneath_clock: latest };
        Self { is_final: true, ..Self::new(lags, latest, &inputs) }
    }

    fn new(lags: &Lags, overall: Watermark, inputs: &LagInputs) -> Self {
        let apply = |lag: &Option<ColumnLag>| lag.as_ref()?.passing.apply(overall, inputs);
        let source = apply(&lags.source).and_then(|instant| {
            Some(SourceWatermark { instant, wall: Lag::ToWall.apply(instant, inputs)? })
        });
        Self { overall, columns: lags.columns.iter().map(apply).collect(), source, is_final: false }
    }
}
