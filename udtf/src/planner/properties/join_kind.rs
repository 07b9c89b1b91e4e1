//! Which kind of streaming join one of DataFusion's is, if any.
//!
//! Joins stay DataFusion's own nodes, so that its optimizer turns EXISTS into one and moves filters
//! beneath it. They are told apart by their conditions, alike before and after the optimizer.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::JoinType;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator};

use super::node::Properties;
use super::role::{TimeRole, WindowOrigin};
use crate::expr::constant;
use crate::planner::tables::lookup_table;
use crate::time::{Bound, MAX_TIME_MS, Windows, interval_millis};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinKind {
    /// The side `stream` looks up the other, which is bounded or a `LookupTable`.
    Lookup { stream: usize },
    /// `ends` has the position of each side's `window_end`.
    Window { windows: Windows, ends: [usize; 2] },
    /// `times` has each side's time column. A row of one side matches rows of the other that are at
    /// most its side's `reaches_ms` later.
    Interval { times: [usize; 2], reaches_ms: [i64; 2], is_processing_time: bool },
    /// Any other. It keeps all the rows of both sides.
    Regular,
}

pub(crate) fn sides(join: &Join) -> [&LogicalPlan; 2] {
    [&join.left, &join.right]
}

/// Whether our operators know its kind.
pub(crate) fn is_supported_join(join: &Join) -> bool {
    use JoinType::{RightAnti, RightMark, RightSemi};
    !join.null_aware && !matches!(join.join_type, RightSemi | RightAnti | RightMark)
}

impl JoinKind {
    /// `inputs` has the properties of each side.
    pub(super) fn of(join: &Join, inputs: &[Properties]) -> Self {
        use JoinType::{Full, Inner, LeftAnti, LeftMark, LeftSemi, Right};
        let (sides, kind) = (sides(join), join.join_type);
        if !is_supported_join(join) {
            return Self::Regular;
        }
        // A side that is looked up cannot have its own rows padded.
        let may_lead = [!matches!(kind, Right | Full), matches!(kind, Inner | Right)];
        let lookup = |is_table: &dyn Fn(usize) -> bool| {
            (0..2)
                .find(|side| may_lead[*side] && is_table(1 - side))
                .map(|stream| Self::Lookup { stream })
        };
        if sides.iter().any(|side| lookup_table(side).is_some()) {
            return lookup(&|side| lookup_table(sides[side]).is_some()).unwrap_or(Self::Regular);
        }
        let (comparisons, are_streams) =
            (comparisons(join), inputs.iter().all(Properties::is_stream));
        let is_table = |side: usize| {
            let (table, other) = (&inputs[side], &inputs[1 - side]);
            table.is_bounded && (!other.is_bounded || (other.has_watermark && !table.has_watermark))
        };
        let has_pairs = !matches!(kind, LeftSemi | LeftAnti | LeftMark);
        by_window(&comparisons, inputs, are_streams)
            .filter(|_| kind != LeftMark)
            .or_else(|| by_interval(&comparisons, inputs, are_streams).filter(|_| has_pairs))
            // Those two let go of rows, which a retraction could not find again.
            .filter(|_| !inputs.iter().any(|input| input.must_retract))
            .or_else(|| lookup(&is_table))
            .unwrap_or(Self::Regular)
    }

    /// The role that the column `at` of `side` has after a join of this `kind`.
    pub(crate) fn pass(
        self,
        kind: JoinType,
        (side, at): (usize, usize),
        role: TimeRole,
    ) -> TimeRole {
        let is_padded = kind == JoinType::Full || kind == [JoinType::Right, JoinType::Left][side];
        match (self, role) {
            (Self::Regular, _) => role.lost_in("a regular join"),
            (Self::Lookup { stream }, _) if side == stream => role,
            (Self::Window { .. }, _) if !is_padded => role.after_window(),
            (Self::Interval { times, .. }, _) if times[side] == at => role.without_window(),
            _ => TimeRole::Plain,
        }
    }
}

/// Whether `join` compares two time attributes or window bounds, or columns that once were such.
pub(super) fn compares_times(join: &Join, inputs: &[Properties]) -> bool {
    comparisons(join).iter().any(|it| !it.roles(inputs).contains(&TimeRole::Plain))
}

/// `left + shift_ms op right`, of a column of each side.
struct Comparison {
    columns: [usize; 2],
    shift_ms: i64,
    op: Operator,
    /// Whether neither has digits beyond milliseconds.
    is_whole: bool,
}

impl Comparison {
    fn roles(&self, inputs: &[Properties]) -> [TimeRole; 2] {
        [0, 1].map(|side| inputs[side].roles[self.columns[side]])
    }
}

