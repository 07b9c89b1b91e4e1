//! Running a subquery for all the outer rows at once, whatever it does with them.
//!
//! The *domain* has the distinct values that the subquery reads of the outer rows. It is joined with
//! the parts that read none, and every operator above carries its columns along: a GROUP BY groups by
//! them too, and a LIMIT counts for each value apart. The method is from Neumann and Kemper,
//! "Unnesting Arbitrary Queries".

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, FetchType, Join, Limit, LogicalPlan,
    LogicalPlanBuilder, SkipType, SubqueryAlias, Union, Window, lit, when,
};

use super::outer::{
    Names, Outer, columns, copy, filtered, join, not_distinct, or_of_no_rows, project,
};
use super::pull_up::Decorrelated;
use crate::error::Error;

/// `plan` for each value of `outer` in `rows`.
pub(super) fn over_domain(
    plan: &LogicalPlan,
    outer: &Outer,
    rows: &LogicalPlan,
    names: &Names,
) -> Result<Decorrelated> {
    let values = Aggregate::try_new(Arc::new(copy(rows)?), outer.columns(), Vec::new())?;
    let domain = Domain { values: LogicalPlan::Aggregate(values), outer, names };
    let (plan, carried) = domain.push(plan)?;
    let mut outputs = columns(&plan);
    outputs.truncate(outputs.len() - carried.len());
    let is_outer_value = |(own, column)| {
        let field = Arc::clone(rows.schema().qualified_field_from_column(column)?.1);
        Ok(not_distinct(own, Expr::OuterReferenceColumn(field, column.clone())))
    };
    let conditions =
        carried.into_iter().zip(&outer.0).map(is_outer_value).collect::<Result<_>>()?;
    Ok(Decorrelated { plan, outputs, conditions })
}

struct Domain<'a> {
    values: LogicalPlan,
    outer: &'a Outer,
    names: &'a Names,
}

/// A plan whose own columns are followed by the domain's, and those.
type Pushed = (LogicalPlan, Vec<Expr>);

