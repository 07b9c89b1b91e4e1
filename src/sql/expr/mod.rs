//! Expressions with Flink's types and values.
//!
//! DataFusion's expressions look like Flink's and differ in many details: `1.5` is a double,
//! integers wrap, `CONCAT` skips NULL. So none is planned by DataFusion's rules unless it is known
//! to agree. [`rewrite`] turns each operator, literal and function into a *call* in the syntax
//! tree, and refuses what it does not know. DataFusion resolves the names in a call's arguments
//! and hands it back to us with their types, and we *bind* it:
//!
//! ```text
//! amount * 0.85 ──rewrite──▶ call "multiply" ──bind──▶ a kernel that returns DECIMAL(14, 4)
//! amount > 200  ──rewrite──▶ call ">"        ──bind──▶ stock `amount > 200.00`, which pushes down
//! ```
//!
//! A bound expression has its final type, so everything planned above it is typed rightly too. It
//! also knows its place in the script, for errors while planning and while running.

mod arithmetic;
mod assignment;
mod call;
mod carrier;
mod cast;
mod common_type;
mod compare;
mod condition;
mod decimal;
mod function;
mod interval;
mod kernel;
mod literal;
mod planner;
mod relation;
mod resolve;
mod rewrite;
mod rows;
mod site;
mod size;
#[cfg(test)]
mod tests;
mod time;
mod using;

use std::sync::Arc;

use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;

pub(crate) use self::assignment::Assignment;
pub(super) use self::compare::join_keys;
pub(crate) use self::function::{Body, Functions, UserFunction};
pub(crate) use self::relation::{finish, intervals_as_text};
pub(crate) use self::rewrite::rewrite;
pub(super) use self::using::merging;
use crate::error::Result;

/// Teaches a session to plan what [`rewrite`] produces.
pub(crate) fn register(ctx: &SessionContext, functions: &Functions) -> Result<()> {
    let state = ctx.state_ref();
    let mut state = state.write();
    state.config_mut().options_mut().sql_parser.default_null_ordering = "nulls_min".to_owned();
    state.register_udf(Arc::new(carrier::arguments_function()))?;
    state.register_expr_planner(Arc::new(planner::CallPlanner(functions.clone())))?;
    state.register_relation_planner(Arc::new(relation::SetPlanner))?;
    state.register_relation_planner(Arc::new(using::UsingPlanner))?;
    for aggregate in windrow_udtf::flink_aggregates() {
        state.register_udaf(aggregate)?;
    }
    Ok(())
}
