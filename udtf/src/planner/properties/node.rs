//! The properties of one node.

use super::role::TimeRole;
use crate::time::{TimeOptions, Windows};

#[derive(Debug, Clone)]
pub(crate) struct Properties {
    /// What each column means for time.
    pub(crate) roles: Vec<TimeRole>,
    /// When Flink would update its rows, and when it would also delete some.
    pub(crate) updates: Updating,
    pub(crate) deletes: Updating,
    /// Whether it is planned to give its changes. If not, it gives only final rows.
    pub(crate) gives_changes: bool,
    /// Whether its final rows cannot stand for its changes: it never ends, or the changes are a
    /// table's, or they have an event time by which a window would judge them.
    pub(crate) must_retract: bool,
    /// Whether any table beneath it is a changelog.
    pub(crate) reads_changes: bool,
    pub(crate) upsert_keys: Vec<UpsertKey>,
    /// Whether all the tables beneath it end.
    pub(crate) is_bounded: bool,
    /// Whether any of those tables has a watermark, so that rows can be late.
    pub(crate) has_watermark: bool,
    /// Whether the same input always gives the same rows. It does not if anything beneath it asks
    /// the clock, draws a random number or looks a table up.
    pub(crate) is_deterministic: bool,
}

impl Properties {
    /// Whether its rows are a stream: they have a watermark, or never end.
    pub(crate) fn is_stream(&self) -> bool {
        self.has_watermark || !self.is_bounded
    }

    /// Whether its rows cannot be read whole, because they never end or they change.
    pub(crate) fn needs_steps(&self) -> bool {
        self.gives_changes || !self.is_bounded
    }
}

/// The reasons for which a node may retract rows. Whether a window does depends on the settings,
/// which the pass does not know.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Updating {
    pub(super) always: bool,
    pub(super) has_event_time_windows: bool,
    pub(super) has_processing_time_windows: bool,
}

impl Updating {
    /// The reasons for an aggregate over `windows`, whose input has the properties `input`.
    pub(crate) fn of_windows(windows: Windows, input: &Properties) -> Self {
        Self {
            always: false,
            has_event_time_windows: !windows.is_processing_time && input.has_watermark,
            has_processing_time_windows: windows.is_processing_time,
        }
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self {
            always: self.always || other.always,
            has_event_time_windows: self.has_event_time_windows || other.has_event_time_windows,
            has_processing_time_windows: self.has_processing_time_windows
                || other.has_processing_time_windows,
        }
    }

    /// The reasons that are left once a window has taken in the changes.
    pub(super) fn of_windows_only(self) -> Self {
        Self { always: false, ..self }
    }

    /// Whether rows are taken back under these settings. A window's are if it fires early or late.
    pub(crate) fn under(self, time: &TimeOptions) -> bool {
        let (is_early, is_late) =
            (time.early_fire_delay.is_some(), !time.allowed_lateness.is_zero());
        self.always
            || (self.has_event_time_windows && (is_early || is_late))
            || (self.has_processing_time_windows && is_early)
    }
}

/// Columns in which no two rows agree at any one time. An update replaces the row that has its key.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct UpsertKey {
    /// The positions of the key's columns.
    pub columns: Vec<usize>,
    /// The positions of the columns that no update changes: the key's, and those that are computed
    /// from nothing else.
    pub fixed_columns: Vec<usize>,
}

impl UpsertKey {
    pub(super) fn new(columns: Vec<usize>) -> Self {
        Self { fixed_columns: columns.clone(), columns }
    }
}
