//! How far each time column of a query's result lags behind the query's watermark.
//!
//! A watermark is true only of a time attribute. Whoever reads the stored result may take any
//! timestamp column for its event time, and so needs a watermark that is true of that column:
//!
//! ```text
//!   watermark                 10:07:30
//!   window_end                10:07:30    no window that ends by then is still open
//!   window_start, MIN(ts)     10:04:59    the window from 10:05 to 10:10 is
//!   ts - INTERVAL '1' HOUR    09:07:30
//! ```
//!
//! One pass over the plan gives each column a [`Lag`], which is applied when a job asks.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, TableScan, Union};

use super::nodes::{
    GroupAggregate, RankStrategy, StateTtl, TemporalJoin, TopN, WindowAggregate, WindowAssign,
    node_of,
};
use super::properties::{
    JoinKind, followed_time, join_kind, passed_column, properties, sides, without_alias,
};
use super::tables::stream_table;
use crate::expr::TimeExpr;
use crate::operator::{Membership, Output};
use crate::source::StreamTable;
use crate::time::{Bound, MAX_TIME_MS, Watermark, WindowKind, Windows, Zone};

/// The aggregates whose result is the value of one of their rows.
const PICKS: [&str; 5] = ["min", "max", "first_value", "last_value", "keep_first"];

/// The functions whose result is the first of their arguments that is not NULL.
const FIRST_NOT_NULL: [&str; 2] = ["coalesce", "ifnull"];

/// A function from the watermark of a plan to that of one of its columns.
#[derive(Debug, Clone)]
pub(crate) enum Lag {
    None,
    By(i64),
    /// From an instant to the wall clock of the session's zone.
    ToWall,
    ToInstant,
    /// To just before the first window that is open.
    WindowStart(Windows),
    /// To just before the first session that is open.
    SessionStart,
    /// To the watermark of the rows that an operator in processing time takes.
    BeneathClock,
    Computed(TimeExpr),
    Chain(Arc<[Lag; 2]>),
    Lowest(Arc<[Lag]>),
}

/// What a [`Lag`] reads of a running query, beside its watermark.
pub(crate) struct LagInputs {
    pub(crate) zone: Zone,
    pub(crate) session_start: Watermark,
    pub(crate) beneath_clock: Watermark,
}

impl Lag {
    /// `None` if the column has no value at that time.
    pub(crate) fn apply(&self, watermark: Watermark, inputs: &LagInputs) -> Option<Watermark> {
        Some(match self {
            Self::Chain(lags) => lags[1].apply(lags[0].apply(watermark, inputs)?, inputs)?,
            Self::Lowest(lags) => lags.iter().map(|lag| lag.apply(watermark, inputs)).min()??,
            Self::BeneathClock => inputs.beneath_clock,
            _ if watermark.0.saturating_abs() > MAX_TIME_MS => watermark,
            Self::None => watermark,
            Self::By(lag_ms) => watermark.less(*lag_ms),
            Self::ToWall => inputs.zone.wall_watermark(watermark),
            Self::ToInstant => inputs.zone.instant_watermark(watermark),
            Self::WindowStart(windows) => {
                Watermark(windows.bound(windows.first_open(watermark), Bound::Start) - 1)
            }
            Self::SessionStart => watermark.min(inputs.session_start),
            Self::Computed(expr) => expr.watermark(watermark)?,
        })
    }

    fn then(&self, next: &Self) -> Self {
        Self::Chain(Arc::new([self.clone(), next.clone()]))
    }
}

/// The lags of one column.
#[derive(Debug, Clone)]
pub(crate) struct ColumnLag {
    /// The column's lag behind the watermark of its plan.
    pub(crate) passing: Lag,
    /// The column's lag behind a time attribute of its own row. It applies once an operator holds
    /// rows back by that attribute.
    held: Lag,
}

impl ColumnLag {
    fn new(lag: Lag) -> Self {
        Self { passing: lag.clone(), held: lag }
    }

    fn then(&self, next: &Lag) -> Self {
        Self { passing: self.passing.then(next), held: self.held.then(next) }
    }

    fn lowest(all: Vec<Self>) -> Option<Self> {
        let lowest = |part: fn(&Self) -> Lag| Lag::Lowest(all.iter().map(part).collect());
        let (passing, held) = (lowest(|it| it.passing.clone()), lowest(|it| it.held.clone()));
        (!all.is_empty()).then_some(Self { passing, held })
    }
}

