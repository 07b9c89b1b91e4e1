//! Calls of aggregate functions, and the GROUP BY that keeps a row for each key.

use std::time::Duration;

use arrow::datatypes::Schema;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;

use super::lowering::{KeyedNode, Lowering};
use super::needs::{LateRows, Needs};
use super::ranks::are_ranks;
use super::signature::{group_names, input_kind, window_signature, with_groups};
use super::updates::pairs_updates;
use crate::aggregate::Call;
use crate::expr::{Usage, short_circuit};
use crate::operator::{Firing, Grouping, KeySelector, KeyedExec, Output, Trigger};
use crate::planner::groups::depends_on_order;
use crate::planner::nodes::GroupAggregate;
use crate::planner::properties::passed_column;
use crate::state::StateSignature;
use crate::stream::{RowOrder, Stream, StreamLayout};
use crate::time::{Interval, Watermark, WatermarkCell, WindowKind, duration_millis};

impl<'a> Lowering<'a> {
    pub(super) fn calls(
        self,
        calls: &[Expr],
        input: &LogicalPlan,
        beneath: &Stream,
    ) -> Result<Vec<Call>> {
        calls.iter().map(|call| self.call(call, input, &beneath.plan.schema())).collect()
    }

    /// The calls of a window or a session, which merges partial states. Those of changes take each
    /// row's kind too.
    pub(super) fn window_calls(
        self,
        calls: &[Expr],
        input: &LogicalPlan,
        beneath: &Stream,
    ) -> Result<Vec<Call>> {
        let planned = self.calls(calls, input, beneath)?;
        let Some(kinds) = beneath.layout.kinds() else { return Ok(planned) };
        let of_changes = |(call, expr): (Call, _)| {
            call.of_changes(beneath.column(kinds).0, depends_on_order(expr))
        };
        Ok(planned.into_iter().zip(calls).map(of_changes).collect())
    }

    pub(super) fn call(self, call: &Expr, input: &LogicalPlan, rows: &Schema) -> Result<Call> {
        let Expr::AggregateFunction(mut function) = call.clone().unalias_nested().data else {
            return internal_err!("{call} is not an aggregate function");
        };
        // Messages call it as the query does, without the names of tables.
        let name = unnormalize_col(Expr::AggregateFunction(function.clone()));
        let name = name.human_display().to_string();
        let is_distinct = std::mem::take(&mut function.params.distinct);
        let props = self.state.execution_props();
        let plain = Expr::AggregateFunction(function);
        let plain = short_circuit(plain, Usage::Value, input.schema(), props)?;
        let lowered = LoweredAggregateBuilder::new(&plain, input.schema(), rows, props)
            .with_name(name)
            .build()?;
        Call::new(lowered.aggregate, lowered.filter, is_distinct, rows)
    }

    pub(super) async fn groups(
        self,
        plan: &'a LogicalPlan,
        node: &'a GroupAggregate,
        needs: Needs,
    ) -> Result<Stream> {
        let GroupAggregate { input, groups, window, ttl_ms, gives_changes, .. } = node;
        let order = if groups.needs_arrival_order() { RowOrder::Defined } else { needs.order };
        let firing = |delay: Duration| match duration_millis(delay) {
            0 if needs.order == RowOrder::Defined => Firing::EachRow,
            delay_ms => Firing::After(delay_ms),
        };
        let (time, mut description) = (&self.settings.time, groups.to_string());
        let mut signature = StateSignature::default();
        let is_of_sessions = window.is_some_and(|(w, _)| w.kind() == WindowKind::Session);
        let (mut beneath, trigger, firing) = match window {
            None => {
                let takes_net_changes = needs.order == RowOrder::Any
                    && groups.sets.is_empty()
                    && are_ranks(&groups.keys, input);
                let needs =
                    Needs { order, takes_net_changes, ..Needs::in_order(LateRows::Ignored) };
                let firing = if *gives_changes { firing(Duration::ZERO) } else { Firing::OnTime };
                (self.lower(input, needs).await?, None, firing)
            }
            Some((windows, end)) => {
                let end = passed_column(&groups.keys[*end], input);
                let end =
                    end.ok_or_else(|| internal_datafusion_err!("a window's end was rewritten"))?;
                let needs = Needs::in_order(LateRows::Dropped);
                let (beneath, end) = self.assigned(input, end, *windows, needs).await?;
                let early = time.early_fire_delay.map_or(Firing::OnTime, firing);
                let (zone, lateness_ms) = (self.zone(*windows)?, self.lateness_ms(&end));
                signature = window_signature(
                    *windows,
                    lateness_ms,
                    (end.position, input),
                    self.state.config_options(),
                );
                description =
                    format!("{windows}, lateness={}, {description}", Interval(lateness_ms));
                let late =
                    if is_of_sessions { Firing::OnTime } else { firing(time.late_fire_delay) };
                (beneath, Some(Trigger { end, zone, lateness_ms, early }), late)
            }
        };
        let mut firings = trigger.iter().map(|trigger| trigger.early).chain([firing]);
        if ttl_ms.is_some() || firings.any(|firing| matches!(firing, Firing::After(1..))) {
            self.pipeline.follow_clock();
        }
        description.extend(ttl_ms.map(|ttl_ms| format!(", ttl={}", Interval(ttl_ms))));
        // All the rows of a session come in one step, so each step ends all its groups.
        let watermark = is_of_sessions.then(|| beneath.watermark.clone());
        if is_of_sessions {
            beneath.watermark = WatermarkCell::new(Watermark::END);
        }
        // A window that has fired can still change, for as long as it takes late rows.
        let lateness_ms = trigger.as_ref().map_or(0, |trigger| trigger.lateness_ms);
        let layout = StreamLayout {
            has_kinds: *gives_changes,
            ..StreamLayout::plain(plan.schema().fields().len())
        };
        let keys = (0..groups.key_columns()).map(Output::Key);
        let grouping = Grouping {
            calls: self.calls(&groups.calls, input, &beneath)?,
            outputs: keys.chain((0..groups.calls.len()).map(Output::Call)).collect(),
            schema: layout.schema(plan.schema().as_arrow(), &self.settings.monitor),
            kinds: beneath.layout.kinds(),
            splits_updates: beneath.layout.has_kinds && !pairs_updates(input),
            firing,
            trigger,
            ttl_ms: *ttl_ms,
        };
        let keys = self.exprs(&groups.keys, input)?;
        let selector = KeySelector::new(beneath.plan.schema(), keys, groups.sets.clone())?;
        let signature =
            with_groups(signature, groups, input).contents("input", [input_kind(&beneath)]);
        let node = KeyedNode::new(
            grouping,
            (description, signature),
            vec![(input, beneath, selector)],
            plan,
            needs.order,
        );
        let node =
            KeyedNode { names: group_names(groups, input), has_kinds: *gives_changes, ..node };
        match watermark {
            // It must get the rows of a session in one step, and so stays in the stage that gives
            // them.
            Some(watermark) => {
                Ok(Stream { watermark, ..KeyedExec::plan(self.keyed_plan(node), self.pipeline)? })
            }
            None => Ok(self.keyed(node)?.lagging(lateness_ms)),
        }
    }
}
