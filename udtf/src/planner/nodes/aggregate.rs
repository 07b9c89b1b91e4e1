//! The logical nodes of GROUP BY. Each has the schema of the stock aggregate that it replaces.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Column, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::extension::{column_of, only};
use crate::operator::{Membership, Output};
use crate::planner::groups::Groups;
use crate::time::Windows;

/// A GROUP BY on windows, each of which gives its rows once. The bounds are not among its keys.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct WindowAggregate {
    pub(in crate::planner) input: LogicalPlan,
    pub(in crate::planner) windows: Windows,
    pub(in crate::planner) membership: Membership,
    pub(in crate::planner) time: Column,
    pub(in crate::planner) groups: Groups,
    pub(in crate::planner) outputs: Vec<Output>,
    pub(in crate::planner) schema: DFSchemaRef,
}

impl UserDefinedLogicalNodeCore for WindowAggregate {
    fn name(&self) -> &str {
        "WindowAggregate"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.groups.exprs().cloned().chain([Expr::Column(self.time.clone())]).collect()
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![Vec::new()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "WindowAggregate: {}, time={}, {}", self.windows, self.time, self.groups)
    }

    fn with_exprs_and_inputs(
        &self,
        mut exprs: Vec<Expr>,
        inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        let time = column_of(exprs.pop())?;
        let (outputs, schema) = (self.outputs.clone(), Arc::clone(&self.schema));
        let groups = self.groups.with_exprs(exprs);
        Ok(Self { input: only(inputs)?, time, groups, outputs, schema, ..*self })
    }
}

/// A GROUP BY that keeps a row for each key. Its input may be a changelog.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct GroupAggregate {
    pub(in crate::planner) input: LogicalPlan,
    pub(in crate::planner) groups: Groups,
    /// The windows that it groups by, and which key is their end.
    pub(in crate::planner) window: Option<(Windows, usize)>,
    pub(in crate::planner) ttl_ms: Option<i64>,
    /// Whether it gives a changelog. If not, it gives each group once, when its session or its
    /// input ends.
    pub(in crate::planner) gives_changes: bool,
    pub(in crate::planner) schema: DFSchemaRef,
}

impl UserDefinedLogicalNodeCore for GroupAggregate {
    fn name(&self) -> &str {
        "GroupAggregate"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.groups.exprs().cloned().collect()
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![Vec::new()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GroupAggregate: {}", self.groups)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let (groups, schema) = (self.groups.with_exprs(exprs), Arc::clone(&self.schema));
        Ok(Self { input: only(inputs)?, groups, schema, ..*self })
    }
}

impl GroupAggregate {
    /// Whether it has no window, and emits only when its input ends.
    pub(crate) fn is_plain_and_final(&self) -> bool {
        self.window.is_none() && !self.gives_changes
    }
}
