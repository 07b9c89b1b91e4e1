//! Window functions, and the aggregates that fire each window once.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::lowering::{KeyedNode, Lowering, readers};
use super::needs::{LateRows, Needs};
use super::signature::{
    group_names, of_changes, typed, typed_columns, window_signature, with_groups,
};
use super::time::{only_passed, reads_table};
use crate::operator::{
    Aggregation, LocalWindowAggregateExec, Membership, Output, SessionContent, Sessions, Slicing,
    WindowAssignExec,
};
use crate::planner::groups::list;
use crate::planner::nodes::{WindowAggregate, WindowAssign};
use crate::planner::properties::passed_column;
use crate::state::StateSignature;
use crate::stream::{RowOrder, Stream, StreamLayout, TimeColumn};
use crate::time::{Bound, WindowKind, Windows};

impl<'a> Lowering<'a> {
    pub(super) async fn assign(
        self,
        plan: &'a LogicalPlan,
        assign: &'a WindowAssign,
        needs: Needs,
    ) -> Result<Stream> {
        let WindowAssign { input, time, windows, keys, .. } = assign;
        let (position, visible) = (input.schema().index_of_column(time)?, assign.bounds_from());
        if windows.kind() == WindowKind::Session {
            let (beneath, time) = self.session_input(input, position, *windows).await?;
            let outputs = (0..visible).map(Output::Key).chain(Bound::ALL.map(Output::Bound));
            let outputs = outputs.chain(beneath.layout.kinds().map(Output::Key));
            let layout = StreamLayout { has_arrivals: false, ..beneath.layout };
            let sessions = Sessions {
                time,
                gap_ms: windows.size_ms(),
                zone: self.zone(*windows)?,
                content: SessionContent::Rows,
                outputs: outputs.collect(),
                schema: layout.schema(plan.schema().as_arrow(), &self.settings.monitor),
                monitor: self.settings.monitor.clone(),
            };
            let signature = self
                .session_signature(&sessions, *windows, input)
                .identity("keys", typed(keys, input));
            let node = self.sessions(
                sessions,
                (*windows, signature),
                keys,
                (input, beneath),
                plan,
                needs.order,
            )?;
            let node = node.with_key_names(typed(keys, input));
            return self.keyed(KeyedNode { has_kinds: layout.has_kinds, ..node });
        }
        let late = match needs.late {
            LateRows::Tagged => LateRows::WhenBehind,
            LateRows::Dropped | LateRows::Closed => LateRows::Exact,
            other => other,
        };
        let needs_beneath = Needs { late, ..needs.decoded() };
        let (beneath, time) =
            self.timed(input, position, windows.is_processing_time, needs_beneath).await?;
        let tags = needs.late == LateRows::Tagged && time.arrivals.is_some();
        let mut slicing = self.slicing(*windows, Membership::ByTime, time)?;
        slicing.arrivals.take_if(|_| !matches!(needs.late, LateRows::Dropped | LateRows::Closed));
        if needs.late == LateRows::Closed {
            slicing.lateness_ms = 0;
        }
        let bounds = &plan.schema().fields()[visible..];
        let step = Arc::new(WindowAssignExec::new(
            Arc::clone(&beneath.plan),
            slicing,
            visible,
            bounds,
            tags,
        ));
        Ok(beneath.through(step))
    }

