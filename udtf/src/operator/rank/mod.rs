//! Top-N and deduplication: the rows whose ROW_NUMBER is within a limit.
//!
//! Their results have the input's visible columns, the row's number, and maybe a hidden column.

mod changes;
mod first;
mod leaders;
mod shard;

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;

pub(crate) use self::first::KeepFirst;
use super::keyed::{Exchange, Keyed, Shard};
use crate::time::Zone;

/// Up to this limit, work in proportion to the limit is cheap enough for every row.
const SMALL_LIMIT: usize = 16;

/// About the most updates of ranks that are in memory at once, for a larger limit.
const MAX_RANK_UPDATES: usize = 1 << 18;

/// When a Top-N gives its rows.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Showing {
    /// Once, when the watermark closes the window whose end is the key with this position.
    AtWindowEnd(usize, Zone),
    /// Once, when the input ends.
    AtEnd,
    /// As a changelog.
    EachRow,
    EachStep,
}

/// Keeps each key's best rows. If rows can be taken back, it keeps all the others too.
pub(crate) struct TopN {
    pub(crate) order: Vec<Arc<dyn PhysicalExpr>>,
    pub(crate) order_types: Vec<(DataType, SortOptions)>,
    /// Whether, of equal rows, the last to arrive ranks first.
    pub(crate) prefers_later: bool,
    /// At least one.
    pub(crate) limit: usize,
    pub(crate) showing: Showing,
    /// If nothing reads the numbers, a row that only moves to another rank is no change.
    pub(crate) is_numbered: bool,
    pub(crate) visible_columns: usize,
    /// The position of the input's hidden column of changes.
    pub(crate) changes: Option<usize>,
    pub(crate) ttl_ms: Option<i64>,
}

impl Keyed for TopN {
    const NAME: &'static str = "TopNExec";
    const WAITER: &'static str = "the window that ends at";
    const KEEPS_WATERMARK: bool = true;

    fn shard(self: &Arc<Self>, exchange: &Exchange) -> Result<Box<dyn Shard>> {
        Ok(Box::new(shard::TopShard::new(Arc::clone(self), &exchange.key_types)?))
    }

    /// A row that enters updates every rank beneath its own. Input that updates is not divided,
    /// since the halves of an update must come together.
    fn max_portion_rows(&self) -> Option<usize> {
        let shows_each_rank = matches!(self.showing, Showing::EachRow) && self.is_numbered;
        (shows_each_rank && self.limit > SMALL_LIMIT && self.changes.is_none())
            .then(|| MAX_RANK_UPDATES.div_ceil(self.limit))
    }
}