impl Domain<'_> {
    fn push(&self, plan: &LogicalPlan) -> Result<Pushed> {
        if !self.outer.is_read_in(plan) {
            let (values, carried) = self.values()?;
            return Ok((join([plan.clone(), values], JoinType::Inner, Vec::new())?, carried));
        }
        match plan {
            LogicalPlan::Join(join) => return self.through_join(plan, join),
            LogicalPlan::Limit(limit) => return self.through_limit(limit),
            LogicalPlan::Union(union) => {
                // A union that loses all its inputs but one looks for its own names in that one.
                let names = Vec::from_iter(
                    (0..plan.schema().fields().len() + self.outer.0.len())
                        .map(|_| self.names.next()),
                );
                let input = |input: &Arc<LogicalPlan>| {
                    let rows = self.push(input)?.0;
                    let named =
                        columns(&rows).into_iter().zip(&names).map(|(it, name)| it.alias(name));
                    project(rows, named.collect()).map(Arc::new)
                };
                let inputs = union.inputs.iter().map(input);
                let union = Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?;
                return self.renamed_like(plan, LogicalPlan::Union(union));
            }
            _ => {}
        }
        let [input] = plan.inputs()[..] else { return Err(refusal("VALUES")) };
        let (rows, carried) = self.push(input)?;
        let bound = |exprs: &[Expr]| -> Result<Vec<_>> {
            let named = |it: &Expr| match self.outer.is_read_by(it) {
                true => {
                    Ok(self.outer.bind(it.clone(), &carried)?.unalias().alias(self.names.next()))
                }
                false => Ok(it.clone()),
            };
            exprs.iter().map(named).collect()
        };
        match plan {
            LogicalPlan::Filter(filter) => {
                let condition = self.outer.bind(filter.predicate.clone(), &carried)?;
                Ok((filtered(rows, vec![condition])?, carried))
            }
            LogicalPlan::Projection(projection) => {
                let exprs = [bound(&projection.expr)?, carried.clone()].concat();
                self.renamed_like(plan, project(rows, exprs)?)
            }
            LogicalPlan::SubqueryAlias(SubqueryAlias { alias, .. }) => {
                let aliased = SubqueryAlias::try_new(Arc::new(rows), alias.clone())?;
                self.renamed_like(plan, LogicalPlan::SubqueryAlias(aliased))
            }
            LogicalPlan::Distinct(Distinct::All(_)) => {
                Ok((LogicalPlan::Distinct(Distinct::All(Arc::new(rows))), carried))
            }
            LogicalPlan::Sort(sort) => {
                let key = |key: &datafusion::logical_expr::SortExpr| {
                    Ok(key.with_expr(self.outer.bind(key.expr.clone(), &carried)?))
                };
                let keys = sort.expr.iter().map(key).collect::<Result<Vec<_>>>()?;
                Ok((LogicalPlanBuilder::from(rows).sort(keys)?.build()?, carried))
            }
            LogicalPlan::Aggregate(Aggregate { group_expr: keys, aggr_expr: calls, .. }) => {
                if matches!(keys[..], [Expr::GroupingSet(_), ..]) {
                    return Err(refusal("GROUPING SETS"));
                }
                self.through_groups(plan, (rows, carried.clone()), bound(keys)?, bound(calls)?)
            }
            LogicalPlan::Window(window) => {
                let apart = |mut part: Expr| {
                    if let Expr::WindowFunction(function) = &mut part {
                        function.params.partition_by.extend(carried.iter().cloned());
                    }
                    Ok(Transformed::yes(part))
                };
                let functions = bound(&window.window_expr)?.into_iter();
                let functions = functions.map(|it| Ok(it.transform_up(apart)?.data));
                let over = Window::try_new(functions.collect::<Result<_>>()?, Arc::new(rows))?;
                self.carrying(plan, LogicalPlan::Window(over), carried)
            }
            LogicalPlan::Unnest(unnest) => {
                let builder = LogicalPlanBuilder::from(rows).unnest_columns_with_options(
                    unnest.exec_columns.clone(),
                    unnest.options.clone(),
                );
                self.carrying(plan, builder?.build()?, carried)
            }
            _ => Err(refusal("a window function")),
        }
    }

    /// The domain, under new names.
    fn values(&self) -> Result<Pushed> {
        let named = columns(&self.values).into_iter().map(|column| column.alias(self.names.next()));
        let values = project(self.values.clone(), named.collect())?;
        let carried = columns(&values);
        Ok((values, carried))
    }

    /// `pushed`, whose columns are those of `plan` and then the domain's, with the names of `plan`.
    fn renamed_like(&self, plan: &LogicalPlan, pushed: LogicalPlan) -> Result<Pushed> {
        let mut own = columns(&pushed);
        let carried = own.split_off(plan.schema().fields().len());
        self.select(plan, pushed, own, carried)
    }

    /// As [`Self::renamed_like`], where the columns `carried` are anywhere among the others.
    fn carrying(
        &self,
        plan: &LogicalPlan,
        pushed: LogicalPlan,
        carried: Vec<Expr>,
    ) -> Result<Pushed> {
        let own = columns(&pushed).into_iter().filter(|it| !carried.contains(it)).collect();
        self.select(plan, pushed, own, carried)
    }

    /// The values `own` as the columns of `plan`, and then `carried`.
    fn select(
        &self,
        plan: &LogicalPlan,
        pushed: LogicalPlan,
        own: Vec<Expr>,
        carried: Vec<Expr>,
    ) -> Result<Pushed> {
        let named = own.into_iter().zip(plan.schema().columns()).map(|(value, column)| {
            match value.try_as_col() == Some(&column) {
                true => value,
                false => value.alias_qualified(column.relation, column.name),
            }
        });
        let carried = carried.into_iter().map(|value| value.alias(self.names.next()));
        let selected = project(pushed, named.chain(carried).collect())?;
        let carried = columns(&selected).split_off(plan.schema().fields().len());
        Ok((selected, carried))
    }

    fn through_groups(
        &self,
        plan: &LogicalPlan,
        (rows, carried): Pushed,
        keys: Vec<Expr>,
        calls: Vec<Expr>,
    ) -> Result<Pushed> {
        let has_keys = !keys.is_empty();
        let all_keys = [keys, carried.clone()].concat();
        let groups = Aggregate::try_new(Arc::new(rows.clone()), all_keys, calls.clone())?;
        let groups = LogicalPlan::Aggregate(groups);
        if has_keys {
            return self.carrying(plan, groups, carried);
        }
        // With no keys, a value that has no rows still has a result.
        let results = columns(&groups).split_off(carried.len());
        let mut marked = columns(&groups);
        marked.push(lit(true).alias(self.names.next()));
        let marked = project(groups, marked)?;
        let found = columns(&marked).swap_remove(carried.len() + results.len());
        let result = |(call, value)| or_of_no_rows(call, &rows, value, &found);
        let results = calls.iter().zip(results).map(result).collect::<Result<_>>()?;
        let (values, each) = self.values()?;
        let equal = each.iter().cloned().zip(carried).map(|(a, b)| not_distinct(a, b)).collect();
        self.select(plan, join([values, marked], JoinType::Left, equal)?, results, each)
    }

    fn through_join(&self, plan: &LogicalPlan, join: &Join) -> Result<Pushed> {
        let (left, mut carried) = self.push(&join.left)?;
        let (mut right, mut terms) = (LogicalPlan::clone(&join.right), Vec::new());
        terms.extend(join.filter.clone().map(|it| self.outer.bind(it, &carried)).transpose()?);
        if matches!(join.join_type, JoinType::Right | JoinType::Full)
            || self.outer.is_read_in(&right)
        {
            let theirs;
            (right, theirs) = self.push(&right)?;
            if join.join_type == JoinType::LeftMark {
                // The mark has the table's name of the right side's columns, if they have one.
                let alias = join.right.schema().qualified_field(0).0.cloned();
                let alias = alias.unwrap_or_else(|| self.names.next().into());
                right = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(right), alias)?);
            }
            let theirs = columns(&right).split_off(right.schema().fields().len() - theirs.len());
            for (own, theirs) in carried.iter_mut().zip(theirs) {
                terms.push(not_distinct(own.clone(), theirs.clone()));
                *own = match join.join_type {
                    JoinType::Right => theirs,
                    JoinType::Full => when(own.clone().is_null(), theirs).otherwise(own.clone())?,
                    _ => continue,
                };
            }
        }
        let (left, right, filter) = (Arc::new(left), Arc::new(right), conjunction(terms));
        let joined = LogicalPlan::Join(Join { left, right, filter, ..join.clone() });
        self.select(plan, joined.recompute_schema()?, columns(plan), carried)
    }

    /// Numbers the rows of each value in their order, and keeps some numbers.
    fn through_limit(&self, limit: &Limit) -> Result<Pushed> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(refusal("a computed LIMIT"));
        };
        let (input, mut order) = match limit.input.as_ref() {
            // The order may be by columns that are not selected.
            LogicalPlan::Projection(projection)
                if matches!(*projection.input, LogicalPlan::Sort(_)) =>
            {
                let limited = Limit { input: Arc::clone(&projection.input), ..limit.clone() };
                return self.push(&project(LogicalPlan::Limit(limited), projection.expr.clone())?);
            }
            LogicalPlan::Sort(sort) => (sort.input.as_ref(), sort.expr.clone()),
            other => (other, Vec::new()),
        };
        let (rows, carried) = self.push(input)?;
        for key in &mut order {
            key.expr = self.outer.bind(std::mem::take(&mut key.expr), &carried)?;
        }
        // Ties go by the other columns, as they do in any ORDER BY.
        for (column, field) in columns(input).into_iter().zip(input.schema().fields()) {
            if !field.data_type().is_nested() && order.iter().all(|key| key.expr != column) {
                order.push(column.sort(true, true));
            }
        }
        let number = row_number().partition_by(carried.clone()).order_by(order).build()?;
        let name = self.names.next();
        let numbered = Window::try_new(vec![number.alias(&name)], Arc::new(rows))?;
        let number = || datafusion::prelude::ident(&name);
        let last = fetch.map(|fetch| number().lt_eq(lit(skip.saturating_add(fetch) as u64)));
        let terms = last.into_iter().chain([number().gt(lit(skip as u64))]).collect();
        self.select(input, filtered(LogicalPlan::Window(numbered), terms)?, columns(input), carried)
    }
}

fn refusal(feature: &str) -> datafusion::error::DataFusionError {
    Error::unsupported(format!(
        "a subquery that reads the outer row beneath {feature} is not supported"
    ))
    .with_help("join the tables instead")
    .into()
}
