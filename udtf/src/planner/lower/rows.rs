//! DataFusion's row-wise operators, made to pass the system columns on.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, Unnest};
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};

use super::kept_rows::{ComputedRows, retraction_key};
use super::lowering::{Lowering, readers};
use super::needs::{LateRows, Needs};
use super::time::reads_table;
use crate::expr::{Usage, physical_expr};
use crate::operator::Derivation;
use crate::planner::markers::Marker;
use crate::planner::nodes::{TopN, node_of};
use crate::planner::properties::{
    TimeRole, columns_read, is_deterministic, passed_column, properties, roles_of,
};
use crate::planner::split::runs_in_steps;
use crate::report::{TIME_ATTRIBUTE, refusal, unsupported};
use crate::step::ColumnSet;
use crate::stream::{Change, Stream};

impl<'a> Lowering<'a> {
    pub(super) async fn filter(
        self,
        plan: &'a LogicalPlan,
        filter: &'a Filter,
        needs: Needs,
    ) -> Result<Stream> {
        let Filter { input, predicate, .. } = filter;
        let keys = needs.keys.iter().filter(|key| readers(*key, [predicate], input) == 0).collect();
        let late = late_for(std::slice::from_ref(predicate), input, needs.late)?;
        let must_materialize = !is_deterministic(predicate) && properties(input).gives_changes;
        let retracted = match must_materialize {
            true => retraction_key(input).into_iter().collect(),
            false => needs.retracted.iter().chain(columns_read([predicate], input)).collect(),
        };
        let beneath = self
            .lower(input, Needs { keys, late, retracted, takes_upserts: false, ..needs })
            .await?;
        let condition = self.with_watermark(predicate, Usage::Condition, input, &beneath)?;
        if !must_materialize {
            let filter = FilterExecBuilder::new(condition, Arc::clone(&beneath.plan));
            return Ok(beneath
                .through(Arc::new(filter.with_batch_size(self.settings.batch_rows).build()?)));
        }
        let derivation = |it: Derivation| expressions::lit(it as i8);
        let derivations = expressions::case(
            None,
            vec![(condition, derivation(Derivation::First))],
            Some(derivation(Derivation::Nothing)),
        )?;
        let width = beneath.layout.columns;
        let columns = (0..width)
            .map(|at| beneath.column(at))
            .chain([(derivations, Derivation::field().name().clone())])
            .collect();
        let (stream, key) = (beneath.project(columns)?, retraction_key(input));
        self.materialize(
            ComputedRows { plan, input, stream, key, derivations: Some(width) },
            needs.order,
        )
    }

    pub(super) async fn project(
        self,
        plan: &'a LogicalPlan,
        projection: &'a Projection,
        needs: Needs,
    ) -> Result<Stream> {
        let Projection { input, expr: exprs, schema, .. } = projection;
        let keys = needs.keys.iter().filter_map(|key| passed_column(&exprs[key], input));
        let keys = keys.filter(|key| readers(*key, exprs, input) == 1).collect();
        let late = late_for(exprs, input, needs.late)?;
        let retracted =
            || (0..exprs.len()).filter(|at| needs.retracted.may_contain(*at)).map(|at| &exprs[at]);
        let (key, retracted) = match properties(input).gives_changes {
            false => (None, ColumnSet::ALL),
            true if retracted().all(is_deterministic) => {
                (None, columns_read(retracted(), input).into_iter().collect())
            }
            true => (Some(retraction_key(input)), retraction_key(input).into_iter().collect()),
        };
        let of_input = Needs { keys, late, retracted, ..needs };
        let beneath = match input.as_ref() {
            LogicalPlan::Window(window) if runs_in_steps(input) => {
                let read = [columns_read(exprs, input), key.clone().unwrap_or_default()].concat();
                self.over(input, window, Some(&read), of_input).await?
            }
            _ if let Some(top) = node_of::<TopN>(input) => {
                let is_in_key = key.iter().flatten().any(|at| *at == top.number_column());
                self.top_n(
                    input,
                    top,
                    is_in_key || readers(top.number_column(), exprs, input) > 0,
                    of_input,
                )
                .await?
            }
            _ => self.lower(input, of_input).await?,
        };
        let mut columns = Vec::new();
        for (expr, field) in exprs.iter().zip(schema.fields()) {
            columns.push((
                self.with_watermark(expr, Usage::Value, input, &beneath)?,
                field.name().clone(),
            ));
        }
        let Some(key) = key else { return beneath.project(columns) };
        columns.extend(key.iter().map(|at| beneath.column(*at)));
        let (key, stream) = ((exprs.len()..columns.len()).collect(), beneath.project(columns)?);
        self.materialize(ComputedRows { plan, input, stream, key, derivations: None }, needs.order)
    }

    pub(super) async fn unnest(
        self,
        plan: &LogicalPlan,
        unnest: &'a Unnest,
        needs: Needs,
    ) -> Result<Stream> {
        let beneath = self
            .lower(&unnest.input, Needs { retracted: ColumnSet::ALL, ..needs.decoded() })
            .await?;
        let schema = beneath.layout.schema(plan.schema().as_arrow(), &self.settings.monitor);
        let lists = unnest.list_type_columns.iter();
        let lists =
            lists.map(|(at, list)| ListUnnest { index_in_input_schema: *at, depth: list.depth });
        let (structs, options) = (unnest.struct_type_columns.clone(), unnest.options.clone());
        let step =
            UnnestExec::new(Arc::clone(&beneath.plan), lists.collect(), structs, schema, options)?;
        Ok(beneath.through(Arc::new(step)))
    }

    /// Plans `expr` with the arrival column of `beneath` given to each CURRENT_WATERMARK in it.
    fn with_watermark(
        self,
        expr: &Expr,
        usage: Usage,
        input: &LogicalPlan,
        beneath: &Stream,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let field = self.arrival_field();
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
        let system = beneath.layout.has_kinds.then(Change::field).into_iter().chain([field]);
        let system = DFSchema::from_unqualified_fields(system.collect(), Default::default())?;
        physical_expr(&bound.data, usage, &input.schema().join(&system)?, props)
    }
}

/// What is needed of `input`, given any CURRENT_WATERMARK in `exprs`.
fn late_for(exprs: &[Expr], input: &LogicalPlan, mut late: LateRows) -> Result<LateRows> {
    let mut check = |expr: &Expr| {
        if let Some((Marker::CurrentWatermark, arguments)) = Marker::of(expr) {
            let column = arguments.first().and_then(Expr::try_as_col);
            let span = column.and_then(|column| column.spans().first());
            let role = match roles_of(arguments, input)[..] {
                [role] if role.is_time_attribute() && !role.is_processing_time() => role,
                _ => {
                    let message = "CURRENT_WATERMARK takes one column, which has a watermark";
                    let help = format!("in streaming mode, give it {TIME_ATTRIBUTE}");
                    return Err(refusal(message, span, help));
                }
            };
            if role != TimeRole::EventTime || !reads_table(input) {
                let message = "CURRENT_WATERMARK after a window or OVER is not supported";
                return Err(unsupported(message, span, "compute it in a view over the table"));
            }
            late = LateRows::Exact;
        }
        Ok(TreeNodeRecursion::Continue)
    };
    exprs.iter().try_for_each(|expr| expr.apply(&mut check).map(drop))?;
    Ok(late)
}
