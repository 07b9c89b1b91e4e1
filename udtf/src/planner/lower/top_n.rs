//! Top-N and deduplication.

use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, SortExpr};

use super::kept_rows::retraction_key;
use super::lowering::{KeyedNode, Lowering};
use super::needs::{LateRows, Needs};
use super::signature::{input_kind, typed, typed_columns, window_signature};
use crate::operator::{KeepFirst, LocalTopN, TopNEmit, TopNOperator};
use crate::planner::nodes::{RankStrategy, Ranking, TopN};
use crate::planner::properties::{TimeRole, columns_read, passed_column, properties, roles_of};
use crate::report::{TAKES_CHANGES, refusal, sql_name, unsupported};
use crate::state::StateSignature;
use crate::stream::{RowOrder, Stream};
use crate::time::Interval;

impl<'a> Lowering<'a> {
    /// `is_numbered` tells whether anything reads the rows' numbers.
    pub(super) async fn top_n(
        self,
        plan: &'a LogicalPlan,
        top: &'a TopN,
        is_numbered: bool,
        needs: Needs,
    ) -> Result<Stream> {
        let TopN { input, ranking, .. } = top;
        let Ranking { keys, limit, prefers_later, .. } = ranking;
        let order: Vec<Expr> = ranking.order.iter().map(|it| it.expr.clone()).collect();
        let (mut signature, identity) = (StateSignature::default(), retraction_key(input));
        let mut time = None;
        let (beneath, emit) = match ranking.strategy {
            RankStrategy::First => return self.keep_first(plan, top, needs).await,
            RankStrategy::InWindow(windows, key) => {
                let end = column_of(&keys[key], input)?;
                signature = window_signature(windows, 0, (end, input), self.state.config_options());
                let (beneath, _) =
                    self.assigned(input, end, windows, Needs::in_order(LateRows::Closed)).await?;
                (beneath, TopNEmit::AtWindowEnd(key, self.zone(windows)?))
            }
            RankStrategy::Best => {
                // Equal event times go by the order of arrival, which partitions must wait for.
                let is_timed = roles_of(&order, input).first() == Some(&TimeRole::EventTime);
                let late = if is_timed { self.marked() } else { LateRows::Ignored };
                let compared = columns_read(keys.iter().chain(&order), input);
                let retracted = identity.iter().copied().chain(compared).collect();
                let of_input = Needs { retracted, ..Needs::in_order(late) };
                let event_time =
                    properties(input).roles.iter().position(|it| *it == TimeRole::EventTime);
                match event_time
                    .filter(|_| needs.late != LateRows::Ignored && ranking.gives_changes)
                {
                    // Each change is judged by its own time, so none may be left out.
                    Some(position) => {
                        let exact = Needs { late: LateRows::Exact, ..of_input };
                        let (beneath, column) = self.timed(input, position, false, exact).await?;
                        time = Some(column);
                        (beneath, TopNEmit::EachRow)
                    }
                    None => {
                        let order =
                            if needs.takes_net_changes { RowOrder::Any } else { needs.order };
                        (self.lower(input, of_input).await?, when_to_emit(top, order)?)
                    }
                }
            }
        };
        let signature =
            with_ranking(signature, ranking, input).contents("input", [input_kind(&beneath)]);
        let operator = TopNOperator {
            order: self.exprs(&order, input)?,
            order_types: ranking
                .order
                .iter()
                .map(|it| order_type(it, input))
                .collect::<Result<_>>()?,
            prefers_later: *prefers_later,
            limit: *limit,
            emit,
            is_numbered,
            query_columns: top.number_column(),
            kinds: beneath.layout.kinds(),
            identity,
            ttl_ms: ranking.gives_changes.then(|| self.ttl_ms()).flatten(),
            time,
            monitor: self.settings.monitor.clone(),
        };
        let has_arrivals = operator.time.is_some();
        let (_, beneath, selector) = self.keyed_input(input, beneath, keys)?;
        let inputs = vec![(input, beneath, selector.with_filter(LocalTopN::of(&operator)))];
        let about = (describe(ranking, operator.ttl_ms), signature);
        let node = KeyedNode::new(operator, about, inputs, plan, needs.order)
            .with_key_names(typed(keys, input));
        self.keyed(KeyedNode { has_kinds: ranking.gives_changes, has_arrivals, ..node })
    }

