//! `JOIN … USING` and `NATURAL JOIN`, whose keys are merged.
//!
//! DataFusion takes the left side's key for the merged one, which is NULL where that side is padded.
//! Here the merged keys are further columns, before all the others and under a table's name of their own.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{self, Column, DFSchema, JoinType, NullEquality, Span, TableReference};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, Projection, when};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator, Spanned, TableFactor};
use datafusion::sql::sqlparser::tokenizer;

use super::common_type::unify;
use super::compare::join_keys;
use super::resolve::{MERGED, is_merged, typed};
use super::site::Site;
use crate::error::Error;

type Result<T> = std::result::Result<T, DataFusionError>;

/// The kind of a join that merges keys, and their names unless it is NATURAL.
pub(in crate::sql) fn merging(join: &ast::Join) -> Option<(JoinType, Option<&[ast::ObjectName]>)> {
    let (kind, constraint) = match &join.join_operator {
        JoinOperator::Join(it) | JoinOperator::Inner(it) => (JoinType::Inner, it),
        JoinOperator::Left(it) | JoinOperator::LeftOuter(it) => (JoinType::Left, it),
        JoinOperator::Right(it) | JoinOperator::RightOuter(it) => (JoinType::Right, it),
        JoinOperator::FullOuter(it) => (JoinType::Full, it),
        _ => return None,
    };
    match constraint {
        JoinConstraint::Using(names) => Some((kind, Some(names))),
        JoinConstraint::Natural => Some((kind, None)),
        _ => None,
    }
}

/// Takes each such join that ends a pair of brackets.
#[derive(Debug)]
pub(super) struct UsingPlanner;

impl RelationPlanner for UsingPlanner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let last = match &mut relation {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                table_with_joins.joins.pop_if(|join| merging(join).is_some())
            }
            _ => None,
        };
        let Some((join, (kind, names))) = last.as_ref().and_then(|it| Some((it, merging(it)?)))
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let sides = [context.plan(relation)?, context.plan(join.relation.clone())?];
        let mut keys = Vec::new();
        for name in names.into_iter().flatten() {
            let span = Span::try_from_sqlparser_span(name.span());
            let text = name.0.last().and_then(|it| it.as_ident()).map_or("", |it| &it.value);
            keys.push(key_pair(text, &sides).map_err(|error| error.at(span))?);
        }
        if names.is_none() {
            let mut seen = BTreeSet::new();
            for name in sides[0].schema().fields().iter().map(|field| field.name()) {
                if sides[1].schema().has_column_with_unqualified_name(name) && seen.insert(name) {
                    keys.push(key_pair(name, &sides)?);
                }
            }
        }
        let plan = merged(sides, kind, &keys, join.relation.span())?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

fn key_pair(name: &str, [left, right]: &[LogicalPlan; 2]) -> crate::error::Result<[Column; 2]> {
    let key = |schema: &DFSchema, side: &str| {
        let named = schema.columns_with_unqualified_name(name);
        match (&named[..], named.iter().find(|column| is_merged(column))) {
            ([key], _) | (_, Some(key)) => Ok(key.clone()),
            ([], _) => Err(Error::script(format!("the {side} side has no column `{name}`"))),
            _ => Err(Error::script(format!("the {side} side has more than one column `{name}`"))),
        }
    };
    Ok([key(left.schema(), "left")?, key(right.schema(), "right")?])
}

fn merged(
    [left, right]: [LogicalPlan; 2],
    kind: JoinType,
    keys: &[[Column; 2]],
    span: tokenizer::Span,
) -> Result<LogicalPlan> {
    if keys.is_empty() {
        let always = Some(datafusion::prelude::lit(true));
        return LogicalPlanBuilder::from(left).join_on(right, kind, always)?.build();
    }
    let on = keys.iter().cloned().map(|[left, right]| (left.into(), right.into())).collect();
    let (using, nulls) = (common::JoinConstraint::Using, NullEquality::NullEqualsNothing);
    let mut join = Join::try_new(left.into(), right.into(), on, None, kind, using, nulls, false)?;

    let (place, site) = (span.start, &Site::new("USING", span));
    let table = TableReference::bare(format!("{MERGED}{}:{}", place.line, place.column));
    let mut columns = Vec::new();
    for [left, right] in keys {
        let both = [left, right].map(|key| typed(key.clone().into(), &join.schema));
        let both = unify(both.into_iter().collect::<Result<_>>()?, site)
            .map_err(|error| site.locate(error.context(format!("the key `{}`", left.name))))?;
        let (ours, theirs) = (both[0].expr.clone(), both[1].expr.clone());
        let value = match kind {
            JoinType::Right => theirs,
            JoinType::Full => when(ours.clone().is_null(), theirs).otherwise(ours)?,
            _ => ours,
        };
        columns.push(value.alias_qualified(Some(table.clone()), &left.name));
        // Of the columns in a join's `on` that have one name, DataFusion gives only the first for `*`.
        let alike = join.schema.columns_with_unqualified_name(&left.name).into_iter();
        let alike = alike.chain([Column::new(Some(table.clone()), &left.name)]).map(Expr::Column);
        join.on.extend(alike.map(|column| (column.clone(), column)));
    }
    let is_replaced = |column: &Column| is_merged(column) && keys.as_flattened().contains(column);
    columns.extend(join.schema.columns().into_iter().filter(|it| !is_replaced(it)).map(Expr::from));
    Projection::try_new(columns, Arc::new(LogicalPlan::Join(join))).map(LogicalPlan::Projection)
}

/// A planned query, with keys that compare, and without the pairs that stand in `on` only for the sake of `*`.
pub(super) fn with_only_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(mut join) if join.join_constraint == common::JoinConstraint::Using => {
            join.on.retain(|(left, right)| left != right);
            for (left, right) in &mut join.on {
                let keys =
                    [(take(left), &**join.left.schema()), (take(right), &**join.right.schema())];
                [*left, *right] = join_keys(keys, "USING")?;
            }
            join.join_constraint = common::JoinConstraint::On;
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}
