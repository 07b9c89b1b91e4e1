//! The tables beneath a plan.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use crate::step::{LookupTable, StreamTable};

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

fn any_table(plan: &LogicalPlan, test: impl Fn(&StreamTable) -> bool) -> bool {
    let is_such = |plan: &LogicalPlan| match plan {
        LogicalPlan::TableScan(scan) => stream_table(scan).is_some_and(|table| test(&table)),
        _ => false,
    };
    let mut found = false;
    let _ = plan.apply_with_subqueries(|plan| {
        found = is_such(plan);
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found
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

/// Whether rows can be late anywhere in `plan`.
pub(super) fn has_watermark(plan: &LogicalPlan) -> bool {
    any_table(plan, |table| table.event_time().is_some())
}

pub(crate) fn is_unbounded(plan: &LogicalPlan) -> bool {
    any_table(plan, |table| !table.is_bounded())
}

/// Whether it matters when the rows of `plan` come.
pub(super) fn is_stream(plan: &LogicalPlan) -> bool {
    any_table(plan, |table| table.event_time().is_some() || !table.is_bounded())
}
