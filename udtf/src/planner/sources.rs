//! The tables in which a query has a position.

use datafusion::logical_expr::LogicalPlan;

use super::properties::{JoinKind, join_kind, sides};
use super::tables::stream_table;

/// The [identities](crate::StreamTable::with_identity) of the tables that `plan` reads as streams.
/// A table that is looked up is read anew by each run, so it is not among them.
pub(crate) fn source_identities(plan: &LogicalPlan) -> Vec<String> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            Vec::from_iter(stream_table(scan).and_then(|table| table.identity.clone()))
        }
        LogicalPlan::Join(join) if let JoinKind::Lookup { stream } = join_kind(join) => {
            source_identities(sides(join)[stream])
        }
        _ => plan.inputs().into_iter().flat_map(source_identities).collect(),
    }
}
