//! What a Top-N keeps, and when it emits its rows.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::physical_plan::PhysicalExpr;

use crate::metrics::Monitor;
use crate::stream::TimeColumn;
use crate::time::Zone;

/// Up to this limit, work in proportion to the limit is cheap enough for every row.
pub(super) const SMALL_LIMIT: usize = 16;

/// When a Top-N emits its rows.
#[derive(Debug, Clone, Copy)]
pub(crate) enum TopNEmit {
    /// Once, when the watermark closes the window whose end is the key with this position.
    AtWindowEnd(usize, Zone),
    /// Once, when the input ends.
    AtEnd,
    /// As a changelog.
    EachRow,
    EachStep,
}

/// Keeps each key's best rows. If rows can be retracted, it keeps all the others too.
pub(crate) struct TopNOperator {
    pub(crate) order: Vec<Arc<dyn PhysicalExpr>>,
    pub(crate) order_types: Vec<(DataType, SortOptions)>,
    /// Whether, of equal rows, the last to arrive ranks first.
    pub(crate) prefers_later: bool,
    /// The N of Top-N, which is at least one.
    pub(crate) limit: usize,
    pub(crate) emit: TopNEmit,
    /// Whether the query reads the row numbers. If not, a move to another rank is no change.
    pub(crate) is_numbered: bool,
    pub(crate) query_columns: usize,
    /// The position of the input's column of kinds.
    pub(crate) kinds: Option<usize>,
    /// The columns by which a retraction finds its row: an upsert key, or else all of them.
    pub(crate) identity: Vec<usize>,
    pub(crate) ttl_ms: Option<i64>,
    /// The input's event time, if the changes need an arrival column. Each change then has the
    /// arrival of the row that made it.
    pub(crate) time: Option<TimeColumn>,
    pub(crate) monitor: Monitor,
}
