//! From syntax trees to DataFusion's logical plans.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, DFSchema, SchemaError, Span};
use datafusion::datasource::provider_as_source;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Spanned, TableFactor, Visit};

use super::expression::Expression;
use super::keys;
use super::query::{Mention, Query, mention};
use super::syntax::visit::for_each_expr;
use crate::error::{Error, Result};
use crate::options::nearest;

/// The most columns that an error lists.
const MAX_LISTED_COLUMNS: usize = 20;

/// Plans a query. `tables` has a provider for each of [`Query::tables`].
pub(crate) async fn plan_query(
    state: &SessionState,
    query: &Query,
    tables: Vec<Arc<dyn TableProvider>>,
) -> Result<LogicalPlan> {
    let mentions = query.tables.iter().map(|table| table.key.clone());
    let mut state = state.clone();
    state.register_relation_planner(Arc::new(Tables(mentions.zip(tables).collect())))?;
    state.register_relation_planner(Arc::new(keys::KeyPlanner::new(&query.ast)?))?;
    let statement = Statement::Statement(Box::new(ast::Statement::Query(query.ast.clone())));
    let plan = state.statement_to_plan(statement).await;
    let plan = plan.map_err(|error| reword(error, &query.ast))?;
    super::over::check_ranges(&plan)?;
    super::expr::finish(plan)
}

/// Plans an expression over unqualified `columns`.
pub(crate) fn plan_expression(
    state: &SessionState,
    expression: &Expression,
    columns: SchemaRef,
) -> Result<Expr> {
    super::query::check_expression(&expression.ast)?;
    let ast = ExprWithAlias { expr: (*expression.ast).clone(), alias: None };
    state
        .create_logical_expr_from_sql_expr(ast, &DFSchema::try_from(columns)?)
        .map_err(|error| reword(error, &expression.ast).at(expression.span))
}

/// Gives a plan's columns these names, in order.
pub(crate) fn rename_columns(plan: LogicalPlan, names: &[String]) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    if columns.len() != names.len() {
        let (named, found) = (names.len(), columns.len());
        return Err(Error::script(format!(
            "the query has {found} columns, but the list names {named}"
        )));
    }
    let renamed = columns.into_iter().zip(names).map(|(from, to)| Expr::Column(from).alias(to));
    Ok(LogicalPlanBuilder::from(plan).project(renamed)?.build()?)
}

/// Gives each mention of a table its own provider, which DataFusion's catalog cannot: two mentions
/// of one table may differ in their options.
#[derive(Debug)]
struct Tables(HashMap<Mention, Arc<dyn TableProvider>>);

impl RelationPlanner for Tables {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning, DataFusionError> {
        let planned = if let Some(mut alias) = take_column_list(&mut relation) {
            // DataFusion would apply the list by the columns' names in lower case.
            let span = Span::try_from_sqlparser_span(alias.span());
            let names: Vec<_> = alias.columns.drain(..).map(|column| column.name.value).collect();
            let plan = rename_columns(context.plan(relation)?, &names);
            PlannedRelation::new(plan.map_err(|error| error.at(span))?, Some(alias))
        } else if let TableFactor::Table { name, alias, args: None, .. } = &mut relation
            && let Some(table) = self.0.get(&mention(name))
        {
            let name = context.object_name_to_table_reference(name.clone())?;
            let source = provider_as_source(Arc::clone(table));
            let plan = LogicalPlanBuilder::scan(name, source, None)?.build()?;
            PlannedRelation::new(plan, alias.take())
        } else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}

/// Takes a relation's alias if it has the form `name (column, …)`.
fn take_column_list(relation: &mut TableFactor) -> Option<ast::TableAlias> {
    match relation {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::TableFunction { alias, .. } => alias.take_if(|a| !a.columns.is_empty()),
        _ => None,
    }
}

/// Puts DataFusion's complaints about names in our words, and finds their place in `syntax`.
fn reword(failure: DataFusionError, syntax: &impl Visit) -> Error {
    let first = failure.iter().next().unwrap_or(&failure);
    let known_place = first.diagnostic().and_then(|diagnostic| diagnostic.span);
    // DataFusion would suggest one of the session's functions, none of which a script can call.
    let message = first.diagnostic().map_or("", |diagnostic| &diagnostic.message);
    if let Some(name) = message.strip_prefix("Invalid function ") {
        let name = name.trim_matches('\'').to_uppercase();
        return Error::script(format!("there is no function {name} here")).at(known_place);
    }
    let DataFusionError::SchemaError(complaint, _) = first.find_root() else {
        return failure.into();
    };
    let place = |column: &Column| known_place.or_else(|| find_column(syntax, &column.name));
    match complaint.as_ref() {
        SchemaError::FieldNotFound { field, valid_fields } => {
            unknown_column(field, valid_fields).at(place(field))
        }
        SchemaError::AmbiguousReference { field } => {
            Error::script(format!("the column `{}` is ambiguous", field.name))
                .at(place(field))
                .with_help("put its table's name or alias before it")
        }
        SchemaError::DuplicateQualifiedField { name, .. }
        | SchemaError::DuplicateUnqualifiedField { name } => {
            Error::script(format!("two columns are called `{name}`"))
                .with_help("give one of them, or one of their tables, another name with AS")
        }
    }
}

fn unknown_column(column: &Column, valid: &[Column]) -> Error {
    let error = Error::script(format!("there is no column `{}`", column.flat_name()));
    if let Some(same) = valid.iter().find(|other| other.name == column.name) {
        return error.with_help(format!("did you mean `{}`?", same.flat_name()));
    }
    // What DataFusion computes has its expression for a name, which nobody could write.
    let mut names: Vec<&str> = Vec::new();
    for name in valid.iter().map(|other| other.name.as_str()) {
        if !name.contains('(') && !names.contains(&name) {
            names.push(name);
        }
    }
    match nearest(&column.name, names.iter().copied()) {
        Some(near) if near.to_lowercase() == column.name.to_lowercase() => {
            error.with_help(format!("names are case-sensitive: did you mean `{near}`?"))
        }
        Some(near) => error.with_help(format!("did you mean `{near}`?")),
        None if (1..=MAX_LISTED_COLUMNS).contains(&names.len()) => {
            error.with_help(format!("the columns are {}", names.join(", ")))
        }
        None => error,
    }
}

/// The place where `syntax` first names a column.
fn find_column(syntax: &impl Visit, name: &str) -> Option<Span> {
    let mut first = None;
    let mut note = |expr: &ast::Expr| {
        let last = match expr {
            ast::Expr::Identifier(only) => Some(only),
            ast::Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        if first.is_none() && last.is_some_and(|last| last.value == name) {
            first = Some(expr.span());
        }
        Ok(())
    };
    for_each_expr(syntax, &mut note).ok()?;
    Span::try_from_sqlparser_span(first?)
}
