//! Giving every window its place in the plan, and checking the column that it is laid over.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, Window};

use super::as_of::{as_of_time, resolve_as_of};
use super::conditions::settle_conditions;
use super::groups::Groups;
use super::markers::Marker;
use super::nodes::{Form, WindowAssign, node_of, plan_of};
use super::properties::{TimeRole, functions, properties, roles_of};
use super::table_function::windows_of;
use super::tables::stream_table;
use super::top_n::claim_top_n;
use crate::report::{KEEPS_TIME, refusal, unsupported};
use crate::source::StreamTable;
use crate::time::{TimeOptions, WindowKind};

/// Puts a [`WindowAssign`] beneath each GROUP BY that has a group window, marks the windows that
/// are in processing time, and finds each Top-N. One pass does all, as each gives roles to the
/// next.
pub(super) fn attach_windows(plan: LogicalPlan, time: &TimeOptions) -> Result<LogicalPlan> {
    settle_conditions(plan)?
        .transform_up_with_subqueries(|plan| {
            let attached = match &plan {
                LogicalPlan::Filter(filter) => claim_top_n(filter, time)?,
                LogicalPlan::Join(join) => resolve_as_of(join)?,
                LogicalPlan::Window(window) => over_the_clock(window)?,
                _ if let Some(assign) = node_of::<WindowAssign>(&plan) => {
                    Some(plan_of(checked(assign.clone())?))
                }
                _ => with_group_window(&plan)?,
            };
            Ok(attached.map_or(Transformed::no(plan), Transformed::yes))
        })
        .data()
}

/// The tables that `plan` joins `FOR SYSTEM_TIME AS OF` anything but a processing time.
///
/// Such a table must be read as a stream of versions, where any other is looked up. A catalog can
/// plan a query over tables with no rows, and ask this before it opens them.
pub fn tables_as_of_event_time(
    plan: &LogicalPlan,
    config: &ConfigOptions,
) -> Vec<Arc<StreamTable>> {
    let mut tables = Vec::new();
    let _ = plan.apply_with_subqueries(|plan| {
        if let LogicalPlan::Join(join) = plan
            && let Some(time) = as_of_time(join)
        {
            // Its windows give their roles once they are attached. An error comes again later.
            let attached = attach_windows(LogicalPlan::clone(&join.left), &TimeOptions::of(config));
            if !roles_of(std::slice::from_ref(time), attached.as_ref().unwrap_or(&join.left))[0]
                .is_processing_time()
            {
                join.right.apply(|plan| {
                    if let LogicalPlan::TableScan(scan) = plan {
                        tables.extend(stream_table(scan));
                    }
                    Ok(TreeNodeRecursion::Continue)
                })?;
            }
        }
        Ok(TreeNodeRecursion::Continue)
    });
    tables
}

/// `input` with a last column of `clock`, a call of PROCTIME().
fn with_clock(input: &LogicalPlan, clock: &Expr) -> Result<(LogicalPlan, Column)> {
    let column = Column::from_name("$proctime");
    let passed = input.schema().columns().into_iter().map(Expr::Column);
    let exprs = passed.chain([clock.clone().alias(&column.name)]).collect();
    Ok((LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input.clone()))?), column))
}

/// Gives `OVER (ORDER BY PROCTIME())` a column to follow.
fn over_the_clock(window: &Window) -> Result<Option<LogicalPlan>> {
    let order = functions(window).next().and_then(|function| function.params.order_by.first());
    let Some(order) = order.filter(|order| Marker::ProcessingTime.is_called_by(&order.expr)) else {
        return Ok(None);
    };
    let (input, column) = with_clock(&window.input, &order.expr)?;
    let follow = |expr: Expr| match expr == order.expr {
        true => Ok(Transformed::yes(Expr::Column(column.clone()))),
        false => Ok(Transformed::no(expr)),
    };
    let mut exprs = Vec::new();
    for expr in &window.window_expr {
        let name = expr.schema_name().to_string();
        exprs.push(expr.clone().transform_up(follow)?.data.unalias().alias(name));
    }
    let over = Arc::new(LogicalPlan::Window(Window::try_new(exprs, Arc::new(input))?));
    let columns = window.schema.columns().into_iter().map(Expr::Column).collect();
    Ok(Some(LogicalPlan::Projection(Projection::try_new(columns, over)?)))
}

