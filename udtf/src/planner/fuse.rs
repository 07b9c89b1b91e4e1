//! Letting a window aggregate share slices.
//!
//! As claimed, it reads a copy of each row for each window. If nothing beneath it looks at a row's
//! window, the copies are not needed: the window function is removed, and the aggregate finds the
//! windows from the event time.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, SubqueryAlias};

use super::nodes::{WindowAggregate, WindowAssign, node_of, plan_of};
use super::properties::{assign_beneath, passed_column, traced};
use crate::operator::Membership;

pub(crate) fn fuse_windows(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|plan| {
        let fused = node_of(&plan).map(fuse).transpose()?.flatten();
        Ok(fused.map_or(Transformed::no(plan), |node| Transformed::yes(plan_of(node))))
    })
    .data()
}

fn fuse(aggregate: &WindowAggregate) -> Result<Option<WindowAggregate>> {
    // Slices combine in the order of their times, which is not the order of arrival.
    let loses_order = aggregate.windows.overlap() && aggregate.groups.needs_arrival_order();
    if aggregate.membership == Membership::ByTime || loses_order {
        return Ok(None);
    }
    let Some(rows) = Unwindowed::of(&aggregate.input)? else { return Ok(None) };
    if aggregate.groups.exprs().any(|expr| rows.reads_bound(expr)) {
        return Ok(None);
    }
    let Unwindowed { plan: input, time, .. } = rows;
    Ok(Some(WindowAggregate { input, time, membership: Membership::ByTime, ..aggregate.clone() }))
}

/// Lets sessions aggregate their own rows, if they are grouped by exactly their own keys. Any WHERE
/// in between then applies before the sessions are made, as it does in Flink.
pub(super) fn fuse_sessions(aggregate: &WindowAggregate) -> Result<Option<WindowAggregate>> {
    let Some(assign) = assign_beneath(&aggregate.input) else { return Ok(None) };
    let own = assign.keys.iter().map(|key| Some(key.clone().unalias()));
    let keys = aggregate.groups.keys.iter().map(|key| traced(key, &aggregate.input));
    let is_own = own.collect::<HashSet<_>>() == keys.collect() && aggregate.groups.sets.is_empty();
    if is_own { fuse(aggregate) } else { Ok(None) }
}

/// A plan without its window function.
struct Unwindowed {
    plan: LogicalPlan,
    time: Column,
}

impl Unwindowed {
    /// The bounds are the columns that the plan no longer has.
    fn reads_bound(&self, expr: &Expr) -> bool {
        expr.column_refs().into_iter().any(|column| !self.plan.schema().has_column(column))
    }

    fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        if let Some(assign) = node_of::<WindowAssign>(plan) {
            return Ok(Some(Self { plan: assign.input.clone(), time: assign.time.clone() }));
        }
        let (LogicalPlan::Filter(Filter { input, .. })
        | LogicalPlan::Projection(Projection { input, .. })
        | LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. })) = plan
        else {
            return Ok(None);
        };
        let Some(rows) = Self::of(input)? else { return Ok(None) };
        match plan {
            LogicalPlan::Filter(filter) if !rows.reads_bound(&filter.predicate) => {
                let filter = Filter::try_new(filter.predicate.clone(), Arc::new(rows.plan))?;
                Ok(Some(Self { plan: LogicalPlan::Filter(filter), ..rows }))
            }
            LogicalPlan::Projection(projection) => rows.project(projection),
            LogicalPlan::SubqueryAlias(SubqueryAlias { alias, .. }) => {
                let time = rows.plan.schema().index_of_column(&rows.time)?;
                let aliased = SubqueryAlias::try_new(Arc::new(rows.plan), alias.clone())?;
                let time = aliased.schema.qualified_field(time).into();
                Ok(Some(Self { plan: LogicalPlan::SubqueryAlias(aliased), time }))
            }
            _ => Ok(None),
        }
    }

    fn project(self, projection: &Projection) -> Result<Option<Self>> {
        let mut exprs = Vec::new();
        for expr in &projection.expr {
            if !self.reads_bound(expr) {
                exprs.push(expr.clone());
            } else if passed_column(expr, &projection.input).is_none() {
                return Ok(None);
            }
        }
        let time = self.plan.schema().index_of_column(&self.time)?;
        let passed = exprs.iter().position(|expr| passed_column(expr, &self.plan) == Some(time));
        let time = passed.unwrap_or_else(|| {
            let mut name = self.time.name.clone();
            while projection.schema.has_column_with_unqualified_name(&name) {
                name.push('_');
            }
            exprs.push(Expr::Column(self.time).alias(name));
            exprs.len() - 1
        });
        let projection = Projection::try_new(exprs, Arc::new(self.plan))?;
        let time = projection.schema.qualified_field(time).into();
        Ok(Some(Self { plan: LogicalPlan::Projection(projection), time }))
    }
}
