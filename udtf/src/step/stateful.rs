//! What a job needs of an operator that keeps state between steps.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;

use crate::state::{Delta, Extent};

/// Its methods are called only between steps, unless they say otherwise.
pub(crate) trait Stateful: Send + Sync {
    /// Shares or copies the state, so that steps can go on while the delta is written.
    fn save(&self, extent: Extent) -> Result<Delta>;

    /// Takes the state of an operator with the same [`Traits`], before any step.
    fn restore(&self, saved: &Delta) -> Result<()>;

    /// What is next to wait for the watermark, in words for a log. `unread_ms` is the earliest
    /// time of a row that has come and is not yet taken.
    fn waiter(&self, unread_ms: Option<i64>) -> Option<String>;

    /// The bounds of its first few open windows. It may be asked at any time.
    fn open_windows_ms(&self) -> Vec<Range<i64>> {
        Vec::new()
    }

    /// About how large the state is, in memory and on disk.
    fn size_bytes(&self) -> usize;

    /// Whether results wait for a later step because the state is on disk.
    fn has_backlog(&self) -> bool;
}

/// All that gives an operator's state its meaning, as pairs such as `keys` and `city`. Checkpoints
/// hold this text, so its wording is part of their format.
pub(crate) type Traits = Vec<(&'static str, String)>;

#[derive(Clone)]
pub(crate) struct State {
    pub(crate) operator: Arc<dyn Stateful>,
    pub(crate) traits: Traits,
}
