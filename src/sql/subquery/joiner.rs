//! Joining some rows with each subquery in the expressions over them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, ColumnarValue, Distinct, Expr, ExprSchemable, FetchType, LogicalPlan,
    Operator, ScalarFunctionImplementation, SkipType, SubqueryAlias, Volatility, create_udf, lit,
    when,
};
use windrow_udtf::result_shape;

use super::domain::over_domain;
use super::outer::{
    Names, Outer, columns, copy, filtered, join, or_of_no_rows, outer_columns, project, substitute,
};
use super::pull_up::{Decorrelated, pull_up};
use super::several::compared;
use crate::error::Error;
use crate::sql::expr::join_keys;

/// What matters of a truth value. IN needs a second join only to tell FALSE from NULL and from TRUE.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Wanted {
    WhetherTrue,
    WhetherFalse,
    Value,
}

impl Wanted {
    fn under_not(self) -> Self {
        match self {
            Self::WhetherTrue => Self::WhetherFalse,
            Self::WhetherFalse => Self::WhetherTrue,
            Self::Value => Self::Value,
        }
    }
}

/// What a row of a subquery must meet to be a partner, beside the subquery's own conditions.
enum Test {
    Exists,
    Equals(Expr),
    /// It is equal to the value, or one of them is NULL.
    MayEqual(Expr),
}

pub(super) struct Joiner<'a> {
    /// The rows before any join, and with the joins so far.
    rows: LogicalPlan,
    joined: LogicalPlan,
    /// What stands for each subquery. BETWEEN and the like repeat theirs.
    known: HashMap<(Expr, Wanted), Expr>,
    names: &'a Names,
}

impl<'a> Joiner<'a> {
    pub(super) fn new(rows: LogicalPlan, names: &'a Names) -> Self {
        Self { joined: rows.clone(), rows, known: HashMap::new(), names }
    }

    pub(super) fn has_column(&self, column: &Column) -> bool {
        self.rows.schema().has_column(column)
    }

    pub(super) fn into_plan(self) -> LogicalPlan {
        self.joined
    }

