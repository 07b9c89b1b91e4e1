//! DataFusion's row-wise operators, made to pass the hidden column on.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, Unnest};
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};

use super::time::reads_table;
use super::{Late, Lowering, Needs, hidden, readers, with_hidden};
use crate::expr::{Usage, physical_expr};
use crate::planner::markers::Marker;
use crate::planner::nodes::{TopN, node_of};
use crate::planner::role::{Role, passed_column};
use crate::planner::roles::roles_of;
use crate::report::{TIME_ATTRIBUTE, refusal, unsupported};
use crate::step::StepPlan;

impl<'a> Lowering<'a> {
    pub(super) async fn filter(self, filter: &'a Filter, needs: Needs) -> Result<StepPlan> {
        let Filter { input, predicate, .. } = filter;
        let keys = needs.keys.iter().filter(|key| readers(*key, [predicate], input) == 0).collect();
        let late = late_for(std::slice::from_ref(predicate), input, needs.late)?;
        let beneath = self.lower(input, Needs { keys, late, ..needs }).await?;
        let condition = self.with_watermark(predicate, Usage::Condition, input)?;
        let filter = FilterExecBuilder::new(condition, beneath.step);
        let step = Arc::new(filter.with_batch_size(self.settings.batch_rows).build()?);
        Ok(StepPlan { step, ..beneath })
    }

    pub(super) async fn project(
        self,
        projection: &'a Projection,
        needs: Needs,
    ) -> Result<StepPlan> {
        let Projection { input, expr: exprs, schema, .. } = projection;
        let keys = needs.keys.iter().filter_map(|key| passed_column(&exprs[key], input));
        let keys = keys.filter(|key| readers(*key, exprs, input) == 1).collect();
        let late = late_for(exprs, input, needs.late)?;
        let needs = Needs { keys, late, ..needs };
        let beneath = match node_of::<TopN>(input) {
            Some(top) => {
                self.top_n(input, top, readers(top.number_column(), exprs, input) > 0, needs)
                    .await?
            }
            None => self.lower(input, needs).await?,
        };

        let mut columns = Vec::new();
        for (expr, field) in exprs.iter().zip(schema.fields()) {
            columns.push((self.with_watermark(expr, Usage::Value, input)?, field.name().clone()));
        }
        if let Some((at, field)) = hidden(&beneath, input) {
            columns
                .push((Arc::new(expressions::Column::new(field.name(), at)), field.name().clone()));
        }
        Ok(StepPlan { step: Arc::new(ProjectionExec::try_new(columns, beneath.step)?), ..beneath })
    }

    pub(super) async fn unnest(
        self,
        plan: &LogicalPlan,
        unnest: &'a Unnest,
        needs: Needs,
    ) -> Result<StepPlan> {
        let beneath = self.lower(&unnest.input, needs.decoded()).await?;
        let schema = with_hidden(plan, hidden(&beneath, &unnest.input).map(|(_, field)| field));
        let lists = unnest.list_type_columns.iter();
        let lists =
            lists.map(|(at, list)| ListUnnest { index_in_input_schema: *at, depth: list.depth });
        let (structs, options) = (unnest.struct_type_columns.clone(), unnest.options.clone());
        let step = UnnestExec::new(beneath.step, lists.collect(), structs, schema, options)?;
        Ok(StepPlan { step: Arc::new(step), ..beneath })
    }

    /// Plans `expr` with the hidden column given to each CURRENT_WATERMARK in it.
    fn with_watermark(
        self,
        expr: &Expr,
        usage: Usage,
        input: &LogicalPlan,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let field = self.marks_field();
        let bound = expr.clone().transform_up(|mut expr| {
            let is_call = Marker::CurrentWatermark.is_called_by(&expr);
            if let Expr::ScalarFunction(call) = &mut expr
                && is_call
            {
                call.args.push(Expr::Column(Column::from_name(field.name())));
            }
            Ok(Transformed::new_transformed(expr, is_call))
        })?;
        let props = self.state.execution_props();
        if !bound.transformed {
            return physical_expr(expr, usage, input.schema(), props);
        }
        let hidden = DFSchema::from_unqualified_fields(vec![field].into(), Default::default())?;
        physical_expr(&bound.data, usage, &input.schema().join(&hidden)?, props)
    }
}

/// What is needed of `input`, given any CURRENT_WATERMARK in `exprs`.
fn late_for(exprs: &[Expr], input: &LogicalPlan, mut late: Late) -> Result<Late> {
    let mut check = |expr: &Expr| {
        if let Some((Marker::CurrentWatermark, arguments)) = Marker::of(expr) {
            let column = arguments.first().and_then(Expr::try_as_col);
            let span = column.and_then(|column| column.spans().first());
            let role = match roles_of(arguments, input)[..] {
                [role] if role.is_time_attribute() && !role.is_by_clock() => role,
                _ => {
                    let message = "CURRENT_WATERMARK takes one column, which has a watermark";
                    let help = format!("in streaming mode, give it {TIME_ATTRIBUTE}");
                    return Err(refusal(message, span, help));
                }
            };
            if role != Role::EventTime || !reads_table(input) {
                let message = "CURRENT_WATERMARK after a window or OVER is not supported";
                return Err(unsupported(message, span, "compute it in a view over the table"));
            }
            late = Late::Exact;
        }
        Ok(TreeNodeRecursion::Continue)
    };
    exprs.iter().try_for_each(|expr| expr.apply(&mut check).map(drop))?;
    Ok(late)
}
