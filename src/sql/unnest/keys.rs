//! DataFusion believes that a key stays unique through an `Unnest`, which repeats rows. Its
//! optimizer would then drop a DISTINCT, or keys of a GROUP BY or ORDER BY, that are needed.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{FunctionalDependencies, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

/// The optimizer's rules, each after [`forget`], since any that rebuilds a node restores the belief.
pub(in crate::sql) fn optimizer_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    windrow_udtf::optimizer_rules()
        .into_iter()
        .flat_map(|rule| [Arc::new(Forget) as _, rule])
        .collect()
}

/// Takes the keys from every `Unnest`, and from the nodes that have them from one.
pub(super) fn forget(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut has_changed = false;
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Unnest(mut unnest) if !unnest.schema.functional_dependencies().is_empty() => {
            let schema = Arc::unwrap_or_clone(unnest.schema);
            unnest.schema =
                Arc::new(schema.with_functional_dependencies(FunctionalDependencies::empty())?);
            has_changed = true;
            Ok(Transformed::yes(LogicalPlan::Unnest(unnest)))
        }
        LogicalPlan::Unnest(_) => Ok(Transformed::no(node)),
        _ if has_changed => node.recompute_schema().map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    })
}

#[derive(Debug)]
struct Forget;

impl OptimizerRule for Forget {
    fn name(&self) -> &str {
        "forget_keys_of_unnest"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        forget(plan)
    }
}