    /// Keeps the rows for which `term` is true.
    pub(super) fn keep_rows(&mut self, term: Expr) -> Result<()> {
        let (mut inner, mut is_negated) = (&term, false);
        while let Expr::Not(operand) = inner {
            (inner, is_negated) = (operand, !is_negated);
        }
        let (subquery, test, negated) = match inner {
            Expr::Exists(Exists { subquery, negated }) => (subquery, Test::Exists, negated),
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                let value = self.replace(Expr::clone(expr), Wanted::Value)?;
                let test = if is_negated == *negated { Test::Equals } else { Test::MayEqual };
                (subquery, test(value), negated)
            }
            _ => {
                let condition = self.replace(term, Wanted::WhetherTrue)?;
                self.joined = filtered(self.joined.clone(), vec![condition])?;
                return Ok(());
            }
        };
        let kind = if is_negated == *negated { JoinType::LeftSemi } else { JoinType::LeftAnti };
        self.join_by(&subquery.subquery, test, kind)
    }

    /// `expr`, with columns of the joins in place of its subqueries.
    pub(super) fn replace(&mut self, expr: Expr, wanted: Wanted) -> Result<Expr> {
        let mut children = |expr: Expr, wanted| {
            Ok(expr.map_children(|child| self.replace(child, wanted).map(Transformed::yes))?.data)
        };
        match expr {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => {
                children(expr, wanted)
            }
            Expr::Not(_) => children(expr, wanted.under_not()),
            Expr::IsTrue(_) | Expr::IsNotTrue(_) => children(expr, Wanted::WhetherTrue),
            Expr::IsFalse(_) | Expr::IsNotFalse(_) => children(expr, Wanted::WhetherFalse),
            Expr::Case(mut case) if case.expr.is_none() => {
                for (condition, _) in &mut case.when_then_expr {
                    **condition = self.replace(std::mem::take(condition), Wanted::WhetherTrue)?;
                }
                let rest = |child| self.replace(child, Wanted::Value).map(Transformed::yes);
                Ok(Expr::Case(case).map_children(rest)?.data)
            }
            Expr::Exists(_) | Expr::ScalarSubquery(_) => self.subquery(expr, Wanted::Value),
            Expr::InSubquery(_) => self.subquery(expr, wanted),
            other => children(other, Wanted::Value),
        }
    }

    fn subquery(&mut self, expr: Expr, wanted: Wanted) -> Result<Expr> {
        let key = (expr, wanted);
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let negate = |negated: bool, value: Expr| if negated { !value } else { value };
        let value = match &key.0 {
            Expr::Exists(it) => negate(it.negated, self.mark(&it.subquery.subquery, Test::Exists)?),
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                let wanted = if *negated { wanted.under_not() } else { wanted };
                let value = self.replace(Expr::clone(expr), Wanted::Value)?;
                negate(*negated, self.is_in(value, &subquery.subquery, wanted)?)
            }
            Expr::ScalarSubquery(subquery) => self.value_of(&subquery.subquery)?,
            other => other.clone(),
        };
        self.known.insert(key, value.clone());
        Ok(value)
    }

    fn is_in(&mut self, value: Expr, plan: &LogicalPlan, wanted: Wanted) -> Result<Expr> {
        match wanted {
            Wanted::WhetherTrue => self.mark(plan, Test::Equals(value)),
            Wanted::WhetherFalse => self.mark(plan, Test::MayEqual(value)),
            Wanted::Value => {
                let is_equal = self.mark(plan, Test::Equals(value.clone()))?;
                let may_be = self.mark(&copy(plan)?, Test::MayEqual(value))?;
                Ok(is_equal.or(may_be.and(lit(ScalarValue::Boolean(None)))))
            }
        }
    }

    /// Whether a row has a partner in `plan`.
    fn mark(&mut self, plan: &LogicalPlan, test: Test) -> Result<Expr> {
        self.join_by(plan, test, JoinType::LeftMark)?;
        let schema = self.joined.schema();
        Ok(schema.qualified_field(schema.fields().len() - 1).into())
    }

    fn outer_of(&self, plan: &LogicalPlan) -> Outer {
        Outer(outer_columns(plan).into_iter().filter(|column| self.has_column(column)).collect())
    }

    /// A semi, anti or mark join with `plan`.
    fn join_by(&mut self, plan: &LogicalPlan, test: Test, kind: JoinType) -> Result<()> {
        let plan = if matches!(test, Test::Exists) { some_rows(plan, self)? } else { plan };
        let (outer, subquery) = (self.outer_of(plan), plan);
        let mut found = match pull_up(plan, &outer, self.names)? {
            Some(found) => found,
            None => over_domain(plan, &outer, &self.rows, self.names)?,
        };
        found.outputs.truncate(usize::from(!matches!(test, Test::Exists)));
        let Decorrelated { plan, mut outputs, conditions } = self.set_apart(found, &outer)?;
        let mut terms = Vec::new();
        if let (Test::Equals(value) | Test::MayEqual(value), Some(theirs)) = (&test, outputs.pop())
        {
            let own = compared(value.clone(), self.joined.schema(), subquery)?;
            for (own, theirs) in own.into_iter().zip(compared(theirs, plan.schema(), subquery)?) {
                let keys = [(own, &**self.joined.schema()), (theirs, &**plan.schema())];
                let [own, theirs] = join_keys(keys, "IN (query)")?;
                let equal = own.eq(theirs);
                terms.push(if let Test::Equals(_) = test { equal } else { equal.is_not_false() });
            }
        }
        self.joined = join([self.joined.clone(), plan], kind, [terms, conditions].concat())?;
        Ok(())
    }

    /// `found` with only the columns that are needed, under names that the outer rows do not have,
    /// and with conditions that read those rows as a join does.
    fn set_apart(&self, found: Decorrelated, outer: &Outer) -> Result<Decorrelated> {
        let compared = found.compared();
        let is_needed = |it: &Expr| found.outputs.contains(it) || compared.contains(it);
        let old = Vec::from_iter(columns(&found.plan).into_iter().filter(is_needed));
        let mut named = Vec::from_iter(old.iter().map(|it| it.clone().alias(self.names.next())));
        if named.is_empty() {
            named.push(lit(true).alias(self.names.next()));
        }
        let needed = Arc::new(project(found.plan.clone(), named)?);
        let plan = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(needed, self.names.next())?);
        let new = columns(&plan);
        let mut found = found.renamed(plan, old, new)?;
        let bound = found.conditions.into_iter().map(|it| outer.bind(it, &outer.columns()));
        found.conditions = bound.collect::<Result<_>>()?;
        Ok(found)
    }

    /// The value of a subquery that must have at most one row.
    fn value_of(&mut self, plan: &LogicalPlan) -> Result<Expr> {
        let outer = self.outer_of(plan);
        let (value, Aggregate { input, aggr_expr: calls, schema, .. }) = match one_row(plan)? {
            Some(found) if !found.1.aggr_expr.iter().any(|call| outer.is_read_by(call)) => found,
            _ => only_row(plan, self.names)?,
        };
        let keyed = pull_up(&input, &outer, self.names)?.filter(Decorrelated::has_only_keys);
        let rows = match keyed {
            Some(rows) => rows,
            None => over_domain(&input, &outer, &self.rows, self.names)?,
        };
        let mut groups = rows.grouped(&[], &calls)?;
        // Over rows that never end, an aggregate with no keys has a row only while they have one.
        let is_endless =
            || result_shape(&groups.plan, &ConfigOptions::new()).is_ok_and(|it| it.is_unbounded);
        let may_be_missing = !groups.conditions.is_empty() || is_endless();
        let mut marked = columns(&groups.plan);
        marked.push(lit(true).alias(self.names.next()));
        groups.plan = project(groups.plan, marked)?;
        groups.outputs.extend(columns(&groups.plan).pop());

        let Decorrelated { plan, outputs, conditions } = self.set_apart(groups, &outer)?;
        let kind = if may_be_missing { JoinType::Left } else { JoinType::Inner };
        self.joined = join([self.joined.clone(), plan], kind, conditions)?;
        let mut results = HashMap::new();
        for ((column, call), result) in schema.columns().into_iter().zip(&calls).zip(&outputs) {
            let result = match may_be_missing {
                true => or_of_no_rows(call, &input, result.clone(), &outputs[calls.len()])?,
                false => result.clone(),
            };
            results.insert(Expr::Column(column), result);
        }
        outer.bind(substitute(value, &results)?, &outer.columns())
    }
}

