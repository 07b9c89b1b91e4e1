//! Reading the rows that the tables have, a chunk at a time.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::{Instant, timeout_at};
use windrow_udtf::Change;

use super::keyset;
use super::output::{ChangedRow, Output};
use super::position::{Cursor, Position, Span};
use super::server::{Request, Server};
use super::table::Table;
use crate::connector::jdbc::client::Attempt;
use crate::connector::jdbc::position::Position as RowPosition;
use crate::error::Error;

/// A view keeps the server from purging old rows, and makes an ALTER wait. So it ends after this
/// long, or this many chunks. Only a snapshot that no log follows is read through a single view.
const VIEW_TIME: Duration = Duration::from_secs(5);
const VIEW_CHUNKS: usize = 64;

pub(super) struct Snapshot<'a> {
    pub(super) request: &'a Request,
    pub(super) server: &'a mut dyn Server,
    pub(super) output: &'a mut Output,
}

impl Snapshot<'_> {
    /// Reads what is left of it.
    pub(super) async fn read(&mut self) -> Attempt<()> {
        let is_renewed = self.request.settings.startup.has_log();
        while self.output.position().cursor.is_some() {
            self.output.has_room().await;
            self.open_view().await?;
            let (deadline, mut chunks, mut checked) = (Instant::now() + VIEW_TIME, 0, None);
            while let Some(cursor) = self.output.position().cursor.clone() {
                let table = Arc::clone(&self.output.position().catalog.tables[cursor.table]);
                if checked.replace(cursor.table) != Some(cursor.table) {
                    self.check_unchanged(&table).await?;
                }
                self.read_chunk(&table, cursor).await?;
                chunks += 1;
                if is_renewed
                    && (chunks == VIEW_CHUNKS
                        || Instant::now() >= deadline
                        || timeout_at(deadline, self.output.has_room()).await.is_err())
                {
                    break;
                }
                self.output.flush().await;
            }
            self.server.close_view().await?;
            self.output.flush().await;
        }
        Ok(())
    }

    async fn open_view(&mut self) -> Attempt<()> {
        let mut position = self.output.position().clone();
        let Some(mut start) = position.cursor.clone() else { return Ok(()) };
        let seen = position.spans.last().map_or(position.log.at, |span| span.view.until);
        let view = self.server.open_view(&position.catalog.tables[start.table..], seen).await?;
        // The first rows of a table with no key are read again, and must be the same in this view.
        if matches!(start.row, RowPosition::Checksum(_)) {
            start = Cursor::at_start_of(start.table);
        }
        Arc::make_mut(&mut position.spans).push(Span { start, view });
        self.output.restate(position);
        Ok(())
    }

    /// Rows from before and after such a change could not be told apart.
    async fn check_unchanged(&mut self, table: &Table) -> Attempt<()> {
        let change = match self.server.describe(table).await? {
            Some(now) => table.change_in(&now),
            None => Some(format!("`{}` was dropped or renamed", table.path())),
        };
        match change {
            Some(change) => {
                Err(Error::data(format!("{change} during the snapshot")).with_start_over().into())
            }
            None => Ok(()),
        }
    }

    async fn read_chunk(&mut self, table: &Arc<Table>, mut cursor: Cursor) -> Attempt<()> {
        let settings = &self.request.settings;
        let after =
            if let RowPosition::AfterKey(key) = &cursor.row { Some(key.as_slice()) } else { None };
        let sql = keyset::chunk(settings.address.flavor, table, after, settings.chunk_rows);
        let mut rows = self.server.query(&sql, Some(table)).await?;
        if let RowPosition::Checksum(_) = cursor.row {
            let mut again = RowPosition::Start;
            for _ in 0..cursor.rows {
                let Some(row) = rows.try_next().await? else { break };
                again = again.with_row(&row);
            }
            if again != cursor.row {
                return Err(has_changed(table).into());
            }
        }
        let mut count = 0;
        while let Some(mut values) = rows.try_next().await? {
            if self.output.is_full() {
                self.output.flush().await;
            }
            count += 1;
            if table.key.is_empty() {
                (cursor.row, cursor.rows) = (cursor.row.with_row(&values), cursor.rows + 1);
            }
            let row = match table.key.is_empty() {
                true => cursor.row.clone(),
                false => RowPosition::AfterKey(values.split_off(table.columns.len())),
            };
            let position = moved(self.output.position(), Some(Cursor { row, ..cursor }));
            let row =
                ChangedRow { table: Arc::clone(table), change: Change::Insert, values, time_ms: 0 };
            self.output.push([row], position);
        }
        if count < settings.chunk_rows || table.key.is_empty() {
            let (position, next) = (self.output.position(), cursor.table + 1);
            let next = (next < position.catalog.tables.len()).then(|| Cursor::at_start_of(next));
            self.output.pass(moved(position, next));
        }
        Ok(())
    }
}

fn moved(Position { log, catalog, spans, .. }: &Position, cursor: Option<Cursor>) -> Position {
    Position { log: *log, catalog: Arc::clone(catalog), spans: Arc::clone(spans), cursor }
}

fn has_changed(table: &Table) -> Error {
    Error::data(format!(
        "the snapshot of `{}` was interrupted, and the rows that it had read have changed since",
        table.path()
    ))
    .with_help("a snapshot can go on through a changing table if that has a primary key")
    .with_start_over()
}