    async fn keep_first(
        self,
        plan: &'a LogicalPlan,
        top: &'a TopN,
        needs: Needs,
    ) -> Result<Stream> {
        let TopN { input, ranking, .. } = top;
        let (beneath, time, has_arrivals) = match ranking.order.first() {
            None => {
                let beneath = self.lower(input, Needs::in_order(needs.late)).await?;
                let has_arrivals = beneath.layout.has_arrivals;
                (beneath, None, has_arrivals)
            }
            Some(order) => {
                let (time, marked) =
                    (column_of(&order.expr, input)?, Needs::in_order(self.marked()));
                let (beneath, time) = self.timed(input, time, false, marked).await?;
                (beneath, Some(time), needs.late != LateRows::Ignored)
            }
        };
        let (ttl_ms, monitor) = (self.ttl_ms(), self.settings.monitor.clone());
        let operator = KeepFirst { time, query_columns: top.number_column(), ttl_ms, monitor };
        let about =
            (describe(ranking, ttl_ms), with_ranking(StateSignature::default(), ranking, input));
        let inputs = vec![self.keyed_input(input, beneath, &ranking.keys)?];
        let node = KeyedNode::new(operator, about, inputs, plan, needs.order);
        self.keyed(KeyedNode { has_arrivals, ..node.with_key_names(typed(&ranking.keys, input)) })
    }
}

fn when_to_emit(top: &TopN, order: RowOrder) -> Result<TopNEmit> {
    match (top.ranking.gives_changes, order) {
        (true, RowOrder::Defined) => Ok(TopNEmit::EachRow),
        (true, RowOrder::Any) => Ok(TopNEmit::EachStep),
        (false, _) if !properties(&top.input).is_bounded => Err(unsupported(
            "a Top-N or keep-last deduplication of a table that never ends is not supported here",
            None,
            TAKES_CHANGES,
        )),
        (false, _) => Ok(TopNEmit::AtEnd),
    }
}

fn column_of(expr: &Expr, input: &LogicalPlan) -> Result<usize> {
    passed_column(expr, input).ok_or_else(|| internal_datafusion_err!("{expr} was rewritten"))
}

fn order_type(
    order: &SortExpr,
    input: &LogicalPlan,
) -> Result<(arrow::datatypes::DataType, SortOptions)> {
    let of = order.expr.get_type(input.schema())?;
    if !RowConverter::supports_fields(&[SortField::new(of.clone())]) {
        let message = format!("rows cannot be ranked by a value of type {}", sql_name(&of));
        return Err(refusal(message, None, "ORDER BY one of its parts"));
    }
    Ok((of, SortOptions { descending: !order.asc, nulls_first: order.nulls_first }))
}

pub(super) fn describe(ranking: &Ranking, ttl_ms: Option<i64>) -> String {
    format!("{ranking}{}", ttl_ms.map(|ms| format!(", ttl={}", Interval(ms))).unwrap_or_default())
}

/// `signature`, followed by the aspects of `ranking`.
fn with_ranking(
    signature: StateSignature,
    ranking: &Ranking,
    input: &LogicalPlan,
) -> StateSignature {
    let key = |order: &SortExpr| {
        let value = typed(std::slice::from_ref(&order.expr), input).concat();
        let nulls = if order.nulls_first { "FIRST" } else { "LAST" };
        format!("{value} {} NULLS {nulls}", if order.asc { "ASC" } else { "DESC" })
    };
    let arrival = if ranking.prefers_later { "last to arrive" } else { "first to arrive" };
    let order: Vec<_> = ranking.order.iter().map(key).chain([arrival.to_owned()]).collect();
    signature
        .identity("keys", typed(&ranking.keys, input))
        .identity("ranking", order)
        .contents("limit", [ranking.limit.to_string()])
        .contents("columns", typed_columns(input))
}
