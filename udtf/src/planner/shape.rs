//! What must be known of a query before it runs: by its sink, and by its author.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;

use super::attach::attach_windows;
use super::groups::Groups;
use super::nodes::{WindowAssign, node_of};
use super::properties::{
    TimeRole, UpsertKey, is_regular_despite_times, key_roles, properties, window_of,
};
use super::tables::longest_delay;
use crate::time::{Bound, Interval, TimeOptions, WindowKind};

/// How the rows of a query relate to each other.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResultShape {
    /// Whether a stream of its rows would take some back, as a GROUP BY with no window does.
    pub updates: bool,
    /// Whether it can also take a row back for good, with no other of its key in its place.
    pub deletes: bool,
    /// Whether the same input always gives the same rows. They do not if they depend on the clock,
    /// on chance or on a table that is looked up.
    pub is_repeatable: bool,
    /// Whether it reads a table that never ends.
    pub is_unbounded: bool,
    /// Whether it reads a table of changes. Those may take back rows that an earlier run has given,
    /// so its final rows do not tell all that it does.
    pub reads_changes: bool,
    /// The sets of columns in which no two rows agree.
    pub keys: Vec<UpsertKey>,
    /// What is allowed, and yet is likely a mistake.
    pub warnings: Vec<String>,
}

/// The shape of the result of `plan`, which is not yet optimized.
///
/// # Errors
/// If a window is laid over a column that cannot close it.
pub fn result_shape(plan: &LogicalPlan, config: &ConfigOptions) -> Result<ResultShape> {
    let time = TimeOptions::of(config);
    let plan = attach_windows(plan.clone(), &time)?;
    let root = properties(&plan);
    let mut shape = ResultShape {
        updates: root.updates.under(&time),
        deletes: root.deletes.under(&time),
        keys: root.upsert_keys,
        is_repeatable: root.is_deterministic
            && time.idle_timeout.is_none()
            && time.state_ttl.is_none(),
        is_unbounded: !root.is_bounded,
        reads_changes: root.reads_changes,
        ..ResultShape::default()
    };
    plan.apply_with_subqueries(|plan| {
        let others = [long_delay(plan), growing_join(plan).filter(|_| time.state_ttl.is_none())];
        for warning in warning(plan)?.into_iter().chain(others.into_iter().flatten()) {
            if !shape.warnings.contains(&warning) {
                shape.warnings.push(warning);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(shape)
}

/// The roles of the keys, if the root of `plan` groups.
fn grouped_roles(plan: &LogicalPlan) -> Result<Option<Vec<TimeRole>>> {
    Ok(Groups::of(plan)?.map(|groups| key_roles(&groups, plan.inputs()[0])))
}

/// A warning if the root of `plan` has windows that wait for over a tenth of their size.
fn long_delay(plan: &LogicalPlan) -> Option<String> {
    let WindowAssign { input, windows, .. } = node_of(plan)?;
    let (delay_ms, table) = longest_delay(input)?;
    let follows_it = !windows.is_processing_time && windows.kind() != WindowKind::Session;
    (follows_it && delay_ms > windows.size_ms() / 10).then(|| {
        let (delay, size) = (Interval(delay_ms), Interval(windows.size_ms()));
        format!(
            "the watermark of `{table}` has a delay of {delay}, which is over a tenth of a window \
             of {size}: each result comes that long after its window ends"
        )
    })
}

/// A warning if the root of `plan` is a join whose author may think that it lets go of its rows.
fn growing_join(plan: &LogicalPlan) -> Option<String> {
    let message = "this JOIN compares times, but is no window or interval join, so it keeps every \
        row of both sides. Those need rows that only append, and equal windows or a time that is \
        bounded from both sides. Or SET 'table.exec.state.ttl'";
    matches!(plan, LogicalPlan::Join(join) if is_regular_despite_times(join))
        .then(|| message.to_owned())
}

fn warning(plan: &LogicalPlan) -> Result<Option<String>> {
    if let Some(WindowAssign { windows, .. }) = node_of(plan) {
        let (slide, size) = (Interval(windows.step_ms()), Interval(windows.size_ms()));
        return Ok(windows.have_gaps().then(|| {
            format!(
                "HOP slides by {slide} and is only {size} long, so some rows are in no window: if \
                 its arguments are swapped, put the slide first and then the size"
            )
        }));
    }
    let roles = grouped_roles(plan)?.filter(|roles| window_of(roles).is_none()).unwrap_or_default();
    Ok(roles.into_iter().find_map(|role| {
        let (has, lacks) = match role {
            TimeRole::Bound(_, origin) if origin.is_aggregated => return None,
            TimeRole::Bound(Bound::Start, _) => (Bound::Start.name(), Bound::End.name()),
            TimeRole::Bound(Bound::End, _) => (Bound::End.name(), Bound::Start.name()),
            _ => return None,
        };
        Some(format!(
            "GROUP BY has {has} but no {lacks}, so it is no window aggregate: its rows update, \
             none is late, and its state is never freed. Add {lacks}"
        ))
    }))
}