/// The lags of the columns of a plan.
#[derive(Debug, Clone, Default)]
pub(crate) struct Lags {
    /// `None` for a column that is not known to follow the watermark.
    pub(crate) columns: Vec<Option<ColumnLag>>,
    /// The lag of the earliest event time, as an instant, among the rows of the tables that a
    /// result is made of. `None` if a table that never ends has no watermark.
    pub(crate) source: Option<ColumnLag>,
}

impl Lags {
    pub(crate) fn of(plan: &LogicalPlan, session: &dyn Session) -> Self {
        let of = |input: &LogicalPlan| Self::of(input, session);
        let mut lags = match plan {
            LogicalPlan::TableScan(scan) if let Some(table) = stream_table(scan) => {
                Self::of_table(&table, scan, session).unwrap_or_default()
            }
            LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => of(plan.inputs()[0]),
            LogicalPlan::Projection(it) => of(&it.input).project(&it.expr, &it.input, session),
            LogicalPlan::Unnest(unnest) => {
                let Self { columns, source } = of(&unnest.input);
                let passed = unnest.dependency_indices.iter().map(|at| columns[*at].clone());
                Self { columns: passed.collect(), source }
            }
            LogicalPlan::Window(window) => match followed_time(window) {
                Some((_, role)) if role.is_processing_time() => of(&window.input).beneath_clock(),
                time => of(&window.input).hold(time.map(|(at, _)| at)),
            },
            LogicalPlan::Union(union) => Self::of_union(union, session),
            LogicalPlan::Join(join) => Self::of_join(join, session),
            _ if let Some(StateTtl { input, .. }) = node_of(plan) => of(input),
            _ if let Some(TemporalJoin { join, times }) = node_of(plan) => {
                of(&join.left).hold(join.left.schema().maybe_index_of_column(&times[0]))
            }
            _ if let Some(TopN { input, ranking, .. }) = node_of(plan) => {
                match (ranking.strategy, ranking.order.first()) {
                    (RankStrategy::InWindow(..), _) => of(input).hold(None),
                    (RankStrategy::First, Some(by)) => {
                        of(input).hold(passed_column(&by.expr, input))
                    }
                    _ => of(input),
                }
            }
            _ if let Some(WindowAssign { input, time, windows, .. }) = node_of(plan) => {
                let mut lags =
                    of(input).assign(input.schema().maybe_index_of_column(time), windows);
                lags.columns.extend(Bound::ALL.map(|bound| Some(bound_lag(bound, windows))));
                lags
            }
            _ if let Some(node) = node_of(plan) => Self::of_window_aggregate(node, session),
            _ if let Some(GroupAggregate { input, groups, .. }) = node_of(plan) => {
                of(input).hold(None).project(&groups.keys, input, session)
            }
            _ => {
                let sources = plan.inputs().into_iter().filter_map(|input| of(input).source);
                Self { columns: Vec::new(), source: ColumnLag::lowest(sources.collect()) }
            }
        };
        lags.columns.resize(plan.schema().fields().len(), None);
        lags
    }

    /// A computed column follows a stored event time, if it reads that alone.
    fn of_table(table: &StreamTable, scan: &TableScan, session: &dyn Session) -> Option<Self> {
        let (time, stored) = (table.event_time()?, DFSchema::try_from(table.stored_schema()).ok()?);
        let stored_time = table.column(time).try_as_col().map(|column| column.name.as_str());
        let lag = |column: usize| match column == time {
            true => Some(Lag::None),
            false => TimeExpr::plan(table.column(column), &stored, session)
                .filter(|expr| Some(expr.column()) == stored_time)
                .map(Lag::Computed),
        };
        let all = || (0..scan.projected_schema.fields().len()).collect();
        let columns = scan.projection.clone().unwrap_or_else(all).into_iter().map(lag);
        let source = match scan.source.schema().field(time).data_type() {
            DataType::Timestamp(_, Some(_)) => Lag::None,
            _ => Lag::ToInstant,
        };
        let columns = columns.map(|lag| lag.map(ColumnLag::new)).collect();
        Some(Self { columns, source: Some(ColumnLag::new(source)) })
    }

