//! What a SESSION window computes.

use arrow::datatypes::SchemaRef;

use crate::aggregate::Call;
use crate::metrics::Monitor;
use crate::operator::output::Output;
use crate::stream::TimeColumn;
use crate::time::Zone;

/// What a session emits when it closes.
pub(crate) enum SessionContent {
    /// Each of its rows, of which [`Output::Key`] names a column.
    Rows,
    /// One row. If a call needs the order of arrival, the rows are kept until the session fires.
    Aggregate { calls: Vec<Call>, needs_order: bool },
}

pub(crate) struct Sessions {
    pub(crate) time: TimeColumn,
    pub(crate) gap_ms: i64,
    /// Gaps are measured between instants. Only the bounds are in the zone.
    pub(crate) zone: Zone,
    pub(crate) content: SessionContent,
    pub(crate) outputs: Vec<Output>,
    pub(crate) schema: SchemaRef,
    pub(crate) monitor: Monitor,
}

impl Sessions {
    /// Whether a session keeps its rows, and not the states of its calls.
    pub(crate) fn keeps_rows(&self) -> bool {
        !matches!(self.content, SessionContent::Aggregate { needs_order: false, .. })
    }
}
