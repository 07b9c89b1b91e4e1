//! UNION ALL, and the union through which both sides reach a join.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{LogicalPlan, Union};
use datafusion::physical_expr::expressions::{Column, cast, lit};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use super::traits::row_trait;
use super::{Late, Lowering, Needs, changes, hidden, with_hidden};
use crate::operator::{Exchange, Interleave, KeyedExec, TimeColumn};
use crate::planner::role::Role;
use crate::planner::roles::roles;
use crate::planner::tables::has_watermark;
use crate::step::{Change, Marks, RowOrder, StepPlan};
use crate::time::{Bound, Watermark, WatermarkCell, Zone};

pub(super) type Exprs = Vec<Arc<dyn PhysicalExpr>>;

/// The first `count` columns of `rows`.
pub(super) fn columns(rows: &StepPlan, count: usize) -> Exprs {
    let schema = rows.step.schema();
    (0..count).map(|at| Arc::new(Column::new(schema.field(at).name(), at)) as _).collect()
}

/// The column that tells which input a row is from.
pub(super) fn input_field() -> FieldRef {
    Arc::new(Field::new("__input", DataType::Int64, false))
}

/// `exprs` of `rows`, with the names and types of `fields`.
fn project(rows: StepPlan, exprs: Exprs, fields: &[FieldRef]) -> Result<StepPlan> {
    let column = |(expr, field): (_, &FieldRef)| {
        Ok((cast(expr, &rows.step.schema(), field.data_type().clone())?, field.name().clone()))
    };
    let columns = exprs.into_iter().zip(fields).map(column).collect::<Result<Vec<_>>>()?;
    Ok(StepPlan { step: Arc::new(ProjectionExec::try_new(columns, rows.step)?), ..rows })
}

impl<'a> Lowering<'a> {
    pub(super) async fn union(
        self,
        plan: &LogicalPlan,
        union: &'a Union,
        needs: Needs,
    ) -> Result<StepPlan> {
        let is_timed = needs.late != Late::Ignored;
        // Without event time nothing may wait, so the inputs' rows come as they are read.
        let is_ordered = is_timed && needs.order == RowOrder::Defined;
        let late = match needs.late {
            Late::Marked if is_ordered => Late::Exact,
            // The tags of two inputs could not be told apart.
            Late::Tagged => Late::Dropped,
            other => other,
        };
        let (first_table, mut inputs) = (self.pipeline.tables().len(), Vec::new());
        for input in &union.inputs {
            inputs.push((self.lower(input, Needs { late, ..needs.decoded() }).await?, input));
        }
        if is_timed {
            self.pipeline.pool_tables(first_table);
        }

        let has_changes = inputs.iter().any(|(rows, input)| changes(rows, input).is_some());
        let last = is_timed.then(|| self.marks_field()).or(has_changes.then(Change::field));
        let (schema, width) = (with_hidden(plan, last), plan.schema().fields().len());
        let fields: Vec<_> = schema.fields().iter().cloned().chain([input_field()]).collect();
        let branch = |((rows, input), number): ((StepPlan, &Arc<LogicalPlan>), i64)| {
            let mut exprs = columns(&rows, width + usize::from(changes(&rows, input).is_some()));
            exprs.extend(is_timed.then(|| self.marks(&rows, input)));
            exprs.resize(schema.fields().len(), lit(Change::Insert as i8));
            exprs.extend(is_ordered.then(|| lit(number)));
            (rows, exprs)
        };
        let mut rows = self.unite(inputs.into_iter().zip(0..).map(branch).collect(), &fields)?;
        if is_ordered {
            let (position, end_zone) = self.turn_column(plan)?;
            let name = schema.field(position).name().clone();
            let time = TimeColumn { position, name, marks: Some(width) };
            let kept = row_trait(plan).1;
            rows =
                self.interleave(rows, Interleave { time, end_zone }, Arc::clone(&schema), kept)?;
        }
        if needs.late == Late::Tagged {
            let mut exprs = columns(&rows, width);
            exprs.push(self.constant_marks(None));
            rows = project(rows, exprs, &fields)?;
        }
        Ok(rows)
    }

    /// The hidden column of watermarks of `rows`, the plan of `input`, or what stands for one.
    pub(super) fn marks(self, rows: &StepPlan, input: &LogicalPlan) -> Arc<dyn PhysicalExpr> {
        match hidden(rows, input) {
            Some((at, field)) => Arc::new(Column::new(field.name(), at)),
            None => self.constant_marks((!has_watermark(input)).then_some(Watermark::START.0)),
        }
    }

    fn constant_marks(self, watermark_ms: Option<i64>) -> Arc<dyn PhysicalExpr> {
        let marks = Marks::without_origins(vec![watermark_ms].into(), &self.settings.monitor);
        lit(ScalarValue::Struct(Arc::new(marks.as_struct().clone())))
    }

    /// The column of `plan` that tells when a row is given, and its zone if it is a `window_end`.
    fn turn_column(self, plan: &LogicalPlan) -> Result<(usize, Option<Zone>)> {
        let roles = roles(plan);
        if let Some(time) = roles.iter().position(|it| it.is_time_attribute() && !it.is_by_clock())
        {
            return Ok((time, None));
        }
        for (at, role) in roles.into_iter().enumerate() {
            if let Role::Bound(Bound::End, origin) = role {
                return Ok((at, Some(self.zone(origin.windows)?)));
            }
        }
        datafusion::common::internal_err!("a union has lost its time")
    }

    /// The rows of all `branches`, as those of `fields` that their expressions give. The watermark
    /// is the lowest of theirs.
    pub(super) fn unite(
        self,
        branches: Vec<(StepPlan, Exprs)>,
        fields: &[FieldRef],
    ) -> Result<StepPlan> {
        let watermark = WatermarkCell::lowest(branches.iter().map(|it| it.0.watermark.clone()));
        let steps =
            branches.into_iter().map(|(rows, exprs)| Ok(project(rows, exprs, fields)?.step));
        let step = UnionExec::try_new(steps.collect::<Result<_>>()?)?;
        Ok(StepPlan { step, pipeline: Arc::clone(self.pipeline), watermark })
    }

    /// The leading columns of `united`, in order of arrival. `kept` is the trait of its columns.
    pub(super) fn interleave(
        self,
        united: StepPlan,
        interleave: Interleave,
        schema: SchemaRef,
        kept: String,
    ) -> Result<StepPlan> {
        let about = (format!("time={}", interleave.time.name), vec![("united columns", kept)]);
        let exchange = Exchange::new(united.step.schema(), Vec::new(), Vec::new())?.uncut();
        KeyedExec::plan(interleave, about, united, exchange, schema, RowOrder::Defined)
    }
}
