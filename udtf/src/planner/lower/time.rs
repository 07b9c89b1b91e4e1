//! The input of an operator that follows time, by a watermark or by the clock.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    Filter, LogicalPlan, Projection, ScalarFunctionImplementation, Volatility, create_udf,
};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::projection::ProjectionExec;

use super::lowering::{Lowering, readers};
use super::needs::{LateRows, Needs};
use crate::planner::properties::{JoinKind, join_kind, passed_column, properties, sides};
use crate::planner::split::{first_to_run_once, runs_in_steps};
use crate::planner::tables::scanned_columns;
use crate::stream::{ArrivalColumn, Stream, TimeColumn};
use crate::time::{Windows, Zone, duration_millis};

/// Whether the rows of `plan` come from tables with their watermarks on arrival, all still exact.
pub(super) fn reads_table(plan: &LogicalPlan) -> bool {
    match first_to_run_once(plan) {
        LogicalPlan::Union(union) => union.inputs.iter().all(|input| reads_table(input)),
        LogicalPlan::Join(join) => {
            matches!(join_kind(join), JoinKind::Lookup { stream } if reads_table(sides(join)[stream]))
        }
        other => matches!(other, LogicalPlan::TableScan(_)),
    }
}

/// The column of the table beneath `plan` that becomes its column `position`, if `plan` only filters
/// and projects that table, and reads the column for nothing else.
pub(super) fn only_passed(plan: &LogicalPlan, position: usize) -> Option<usize> {
    match plan {
        _ if !runs_in_steps(plan) => None,
        LogicalPlan::TableScan(scan) => scanned_columns(scan).get(position).copied(),
        LogicalPlan::SubqueryAlias(alias) => only_passed(&alias.input, position),
        LogicalPlan::Filter(Filter { input, predicate, .. }) => {
            only_passed(input, position).filter(|_| readers(position, [predicate], input) == 0)
        }
        LogicalPlan::Projection(Projection { input, expr, .. }) => {
            let beneath = passed_column(&expr[position], input)?;
            only_passed(input, beneath).filter(|_| readers(beneath, expr, input) == 1)
        }
        _ => None,
    }
}

impl<'a> Lowering<'a> {
    /// The session's TTL. An operator that has one follows the clock.
    pub(super) fn ttl_ms(self) -> Option<i64> {
        self.following_clock(duration_millis(self.settings.time.state_ttl?))
    }

    /// A TTL unless it is zero, which stands for none.
    pub(super) fn following_clock(self, ttl_ms: i64) -> Option<i64> {
        (ttl_ms > 0).then_some(ttl_ms).inspect(|_| drop(self.pipeline.follow_clock()))
    }

    /// Plans `input` for an operator that follows the time in its column `position`.
    pub(super) async fn timed(
        self,
        input: &'a LogicalPlan,
        position: usize,
        is_processing_time: bool,
        needs: Needs,
    ) -> Result<(Stream, TimeColumn)> {
        let name = input.schema().field(position).name().clone();
        if is_processing_time {
            let beneath = self.lower(input, Needs { late: LateRows::Ignored, ..needs }).await?;
            if properties(input).has_watermark {
                self.pipeline.add_watermark_beneath_clock(beneath.watermark.clone());
            }
            return Ok((
                self.stamp(beneath, position)?,
                TimeColumn { position, name, arrivals: None },
            ));
        }
        let beneath = self.lower(input, needs).await?;
        let arrivals = beneath.layout.arrivals();
        Ok((beneath, TimeColumn { position, name, arrivals }))
    }

    /// Puts the step's time in the column `position`, whenever its rows were read. The watermark
    /// stays a millisecond behind, since the next step may have the same time.
    fn stamp(self, beneath: Stream, position: usize) -> Result<Stream> {
        let (schema, pipeline) = (beneath.plan.schema(), Arc::clone(self.pipeline));
        let field = Arc::clone(&schema.fields()[position]);
        let of = field.data_type().clone();
        let now: ScalarFunctionImplementation =
            Arc::new(move |_| Ok(ScalarValue::from(pipeline.now_ms()).cast_to(&of)?.into()));
        let now =
            create_udf("step_time", vec![], field.data_type().clone(), Volatility::Volatile, now);
        let options = Arc::clone(self.state.config_options());
        let now =
            Arc::new(ScalarFunctionExpr::new("step_time", now.into(), vec![], field, options));
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            let value: Arc<dyn PhysicalExpr> = match at == position {
                true => Arc::clone(&now) as _,
                false => Arc::new(Column::new(field.name(), at)),
            };
            (value, field.name().clone())
        });
        let plan = Arc::new(ProjectionExec::try_new(columns, beneath.plan)?);
        Ok(Stream { plan, watermark: self.pipeline.follow_clock().lagging(1), ..beneath })
    }

    /// What to ask of rows that are needed in order of arrival. Beyond a stage boundary that order
    /// is restored from each row's watermark, so every row must have one.
    pub(super) fn marked(self) -> LateRows {
        if self.settings.boundaries.is_some() { LateRows::Exact } else { LateRows::WhenBehind }
    }

    pub(super) fn arrival_field(self) -> FieldRef {
        ArrivalColumn::field(&self.settings.monitor)
    }

    pub(super) fn zone(self, windows: Windows) -> Result<Zone> {
        if windows.is_zoned { Zone::of_session(self.state.config_options()) } else { Ok(Zone::UTC) }
    }

    /// The allowed lateness. It is zero if no row of the input can be late.
    pub(super) fn lateness_ms(self, time: &TimeColumn) -> i64 {
        time.arrivals.map_or(0, |_| duration_millis(self.settings.time.allowed_lateness))
    }
}
