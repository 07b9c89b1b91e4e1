//! DataFusion tracks which columns decide the others, and concludes too much from that.
//!
//! It believes that a key stays unique through an `Unnest`, and that a key of one side of a join
//! decides every column of a GROUP BY above. Where a projection computes a value, it takes the wrong
//! column for the key. Its optimizer then drops a DISTINCT, or keys of a GROUP BY or ORDER BY, that are
//! needed. Its planner adds to a GROUP BY all that its keys are believed to decide.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, DFSchemaRef, FunctionalDependencies, JoinType, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::TableFactor;

/// The optimizer's rules, each after [`Forget`], since any that rebuilds a node restores the belief.
pub(super) fn optimizer_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    windrow_udtf::optimizer_rules()
        .into_iter()
        .flat_map(|rule| [Arc::new(Forget) as _, rule])
        .collect()
}

/// Takes the keys from the nodes that `schema_of` picks, and from those that have them from one.
fn forget(
    plan: LogicalPlan,
    schema_of: fn(&mut LogicalPlan) -> Option<&mut DFSchemaRef>,
) -> Result<Transformed<LogicalPlan>> {
    let mut has_changed = false;
    plan.transform_up_with_subqueries(|mut node| match schema_of(&mut node) {
        Some(schema) if !schema.functional_dependencies().is_empty() => {
            let none = FunctionalDependencies::empty();
            *schema = Arc::new(DFSchema::clone(schema).with_functional_dependencies(none)?);
            has_changed = true;
            Ok(Transformed::yes(node))
        }
        None if has_changed => node.recompute_schema().map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    })
}

/// Lets no key pass a node that may repeat rows, or that computes values.
#[derive(Debug)]
struct Forget;

impl OptimizerRule for Forget {
    fn name(&self) -> &str {
        "forget_keys"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        forget(plan, |node| match node {
            LogicalPlan::Unnest(unnest) => Some(&mut unnest.schema),
            LogicalPlan::Projection(projection) => {
                let is_plain = projection.expr.iter().all(|it| match it {
                    Expr::Alias(alias) => alias.expr.try_as_col().is_some(),
                    other => other.try_as_col().is_some(),
                });
                (!is_plain).then_some(&mut projection.schema)
            }
            LogicalPlan::Join(join) => {
                let is_filter = matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti);
                (!is_filter).then_some(&mut join.schema)
            }
            _ => None,
        })
    }
}

/// Gives the planner every table and subquery without keys. It must be asked before all others, and
/// serves one query.
#[derive(Debug, Default)]
pub(super) struct KeylessPlanner {
    /// Set while a relation is on its way from here to the other planners.
    is_passing: AtomicBool,
}

impl RelationPlanner for KeylessPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let is_ours = matches!(relation, TableFactor::Table { .. } | TableFactor::Derived { .. });
        if !is_ours || self.is_passing.fetch_not(Ordering::Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let mut plan = context.plan(relation)?;
        if !plan.schema().functional_dependencies().is_empty() {
            let keyless = forget(plan, |node| match node {
                LogicalPlan::Aggregate(aggregate) => Some(&mut aggregate.schema),
                LogicalPlan::TableScan(scan) => Some(&mut scan.projected_schema),
                _ => None,
            });
            plan = keyless?.data;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}
