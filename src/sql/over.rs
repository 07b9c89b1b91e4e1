//! What DataFusion ignores in OVER: a window that extends a named one, and the unit of a RANGE.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::utils::find_window_exprs;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, WindowFrameBound, WindowFrameUnits,
};

use datafusion::common::Span;
use datafusion::sql::sqlparser::ast::{
    self, NamedWindowDefinition, NamedWindowExpr, VisitorMut, WindowSpec, WindowType,
};

use super::syntax::visit::visit_mut;
use crate::error::{Error, Result};

/// Spells out each window that extends a named one, as in `OVER (w ROWS 2 PRECEDING)`.
pub(super) fn extend_windows(query: &mut ast::Query) -> Result<()> {
    visit_mut(query, &mut NamedWindows(Vec::new()))
}

/// The named windows of each SELECT that the walk is inside.
struct NamedWindows(Vec<Vec<(String, WindowSpec)>>);

impl VisitorMut for NamedWindows {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        let mut known = Vec::new();
        for NamedWindowDefinition(name, window) in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(spec) = window {
                extend(spec, &known)?;
                known.push((name.value.clone(), spec.clone()));
            }
        }
        self.0.push(known);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut ast::Select) -> ControlFlow<Error> {
        self.0.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        match expr {
            ast::Expr::Function(ast::Function {
                over: Some(WindowType::WindowSpec(spec)), ..
            }) => extend(spec, self.0.last().map_or(&[], Vec::as_slice)),
            _ => ControlFlow::Continue(()),
        }
    }
}

fn extend(spec: &mut WindowSpec, known: &[(String, WindowSpec)]) -> ControlFlow<Error> {
    let Some(name) = spec.window_name.take() else { return ControlFlow::Continue(()) };
    let refuse = |message: String| {
        ControlFlow::Break(Error::script(message).at(Span::try_from_sqlparser_span(name.span)))
    };
    let Some((_, base)) = known.iter().find(|(known, _)| *known == name.value) else {
        return refuse(format!("no WINDOW clause defines `{name}`"));
    };
    if !spec.partition_by.is_empty()
        || (!spec.order_by.is_empty() && !base.order_by.is_empty())
        || (spec.window_frame.is_some() && base.window_frame.is_some())
    {
        return refuse(format!(
            "only an ORDER BY or a frame that `{name}` lacks can be added to it"
        ));
    }
    spec.partition_by = base.partition_by.clone();
    spec.order_by.extend(base.order_by.iter().cloned());
    spec.window_frame = spec.window_frame.take().or_else(|| base.window_frame.clone());
    ControlFlow::Continue(())
}

/// Refuses a RANGE of a bare number over times, which DataFusion would read in some unit.
pub(super) fn check_ranges(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|plan| {
        let LogicalPlan::Window(window) = plan else { return Ok(TreeNodeRecursion::Continue) };
        for function in find_window_exprs(&window.window_expr) {
            let Expr::WindowFunction(function) = function else { continue };
            let (frame, order) = (&function.params.window_frame, &function.params.order_by);
            let (WindowFrameUnits::Range, [order]) = (frame.units, order.as_slice()) else {
                continue;
            };
            let number =
                [&frame.start_bound, &frame.end_bound].into_iter().find_map(|bound| match bound {
                    WindowFrameBound::Preceding(length) | WindowFrameBound::Following(length) => {
                        length.try_as_str()?.filter(|text| text.parse::<f64>().is_ok())
                    }
                    WindowFrameBound::CurrentRow => None,
                });
            let of = order.expr.get_type(window.input.schema())?;
            if let (Some(number), DataType::Timestamp(..) | DataType::Date32) = (number, of) {
                let span = order.expr.try_as_col().and_then(|column| column.spans().first());
                let message =
                    format!("a RANGE over times takes an INTERVAL, not the number {number}");
                let help = format!("write INTERVAL '{number}' SECOND, or count rows with ROWS");
                return Err(Error::script(message).at(span).with_help(help).into());
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}
