//! Window joins and interval joins, and what they share with lookups.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, NullEquality, Result, ScalarValue, internal_err};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, Operator, binary_expr};
use datafusion::physical_expr::expressions::lit;

use super::matching::guarded_keys;
use super::union::{Exprs, columns, input_field};
use super::{Late, Lowering, Needs, traits, with_hidden};
use crate::expr::physical_condition;
use crate::operator::{
    Exchange, Interleave, IntervalJoin, KeyedExec, Pairing, TimeColumn, WindowJoin,
};
use crate::planner::joins::{Joining, sides};
use crate::planner::roles::joining;
use crate::step::{StepPlan, Traits};
use crate::time::{Interval, Windows};

/// The keys of one side.
pub(super) fn keys(join: &Join, side: usize) -> Vec<Expr> {
    join.on.iter().map(|(left, right)| [left, right][side].clone()).collect()
}

/// All that a pair must meet.
fn condition(join: &Join) -> Expr {
    let op = match join.null_equality {
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        NullEquality::NullEqualsNothing => Operator::Eq,
    };
    let equalities =
        join.on.iter().map(|(left, right)| binary_expr(left.clone(), op, right.clone()));
    conjunction(equalities.chain(join.filter.clone())).unwrap_or(datafusion::prelude::lit(true))
}

pub(super) fn describe(join: &Join) -> String {
    format!("{}, on={}", join.join_type.to_string().to_uppercase(), condition(join))
}

fn nullable(field: &FieldRef) -> FieldRef {
    Arc::new(Field::clone(field).with_nullable(true))
}

impl<'a> Lowering<'a> {
    pub(super) async fn join(
        self,
        plan: &LogicalPlan,
        join: &'a Join,
        needs: Needs,
    ) -> Result<StepPlan> {
        match joining(join) {
            Joining::Lookup { stream } => self.lookup(plan, join, stream, needs).await,
            Joining::Window { windows, ends } => {
                self.window_join(plan, join, windows, ends, needs).await
            }
            Joining::Interval { times, reaches_ms, is_by_clock } => {
                self.interval_join(plan, join, (times, reaches_ms), is_by_clock, needs).await
            }
            Joining::Regular => internal_err!("a regular join cannot run in steps"),
        }
    }

    pub(super) fn pairing(self, join: &Join) -> Result<Pairing> {
        let (condition, both) = (condition(join), join.left.schema().join(join.right.schema())?);
        let read = condition.column_refs().into_iter().map(|column| both.index_of_column(column));
        let mut read = read.collect::<Result<Vec<_>>>()?;
        read.sort_unstable();
        let field =
            |at: &usize| (both.qualified_field(*at).0.cloned(), nullable(&both.fields()[*at]));
        let operands =
            DFSchema::new_with_metadata(read.iter().map(field).collect(), Default::default())?;
        Ok(Pairing {
            kind: join.join_type,
            widths: sides(join).map(|side| side.schema().fields().len()),
            condition: physical_condition(&condition, &operands, self.state.execution_props())?,
            operands: (Arc::clone(operands.inner()), read),
            nulls_match: vec![join.null_equality == NullEquality::NullEqualsNull; join.on.len()],
        })
    }

    async fn window_join(
        self,
        plan: &LogicalPlan,
        join: &'a Join,
        windows: Windows,
        ends: [usize; 2],
        needs: Needs,
    ) -> Result<StepPlan> {
        let (first_table, mut inputs) = (self.pipeline.tables().len(), Vec::new());
        for (side, end) in sides(join).into_iter().zip(ends) {
            let needs = Needs { late: Late::Closed, ..needs.decoded() };
            inputs.push(self.assigned(side, end, windows, needs).await?);
        }
        self.pipeline.pool_tables(first_table);
        let (wide, _) = self.widen(join, inputs)?;
        let traits =
            [self.window_traits(windows, 0, ends[0], &join.left), join_traits(join)].concat();
        let operator = WindowJoin { pairing: self.pairing(join)?, zone: self.zone(windows)? };
        let exchange = exchange(join, &wide)?;
        let about = (format!("{windows}, {}", describe(join)), traits);
        let schema = with_hidden(plan, None);
        KeyedExec::plan(operator, about, wide, exchange, schema, needs.order)
    }

