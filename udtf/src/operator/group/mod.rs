//! GROUP BY that keeps a row for each key, and says how that row changes.
//!
//! ```text
//!   rows      a 1      b 5      a 2
//!   changes   +I a 1   +I b 5   -U a 1, +U a 3
//! ```
//!
//! With a [`Trigger`], a window's bounds are among the keys. That serves windows that fire early or
//! late, and the rows of sessions that are grouped by other keys than their own.

mod changes;
mod shard;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;

use super::Output;
use super::keyed::{Exchange, Keyed, Shard, TimeColumn};
use crate::aggregate::Call;
use crate::time::Zone;

/// When the change that a row makes is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Firing {
    EachRow,
    /// At the end of the first step that is so many milliseconds later, by the clock.
    After(i64),
    /// When the watermark closes the window. With no window, at the end of the input.
    OnTime,
}

/// When the groups of windows fire, and are let go.
pub(crate) struct Trigger {
    /// The column `window_end`.
    pub(crate) end: TimeColumn,
    pub(crate) zone: Zone,
    pub(crate) lateness_ms: i64,
    pub(crate) early: Firing,
}

pub(crate) struct Grouping {
    pub(crate) calls: Vec<Call>,
    /// None is a bound.
    pub(crate) outputs: Vec<Output>,
    /// A field for each output, and then the hidden column of changes, if any row can change.
    pub(crate) schema: SchemaRef,
    /// The position of the input's hidden column of changes.
    pub(crate) changes: Option<usize>,
    /// For a window, how its late rows fire.
    pub(crate) firing: Firing,
    pub(crate) trigger: Option<Trigger>,
    pub(crate) ttl_ms: Option<i64>,
}

impl Keyed for Grouping {
    const NAME: &'static str = "GroupAggregateExec";
    const WAITER: &'static str = "the window that ends at";
    const KEEPS_WATERMARK: bool = true;

    fn shard(self: &Arc<Self>, exchange: &Exchange) -> Result<Box<dyn Shard>> {
        Ok(Box::new(shard::GroupShard::new(Arc::clone(self), &exchange.key_types)?))
    }
}
