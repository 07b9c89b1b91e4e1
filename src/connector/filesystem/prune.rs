//! Telling from its folders and its metadata that a file has no row for a query.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{Field, SchemaRef};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::utils::collect_columns;

/// A query's filter, taken apart at its ANDs and ORs.
#[derive(Debug)]
pub(super) enum Filter {
    Both(Box<[Filter; 2]>),
    Either(Box<[Filter; 2]>),
    Test {
        condition: Arc<dyn PhysicalExpr>,
        /// The table's columns, and the positions of those that the condition reads.
        schema: SchemaRef,
        read: Vec<usize>,
    },
}

impl Filter {
    pub(super) fn new(condition: &Arc<dyn PhysicalExpr>, schema: &SchemaRef) -> Self {
        let binary = condition.downcast_ref::<BinaryExpr>();
        let sides =
            |it: &BinaryExpr| Box::new([it.left(), it.right()].map(|it| Self::new(it, schema)));
        match binary.map(|binary| (binary.op(), binary)) {
            Some((Operator::And, binary)) => Self::Both(sides(binary)),
            Some((Operator::Or, binary)) => Self::Either(sides(binary)),
            _ => Self::Test {
                read: collect_columns(condition).iter().map(|column| column.index()).collect(),
                condition: Arc::clone(condition),
                schema: Arc::clone(schema),
            },
        }
    }

    /// Whether a row may pass, given the one value that some columns are known to have. A test that
    /// fails is left for the query, which knows whether that matters.
    pub(super) fn may_pass(&self, known: &impl Fn(&Field) -> Option<ArrayRef>) -> bool {
        let (condition, schema, read) = match self {
            Self::Both(sides) => return sides.iter().all(|side| side.may_pass(known)),
            Self::Either(sides) => return sides.iter().any(|side| side.may_pass(known)),
            Self::Test { condition, schema, read } => (condition, schema, read),
        };
        let verdict = || {
            let values = read.iter().map(|at| Some((*at, known(schema.field(*at))?)));
            let values = values.collect::<Option<Vec<_>>>()?;
            let mut row =
                Vec::from_iter(schema.fields().iter().map(|it| new_null_array(it.data_type(), 1)));
            values.into_iter().for_each(|(at, value)| row[at] = value);
            let row = RecordBatch::try_new(Arc::clone(schema), row).ok()?;
            let holds = condition.evaluate(&row).ok()?.into_array(1).ok()?;
            Some(holds.is_valid(0) && holds.as_boolean_opt()?.value(0))
        };
        verdict().unwrap_or(true)
    }
}
