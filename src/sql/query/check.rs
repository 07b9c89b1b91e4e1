//! Refusing the clauses and expressions that Windrow does not run.
//!
//! sqlparser accepts much that DataFusion then ignores without a word, such as `FOR UPDATE`.

use datafusion::common::Span;
use datafusion::sql::sqlparser::ast::{
    self, Expr, LimitClause, ObjectName, Select, SetExpr, Spanned, Value,
};

use crate::error::{Error, Result};
use crate::options::nearest;
use crate::types::MAX_COLUMNS;

const SOURCE_WATERMARK: &str = "SOURCE_WATERMARK";

/// The most sets that a GROUP BY may stand for. Each row is aggregated once for each.
const MAX_GROUPING_SETS: usize = 4096;

pub(super) fn place(node: &impl Spanned) -> Option<Span> {
    Span::try_from_sqlparser_span(node.span())
}

pub(super) fn unsupported(feature: impl std::fmt::Display, span: Option<Span>) -> Error {
    Error::unsupported(format!("{feature} is not supported")).at(span)
}

pub(super) fn check_table_function(name: &ObjectName) -> Result<()> {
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

pub(super) fn check_query(query: &ast::Query) -> Result<()> {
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

pub(super) fn check_select(select: &Select) -> Result<()> {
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

pub(in crate::sql) fn check_expression(expr: &Expr) -> Result<()> {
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
pub(in crate::sql) fn is_source_watermark(expr: &Expr) -> bool {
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
