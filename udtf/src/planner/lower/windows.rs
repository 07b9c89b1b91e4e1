//! Window functions, and the aggregates that fire each window once.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::time::reads_table;
use super::traits::{group_traits, row_trait, typed};
use super::{Late, Lowering, Needs, hidden, readers};
use crate::operator::{
    Aggregation, Content, Exchange, KeyedExec, Membership, Output, Sessions, Slicing, TimeColumn,
    WindowAggregateExec, WindowAssignExec,
};
use crate::planner::groups::list;
use crate::planner::nodes::{WindowAggregate, WindowAssign};
use crate::planner::role::passed_column;
use crate::step::{RowOrder, StepPlan, Traits};
use crate::time::{Bound, WindowKind, Windows};

impl<'a> Lowering<'a> {
    pub(super) async fn assign(
        self,
        plan: &LogicalPlan,
        assign: &'a WindowAssign,
        needs: Needs,
    ) -> Result<StepPlan> {
        let WindowAssign { input, time, windows, keys, .. } = assign;
        let (position, visible) = (input.schema().index_of_column(time)?, assign.bounds_from());
        if windows.kind() == WindowKind::Session {
            let (beneath, time) = self.session_input(input, position, *windows).await?;
            let outputs = (0..visible).map(Output::Key).chain(Bound::ALL.map(Output::Bound));
            let sessions = Sessions {
                time,
                gap_ms: windows.size_ms(),
                zone: self.zone(*windows)?,
                content: Content::Rows,
                outputs: outputs.collect(),
                schema: Arc::clone(plan.schema().inner()),
                monitor: self.settings.monitor.clone(),
            };
            let traits = vec![("keys", typed(keys, input)), row_trait(input)];
            return self.sessions(sessions, *windows, keys, (input, beneath), needs, traits);
        }
        let late = match needs.late {
            Late::Tagged => Late::Marked,
            Late::Dropped | Late::Closed => Late::Exact,
            other => other,
        };
        let needs_beneath = Needs { late, ..needs.decoded() };
        let (beneath, time) =
            self.timed(input, position, windows.is_by_clock, needs_beneath).await?;
        let tags = needs.late == Late::Tagged && time.marks.is_some();
        let mut slicing = self.slicing(*windows, Membership::ByTime, time)?;
        slicing.hidden.take_if(|_| !matches!(needs.late, Late::Dropped | Late::Closed));
        if needs.late == Late::Closed {
            slicing.lateness_ms = 0;
        }
        let bounds = &plan.schema().fields()[visible..];
        let step = Arc::new(WindowAssignExec::new(beneath.step, slicing, visible, bounds, tags));
        Ok(StepPlan { step, ..beneath })
    }

    pub(super) async fn windows(self, node: &'a WindowAggregate, needs: Needs) -> Result<StepPlan> {
        let WindowAggregate { input, time, windows, groups, .. } = node;
        let (position, needs_order) =
            (input.schema().index_of_column(time)?, groups.needs_arrival_order());
        let (outputs, schema) = (node.outputs.clone(), Arc::clone(node.schema.inner()));
        if windows.kind() == WindowKind::Session {
            let (beneath, time) = self.session_input(input, position, *windows).await?;
            let calls = self.calls(&groups.calls, input, &beneath)?;
            let sessions = Sessions {
                time,
                gap_ms: windows.size_ms(),
                zone: self.zone(*windows)?,
                content: Content::Aggregate { calls, needs_order },
                outputs,
                schema,
                monitor: self.settings.monitor.clone(),
            };
            let mut traits = group_traits(groups, input);
            traits.extend(needs_order.then(|| row_trait(input)));
            return self.sessions(
                sessions,
                *windows,
                &groups.keys,
                (input, beneath),
                needs,
                traits,
            );
        }
        let order = if needs_order { RowOrder::Defined } else { RowOrder::Any };
        let keys = groups.keys.iter().filter_map(|key| passed_column(key, input));
        let has_one_reader =
            |key: &usize| readers(*key, groups.keys.iter().chain(&groups.calls), input) == 1;
        let keys = keys.filter(|key| groups.sets.is_empty() && has_one_reader(key)).collect();
        let (beneath, time) = match node.membership {
            Membership::ByTime => {
                let needs = Needs { order, keys, ..Needs::in_order(Late::Marked) };
                self.timed(input, position, windows.is_by_clock, needs).await?
            }
            Membership::Assigned => {
                self.assigned(
                    input,
                    position,
                    *windows,
                    Needs { order, keys, ..Needs::in_order(Late::Tagged) },
                )
                .await?
            }
        };
        let mut traits = self.window_traits(*windows, self.lateness_ms(&time), position, input);
        traits.extend(group_traits(groups, input));
        let mut aggregation = Aggregation::new(
            self.slicing(*windows, node.membership, time)?,
            self.exprs(&groups.keys, input)?,
            groups.sets.clone(),
            self.calls(&groups.calls, input, &beneath)?,
            outputs,
            &beneath.step.schema(),
            schema,
        )?;
        aggregation.needs_order = needs_order;
        Ok(WindowAggregateExec::plan(beneath, aggregation, needs.order, traits))
    }

    /// `input`, whose rows are in `windows` already, and its column `position` of their ends.
    pub(super) async fn assigned(
        self,
        input: &'a LogicalPlan,
        position: usize,
        windows: Windows,
        needs: Needs,
    ) -> Result<(StepPlan, TimeColumn)> {
        let late = if windows.is_by_clock { Late::Ignored } else { needs.late };
        let beneath = self.lower(input, Needs { late, ..needs }).await?;
        let marks = hidden(&beneath, input).filter(|_| !windows.is_by_clock).map(|(at, _)| at);
        let name = input.schema().field(position).name().clone();
        Ok((beneath, TimeColumn { position, name, marks }))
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
            hidden: time.marks,
            time: (time.position, time.name),
            monitor: self.settings.monitor.clone(),
        })
    }

    /// A session that ends at `t` closes at `t - 1`, and yet a row at `t` joins it. Only a table
    /// tells exactly which came first. After another operator the row always does.
    async fn session_input(
        self,
        input: &'a LogicalPlan,
        position: usize,
        windows: Windows,
    ) -> Result<(StepPlan, TimeColumn)> {
        let needs = Needs::in_order(Late::Exact);
        let (mut beneath, time) = self.timed(input, position, windows.is_by_clock, needs).await?;
        if windows.is_by_clock || !reads_table(input) {
            beneath.watermark = beneath.watermark.lagging(1);
        }
        Ok((beneath, time))
    }

    fn sessions(
        self,
        sessions: Sessions,
        windows: Windows,
        keys: &[Expr],
        (input, beneath): (&LogicalPlan, StepPlan),
        needs: Needs,
        traits: Traits,
    ) -> Result<StepPlan> {
        let traits =
            [self.window_traits(windows, 0, sessions.time.position, input), traits].concat();
        let description = format!("{windows}, time={}, keys=[{}]", sessions.time.name, list(keys));
        let exchange = Exchange::new(beneath.step.schema(), self.exprs(keys, input)?, Vec::new())?;
        let schema = Arc::clone(&sessions.schema);
        KeyedExec::plan(sessions, (description, traits), beneath, exchange, schema, needs.order)
    }
}
