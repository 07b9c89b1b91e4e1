//! The options that any table may have for its watermark.

use std::time::Duration;

use windrow_udtf::StreamTable;

use crate::error::Result;
use crate::options::Options;

/// How they begin.
pub(super) const PREFIXES: [&str; 2] = ["scan.watermark.", "windrow.event-time."];

pub(super) struct WatermarkOptions {
    idle_timeout: Option<Duration>,
    rejects_null: bool,
    max_lead: Option<Duration>,
}

impl WatermarkOptions {
    pub(super) fn take(options: &mut Options) -> Result<Self> {
        // Partitions are always aligned, and a watermark follows every row.
        options.take("scan.watermark.alignment.group");
        options.take_duration_ms("scan.watermark.alignment.max-drift")?;
        options.take_duration_ms("scan.watermark.alignment.update-interval")?;
        let strategies = [("on-periodic", ()), ("on-event", ())];
        options.take_choice("scan.watermark.emit.strategy", &strategies)?;
        let on_null = [("fail", false), ("reject", true)];
        Ok(Self {
            idle_timeout: options.take_duration("scan.watermark.idle-timeout")?,
            rejects_null: options.take_choice("windrow.event-time.on-null", &on_null)?
                == Some(true),
            max_lead: options.take_duration("windrow.event-time.max-lead")?,
        })
    }

    pub(super) fn apply(self, table: StreamTable) -> StreamTable {
        let table = self.idle_timeout.into_iter().fold(table, StreamTable::with_idle_timeout);
        let table = self.max_lead.into_iter().fold(table, StreamTable::rejecting_times_ahead);
        if self.rejects_null { table.rejecting_null_times() } else { table }
    }
}
