//! Jobs of several SELECTs, each reading the one before, for both the model and the engine.

use std::fmt::{self, Formatter};

use super::sql::{self, Query};
use crate::model::{Answer, Expr, Grouping, Over, Sessions, Stream, Table};

/// The names that [`sql::select_list`] gives to keys and to aggregates.
pub const KEYS: [&str; 4] = ["k0", "k1", "k2", "k3"];
pub const AGGREGATES: [&str; 6] = ["a0", "a1", "a2", "a3", "a4", "a5"];

/// `stages`, then `select`, and then maybe a GROUP BY over that.
#[derive(Clone)]
pub struct Job {
    pub stages: Vec<Stage>,
    pub select: Select,
    pub regrouping: Option<Regrouping>,
}

/// A SELECT that keeps every column of its input, the event time included.
#[derive(Debug, Clone)]
pub enum Stage {
    Filter(Expr),
    Over(Over),
}

#[derive(Debug, Clone)]
pub enum Select {
    Columns(Vec<&'static str>),
    Windows {
        query: Query,
        lateness_ms: i64,
    },
    /// With no aggregates there is no GROUP BY, and the keys are simply selected.
    Sessions {
        from: Sessions,
        grouping: Grouping,
    },
    /// `GROUP BY SESSION(ts, gap), keys`
    GroupedSessions {
        gap_ms: i64,
        grouping: Grouping,
    },
    Groups(Grouping),
}

/// A WHERE and a GROUP BY over keys and aggregates that change.
#[derive(Debug, Clone)]
pub struct Regrouping {
    pub filter: Option<Expr>,
    pub grouping: Grouping,
}

impl Job {
    pub fn new(stages: Vec<Stage>, select: Select) -> Self {
        Self { stages, select, regrouping: None }
    }

    /// The final rows.
    pub fn model(&self, table: &Table) -> Answer {
        let input = self.staged(table);
        let answer = match &self.select {
            Select::Columns(columns) => input.select(columns),
            Select::Windows { query, lateness_ms: 0 } => query.model(&input),
            Select::Windows { query, lateness_ms } => {
                let results = query.from.results(&input, &query.grouping, *lateness_ms);
                results.latest(self.select.key_columns().len())
            }
            Select::Sessions { from, grouping } if grouping.aggregates.is_empty() => {
                from.select(&input, &grouping.keys)
            }
            Select::Sessions { from, grouping } => from.aggregate(&input, grouping),
            Select::GroupedSessions { gap_ms, grouping } => {
                let from = Sessions { keys: grouping.keys.clone(), gap_ms: *gap_ms, filter: None };
                from.aggregate(&input, grouping)
            }
            Select::Groups(grouping) => grouping.aggregate(&input),
        };
        let Some(Regrouping { filter, grouping }) = &self.regrouping else { return answer };
        let columns = [self.select.key_columns(), AGGREGATES.to_vec()].concat();
        grouping.aggregate(&answer.into_stream(&columns).filter(filter.as_ref()))
    }

    /// Every result that `select` gives on the way to its final rows, if it gives any others.
    pub fn passing_results(&self, table: &Table) -> Option<Answer> {
        match &self.select {
            Select::Windows { query, lateness_ms: lateness_ms @ 1.. } => {
                Some(query.from.results(&self.staged(table), &query.grouping, *lateness_ms))
            }
            Select::Groups(grouping) => Some(grouping.results(&self.staged(table))),
            _ => None,
        }
    }

    /// Whether `select` gets rows as their frames are complete. The model has them by time.
    pub fn groups_rows_as_completed(&self) -> bool {
        let looks_ahead = |stage: &Stage| matches!(stage, Stage::Over(over) if over.looks_ahead());
        matches!(self.select, Select::Groups(_)) && self.stages.iter().any(looks_ahead)
    }

    /// A changelog's late rows are counted before any WHERE that reads the window.
    pub fn counts_late_rows_before_its_filter(&self) -> bool {
        matches!(&self.select, Select::Windows { query, lateness_ms: 1.. }
            if query.from.filter.as_ref().is_some_and(Expr::reads_window))
    }

    pub fn filters_after_over(&self) -> bool {
        let is_filtered = match &self.select {
            Select::Windows { query, .. } => query.from.filter.is_some(),
            Select::Sessions { from, .. } => from.filter.is_some(),
            _ => false,
        };
        let mut from_over = self.stages.iter().skip_while(|stage| !matches!(stage, Stage::Over(_)));
        from_over.any(|stage| is_filtered || matches!(stage, Stage::Filter(_)))
    }

