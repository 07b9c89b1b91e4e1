//! Whether a query that never ends can take the changes of the key tables that it would read once.

use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use windrow_udtf::{StepOptions, Steps, result_shape};

use crate::error::{Error, Result};

/// Where the rows of a query go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Output {
    /// Only its columns are wanted, or it is known to end.
    #[default]
    Unused,
    Inserts,
    Changes,
}

/// Whether `plan` has a join, and never ends.
pub(super) fn joins_for_ever(plan: &LogicalPlan, state: &SessionState) -> bool {
    let has_join = plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))));
    has_join.unwrap_or(false)
        && result_shape(plan, state.config_options()).is_ok_and(|shape| shape.is_unbounded)
}

/// Checks that `plan` can run for ever, and that `output` takes its rows.
pub(super) async fn check(plan: &LogicalPlan, state: &SessionState, output: Output) -> Result<()> {
    let updates = result_shape(plan, state.config_options())?.updates;
    if updates && output != Output::Changes {
        return Err(Error::unsupported("the job's table takes no updates"));
    }
    let mut options = StepOptions::default();
    (options.may_update, options.changes) = (updates, updates);
    Ok(Steps::plan(state, plan, options).await.map(drop)?)
}