    async fn interval_join(
        self,
        plan: &LogicalPlan,
        join: &'a Join,
        (times, reaches_ms): ([usize; 2], [i64; 2]),
        is_by_clock: bool,
        needs: Needs,
    ) -> Result<StepPlan> {
        let (first_table, mut inputs) = (self.pipeline.tables().len(), Vec::new());
        for (side, time) in sides(join).into_iter().zip(times) {
            inputs.push(self.timed(side, time, is_by_clock, Needs::in_order(Late::Exact)).await?);
        }
        let (mut wide, mut time) = self.widen(join, inputs)?;
        let mut traits = join_traits(join);
        if is_by_clock {
            time.marks = None;
        } else {
            self.pipeline.pool_tables(first_table);
            let interleave = Interleave { time: time.clone(), end_zone: None };
            let (schema, kept) = (
                wide.step.schema(),
                Vec::from_iter(traits.iter().map(|it| it.1.as_str())).join("; "),
            );
            wide = self.interleave(wide, interleave, schema, kept)?;
        }
        let [ahead, behind] = reaches_ms.map(Interval);
        let interval = format!("right within {behind} before and {ahead} after left");
        let columns = [0, 1].map(|side| traits::column(times[side], sides(join)[side]));
        traits.extend([("time", columns.join(", ")), ("interval", interval.clone())]);
        let monitor = self.settings.monitor.clone();
        let operator = IntervalJoin { pairing: self.pairing(join)?, time, reaches_ms, monitor };
        let (exchange, lag_ms) = (exchange(join, &wide)?, operator.delay_ms() + 1);
        let gives_marks = needs.late != Late::Ignored && !is_by_clock;
        let schema = with_hidden(plan, gives_marks.then(|| self.marks_field()));
        let about = (format!("{interval}, {}", describe(join)), traits);
        let steps = KeyedExec::plan(operator, about, wide, exchange, schema, needs.order)?;
        Ok(StepPlan { watermark: steps.watermark.lagging(lag_ms), ..steps })
    }

    /// The rows of both sides as wide rows, and where those have their time.
    fn widen(
        self,
        join: &Join,
        inputs: Vec<(StepPlan, TimeColumn)>,
    ) -> Result<(StepPlan, TimeColumn)> {
        let stored = sides(join).map(|side| side.schema().fields());
        let mut fields: Vec<_> = stored.iter().flat_map(|it| it.iter().map(nullable)).collect();
        for key in keys(join, 0) {
            fields.push(Arc::new(Field::new("__key", key.get_type(join.left.schema())?, true)));
        }
        let (position, name) = (fields.len(), inputs[0].1.name.clone());
        // The finer of the two units.
        let unit = |side: usize| match stored[side][inputs[side].1.position].data_type() {
            DataType::Timestamp(unit, zone) => Some((*unit, zone.clone())),
            _ => None,
        };
        let Some((unit, zone)) = unit(0).max(unit(1)) else {
            return internal_err!("a time of no unit");
        };
        fields.push(Arc::new(Field::new(&name, DataType::Timestamp(unit, zone), true)));
        fields.extend([self.marks_field(), input_field()]);

        let mut branches = Vec::new();
        for (side, (rows, time)) in inputs.into_iter().enumerate() {
            let (input, own) = (sides(join)[side], columns(&rows, stored[side].len()));
            let null = |field: &FieldRef| Ok(lit(ScalarValue::try_from(field.data_type())?));
            let absent = stored[1 - side].iter().map(null).collect::<Result<Exprs>>()?;
            let last =
                vec![Arc::clone(&own[time.position]), self.marks(&rows, input), lit(side as i64)];
            let both = if side == 0 { [own, absent] } else { [absent, own] };
            let keys = self.exprs(&guarded_keys(join, side, keys(join, side))?, input)?;
            let exprs = [both.concat(), keys, last].concat();
            branches.push((rows, exprs));
        }
        let time = TimeColumn { position, name, marks: Some(position + 1) };
        Ok((self.unite(branches, &fields)?, time))
    }
}

/// By the keys of the `wide` rows of `join`.
fn exchange(join: &Join, wide: &StepPlan) -> Result<Exchange> {
    let keys_from: usize = sides(join).iter().map(|side| side.schema().fields().len()).sum();
    let keys = columns(wide, keys_from + join.on.len()).split_off(keys_from);
    Exchange::new(wide.step.schema(), keys, Vec::new())
}

fn join_traits(join: &Join) -> Traits {
    let [left, right] = [0, 1].map(|side| traits::typed(&keys(join, side), sides(join)[side]));
    vec![
        ("join", join.join_type.to_string().to_uppercase()),
        ("left keys", left),
        ("right keys", right),
        ("left columns", traits::row_trait(&join.left).1),
        ("right columns", traits::row_trait(&join.right).1),
    ]
}
