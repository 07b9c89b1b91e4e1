//! The sort for ROW_NUMBER and its like, which DataFusion computes.
//!
//! DataFusion's sort is not stable, so the numbers of equal values would depend on the size of the
//! batches. It would also be moved beneath a LIMIT. Ours leaves equal rows in their order of
//! arrival.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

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
            let required = is_over.then(|| plan.required_input_ordering().swap_remove(0)).flatten();
            let Some(required) = required.map(|it| it.into_single()) else {
                return Ok(Transformed::no(plan));
            };
            let input = Arc::clone(plan.children()[0]);
            if input.equivalence_properties().ordering_satisfy_requirement(required.clone())? {
                return Ok(Transformed::no(plan));
            }
            let stock =
                SortExec::new(required.into(), Arc::clone(&input)).with_preserve_partitioning(true);
            let sort = Arc::new(Sort::new(stock.schema(), stock.expr(), Ties::ByArrival, None)?);
            let stable =
                ExternalSortExec { input, sort, properties: Arc::clone(stock.properties()) };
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
