//! The clock behind processing time, and behind every interval of a job.

use std::fmt::Debug;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::millis::duration_millis;
use super::zone::Zone;

/// The time of day, and a monotonic time that measures intervals. A test gives its own clock in
/// [`TimeOptions`](crate::TimeOptions), and so never sleeps.
pub trait Clock: Debug + Send + Sync {
    /// The time of day, in milliseconds since 1970-01-01 UTC. It may be set back or forward.
    fn now_ms(&self) -> i64;

    /// Milliseconds since any moment, which setting the time of day does not change. By default it
    /// is [`Self::now_ms`], which suits a clock that is never set.
    fn monotonic_ms(&self) -> i64 {
        self.now_ms()
    }

    /// Completes once [`Self::monotonic_ms`] has reached `time_ms`.
    fn sleep_until(&self, time_ms: i64) -> BoxFuture<'static, ()>;
}

#[derive(Debug)]
pub(super) struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        chrono::Utc::now().timestamp_millis()
    }

    /// It starts at the time of day, so a clock that wraps this one can keep the default method.
    fn monotonic_ms(&self) -> i64 {
        static START: LazyLock<(i64, Instant)> =
            LazyLock::new(|| (SystemClock.now_ms(), Instant::now()));
        START.0 + duration_millis(START.1.elapsed())
    }

    fn sleep_until(&self, time_ms: i64) -> BoxFuture<'static, ()> {
        let left_ms = move || u64::try_from(time_ms.saturating_sub(Self.monotonic_ms()));
        async move {
            while let Ok(left_ms @ 1..) = left_ms() {
                tokio::time::sleep(Duration::from_millis(left_ms)).await;
            }
        }
        .boxed()
    }
}

/// How a table's event times relate to the clock.
#[derive(Debug, Clone)]
pub(crate) struct TableClock {
    pub(crate) clock: Arc<dyn Clock>,
    /// The session's time zone.
    pub(crate) zone: Zone,
    /// Whether the event times are instants. If not, they are wall-clock times in `zone`.
    pub(crate) is_zoned: bool,
}

impl TableClock {
    /// The event time of a row that happens at an instant.
    pub(crate) fn at(&self, instant_ms: i64) -> i64 {
        if self.is_zoned { instant_ms } else { self.zone.wall(instant_ms) }
    }
}
