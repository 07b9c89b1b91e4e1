//! The DataFusion session in which Windrow plans.
//!
//! It starts empty, and gets only what planning looks up by name. Windrow binds functions itself,
//! so DataFusion's other functions and its file formats are not linked into the program, and its
//! cargo features change nothing in how a query is planned.

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::functions::core::planner::CoreFunctionPlanner;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::functions_aggregate::planner::AggregateFunctionPlanner;
use datafusion::functions_window::planner::WindowFunctionPlanner;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::optimizer::Analyzer;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::expr::{self, Functions};
use super::subquery::SubqueriesToJoins;
use super::{keys, unnest};
use crate::error::Result;

/// A DataFusion session that plans Flink's queries.
pub(crate) fn new_context(
    runtime: Arc<RuntimeEnv>,
    functions: &Functions,
) -> Result<SessionContext> {
    let mut config = SessionConfig::new();
    let parser = &mut config.options_mut().sql_parser;
    parser.enable_ident_normalization = false;
    parser.collect_spans = true;
    parser.map_string_types_to_utf8view = false;
    parser.default_null_ordering = "nulls_min".to_owned();
    let subqueries = Arc::new(SubqueriesToJoins) as _;
    let analyzer_rules = [subqueries].into_iter().chain(Analyzer::new().rules);
    // The first plans `row.field`, and the others `COUNT(*)` without and with OVER.
    let expr_planners: Vec<Arc<dyn ExprPlanner>> = vec![
        Arc::new(CoreFunctionPlanner::default()),
        Arc::new(AggregateFunctionPlanner),
        Arc::new(WindowFunctionPlanner),
    ];
    let state = SessionStateBuilder::new()
        .with_expr_planners(expr_planners)
        // Every aggregate is planned as COUNT until it is bound. `DISTINCT ON` needs the other.
        .with_aggregate_functions(vec![count_udaf(), first_value_udaf()])
        .with_config(config)
        .with_runtime_env(runtime)
        .with_analyzer_rules(analyzer_rules.collect())
        .with_optimizer_rules(keys::optimizer_rules());
    let context = SessionContext::new_with_state(state.build());
    windrow_udtf::register(&context)?;
    expr::register(&context, functions)?;
    context.register_relation_planner(Arc::new(unnest::UnnestPlanner))?;
    Ok(context)
}

/// A session's time zone, as Arrow spells it.
pub(crate) fn zone_of(state: &SessionState) -> &str {
    state.config_options().execution.time_zone.as_deref().unwrap_or(crate::types::UTC)
}
