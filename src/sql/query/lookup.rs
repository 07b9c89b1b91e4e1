//! `JOIN t FOR SYSTEM_TIME AS OF time`, where the time is that of each row.

use std::ops::ControlFlow;

use datafusion::common::Span;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, Query, Select, Spanned,
    TableFactor, TableVersion, VisitorMut,
};

use crate::error::{Error, Result};
use crate::sql::syntax::forms::function;
use crate::sql::syntax::visit::visit_mut;

/// The time that makes `version` a lookup, rather than time travel.
pub(super) fn time_of(version: &TableVersion) -> Option<&Expr> {
    let TableVersion::ForSystemTimeAsOf(time) = version else { return None };
    let is_of_row = match time {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => true,
        Expr::Function(call) => call.name.to_string().eq_ignore_ascii_case("PROCTIME"),
        _ => false,
    };
    is_of_row.then_some(time)
}

/// Turns each time into a condition that is always true, in which form it reaches the plan.
pub(super) fn mark_joins(query: &mut Query) -> Result<()> {
    visit_mut(query, &mut LookupMarker)
}

struct LookupMarker;

impl VisitorMut for LookupMarker {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        select.from.iter_mut().flat_map(|from| &mut from.joins).for_each(mark);
        ControlFlow::Continue(())
    }

    /// A table that still has its time by now is in no join that can look it up.
    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => {
                table_with_joins.joins.iter_mut().for_each(mark);
            }
            TableFactor::Table { name, version: Some(version), .. }
                if time_of(version).is_some() =>
            {
                let error = Error::unsupported(format!("{name} cannot be looked up in this way"))
                    .at(Span::try_from_sqlparser_span(name.span()))
                    .with_help("write JOIN or LEFT JOIN before it, and ON after it");
                return ControlFlow::Break(error);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn mark(join: &mut Join) {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    if let TableFactor::Table { version, .. } = &mut join.relation
        && let Some(time) = version.as_ref().and_then(time_of)
        && let Join(on) | Inner(on) | Left(on) | LeftOuter(on) = &mut join.join_operator
        && let JoinConstraint::On(condition) = on
    {
        let marker = function(Ident::new("$as_of"), [time.clone()]);
        let (left, right) = (Box::new(marker), Box::new(condition.clone()));
        *condition = Expr::BinaryOp { left, op: BinaryOperator::And, right };
        *version = None;
    }
}
