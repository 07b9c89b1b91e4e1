//! What a GROUP BY computes, and when it emits its results.

use arrow::datatypes::SchemaRef;

use crate::aggregate::Call;
use crate::operator::output::Output;
use crate::stream::TimeColumn;
use crate::time::Zone;

/// When a group emits the change that a row has made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Firing {
    EachRow,
    /// At the end of the first step that is this many milliseconds later in processing time.
    After(i64),
    /// When the watermark closes the window. With no window, at the end of the input.
    OnTime,
}

/// When the groups of windows fire, and when they expire.
pub(crate) struct Trigger {
    /// The column `window_end`.
    pub(crate) end: TimeColumn,
    pub(crate) zone: Zone,
    pub(crate) lateness_ms: i64,
    pub(crate) early: Firing,
}

pub(crate) struct Grouping {
    pub(crate) calls: Vec<Call>,
    /// The source of each result column. None of them is an [`Output::Bound`].
    pub(crate) outputs: Vec<Output>,
    /// A field for each output, and then the column of kinds, if any row can change.
    pub(crate) schema: SchemaRef,
    /// The position of the input's column of kinds.
    pub(crate) kinds: Option<usize>,
    /// Whether the input may give an update otherwise than as two neighbours, a `-U` and a `+U`.
    pub(crate) splits_updates: bool,
    /// When a group emits. With a `trigger`, this applies to late rows only.
    pub(crate) firing: Firing,
    pub(crate) trigger: Option<Trigger>,
    pub(crate) ttl_ms: Option<i64>,
}
