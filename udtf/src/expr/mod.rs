//! Planning expressions, where DataFusion by itself would get them wrong or not plan them at all.

mod barrier;
mod short_circuit;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::PhysicalExpr;

pub(crate) use self::barrier::{keep_guarded, remove_barriers, separate_lists};
pub use self::short_circuit::physical_condition;
pub(crate) use self::short_circuit::{Usage, only_where, physical_expr, short_circuit};
use crate::time::Watermark;

/// Plans an expression that stands outside a query, and so has not been through its optimizer. Some
/// functions, COALESCE among them, can only be evaluated once they are simplified.
pub(crate) fn plan_expr(
    expr: Expr,
    schema: &DFSchema,
    session: &dyn Session,
) -> Result<Arc<dyn PhysicalExpr>> {
    let context = SimplifyContext::builder()
        .with_schema(Arc::new(schema.clone()))
        .with_config_options(Arc::clone(session.config().options()))
        .with_query_execution_start_time(session.execution_props().query_execution_start_time)
        .build();
    let simplifier = ExprSimplifier::new(context);
    let expr = simplifier.simplify(separate_lists(simplifier.coerce(expr, schema)?)?.data)?;
    physical_expr(&remove_barriers(expr)?.data, Usage::Value, schema, session.execution_props())
}

/// Whether `expr` always gives the same value for the same row.
pub(crate) fn is_immutable(expr: &Expr) -> bool {
    let may_vary = |part: &Expr| match part {
        Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
        _ => matches!(part, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)),
    };
    !expr.exists(|part| Ok(may_vary(part))).unwrap_or(true)
}

/// The value of an expression that reads no column.
pub(crate) fn constant(expr: Expr) -> Option<ScalarValue> {
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().build());
    let coerced = simplifier.coerce(expr, &DFSchema::empty()).ok()?;
    simplifier.simplify(coerced).ok()?.as_literal().cloned()
}

/// A timestamp that is computed from one timestamp column, and is taken to rise with it.
#[derive(Debug, Clone)]
pub struct TimeExpr {
    /// A schema with only the column that `expr` reads.
    input: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
}

impl TimeExpr {
    /// Plans `expr` over `schema`. `None` unless it is a timestamp that reads just one timestamp
    /// column, and is not volatile.
    pub(crate) fn plan(expr: &Expr, schema: &DFSchema, session: &dyn Session) -> Option<Self> {
        let [column] = Vec::from_iter(expr.column_refs())[..] else { return None };
        let (table, field) = schema.qualified_field_from_column(column).ok()?;
        let types = [field.data_type().clone(), expr.get_type(schema).ok()?];
        if expr.is_volatile() || !types.iter().all(|of| matches!(of, DataType::Timestamp(..))) {
            return None;
        }
        let field = (table.cloned(), Arc::new(arrow::datatypes::Field::clone(field)));
        let input = DFSchema::new_with_metadata(vec![field], Default::default()).ok()?;
        let expr = plan_expr(expr.clone().unalias(), &input, session).ok()?;
        Some(Self { input: Arc::clone(input.inner()), expr })
    }

    /// The name of the column that it reads.
    pub fn column(&self) -> &str {
        self.input.field(0).name()
    }

    /// Its watermark, given that of its column. `None` if it has no value at that time.
    pub fn watermark(&self, of_column: Watermark) -> Option<Watermark> {
        of_column.through(self.input.field(0).data_type(), |times| {
            let rows = RecordBatch::try_new(Arc::clone(&self.input), vec![times]).ok()?;
            self.expr.evaluate(&rows).ok()?.into_array(rows.num_rows()).ok()
        })
    }
}