/// A plan that has rows just if `plan` has, without the operators on top that would hinder a join.
fn some_rows<'p>(plan: &'p LogicalPlan, joiner: &Joiner) -> Result<&'p LogicalPlan> {
    let is_idle = match plan {
        LogicalPlan::Limit(limit) => matches!(
            (limit.get_skip_type()?, limit.get_fetch_type()?),
            (SkipType::Literal(0), FetchType::Literal(None | Some(1..)))
        ),
        LogicalPlan::Projection(_) => joiner.outer_of(plan).is_read_at(plan),
        _ => matches!(plan, LogicalPlan::Sort(_) | LogicalPlan::Distinct(Distinct::All(_))),
    };
    if is_idle { some_rows(plan.inputs()[0], joiner) } else { Ok(plan) }
}

/// If `plan` selects from an aggregate with no keys: its value over that aggregate's columns.
fn one_row(plan: &LogicalPlan) -> Result<Option<(Expr, Aggregate)>> {
    let LogicalPlan::Projection(projection) = plan else { return Ok(None) };
    let (value, input) = (projection.expr[0].clone().unalias_nested().data, &*projection.input);
    let (value, input) = match input {
        LogicalPlan::Filter(having) => {
            (when(having.predicate.clone(), value).end()?, &*having.input)
        }
        other => (value, other),
    };
    Ok(match input {
        LogicalPlan::Aggregate(groups) if groups.group_expr.is_empty() => {
            Some((value, groups.clone()))
        }
        _ => None,
    })
}

/// As [`one_row`], for any plan. The value is an error if the plan has several rows.
fn only_row(plan: &LogicalPlan, names: &Names) -> Result<(Expr, Aggregate)> {
    let value = columns(plan).swap_remove(0);
    let of = value.get_type(plan.schema())?;
    let calls = [count(lit(1)), first_value(value, Vec::new())].map(|it| it.alias(names.next()));
    let aggregate = Aggregate::try_new(Arc::new(plan.clone()), Vec::new(), calls.into())?;
    let check: ScalarFunctionImplementation = Arc::new(|arguments| {
        let counts = ColumnarValue::values_to_arrays(&arguments[..1])?;
        match counts[0].as_primitive::<Int64Type>().iter().flatten().find(|rows| *rows > 1) {
            None => Ok(arguments[1].clone()),
            Some(rows) => {
                Err(Error::data(format!("a subquery that stands for a value has {rows} rows"))
                    .with_help("use an aggregate such as MAX, or ORDER BY with LIMIT 1, or IN")
                    .into())
            }
        }
    });
    let types = vec![DataType::Int64, of.clone()];
    let function = create_udf("single_value", types, of, Volatility::Immutable, check);
    let arguments = aggregate.schema.columns().into_iter().map(Expr::Column).collect();
    Ok((function.call(arguments), aggregate))
}
