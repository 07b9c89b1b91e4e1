//! The nodes that set what runs in steps apart from what runs once.

use std::fmt;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use crate::stream::RowOrder;

/// A part of a plan that runs in steps. It is a leaf, so that the stock planner leaves it alone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct InSteps {
    pub(crate) plan: LogicalPlan,
    /// What is asked of its rows.
    pub(crate) order: RowOrder,
}

impl UserDefinedLogicalNodeCore for InSteps {
    fn name(&self) -> &str {
        "Steps"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.plan.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let inside = self.plan.display_indent().to_string();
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
pub(crate) struct Once {
    pub(crate) plan: LogicalPlan,
    /// What is asked of its rows.
    pub(crate) order: RowOrder,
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
