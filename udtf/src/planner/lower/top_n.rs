//! Top-N and deduplication.

use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, SortExpr};

use super::{Late, Lowering, Needs, changes, hidden, traits, with_hidden};
use crate::operator::{self, Exchange, KeepFirst, KeyedExec, Showing};
use crate::planner::nodes::{Keeping, Ranking, TopN};
use crate::planner::role::{Role, passed_column};
use crate::planner::roles::roles_of;
use crate::planner::tables::is_unbounded;
use crate::report::{refusal, sql_name, unsupported};
use crate::step::{Change, RowOrder, StepPlan, Traits};
use crate::time::Interval;

impl<'a> Lowering<'a> {
    /// `is_numbered` tells whether anything reads the rows' numbers.
    pub(super) async fn top_n(
        self,
        plan: &LogicalPlan,
        top: &'a TopN,
        is_numbered: bool,
        needs: Needs,
    ) -> Result<StepPlan> {
        let TopN { input, ranking, .. } = top;
        let Ranking { keys, limit, prefers_later, .. } = ranking;
        let order: Vec<Expr> = ranking.order.iter().map(|it| it.expr.clone()).collect();
        let mut traits = rank_traits(ranking, input);
        let (beneath, showing) = match ranking.keeping {
            Keeping::First => return self.keep_first(plan, top, needs).await,
            Keeping::InWindow(windows, key) => {
                let end = column_of(&keys[key], input)?;
                traits.splice(..0, self.window_traits(windows, 0, end, input));
                let (beneath, _) =
                    self.assigned(input, end, windows, Needs::in_order(Late::Closed)).await?;
                (beneath, Showing::AtWindowEnd(key, self.zone(windows)?))
            }
            Keeping::Best => {
                // Equal event times go by the order of arrival, which partitions must wait for.
                let is_timed = roles_of(&order, input).first() == Some(&Role::EventTime);
                let late = if is_timed { self.marked() } else { Late::Ignored };
                let order = if needs.takes_net_changes { RowOrder::Any } else { needs.order };
                (self.lower(input, Needs::in_order(late)).await?, showing(top, order)?)
            }
        };
        let changes = changes(&beneath, input);
        traits.push(("input", if changes.is_some() { "changes" } else { "rows" }.into()));
        let operator = operator::TopN {
            order: self.exprs(&order, input)?,
            order_types: ranking
                .order
                .iter()
                .map(|it| order_type(it, input))
                .collect::<Result<_>>()?,
            prefers_later: *prefers_later,
            limit: *limit,
            showing,
            is_numbered,
            visible_columns: top.number_column(),
            changes,
            ttl_ms: ranking.gives_changes.then(|| self.ttl_ms()).flatten(),
        };
        let exchange = Exchange::new(beneath.step.schema(), self.exprs(keys, input)?, Vec::new())?;
        let schema = with_hidden(plan, ranking.gives_changes.then(Change::field));
        let about = (describe(ranking, operator.ttl_ms), traits);
        KeyedExec::plan(operator, about, beneath, exchange, schema, needs.order)
    }

    async fn keep_first(self, plan: &LogicalPlan, top: &'a TopN, needs: Needs) -> Result<StepPlan> {
        let TopN { input, ranking, .. } = top;
        let (beneath, time, last) = match ranking.order.first() {
            None => {
                let beneath = self.lower(input, Needs::in_order(needs.late)).await?;
                let last = hidden(&beneath, input).map(|(_, field)| field);
                (beneath, None, last)
            }
            Some(order) => {
                let (time, marked) =
                    (column_of(&order.expr, input)?, Needs::in_order(self.marked()));
                let (beneath, time) = self.timed(input, time, false, marked).await?;
                (beneath, Some(time), (needs.late != Late::Ignored).then(|| self.marks_field()))
            }
        };
        let (ttl_ms, monitor) = (self.ttl_ms(), self.settings.monitor.clone());
        let operator = KeepFirst { time, visible_columns: top.number_column(), ttl_ms, monitor };
        let keys = self.exprs(&ranking.keys, input)?;
        let exchange = Exchange::new(beneath.step.schema(), keys, Vec::new())?;
        let about = (describe(ranking, ttl_ms), rank_traits(ranking, input));
        KeyedExec::plan(operator, about, beneath, exchange, with_hidden(plan, last), needs.order)
    }
}

fn showing(top: &TopN, order: RowOrder) -> Result<Showing> {
    match (top.ranking.gives_changes, order) {
        (true, RowOrder::Defined) => Ok(Showing::EachRow),
        (true, RowOrder::Any) => Ok(Showing::EachStep),
        (false, _) if is_unbounded(&top.input) => Err(unsupported(
            "a Top-N or keep-last deduplication of a table that never ends is not supported here",
            None,
            "its changes can only be selected, filtered, grouped, ranked, united or enriched",
        )),
        (false, _) => Ok(Showing::AtEnd),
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

fn describe(ranking: &Ranking, ttl_ms: Option<i64>) -> String {
    format!("{ranking}{}", ttl_ms.map(|ms| format!(", ttl={}", Interval(ms))).unwrap_or_default())
}

fn rank_traits(ranking: &Ranking, input: &LogicalPlan) -> Traits {
    let key = |order: &SortExpr| {
        let value = traits::typed(std::slice::from_ref(&order.expr), input);
        let nulls = if order.nulls_first { "FIRST" } else { "LAST" };
        format!("{value} {} NULLS {nulls}", if order.asc { "ASC" } else { "DESC" })
    };
    let arrival = if ranking.prefers_later { "last to arrive" } else { "first to arrive" };
    let order: Vec<_> = ranking.order.iter().map(key).chain([arrival.to_owned()]).collect();
    vec![
        ("keys", traits::typed(&ranking.keys, input)),
        ("ranking", order.join(", ")),
        ("limit", ranking.limit.to_string()),
        traits::row_trait(input),
    ]
}
