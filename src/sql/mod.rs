//! Flink's dialect of SQL: from text to statements, and from queries to logical plans.
//!
//! sqlparser supplies the tokens and parses queries and expressions. Statements are parsed here,
//! because Flink's DDL is like no other. Nothing in this module knows which tables exist: a
//! [`Query`] lists the tables that it names, and is planned once the catalog has found them.

mod brackets;
mod constant;
mod dialect;
pub(crate) mod expr;
mod inserts;
mod keys;
mod lookup;
mod names;
mod over;
mod parse;
mod plan;
mod query;
mod statement;
mod subquery;
mod ttl;
mod unnest;

pub(crate) use constant::read_constant;
pub(crate) use expr::{Body, Functions, UserFunction, intervals_as_text};
pub(crate) use inserts::{JOB_NAME, ScriptInsert};
pub(crate) use names::result_names;
pub(crate) use parse::{
    Parsed, Text, Unparsed, parse_one, parse_script, parse_stored_expression, parse_table_name,
};
pub(crate) use plan::{new_context, plan_expression, plan_query, rename_columns, zone_of};
pub(crate) use query::{Query, Relation, TableUse};
pub(crate) use statement::{
    Alter, Call, Change, ColumnDefinition, ColumnKind, Command, CreateTable, CreateView,
    DatabaseName, DropObject, Expression, Insert, Lifetime, Like, Listing, Merge, Metadata, Name,
    NamePattern, ObjectKind, Statement, TableName, TablePart, Watermark, Work,
};
