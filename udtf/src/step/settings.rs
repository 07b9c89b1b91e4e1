//! What all the steps of one job share.

use std::sync::Arc;

use datafusion::prelude::SessionConfig;

use super::boundaries::StageBoundaries;
use super::source_reader::ReaderSettings;
use crate::metrics::Monitor;
use crate::time::TimeOptions;

/// The rows that each thread gets in a full step: enough to dwarf the step's fixed cost, and few
/// enough to be still in the processor's cache after decoding.
const STEP_ROWS_PER_THREAD: usize = 128 * 1024;

/// The settings of one job. They reach the planner as an extension of the session's configuration.
#[derive(Debug, Clone)]
pub(crate) struct JobSettings {
    pub(crate) threads: usize,
    pub(crate) batch_rows: usize,
    pub(crate) step_rows: usize,
    pub(crate) time: TimeOptions,
    pub(crate) monitor: Monitor,
    /// Set if the plan is divided into stages, which have up to `tasks` tasks for each table.
    pub(crate) boundaries: Option<Arc<dyn StageBoundaries>>,
    pub(crate) tasks: usize,
    /// Whether the job may be saved, and go on from there.
    pub(crate) is_saved: bool,
}

impl JobSettings {
    pub(crate) fn new(config: &SessionConfig) -> Self {
        let threads = config.target_partitions().max(1);
        Self {
            threads,
            batch_rows: config.batch_size().max(1),
            step_rows: STEP_ROWS_PER_THREAD * threads,
            time: TimeOptions::of(config.options()),
            monitor: Monitor::new(None),
            boundaries: None,
            tasks: 1,
            is_saved: false,
        }
    }

    pub(super) fn for_reader(&self) -> Arc<ReaderSettings> {
        let Self { threads, batch_rows, step_rows, time, monitor, .. } = self.clone();
        Arc::new(ReaderSettings { threads, batch_rows, step_rows, time, monitor })
    }

    /// The settings of the job being planned, or the defaults for a query of a plain session.
    pub(crate) fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_else(|| Arc::new(Self::new(config)))
    }
}
