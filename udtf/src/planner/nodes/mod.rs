//! Our logical nodes.

mod aggregate;
mod assign;
mod top_n;

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, Result, internal_err};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

pub(super) use self::aggregate::{GroupAggregate, WindowAggregate};
pub(super) use self::assign::{Form, WindowAssign};
pub(super) use self::top_n::{Keeping, Ranking, TopN};
use crate::step::RowOrder;

/// The node of type `T` at the root of `plan`.
pub(super) fn node_of<T: 'static>(plan: &LogicalPlan) -> Option<&T> {
    match plan {
        LogicalPlan::Extension(Extension { node }) => node.as_any().downcast_ref(),
        _ => None,
    }
}

pub(super) fn plan_of(node: impl UserDefinedLogicalNodeCore) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(node) })
}

/// The one input that DataFusion hands back to a node.
fn only(inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    <[_; 1]>::try_from(inputs).map(|[input]| input).or_else(|_| internal_err!("one input expected"))
}

fn column_of(expr: Option<Expr>) -> Result<Column> {
    match expr.map(Expr::unalias) {
        Some(Expr::Column(column)) => Ok(column),
        other => internal_err!("a time column was rewritten to {other:?}"),
    }
}

/// DataFusion asks every node for an order, which these have none of.
macro_rules! unordered {
    ($($node:ty),*) => {$(
        impl PartialOrd for $node {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                (self == other).then_some(Ordering::Equal)
            }
        }
    )*};
}
unordered!(WindowAssign, WindowAggregate, GroupAggregate, TopN, Once);

/// A part of a plan that runs in steps. It is a leaf, so that the stock planner leaves it alone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct InSteps(pub(super) LogicalPlan);

impl UserDefinedLogicalNodeCore for InSteps {
    fn name(&self) -> &str {
        "Steps"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let inside = self.0.display_indent().to_string();
        write!(f, "Steps:")?;
        inside.lines().try_for_each(|line| write!(f, "\n  | {line}"))
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}

/// A join, a sort or an OVER that runs once, by an operator of ours. It is made after the optimizer
/// has run.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Once {
    pub(super) plan: LogicalPlan,
    /// What is asked of its rows.
    pub(super) order: RowOrder,
}

impl UserDefinedLogicalNodeCore for Once {
    fn name(&self) -> &str {
        "Once"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.plan.inputs()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.plan.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.plan.display())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let mut inputs = inputs.into_iter();
        let replace = |old| Ok(Transformed::yes(inputs.next().unwrap_or(old)));
        Ok(Self { plan: self.plan.clone().map_children(replace)?.data, ..*self })
    }
}
