//! A stream's join with a table that is looked up, or with a bounded plan.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::join::{describe, keys};
use super::{Lowering, Needs, hidden, scanned_columns, with_hidden};
use crate::expr::physical_condition;
use crate::operator::{LookupJoin, LookupJoinExec, ReadOnce, Stage};
use crate::planner::joins::sides;
use crate::planner::role::passed_column;
use crate::planner::tables::{is_unbounded, lookup_table};
use crate::step::{Finder, Lookup, StepPlan};

impl<'a> Lowering<'a> {
    pub(super) async fn lookup(
        self,
        plan: &LogicalPlan,
        join: &'a Join,
        side: usize,
        needs: Needs,
    ) -> Result<StepPlan> {
        let (stream, table) = (sides(join)[side], sides(join)[1 - side]);
        let beneath = self.lower(stream, needs.decoded()).await?;
        let mut lookup = LookupJoin {
            matching: self.matching(join)?,
            side,
            asked: Vec::new(),
            stages: Vec::new(),
            description: describe(join),
        };
        let finder: Box<dyn Finder> = match lookup_table(table) {
            Some((found, scan)) => {
                let (columns, mut key) = (scanned_columns(scan), Vec::new());
                let is_plain = join.null_equality == NullEquality::NullEqualsNothing;
                for (at, expr) in keys(join, 1 - side).iter().enumerate().filter(|_| is_plain) {
                    if let Some((column, of)) = stored_column(expr, table)
                        && !key.contains(&columns[column])
                    {
                        key.push(columns[column]);
                        lookup.asked.push((at, of));
                    }
                }
                lookup.stages = self.stages(table)?;
                lookup.description += &format!(", table={}", found.name);
                found.dimension.open(Lookup { columns, key, is_bounded: !is_unbounded(stream) })?
            }
            None => {
                let rows = self.whole(table).await?;
                Box::new(ReadOnce(Some((rows, self.state.task_ctx()))))
            }
        };
        let schema = with_hidden(plan, hidden(&beneath, stream).map(|(_, field)| field));
        let step = Arc::new(LookupJoinExec::new(beneath.step, lookup, finder, schema));
        Ok(StepPlan { step, ..beneath })
    }

    /// What `table` does to the rows of its scan.
    fn stages(self, table: &LogicalPlan) -> Result<Vec<Stage>> {
        let Some(input) = table.inputs().pop() else { return Ok(Vec::new()) };
        let mut stages = self.stages(input)?;
        stages.extend(match table {
            LogicalPlan::Filter(it) => {
                let props = self.state.execution_props();
                Some(Stage::Filter(physical_condition(&it.predicate, input.schema(), props)?))
            }
            LogicalPlan::Projection(it) => {
                Some(Stage::Project(self.exprs(&it.expr, input)?, Arc::clone(it.schema.inner())))
            }
            _ => None,
        });
        Ok(stages)
    }
}

/// The column of the scan beneath `table` that `key` is, maybe widened, and its type there.
fn stored_column(key: &Expr, table: &LogicalPlan) -> Option<(usize, DataType)> {
    if let Expr::Cast(cast) = key {
        let is_exact = |of: &DataType| of.is_integer() || of.is_decimal();
        return stored_column(&cast.expr, table)
            .filter(|(_, of)| is_exact(of) && is_exact(cast.field.data_type()));
    }
    let at = passed_column(key, table)?;
    match (table, table.inputs().pop()) {
        (LogicalPlan::Projection(it), _) => {
            stored_column(&it.expr[at].clone().unalias(), &it.input)
        }
        (_, Some(input)) => stored_column(&input.schema().qualified_field(at).into(), input),
        (_, None) => Some((at, table.schema().field(at).data_type().clone())),
    }
}
