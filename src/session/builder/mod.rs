//! Queries without SQL, in the manner of Flink's Table API.
//!
//! A builder writes SQL, in which every name and value is quoted, so there is one planner and one
//! set of rules. A mistake in building shows when the query is planned.

mod expr;
pub(super) mod text;
mod window;

pub use self::expr::{Expr, Literal, call, col, count_rows, lit};
use self::text::{Sql, quoted};
pub use self::window::{Over, Window};
use super::{Outcome, Script, Session};
use crate::error::{Error, Result};
use crate::job::{Insert, Rows};
use crate::sql;

/// A table, and what is done to its rows.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    table: Sql,
    /// Each reads the one before it.
    steps: Vec<Sql>,
}

/// A query whose rows are grouped by a [`Window`] and its keys.
#[derive(Debug, Clone)]
#[must_use]
pub struct Windowed(Query, Window);

impl Query {
    /// All the rows of a table or a view. `name` is as in SQL, such as `ads.orders`.
    pub fn table(name: &str) -> Self {
        Self { table: table_name(name), steps: Vec::new() }
    }

    /// Keeps the rows for which `condition` is true.
    pub fn filter(self, condition: Expr) -> Self {
        self.step(|input| Ok(format!("SELECT * FROM {input} WHERE {}", condition.sql?)))
    }

    /// Computes these columns for each row. They may be [`Expr::over`] a frame.
    pub fn select(self, columns: impl IntoIterator<Item = Expr>) -> Self {
        self.step(|input| Ok(format!("SELECT {} FROM {input}", Expr::columns(columns)?)))
    }

    /// Groups the rows by `window`, for [`Windowed::select`].
    pub fn window(self, window: Window) -> Windowed {
        Windowed(self, window)
    }

    /// The SQL that it stands for.
    ///
    /// # Errors
    /// If it lacks a part, such as the column of a window, or a duration is finer than a millisecond.
    pub fn to_sql(&self) -> Result<String> {
        let steps = self.steps.iter().enumerate();
        let steps = steps.map(|(at, sql)| Ok(format!("`step {}` AS ({})", at + 1, sql.clone()?)));
        let (steps, last) = (steps.collect::<Result<Vec<_>>>()?.join(", "), self.last()?);
        let with = if steps.is_empty() { String::new() } else { format!("WITH {steps} ") };
        Ok(format!("{with}SELECT * FROM {last}"))
    }

    fn last(&self) -> Sql {
        match self.steps.len() {
            0 => self.table.clone(),
            count => Ok(format!("`step {count}`")),
        }
    }

    fn step(mut self, sql: impl FnOnce(String) -> Sql) -> Self {
        self.steps.push(self.last().and_then(sql));
        self
    }
}

impl Windowed {
    /// A row for each window and key, from aggregates, keys, and the columns `window_start`,
    /// `window_end` and `window_time`. A further window can be [`Window::on`] the last.
    pub fn select(self, columns: impl IntoIterator<Item = Expr>) -> Query {
        let Self(query, window) = self;
        query.step(|input| {
            Ok(format!("SELECT {} {}", Expr::columns(columns)?, window.grouping(&input)?))
        })
    }
}

impl Session {
    /// Plans a query.
    ///
    /// # Errors
    /// As [`execute`](Self::execute).
    pub async fn query(&mut self, query: &Query) -> Result<Rows> {
        self.sql(&query.to_sql()?).await
    }

    /// Plans the INSERT of a query's rows into a table, whose `name` is as in SQL.
    ///
    /// # Errors
    /// As [`execute`](Self::execute).
    pub async fn insert_into(&mut self, name: &str, query: &Query) -> Result<Insert> {
        let text = format!("INSERT INTO {} {}", table_name(name)?, query.to_sql()?);
        let statements = self.parse(&Script::new("query", &text))?;
        match self.execute(&statements[0]).await? {
            Outcome::Insert(insert) => Ok(*insert),
            _ => Err(Error::internal("an INSERT was planned as something else")),
        }
    }
}

fn table_name(name: &str) -> Sql {
    let name =
        sql::parse_table_name(name).map_err(|it| it.context(format!("the table {name:?}")))?;
    Ok(Vec::from_iter(name.parts().map(|part| quoted(&part.text))).join("."))
}