    /// An input that is no stream holds the watermark back until it has ended, and so has no lag.
    fn of_union(union: &Union, session: &dyn Session) -> Self {
        let streams = union.inputs.iter().filter(|input| properties(input).is_stream());
        let inputs: Vec<_> = streams.map(|input| Self::of(input, session)).collect();
        let lowest = |part: &dyn Fn(&Self) -> Option<ColumnLag>| {
            ColumnLag::lowest(inputs.iter().map(part).collect::<Option<_>>()?)
        };
        let column = |at: usize| lowest(&|input| input.columns[at].clone());
        let columns = (0..union.schema.fields().len()).map(column).collect();
        Self { columns, source: lowest(&|input| input.source.clone()) }
    }

    fn of_join(join: &Join, session: &dyn Session) -> Self {
        let (join_kind, mut columns, mut sources) = (join_kind(join), Vec::new(), Vec::new());
        for (side, input) in sides(join).into_iter().enumerate() {
            let lags = Self::of(input, session);
            let mut lags = match join_kind {
                JoinKind::Lookup { stream } if stream == side => lags,
                JoinKind::Lookup { .. } => Self::default(),
                JoinKind::Regular => Self { columns: Vec::new(), ..lags },
                JoinKind::Window { .. } => lags.hold(None),
                JoinKind::Interval { is_processing_time: true, .. } => lags.beneath_clock(),
                // The other side's time attribute may be ahead by the whole interval.
                JoinKind::Interval { times, reaches_ms: [left_ms, right_ms], .. } => {
                    let reach = Lag::By(left_ms.max(right_ms).max(0));
                    let joined =
                        |_, lag: ColumnLag| ColumnLag { held: reach.then(&lag.held), ..lag };
                    lags.hold(Some(times[side])).map(joined)
                }
            };
            lags.columns.resize(input.schema().fields().len(), None);
            columns.extend(lags.columns);
            if lags.source.is_some() || !properties(input).is_bounded {
                sources.push(lags.source);
            }
        }
        let sources: Option<_> = sources.into_iter().collect();
        Self { columns, source: sources.and_then(ColumnLag::lowest) }
    }

    fn of_window_aggregate(node: &WindowAggregate, session: &dyn Session) -> Self {
        let WindowAggregate { input, time, windows, groups, .. } = node;
        let rows = Self::of(input, session);
        let rows = match node.membership {
            Membership::ByTime => rows.assign(input.schema().maybe_index_of_column(time), windows),
            Membership::Assigned => rows,
        };
        let rows = rows.hold(None);
        let lag = |output: &Output| match output {
            Output::Bound(bound) => Some(bound_lag(*bound, windows)),
            Output::Key(key) => rows.of_expr(groups.keys.get(*key)?, input, session),
            Output::Call(call) => match groups.calls[*call].clone().unalias_nested().data {
                Expr::AggregateFunction(it) if PICKS.contains(&&*it.func.name().to_lowercase()) => {
                    rows.of_expr(it.params.args.first()?, input, session)
                }
                _ => None,
            },
        };
        Self { columns: node.outputs.iter().map(lag).collect(), source: rows.source.clone() }
    }

    /// The lag of `expr` over `input`, whose lags these are.
    fn of_expr(
        &self,
        expr: &Expr,
        input: &LogicalPlan,
        session: &dyn Session,
    ) -> Option<ColumnLag> {
        if let Some(at) = passed_column(expr, input) {
            return self.columns[at].clone();
        }
        if let Some((field, rows)) = field_of_picked_row(expr, input) {
            return Self::of(rows, session).hold(None).of_expr(field, rows, session);
        }
        if expr.column_refs().len() > 1 {
            let lags = choices(expr)?.into_iter().map(|it| self.of_expr(it, input, session));
            return ColumnLag::lowest(lags.collect::<Option<_>>()?);
        }
        let read = input.schema().maybe_index_of_column(expr.column_refs().into_iter().next()?)?;
        let lag = self.columns[read].as_ref()?;
        Some(lag.then(&Lag::Computed(TimeExpr::plan(expr, input.schema(), session)?)))
    }

    fn project(self, exprs: &[Expr], input: &LogicalPlan, session: &dyn Session) -> Self {
        let columns = exprs.iter().map(|expr| self.of_expr(expr, input, session)).collect();
        Self { columns, source: self.source }
    }

    /// `change` is given the position of each column, and none for the source.
    fn map(self, change: impl Fn(Option<usize>, ColumnLag) -> ColumnLag) -> Self {
        let columns = self.columns.into_iter().enumerate();
        let columns = columns.map(|(at, lag)| Some(change(Some(at), lag?))).collect();
        Self { columns, source: self.source.map(|lag| change(None, lag)) }
    }

