//! What the reader asks of a server, whichever kind it is.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use super::position::{Catalog, LogPosition, Position, Transaction, View};
use super::settings::CdcSettings;
use super::table::Table;
use crate::connector::jdbc::cell::Row;
use crate::connector::jdbc::client::Attempt;
use crate::error::{Error, Result};
use crate::types::zone::Zone;

/// What one query reads of a table.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) settings: Arc<CdcSettings>,
    /// The declared names of the stored columns that it reads.
    pub(super) columns: Vec<String>,
    /// The zone in which MySQL's TIMESTAMP is shown.
    pub(super) zone: Zone,
    /// Whether the job takes checkpoints.
    pub(super) is_saved: bool,
    pub(super) batch_rows: usize,
}

/// A step through the log.
#[derive(Debug)]
pub(super) struct LogEvent {
    /// `None` if it only passes what does not concern the tables' rows.
    pub(super) change: Option<RowChange>,
    /// These hold after the step.
    pub(super) position: LogPosition,
    pub(super) catalog: Arc<Catalog>,
}

/// An insert has no row `before`, and a delete none `after`.
#[derive(Debug)]
pub(super) struct RowChange {
    pub(super) table: Arc<Table>,
    pub(super) before: Option<Row>,
    pub(super) after: Option<Row>,
    pub(super) transaction: Transaction,
    pub(super) time_ms: i64,
}

/// The events of a log, a few at a time. It never ends.
pub(super) type Log = BoxStream<'static, Attempt<Vec<LogEvent>>>;

/// Every method connects if it must.
#[async_trait]
pub(super) trait Server: Send {
    /// Checks the server and the tables, and finds where in the log a new job starts. Every view
    /// that is opened later sees all the transactions before that place.
    async fn begin(&mut self) -> Attempt<(u64, Catalog)>;

    /// Checks that the log can still be read from `position`. If it cannot, and the table's options
    /// accept that loss, it moves `position`.
    async fn attach(&mut self, position: &mut Position) -> Attempt<()>;

    /// The table as it is now, unless it is gone.
    async fn describe(&mut self, table: &Table) -> Attempt<Option<Table>>;

    /// Begins a read-only transaction for `tables`. An earlier view has seen all that is before
    /// `seen` in the log.
    async fn open_view(&mut self, tables: &[Arc<Table>], seen: u64) -> Attempt<View>;

    async fn close_view(&mut self) -> Attempt<()>;

    /// Runs a query. If it selects the columns of a `table`, it gives rows of that table.
    async fn query<'a>(
        &'a mut self,
        sql: &str,
        table: Option<&'a Table>,
    ) -> Attempt<BoxStream<'a, Attempt<Row>>>;

    /// A place in the log that is after all the transactions that have committed.
    async fn log_end(&mut self) -> Attempt<u64>;

    /// The log after `position`.
    async fn follow(&mut self, position: &Position) -> Attempt<Log>;

    /// Drops the connections, after one of them has failed.
    fn disconnect(&mut self);
}

impl Request {
    /// Stops the job at something that makes its rows differ from the table's, unless the table's
    /// options accept that. `way_on` completes "to …".
    pub(super) fn meet(&self, loss: impl std::fmt::Display, way_on: &str) -> Result<()> {
        self.settings.on_loss.meet(loss, way_on)
    }

    /// Meets a change to a column in use.
    pub(super) fn meet_column_change(&self, change: &str) -> Result<()> {
        let way_on = "read the column as it is now, and leave the earlier rows as they were read";
        self.meet(change, way_on)
    }

    /// Meets rows in the log that lack a column in use, because it was added after them.
    pub(super) fn meet_missing_column(&self, name: &str, path: &str) -> Result<()> {
        let loss = format!("the log has rows of `{path}` that lack the column `{name}`");
        self.meet(loss, "read it as NULL in those rows")
    }

    pub(super) fn meet_truncate(&self, path: &str) -> Result<()> {
        if self.settings.skipped.truncates {
            return Ok(());
        }
        let loss =
            format!("`{path}` was truncated, and the log does not have the rows that are gone");
        self.meet(loss, "keep those rows")
    }
}

/// Fails unless the server has the [`Catalog::server_id`] that it had `before`.
pub(super) fn check_same_server(before: &str, now: &str) -> Result<()> {
    if before == now {
        return Ok(());
    }
    Err(Error::data(format!("the job has its position in the log of {before}, but this is {now}"))
        .with_help("point the table at the server that the job was reading")
        .with_start_over())
}

pub(super) fn no_table() -> Error {
    Error::script("no table that the user may see has such a name")
        .with_help("the names are regular expressions, each of which must match a whole name")
}

pub(super) fn column_is_gone(name: &str, path: &str) -> Error {
    Error::data(format!("the column `{name}` of `{path}` was dropped or renamed"))
        .with_help("take it out of the query, and run the job again")
        .with_start_over()
}
