//! The names that Flink gives to result columns.
//!
//! A column with no name of its own is `EXPR$n`, after its position. A name that is taken gets a
//! number: `id`, `id0`, `id1`.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::DFSchema;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, GroupByExpr, Ident, ObjectName, Query, Select, SelectFlavor,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableAliasColumnDef,
    TableFactor, TableWithJoins, VisitorMut, WildcardAdditionalOptions,
    helpers::attached_token::AttachedToken,
};

use super::syntax::visit::visit_mut;
use crate::error::{Error, Result};

/// Begins the name of a column that follows a `*`, whose position is unknown until it is planned.
const AFTER_WILDCARD: &str = "EXPR$*";

/// Gives an alias to every column that DataFusion would name otherwise than Flink.
pub(super) fn name_columns(query: &mut Query) -> Result<()> {
    visit_mut(query, &mut Namer)
}

/// The names of a planned query's columns, all different.
pub(crate) fn result_names(schema: &DFSchema) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |(position, name): (usize, &String)| match name.starts_with(AFTER_WILDCARD) {
        true => unique(&unnamed(position), &mut taken),
        false => unique(name, &mut taken),
    };
    schema.fields().iter().map(|field| field.name()).enumerate().map(name).collect()
}

fn unnamed(position: usize) -> String {
    format!("EXPR${position}")
}

fn unique(wanted: &str, taken: &mut HashSet<String>) -> String {
    let mut name = wanted.to_owned();
    let mut number = 0;
    while !taken.insert(name.clone()) {
        name = format!("{wanted}{number}");
        number += 1;
    }
    name
}

struct Namer;

impl VisitorMut for Namer {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut tables = Vec::new();
        select.from.iter().for_each(|from| table_names(from, &mut tables));
        let mut taken = HashSet::new();
        let mut after_wildcard = false;
        for (position, item) in select.projection.iter_mut().enumerate() {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    alias.value = unique(&alias.value, &mut taken);
                }
                SelectItem::UnnamedExpr(expr) => {
                    let own = own_name(expr);
                    let wanted = match own {
                        Some(own) => own.to_owned(),
                        None if after_wildcard => format!("{AFTER_WILDCARD}{position}"),
                        None => unnamed(position),
                    };
                    let name = unique(&wanted, &mut taken);
                    if name != wanted || !is_column(expr, &tables) {
                        let alias = Ident::with_quote('`', name);
                        *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                    }
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(of),
                    _,
                ) => {
                    // DataFusion finds `t.id` in `db.t`, but not `t.*`.
                    let named: Vec<_> = tables.iter().filter(|it| is_named(it, of)).collect();
                    if let [table] = named[..] {
                        of.clone_from(table);
                    }
                    after_wildcard = true;
                }
                _ => after_wildcard = true,
            }
        }
        ControlFlow::Continue(())
    }

    /// Column lists go onto table aliases, where [`super::plan`] applies them by position.
    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            if !cte.alias.columns.is_empty() {
                let columns = std::mem::take(&mut cte.alias.columns);
                let body = select_all((*cte.query).clone(), cte.alias.name.clone(), columns);
                *cte.query = query_of(body);
            }
        }
        // The first operand of a set operation names its columns.
        let mut first = query.body.as_mut();
        while let SetExpr::SetOperation { left, .. } = first {
            first = left;
        }
        if let SetExpr::Values(values) = first {
            let width = values.rows.first().map_or(0, |row| row.content.len());
            let columns = (0..width).map(unnamed).map(TableAliasColumnDef::from_name).collect();
            *first = select_all(query_of(first.clone()), Ident::new("values"), columns);
        }
        ControlFlow::Continue(())
    }
}

fn own_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(parts) => Some(&parts.last()?.value),
        Expr::Nested(inner) => own_name(inner),
        // CURRENT_DATE and its like.
        Expr::Function(function) if function.args == FunctionArguments::None => {
            Some(&function.name.0.last()?.as_ident()?.value)
        }
        _ => None,
    }
}

/// Whether `expr` is a plain column, and not a field of one.
fn is_column(expr: &Expr, tables: &[ObjectName]) -> bool {
    match expr {
        Expr::Identifier(_) => true,
        Expr::CompoundIdentifier(parts) => {
            let owner = parts.iter().nth_back(1).map(|owner| ObjectName::from(vec![owner.clone()]));
            owner.is_some_and(|owner| tables.iter().any(|table| is_named(table, &owner)))
        }
        _ => false,
    }
}

/// Whether the last parts of `table` are those of `name`, quoted or not.
fn is_named(table: &ObjectName, name: &ObjectName) -> bool {
    let words = |name: &ObjectName| {
        Vec::from_iter(name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())))
    };
    words(table).ends_with(&words(name))
}

/// The names by which a FROM clause's columns can be qualified.
fn table_names(from: &TableWithJoins, names: &mut Vec<ObjectName>) {
    for factor in from.joins.iter().map(|join| &join.relation).chain([&from.relation]) {
        match factor {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::TableFunction { alias: Some(alias), .. }
            | TableFactor::NestedJoin { alias: Some(alias), .. } => {
                names.push(vec![alias.name.clone()].into());
            }
            TableFactor::Table { name, .. } => names.push(name.clone()),
            TableFactor::NestedJoin { table_with_joins, .. } => {
                table_names(table_with_joins, names)
            }
            _ => {}
        }
    }
}

pub(super) fn query_of(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

/// `SELECT * FROM (query) AS name (columns)`
pub(super) fn select_all(query: Query, name: Ident, columns: Vec<TableAliasColumnDef>) -> SetExpr {
    let alias = Some(TableAlias { explicit: true, name, columns, at: None });
    let relation =
        TableFactor::Derived { lateral: false, subquery: Box::new(query), alias, sample: None };
    SetExpr::Select(Box::new(Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection: vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())],
        exclude: None,
        into: None,
        from: vec![TableWithJoins { relation, joins: Vec::new() }],
        lateral_views: Vec::new(),
        prewhere: None,
        selection: None,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    }))
}
