//! A parsed query, checked against what Windrow runs, and the tables that it names.
//!
//! sqlparser accepts much that DataFusion then ignores without a word, such as `TABLESAMPLE` and
//! `FOR SYSTEM_TIME`. All of that is taken up or refused here.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMillisecondType;
use datafusion::common::Span;
use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, LimitClause, ObjectName, Select, SelectItem, SetExpr, Spanned, TableFactor,
    TableVersion, Value, Visit, VisitMut, Visitor,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parse::Hints;
use super::statement::{Name, TableName};
use super::{Functions, lookup, names, unnest};
use crate::error::{Error, Result};
use crate::options::{Options, nearest};
use crate::types::{MAX_COLUMNS, SqlType};

const SOURCE_WATERMARK: &str = "SOURCE_WATERMARK";

/// How deep `WITH` may stand inside `WITH`. DataFusion's search for tables doubles at each level.
const MAX_NESTED_WITH: usize = 12;

/// The most SELECTs in a statement, counting those of a `WITH` query at each use.
const MAX_SELECTS: usize = 1000;

/// The most sets that a GROUP BY may stand for. Each row is aggregated once for each.
const MAX_GROUPING_SETS: usize = 4096;

#[derive(Debug, Clone)]
pub(crate) struct Query {
    pub(super) ast: Box<ast::Query>,
    /// As it was written.
    pub(super) text: Arc<str>,
    /// Every mention of a table or view, in the order of the text.
    pub(crate) tables: Vec<TableUse>,
}

/// One mention of a table.
#[derive(Debug, Clone)]
pub(crate) struct TableUse {
    pub(crate) relation: Relation,
    /// From an `OPTIONS` hint.
    pub(crate) options: Options,
    pub(crate) as_of: Option<AsOf>,
    /// Whether it is joined as it is at the time of each row.
    pub(crate) is_looked_up: bool,
    /// The bare names in the query's select lists, and `*`.
    pub(crate) selected: Arc<[String]>,
    pub(crate) span: Option<Span>,
    pub(super) key: Mention,
}

/// `VERSION AS OF` or `FOR SYSTEM_TIME AS OF`
#[derive(Debug, Clone)]
pub(crate) enum AsOf {
    Version(Name),
    Time(Name),
}

impl AsOf {
    /// The Paimon option and value that it stands for in a session's `zone`.
    pub(crate) fn option(&self, zone: &str) -> Result<(&'static str, Name)> {
        let time = match self {
            Self::Version(number) => return Ok(("scan.snapshot-id", number.clone())),
            Self::Time(time) => time,
        };
        let instant = super::read_constant(&time.text, &SqlType::TimestampLtz(3).to_arrow(), zone)
            .ok_or_else(|| Error::script(format!("'{time}' is not a timestamp")).at(time.span))?;
        let text = instant.as_primitive::<TimestampMillisecondType>().value(0).to_string();
        Ok(("scan.timestamp-millis", Name { text, span: time.span }))
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Relation {
    Named(TableName),
    Path(String),
}

/// Tells mentions apart, even two of one table: a name in the syntax tree, and its place.
pub(super) type Mention = (String, Option<Span>);

pub(super) fn mention(name: &ObjectName) -> Mention {
    (name.to_string(), Span::try_from_sqlparser_span(name.span()))
}

impl Query {
    pub(super) fn new(
        mut ast: Box<ast::Query>,
        text: &str,
        hints: &mut Hints,
        tokens: &[TokenWithSpan],
        functions: &Functions,
    ) -> Result<Self> {
        let mut survey = Survey {
            hints,
            tokens,
            scopes: Vec::new(),
            tables: Vec::new(),
            selected: BTreeSet::new(),
        };
        finished(Visit::visit(&ast, &mut survey))?;
        let (mut tables, selected) = (survey.tables, Arc::from_iter(survey.selected));
        tables.iter_mut().for_each(|table| table.selected = Arc::clone(&selected));
        let _ = VisitMut::visit(&mut ast, &mut FetchToLimit);
        lookup::mark_joins(&mut ast)?;
        super::brackets::bracket(&mut ast);
        names::name_columns(&mut ast);
        super::subquery::several::select_rows(&mut ast)?;
        super::over::extend_windows(&mut ast)?;
        super::ttl::apply_hints(&mut ast, hints)?;
        windrow_udtf::rewrite_group_windows(&mut ast)?;
        super::expr::rewrite(&mut ast, functions)?;
        Ok(Self { ast, text: text.into(), tables })
    }
}

/// Checks an expression of a table's definition, and gives it Flink's meaning.
pub(super) fn prepare_expression(expr: &mut Expr, functions: &Functions) -> Result<()> {
    if is_source_watermark(expr) {
        return Ok(());
    }
    finished(ast::visit_expressions(expr, |expr| {
        proceed(match expr {
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
                Err(Error::script("a table's definition cannot hold a query"))
            }
            _ => check_expression(expr),
        })
    }))?;
    super::expr::rewrite(expr, functions)
}

pub(super) fn table_name(parts: Vec<Name>) -> Result<TableName> {
    let span = Span::union_iter(parts.iter().filter_map(|part| part.span));
    TableName::from_parts(parts).ok_or_else(|| {
        Error::script("a table's name has at most three parts: catalog.database.table").at(span)
    })
}

fn proceed(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn finished(flow: ControlFlow<Error>) -> Result<()> {
    flow.break_value().map_or(Ok(()), Err)
}

fn place(node: &impl Spanned) -> Option<Span> {
    Span::try_from_sqlparser_span(node.span())
}

fn unsupported(feature: impl std::fmt::Display, span: Option<Span>) -> Error {
    Error::unsupported(format!("{feature} is not supported")).at(span)
}

struct Survey<'a> {
    hints: &'a mut Hints,
    tokens: &'a [TokenWithSpan],
    /// One for each query that the walk is inside.
    scopes: Vec<Scope>,
    tables: Vec<TableUse>,
    selected: BTreeSet<String>,
}

/// A query's `WITH` names. They are walked first and in order, and each is visible after its own.
struct Scope {
    names: Vec<String>,
    visible: usize,
    /// The SELECTs of each visible one, and those of the query's own body so far.
    sizes: Vec<usize>,
    size: usize,
}

impl Visitor for Survey<'_> {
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

impl Survey<'_> {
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
            _ => Relation::Named(table_name(parts.into_iter().map(Name::from).collect())?),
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

fn check_table_function(name: &ObjectName) -> Result<()> {
    const WINDOWS: [&str; 4] = ["TUMBLE", "HOP", "CUMULATE", "SESSION"];
    let spelling = name.to_string().replace('`', "");
    if WINDOWS.iter().any(|window| window.eq_ignore_ascii_case(&spelling)) {
        return Ok(());
    }
    Err(match nearest(&spelling, WINDOWS) {
        Some(near) => Error::script(format!("there is no table function {name}"))
            .at(place(name))
            .with_help(format!("did you mean {near}?")),
        None => unsupported(format_args!("the table function {name}"), place(name)),
    })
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

fn check_query(query: &ast::Query) -> Result<()> {
    if let Some(with) = query.with.as_ref().filter(|with| with.recursive) {
        return Err(unsupported("WITH RECURSIVE", place(&with.with_token.0)));
    }
    if !query.locks.is_empty() || query.for_clause.is_some() {
        return Err(unsupported("FOR at the end of a query", None));
    }
    if let Some(fetch) = &query.fetch {
        let has_limit =
            matches!(query.limit_clause, Some(LimitClause::LimitOffset { limit: Some(_), .. }));
        if fetch.percent || fetch.with_ties || has_limit {
            return Err(unsupported("FETCH with PERCENT, WITH TIES or LIMIT", None));
        }
    }
    let mut bodies = vec![query.body.as_ref()];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, &**right]),
            SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => {}
            SetExpr::Table(_) => return Err(unsupported("TABLE as a query", None)),
            _ => {
                return Err(Error::script("expected a query, found another statement")
                    .with_help("WITH comes after INSERT INTO and the table's name"));
            }
        }
    }
    Ok(())
}

