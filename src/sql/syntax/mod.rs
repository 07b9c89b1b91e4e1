//! The lowest layer of Flink's dialect: tokens, names, types, hints, and sqlparser's syntax trees.
//!
//! Nothing here knows what an expression means, or which statements there are.

mod cursor;
mod data_type;
mod depth;
mod dialect;
pub(super) mod forms;
mod fragment;
mod hint;
mod name;
mod terms;
mod text;
pub(super) mod visit;

pub(super) use self::cursor::{Cursor, FIRST_WORDS};
pub(super) use self::data_type::{parse_type, parse_type_text};
pub(super) use self::depth::check_depth;
pub(super) use self::dialect::FlinkDialect;
pub(super) use self::fragment::parse_fragment;
pub(crate) use self::fragment::parse_table_name;
pub(super) use self::hint::Hints;
pub(crate) use self::name::{DatabaseName, Name, TableName};
pub(super) use self::terms::check_terms;
pub(crate) use self::text::Text;
