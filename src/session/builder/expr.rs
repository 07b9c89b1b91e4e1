//! Expressions, with the meaning that they have in SQL.

use std::ops;

use rust_decimal::Decimal;

use super::text::{Sql, quoted};
use super::window::Over;

/// A value for each row or group. `+`, `-`, `*`, `/` and `!` combine them.
#[derive(Debug, Clone)]
#[must_use]
pub struct Expr {
    pub(super) sql: Sql,
    alias: Option<String>,
}

/// A value for [`lit`]: a string, a boolean, an integer, a double or a decimal.
#[derive(Debug, Clone)]
pub struct Literal(String);

/// The column of this name.
pub fn col(name: &str) -> Expr {
    Expr::new(Ok(quoted(name)))
}

/// A constant.
pub fn lit(value: impl Into<Literal>) -> Expr {
    Expr::new(Ok(value.into().0))
}

/// A function that is built in or registered, scalar or aggregate.
pub fn call(function: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let arguments: Result<Vec<_>, _> = arguments.into_iter().map(|it| it.sql).collect();
    // Some names have a syntax of their own, which quotes would hide.
    let is_word = function.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let function = if is_word { function.to_owned() } else { quoted(function) };
    Expr::new(arguments.map(|it| format!("{function}({})", it.join(", "))))
}

/// `COUNT(*)`
pub fn count_rows() -> Expr {
    Expr::new(Ok("COUNT(*)".to_owned()))
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident($($other:ident)?) = $sql:literal;)*) => {$(
        $(#[$doc])*
        pub fn $name(self $(, $other: Self)?) -> Self {
            Self::new((|| Ok(format!($sql, self.sql? $(, $other.sql?)?)))())
        }
    )*};
}

impl Expr {
    fn new(sql: Sql) -> Self {
        Self { sql, alias: None }
    }

    /// The name of its column in a `select`.
    pub fn alias(self, name: &str) -> Self {
        Self { alias: Some(quoted(name)), ..self }
    }

    /// Computes this aggregate for each row, over its frame.
    pub fn over(self, frame: &Over) -> Self {
        Self {
            sql: self.sql.and_then(|sql| Ok(format!("{sql} OVER ({})", frame.to_sql()?))),
            ..self
        }
    }

    methods! {
        /// `SUM`
        sum() = "SUM({})";
        /// `AVG`
        avg() = "AVG({})";
        /// `MIN`
        min() = "MIN({})";
        /// `MAX`
        max() = "MAX({})";
        /// `COUNT`, which leaves out NULLs.
        count() = "COUNT({})";
        /// `COUNT(DISTINCT …)`
        count_distinct() = "COUNT(DISTINCT {})";
        /// `IS NULL`
        is_null() = "({} IS NULL)";
        /// `=`
        eq(other) = "({} = {})";
        /// `<>`
        ne(other) = "({} <> {})";
        /// `<`
        lt(other) = "({} < {})";
        /// `<=`
        le(other) = "({} <= {})";
        /// `>`
        gt(other) = "({} > {})";
        /// `>=`
        ge(other) = "({} >= {})";
        /// `AND`
        and(other) = "({} AND {})";
        /// `OR`
        or(other) = "({} OR {})";
    }

    /// The list of a SELECT.
    pub(super) fn columns(columns: impl IntoIterator<Item = Self>) -> Sql {
        let column = |Self { sql, alias }| match alias {
            Some(alias) => Ok(format!("{} AS {alias}", sql?)),
            None => sql,
        };
        Ok(columns.into_iter().map(column).collect::<Result<Vec<_>, _>>()?.join(", "))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $sign:literal),*) => {$(
        impl ops::$trait for Expr {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::new(self.sql.and_then(|left| Ok(format!("({left} {} {})", $sign, other.sql?))))
            }
        }
    )*};
}

operators!(Add add "+", Sub sub "-", Mul mul "*", Div div "/");

impl ops::Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(self.sql.map(|sql| format!("(NOT {sql})")))
    }
}

macro_rules! literals {
    ($($of:ty: |$value:ident| $sql:expr;)*) => {$(
        impl From<$of> for Literal {
            fn from($value: $of) -> Self {
                Self($sql)
            }
        }
    )*};
}

literals! {
    &str: |text| format!("'{}'", text.replace('\'', "''"));
    bool: |truth| truth.to_string();
    i32: |number| number.to_string();
    i64: |number| format!("CAST({number} AS BIGINT)");
    f64: |number| format!("CAST('{}' AS DOUBLE)", format!("{number:e}").replace("inf", "Infinity"));
    Decimal: |number| number.to_string();
}