fn check_select(select: &Select) -> Result<()> {
    if select.into.is_some() {
        return Err(unsupported("SELECT … INTO", place(&select.select_token.0)));
    }
    let sets_of = |key: &Expr| match key {
        Expr::Cube(parts) => 2_usize.saturating_pow(parts.len() as u32),
        Expr::Rollup(parts) => parts.len() + 1,
        Expr::GroupingSets(sets) => sets.len(),
        _ => 1,
    };
    let sets = match &select.group_by {
        ast::GroupByExpr::Expressions(keys, _) => {
            keys.iter().map(sets_of).fold(1, usize::saturating_mul)
        }
        ast::GroupByExpr::All(_) => 1,
    };
    let excess = if select.projection.len() > MAX_COLUMNS {
        format!("a SELECT has more than {MAX_COLUMNS} columns")
    } else if sets > MAX_GROUPING_SETS {
        format!("a GROUP BY has more than {MAX_GROUPING_SETS} grouping sets")
    } else {
        return Ok(());
    };
    Err(Error::script(excess).at(place(&select.select_token.0)))
}

pub(super) fn check_expression(expr: &Expr) -> Result<()> {
    if let Expr::Value(value) = expr
        && let Value::DoubleQuotedString(text) = &value.value
    {
        return Err(Error::script("double quotes have no meaning in Flink SQL")
            .at(place(value))
            .with_help(format!("write '{text}' for a string, or `{text}` for a name")));
    }
    match function_name(expr) {
        Some((name, span)) if name == SOURCE_WATERMARK => {
            Err(Error::script(format!("{name} can only be the whole expression of a WATERMARK"))
                .at(span)
                .with_help(format!("write WATERMARK FOR ts AS {name}()")))
        }
        _ => Ok(()),
    }
}

/// Whether `expr` is `SOURCE_WATERMARK()`, which has no value.
pub(super) fn is_source_watermark(expr: &Expr) -> bool {
    let Expr::Function(ast::Function { args: ast::FunctionArguments::List(list), .. }) = expr
    else {
        return false;
    };
    list.args.is_empty() && function_name(expr).is_some_and(|(name, _)| name == SOURCE_WATERMARK)
}

fn function_name(expr: &Expr) -> Option<(String, Option<Span>)> {
    let Expr::Function(function) = expr else { return None };
    Some((function.name.0.last()?.as_ident()?.value.to_uppercase(), place(&function.name)))
}

/// DataFusion knows `FETCH FIRST n ROWS ONLY` only as `LIMIT n`.
struct FetchToLimit;

impl ast::VisitorMut for FetchToLimit {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        if let Some(fetch) = query.fetch.take() {
            let one = || Expr::value(Value::Number("1".to_owned(), false));
            let limit = Some(fetch.quantity.unwrap_or_else(one));
            let offset = match query.limit_clause.take() {
                Some(LimitClause::LimitOffset { offset, .. }) => offset,
                _ => None,
            };
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: vec![] });
        }
        ControlFlow::Continue(())
    }
}
