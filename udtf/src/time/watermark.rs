//! Watermarks, and how operators learn of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::{Array, ArrayRef, TimestampMillisecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::millis::{MAX_TIME_MS, to_millis};

/// A zone's offset changes on a quarter of an hour, and by at most `MAX_CHANGE_QUARTERS` of them.
const QUARTER_MS: i64 = 900_000;
const MAX_CHANGE_QUARTERS: i64 = 8;

/// The claim that no more rows are expected at or before a time, in milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Watermark(pub i64);

impl Watermark {
    /// Before the first row, and throughout a table that declares no watermark.
    pub const START: Self = Self(i64::MIN);
    /// After the last row of a bounded input.
    pub(crate) const END: Self = Self(i64::MAX);

    /// This watermark moved back by `lag_ms`. [`Self::END`] stays as it is.
    pub(crate) fn less(self, lag_ms: i64) -> Self {
        if self == Self::END { self } else { Self(self.0.saturating_sub(lag_ms)) }
    }

    /// Translates this watermark, of a column of type `of`, to a column that `compute` derives from
    /// it. The derived times must rise with the original ones, except where a zone's clocks go
    /// back. `None` if `compute` gives no value.
    pub fn through(
        self,
        of: &DataType,
        compute: impl FnOnce(ArrayRef) -> Option<ArrayRef>,
    ) -> Option<Self> {
        let DataType::Timestamp(_, zone) = of else { return None };
        if self.0.saturating_abs() > MAX_TIME_MS {
            return Some(self);
        }
        let next_ms = self.0 + 1;
        let quarters = (1..=MAX_CHANGE_QUARTERS).map(|n| next_ms.div_euclid(QUARTER_MS) + n);
        let probes_ms = quarters.map(|quarter| quarter * QUARTER_MS).chain([next_ms]);
        let probes = TimestampMillisecondArray::from_iter_values(probes_ms)
            .with_data_type(DataType::Timestamp(TimeUnit::Millisecond, zone.clone()));
        let results = compute(cast(&probes, of).ok()?)?;
        let results_ms = to_millis(&results).ok()?;
        let valid = (0..results.len()).filter(|at| results.is_valid(*at));
        valid.map(|at| Self(results_ms[at]).less(1)).min()
    }
}

/// The watermark of a stream after the rows of the current step. The producer sets it before its
/// batches end, and the consumer reads it after they have.
#[derive(Debug, Clone)]
pub(crate) struct WatermarkCell {
    /// Times, each with a lag. The watermark is the lowest.
    parts: Vec<(Arc<AtomicI64>, i64)>,
}

impl WatermarkCell {
    pub(crate) fn new(watermark: Watermark) -> Self {
        Self { parts: vec![(Arc::new(AtomicI64::new(watermark.0)), 0)] }
    }

    /// A view of the lowest of `cells`.
    pub(crate) fn lowest(cells: impl Iterator<Item = Self>) -> Self {
        Self { parts: cells.flat_map(|cell| cell.parts).collect() }
    }

    pub(crate) fn get(&self) -> Watermark {
        let parts = self.parts.iter();
        let parts = parts.map(|(ms, lag_ms)| Watermark(ms.load(Ordering::Acquire)).less(*lag_ms));
        parts.min().unwrap_or(Watermark::END)
    }

    /// Only for a cell from [`Self::new`], and not for a view of other cells.
    pub(crate) fn set(&self, watermark: Watermark) {
        self.parts[0].0.store(watermark.0, Ordering::Release);
    }

    /// A view that stays `lag_ms` behind this one.
    pub(crate) fn lagging(&self, lag_ms: i64) -> Self {
        let mut view = self.clone();
        view.parts.iter_mut().for_each(|(_, own_ms)| *own_ms = own_ms.saturating_add(lag_ms));
        view
    }
}
