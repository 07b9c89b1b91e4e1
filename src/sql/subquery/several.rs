//! `(a, b) IN (SELECT x, y …)`.
//!
//! DataFusion plans only a subquery of one column. So it is given one that selects a row, and the
//! join takes both rows apart again.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, SetExpr, TableFactor, VisitorMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::error::{Error, Result};
use crate::sql::syntax::visit::{proceed, visit_mut};

/// The name of that column.
const ROW: &str = "$row";

/// Makes each such subquery in `query` select a row.
pub(in crate::sql) fn select_rows(query: &mut ast::Query) -> Result<()> {
    visit_mut(query, &mut RowSelector)
}

struct RowSelector;

impl VisitorMut for RowSelector {
    type Break = Error;

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        match expr {
            ast::Expr::InSubquery { expr, subquery, .. }
                if let ast::Expr::Tuple(values) = &**expr =>
            {
                proceed(select_row(subquery, values.len()))
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

fn select_row(query: &mut Box<ast::Query>, width: usize) -> Result<()> {
    let names = Vec::from_iter((0..width).map(|at| format!("`${at}`"))).join(", ");
    let text = format!("SELECT ({names}) AS `{ROW}` FROM (SELECT 1) AS `$in` ({names})");
    let outer =
        Parser::new(&GenericDialect).try_with_sql(&text).and_then(|mut it| it.parse_query());
    let inner = std::mem::replace(query, outer.map_err(Error::internal)?);
    if let SetExpr::Select(select) = query.body.as_mut()
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        *subquery = inner;
    }
    Ok(())
}

/// What IN compares of `value`, which is over `schema`: itself, or its fields if `subquery` is one of those.
pub(super) fn compared(
    value: Expr,
    schema: &DFSchema,
    subquery: &LogicalPlan,
) -> datafusion::common::Result<Vec<Expr>> {
    let selects_row = subquery.schema().fields().first().is_some_and(|it| it.name() == ROW);
    Ok(match selects_row.then(|| value.get_type(schema)).transpose()? {
        Some(DataType::Struct(fields)) => {
            fields.iter().map(|field| get_field(value.clone(), field.name().as_str())).collect()
        }
        _ => vec![value],
    })
}