    fn staged(&self, table: &Table) -> Stream {
        self.stages.iter().fold(table.stream(), |input, stage| match stage {
            Stage::Filter(condition) => input.filter(Some(condition)),
            Stage::Over(over) => over.run(&input),
        })
    }

    pub fn sql(&self) -> String {
        let (mut earlier, mut table) = (Vec::new(), String::from("events"));
        let mut name = |select: String| {
            let name = format!("t{}", earlier.len());
            earlier.push(format!("{name} AS (\n{select})"));
            name
        };
        for stage in &self.stages {
            table = name(match stage {
                Stage::Filter(condition) => format!("SELECT * FROM {table} WHERE {condition}"),
                Stage::Over(over) => format!("SELECT *,\n{over}\nFROM {table}"),
            });
        }
        let mut last = self.select.sql(&table);
        if let Some(Regrouping { filter, grouping }) = &self.regrouping {
            let keys = grouping.keys.iter().map(Expr::to_string);
            let values = keys.chain(grouping.aggregates.iter().map(ToString::to_string));
            last = format!(
                "SELECT {} FROM {}{}{}",
                sql::list(values.zip(0..).map(|(value, number)| format!("{value} AS c{number}"))),
                name(last),
                sql::where_clause(filter.as_ref()),
                sql::group_by(&[], grouping),
            );
        }
        if !earlier.is_empty() {
            last = format!("WITH {}\n{last}", sql::list(earlier));
        }
        match self.select {
            Select::Windows { lateness_ms: lateness_ms @ 1.., .. } => format!(
                "SET 'table.exec.emit.late-fire.enabled' = 'true';\n\
                 SET 'table.exec.emit.late-fire.delay' = '0 ms';\n\
                 SET 'table.exec.emit.allow-lateness' = '{lateness_ms} ms';\n{last}"
            ),
            _ => last,
        }
    }
}

impl Select {
    /// The leading columns, which tell one group from another.
    pub fn key_columns(&self) -> Vec<&'static str> {
        match self {
            Self::Columns(_) => Vec::new(),
            Self::Groups(grouping) => KEYS[..grouping.keys.len()].to_vec(),
            Self::Windows { query: Query { grouping, .. }, .. }
            | Self::Sessions { grouping, .. }
            | Self::GroupedSessions { grouping, .. } => {
                [&sql::BOUNDS, &KEYS[..grouping.keys.len()]].concat()
            }
        }
    }

    pub fn grouping_mut(&mut self) -> Option<&mut Grouping> {
        match self {
            Self::Columns(_) => None,
            Self::Windows { query: Query { grouping, .. }, .. }
            | Self::Sessions { grouping, .. }
            | Self::GroupedSessions { grouping, .. }
            | Self::Groups(grouping) => Some(grouping),
        }
    }

    fn sql(&self, table: &str) -> String {
        match self {
            Self::Columns(columns) => format!("SELECT {} FROM {table}", sql::list(columns)),
            Self::Windows { query, .. } => query.sql(table),
            Self::Sessions { from, grouping } => {
                let partition = match sql::list(&from.keys) {
                    keys if keys.is_empty() => keys,
                    keys => format!(" PARTITION BY ({keys})"),
                };
                let gap = sql::interval(from.gap_ms);
                let function = format!("SESSION(TABLE {table}{partition}, DESCRIPTOR(ts), {gap})");
                sql::over_windows(&function, from.filter.as_ref(), grouping)
            }
            Self::GroupedSessions { gap_ms, grouping } => {
                let arguments = format!("(ts, {})", sql::interval(*gap_ms));
                let start = format!("SESSION_START{arguments} AS window_start");
                let end = format!("SESSION_END{arguments} AS window_end");
                format!(
                    "SELECT {}\nFROM {table}{}",
                    sql::select_list(&[&start, &end], grouping),
                    sql::group_by(&[&format!("SESSION{arguments}")], grouping),
                )
            }
            Self::Groups(grouping) => format!(
                "SELECT {}\nFROM {table}{}",
                sql::select_list(&[], grouping),
                sql::group_by(&[], grouping),
            ),
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}", self.sql())
    }
}
