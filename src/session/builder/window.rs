//! Windows that group rows, and frames that give each row a result.

use std::time::Duration;

use super::text::{Sql, interval, quoted};
use crate::error::Error;

/// A TUMBLE, HOP, CUMULATE or SESSION, with the keys that it groups by.
#[derive(Debug, Clone)]
#[must_use]
pub struct Window {
    function: &'static str,
    /// In the order of the function's arguments.
    lengths: Vec<Duration>,
    offset: Option<Duration>,
    time: Option<String>,
    keys: Vec<String>,
}

impl Window {
    /// Windows of one `size`, end to end.
    pub fn tumble(size: Duration) -> Self {
        Self::new("TUMBLE", &[size])
    }

    /// Windows of one `size`, of which one begins `every` so often: SQL's HOP.
    pub fn slide(size: Duration, every: Duration) -> Self {
        Self::new("HOP", &[every, size])
    }

    /// Windows that grow by a `step` from one start, until they have the `size`.
    pub fn cumulate(size: Duration, step: Duration) -> Self {
        Self::new("CUMULATE", &[step, size])
    }

    /// Runs of a key's rows that no pause longer than `gap` divides.
    pub fn session(gap: Duration) -> Self {
        Self::new("SESSION", &[gap])
    }

    fn new(function: &'static str, lengths: &[Duration]) -> Self {
        Self { function, lengths: lengths.to_vec(), offset: None, time: None, keys: Vec::new() }
    }

    /// The column of the rows' times. Every window needs one.
    pub fn on(self, column: &str) -> Self {
        Self { time: Some(quoted(column)), ..self }
    }

    /// Gives each value of these columns windows of its own.
    pub fn partition_by<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self { keys: columns.into_iter().map(quoted).collect(), ..self }
    }

    /// Moves all the windows later by so much. A session has no offset.
    pub fn offset(self, offset: Duration) -> Self {
        Self { offset: Some(offset), ..self }
    }

    /// The FROM and GROUP BY of an aggregate over `input`.
    pub(super) fn grouping(&self, input: &str) -> Sql {
        let Self { function, keys, .. } = self;
        let no_time = || Error::script("a window needs a time column").with_help("add .on(column)");
        let time = self.time.as_ref().ok_or_else(no_time)?;
        let lengths = self.lengths.iter().chain(&self.offset).map(|length| interval(*length));
        let lengths = lengths.collect::<Result<Vec<_>, _>>()?.join(", ");
        let partition =
            if *function == "SESSION" { partition_by(keys, ["(", ")"]) } else { String::new() };
        let keys: String = keys.iter().map(|key| format!(", {key}")).collect();
        Ok(format!(
            "FROM TABLE({function}(TABLE {input} {partition}, DESCRIPTOR({time}), {lengths})) \
             GROUP BY window_start, window_end, window_time{keys}"
        ))
    }
}

/// The frame of [`Expr::over`](super::Expr::over). It ends with the current row, and unless it is
/// told otherwise begins with the first.
#[derive(Debug, Clone)]
#[must_use]
pub struct Over {
    time: String,
    keys: Vec<String>,
    start: Sql,
}

impl Over {
    /// Takes the rows in the order of a time column.
    pub fn order_by(column: &str) -> Self {
        Self { time: quoted(column), keys: Vec::new(), start: Ok("RANGE UNBOUNDED".to_owned()) }
    }

    /// Takes only the rows that agree with the current one in these columns.
    pub fn partition_by<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self { keys: columns.into_iter().map(quoted).collect(), ..self }
    }

    /// Begins so long before the current row's time.
    pub fn preceding(self, range: Duration) -> Self {
        Self { start: interval(range).map(|range| format!("RANGE {range}")), ..self }
    }

    /// Begins so many rows before the current one.
    pub fn preceding_rows(self, rows: u64) -> Self {
        Self { start: Ok(format!("ROWS {rows}")), ..self }
    }

    pub(super) fn to_sql(&self) -> Sql {
        let partition = partition_by(&self.keys, ["", " "]);
        Ok(format!("{partition}ORDER BY {} {} PRECEDING", self.time, self.start.clone()?))
    }
}

fn partition_by(keys: &[String], [before, after]: [&str; 2]) -> String {
    if keys.is_empty() {
        String::new()
    } else {
        format!("PARTITION BY {before}{}{after}", keys.join(", "))
    }
}
