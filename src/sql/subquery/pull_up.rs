//! Moving the conditions that read the outer row out of a subquery, for its join to test.
//!
//! ```text
//! SELECT MAX(y) FROM b WHERE b.x = a.x  ──▶  SELECT MAX(y), x FROM b GROUP BY x,  and  x = a.x
//! ```

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, Join, LogicalPlan, Operator, SubqueryAlias,
};

use super::outer::{Names, Outer, columns, filtered, project, substitute};

/// A subquery that does not read the outer row. Its rows for an outer row are those that meet the
/// `conditions`.
pub(super) struct Decorrelated {
    pub(super) plan: LogicalPlan,
    /// The columns of `plan` that the subquery had.
    pub(super) outputs: Vec<Expr>,
    pub(super) conditions: Vec<Expr>,
}

impl Decorrelated {
    /// The columns that the conditions read.
    pub(super) fn compared(&self) -> Vec<Expr> {
        let read = BTreeSet::from_iter(self.conditions.iter().flat_map(Expr::column_refs));
        read.into_iter().cloned().map(Expr::Column).collect()
    }

    /// Whether each of those has one value for an outer row, so that grouping by it splits no group.
    pub(super) fn has_only_keys(&self) -> bool {
        let is_key = |column: &Expr, value: &Expr| {
            matches!(column, Expr::Column(_)) && !value.any_column_refs() && !value.is_volatile()
        };
        self.conditions.iter().all(|condition| match condition {
            _ if !condition.any_column_refs() => true,
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                matches!(op, Operator::Eq | Operator::IsNotDistinctFrom)
                    && (is_key(left, right) || is_key(right, left))
            }
            _ => false,
        })
    }

    /// With `plan` in its place, which has `new` for the columns `old`.
    pub(super) fn renamed(self, plan: LogicalPlan, old: Vec<Expr>, new: Vec<Expr>) -> Result<Self> {
        let names = HashMap::from_iter(old.into_iter().zip(new));
        let all = |exprs: Vec<Expr>| {
            exprs.into_iter().map(|it| substitute(it, &names)).collect::<Result<_>>()
        };
        Ok(Self { plan, outputs: all(self.outputs)?, conditions: all(self.conditions)? })
    }

    /// Groups its rows by `keys`, and for each outer row apart. It [has only keys](Self::has_only_keys).
    pub(super) fn grouped(self, keys: &[Expr], calls: &[Expr]) -> Result<Self> {
        let more = self.compared().into_iter().filter(|column| !keys.contains(column));
        let all_keys = Vec::from_iter(keys.iter().cloned().chain(more));
        let added = keys.len()..all_keys.len();
        let plan = Aggregate::try_new(Arc::new(self.plan), all_keys, calls.to_vec())?;
        let plan = LogicalPlan::Aggregate(plan);
        let mut outputs = columns(&plan);
        outputs.drain(added);
        Ok(Self { plan, outputs, conditions: self.conditions })
    }
}

/// `None` if `plan` reads the `outer` row in a way that no condition above it can stand for.
pub(super) fn pull_up(
    plan: &LogicalPlan,
    outer: &Outer,
    names: &Names,
) -> Result<Option<Decorrelated>> {
    if !outer.is_read_in(plan) {
        let (outputs, conditions) = (columns(plan), Vec::new());
        return Ok(Some(Decorrelated { plan: plan.clone(), outputs, conditions }));
    }
    if let LogicalPlan::Join(join) = plan {
        return from_join(join, outer, names);
    }
    let [input] = plan.inputs()[..] else { return Ok(None) };
    let Some(mut below) = pull_up(input, outer, names)? else { return Ok(None) };
    Ok(Some(match plan {
        LogicalPlan::Filter(filter) => {
            let terms = split_conjunction_owned(filter.predicate.clone()).into_iter();
            let (pulled, kept): (Vec<_>, Vec<_>) = terms.partition(|term| outer.is_read_by(term));
            below.conditions.extend(pulled);
            Decorrelated { plan: filtered(below.plan, kept)?, ..below }
        }
        _ if outer.is_read_at(plan) => return Ok(None),
        LogicalPlan::Projection(projection) => {
            let mut exprs = projection.expr.clone();
            let added =
                Vec::from_iter(below.compared().into_iter().filter(|it| !exprs.contains(it)));
            exprs.extend(added.iter().map(|column| column.clone().alias(names.next())));
            let wider = project(below.plan.clone(), exprs)?;
            let mut outputs = columns(&wider);
            let new = outputs.split_off(projection.expr.len());
            Decorrelated { outputs, ..below.renamed(wider, added, new)? }
        }
        LogicalPlan::SubqueryAlias(SubqueryAlias { alias, .. }) => {
            // Two added columns of one name would make the alias rename others.
            let added = below.compared().into_iter().filter(|it| !below.outputs.contains(it));
            let old = Vec::from_iter(below.outputs.iter().cloned().chain(added));
            let own = below.outputs.len();
            let named = old[own..].iter().map(|column| column.clone().alias(names.next()));
            let wider =
                project(below.plan.clone(), old[..own].iter().cloned().chain(named).collect())?;
            let aliased = SubqueryAlias::try_new(Arc::new(wider), alias.clone())?;
            let aliased = LogicalPlan::SubqueryAlias(aliased);
            let new = columns(&aliased);
            below.renamed(aliased, old, new)?
        }
        LogicalPlan::Distinct(Distinct::All(_)) if below.has_only_keys() => {
            let keys = below.outputs.clone();
            below.grouped(&keys, &[])?
        }
        LogicalPlan::Aggregate(Aggregate { group_expr: keys, aggr_expr: calls, .. })
            if below.has_only_keys() && !matches!(keys[..], [] | [Expr::GroupingSet(_), ..]) =>
        {
            below.grouped(keys, calls)?
        }
        _ => return Ok(None),
    }))
}

fn from_join(join: &Join, outer: &Outer, names: &Names) -> Result<Option<Decorrelated>> {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi};
    let terms = join.filter.iter().cloned().flat_map(split_conjunction_owned);
    let (pulled, kept): (Vec<_>, Vec<_>) = terms.partition(|term| outer.is_read_by(term));
    let is_only_left = pulled.is_empty() && !outer.is_read_in(&join.right);
    let keeps_left = matches!(join.join_type, Left | LeftSemi | LeftAnti | LeftMark);
    if join.join_type != Inner && !(keeps_left && is_only_left) {
        return Ok(None);
    }
    let sides = (pull_up(&join.left, outer, names)?, pull_up(&join.right, outer, names)?);
    let (Some(left), Some(right)) = sides else { return Ok(None) };
    let outputs = columns(&LogicalPlan::Join(join.clone()));
    let conditions = [left.conditions, right.conditions, pulled].concat();
    let (left, right, filter) = (Arc::new(left.plan), Arc::new(right.plan), conjunction(kept));
    let plan =
        LogicalPlan::Join(Join { left, right, filter, ..join.clone() }).recompute_schema()?;
    Ok(Some(Decorrelated { plan, outputs, conditions }))
}