    pub(super) async fn windows(
        self,
        plan: &'a LogicalPlan,
        node: &'a WindowAggregate,
        needs: Needs,
    ) -> Result<Stream> {
        let WindowAggregate { input, time, windows, groups, .. } = node;
        let (position, needs_order) =
            (input.schema().index_of_column(time)?, groups.needs_arrival_order());
        let (outputs, schema) = (node.outputs.clone(), Arc::clone(node.schema.inner()));
        if windows.kind() == WindowKind::Session {
            let (beneath, time) = self.session_input(input, position, *windows).await?;
            let calls = self.window_calls(&groups.calls, input, &beneath)?;
            let sessions = Sessions {
                time,
                gap_ms: windows.size_ms(),
                zone: self.zone(*windows)?,
                content: SessionContent::Aggregate { calls, needs_order },
                outputs,
                schema,
                monitor: self.settings.monitor.clone(),
            };
            let signature =
                with_groups(self.session_signature(&sessions, *windows, input), groups, input);
            let node = self.sessions(
                sessions,
                (*windows, signature),
                &groups.keys,
                (input, beneath),
                plan,
                needs.order,
            )?;
            return self.keyed(KeyedNode { names: group_names(groups, input), ..node });
        }
        let order = if needs_order { RowOrder::Defined } else { RowOrder::Any };
        let keys = groups.keys.iter().filter_map(|key| passed_column(key, input));
        let has_one_reader =
            |key: &usize| readers(*key, groups.keys.iter().chain(&groups.calls), input) == 1;
        let keys = keys.filter(|key| groups.sets.is_empty() && has_one_reader(key)).collect();
        let (beneath, time) = match node.membership {
            Membership::ByTime => {
                let is_sliced = !(needs_order || windows.is_processing_time)
                    && self.zone(*windows)?.is_utc()
                    && readers(position, groups.keys.iter().chain(&groups.calls), input) == 0;
                let sliced = only_passed(input, position).filter(|_| is_sliced);
                let sliced = sliced.map(|column| (column, *windows));
                let needs = Needs { order, keys, sliced, ..Needs::in_order(LateRows::WhenBehind) };
                self.timed(input, position, windows.is_processing_time, needs).await?
            }
            Membership::Assigned => {
                self.assigned(
                    input,
                    position,
                    *windows,
                    Needs { order, keys, ..Needs::in_order(LateRows::Tagged) },
                )
                .await?
            }
        };
        let lateness_ms = self.lateness_ms(&time);
        let signature =
            window_signature(*windows, lateness_ms, (position, input), self.state.config_options());
        let signature = of_changes(signature, &beneath);
        let mut aggregation = Aggregation::new(
            self.slicing(*windows, node.membership, time)?,
            self.exprs(&groups.keys, input)?,
            groups.sets.clone(),
            self.window_calls(&groups.calls, input, &beneath)?,
            outputs,
            &beneath.plan.schema(),
            schema,
        )?;
        aggregation.needs_order = needs_order;
        aggregation.sorts_results = needs.order == RowOrder::Defined;
        let aggregation = Arc::new(aggregation);
        let (local, selector) = LocalWindowAggregateExec::plan(beneath, &aggregation)?;
        let node = KeyedNode {
            description: aggregation.describe(),
            operator: aggregation,
            signature: with_groups(signature, groups, input),
            names: group_names(groups, input),
            inputs: vec![(input, local, selector)],
            plan,
            has_kinds: false,
            has_arrivals: false,
            order: needs.order,
        };
        // A window fires once it has waited for its late rows.
        Ok(self.keyed(node)?.lagging(lateness_ms))
    }

    /// Plans `input`, whose rows are already assigned to `windows`. Its column `position` is
    /// `window_end`.
    pub(super) async fn assigned(
        self,
        input: &'a LogicalPlan,
        position: usize,
        windows: Windows,
        needs: Needs,
    ) -> Result<(Stream, TimeColumn)> {
        let late = if windows.is_processing_time { LateRows::Ignored } else { needs.late };
        let beneath = self.lower(input, Needs { late, ..needs }).await?;
        let arrivals = beneath.layout.arrivals().filter(|_| !windows.is_processing_time);
        let name = input.schema().field(position).name().clone();
        Ok((beneath, TimeColumn { position, name, arrivals }))
    }

    fn slicing(
        self,
        windows: Windows,
        membership: Membership,
        time: TimeColumn,
    ) -> Result<Slicing> {
        Ok(Slicing {
            windows,
            membership,
            zone: self.zone(windows)?,
            lateness_ms: self.lateness_ms(&time),
            arrivals: time.arrivals,
            time: (time.position, time.name),
            monitor: self.settings.monitor.clone(),
        })
    }

    /// Plans the input of a SESSION. A session that ends at `t` closes at the watermark `t - 1`,
    /// and yet a row at `t` joins it. Only rows straight from a table tell which of the two came
    /// first. After any other operator, the row counts as first.
    async fn session_input(
        self,
        input: &'a LogicalPlan,
        position: usize,
        windows: Windows,
    ) -> Result<(Stream, TimeColumn)> {
        let needs = Needs::in_order(LateRows::Exact);
        let (mut beneath, time) =
            self.timed(input, position, windows.is_processing_time, needs).await?;
        if windows.is_processing_time || !reads_table(input) {
            beneath.watermark = beneath.watermark.lagging(1);
        }
        Ok((beneath, time))
    }

    fn session_signature(
        self,
        sessions: &Sessions,
        windows: Windows,
        input: &LogicalPlan,
    ) -> StateSignature {
        window_signature(windows, 0, (sessions.time.position, input), self.state.config_options())
    }

    fn sessions(
        self,
        sessions: Sessions,
        (windows, mut signature): (Windows, StateSignature),
        keys: &[Expr],
        (input, beneath): (&'a LogicalPlan, Stream),
        plan: &'a LogicalPlan,
        order: RowOrder,
    ) -> Result<KeyedNode<'a>> {
        signature = of_changes(signature, &beneath);
        if sessions.keeps_rows() {
            signature = signature.contents("columns", typed_columns(input));
        }
        let description = format!("{windows}, time={}, keys=[{}]", sessions.time.name, list(keys));
        let inputs = vec![self.keyed_input(input, beneath, keys)?];
        Ok(KeyedNode::new(sessions, (description, signature), inputs, plan, order))
    }
}
