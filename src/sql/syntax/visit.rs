//! Walks over syntax trees.
//!
//! sqlparser compiles its whole walk, a thousand functions, again for each type of visitor. So
//! every visitor here is called through a trait object, and the walk is compiled only twice: once
//! to read a tree, and once to change it. Do not call sqlparser's `visit` or `visit_expressions`.
//!
//! A visitor is told of queries, SELECTs, table factors and expressions, and of no other node.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Query, Select, TableFactor, Visit, VisitMut, Visitor, VisitorMut,
};

use crate::error::{Error, Result};

/// Shows `visitor` each node of `tree`, until it breaks with an error.
pub(in crate::sql) fn visit(
    tree: &impl Visit,
    visitor: &mut dyn Visitor<Break = Error>,
) -> Result<()> {
    let mut adaptor = Adaptor { visitor, outcome: Ok(()) };
    let _ = tree.visit(&mut adaptor);
    adaptor.outcome
}

/// Lets `visitor` change each node of `tree`, until it breaks with an error.
pub(in crate::sql) fn visit_mut(
    tree: &mut impl VisitMut,
    visitor: &mut dyn VisitorMut<Break = Error>,
) -> Result<()> {
    let mut adaptor = Adaptor { visitor, outcome: Ok(()) };
    let _ = tree.visit(&mut adaptor);
    adaptor.outcome
}

/// Calls `each` for every expression in `tree`, outer ones first, until it fails.
pub(in crate::sql) fn for_each_expr(
    tree: &impl Visit,
    each: &mut dyn FnMut(&Expr) -> Result<()>,
) -> Result<()> {
    visit(tree, &mut EachExpr(each))
}

/// Ends a walk if `result` is an error.
pub(in crate::sql) fn proceed(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

struct EachExpr<'a>(&'a mut dyn FnMut(&Expr) -> Result<()>);

impl Visitor for EachExpr<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        proceed(self.0(expr))
    }
}

/// The visitor that sqlparser sees. It keeps the error, so that the walk need not pass that up.
struct Adaptor<'a, V: ?Sized> {
    visitor: &'a mut V,
    outcome: Result<()>,
}

macro_rules! forward {
    ($method:ident, $node:ty) => {
        fn $method(&mut self, node: $node) -> ControlFlow<()> {
            self.visitor.$method(node).map_break(|error| self.outcome = Err(error))
        }
    };
}

impl Visitor for Adaptor<'_, dyn Visitor<Break = Error> + '_> {
    type Break = ();

    forward!(pre_visit_query, &Query);
    forward!(post_visit_query, &Query);
    forward!(pre_visit_select, &Select);
    forward!(post_visit_select, &Select);
    forward!(pre_visit_table_factor, &TableFactor);
    forward!(post_visit_table_factor, &TableFactor);
    forward!(pre_visit_expr, &Expr);
    forward!(post_visit_expr, &Expr);
}

impl VisitorMut for Adaptor<'_, dyn VisitorMut<Break = Error> + '_> {
    type Break = ();

    forward!(pre_visit_query, &mut Query);
    forward!(post_visit_query, &mut Query);
    forward!(pre_visit_select, &mut Select);
    forward!(post_visit_select, &mut Select);
    forward!(pre_visit_table_factor, &mut TableFactor);
    forward!(post_visit_table_factor, &mut TableFactor);
    forward!(pre_visit_expr, &mut Expr);
    forward!(post_visit_expr, &mut Expr);
}
