//! The first walk over a query: it finds the tables that the query names, and checks each clause.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::Span;
use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, ObjectName, Select, SelectItem, TableFactor, TableVersion, Visitor,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::check::{
    check_expression, check_query, check_select, check_table_function, place, unsupported,
};
use super::lookup;
use super::table_use::{AsOf, Relation, TableUse, mention};
use crate::error::{Error, Result};
use crate::sql::syntax::visit::{proceed, visit};
use crate::sql::syntax::{Hints, Name, TableName};
use crate::sql::unnest;

/// How deep `WITH` may stand inside `WITH`. DataFusion's search for tables doubles at each level.
const MAX_NESTED_WITH: usize = 12;

/// The most SELECTs in a statement, counting those of a `WITH` query at each use.
const MAX_SELECTS: usize = 1000;

/// Every mention of a table in `query`, in the order of the text. Each takes its `hints`.
pub(super) fn find_tables(
    query: &ast::Query,
    hints: &mut Hints,
    tokens: &[TokenWithSpan],
) -> Result<Vec<TableUse>> {
    let (scopes, tables, selected) = Default::default();
    let mut finder = TableFinder { hints, tokens, scopes, tables, selected };
    visit(query, &mut finder)?;
    let (mut tables, selected) = (finder.tables, Arc::from_iter(finder.selected));
    tables.iter_mut().for_each(|table| table.selected = Arc::clone(&selected));
    Ok(tables)
}

struct TableFinder<'a> {
    hints: &'a mut Hints,
    tokens: &'a [TokenWithSpan],
    /// A scope for each query that the walk is inside.
    scopes: Vec<Scope>,
    tables: Vec<TableUse>,
    selected: BTreeSet<String>,
}

/// A query's `WITH` names. They are walked first and in order, and each is visible after its own.
struct Scope {
    names: Vec<String>,
    visible: usize,
    /// The number of SELECTs in each visible `WITH` query. `size` counts those of the body so far.
    sizes: Vec<usize>,
    size: usize,
}

impl Visitor for TableFinder<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = ctes.map(|cte| cte.alias.name.value.clone()).collect();
        self.scopes.push(Scope { names, visible: 0, sizes: Vec::new(), size: 0 });
        if self.scopes.iter().filter(|s| s.visible < s.names.len()).count() > MAX_NESTED_WITH {
            let message = format!("WITH is nested more than {MAX_NESTED_WITH} deep");
            return ControlFlow::Break(Error::script(message));
        }
        proceed(check_query(query))
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Error> {
        let size = self.scopes.pop().map_or(0, |scope| scope.size);
        match self.scopes.last_mut() {
            Some(outer) if outer.visible < outer.names.len() => {
                outer.sizes.push(size);
                outer.visible += 1;
                ControlFlow::Continue(())
            }
            _ => proceed(self.grow(size)),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        self.selected.extend(select.projection.iter().filter_map(bare_name).map(str::to_owned));
        proceed(check_select(select).and_then(|()| self.grow(1)))
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        proceed(self.table_factor(factor))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        proceed(check_expression(expr))
    }
}

