//! A parsed query: checked against what Windrow runs, and rewritten for DataFusion's planner.

mod brackets;
mod check;
mod fetch;
mod find_tables;
mod lookup;
mod table_use;
mod ttl;

use super::syntax::visit::visit_mut;
use std::sync::Arc;
use windrow_udtf::GroupWindowRewriter;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

pub(super) use self::check::{check_expression, is_source_watermark};
use self::find_tables::find_tables;
pub(super) use self::table_use::{Mention, mention};
pub(crate) use self::table_use::{Relation, TableUse};
use super::expr::{self, Functions};
use super::syntax::Hints;
use super::{names, over, subquery};
use crate::error::Result;

#[derive(Debug, Clone)]
pub(crate) struct Query {
    pub(super) ast: Box<ast::Query>,
    /// The query as the script spells it.
    pub(super) text: Arc<str>,
    /// Every mention of a table or view, in the order of the text.
    pub(crate) tables: Vec<TableUse>,
}

impl Query {
    /// Checks and rewrites `ast`, which was parsed from `tokens`. It takes the `hints` that it uses.
    pub(super) fn new(
        mut ast: Box<ast::Query>,
        text: &str,
        hints: &mut Hints,
        tokens: &[TokenWithSpan],
        functions: &Functions,
    ) -> Result<Self> {
        let tables = find_tables(&ast, hints, tokens)?;
        fetch::to_limits(&mut ast)?;
        lookup::mark_joins(&mut ast)?;
        brackets::bracket(&mut ast)?;
        names::name_columns(&mut ast)?;
        subquery::several::select_rows(&mut ast)?;
        over::extend_windows(&mut ast)?;
        ttl::apply_hints(&mut ast, hints)?;
        visit_mut(&mut *ast, &mut GroupWindowRewriter::default())?;
        expr::rewrite(&mut *ast, functions)?;
        Ok(Self { ast, text: text.into(), tables })
    }
}
