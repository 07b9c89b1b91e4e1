//! Detecting that a bounded job has read input that is not in time order.
//!
//! A watermark makes most rows of such input late, and the results are then those of a small part
//! of it. Nobody wants them, so the job fails before it commits.

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};
use windrow_udtf::Progress;

use crate::error::{Error, Result};

/// The setting that lets such a job succeed.
pub(crate) const ALLOW_UNSORTED_INPUT: &str = "windrow.allow-unsorted-input";

/// Up to so many late rows prove nothing, whatever their share.
const MAX_LATE_ROWS: u64 = 1000;

/// The rows that a job has read, and those of them that were late.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct LateShare {
    rows_read: u64,
    rows_late: u64,
}

impl LateShare {
    /// These counts plus those of one more `run`.
    pub(super) fn and(self, run: Progress) -> Self {
        Self {
            rows_read: self.rows_read + run.rows_read,
            rows_late: self.rows_late + run.rows_late,
        }
    }

    /// Fails if more than a third of the rows, and more than [`MAX_LATE_ROWS`], were late.
    pub(super) fn check(self) -> Result<()> {
        if self.rows_late <= MAX_LATE_ROWS || self.rows_late <= self.rows_read / 3 {
            return Ok(());
        }
        let (late, read) = (HumanCount(self.rows_late), HumanCount(self.rows_read));
        Err(Error::data(format!(
            "the input is not in time order, and wants batch mode: {late} of its {read} rows were \
             late, and are in no result"
        ))
        .with_help("to count every row, SET 'execution.runtime-mode' = 'batch'")
        .with_help(format!(
            "to drop the late rows all the same, SET '{ALLOW_UNSORTED_INPUT}' = 'true'"
        )))
    }
}
