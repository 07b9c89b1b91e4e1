//! The upsert keys of a node.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Join, LogicalPlan, Projection, TableScan};

use super::expressions::{columns_read, is_deterministic};
use super::join_keys::JoinKeys;
use super::join_kind::JoinKind;
use super::node::{Properties, UpsertKey};
use super::node_kind::NodeKind;
use super::role::{TimeRole, passed_column, window_of};
use super::window_function::{assign_beneath, traced};
use crate::planner::groups::Groups;
use crate::planner::nodes::{StateTtl, TopN, node_of};
use crate::planner::tables::{scanned_columns, stream_table};
use crate::time::{Bound, WindowKind};

pub(super) fn upsert_keys(
    plan: &LogicalPlan,
    kind: &NodeKind,
    inputs: &[Properties],
) -> Vec<UpsertKey> {
    match (plan, kind) {
        (_, NodeKind::Groups(groups, roles)) => {
            group_keys(groups, roles, plan.inputs()[0]).into_iter().map(UpsertKey::new).collect()
        }
        (_, NodeKind::TopN(top @ TopN { input, ranking, .. })) => {
            let keys = ranking.keys.iter().map(|key| passed_column(key, input));
            let number = (ranking.limit > 1).then_some(Some(top.number_column()));
            Vec::from_iter(keys.chain(number).collect::<Option<_>>().map(UpsertKey::new))
        }
        (LogicalPlan::Projection(projection), _) => {
            inputs[0].upsert_keys.iter().filter_map(|key| project(key, projection)).collect()
        }
        (
            LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_),
            _,
        ) => inputs[0].upsert_keys.clone(),
        (_, NodeKind::Join(join, JoinKind::Regular)) => join_keys(join, inputs),
        (LogicalPlan::TableScan(scan), _) => Vec::from_iter(table_key(scan).map(UpsertKey::new)),
        _ if node_of::<StateTtl>(plan).is_some() => inputs[0].upsert_keys.clone(),
        _ => Vec::new(),
    }
}

/// The primary key of a changelog, if it is read. In a table that only appends, a key may repeat.
fn table_key(scan: &TableScan) -> Option<Vec<usize>> {
    let (table, columns) =
        (stream_table(scan).filter(|it| it.is_changelog())?, scanned_columns(scan));
    table.primary_key()?.into_iter().map(|at| columns.iter().position(|it| *it == at)).collect()
}

/// A side keeps its keys if each of its rows has at most one partner, and none is padded. Two keys
/// together always tell pairs apart.
fn join_keys(join: &Join, inputs: &[Properties]) -> Vec<UpsertKey> {
    let is_padded = match join.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
            return inputs[0].upsert_keys.clone();
        }
        JoinType::Inner => [false, false],
        JoinType::Left => [false, true],
        JoinType::Right => [true, false],
        _ => return Vec::new(),
    };
    let (equal, width) = (JoinKeys::of(join), join.left.schema().fields().len());
    let of_side = |side: usize| {
        let shift = move |columns: &[usize]| columns.iter().map(|at| at + side * width).collect();
        let shifted = move |key: &UpsertKey| UpsertKey {
            columns: shift(&key.columns),
            fixed_columns: shift(&key.fixed_columns),
        };
        inputs[side].upsert_keys.iter().map(shifted)
    };
    let is_unique = |side: usize| {
        inputs[side].upsert_keys.iter().any(|key| equal.decide(&key.columns, join, side))
    };
    let mut keys = Vec::from_iter(
        (0..2).filter(|side| !is_padded[*side] && is_unique(1 - side)).flat_map(of_side),
    );
    if let Some((left, right)) =
        of_side(0).next().zip(of_side(1).next()).filter(|_| keys.is_empty())
    {
        keys.push(UpsertKey::new([left.columns, right.columns].concat()));
    }
    keys
}

/// `key` after a projection, if that passes all its columns on.
fn project(
    key: &UpsertKey,
    Projection { expr: exprs, input, .. }: &Projection,
) -> Option<UpsertKey> {
    let passed = Vec::from_iter(exprs.iter().map(|expr| passed_column(expr, input)));
    let position = |column: &usize| passed.iter().position(|it| *it == Some(*column));
    let is_fixed = |at: &usize| {
        let read = columns_read([&exprs[*at]], input);
        read.iter().all(|column| key.fixed_columns.contains(column))
            && is_deterministic(&exprs[*at])
    };
    let columns = key.columns.iter().map(position).collect::<Option<_>>()?;
    Some(UpsertKey { columns, fixed_columns: (0..exprs.len()).filter(is_fixed).collect() })
}

/// The upsert keys of a GROUP BY. Each has all its plain keys and, for a window, any one bound that
/// tells the windows apart.
fn group_keys(groups: &Groups, roles: &[TimeRole], input: &LogicalPlan) -> Vec<Vec<usize>> {
    let all = 0..groups.key_columns();
    let Some((windows, _)) = window_of(roles) else { return vec![all.collect()] };
    let bound_at = |column: usize| match roles.get(column) {
        Some(TimeRole::Bound(bound, _)) => Some(*bound),
        _ => None,
    };
    let tells_apart = |column: &usize| match (bound_at(*column), windows.kind()) {
        (None, _) | (Some(Bound::Start), WindowKind::Cumulate | WindowKind::Session) => false,
        // When clocks go back, two sessions can end at one time on the wall.
        (Some(Bound::End), WindowKind::Session) => !windows.is_zoned,
        (Some(Bound::Time), kind) => kind == WindowKind::Session || !windows.is_zoned,
        _ => true,
    };
    // Sessions of different partitions can end together, and then differ only in their start.
    let needs_start =
        windows.kind() == WindowKind::Session && !keeps_partitions_apart(groups, input);
    let is_needed =
        |column: &usize| bound_at(*column).is_none_or(|bound| needs_start && bound == Bound::Start);
    let others = || all.clone().filter(is_needed);
    all.clone().filter(tells_apart).map(|bound| others().chain([bound]).collect()).collect()
}

/// Whether every group is within one partition of the SESSION that `input` reads.
fn keeps_partitions_apart(groups: &Groups, input: &LogicalPlan) -> bool {
    let keys = groups.keys.iter().enumerate().filter(|(key, _)| groups.is_in_every_set(*key));
    let keys = Vec::from_iter(keys.filter_map(|(_, key)| traced(key, input)));
    assign_beneath(input)
        .is_some_and(|assign| assign.keys.iter().all(|key| keys.contains(&key.clone().unalias())))
}
