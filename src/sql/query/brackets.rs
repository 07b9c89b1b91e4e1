//! The joins that we plan: those with `UNNEST`, and those that merge keys.
//!
//! DataFusion lets others plan only single items of a FROM clause. So each is first made an item,
//! as in `(t JOIN UNNEST(a))`.

use std::mem::take;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Join, JoinConstraint, JoinOperator, Query, Select, TableFactor, TableFunctionArgs,
    TableWithJoins, VisitorMut,
};

use crate::error::{Error, Result};
use crate::sql::expr::merging;
use crate::sql::syntax::visit::visit_mut;
use crate::sql::unnest::is_unnest;

/// Puts each such join in brackets, together with all that stands to its left.
pub(super) fn bracket(query: &mut Query) -> Result<()> {
    visit_mut(query, &mut Bracketer)
}

struct Bracketer;

impl VisitorMut for Bracketer {
    type Break = Error;

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let is_unnest = is_unnest(factor);
        match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => bracket_joins(table_with_joins),
            // LATERAL adds nothing to UNNEST.
            TableFactor::Function { name, args, with_ordinality, alias, .. } if is_unnest => {
                *factor = TableFactor::Table {
                    name: name.clone(),
                    alias: alias.take(),
                    args: Some(TableFunctionArgs { args: take(args), settings: None }),
                    with_hints: Vec::new(),
                    version: None,
                    with_ordinality: *with_ordinality,
                    partitions: Vec::new(),
                    json_path: None,
                    sample: None,
                    index_hints: Vec::new(),
                };
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        // The commas before an UNNEST become cross joins, since it may use any table to its left.
        if let Some(last) = select.from.iter().rposition(has_unnest) {
            let items: Vec<_> = select.from.drain(1..last + 1).collect();
            for item in items {
                let (relation, joins) = match item.joins.is_empty() || has_unnest(&item) {
                    true => (item.relation, item.joins),
                    false => (in_brackets(item), Vec::new()),
                };
                let join_operator = JoinOperator::CrossJoin(JoinConstraint::None);
                select.from[0].joins.push(Join { relation, global: false, join_operator });
                select.from[0].joins.extend(joins);
            }
        }
        select.from.iter_mut().for_each(bracket_joins);
        ControlFlow::Continue(())
    }
}

fn has_unnest(item: &TableWithJoins) -> bool {
    is_unnest(&item.relation) || item.joins.iter().any(|join| is_unnest(&join.relation))
}

fn bracket_joins(item: &mut TableWithJoins) {
    for join in take(&mut item.joins) {
        let ends_brackets = is_unnest(&join.relation) || merging(&join).is_some();
        item.joins.push(join);
        if ends_brackets {
            *item = TableWithJoins { relation: in_brackets(item.clone()), joins: Vec::new() };
        }
    }
}

fn in_brackets(item: TableWithJoins) -> TableFactor {
    TableFactor::NestedJoin { table_with_joins: Box::new(item), alias: None }
}
