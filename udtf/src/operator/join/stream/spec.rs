//! What a regular join of streams computes.

use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;

use crate::operator::join::predicate::JoinPredicate;

/// The plan of the join. Its results end with a column of kinds.
pub(crate) struct StreamJoin {
    /// Its condition has only the parts that are no keys.
    pub(crate) pairing: JoinPredicate,
    /// Whether there are such parts.
    pub(crate) has_condition: bool,
    pub(crate) sides: [StreamJoinSide; 2],
    /// Whether the results of all shards are merged into the order of the rows that made them.
    pub(crate) is_ranked: bool,
}

pub(crate) struct StreamJoinSide {
    pub(crate) columns: SchemaRef,
    /// The position of the column of kinds, if its rows can be retracted.
    pub(crate) kinds: Option<usize>,
    /// Whether no update can have lost a half. Only then are a `-U` and the next `+U` one update.
    pub(crate) has_whole_updates: bool,
    /// The columns by which a retraction finds its row.
    pub(crate) identity: Vec<usize>,
    pub(crate) ttl_ms: Option<i64>,
}

impl StreamJoin {
    /// Whether equal rows of `side` are held as one, with their count. They are if it only matters
    /// whether a row has a partner, so that a repeated partner costs nothing.
    pub(super) fn counts_copies(&self, side: usize) -> bool {
        side == 1 && self.pairing.is_filter()
    }

    /// Whether a row of `side` is a result by itself, and if so, whether it is marked as having a
    /// partner.
    #[inline]
    pub(super) fn alone(&self, side: usize, has_partner: bool) -> Option<bool> {
        match self.pairing.kind {
            JoinType::LeftSemi => (side == 0 && has_partner).then_some(true),
            JoinType::LeftMark => (side == 0).then_some(has_partner),
            _ => (self.pairing.pads(side) && !has_partner).then_some(false),
        }
    }
}
