//! Subqueries as joins.
//!
//! DataFusion's own rules lose NULLs and empty groups, and know few forms. So every subquery in an
//! expression becomes a join before they run, innermost first, and the expression reads its columns:
//!
//! | Subquery | Join |
//! | --- | --- |
//! | `[NOT] EXISTS` or `[NOT] IN`, as a term of WHERE | semi or anti |
//! | the same anywhere else | mark, which adds a column that tells whether a row has a partner |
//! | a value | left, with an aggregate that has one row for each outer row |
//!
//! A *correlated* subquery reads the outer row. If it only does so in conditions, those are
//! [pulled up](pull_up) into the join. Otherwise it is run for each distinct value that it reads of
//! the outer rows, which are its [`domain`].

mod domain;
mod joiner;
mod outer;
mod pull_up;
pub(super) mod several;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, Sort};
use datafusion::optimizer::AnalyzerRule;

use self::joiner::{Joiner, Wanted};
use self::outer::{Names, columns, filtered, outer_columns, project};
use crate::error::Error;

/// It must come before the rule that coerces types, whose time doubles with each level of subqueries.
#[derive(Debug)]
pub(super) struct SubqueriesToJoins;

impl AnalyzerRule for SubqueriesToJoins {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = without_subqueries(plan, &Names::default())?;
        match outer_columns(&plan).first() {
            None => Ok(plan),
            Some(column) => Err(Error::script(format!(
                "a subquery reads `{}`, which the rows around it do not have",
                column.flat_name()
            ))
            .with_help("after GROUP BY it can read only the keys")
            .into()),
        }
    }

    fn name(&self) -> &str {
        "subqueries_to_joins"
    }
}

fn without_subqueries(plan: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        if !node.expressions().iter().any(has_subquery) {
            return Ok(Transformed::no(node));
        }
        let node = node.map_subqueries(|subquery| {
            subquery.map_children(|inner| without_subqueries(inner, names).map(Transformed::yes))
        })?;
        let visible = columns(&node.data);
        let joined = with_joins(with_sorted_columns(node.data)?, names)?;
        let is_wider = joined.schema().fields().len() > visible.len();
        Ok(Transformed::yes(if is_wider { project(joined, visible)? } else { joined }))
    };
    plan.transform_up(rewrite).data()
}

/// ORDER BY may read columns that are not selected. DataFusion adds those, but not for a subquery.
fn with_sorted_columns(node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Sort(sort) = &node else { return Ok(node) };
    let LogicalPlan::Projection(Projection { expr, input, schema, .. }) = &*sort.input else {
        return Ok(node);
    };
    let mut read = BTreeSet::new();
    node.apply_subqueries(|subquery| {
        read.extend(outer_columns(subquery));
        Ok(TreeNodeRecursion::Continue)
    })?;
    read.retain(|column| !schema.has_column(column) && input.schema().has_column(column));
    let wider = expr.iter().cloned().chain(read.into_iter().map(Expr::Column));
    let input = Arc::new(project(LogicalPlan::clone(input), wider.collect())?);
    Ok(LogicalPlan::Sort(Sort { input, ..sort.clone() }))
}

fn has_subquery(expr: &Expr) -> bool {
    let is_one =
        |it: &Expr| matches!(it, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_));
    expr.exists(|part| Ok(is_one(part))).unwrap_or(false)
}

/// `node` over joins with its subqueries, which have none of their own. It may have more columns.
fn with_joins(node: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Filter(filter) => {
            with_condition(Arc::unwrap_or_clone(filter.input), filter.predicate, names)
        }
        LogicalPlan::Join(join) => in_join(join, names),
        LogicalPlan::Projection(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Sort(_) => {
            let mut joiner = Joiner::new(node.inputs()[0].clone(), names);
            let kept = NamePreserver::new(&node);
            let mut replace = |expr: Expr| {
                let name = kept.save(&expr);
                Ok(Transformed::yes(name.restore(joiner.replace(expr, Wanted::Value)?)))
            };
            let node = node.map_expressions(|expr| match expr {
                Expr::GroupingSet(_) => expr.map_children(&mut replace),
                other => replace(other),
            })?;
            let input = joiner.into_plan();
            node.data.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.recompute_schema()
        }
        _ => {
            Err(Error::unsupported("a subquery in VALUES, LIMIT or the like is not supported")
                .into())
        }
    }
}

/// The rows of `input` that meet `condition`. Its plain terms come first, so they guard the others.
fn with_condition(input: LogicalPlan, condition: Expr, names: &Names) -> Result<LogicalPlan> {
    let (nested, plain): (Vec<_>, Vec<_>) =
        split_conjunction_owned(condition).into_iter().partition(has_subquery);
    let mut joiner = Joiner::new(filtered(input, plain)?, names);
    nested.into_iter().try_for_each(|term| joiner.keep_rows(term))?;
    Ok(joiner.into_plan())
}

fn in_join(mut join: Join, names: &Names) -> Result<LogicalPlan> {
    let terms = join.filter.take().map_or(Vec::new(), split_conjunction_owned);
    let (nested, mut plain): (Vec<_>, Vec<_>) = terms.into_iter().partition(has_subquery);
    if join.join_type == JoinType::Inner {
        join.filter = conjunction(plain);
        let condition = conjunction(nested).unwrap_or(datafusion::prelude::lit(true));
        return with_condition(LogicalPlan::Join(join), condition, names);
    }
    // An outer join tests its condition before it pads rows, so each subquery joins one side.
    let mut sides = [&join.left, &join.right].map(|it| Joiner::new(LogicalPlan::clone(it), names));
    for term in nested {
        let replace = |part: Expr| {
            let mut read = match &part {
                Expr::Exists(it) => outer_columns(&it.subquery.subquery),
                Expr::ScalarSubquery(it) => outer_columns(&it.subquery),
                Expr::InSubquery(it) => outer_columns(&it.subquery.subquery),
                _ => return Ok(Transformed::no(part)),
            };
            read.extend(part.column_refs().into_iter().cloned());
            let side = match sides.each_ref().map(|side| read.iter().any(|it| side.has_column(it)))
            {
                [true, true] => {
                    let message =
                        "a subquery that reads both sides of an outer join is not supported";
                    return Err(Error::unsupported(format!("in ON, {message}")).into());
                }
                [is_left, _] => usize::from(!is_left),
            };
            sides[side].replace(part, Wanted::Value).map(Transformed::yes)
        };
        plain.push(term.transform_down(replace)?.data);
    }
    [join.left, join.right] = sides.map(|side| Arc::new(side.into_plan()));
    join.filter = conjunction(plain);
    LogicalPlan::Join(join).recompute_schema()
}
