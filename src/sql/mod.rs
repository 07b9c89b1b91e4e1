//! Flink's dialect of SQL: from text to statements, and from queries to logical plans.
//!
//! sqlparser supplies the tokens and parses queries and expressions. Statements are parsed here,
//! because Flink's DDL is like no other. Nothing in this module knows which tables exist: a
//! [`Query`] lists the tables that it names, and is planned once the catalog has found them.
//!
//! Imports run one way:
//!
//! ```text
//! parse ──▶ statement ──▶ expression ──▶ query ──▶ expr ──▶ syntax
//!               plan ───────┘
//! ```

mod constant;
mod context;
pub(crate) mod expr;
mod expression;
mod inserts;
mod keys;
mod names;
mod over;
mod parse;
mod plan;
mod query;
mod statement;
mod subquery;
mod syntax;
mod unnest;

pub(crate) use constant::read_constant;
pub(crate) use context::{new_context, zone_of};
pub(crate) use expr::{Body, Functions, UserFunction, intervals_as_text};
pub(crate) use expression::{Expression, parse_stored_expression};
pub(crate) use inserts::JOB_NAME;
pub(crate) use names::result_names;
#[cfg(feature = "ballista")]
pub(crate) use parse::parse_one;
pub(crate) use parse::{Parsed, Unparsed, parse_script};
pub(crate) use plan::{plan_expression, plan_query, rename_columns};
pub(crate) use query::{Query, Relation, TableUse};
pub(crate) use statement::{
    Alter, Call, Change, ColumnDefinition, ColumnKind, Command, CreateTable, CreateView,
    DropObject, Insert, Lifetime, Like, Listing, Merge, Metadata, NamePattern, ObjectKind,
    OnConflict, ScriptInsert, Statement, TablePart, Watermark, Work,
};
pub(crate) use syntax::{DatabaseName, Name, TableName, Text, parse_table_name};
