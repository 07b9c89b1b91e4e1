//! A GROUP BY or DISTINCT, in one form whatever its syntax.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, powerset};
use datafusion::logical_expr::{
    self, Aggregate, Distinct, Expr, Filter, LogicalPlan, Projection, ident, lit,
};

use crate::aggregate::GroupingSet;

/// The most keys in a CUBE. A row counts once for each subset of them.
const MAX_CUBE_KEYS: usize = 12;

/// DataFusion's aggregates that do not depend on the order of their rows, but do not declare that.
const ORDER_FREE: [&str; 17] = [
    "approx_distinct",
    "avg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "corr",
    "count",
    "covar_pop",
    "covar_samp",
    "median",
    "percentile_cont",
    "regr_count",
    "stddev",
    "stddev_pop",
    "var",
    "var_pop",
    "var_samp",
];

/// The keys, grouping sets and calls of a GROUP BY. Its result has the keys, then the id of the
/// grouping set if there are sets, and then the calls.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Groups {
    pub(super) keys: Vec<Expr>,
    pub(super) sets: Vec<GroupingSet>,
    pub(super) calls: Vec<Expr>,
}

impl Groups {
    /// The groups of the stock operator at the root of `plan`, if it is an aggregate or a DISTINCT.
    pub(super) fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        Ok(Some(match plan {
            LogicalPlan::Aggregate(aggregate) => {
                let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
                let sets = match aggregate.group_expr.first() {
                    Some(Expr::GroupingSet(sets)) => number_sets(sets, &keys)?,
                    _ => Vec::new(),
                };
                let keys = keys.into_iter().cloned().collect();
                Self { keys, sets, calls: aggregate.aggr_expr.clone() }
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let keys = input.schema().columns().into_iter().map(Expr::from).collect();
                Self { keys, sets: Vec::new(), calls: Vec::new() }
            }
            _ => return Ok(None),
        }))
    }

    /// The number of the result's columns before the calls.
    pub(super) fn key_columns(&self) -> usize {
        self.keys.len() + usize::from(!self.sets.is_empty())
    }

    pub(super) fn is_in_every_set(&self, key: usize) -> bool {
        self.sets.iter().all(|set| !set.is_left_out[key])
    }

    pub(super) fn remove_key(&mut self, key: usize) {
        self.keys.remove(key);
        self.sets.iter_mut().for_each(|set| _ = set.is_left_out.remove(key));
    }

    pub(super) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.keys.iter().chain(&self.calls)
    }

    /// A copy with other expressions in place of [`Self::exprs`].
    pub(super) fn with_exprs(&self, mut keys: Vec<Expr>) -> Self {
        Self { calls: keys.split_off(self.keys.len()), keys, sets: self.sets.clone() }
    }

    /// Whether a result depends on the order in which rows arrive, as that of FIRST_VALUE does.
    pub(super) fn needs_arrival_order(&self) -> bool {
        self.calls.iter().any(depends_on_order)
    }
}

/// Whether the result of an aggregate `call` depends on the order of its rows.
pub(super) fn depends_on_order(call: &Expr) -> bool {
    match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => {
            !call.func.order_sensitivity().is_insensitive()
                && !ORDER_FREE.contains(&call.func.name())
        }
        _ => true,
    }
}

impl std::fmt::Display for Groups {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "keys=[{}], ", list(&self.keys))?;
        if !self.sets.is_empty() {
            write!(f, "sets={}, ", self.sets.len())?;
        }
        write!(f, "aggregates=[{}]", list(&self.calls))
    }
}

/// `aggregate` without the total that DataFusion gives for grouping sets of no rows. Flink gives
/// none, and neither does a changelog.
pub(super) fn only_with_rows(aggregate: Aggregate) -> Result<LogicalPlan> {
    const ROWS: &str = "$rows";

    if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_), ..]) {
        return Ok(LogicalPlan::Aggregate(aggregate));
    }
    let Aggregate { input, group_expr: keys, aggr_expr: mut calls, schema, .. } = aggregate;
    calls.push(count(lit(1_i64)).alias(ROWS));
    let counted = Arc::new(LogicalPlan::Aggregate(Aggregate::try_new(input, keys, calls)?));
    let kept = LogicalPlan::Filter(Filter::try_new(ident(ROWS).gt(lit(0_i64)), counted)?);
    let columns = kept.schema().columns().into_iter().take(schema.fields().len()).map(Expr::from);
    Projection::try_new_with_schema(columns.collect(), Arc::new(kept), schema)
        .map(LogicalPlan::Projection)
}

pub(super) fn list(exprs: &[Expr]) -> String {
    exprs.iter().map(Expr::to_string).collect::<Vec<_>>().join(", ")
}

/// The grouping sets, with DataFusion's ids. An id has a bit for each key that is left out, and
/// above those bits the count of equal sets before it.
fn number_sets(sets: &logical_expr::GroupingSet, keys: &[&Expr]) -> Result<Vec<GroupingSet>> {
    use logical_expr::GroupingSet::{Cube, GroupingSets, Rollup};
    let sets: Vec<Vec<&Expr>> = match sets {
        _ if keys.len() > 48 => return plan_err!("GROUPING SETS can have at most 48 keys"),
        Cube(all) if all.len() > MAX_CUBE_KEYS => {
            return plan_err!("a CUBE can have at most {MAX_CUBE_KEYS} keys");
        }
        Cube(all) => powerset(all)?,
        Rollup(all) => (0..=all.len()).map(|count| all[..count].iter().collect()).collect(),
        GroupingSets(sets) => sets.iter().map(|set| set.iter().collect()).collect(),
    };
    let mut seen = HashMap::new();
    let number = |set: Vec<&Expr>| {
        let is_left_out: Vec<_> = keys.iter().map(|key| !set.contains(key)).collect();
        let bits = is_left_out.iter().fold(0, |bits, bit| bits << 1 | u64::from(*bit));
        let earlier = *seen.entry(bits).and_modify(|count| *count += 1).or_insert(0_u64);
        GroupingSet { id: earlier << keys.len() | bits, is_left_out }
    };
    Ok(sets.into_iter().map(number).collect())
}
