//! DataFusion tracks which columns decide the others, and concludes too much from that.
//!
//! It believes that a key stays unique through an `Unnest`, and that a key of one side of a join
//! decides every column of a GROUP BY above. Where a projection computes a value before a key, it takes
//! the wrong column for the key. Its optimizer then drops a DISTINCT, or keys of a GROUP BY or ORDER BY,
//! that are needed. Its planner adds to a GROUP BY all that its keys are believed to decide.
//!
//! The keys that do hold are left to it, since checkpoints have the keys that it adds for those.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, DFSchemaRef, FunctionalDependencies, JoinType, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::{
    JoinOperator, Query, Select, Spanned, TableFactor, TableWithJoins, Visitor,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::syntax::visit::visit;
use crate::error::Error;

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
    plan.transform_up_with_subqueries(|mut node| {
        if has_changed && schema_of(&mut node).is_none() {
            node = node.recompute_schema()?;
        }
        if let Some(schema) = schema_of(&mut node)
            && !schema.functional_dependencies().is_empty()
        {
            let none = FunctionalDependencies::empty();
            *schema = Arc::new(DFSchema::clone(schema).with_functional_dependencies(none)?);
            has_changed = true;
        }
        Ok(Transformed::new_transformed(node, has_changed))
    })
}

/// The schema of a node whose keys may not hold.
fn if_unsound(node: &mut LogicalPlan) -> Option<&mut DFSchemaRef> {
    match node {
        LogicalPlan::Unnest(unnest) => Some(&mut unnest.schema),
        LogicalPlan::Projection(projection) => {
            let first_computed = projection.expr.iter().position(|it| match it {
                Expr::Alias(alias) => alias.expr.try_as_col().is_none(),
                other => other.try_as_col().is_none(),
            })?;
            let keys = projection.schema.functional_dependencies().iter();
            let is_shifted = keys.flat_map(|it| &it.source_indices).any(|at| *at >= first_computed);
            is_shifted.then_some(&mut projection.schema)
        }
        LogicalPlan::Join(join) => {
            let is_filter = matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti);
            (!is_filter).then_some(&mut join.schema)
        }
        _ => None,
    }
}

/// The schema of a node at which keys begin.
fn if_keyed(node: &mut LogicalPlan) -> Option<&mut DFSchemaRef> {
    match node {
        LogicalPlan::Aggregate(aggregate) => Some(&mut aggregate.schema),
        LogicalPlan::TableScan(scan) => Some(&mut scan.projected_schema),
        _ => None,
    }
}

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
        forget(plan, if_unsound)
    }
}

/// Gives the planner each item of a FROM clause with only the keys that hold. It must be asked before
/// all others.
#[derive(Debug, Default)]
pub(super) struct KeyPlanner {
    /// The items that an outer join pads. A key that is NULL may then be a group's, or nobody's.
    padded: HashSet<Span>,
    /// Set while an item is on its way from here to the other planners.
    is_passing: AtomicBool,
}

impl KeyPlanner {
    pub(super) fn new(query: &Query) -> Result<Self, Error> {
        let mut planner = Self::default();
        visit(query, &mut planner)?;
        Ok(planner)
    }

    fn find_padded(&mut self, item: &TableWithJoins) {
        use JoinOperator::{FullOuter, Left, LeftOuter, Right, RightOuter};
        let mut unpadded = vec![&item.relation];
        for join in &item.joins {
            if matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_)) {
                self.padded.extend(unpadded.drain(..).map(Spanned::span));
            }
            match join.join_operator {
                Left(_) | LeftOuter(_) | FullOuter(_) => {
                    _ = self.padded.insert(join.relation.span())
                }
                _ => unpadded.push(&join.relation),
            }
        }
    }
}

impl Visitor for KeyPlanner {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        select.from.iter().for_each(|item| self.find_padded(item));
        ControlFlow::Continue(())
    }
}

impl RelationPlanner for KeyPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if self.is_passing.fetch_not(Ordering::Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let is_padded = !self.padded.is_empty() && self.padded.contains(&relation.span());
        let mut plan = context.plan(relation)?;
        if !plan.schema().functional_dependencies().is_empty() {
            plan = forget(plan, if is_padded { if_keyed } else { if_unsound })?.data;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}