    /// The lags after an operator that holds rows until the watermark passes their column `time`.
    /// With no `time`, it holds them until the end of their window.
    fn hold(self, time: Option<usize>) -> Self {
        self.map(|at, lag| match at.is_some() && at == time {
            true => ColumnLag { passing: Lag::None, ..lag },
            false => ColumnLag::new(lag.held),
        })
    }

    /// The lags after an operator in processing time, whose watermark is the clock.
    fn beneath_clock(self) -> Self {
        self.map(|_, lag| ColumnLag::new(Lag::BeneathClock.then(&lag.passing)))
    }

    /// The lags of the input's columns after a window function over its column `time`. The time
    /// attribute is then `window_time`, which may be a whole window ahead of them.
    fn assign(self, time: Option<usize>, windows: &Windows) -> Self {
        if windows.is_processing_time {
            return self.beneath_clock();
        }
        let start = match windows.kind() {
            WindowKind::Session => Lag::SessionStart,
            _ if windows.is_zoned => bound_lag(Bound::Start, windows).held.then(&Lag::ToInstant),
            _ => Lag::WindowStart(*windows),
        };
        self.map(|at, lag| {
            let held =
                if at.is_some() && at == time { start.clone() } else { start.then(&lag.held) };
            match windows.kind() {
                WindowKind::Session => ColumnLag::new(held),
                _ => ColumnLag { held, ..lag },
            }
        })
    }
}

fn bound_lag(bound: Bound, windows: &Windows) -> ColumnLag {
    let wall = if windows.is_zoned { Lag::ToWall } else { Lag::None };
    ColumnLag::new(match (bound, windows.kind()) {
        (Bound::Start, WindowKind::Session) => Lag::SessionStart.then(&wall),
        (Bound::Start, _) => wall.then(&Lag::WindowStart(*windows)),
        (Bound::End, _) => wall,
        (Bound::Time, WindowKind::Session) => Lag::None,
        // A window that ends in an hour that the clock shows twice fires on the second pass.
        (Bound::Time, _) if windows.is_zoned => wall.then(&Lag::ToInstant),
        (Bound::Time, _) => Lag::None,
    })
}

/// If `expr` is a field of a whole row that is picked for each key: the expression of that field,
/// and the plan that it is over. A job ends so where its table has another key than its query.
fn field_of_picked_row<'a>(
    expr: &'a Expr,
    input: &'a LogicalPlan,
) -> Option<(&'a Expr, &'a LogicalPlan)> {
    let [row, name] = arguments_of(expr, "get_field")? else { return None };
    let (fields, rows) = picked_row(row, input)?;
    Some((fields.chunks(2).find(|field| field[0] == *name)?.get(1)?, rows))
}

/// The names and values, in turn, of the row that `row` is picked from, and the plan they are over.
fn picked_row<'a>(row: &'a Expr, input: &'a LogicalPlan) -> Option<(&'a [Expr], &'a LogicalPlan)> {
    if let Some(choices) = choices(row) {
        let mut all = choices.into_iter().map(|row| picked_row(row, input));
        let first = all.next()?;
        return first.filter(|_| all.all(|other| other == first));
    }
    let at = passed_column(row, input)?;
    if let LogicalPlan::Projection(projection) = input {
        return picked_row(&projection.expr[at], &projection.input);
    }
    let GroupAggregate { input: rows, groups, .. } = node_of(input)?;
    let call = groups.calls.get(at.checked_sub(groups.keys.len())?)?;
    let Expr::AggregateFunction(pick) = without_alias(call) else { return None };
    let row = pick.params.args.first().filter(|_| PICKS.contains(&pick.func.name()))?;
    Some((arguments_of(row, "named_struct")?, rows))
}

fn arguments_of<'a>(expr: &'a Expr, function: &str) -> Option<&'a [Expr]> {
    match without_alias(expr) {
        Expr::ScalarFunction(call) if call.name() == function => Some(&call.args),
        _ => None,
    }
}

/// The expressions of which `expr` gives one, as the `COALESCE(a.ts, b.ts)` after a FULL join does.
fn choices(expr: &Expr) -> Option<Vec<&Expr>> {
    match without_alias(expr) {
        Expr::ScalarFunction(call) if FIRST_NOT_NULL.contains(&&*call.name().to_lowercase()) => {
            Some(call.args.iter().collect())
        }
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            Some(results.map(AsRef::as_ref).collect())
        }
        _ => None,
    }
}
