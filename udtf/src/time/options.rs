//! A session's choices about time, as an extension of DataFusion's configuration.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};

use super::clock::{Clock, SystemClock};

/// When windows give their results, and how long idle state is kept. Put it in a session with
/// `SessionConfig::with_option_extension`. The zone of windows is `execution.time_zone`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TimeOptions {
    /// The clock for processing time, timers and TTL. By default it is the system's.
    pub clock: Arc<dyn Clock>,
    /// How long past its end, in event time, a window still takes rows. None by default.
    pub allowed_lateness: Duration,
    /// How long, by the clock, a changelog may hold back what a late row has changed.
    pub late_fire_delay: Duration,
    /// If set, a changelog shows a window before its end, at most this long after a change.
    pub early_fire_delay: Option<Duration>,
    /// If set, OVER and a GROUP BY with no window forget a key that has had no row for this long.
    pub state_ttl: Option<Duration>,
    /// If set, the watermark does not wait for a partition that has had no row for this long.
    pub idle_timeout: Option<Duration>,
    /// How far an event time may be ahead of
    /// [`DecodedBatch::written_ms`](crate::DecodedBatch::written_ms) or the clock, and still move
    /// the watermark of a live table at once. An hour by default.
    pub max_clock_lead: Duration,
    /// Whether the query being planned is to give a changelog. Analyzer rules see no other setting.
    pub(crate) wants_changes: bool,
    /// Whether the query's final rows must equal the rows that its changelog would leave.
    pub(crate) may_update: bool,
    /// Whether the query is planned as a job, and not by a plain session.
    pub(crate) is_job: bool,
}

impl Default for TimeOptions {
    fn default() -> Self {
        Self {
            clock: Arc::new(SystemClock),
            allowed_lateness: Duration::ZERO,
            late_fire_delay: Duration::ZERO,
            early_fire_delay: None,
            state_ttl: None,
            idle_timeout: None,
            max_clock_lead: Duration::from_secs(3600),
            wants_changes: false,
            may_update: false,
            is_job: false,
        }
    }
}

impl TimeOptions {
    /// The time options in `config`, or the defaults.
    pub fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}

impl ConfigExtension for TimeOptions {
    const PREFIX: &'static str = "windrow";
}

impl ExtensionOptions for TimeOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, _: &str) -> Result<()> {
        config_err!("`{key}` cannot be set in SQL: use the fields of TimeOptions")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}
