//! Where the columns of several rows or queries meet: VALUES and set operations.

use std::mem::replace;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Span};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    self, Ident, SetExpr, SetOperator, SetQuantifier, Spanned, TableFactor,
};
use datafusion::sql::sqlparser::tokenizer;

use super::call::Typed;
use super::common_type::{common_type, unify};
use super::interval;
use super::resolve::typed;
use super::site::Site;
use super::size;
use crate::error::{Error, Result};
use crate::sql::names::{query_of, select_all};

/// The alias that marks a subquery as [`SetPlanner`]'s.
const MARK: &str = "$set";

/// Wraps VALUES and set operations in marked subqueries, since DataFusion lets only the items of
/// a FROM clause be planned by others.
pub(super) fn claim_sets(body: &mut SetExpr) {
    if matches!(body, SetExpr::SetOperation { .. } | SetExpr::Values(_)) {
        let nothing = ast::Values { explicit_row: false, value_keyword: false, rows: Vec::new() };
        let set = replace(body, SetExpr::Values(nothing));
        *body = select_all(query_of(set), Ident::new(MARK), Vec::new());
    }
}

/// Puts a SELECT between the clauses of `(… LIMIT n) ORDER BY …`. If DataFusion finds that ORDER BY idle,
/// it would also drop the one that belongs to the LIMIT.
pub(super) fn separate_orders(query: &mut ast::Query) {
    fn is_limited(body: &SetExpr) -> bool {
        matches!(body, SetExpr::Query(it) if it.limit_clause.is_some() || is_limited(&it.body))
    }
    if query.order_by.is_some() && is_limited(&query.body) {
        let limited = query_of(SetExpr::clone(&query.body));
        *query.body = select_all(limited, Ident::new("$limited"), Vec::new());
    }
}

/// Plans VALUES and set operations with each column in Flink's common type.
#[derive(Debug)]
pub(super) struct SetPlanner;

impl RelationPlanner for SetPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning, DataFusionError> {
        Ok(match relation {
            TableFactor::Derived { subquery, alias: Some(alias), .. }
                if alias.name == Ident::new(MARK) =>
            {
                let plan = plan_set(*subquery.body, context)?;
                RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None)))
            }
            other => RelationPlanning::Original(Box::new(other)),
        })
    }
}

