//! Window joins and interval joins.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan};

use super::join_condition::describe_join;
use super::lowering::{KeyedInput, KeyedNode, Lowering};
use super::matching::guarded_keys;
use super::needs::{LateRows, Needs};
use super::signature::{PROCESSING_TIME, column_text, typed, typed_columns, window_signature};
use crate::operator::{IntervalJoin, KeySelector, WindowJoin};
use crate::planner::properties::{JoinKeys, JoinKind, join_kind, properties, sides};
use crate::state::StateSignature;
use crate::stream::{RowOrder, Stream};
use crate::time::{Interval, Windows};

impl<'a> Lowering<'a> {
    pub(super) async fn join(
        self,
        plan: &'a LogicalPlan,
        join: &'a Join,
        needs: Needs,
    ) -> Result<Stream> {
        match join_kind(join) {
            JoinKind::Lookup { stream } => self.lookup(plan, join, stream, needs).await,
            JoinKind::Window { windows, ends } => {
                self.window_join(plan, join, windows, ends, needs).await
            }
            JoinKind::Interval { times, reaches_ms, is_processing_time } => {
                self.interval_join(plan, join, (times, reaches_ms), is_processing_time, needs).await
            }
            JoinKind::Regular => self.stream_join(plan, join, needs).await,
        }
    }

    async fn window_join(
        self,
        plan: &'a LogicalPlan,
        join: &'a Join,
        windows: Windows,
        ends: [usize; 2],
        needs: Needs,
    ) -> Result<Stream> {
        let keys = JoinKeys::of_on(join);
        let (first_table, mut inputs) = (self.pipeline.tables().len(), Vec::new());
        for (side, input) in sides(join).into_iter().enumerate() {
            let needs = Needs { order: needs.order, ..Needs::in_order(LateRows::Closed) };
            let (stream, _) = self.assigned(input, ends[side], windows, needs).await?;
            inputs.push(self.join_input(join, (side, &keys), stream)?);
        }
        self.pipeline.align_tables(first_table, false);
        let signature =
            window_signature(windows, 0, (ends[0], &join.left), self.state.config_options());
        let operator = WindowJoin {
            pairing: self.pairing(join)?,
            sides: side_schemas(join),
            ends,
            zone: self.zone(windows)?,
        };
        let about =
            (format!("{windows}, {}", describe_join(join)), with_join(signature, join, &keys));
        self.keyed(
            KeyedNode::new(operator, about, inputs, plan, needs.order)
                .with_key_names(key_names(join, &keys)),
        )
    }

    async fn interval_join(
        self,
        plan: &'a LogicalPlan,
        join: &'a Join,
        (positions, reaches_ms): ([usize; 2], [i64; 2]),
        is_processing_time: bool,
        needs: Needs,
    ) -> Result<Stream> {
        // On input that never ends, a result does not wait for the other side's watermark, unless
        // an operator above takes event time from it and so would wait anyway.
        let is_live = !properties(plan).is_bounded;
        let emits_at_once =
            is_processing_time || needs.is_prompt || (is_live && needs.late == LateRows::Ignored);
        let is_prompt = !is_processing_time && (emits_at_once || needs.order == RowOrder::Any);
        let (first_table, keys) = (self.pipeline.tables().len(), JoinKeys::of_on(join));
        let side = async |side: usize| -> Result<_> {
            let needs = Needs { is_prompt, ..Needs::in_order(LateRows::Exact) };
            let (stream, time) =
                self.timed(sides(join)[side], positions[side], is_processing_time, needs).await?;
            Ok((self.join_input(join, (side, &keys), stream)?, time))
        };
        let ((left, left_time), (right, right_time)) = (side(0).await?, side(1).await?);
        if !is_processing_time {
            self.pipeline.align_tables(first_table, emits_at_once && is_live);
        }
        let [ahead, behind] = reaches_ms.map(Interval);
        let interval = format!("right within {behind} before and {ahead} after left");
        let mut signature = with_join(StateSignature::default(), join, &keys)
            .identity("time", [0, 1].map(|side| column_text(positions[side], sides(join)[side])))
            .identity("interval", [interval.clone()]);
        if is_processing_time {
            signature = signature.identity(PROCESSING_TIME, []);
        }
        let operator = IntervalJoin {
            pairing: self.pairing(join)?,
            sides: side_schemas(join),
            times: [left_time, right_time],
            reaches_ms,
            emits_at_once,
            monitor: self.settings.monitor.clone(),
        };
        let (lag_ms, about) =
            (operator.delay_ms() + 1, (format!("{interval}, {}", describe_join(join)), signature));
        let node = KeyedNode::new(operator, about, vec![left, right], plan, needs.order)
            .with_key_names(key_names(join, &keys));
        let has_arrivals = needs.late != LateRows::Ignored && !is_processing_time;
        Ok(self.keyed(KeyedNode { has_arrivals, ..node })?.lagging(lag_ms))
    }

    /// Makes `stream`, the plan of one `side`, an input of the join. Its keys are cast to the types
    /// of the left side's keys.
    pub(super) fn join_input(
        self,
        join: &'a Join,
        (side, keys): (usize, &JoinKeys),
        stream: Stream,
    ) -> Result<KeyedInput<'a>> {
        let (input, schema) = (sides(join)[side], stream.plan.schema());
        let own = self.exprs(&guarded_keys(join, side, keys.of_side(side))?, input)?;
        let alike = |(key, left): (_, Expr)| {
            datafusion::physical_expr::expressions::cast(
                key,
                &schema,
                left.get_type(join.left.schema())?,
            )
        };
        let keys = own.into_iter().zip(keys.of_side(0)).map(alike).collect::<Result<_>>()?;
        Ok((input, stream, KeySelector::new(schema, keys, Vec::new())?))
    }
}

fn side_schemas(join: &Join) -> [SchemaRef; 2] {
    sides(join).map(|side| Arc::clone(side.schema().inner()))
}

pub(super) fn key_names(join: &Join, keys: &JoinKeys) -> Vec<String> {
    typed(&keys.of_side(0), &join.left)
}

/// `signature`, followed by the aspects of `join`.
pub(super) fn with_join(signature: StateSignature, join: &Join, keys: &JoinKeys) -> StateSignature {
    signature
        .identity("join", [join.join_type.to_string().to_uppercase()])
        .identity("left keys", key_names(join, keys))
        .identity("right keys", typed(&keys.of_side(1), &join.right))
        .contents("left columns", typed_columns(&join.left))
        .contents("right columns", typed_columns(&join.right))
}