fn with_group_window(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return Ok(None) };
    let Some(Groups { keys, sets, .. }) = Groups::of(plan)? else { return Ok(None) };
    let window_in = |key| match Marker::of(key)? {
        (Marker::Bound(kind, _), [time, intervals @ ..]) => Some((kind, time, intervals)),
        _ => None,
    };
    let found = keys.iter().find_map(window_in);
    let Some((kind, time, intervals)) = found.filter(|f| f.2.len() == f.0.lengths().len()) else {
        return Ok(None);
    };
    let span = time.column_refs().into_iter().find_map(|column| column.spans().first());
    let (input, time) = match time {
        Expr::Column(time) => (LogicalPlan::clone(&aggregate.input), time.clone()),
        clock if Marker::ProcessingTime.is_called_by(clock) => with_clock(&aggregate.input, clock)?,
        _ => {
            let function = kind.name();
            let message =
                format!("{function} in GROUP BY needs a time attribute, not an expression");
            return Err(refusal(
                message,
                span,
                "declare it as a computed column, with a WATERMARK",
            ));
        }
    };
    let mut partition = Vec::new();
    if kind == WindowKind::Session {
        if !sets.is_empty() {
            let message = "GROUP BY SESSION(…) with GROUPING SETS is not supported";
            return Err(unsupported(message, span, "use the table function SESSION"));
        }
        partition.extend(keys.iter().filter(|key| window_in(key).is_none()).cloned());
    }
    let windows = windows_of(kind, intervals.iter().map(|i| (i.clone(), span)).collect())?;
    let assign = checked(WindowAssign::new(input, time, windows, partition, span, Form::GroupBy)?)?;

    let first_bound = assign.bounds_from();
    let input = Arc::new(plan_of(assign));
    let to_column = |key: Expr| {
        let Some((Marker::Bound(_, bound), _)) = Marker::of(&key) else {
            return Ok(Transformed::no(key));
        };
        let column = Column::from(input.schema().qualified_field(first_bound + bound as usize));
        Ok(Transformed::yes(Expr::Column(column).alias(key.schema_name().to_string())))
    };
    let keys = aggregate.group_expr.iter().map(|key| key.clone().transform_up(to_column).data());
    let (keys, calls) = (keys.collect::<Result<_>>()?, aggregate.aggr_expr.clone());
    let schema = Arc::clone(&aggregate.schema);
    Ok(Some(LogicalPlan::Aggregate(Aggregate::try_new_with_schema(input, keys, calls, schema)?)))
}

/// Checks that the window is over a time attribute. A watermark says nothing about any other
/// column, so no other can close windows.
fn checked(mut assign: WindowAssign) -> Result<WindowAssign> {
    let WindowAssign { input, time, span, .. } = &assign;
    let function = assign.windows.kind().name();
    let role = properties(input).roles[input.schema().index_of_column(time)?];
    if role.is_time_attribute() || !properties(input).has_watermark {
        assign.windows.is_processing_time |= role.is_processing_time();
        return Ok(assign);
    }
    if let TimeRole::Lost(operator) = role {
        let message = format!("{function} over {operator} of a stream is not supported");
        return Err(unsupported(message, *span, KEEPS_TIME));
    }
    let message =
        format!("{function} needs a time attribute, but `{}` has no watermark", time.name);
    Err(refusal(message, *span, time_attribute_help(input, &time.name)))
}

/// The help for a window over `column` of `input`, which is not a time attribute.
fn time_attribute_help(input: &LogicalPlan, column: &str) -> String {
    let attribute = properties(input).roles.iter().position(|role| role.is_time_attribute());
    match attribute.map(|column| input.schema().field(column).name()) {
        Some(name) => format!("use `{name}`, or declare the WATERMARK for `{column}`"),
        None => {
            "pass the WATERMARK's column on unchanged; after a window, use `window_time`".into()
        }
    }
}
