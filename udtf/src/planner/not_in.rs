//! NOT IN between streams, as two joins that find their partners by key.
//!
//! `x NOT IN (SELECT y …)` is an anti join on "x equals y, or one of them is NULL". That has no
//! key, so each row would meet all the others. It is the same as:
//!
//! 1. an anti join on `x = y`, and then
//! 2. an anti join with one row, which says whether the list has rows and whether one is NULL.

use datafusion::common::{JoinType, Result};
use datafusion::functions_aggregate::min_max::max;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, ident};

use super::properties::{JoinKeys, may_be_equal};

const HAS_NULL: &str = "$has_null";

/// The two joins, if `join` is a NOT IN of one value whose other conditions are equalities. `claim`
/// is given the GROUP BY that sums the list up.
pub(super) fn keyed_not_in(
    join: &Join,
    claim: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<Option<LogicalPlan>> {
    let keys = JoinKeys::of(join);
    let is_plain = join.join_type == JoinType::LeftAnti && !keys.nulls_match.contains(&true);
    let Some([value, listed]) = keys
        .rest
        .first()
        .filter(|_| is_plain && keys.rest.len() == 1)
        .and_then(|it| may_be_equal(it, join))
    else {
        return Ok(None);
    };
    let equalities = keys
        .pairs
        .iter()
        .chain([&[value, listed]])
        .map(|it| it[0].clone().eq(it[1].clone()))
        .collect::<Vec<_>>();
    let unlisted = Join { on: Vec::new(), filter: conjunction(equalities), ..join.clone() };

    let name = |at: usize| format!("$key{at}");
    let groups = keys.pairs.iter().enumerate().map(|(at, pair)| pair[1].clone().alias(name(at)));
    let list = LogicalPlanBuilder::from(LogicalPlan::clone(&join.right));
    let summary =
        list.aggregate(groups, [max(listed.clone().is_null()).alias(HAS_NULL)])?.build()?;
    let is_unknown = ident(HAS_NULL).or(value.clone().is_null().and(ident(HAS_NULL).is_not_null()));
    let terms = keys.pairs.iter().enumerate().map(|(at, pair)| pair[0].clone().eq(ident(name(at))));
    let condition: Option<Expr> = conjunction(terms.chain([is_unknown]));
    let known = LogicalPlanBuilder::from(LogicalPlan::Join(unlisted));
    known.join_on(claim(summary)?, JoinType::LeftAnti, condition)?.build().map(Some)
}
