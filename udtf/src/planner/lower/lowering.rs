//! What the planning of every operator shares.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::PhysicalExpr;

use super::signature::typed_columns;
use crate::expr::{Usage, physical_expr};
use crate::operator::{ColumnNames, KeySelector, KeyedExec, KeyedOperator, KeyedPlan};
use crate::state::StateSignature;
use crate::step::{JobSettings, Pipeline, SharedScans, StepPlan};
use crate::stream::{RowOrder, Stream, StreamLayout};

#[derive(Clone, Copy)]
pub(super) struct Lowering<'a> {
    pub(super) state: &'a SessionState,
    pub(super) settings: &'a JobSettings,
    pub(super) shared: &'a SharedScans,
    pub(super) pipeline: &'a Arc<Pipeline>,
}

/// What the planner says of a keyed operator.
pub(super) struct KeyedNode<'a> {
    pub(super) operator: Arc<dyn KeyedOperator>,
    /// What EXPLAIN shows after its name.
    pub(super) description: String,
    pub(super) signature: StateSignature,
    /// The names of its keys and its calls, which name the columns of its state.
    pub(super) names: ColumnNames,
    pub(super) inputs: Vec<KeyedInput<'a>>,
    /// The node whose rows it gives, and the system columns that it adds to them.
    pub(super) plan: &'a LogicalPlan,
    pub(super) has_kinds: bool,
    pub(super) has_arrivals: bool,
    pub(super) order: RowOrder,
}

/// An input of a keyed operator: its logical plan, its stream, and what selects its keys.
pub(super) type KeyedInput<'a> = (&'a LogicalPlan, Stream, KeySelector);

impl<'a> KeyedNode<'a> {
    /// An operator that gives the rows of `plan`, with no system column.
    pub(super) fn new(
        operator: impl KeyedOperator,
        (description, signature): (String, StateSignature),
        inputs: Vec<KeyedInput<'a>>,
        plan: &'a LogicalPlan,
        order: RowOrder,
    ) -> Self {
        let (operator, names) = (Arc::new(operator), ColumnNames::default());
        Self {
            operator,
            description,
            signature,
            names,
            inputs,
            plan,
            has_kinds: false,
            has_arrivals: false,
            order,
        }
    }

    /// Sets the names of the keys, for an operator that has no calls.
    pub(super) fn with_key_names(self, keys: Vec<String>) -> Self {
        Self { names: ColumnNames { keys, ..ColumnNames::default() }, ..self }
    }
}

impl Lowering<'_> {
    pub(super) fn expr(self, expr: &Expr, input: &LogicalPlan) -> Result<Arc<dyn PhysicalExpr>> {
        physical_expr(expr, Usage::Value, input.schema(), self.state.execution_props())
    }

    pub(super) fn exprs(
        self,
        exprs: &[Expr],
        input: &LogicalPlan,
    ) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
        exprs.iter().map(|expr| self.expr(expr, input)).collect()
    }

    /// `stream`, the plan of `input`, as an input with these `keys`.
    pub(super) fn keyed_input<'a>(
        self,
        input: &'a LogicalPlan,
        stream: Stream,
        keys: &[Expr],
    ) -> Result<KeyedInput<'a>> {
        let selector =
            KeySelector::new(stream.plan.schema(), self.exprs(keys, input)?, Vec::new())?;
        Ok((input, stream, selector))
    }

    /// Plans a keyed operator, with a stage boundary beneath it if the job has any.
    pub(super) fn keyed(self, node: KeyedNode) -> Result<Stream> {
        self.across_boundaries(self.keyed_plan(node))
    }

    pub(super) fn keyed_plan(self, node: KeyedNode) -> KeyedPlan {
        let KeyedNode {
            operator,
            description,
            signature,
            mut names,
            has_kinds,
            has_arrivals,
            order,
            ..
        } = node;
        let layout =
            StreamLayout { columns: node.plan.schema().fields().len(), has_kinds, has_arrivals };
        names.inputs = node.inputs.iter().map(|(input, ..)| typed_columns(input)).collect();
        names.outputs = typed_columns(node.plan);
        let may_drop =
            has_arrivals || node.inputs.iter().any(|(_, stream, _)| stream.layout.has_arrivals);
        let keeps_dropped =
            self.settings.monitor.record_writer().is_some() && (may_drop || node.inputs.len() > 1);
        // Late rows wait in the state with their records, and results with their ranks. A window
        // aggregate keeps neither.
        let signature = match operator.sort_columns() {
            Some(_) => signature,
            None => signature
                .contents(
                    "dropped rows",
                    [if keeps_dropped { "kept" } else { "counted" }.to_owned()],
                )
                .contents("order of results", [format!("{order:?}").to_lowercase()]),
        };
        let inputs =
            node.inputs.into_iter().map(|(_, stream, keys)| (stream, Arc::new(keys))).collect();
        let schema = layout.schema(node.plan.schema().as_arrow(), &self.settings.monitor);
        KeyedPlan {
            operator,
            description,
            signature,
            names,
            inputs,
            schema,
            layout,
            order,
            is_optional: false,
        }
    }

    pub(super) fn across_boundaries(self, mut plan: KeyedPlan) -> Result<Stream> {
        for (stream, keys) in &mut plan.inputs {
            if let Some(boundaries) = &self.settings.boundaries {
                let (pipeline, schema) = (Arc::clone(self.pipeline), stream.plan.schema());
                let sender =
                    StepPlan { stream: stream.clone(), pipeline, schema, order: plan.order };
                *stream = boundaries.beneath(sender, keys.partitioner());
            }
        }
        KeyedExec::plan(plan, self.pipeline)
    }
}

/// How many of `exprs` read a column of `input`.
pub(super) fn readers<'a>(
    column: usize,
    exprs: impl IntoIterator<Item = &'a Expr>,
    input: &LogicalPlan,
) -> usize {
    let is_it = |read| input.schema().maybe_index_of_column(read) == Some(column);
    exprs.into_iter().filter(|expr| expr.column_refs().into_iter().any(is_it)).count()
}