impl TableFinder<'_> {
    /// Counts SELECTs in the query that the walk is in.
    fn grow(&mut self, selects: usize) -> Result<()> {
        let Some(scope) = self.scopes.last_mut() else { return Ok(()) };
        scope.size += selects;
        if scope.size > MAX_SELECTS {
            return Err(Error::script(format!(
                "a statement has more than {MAX_SELECTS} SELECTs, counting a WITH query at each use"
            )));
        }
        Ok(())
    }

    /// The SELECTs in the `WITH` query of this name, if there is one.
    fn size_of(&self, name: &str) -> Option<usize> {
        let visible = self.scopes.iter().flat_map(|scope| scope.names.iter().zip(&scope.sizes));
        visible.rev().find(|(known, _)| *known == name).map(|(_, size)| *size)
    }

    fn table_factor(&mut self, factor: &TableFactor) -> Result<()> {
        let feature = match factor {
            TableFactor::Table { sample: Some(_), .. }
            | TableFactor::Derived { sample: Some(_), .. } => "TABLESAMPLE",
            TableFactor::Table { with_hints, .. } if !with_hints.is_empty() => "WITH after a table",
            _ if unnest::is_unnest(factor) => return Ok(()),
            TableFactor::Table { with_ordinality: true, .. } => "WITH ORDINALITY",
            TableFactor::Table { name, args: None, version, .. } => {
                return self.table(name, version.as_ref());
            }
            TableFactor::Table { version: Some(_), .. } => "AS OF on a table function",
            TableFactor::Function { .. } | TableFactor::Derived { lateral: true, .. } => "LATERAL",
            TableFactor::MatchRecognize { .. } => {
                return Err(unsupported("MATCH_RECOGNIZE", place(factor)).with_help(
                    "LAG over an OVER window compares a row with those before it, and an interval \
                     join finds one event after another",
                ));
            }
            TableFactor::Table { name, .. }
            | TableFactor::TableFunction {
                expr: Expr::Function(ast::Function { name, .. }), ..
            } => {
                return check_table_function(name);
            }
            TableFactor::Derived { .. } | TableFactor::NestedJoin { .. } => return Ok(()),
            _ => "this kind of table expression",
        };
        Err(unsupported(feature, place(factor)))
    }

    fn table(&mut self, name: &ObjectName, version: Option<&TableVersion>) -> Result<()> {
        let parts: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let mut span = place(name);
        let options = self.hints.take(span);
        let is_looked_up = version.and_then(lookup::time_of).is_some();
        let as_of = version
            .filter(|_| !is_looked_up)
            .map(|version| as_of(version).map_err(|e| e.at(span)))
            .transpose()?;
        let relation = match parts[..] {
            [path] if path.quote_style == Some('\'') => {
                let token = Token::SingleQuotedString(path.value.clone());
                let found = self.tokens.iter().find(|other| other.token == token);
                span = span.or_else(|| Span::try_from_sqlparser_span(found?.span));
                Relation::Path(path.value.clone())
            }
            [cte] if let Some(selects) = self.size_of(&cte.value) => {
                if version.is_some() || options.iter().next().is_some() {
                    let message = format!("`{cte}` is a WITH query: it has no options or versions");
                    return Err(Error::script(message).at(span));
                }
                return self.grow(selects);
            }
            _ => {
                Relation::Named(TableName::from_parts(parts.into_iter().map(Name::from).collect())?)
            }
        };
        self.tables.push(TableUse {
            relation,
            options,
            as_of,
            is_looked_up,
            selected: Arc::default(),
            span,
            key: mention(name),
        });
        Ok(())
    }
}

fn bare_name(item: &SelectItem) -> Option<&str> {
    let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else {
        return Some("*");
    };
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(names) => Some(&names.last()?.value),
        _ => None,
    }
}

fn as_of(version: &TableVersion) -> Result<AsOf> {
    match version {
        TableVersion::VersionAsOf(number) => {
            Ok(AsOf::Version(Name { text: number.to_string(), span: place(number) }))
        }
        TableVersion::ForSystemTimeAsOf(time) | TableVersion::TimestampAsOf(time) => {
            let span = place(time);
            let literal = match time {
                Expr::TypedString(typed) => typed.value.value.clone().into_string(),
                Expr::Value(value) => value.value.clone().into_string(),
                _ => None,
            };
            let Some(text) = literal else {
                let error = unsupported("AS OF with a computed time", span);
                return Err(error.with_help("write TIMESTAMP '2026-01-01 00:00:00'"));
            };
            Ok(AsOf::Time(Name { text, span }))
        }
        _ => Err(unsupported("this form of time travel", None)),
    }
}
