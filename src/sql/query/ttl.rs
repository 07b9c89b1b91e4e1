//! The STATE_TTL hint, which gives one GROUP BY, or one input of a join, a TTL of its own.

use std::ops::ControlFlow;

use datafusion::common::Span;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Query, Select, TableFactor, Value, VisitorMut,
};

use crate::error::{Error, Result};
use crate::options::duration_ms;
use crate::sql::syntax::Hints;
use crate::sql::syntax::forms::function;
use crate::sql::syntax::visit::{proceed, visit_mut};

/// Turns each hint into a condition that is always true, in which form it reaches the plan.
pub(super) fn apply_hints(query: &mut Query, hints: &mut Hints) -> Result<()> {
    visit_mut(query, &mut TtlMarker(hints))
}

struct TtlMarker<'a>(&'a mut Hints);

impl VisitorMut for TtlMarker<'_> {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        proceed(self.apply(select))
    }
}

impl TtlMarker<'_> {
    fn apply(&mut self, select: &mut Select) -> Result<()> {
        let hint = self.0.take_ttl(Span::try_from_sqlparser_span(select.select_token.0.span));
        let mut inputs = Vec::new();
        for from in &select.from {
            let joined = from.joins.iter().map(|join| &join.relation);
            inputs.extend([&from.relation].into_iter().chain(joined).map(names_of));
        }
        for (table, value) in hint.iter() {
            let error = |message: String| Error::script(message).at(hint.span(table));
            let Some(named) = inputs.iter().find(|names| names.iter().any(|name| name == table))
            else {
                return Err(error(format!(
                    "STATE_TTL names `{table}`, which this SELECT does not read"
                )));
            };
            let ttl_ms = duration_ms(value).ok_or_else(|| {
                error(format!("a TTL is a duration such as '1 d', not '{value}'"))
            })?;
            // With several inputs the hint is for their join, whose plan knows each by its last name.
            let joined = named.last().filter(|_| inputs.len() > 1).cloned();
            let text = |text| Expr::value(Value::SingleQuotedString(text));
            let marker = function(
                Ident::new("$state_ttl"),
                [ttl_ms.to_string()].into_iter().chain(joined).map(text),
            );
            select.selection = Some(select.selection.take().into_iter().fold(marker, and));
        }
        Ok(())
    }
}

fn and(left: Expr, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op: BinaryOperator::And, right: Box::new(right) }
}

fn names_of(table: &TableFactor) -> Vec<String> {
    let (name, alias) = match table {
        TableFactor::Table { name, alias, .. } => (name.0.last().and_then(|p| p.as_ident()), alias),
        TableFactor::Derived { alias, .. } | TableFactor::TableFunction { alias, .. } => {
            (None, alias)
        }
        _ => return Vec::new(),
    };
    name.into_iter().chain(alias.as_ref().map(|a| &a.name)).map(|name| name.value.clone()).collect()
}
