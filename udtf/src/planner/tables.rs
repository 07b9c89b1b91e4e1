//! The tables beneath a plan.

use std::sync::Arc;

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use crate::source::{LookupTable, StreamTable};

/// The table that `plan` only filters and projects, if it is one that is looked up.
pub(super) fn lookup_table(plan: &LogicalPlan) -> Option<(Arc<LookupTable>, &TableScan)> {
    match plan {
        LogicalPlan::TableScan(scan) => Some((provider(scan)?, scan)),
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            lookup_table(plan.inputs()[0])
        }
        _ => None,
    }
}

pub(super) fn stream_table(scan: &TableScan) -> Option<Arc<StreamTable>> {
    provider(scan)
}

fn provider<T: Send + Sync + 'static>(scan: &TableScan) -> Option<Arc<T>> {
    let provider: Arc<dyn std::any::Any + Send + Sync> = source_as_provider(&scan.source).ok()?;
    provider.downcast().ok()
}

/// The longest constant delay of a watermark in `plan`, and the name of its table.
pub(super) fn longest_delay(plan: &LogicalPlan) -> Option<(i64, String)> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            stream_table(scan).and_then(|table| Some((table.delay_ms()?, table.name.clone())))
        }
        _ => plan.inputs().into_iter().filter_map(longest_delay).max(),
    }
}

pub(super) fn scanned_columns(scan: &TableScan) -> Vec<usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.projected_schema.fields().len()).collect())
}
