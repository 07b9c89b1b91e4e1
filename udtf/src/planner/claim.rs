//! Claiming aggregates: replacing DataFusion's nodes with our `WindowAggregate` and
//! `GroupAggregate`, before the optimizer rewrites them out of recognition.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, ident, lit};
use datafusion::optimizer::AnalyzerRule;

use super::attach::attach_windows;
use super::changelog::plan_changelogs;
use super::fuse::fuse_sessions;
use super::groups::Groups;
use super::nodes::{GroupAggregate, WindowAggregate, plan_of, schema_of};
use super::properties::{TimeRole, Updating, key_roles, passed_column, properties, window_of};
use crate::operator::{Membership, Output};
use crate::report::unsupported;
use crate::time::{TimeOptions, WindowKind};

#[derive(Debug)]
pub(super) struct ClaimAggregates;

impl AnalyzerRule for ClaimAggregates {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let time = TimeOptions::of(config);
        let plan = plan_changelogs(attach_windows(plan, &time)?, &time)?;
        plan.transform_up_with_subqueries(|plan| {
            Ok(claim_window(&plan, &time)?.map_or(Transformed::no(plan), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "claim_aggregates"
    }
}

/// Claims a GROUP BY or DISTINCT that has both `window_start` and `window_end` among its keys.
/// With only one of them it is an ordinary aggregate, as in Flink.
fn claim_window(plan: &LogicalPlan, time: &TimeOptions) -> Result<Option<LogicalPlan>> {
    let Some(groups) = Groups::of(plan)? else { return Ok(None) };
    let (input, schema) = (plan.inputs()[0], schema_of(plan)?);
    let roles = key_roles(&groups, input);
    let Some((windows, end)) = window_of(&roles) else { return Ok(None) };
    let Some(end_column) = passed_column(&groups.keys[end], input) else { return Ok(None) };

    let (mut own, mut outputs) = (groups.clone(), Vec::new());
    let mut keys = 0..;
    for role in roles {
        outputs.extend(match role {
            TimeRole::Bound(bound, _) => {
                own.remove_key(keys.start);
                Some(Output::Bound(bound))
            }
            _ => keys.next().map(Output::Key),
        });
    }
    outputs.extend((own.keys.len()..own.key_columns()).map(Output::Key));
    outputs.extend((0..own.calls.len()).map(Output::Call));
    let aggregate = WindowAggregate {
        input: input.clone(),
        windows,
        membership: Membership::Assigned,
        time: input.schema().qualified_field(end_column).into(),
        groups: own,
        outputs,
        schema,
    };
    if windows.kind() != WindowKind::Session {
        return without_empty_groups(aggregate).map(Some);
    }
    if Updating::of_windows(windows, &properties(input)).under(time) {
        let message = "SESSION windows cannot fire early or late";
        return Err(unsupported(message, None, "RESET the settings 'table.exec.emit.…'"));
    }
    if let Some(fused) = fuse_sessions(&aggregate)? {
        return without_empty_groups(fused).map(Some);
    }
    let (WindowAggregate { input, schema, .. }, window) = (aggregate, Some((windows, end)));
    Ok(Some(plan_of(GroupAggregate {
        input,
        groups,
        window,
        ttl_ms: None,
        gives_changes: false,
        schema,
    })))
}

/// `aggregate`, less the groups whose rows were all taken back. As in Flink, a group that has had
/// more retractions than rows stays.
fn without_empty_groups(mut aggregate: WindowAggregate) -> Result<LogicalPlan> {
    const ROWS: &str = "$rows";

    if !properties(&aggregate.input).gives_changes {
        return Ok(plan_of(aggregate));
    }
    let visible = Arc::clone(&aggregate.schema);
    let rows = vec![Field::new(ROWS, DataType::Int64, true)];
    aggregate.schema = Arc::new(
        visible.join(&DFSchema::from_unqualified_fields(rows.into(), Default::default())?)?,
    );
    aggregate.outputs.push(Output::Call(aggregate.groups.calls.len()));
    aggregate.groups.calls.push(count(lit(1_i64)).alias(ROWS));
    let kept = Filter::try_new(ident(ROWS).not_eq(lit(0_i64)), Arc::new(plan_of(aggregate)))?;
    let columns = visible.columns().into_iter().map(Expr::from).collect();
    Projection::try_new_with_schema(columns, Arc::new(LogicalPlan::Filter(kept)), visible)
        .map(LogicalPlan::Projection)
}
