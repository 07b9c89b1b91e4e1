//! DataFusion's rules for physical plans, with ours among them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::stable::StableWindowSorts;
use crate::step::RevealSteps;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn physical_rules(stock: &[Rule]) -> Vec<Rule> {
    let mended = |rule: &Rule| -> Vec<Rule> {
        match rule.name() {
            "aggregate_statistics" => vec![Arc::new(TotalsFromStatistics)],
            "EnforceSorting" => vec![Arc::new(StableWindowSorts), Arc::clone(rule)],
            _ => vec![Arc::clone(rule)],
        }
    };
    stock.iter().flat_map(mended).chain([Arc::new(RevealSteps) as Rule]).collect()
}

/// DataFusion's `aggregate_statistics`, skipped where an aggregate has a FILTER. That rule would
/// give such an aggregate the result of one beneath it.
#[derive(Debug)]
struct TotalsFromStatistics;

impl PhysicalOptimizerRule for TotalsFromStatistics {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let has_filter = |node: &Arc<dyn ExecutionPlan>| {
            let aggregate = node.downcast_ref::<AggregateExec>();
            Ok(aggregate.is_some_and(|it| it.filter_expr().iter().any(Option::is_some)))
        };
        if plan.exists(has_filter)? {
            Ok(plan)
        } else {
            AggregateStatistics::new().optimize(plan, config)
        }
    }

    fn name(&self) -> &str {
        "totals_from_statistics"
    }

    fn schema_check(&self) -> bool {
        false
    }
}
