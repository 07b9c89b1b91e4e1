//! What a regular join computes.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use crate::operator::join::table::JoinSpec;

/// The most bytes that are indexed at once. An Arrow text column holds just under twice as much.
pub(super) const MAX_TABLE_BYTES: usize = 1 << 30;

pub(crate) struct RegularJoin {
    pub(crate) matching: Arc<JoinSpec>,
    /// The columns of each input, and of the result.
    pub(crate) inputs: [SchemaRef; 2],
    pub(crate) schema: SchemaRef,
    /// Whether the order of the results matters, so that it must be restored after spilling.
    pub(crate) keeps_order: bool,
    pub(crate) description: String,
}
