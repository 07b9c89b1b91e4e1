//! A stream's join with a table that is looked up, or with a bounded plan.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::join_condition::describe_join;
use super::kept_rows::{ComputedRows, retraction_key};
use super::lowering::Lowering;
use super::needs::Needs;
use crate::expr::physical_condition;
use crate::operator::{Derivation, LookupJoin, LookupJoinExec, LookupStage, ReadOnce};
use crate::planner::properties::{JoinKeys, is_deterministic, passed_column, properties, sides};
use crate::planner::tables::{lookup_table, scanned_columns};
use crate::source::{Lookup, LookupFunction};
use crate::step::ColumnSet;
use crate::stream::Stream;

impl<'a> Lowering<'a> {
    pub(super) async fn lookup(
        self,
        plan: &'a LogicalPlan,
        join: &'a Join,
        side: usize,
        needs: Needs,
    ) -> Result<Stream> {
        let (stream, table) = (sides(join)[side], sides(join)[1 - side]);
        // A bounded table is read once in a run, but anew in the next.
        let is_read = |plan: &LogicalPlan| Ok(matches!(plan, LogicalPlan::TableScan(_)));
        let may_change =
            lookup_table(table).is_some() || (self.settings.is_saved && table.exists(is_read)?);
        let is_repeated = !may_change && plan.expressions().iter().all(is_deterministic);
        let key =
            (!is_repeated && properties(stream).gives_changes).then(|| retraction_key(stream));
        let retracted = key.as_ref().map_or(ColumnSet::ALL, |key| key.iter().copied().collect());
        let beneath = self.lower(stream, Needs { retracted, ..needs.decoded() }).await?;
        let mut lookup = LookupJoin {
            matching: self.matching(join)?,
            side,
            asked: Vec::new(),
            stages: Vec::new(),
            tells_derivations: key.is_some(),
            description: describe_join(join),
        };
        let lookup_function: Box<dyn LookupFunction> = match lookup_table(table) {
            Some((found, scan)) => {
                let (columns, mut key) = (scanned_columns(scan), Vec::new());
                let is_plain = join.null_equality == NullEquality::NullEqualsNothing;
                for (at, expr) in
                    JoinKeys::of_on(join).of_side(1 - side).iter().enumerate().filter(|_| is_plain)
                {
                    if let Some((column, of)) = stored_column(expr, table)
                        && !key.contains(&columns[column])
                    {
                        key.push(columns[column]);
                        lookup.asked.push((at, of));
                    }
                }
                lookup.stages = self.stages(table)?;
                lookup.description += &format!(", table={}", found.name);
                found.dimension.open(Lookup {
                    columns,
                    key,
                    is_bounded: properties(stream).is_bounded,
                })?
            }
            None => {
                let rows = self.whole(table).await?;
                Box::new(ReadOnce(Some((rows, self.state.task_ctx()))))
            }
        };
        let mut fields = plan.schema().fields().to_vec();
        if key.is_some() {
            // A row that finds nothing is passed on with NULLs.
            fields =
                fields.iter().map(|it| Arc::new(Field::clone(it).with_nullable(true))).collect();
            fields.push(Derivation::field());
        }
        let schema = Schema::new_with_metadata(fields, plan.schema().metadata().clone());
        let schema = beneath.layout.schema(&schema, &self.settings.monitor);
        let exec = LookupJoinExec::new(Arc::clone(&beneath.plan), lookup, lookup_function, schema);
        let joined = beneath.through(Arc::new(exec));
        let Some(key) = key else { return Ok(joined) };
        let key = key.into_iter().map(|at| at + side * join.left.schema().fields().len()).collect();
        let derivations = Some(plan.schema().fields().len());
        self.materialize(
            ComputedRows { plan, input: stream, stream: joined, key, derivations },
            needs.order,
        )
    }

    /// What `table` does to the rows of its scan.
    fn stages(self, table: &LogicalPlan) -> Result<Vec<LookupStage>> {
        let Some(input) = table.inputs().pop() else { return Ok(Vec::new()) };
        let mut stages = self.stages(input)?;
        stages.extend(match table {
            LogicalPlan::Filter(it) => {
                let props = self.state.execution_props();
                Some(LookupStage::Filter(physical_condition(&it.predicate, input.schema(), props)?))
            }
            LogicalPlan::Projection(it) => Some(LookupStage::Project(
                self.exprs(&it.expr, input)?,
                Arc::clone(it.schema.inner()),
            )),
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
