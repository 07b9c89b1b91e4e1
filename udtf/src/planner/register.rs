//! Teaching a DataFusion session event time.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;

use super::claim::ClaimAggregates;
use super::lower::StepPlanner;
use super::markers::Marker;
use super::physical_optimizer::physical_rules;
use super::relation::WindowRelations;
use super::table_function::WindowTableFunction;
use crate::time::WindowKind;

/// Teaches a session TUMBLE, HOP, CUMULATE and SESSION, `proctime()` and `current_watermark(ts)`,
/// and to run windows, OVER, Top-N and the joins of streams in steps.
///
/// The stock parser takes `tumble('orders', 'ts', INTERVAL '1' MINUTE)`, and a query in place of
/// the table's name. Flink's `TABLE orders` needs a dialect that calls
/// [`parse_table_argument`](crate::parse_table_argument).
///
/// This replaces the session's query planner.
///
/// # Errors
/// If DataFusion refuses a registration.
pub fn register(context: &SessionContext) -> Result<()> {
    for kind in WindowKind::ALL {
        let function = Arc::new(WindowTableFunction(kind));
        context.register_udtf(&kind.name().to_lowercase(), function);
    }
    context.register_relation_planner(Arc::new(WindowRelations))?;
    context.add_analyzer_rule(Arc::new(ClaimAggregates));
    Marker::functions().for_each(|function| context.register_udf(function));

    let state = context.state_ref();
    let mut state = state.write();
    *state = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_query_planner(Arc::new(StepPlanner))
        .with_physical_optimizer_rules(physical_rules(state.physical_optimizers()))
        .build();
    Ok(())
}
