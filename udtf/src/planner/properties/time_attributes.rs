//! What the columns of a plan mean for event time.
//!
//! As in Flink, a column keeps its role only while it is passed on untouched, under any name.

use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Join, LogicalPlan, Union, Window};

use super::expressions::{computed_role, expression_roles, functions, is_ranking};
use super::join_kind::JoinKind;
use super::node::Properties;
use super::node_kind::NodeKind;
use super::role::{TimeRole, WindowOrigin, passed_column, window_of};
use crate::operator::Output;
use crate::planner::nodes::{
    RankStrategy, StateTtl, TemporalJoin, TopN, WindowAggregate, WindowAssign, node_of,
};
use crate::planner::tables::{scanned_columns, stream_table};
use crate::time::{Bound, WindowKind};

fn after_groups(keys: &[TimeRole]) -> Vec<TimeRole> {
    let is_window = window_of(keys).is_some();
    let role = |role| match role {
        TimeRole::Bound(bound, origin) if is_window => {
            TimeRole::Bound(bound, WindowOrigin { is_aggregated: true, ..origin })
        }
        _ => TimeRole::Plain,
    };
    keys.iter().copied().map(role).collect()
}

/// The role of each column of `plan`.
pub(super) fn time_attributes(
    plan: &LogicalPlan,
    kind: &NodeKind,
    inputs: &[Properties],
) -> Vec<TimeRole> {
    let mut roles = match plan {
        LogicalPlan::TableScan(scan) if let Some(table) = stream_table(scan) => {
            let role = |column| match table.event_time() == Some(column) {
                true => TimeRole::EventTime,
                false => computed_role(table.column(column)),
            };
            scanned_columns(scan).into_iter().map(role).collect()
        }
        LogicalPlan::Projection(projection) => {
            expression_roles(&projection.expr, &projection.input, &inputs[0].roles)
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => inputs[0].roles.clone(),
        LogicalPlan::Unnest(unnest) => {
            unnest.dependency_indices.iter().map(|column| inputs[0].roles[*column]).collect()
        }
        LogicalPlan::Window(window) => after_over(window, &inputs[0].roles),
        LogicalPlan::Union(union) => after_union(union, inputs),
        _ if let NodeKind::Join(join, kind) = kind => after_join(join, *kind, inputs),
        _ if node_of::<StateTtl>(plan).is_some() => inputs[0].roles.clone(),
        _ if node_of::<TemporalJoin>(plan).is_some() => {
            inputs[0].roles.iter().map(|role| role.without_window()).collect()
        }
        _ if let NodeKind::TopN(top) = kind => after_top_n(top, &inputs[0].roles),
        _ if let Some(assign) = node_of::<WindowAssign>(plan) => {
            let origin = WindowOrigin { windows: assign.windows, is_aggregated: false };
            // As in Flink, `window_time` is the only time attribute from here on.
            let mut roles = vec![TimeRole::Plain; assign.bounds_from()];
            roles.extend(Bound::ALL.map(|bound| TimeRole::Bound(bound, origin)));
            roles
        }
        _ if let Some(aggregate) = node_of::<WindowAggregate>(plan) => {
            let origin = WindowOrigin { windows: aggregate.windows, is_aggregated: true };
            let role = |output: &Output| match output {
                Output::Bound(bound) => TimeRole::Bound(*bound, origin),
                Output::Key(_) | Output::Call(_) => TimeRole::Plain,
            };
            aggregate.outputs.iter().map(role).collect()
        }
        _ if let NodeKind::Groups(_, keys) = kind => after_groups(keys),
        _ => Vec::new(),
    };
    roles.resize(plan.schema().fields().len(), TimeRole::Plain);
    roles
}

/// A column has a role if it has it in every input. One with no watermark has no late rows, and so
/// fits any event time.
fn after_union(union: &Union, inputs: &[Properties]) -> Vec<TimeRole> {
    let role = |column: usize| {
        let all = inputs.iter().map(|input| input.roles[column]);
        let mut streams =
            inputs.iter().filter(|it| it.is_stream()).map(|it| it.roles[column]).peekable();
        match inputs[0].roles[column] {
            // Equal sessions of two inputs may close in different steps.
            TimeRole::Bound(Bound::Start | Bound::End, it)
                if it.windows.kind() == WindowKind::Session =>
            {
                TimeRole::Plain
            }
            first if all.clone().all(|role| role == first) => first,
            _ if all.clone().all(TimeRole::is_processing_time) => TimeRole::ProcessingTime,
            _ if streams.peek().is_some()
                && streams.all(|it| it.without_window() == TimeRole::EventTime) =>
            {
                TimeRole::EventTime
            }
            _ => TimeRole::Plain,
        }
    };
    (0..union.schema.fields().len()).map(role).collect()
}

fn after_join(join: &Join, kind: JoinKind, inputs: &[Properties]) -> Vec<TimeRole> {
    let of_side = |side: usize| {
        let roles = inputs[side].roles.iter().enumerate();
        roles.map(move |(at, role)| kind.pass(join.join_type, (side, at), *role))
    };
    (0..2).flat_map(of_side).collect()
}

fn after_top_n(TopN { input, ranking, .. }: &TopN, beneath: &[TimeRole]) -> Vec<TimeRole> {
    let time = ranking.order.first().map(|order| passed_column(&order.expr, input));
    let role = |(at, role): (usize, TimeRole)| match ranking.strategy {
        RankStrategy::InWindow(..) => role.after_window(),
        RankStrategy::First
            if role.is_processing_time() || time.is_none_or(|time| time == Some(at)) =>
        {
            role.without_window()
        }
        RankStrategy::First => TimeRole::Plain,
        RankStrategy::Best if role == TimeRole::EventTime => role,
        RankStrategy::Best => role.lost_in("a Top-N or keep-last deduplication of windows"),
    };
    beneath.iter().copied().enumerate().map(role).collect()
}

/// OVER holds rows back by the column that it is ordered by. That keeps its role, and so do the
/// bounds of windows that are aggregated already.
fn after_over(window: &Window, beneath: &[TimeRole]) -> Vec<TimeRole> {
    let order = functions(window).next().and_then(|f| f.params.order_by.first());
    let order = order.and_then(|order| passed_column(&order.expr, &window.input));
    let is_in_event_time = order.is_some_and(|column| {
        beneath[column].is_time_attribute() && !beneath[column].is_processing_time()
    });
    let role = |role: TimeRole| match role {
        TimeRole::EventTime | TimeRole::Bound(_, WindowOrigin { is_aggregated: true, .. })
            if is_in_event_time =>
        {
            role
        }
        TimeRole::Bound(Bound::Time, _) if is_in_event_time => role,
        TimeRole::Bound(Bound::Start | Bound::End, _) => TimeRole::Plain,
        _ => role.lost_in("OVER"),
    };
    beneath.iter().copied().map(role).collect()
}

/// The position of the time attribute that `window` follows, if it is OVER on a stream.
pub(super) fn time_of_over(window: &Window, input: &Properties) -> Option<(usize, TimeRole)> {
    let first = &functions(window).next()?.params;
    let is_alike = |function: &WindowFunction| {
        let WindowFunction { params, .. } = function;
        (!is_ranking(function) || crate::aggregate::Ranking::named(function.fun.name()).is_some())
            && params.order_by == first.order_by
            && params.partition_by == first.partition_by
    };
    let [order] = first.order_by.as_slice() else { return None };
    let column = passed_column(&order.expr, &window.input)?;
    let role = input.roles[column];
    let is_stream = role.is_processing_time() || (role.is_time_attribute() && input.has_watermark);
    (is_stream && !input.must_retract && order.asc && functions(window).all(is_alike))
        .then_some((column, role))
}
