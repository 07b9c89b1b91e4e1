//! What a job needs of an operator that keeps state between steps.

use std::any::Any;
use std::ops::Range;

use datafusion::common::Result;

use super::delta::{CheckpointKind, StateDelta};
use crate::time::Watermark;

/// Something that an operator holds although it is earlier than the operator's watermark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WatermarkHold {
    /// Rows that wait for the rows after them, as with LEAD.
    Rows,
    /// The starts of open sessions.
    Sessions,
}

/// Its methods are called only between steps, unless they say otherwise.
pub(crate) trait StatefulOperator: Any + Send + Sync {
    /// Shares or copies the state, so that steps can go on while the delta is written.
    fn save(&self, checkpoint_kind: CheckpointKind) -> Result<StateDelta>;

    /// Takes the state of an operator with a compatible signature, before any step.
    fn restore(&self, saved: StateDelta) -> Result<()>;

    /// Describes, for the log, the next thing that waits for the watermark. `unread_ms` is the
    /// earliest time of a row that the source has ready and the job has not taken.
    fn describe_wait(&self, unread_ms: Option<i64>) -> Option<String>;

    /// The bounds of its first few open windows. This may be called at any time.
    fn open_windows_ms(&self) -> Vec<Range<i64>>;

    /// A watermark that is earlier than everything of this `kind` that the operator holds.
    fn hold_watermark(&self, kind: WatermarkHold) -> Watermark;

    /// About how large the state is, in memory and on disk.
    fn size_bytes(&self) -> usize;

    /// Whether results wait for a later step because the state is on disk.
    fn has_backlog(&self) -> bool;
}
