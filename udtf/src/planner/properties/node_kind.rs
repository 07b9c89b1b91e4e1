//! The nodes for which several properties need the same analysis.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Join, LogicalPlan};

use super::expressions::group_key_roles;
use super::join_kind::JoinKind;
use super::node::Properties;
use super::role::TimeRole;
use crate::planner::groups::Groups;
use crate::planner::nodes::{GroupAggregate, StateTtl, TopN, node_of};

pub(super) enum NodeKind<'a> {
    /// A GROUP BY or DISTINCT, claimed or not, with the roles of its keys.
    Groups(Groups, Vec<TimeRole>),
    Join(&'a Join, JoinKind),
    TopN(&'a TopN),
    Other,
}

impl<'a> NodeKind<'a> {
    pub(super) fn of(plan: &'a LogicalPlan, inputs: &[Properties]) -> Self {
        let claimed = node_of::<GroupAggregate>(plan).map(|node| node.groups.clone());
        // Grouping sets that are not allowed are reported when the aggregate is claimed.
        if let Some(groups) = claimed.or_else(|| Groups::of(plan).ok().flatten()) {
            let roles = group_key_roles(&groups, plan.inputs()[0], &inputs[0].roles);
            return Self::Groups(groups, roles);
        }
        match plan {
            LogicalPlan::Join(join) => Self::Join(join, JoinKind::of(join, inputs)),
            _ => node_of(plan).map_or(Self::Other, Self::TopN),
        }
    }
}

/// Whether the root of `plan` needs nothing but the row at hand.
pub(crate) fn is_row_wise(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Projection, SubqueryAlias, Unnest};
    (matches!(plan, Filter(_) | Projection(_) | SubqueryAlias(_) | Unnest(_))
        && !has_subquery(plan))
        || node_of::<StateTtl>(plan).is_some()
}

pub(crate) fn has_subquery(plan: &LogicalPlan) -> bool {
    let mut found = false;
    let _ = plan.apply_subqueries(|_| {
        found = true;
        Ok(TreeNodeRecursion::Stop)
    });
    found
}
