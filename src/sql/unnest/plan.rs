//! The logical plan of a join with `UNNEST`, under Flink's column names.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, Span, TableReference, UnnestOptions};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{ident, lit};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, JoinConstraint, JoinOperator, Spanned, TableAlias,
    TableFactor,
};

use super::elements::{Condition, Elements, field_of};
use super::is_unnest;
use crate::error::{Error, Result};
use crate::types::type_name;

/// The column that holds a row's elements, and after the `Unnest` one of them.
const ELEMENTS: &str = "$elements";

#[derive(Debug)]
pub(in crate::sql) struct UnnestPlanner;

impl RelationPlanner for UnnestPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning, DataFusionError> {
        let (left, unnest, operator) = match relation {
            TableFactor::NestedJoin { mut table_with_joins, alias } => {
                let last = table_with_joins.joins.pop_if(|join| is_unnest(&join.relation));
                let left = TableFactor::NestedJoin { table_with_joins, alias };
                let Some(join) = last else {
                    return Ok(RelationPlanning::Original(Box::new(left)));
                };
                (context.plan(left)?, join.relation, join.join_operator)
            }
            alone if is_unnest(&alone) => {
                let one_row = LogicalPlanBuilder::empty(true).build()?;
                (one_row, alone, JoinOperator::CrossJoin(JoinConstraint::None))
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let plan = join(left, unnest, operator, context)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

fn join(
    left: LogicalPlan,
    unnest: TableFactor,
    operator: JoinOperator,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan, DataFusionError> {
    let TableFactor::Table { name, alias, args: Some(args), with_ordinality, .. } = unnest else {
        return Err(Error::unsupported("this form of UNNEST is not supported").into());
    };
    let span = Span::try_from_sqlparser_span(name.span());
    let refuse = |feature: &str| Error::unsupported(format!("{feature} is not supported")).at(span);
    let Ok([FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))]) = <[_; 1]>::try_from(args.args)
    else {
        return Err(Error::script("UNNEST takes one ARRAY or MAP").at(span).into());
    };
    let (is_outer, on) = read_operator(operator).map_err(refuse)?;

    let collection = context.sql_to_expr(argument, left.schema())?;
    if collection.contains_outer() {
        return Err(refuse("UNNEST of a column of an outer query")
            .with_help("join the UNNEST with that column's table")
            .into());
    }
    let fields = columns(&collection.get_type(left.schema())?, alias.as_ref(), with_ordinality);
    let fields = fields.map_err(|error| error.at(span))?;
    // With no alias the columns still need a qualifier, as those to the left may have their names.
    let unnamed = || format!("UNNEST${}", left.schema().fields().len());
    let table = TableReference::bare(alias.map_or_else(unnamed, |alias| alias.name.value));
    let qualified = fields.iter().map(|field| (Some(table.clone()), Arc::clone(field)));
    let right = DFSchema::new_with_metadata(qualified.collect(), Default::default())?;

    let joined = left.schema().join(&right)?;
    let on = on.map(|on| context.sql_to_expr(on, &joined)).transpose()?;
    let mut on = on.filter(|on| *on != lit(true));
    let mut args = vec![collection];
    let mut condition = None;
    // An outer join must know whether any element is left, so its condition cannot wait.
    if let Some(expr) = on.take_if(|_| is_outer) {
        let is_query = |e: &Expr| {
            Ok(matches!(e, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_)))
        };
        if expr.exists(is_query)? || expr.contains_outer() {
            return Err(refuse("a subquery in the condition of LEFT JOIN UNNEST").into());
        }
        let (used, mut inputs) = (expr.column_refs(), Vec::new());
        for (column, field) in left.schema().columns().into_iter().zip(left.schema().fields()) {
            if used.contains(&column) {
                inputs.push((column.relation.clone(), Arc::clone(field)));
                args.push(Expr::Column(column));
            }
        }
        let schema = DFSchema::new_with_metadata(inputs, Default::default())?.join(&right)?;
        condition = Some(Condition { expr, schema: Arc::new(schema) });
    }

    let passed: Vec<_> = left.schema().columns().into_iter().map(Expr::Column).collect();
    let elements = Elements::new(fields.clone(), with_ordinality, condition).call(args);
    let own = fields.iter().enumerate().map(|(position, field)| {
        field_of(ident(ELEMENTS), position, field)
            .alias_qualified(Some(table.clone()), field.name())
    });
    let options = UnnestOptions::new().with_preserve_nulls(is_outer);
    let plan = LogicalPlanBuilder::from(left)
        .project(passed.iter().cloned().chain([elements.alias(ELEMENTS)]))?
        .unnest_column_with_options(Column::from_name(ELEMENTS), options)?
        .project(passed.into_iter().chain(own))?;
    on.into_iter().try_fold(plan, LogicalPlanBuilder::filter)?.build()
}

/// Whether a row with no element is kept, and the condition. The error names what is unsupported.
fn read_operator(operator: JoinOperator) -> Result<(bool, Option<ast::Expr>), &'static str> {
    use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter};
    let (is_outer, constraint) = match operator {
        CrossJoin(constraint) | Inner(constraint) | Join(constraint) => (false, constraint),
        Left(constraint) | LeftOuter(constraint) => (true, constraint),
        _ => return Err("a join with UNNEST other than CROSS, INNER or LEFT"),
    };
    match constraint {
        JoinConstraint::None => Ok((is_outer, None)),
        JoinConstraint::On(on) => Ok((is_outer, Some(on))),
        _ => Err("a join with UNNEST by USING or NATURAL"),
    }
}

/// The columns that a collection of this type unnests to.
fn columns(of: &DataType, alias: Option<&TableAlias>, with_ordinality: bool) -> Result<Fields> {
    let mut columns: Vec<(&str, &DataType)> = match of {
        DataType::List(element) => match element.data_type() {
            DataType::Struct(row) => {
                row.iter().map(|f| (f.name().as_str(), f.data_type())).collect()
            }
            scalar => vec![("EXPR$0", scalar)],
        },
        DataType::Map(entries, _) if let DataType::Struct(entry) = entries.data_type() => {
            ["KEY", "VALUE"].into_iter().zip(entry.iter().map(|f| f.data_type())).collect()
        }
        _ => {
            let message = format!("UNNEST takes an ARRAY or a MAP, not {}", type_name(of));
            return Err(Error::script(message));
        }
    };
    if let ([only], Some(alias)) = (&mut columns[..], alias) {
        only.0 = &alias.name.value;
    }
    columns.extend(with_ordinality.then_some(("ORDINALITY", &DataType::Int32)));
    if let Some(alias) = alias.filter(|alias| !alias.columns.is_empty()) {
        if alias.columns.len() != columns.len() {
            let (named, found) = (alias.columns.len(), columns.len());
            let types: Vec<_> = columns.iter().map(|(_, of)| type_name(of)).collect();
            return Err(Error::script(format!(
                "UNNEST gives {found} columns, but the list names {named}"
            ))
            .at(Span::try_from_sqlparser_span(alias.span()))
            .with_help(format!("the columns are {}", types.join(", "))));
        }
        columns.iter_mut().zip(&alias.columns).for_each(|(own, named)| own.0 = &named.name.value);
    }
    Ok(columns.into_iter().map(|(name, of)| Field::new(name, of.clone(), true)).collect())
}
