//! The two times of a step: its processing time, and the time that timers and TTL count in.
//!
//! Processing time is the time of day, except that it stands still while a clock that was set back
//! catches up. Timer time begins at the time of day, and from then on follows the monotonic clock,
//! so setting the clock neither holds a timer back nor expires state. A monotonic clock ends with
//! its process, so the time between two runs is measured by the time of day.

use std::sync::Arc;

use datafusion::common::Result;

use crate::state::{StateDelta, unpack};
use crate::time::{Clock, Interval};

/// A clock that is set back by less than this is not worth a warning.
const NOTABLE_SETBACK_MS: i64 = 5_000;

/// The two times of a step. Both are in milliseconds since 1970, and neither goes back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StepTime {
    pub(crate) processing_ms: i64,
    pub(crate) timer_ms: i64,
}

pub(crate) struct StepClock {
    clock: Arc<dyn Clock>,
    /// The time of the last step.
    pub(crate) time: StepTime,
    /// Timer time less [`Clock::monotonic_ms`].
    offset_ms: i64,
    /// Whether processing time was standing still at the last step.
    is_set_back: bool,
}

impl StepClock {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        let now_ms = clock.now_ms();
        let time = StepTime { processing_ms: now_ms, timer_ms: now_ms };
        Self { offset_ms: now_ms - clock.monotonic_ms(), clock, time, is_set_back: false }
    }

    pub(crate) fn monotonic_ms(&self) -> i64 {
        self.clock.monotonic_ms()
    }

    /// The time of day at which [`Self::monotonic_ms`] was `past_ms`.
    pub(crate) fn time_of_day_at(&self, past_ms: i64) -> i64 {
        self.clock.now_ms() - (self.monotonic_ms() - past_ms)
    }

    /// The [`Self::monotonic_ms`] of the last step.
    pub(crate) fn last_step_ms(&self) -> i64 {
        self.time.timer_ms - self.offset_ms
    }

    /// Takes the time of a new step.
    pub(crate) fn advance(&mut self) -> StepTime {
        let now_ms = self.clock.now_ms();
        let setback_ms = self.time.processing_ms - now_ms;
        if setback_ms >= NOTABLE_SETBACK_MS && !self.is_set_back {
            tracing::warn!(
                "the clock has been set back by {}; windows in processing time, if the job has \
                 any, wait until it has caught up",
                Interval(setback_ms / 1000 * 1000)
            );
        }
        self.is_set_back = setback_ms >= if self.is_set_back { 0 } else { NOTABLE_SETBACK_MS };
        self.time = StepTime {
            processing_ms: self.time.processing_ms.max(now_ms),
            timer_ms: self.time.timer_ms.max(self.monotonic_ms() + self.offset_ms),
        };
        self.time
    }

    /// Adds a summary to `delta`: timer time, and the time of day that goes with it.
    pub(crate) fn save(&self, delta: &mut StateDelta) -> Result<()> {
        let timer_ms = self.time.timer_ms.max(self.monotonic_ms() + self.offset_ms);
        delta.summarize(&(timer_ms, self.clock.now_ms()))
    }

    /// Goes on from the `summary` that [`Self::save`] added to a checkpoint.
    pub(crate) fn restore(&mut self, processing_ms: i64, summary: &[u8]) -> Result<()> {
        let (timer_ms, saved_at_ms): (i64, i64) = unpack(summary)?;
        let now_ms = self.clock.now_ms();
        let timer_ms = timer_ms + (now_ms - saved_at_ms).max(0);
        self.time = StepTime { processing_ms: processing_ms.max(now_ms), timer_ms };
        self.offset_ms = timer_ms - self.monotonic_ms();
        Ok(())
    }
}
