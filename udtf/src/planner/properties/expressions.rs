//! The properties of expressions.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility, Window, WindowFunctionDefinition};

use super::role::{TimeRole, passed_column};
use crate::planner::groups::Groups;
use crate::planner::markers::Marker;

/// The role of each of `exprs` over `input`, whose columns have the roles `beneath`.
pub(super) fn expression_roles(
    exprs: &[Expr],
    input: &LogicalPlan,
    beneath: &[TimeRole],
) -> Vec<TimeRole> {
    // Finding a column takes a search, which most plans do not repay.
    let has_roles = beneath.iter().any(|role| *role != TimeRole::Plain);
    let passed = |expr: &Expr| has_roles.then(|| passed_column(expr, input)).flatten();
    exprs
        .iter()
        .map(|expr| passed(expr).map_or_else(|| computed_role(expr), |at| beneath[at]))
        .collect()
}

pub(super) fn computed_role(expr: &Expr) -> TimeRole {
    if Marker::ProcessingTime.is_called_by(expr) {
        TimeRole::ProcessingTime
    } else {
        TimeRole::Plain
    }
}

/// The roles of the keys of a GROUP BY. A key that some grouping set leaves out has none.
pub(super) fn group_key_roles(
    groups: &Groups,
    input: &LogicalPlan,
    beneath: &[TimeRole],
) -> Vec<TimeRole> {
    let roles = expression_roles(&groups.keys, input, beneath).into_iter().enumerate();
    roles
        .map(|(key, role)| if groups.is_in_every_set(key) { role } else { TimeRole::Plain })
        .collect()
}

/// Whether `expr` gives the same value for the same row, whenever it is computed.
pub(crate) fn is_deterministic(expr: &Expr) -> bool {
    !expr.exists(|part| Ok(is_nondeterministic_call(part))).unwrap_or(true)
}

pub(crate) fn is_nondeterministic_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable)
}

/// The positions of the columns of `input` that `exprs` read.
pub(crate) fn columns_read<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    input: &LogicalPlan,
) -> Vec<usize> {
    let columns = exprs.into_iter().flat_map(Expr::column_refs);
    columns.filter_map(|column| input.schema().maybe_index_of_column(column)).collect()
}

pub(crate) fn without_alias(expr: &Expr) -> &Expr {
    if let Expr::Alias(alias) = expr { without_alias(&alias.expr) } else { expr }
}

/// The functions of `window`. DataFusion gives them all the same PARTITION BY and ORDER BY.
pub(crate) fn functions(window: &Window) -> impl Iterator<Item = &WindowFunction> {
    window.window_expr.iter().filter_map(|expr| match without_alias(expr) {
        Expr::WindowFunction(function) => Some(function.as_ref()),
        _ => None,
    })
}

/// Whether `function` is ROW_NUMBER or its like. Without a watermark, DataFusion computes those.
pub(crate) fn is_ranking(function: &WindowFunction) -> bool {
    matches!(&function.fun, WindowFunctionDefinition::WindowUDF(f) if !EDGES.contains(&f.name()))
}

/// The functions other than aggregates that run on a stream.
pub(crate) const EDGES: [&str; 4] = ["lag", "lead", "first_value", "last_value"];
