//! Recognizing a GROUP BY whose groups are the ranks of a Top-N, as for a table keyed by the rank.
//!
//! Such a group has one row at a time, so its result does not depend on the order of its changes.
//! The Top-N can then update each rank once in a step, and not once for every row that enters above
//! it.

use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::planner::nodes::{TopN, node_of};
use crate::planner::properties::{exact_column, passed_column};

/// Whether `input` has the rows of a Top-N, and `keys` include its PARTITION BY and its row number.
pub(super) fn are_ranks(keys: &[Expr], input: &LogicalPlan) -> bool {
    include_ranks(keys.iter().filter_map(|key| exact_column(key, input)).collect(), input)
}

fn include_ranks(columns: Vec<usize>, plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(it) => {
            let beneath = columns.iter().filter_map(|at| exact_column(&it.expr[*at], &it.input));
            include_ranks(beneath.collect(), &it.input)
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            include_ranks(columns, plan.inputs()[0])
        }
        _ => node_of::<TopN>(plan).is_some_and(|top| {
            let keys = top.ranking.keys.iter().map(|key| passed_column(key, &top.input));
            let mut needed = keys.chain([Some(top.number_column())]);
            needed.all(|column| column.is_some_and(|at| columns.contains(&at)))
        }),
    }
}
