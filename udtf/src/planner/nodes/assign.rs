//! The logical node of a window function.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{Column, DFSchema, DFSchemaRef, ExprSchema, Result, Span};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::extension::{column_of, only};
use crate::planner::groups::list;
use crate::report::{not_a_timestamp, refusal};
use crate::time::{Bound, WindowKind, Windows};

/// How a window was written, which decides what its bounds are called.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    TableFunction,
    /// A group window. Its bounds get names that begin with `$`, since the input may have a
    /// `window_start` of its own.
    GroupBy,
}

/// A window function: its input's columns, then [`Bound::ALL`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct WindowAssign {
    pub(in crate::planner) input: LogicalPlan,
    pub(in crate::planner) time: Column,
    pub(in crate::planner) windows: Windows,
    /// What a SESSION is partitioned by.
    pub(in crate::planner) keys: Vec<Expr>,
    /// The place of the time column in the query.
    pub(in crate::planner) span: Option<Span>,
    form: Form,
    schema: DFSchemaRef,
}

impl WindowAssign {
    pub(in crate::planner) fn new(
        input: LogicalPlan,
        time: Column,
        mut windows: Windows,
        keys: Vec<Expr>,
        span: Option<Span>,
        form: Form,
    ) -> Result<Self> {
        let function = windows.kind().name();
        let time_type = input.schema().field_from_column(&time)?.data_type();
        let DataType::Timestamp(_, zone) = time_type else {
            return Err(not_a_timestamp(function, &time.name, time_type, span));
        };
        windows.is_zoned = zone.is_some();
        let mut fields: Vec<_> = input
            .schema()
            .iter()
            .map(|(table, field)| (table.cloned(), Arc::clone(field)))
            .collect();
        for bound in Bound::ALL {
            let name = format!("{}{}", if form == Form::GroupBy { "$" } else { "" }, bound.name());
            if input.schema().has_column_with_unqualified_name(&name) {
                let message = format!("{function} adds `{name}`, but its input has that column");
                return Err(refusal(message, span, format!("rename it there: {name} AS …")));
            }
            let zone = zone.clone().filter(|_| bound == Bound::Time);
            let field = Field::new(name, DataType::Timestamp(TimeUnit::Millisecond, zone), false);
            fields.push((None, Arc::new(field)));
        }
        let schema =
            DFSchema::new_with_metadata(fields, input.schema().inner().metadata().clone())?;
        Ok(Self { input, time, windows, keys, span, form, schema: Arc::new(schema) })
    }

    /// The position of the first bound.
    pub(in crate::planner) fn bounds_from(&self) -> usize {
        self.schema.fields().len() - Bound::ALL.len()
    }
}

impl UserDefinedLogicalNodeCore for WindowAssign {
    fn name(&self) -> &str {
        "WindowAssign"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.keys.iter().cloned().chain([Expr::Column(self.time.clone())]).collect()
    }

    /// A row that is filtered out still holds its session open.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let from = if self.windows.kind() == WindowKind::Session { 0 } else { self.bounds_from() };
        self.schema.fields()[from..].iter().map(|field| field.name().clone()).collect()
    }

    fn necessary_children_exprs(&self, needed: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![needed.iter().copied().filter(|column| *column < self.bounds_from()).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "WindowAssign: {}, time={}", self.windows, self.time)?;
        if self.keys.is_empty() { Ok(()) } else { write!(f, ", keys=[{}]", list(&self.keys)) }
    }

    fn with_exprs_and_inputs(&self, mut keys: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let time = column_of(keys.pop())?;
        Self::new(only(inputs)?, time, self.windows, keys, self.span, self.form)
    }
}