/// The conditions of `join` that compare a time of one side with a time of the other.
fn comparisons(join: &Join) -> Vec<Comparison> {
    let mut parts: Vec<_> = join.on.iter().map(|(a, b)| (a, Operator::Eq, b)).collect();
    for part in join.filter.iter().flat_map(split_conjunction) {
        match part {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => parts.push((left, *op, right)),
            Expr::Between(it) if !it.negated => parts.extend([
                (&*it.expr, Operator::GtEq, &*it.low),
                (&it.expr, Operator::LtEq, &it.high),
            ]),
            _ => {}
        }
    }
    let compare = |left: &Expr, op, right: &Expr| {
        let (left, right) = (shifted(left, &join.left)?, shifted(right, &join.right)?);
        let is_whole = left.2 && right.2;
        Some(Comparison { columns: [left.0, right.0], shift_ms: left.1 - right.1, op, is_whole })
    };
    let either_way = |(a, op, b)| compare(a, op, b).or_else(|| compare(b, Operator::swap(&op)?, a));
    parts.into_iter().filter_map(either_way).collect()
}

/// The timestamp column of `side` that `expr` moves by a constant, that constant, and whether the
/// column is in whole milliseconds.
fn shifted(expr: &Expr, side: &LogicalPlan) -> Option<(usize, i64, bool)> {
    match expr {
        Expr::Alias(alias) => shifted(&alias.expr, side),
        Expr::Column(column) => {
            let at = side.schema().maybe_index_of_column(column)?;
            let DataType::Timestamp(unit, _) = side.schema().field(at).data_type() else {
                return None;
            };
            Some((at, 0, *unit <= TimeUnit::Millisecond))
        }
        Expr::Cast(cast) => match (cast.expr.get_type(side.schema()).ok()?, cast.field.data_type())
        {
            (DataType::Timestamp(from, a), DataType::Timestamp(to, b))
                if from <= *to && a.is_some() == b.is_some() =>
            {
                shifted(&cast.expr, side)
            }
            _ => None,
        },
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus),
            right,
        }) => {
            let (at, shift_ms, is_whole) = shifted(left, side)?;
            let by_ms = interval_millis(&constant(right.as_ref().clone())?)?;
            let shift_ms = if *op == Operator::Plus { shift_ms + by_ms } else { shift_ms - by_ms };
            (shift_ms.abs() <= MAX_TIME_MS).then_some((at, shift_ms, is_whole))
        }
        _ => None,
    }
}

/// Recognizes a window join. As in Flink, both bounds must be equal. If both sides are already
/// aggregated, equal ends are enough.
fn by_window(all: &[Comparison], inputs: &[Properties], are_streams: bool) -> Option<JoinKind> {
    let equal = |wanted: Bound| {
        all.iter().filter(|it| it.op == Operator::Eq && it.shift_ms == 0).find_map(|it| {
            match it.roles(inputs) {
                [TimeRole::Bound(a, left), TimeRole::Bound(b, right)]
                    if [a, b] == [wanted; 2] && left.windows == right.windows =>
                {
                    let is_aggregated = left.is_aggregated && right.is_aggregated;
                    Some((it.columns, WindowOrigin { is_aggregated, ..left }))
                }
                _ => None,
            }
        })
    };
    let (ends, WindowOrigin { windows, is_aggregated }) = equal(Bound::End)?;
    let is_same_window = is_aggregated || equal(Bound::Start).is_some();
    (is_same_window && (are_streams || windows.is_processing_time))
        .then_some(JoinKind::Window { windows, ends })
}

fn by_interval(all: &[Comparison], inputs: &[Properties], are_streams: bool) -> Option<JoinKind> {
    all.iter().find_map(|first| {
        let [left, right] = first.roles(inputs);
        let is_processing_time = left.is_processing_time();
        let are_alike = left.is_time_attribute()
            && right.is_time_attribute()
            && right.is_processing_time() == is_processing_time
            && (are_streams || is_processing_time);
        let reach = |loose: Operator, strict: Operator, sign: i64| {
            let bounds = all.iter().filter(|it| it.columns == first.columns);
            let bounds = bounds.filter(|it| [Operator::Eq, loose, strict].contains(&it.op));
            bounds.map(|it| sign * it.shift_ms - i64::from(it.op == strict && it.is_whole)).min()
        };
        let reaches_ms =
            [reach(Operator::GtEq, Operator::Gt, 1)?, reach(Operator::LtEq, Operator::Lt, -1)?];
        are_alike.then_some(JoinKind::Interval {
            times: first.columns,
            reaches_ms,
            is_processing_time,
        })
    })
}
