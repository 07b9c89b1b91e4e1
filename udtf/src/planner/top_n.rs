//! Recognizing Top-N and deduplication: a WHERE that bounds a stream's ROW_NUMBER.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator, Window};

use super::conditions::filtered;
use super::nodes::{RankStrategy, Ranking, TopN, WindowAssign, node_of, plan_of};
use super::properties::{TimeRole, functions, passed_column, properties, roles_of, window_of};
use crate::expr::constant;
use crate::time::TimeOptions;

/// `filter` with a [`TopN`] in place of the ROW_NUMBER that it bounds.
pub(super) fn claim_top_n(filter: &Filter, time: &TimeOptions) -> Result<Option<LogicalPlan>> {
    let mut parts = split_conjunction_owned(filter.predicate.clone());
    for at in 0..parts.len() {
        let Some((column, limit, says_no_more)) = upper_bound(&parts[at], &filter.input) else {
            continue;
        };
        if let Some(input) = limited(&filter.input, column, limit.max(1) as usize, time)? {
            if says_no_more && limit >= 1 {
                parts.remove(at);
            }
            return filtered(parts, input).map(Some);
        }
    }
    Ok(None)
}

/// The column of `input` that `condition` bounds, its highest value, and whether that is all.
fn upper_bound(condition: &Expr, input: &LogicalPlan) -> Option<(usize, i64, bool)> {
    let number = |expr: &Expr| {
        let value = constant(expr.clone()).filter(|value| value.data_type().is_numeric())?;
        let whole = value.cast_to(&DataType::Int64).ok()?;
        let is_whole = whole.cast_to(&value.data_type()).ok()? == value;
        if let (ScalarValue::Int64(number), true) = (whole, is_whole) { number } else { None }
    };
    let bound = |column: &Expr, op, limit: &Expr| {
        let column = numbered_column(column, input)?;
        match op {
            Operator::LtEq => Some((column, number(limit)?, true)),
            Operator::Lt => Some((column, number(limit)?.saturating_sub(1), true)),
            Operator::Eq => number(limit).map(|limit| (column, limit, limit == 1)),
            _ => None,
        }
    };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            bound(left, *op, right).or_else(|| bound(right, op.swap()?, left))
        }
        Expr::Between(it) if !it.negated => {
            Some((numbered_column(&it.expr, input)?, number(&it.high)?, false))
        }
        Expr::InList(it) if !it.negated => {
            let column = numbered_column(&it.expr, input)?;
            Some((column, it.list.iter().try_fold(0, |most, n| Some(number(n)?.max(most)))?, false))
        }
        _ => None,
    }
}

/// As [`passed_column`], through the casts that give a row's number its type.
fn numbered_column(expr: &Expr, input: &LogicalPlan) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => numbered_column(&alias.expr, input),
        Expr::Cast(cast) if cast.field.data_type().is_numeric() => {
            numbered_column(&cast.expr, input)
        }
        other => passed_column(other, input),
    }
}

/// `plan` with no more than `limit` in `column`, if that is a stream's ROW_NUMBER.
fn limited(
    plan: &LogicalPlan,
    column: usize,
    limit: usize,
    time: &TimeOptions,
) -> Result<Option<LogicalPlan>> {
    let column = match plan {
        LogicalPlan::Window(window) if column == window.input.schema().fields().len() => {
            return Ok(top_n(window, limit, time)?.map(plan_of));
        }
        LogicalPlan::Projection(it) => numbered_column(&it.expr[column], &it.input),
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => Some(column),
        _ => None,
    };
    let Some(column) = column else { return Ok(None) };
    let input = limited(plan.inputs()[0], column, limit, time)?;
    input.map(|input| plan.with_new_exprs(plan.expressions(), vec![input])).transpose()
}

fn top_n(window: &Window, limit: usize, time: &TimeOptions) -> Result<Option<TopN>> {
    let input = window.input.as_ref();
    let is_alone = window.window_expr.len() == 1;
    let Some(function) = functions(window).find(|it| is_alone && it.fun.name() == "row_number")
    else {
        return Ok(None);
    };
    let (keys, mut order) =
        (function.params.partition_by.clone(), function.params.order_by.clone());
    // Deduplication keeps one row, by one time.
    let only = order.first().filter(|_| order.len() == 1 && limit == 1);
    let role =
        only.map_or(TimeRole::Plain, |it| roles_of(std::slice::from_ref(&it.expr), input)[0]);
    let is_by_time = role.is_processing_time()
        || (role.is_time_attribute()
            && properties(input).has_watermark
            && !properties(input).must_retract);
    let only_appends = !properties(input).updates.under(time);
    let window_of = window_of(&roles_of(&keys, input)).filter(|_| only_appends);
    if !properties(input).is_stream()
        && !is_by_time
        && !window_of.is_some_and(|it| it.0.is_processing_time)
    {
        return Ok(None);
    }
    let is_first = only.is_some_and(|it| it.asc);
    let is_windowed = |it: &Expr| passed_column(it, input).is_some_and(|at| is_windowed(input, at));
    let prefers_later = only.is_some_and(|it| !it.asc && (is_by_time || is_windowed(&it.expr)));
    if role.is_processing_time() {
        order.clear();
    }
    let strategy = match window_of {
        Some((windows, end)) => RankStrategy::InWindow(windows, end),
        None if is_by_time && is_first && only_appends => RankStrategy::First,
        None => RankStrategy::Best,
    };
    let ranking = Ranking { keys, order, limit, prefers_later, strategy, gives_changes: false };
    let number = Arc::clone(&window.schema.fields()[input.schema().fields().len()]);
    TopN::new(input.clone(), ranking, number).map(Some)
}

/// Whether the column `at` of `plan` is the time that a window function was laid over.
fn is_windowed(plan: &LogicalPlan, at: usize) -> bool {
    match plan {
        LogicalPlan::Projection(it) => {
            passed_column(&it.expr[at], &it.input).is_some_and(|at| is_windowed(&it.input, at))
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => is_windowed(plan.inputs()[0], at),
        _ => node_of::<WindowAssign>(plan)
            .is_some_and(|it| it.input.schema().maybe_index_of_column(&it.time) == Some(at)),
    }
}
