//! UNION ALL.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{LogicalPlan, Union};
use datafusion::physical_expr::expressions::{cast, lit};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use super::lowering::{KeyedNode, Lowering};
use super::needs::{LateRows, Needs};
use super::signature::typed_columns;
use crate::operator::{Interleave, KeyedExec};
use crate::planner::properties::{TimeRole, properties};
use crate::state::StateSignature;
use crate::stream::{ArrivalColumn, Change, RowOrder, Stream, StreamLayout, TimeColumn};
use crate::time::{Bound, Watermark, WatermarkCell, Zone};

impl<'a> Lowering<'a> {
    pub(super) async fn union(
        self,
        plan: &'a LogicalPlan,
        union: &'a Union,
        needs: Needs,
    ) -> Result<Stream> {
        let is_timed = needs.late != LateRows::Ignored;
        // Without event time nothing may wait, so the inputs' rows come as they are read.
        let is_ordered = is_timed && needs.order == RowOrder::Defined;
        let late = match needs.late {
            LateRows::WhenBehind if is_ordered => LateRows::Exact,
            // The tags of two inputs could not be told apart.
            LateRows::Tagged => LateRows::Dropped,
            other => other,
        };
        let (first_table, mut streams) = (self.pipeline.tables().len(), Vec::new());
        for input in &union.inputs {
            streams.push(
                self.lower(input, Needs { late, is_prompt: false, ..needs.decoded() }).await?,
            );
        }
        if is_timed {
            self.pipeline.align_tables(first_table, false);
        }
        let has_kinds = streams.iter().any(|stream| stream.layout.has_kinds);
        let layout = StreamLayout {
            columns: plan.schema().fields().len(),
            has_kinds,
            has_arrivals: is_timed,
        };
        let schema = layout.schema(plan.schema().as_arrow(), &self.settings.monitor);
        let mut alike = Vec::new();
        for (stream, input) in streams.into_iter().zip(&union.inputs) {
            // The rows of an input with no watermark count as arriving before all others.
            let arrival_ms = (!properties(input).has_watermark).then_some(Watermark::START.0);
            alike.push(self.conform(stream, layout, &schema, arrival_ms)?);
        }
        let mut united = match is_ordered {
            true => self.interleave(plan, alike)?,
            false => Stream {
                plan: UnionExec::try_new(alike.iter().map(|it| Arc::clone(&it.plan)).collect())?,
                layout,
                watermark: WatermarkCell::lowest(alike.iter().map(|it| it.watermark.clone())),
                lineage: alike.into_iter().flat_map(|it| it.lineage).collect(),
            },
        };
        if needs.late == LateRows::Tagged {
            united.layout.has_arrivals = false;
            united = self.conform(united, layout, &schema, None)?;
        }
        Ok(united)
    }

    /// `stream` with this `layout` and `schema`. Rows with no kind are inserts, and those with no
    /// arrival get `arrival_ms`.
    fn conform(
        self,
        stream: Stream,
        layout: StreamLayout,
        schema: &Schema,
        arrival_ms: Option<i64>,
    ) -> Result<Stream> {
        let own = |at: usize| stream.column(at).0;
        let mut exprs = Vec::from_iter((0..layout.columns).map(own));
        exprs.extend(
            layout.kinds().map(|_| stream.layout.kinds().map_or(lit(Change::Insert as i8), own)),
        );
        exprs.extend(layout.arrivals().map(|_| {
            let constant =
                ArrivalColumn::without_origins(vec![arrival_ms].into(), &self.settings.monitor);
            stream
                .layout
                .arrivals()
                .map_or(lit(ScalarValue::Struct(Arc::new(constant.as_struct().clone()))), own)
        }));
        let column = |(expr, field): (_, &FieldRef)| {
            Ok((
                cast(expr, &stream.plan.schema(), field.data_type().clone())?,
                field.name().clone(),
            ))
        };
        let columns =
            exprs.into_iter().zip(schema.fields()).map(column).collect::<Result<Vec<_>>>()?;
        Ok(Stream {
            plan: Arc::new(ProjectionExec::try_new(columns, stream.plan)?),
            layout,
            ..stream
        })
    }

    /// The rows of all `inputs` of the union `plan`, in order of arrival.
    fn interleave(self, plan: &'a LogicalPlan, inputs: Vec<Stream>) -> Result<Stream> {
        let ((position, end_zone), layout) = (self.time_column(plan)?, inputs[0].layout);
        let time = TimeColumn {
            position,
            name: plan.schema().field(position).name().clone(),
            arrivals: layout.arrivals(),
        };
        let signature = StateSignature::default().contents("united columns", typed_columns(plan));
        let about = (format!("time={}", time.name), signature);
        let inputs =
            inputs.into_iter().map(|it| self.keyed_input(plan, it, &[])).collect::<Result<_>>()?;
        let node =
            KeyedNode::new(Interleave { time, end_zone }, about, inputs, plan, RowOrder::Defined);
        let node =
            self.keyed_plan(KeyedNode { has_kinds: layout.has_kinds, has_arrivals: true, ..node });
        // It has no key, so it stays in the stage of its inputs.
        KeyedExec::plan(node, self.pipeline)
    }

    /// The column of `plan` that says when a row is due, and its zone if it is a `window_end`.
    fn time_column(self, plan: &LogicalPlan) -> Result<(usize, Option<Zone>)> {
        let roles = properties(plan).roles;
        if let Some(time) =
            roles.iter().position(|it| it.is_time_attribute() && !it.is_processing_time())
        {
            return Ok((time, None));
        }
        for (at, role) in roles.into_iter().enumerate() {
            if let TimeRole::Bound(Bound::End, origin) = role {
                return Ok((at, Some(self.zone(origin.windows)?)));
            }
        }
        datafusion::common::internal_err!("a union has lost its time")
    }
}
