//! The nodes for which several properties need the same analysis.

use datafusion::logical_expr::{Join, LogicalPlan};

use super::expressions::group_key_roles;
use super::join_kind::JoinKind;
use super::node::Properties;
use super::role::TimeRole;
use crate::planner::groups::Groups;
use crate::planner::nodes::{GroupAggregate, TopN, node_of};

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
