//! From SQL to a plan of steps.
//!
//! | When | Module | Does |
//! | --- | --- | --- |
//! | parsing | [`syntax`] | `TABLE t` becomes a subquery, and a group window [`markers`] |
//! | planning SQL | [`relation`], [`table_function`] | a window function becomes a `WindowAssign` |
//! | before the optimizer | [`attach`] | so does a group window |
//! | | [`conditions`], [`top_n`] | a WHERE moves into its joins, or makes a `TopN` of a ROW_NUMBER |
//! | | [`claim`] | a GROUP BY becomes a `WindowAggregate` or a `GroupAggregate` |
//! | optimizing | [`optimizer`] | DataFusion's rules run, apart from those that give wrong rows |
//! | after the optimizer | [`fuse`] | a `WindowAggregate` reads the rows beneath the `WindowAssign`, if it can |
//! | | [`split`], [`over`], [`joins`] | what runs in steps is set apart from what runs once |
//! | | [`lags`] | each time column of the result gets a watermark of its own |
//! | physical planning | [`lower`] | the former becomes operators, with the hidden column |

mod attach;
mod claim;
mod conditions;
mod fuse;
mod groups;
mod joins;
mod lags;
mod lower;
mod markers;
mod nodes;
mod optimizer;
mod over;
mod physical_optimizer;
mod relation;
mod repeatable;
mod role;
mod roles;
mod shape;
mod sources;
mod split;
mod stable;
mod syntax;
mod table_function;
mod tables;
mod top_n;
mod updates;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;

pub(crate) use fuse::fuse_windows;
pub(crate) use lags::{ColumnLag, Lag, LagInputs, Lags};
pub(crate) use lower::{CHANGE_CONDITIONS, change_traits, plan_job, shared_scans};
pub use optimizer::optimizer_rules;
pub use shape::{ResultShape, result_shape};
pub(crate) use sources::source_identities;
pub use syntax::{parse_table_argument, rewrite_group_windows};
pub(crate) use tables::is_unbounded;

use crate::time::WindowKind;

/// Teaches a session TUMBLE, HOP, CUMULATE and SESSION, `proctime()` and `current_watermark(ts)`,
/// and to run windows, OVER, Top-N and the joins of streams in steps.
///
/// The stock parser takes `tumble('orders', 'ts', INTERVAL '1' MINUTE)`, and a query in place of
/// the table's name. Flink's `TABLE orders` needs a dialect that calls [`parse_table_argument`].
///
/// This replaces the session's query planner.
///
/// # Errors
/// If DataFusion refuses a registration.
pub fn register(context: &SessionContext) -> Result<()> {
    for kind in WindowKind::ALL {
        let function = Arc::new(table_function::WindowTableFunction(kind));
        context.register_udtf(&kind.name().to_lowercase(), function);
    }
    context.register_relation_planner(Arc::new(relation::WindowRelations))?;
    context.add_analyzer_rule(Arc::new(claim::ClaimAggregates));
    markers::Marker::functions().for_each(|function| context.register_udf(function));

    let state = context.state_ref();
    let mut state = state.write();
    *state = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_query_planner(Arc::new(lower::StepPlanner))
        .with_physical_optimizer_rules(physical_optimizer::rules(state.physical_optimizers()))
        .build();
    Ok(())
}
