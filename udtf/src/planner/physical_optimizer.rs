//! DataFusion's rules for physical plans, with ours among them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::stable::StableWindowSorts;
use crate::operator::PartialGroupsExec;
use crate::step::RevealSteps;
use crate::time::TimeOptions;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn physical_rules(stock: &[Rule]) -> Vec<Rule> {
    let mended = |rule: &Rule| -> Vec<Rule> {
        match rule.name() {
            "aggregate_statistics" => vec![Arc::new(TotalsFromStatistics)],
            "EnforceSorting" => vec![Arc::new(StableWindowSorts), Arc::clone(rule)],
            _ => vec![Arc::clone(rule)],
        }
    };
    stock
        .iter()
        .flat_map(mended)
        .chain([Arc::new(GroupsOnAllThreads) as Rule, Arc::new(RevealSteps)])
        .collect()
}

/// Gives each GROUP BY of a job a first phase on all threads.
#[derive(Debug)]
struct GroupsOnAllThreads;

impl PhysicalOptimizerRule for GroupsOnAllThreads {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let is_job = TimeOptions::of(config).is_job;
        plan.transform_up(|plan| {
            let aggregate = plan.downcast_ref::<AggregateExec>().filter(|_| is_job);
            let split = aggregate.map(PartialGroupsExec::split).transpose()?.flatten();
            Ok(split.map_or(Transformed::no(plan), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "groups_on_all_threads"
    }

    fn schema_check(&self) -> bool {
        true
    }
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