fn plan_set(
    mut set: SetExpr,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan, DataFusionError> {
    // A chain of set operations leans left, and may be too long to plan by recursion.
    let mut operations = Vec::new();
    while let SetExpr::SetOperation { left, op, set_quantifier, right } = set {
        operations.push((op, set_quantifier, *right));
        set = *left;
    }
    let mut plan = match set {
        SetExpr::Values(values) => plan_values(values, context)?,
        query => {
            let subquery = Box::new(query_of(query));
            let lateral = false;
            context.plan(TableFactor::Derived { lateral, subquery, alias: None, sample: None })?
        }
    };
    for (op, quantifier, right) in operations.into_iter().rev() {
        let site = Site::new(&op.to_string(), right.span());
        let right = plan_set(right, context)?;
        plan = combine(plan, op, quantifier, right, &site).map_err(|error| site.locate(error))?;
    }
    Ok(plan)
}

fn plan_values(
    values: ast::Values,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan, DataFusionError> {
    let site = Site::new("VALUES", values.span());
    let width = values.rows.first().map_or(0, |row| row.content.len());
    let mut rows = vec![Vec::new(); values.rows.len()];
    let mut columns = vec![Vec::new(); width];
    let nothing = DFSchema::empty();
    for (number, row) in (1..).zip(values.rows) {
        if row.content.len() != width {
            let found = row.content.len();
            let message = format!("row {number} of VALUES has {found} values, the first {width}");
            let span = Span::union_iter(
                row.content.iter().filter_map(|v| Span::try_from_sqlparser_span(v.span())),
            );
            return Err(site.locate(Error::script(message).at(span)).into());
        }
        for (column, value) in columns.iter_mut().zip(row.content) {
            column.push(typed(context.sql_to_expr(value, &nothing)?, &nothing)?);
        }
    }
    for (number, column) in (1..).zip(columns) {
        let column = unify(column, &site)
            .map_err(|error| site.locate(error.context(format!("column {number} of VALUES"))))?;
        rows.iter_mut().zip(column).for_each(|(row, value)| row.push(value.expr));
    }
    LogicalPlanBuilder::values(rows)?.build()
}

fn combine(
    left: LogicalPlan,
    op: SetOperator,
    quantifier: SetQuantifier,
    right: LogicalPlan,
    site: &Site,
) -> Result<LogicalPlan> {
    let (ours, theirs) = (left.schema().fields(), right.schema().fields());
    if ours.len() != theirs.len() {
        let (ours, theirs) = (ours.len(), theirs.len());
        return Err(Error::script(format!("the sides of {op} have {ours} and {theirs} columns")));
    }
    let column = |(a, b): (&FieldRef, &FieldRef)| {
        let of = common_type(a.data_type(), b.data_type());
        Ok((a.name().clone(), of.map_err(|e| e.context(format!("`{}` in {op}", a.name())))?))
    };
    let columns = ours.iter().zip(theirs).map(column).collect::<Result<Vec<_>>>()?;
    let (left, right) = (conform(left, &columns, site)?, conform(right, &columns, site)?);
    let all = match quantifier {
        SetQuantifier::All => true,
        SetQuantifier::Distinct | SetQuantifier::None => false,
        _ => return Err(Error::unsupported(format!("{op} {quantifier} is not supported"))),
    };
    Ok(match op {
        SetOperator::Union if all => LogicalPlanBuilder::from(left).union(right)?.build()?,
        SetOperator::Union => LogicalPlanBuilder::from(left).union_distinct(right)?.build()?,
        // DataFusion plans these as semi and anti joins, which do not count duplicates.
        _ if all => return Err(Error::unsupported(format!("{op} ALL is not supported"))),
        _ => {
            let left = LogicalPlanBuilder::from(left).alias("left")?.build()?;
            let right = LogicalPlanBuilder::from(right).alias("right")?.build()?;
            match op {
                SetOperator::Intersect => LogicalPlanBuilder::intersect(left, right, false)?,
                _ => LogicalPlanBuilder::except(left, right, false)?,
            }
        }
    })
}

/// Gives a plan's columns these names and types.
fn conform(plan: LogicalPlan, columns: &[(String, DataType)], site: &Site) -> Result<LogicalPlan> {
    let fields = plan.schema().fields().iter().zip(columns);
    if fields.clone().all(|(field, (name, of))| field.name() == name && field.data_type() == of) {
        return Ok(plan);
    }
    let exprs = fields.zip(plan.schema().columns()).map(|((field, (name, of)), column)| {
        let value = Typed { expr: Expr::Column(column), of: field.data_type().clone() };
        Ok(value.coerce(of, site)?.expr.alias(name))
    });
    let exprs = exprs.collect::<Result<Vec<_>>>()?;
    Ok(LogicalPlanBuilder::from(plan).project(exprs)?.build()?)
}

/// Spells out the intervals among a query's results, as Flink's client does.
pub(crate) fn intervals_as_text(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_interval = |field: &FieldRef| matches!(field.data_type(), DataType::Interval(_));
    if !plan.schema().fields().iter().any(is_interval) {
        return Ok(plan);
    }
    let exprs =
        plan.schema().fields().iter().zip(plan.schema().columns()).map(|(field, column)| {
            let value = Typed { expr: Expr::Column(column), of: field.data_type().clone() };
            if !is_interval(field) {
                return Ok(value.expr);
            }
            let site = Site::new(field.name(), tokenizer::Span::empty());
            Ok(interval::to_text(value, &site)?.expr.alias(field.name()))
        });
    let exprs = exprs.collect::<Result<Vec<_>>>()?;
    Ok(LogicalPlanBuilder::from(plan).project(exprs)?.build()?)
}

/// Checks a planned query for what no single expression shows.
pub(crate) fn finish(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = super::using::with_only_keys(plan)?;
    size::check_conditions(&plan)?;
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::Aggregate(aggregate) => {
                aggregate.aggr_expr.iter().try_for_each(check_is_not_nested)?;
                aggregate
                    .group_expr
                    .iter()
                    .try_for_each(|it| check_is_of_one_row(it, "GROUP BY"))?;
            }
            LogicalPlan::Filter(filter) => {
                check_is_of_one_row(&filter.predicate, "WHERE or HAVING")?;
            }
            LogicalPlan::Join(join) => {
                join.filter.iter().try_for_each(|it| check_is_of_one_row(it, "ON"))?;
            }
            LogicalPlan::Sort(sort) => {
                sort.expr.iter().try_for_each(|it| check_is_of_one_row(&it.expr, "ORDER BY"))?;
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    super::function::pass_fractions(plan)
}

fn check_is_of_one_row(expr: &Expr, clause: &str) -> Result<()> {
    match expr
        .exists(|it| Ok(matches!(it, Expr::AggregateFunction(_) | Expr::WindowFunction(_))))?
    {
        false => Ok(()),
        true => Err(Error::script(format!("this aggregate or OVER cannot stand in {clause}"))
            .with_help("select it in a subquery, and use that column")),
    }
}

fn check_is_not_nested(call: &Expr) -> Result<()> {
    let mut aggregates = 0;
    call.apply(|part| {
        aggregates +=
            usize::from(matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    match aggregates {
        0 | 1 => Ok(()),
        _ => Err(Error::script("an aggregate cannot hold another aggregate, or OVER")
            .with_help("compute the inner one in a subquery")),
    }
}
