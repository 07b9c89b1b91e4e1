//! `FETCH FIRST n ROWS ONLY`, which DataFusion knows only as `LIMIT n`.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, LimitClause, Query, Value, VisitorMut};

use crate::error::{Error, Result};
use crate::sql::syntax::visit::visit_mut;

/// Turns each FETCH in `query` into a LIMIT.
pub(super) fn to_limits(query: &mut Query) -> Result<()> {
    visit_mut(query, &mut FetchToLimit)
}

struct FetchToLimit;

impl VisitorMut for FetchToLimit {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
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
