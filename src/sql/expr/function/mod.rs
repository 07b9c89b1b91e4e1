//! The registry of functions. A new one is a line in its topic's table.
//!
//! Names in capitals are those that scripts call. The others are what [`super::rewrite`] makes of
//! operators and other syntax.

mod aggregate;
mod binary;
mod calendar;
mod collection;
mod conditional;
mod encoding;
mod format;
mod json;
mod math;
mod missing;
mod prepared;
mod regexp;
mod string;
mod table;
mod temporal;
mod url;
mod user;

pub(super) use self::aggregate::{pass_fractions, split_aggregate};
use self::table::{Binder, FunctionTable};
pub(crate) use self::user::{Body, Functions, UserFunction};
use super::{arithmetic, cast, compare, literal};
use crate::error::{Error, Result};
use crate::options::nearest;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Scalar,
    /// Works with GROUP BY and with OVER.
    Aggregate,
    /// Works only with OVER.
    Over,
}

const TABLES: &[(Kind, FunctionTable)] = &[
    (Kind::Scalar, OPERATORS),
    (Kind::Scalar, binary::FUNCTIONS),
    (Kind::Scalar, calendar::FUNCTIONS),
    (Kind::Scalar, collection::FUNCTIONS),
    (Kind::Scalar, collection::array::FUNCTIONS),
    (Kind::Scalar, collection::map::FUNCTIONS),
    (Kind::Scalar, collection::set::FUNCTIONS),
    (Kind::Scalar, conditional::FUNCTIONS),
    (Kind::Scalar, encoding::FUNCTIONS),
    (Kind::Scalar, format::FUNCTIONS),
    (Kind::Scalar, json::FUNCTIONS),
    (Kind::Scalar, math::FUNCTIONS),
    (Kind::Scalar, regexp::FUNCTIONS),
    (Kind::Scalar, string::FUNCTIONS),
    (Kind::Scalar, temporal::FUNCTIONS),
    (Kind::Scalar, url::FUNCTIONS),
    (Kind::Aggregate, aggregate::AGGREGATES),
    (Kind::Over, aggregate::OVER_FUNCTIONS),
];

const OPERATORS: FunctionTable = &[
    ("number", literal::number),
    ("date_literal", literal::temporal),
    ("time_literal", literal::temporal),
    ("timestamp_literal", literal::temporal),
    ("add", arithmetic::add),
    ("subtract", arithmetic::subtract),
    ("multiply", arithmetic::multiply),
    ("divide", arithmetic::divide),
    ("MOD", arithmetic::modulo),
    ("negate", arithmetic::negate),
    ("affirm", arithmetic::affirm),
    ("=", collection::equals),
    ("<>", collection::equals),
    ("<", compare::binary),
    ("<=", compare::binary),
    (">", compare::binary),
    (">=", compare::binary),
    ("distinct", compare::binary),
    ("not_distinct", compare::binary),
    ("between", compare::between),
    ("OVERLAPS", compare::overlaps),
    ("in", compare::in_list),
    ("like", compare::like),
    ("condition", compare::condition),
    ("column", |mut call| Ok(call.args.remove(0))),
    ("cast", cast::explicit),
    ("try_cast", cast::explicit),
    ("TYPEOF", cast::type_of),
];

fn entries() -> impl Iterator<Item = (&'static str, Kind, Binder)> {
    TABLES
        .iter()
        .flat_map(|&(kind, table)| table.iter().map(move |&(name, bind)| (name, kind, bind)))
}

pub(super) fn find(name: &str) -> Option<(Kind, Binder)> {
    entries().find(|entry| entry.0 == name).map(|(_, kind, binder)| (kind, binder))
}

/// The names that scripts can call.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    entries().map(|entry| entry.0).filter(|name| name.starts_with(char::is_uppercase))
}

/// What a script means by a name in capitals, or why it cannot call it.
fn kind_of(name: &str) -> Result<Kind> {
    if let Some((kind, _)) = find(name) {
        return Ok(kind);
    }
    Err(missing::explain(name).unwrap_or_else(|| {
        let error = Error::script(format!("there is no function {name}"));
        match missing::equivalent(name).or_else(|| nearest(name, names())) {
            Some(known) => error.with_help(format!("did you mean {known}?")),
            None => error,
        }
    }))
}
