//! Our operators among those that run once: the regular join, the sort, UNION ALL and OVER.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{self, Join, LogicalPlan};
use datafusion::physical_expr::create_physical_sort_exprs;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;

use super::join_condition::describe_join;
use super::lowering::Lowering;
use crate::operator::{ConcatExec, ExternalSortExec, RegularJoin, RegularJoinExec, Sort, Ties};
use crate::planner::nodes::Once;
use crate::stream::{RowOrder, step_properties};

type Plan = Arc<dyn ExecutionPlan>;

impl Lowering<'_> {
    pub(super) fn once(self, node: &Once, inputs: &[Plan]) -> Result<Plan> {
        match (&node.plan, inputs) {
            (LogicalPlan::Window(window), [rows]) => self.sorted_over(window, Arc::clone(rows)),
            (LogicalPlan::Sort(sort), [rows]) => self.sort(sort, Arc::clone(rows)),
            (LogicalPlan::Join(join), [_, _]) => self.regular_join(join, inputs, node.order),
            (LogicalPlan::Union(_), _) => {
                Ok(Arc::new(ConcatExec::new(UnionExec::try_new(inputs.to_vec())?)))
            }
            _ => internal_err!("{} is not ours to run", node.plan.display()),
        }
    }

    fn sort(self, sort: &logical_expr::Sort, input: Plan) -> Result<Plan> {
        let props = self.state.execution_props();
        let order = create_physical_sort_exprs(&sort.expr, sort.input.schema(), props)?;
        let sort = Sort::new(input.schema(), &order, Ties::ByOtherColumns, sort.fetch)?;
        let properties = step_properties(input.schema(), 1);
        Ok(Arc::new(ExternalSortExec { input, sort: Arc::new(sort), properties }))
    }

    fn regular_join(self, join: &Join, inputs: &[Plan], order: RowOrder) -> Result<Plan> {
        let fields = join.schema.fields().iter().map(|it| Field::clone(it).with_nullable(true));
        let join = RegularJoin {
            matching: self.matching(join)?,
            inputs: [0, 1].map(|side| inputs[side].schema()),
            schema: Arc::new(Schema::new(Vec::from_iter(fields))),
            keeps_order: order == RowOrder::Defined,
            description: describe_join(join),
        };
        Ok(Arc::new(RegularJoinExec::new(inputs.to_vec(), join)))
    }
}
