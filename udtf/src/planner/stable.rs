//! Ties in the ORDER BY of ROW_NUMBER and its like, which DataFusion computes.
//!
//! Its sort is not stable, so the numbers of equal values would depend on the size of the batches.
//! Ours takes its place, and leaves equal rows in their order of arrival.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use crate::operator::{ExternalSortExec, Sort, Ties};

#[derive(Debug)]
pub(super) struct StableWindowSorts;

impl PhysicalOptimizerRule for StableWindowSorts {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| {
            let is_over = plan.is::<BoundedWindowAggExec>() || plan.is::<WindowAggExec>();
            let sort = plan.children().first().and_then(|input| input.downcast_ref::<SortExec>());
            let Some(stock) = sort.filter(|_| is_over) else { return Ok(Transformed::no(plan)) };
            let sort = Sort::new(stock.schema(), stock.expr(), Ties::ByArrival, stock.fetch())?;
            let stable = ExternalSortExec {
                input: Arc::clone(stock.input()),
                sort: Arc::new(sort),
                properties: Arc::clone(stock.properties()),
            };
            plan.with_new_children(vec![Arc::new(stable)]).map(Transformed::yes)
        })
        .data()
    }

    fn name(&self) -> &str {
        "stable_window_sorts"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
