//! The logical node of Top-N and deduplication.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, UserDefinedLogicalNodeCore};

use super::extension::only;
use crate::planner::groups::list;
use crate::time::Windows;

/// For how long a key's rows compete.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum RankStrategy {
    /// Until their window closes. The number tells which key is its end.
    InWindow(Windows, usize),
    /// Until the first by time is certain.
    First,
    /// For ever.
    Best,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Ranking {
    pub(in crate::planner) keys: Vec<Expr>,
    /// The sort keys. With none, rows rank by arrival.
    pub(in crate::planner) order: Vec<SortExpr>,
    pub(in crate::planner) limit: usize,
    /// Whether, of equal rows, the last to arrive ranks first.
    pub(in crate::planner) prefers_later: bool,
    pub(in crate::planner) strategy: RankStrategy,
    /// Whether [`RankStrategy::Best`] gives a changelog, or only its final rows.
    pub(in crate::planner) gives_changes: bool,
}

/// The rows whose ROW_NUMBER is within a limit: the input's columns, and then that number.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TopN {
    pub(in crate::planner) input: LogicalPlan,
    pub(in crate::planner) ranking: Ranking,
    number: FieldRef,
    schema: DFSchemaRef,
}

impl TopN {
    pub(in crate::planner) fn new(
        input: LogicalPlan,
        ranking: Ranking,
        number: FieldRef,
    ) -> Result<Self> {
        let passed =
            input.schema().iter().map(|(table, field)| (table.cloned(), Arc::clone(field)));
        let fields = passed.chain([(None, Arc::clone(&number))]).collect();
        let schema = DFSchema::new_with_metadata(fields, input.schema().metadata().clone())?;
        Ok(Self { input, ranking, number, schema: Arc::new(schema) })
    }

    pub(in crate::planner) fn giving_changes(&self, gives_changes: bool) -> Self {
        Self { ranking: Ranking { gives_changes, ..self.ranking.clone() }, ..self.clone() }
    }

    /// The position of the row's number.
    pub(in crate::planner) fn number_column(&self) -> usize {
        self.schema.fields().len() - 1
    }
}

impl fmt::Display for Ranking {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let RankStrategy::InWindow(windows, _) = self.strategy {
            write!(f, "{windows}, ")?;
        }
        let mut order: Vec<_> = self.order.iter().map(SortExpr::to_string).collect();
        order.push(format!("arrival {}", if self.prefers_later { "DESC" } else { "ASC" }));
        write!(f, "keys=[{}], order=[{}], limit={}", list(&self.keys), order.join(", "), self.limit)
    }
}

impl UserDefinedLogicalNodeCore for TopN {
    fn name(&self) -> &str {
        "TopN"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        let Ranking { keys, order, .. } = &self.ranking;
        keys.iter().chain(order.iter().map(|it| &it.expr)).cloned().collect()
    }

    fn necessary_children_exprs(&self, needed: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![needed.iter().copied().filter(|at| *at < self.number_column()).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "TopN: {}", self.ranking)
    }

    fn with_exprs_and_inputs(&self, mut keys: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let order = self.ranking.order.iter().zip(keys.split_off(self.ranking.keys.len()));
        let order = order.map(|(order, expr)| order.with_expr(expr)).collect();
        let ranking = Ranking { keys, order, ..self.ranking };
        Self::new(only(inputs)?, ranking, Arc::clone(&self.number))
    }
}
