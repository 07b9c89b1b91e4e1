//! A `jdbc` table, read once: one query, and so one consistent view of it.
//!
//! A job that resumes sees the table as it is by then. It goes on after the last key that it had
//! read. If the table has no such key, it passes over as many rows as it had read, and stops unless
//! they are the same rows.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result as DataFusionResult;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use windrow_udtf::{DecodedBatch, Piece, Scan, Source, Split, SplitEnumerator, SplitPosition};

use super::cell::Row;
use super::client::Attempt;
use super::database::{Connection, Database, Purpose};
use super::dialect::Dialect;
use super::position::{Position, Positions};
use super::settings::JdbcSettings;
use super::zone;
use crate::connector::TableSpec;
use crate::error::{Error, Result};

const READ_AHEAD_BATCHES: usize = 2;

/// Checks the table's options, and opens no connection.
pub(in crate::connector) fn source(spec: TableSpec) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(JdbcSource(Arc::new(JdbcSettings::new(spec)?))))
}

#[derive(Debug)]
pub(super) struct JdbcSource(pub(super) Arc<JdbcSettings>);

impl JdbcSource {
    fn query(&self, scan: &Scan, session: &dyn Session) -> Query {
        let zone = zone::of_session(session.config_options());
        Query { settings: Arc::clone(&self.0), scan: scan.clone(), zone }
    }
}

#[async_trait]
impl Source for JdbcSource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }

    fn is_bounded(&self) -> bool {
        true
    }

    async fn splits(
        &self,
        scan: &Scan,
        session: &dyn Session,
    ) -> DataFusionResult<Vec<Arc<dyn Split>>> {
        Ok(self.query(scan, session).partition(&[])?)
    }

    fn enumerator(
        &self,
        scan: &Scan,
        session: &dyn Session,
    ) -> DataFusionResult<Option<Arc<dyn SplitEnumerator>>> {
        Ok(Some(Arc::new(self.query(scan, session))))
    }
}

#[derive(Debug, Clone)]
struct Query {
    settings: Arc<JdbcSettings>,
    scan: Scan,
    /// The session's time zone.
    zone: String,
}

impl Query {
    /// The one partition, from its bookmark.
    fn partition(&self, positions: &[SplitPosition]) -> Result<Vec<Arc<dyn Split>>> {
        let table = &self.settings.table;
        if let Some(other) = positions.iter().find(|it| it.name != *table) {
            return Err(another_table(&other.name, table));
        }
        let positions = Positions::at(positions.first())?;
        let start_offset = positions.as_ref().map_or(0, |it| it.offset);
        let positions = positions.map(|it| Arc::new(Mutex::new(it)));
        Ok(vec![Arc::new(TableRows { query: self.clone(), start_offset, positions })])
    }
}

#[async_trait]
impl SplitEnumerator for Query {
    fn splits(
        &self,
        positions: Option<Vec<SplitPosition>>,
    ) -> BoxStream<'static, DataFusionResult<Vec<Arc<dyn Split>>>> {
        stream::iter([self.partition(&positions.unwrap_or_default())]).err_into().boxed()
    }

    fn finish(&self) {}
}

#[derive(Debug, Clone)]
struct TableRows {
    query: Query,
    start_offset: i64,
    /// `None` if the job passes over the rows that it had by their count alone.
    positions: Option<Arc<Mutex<Positions>>>,
}

impl TableRows {
    async fn send_all(self, batches: &mpsc::Sender<DecodedBatch>) -> Result<()> {
        let Query { settings, zone, .. } = &self.query;
        let retries = Some(settings.lookup_retries);
        let mut database = Database::new(Arc::clone(settings), Purpose::Read, retries, zone);
        let connection = database.take_connection().await?;
        let outcome = self.read_from(connection, batches).await;
        outcome.map_err(|setback| database.failed(setback))
    }

    async fn read_from(
        &self,
        Connection { mut client, dialect }: Connection,
        batches: &mpsc::Sender<DecodedBatch>,
    ) -> Attempt<()> {
        let (scan, mut position) = (&self.query.scan, self.start_position(&dialect)?);
        let after = if let Position::AfterKey(key) = &position { Some(key) } else { None };
        let mut rows = client.query(&dialect.scan(&scan.columns, after)).await?;
        if let Position::Checksum(_) = position {
            let mut again = Position::Start;
            for _ in 1..self.start_offset {
                let Some(row) = rows.try_next().await? else { break };
                again = again.with_row(&row);
            }
            if again != position {
                return Err(has_changed(self.start_offset - 1).into());
            }
        }
        let (mut chunks, mut offset) = (rows.try_chunks(scan.batch_rows), self.start_offset.max(1));
        while let Some(mut rows) = chunks.try_next().await.map_err(|error| error.1)? {
            self.add_positions(&mut rows, &mut position, dialect.can_scan_from_key());
            let batch = dialect.decode(rows, &scan.columns, &scan.schema).map_err(|misfit| {
                let row = offset + misfit.row.unwrap_or_default() as i64;
                misfit.into_error().context(format!("row {row}"))
            })?;
            let (end, mut decoded) = (offset + batch.num_rows() as i64, DecodedBatch::from(batch));
            decoded.offsets = self.positions.is_some().then(|| (offset..=end).collect());
            offset = end;
            if batches.send(decoded).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    /// Fails if the job's position is one in another table, or by another key.
    fn start_position(&self, dialect: &Dialect) -> Result<Position> {
        let Some(mut positions) = self.positions.as_ref().map(|it| it.lock()) else {
            return Ok(Position::Start);
        };
        let mut basis = dialect.table.path.join(".");
        if dialect.can_scan_from_key() {
            basis += &format!(" by ({})", self.query.settings.key_names().join(", "));
        }
        if positions.ahead[0] != Position::Start && positions.basis != basis {
            return Err(another_table(&positions.basis, &basis));
        }
        positions.basis = basis;
        Ok(positions.ahead[0].clone())
    }

    /// Moves `position` past each of `rows`, and keeps what it was there.
    fn add_positions(&self, rows: &mut [Row], position: &mut Position, has_keys: bool) {
        let Some(positions) = &self.positions else { return };
        let after = rows.iter_mut().map(|row| match has_keys {
            true => Position::AfterKey(row.split_off(self.query.scan.columns.len())),
            false => {
                *position = position.with_row(row);
                position.clone()
            }
        });
        let after: Vec<_> = after.collect();
        positions.lock().ahead.extend(after);
    }
}

#[async_trait]
impl Split for TableRows {
    fn name(&self) -> &str {
        &self.query.settings.table
    }

    /// Each batch is a piece, which keeps the rows that are read ahead few, and so their positions.
    fn read(&self) -> BoxStream<'static, DataFusionResult<Piece>> {
        let start = |rows: Self| {
            let (sender, receiver) = mpsc::channel(READ_AHEAD_BATCHES);
            let task = SpawnedTask::spawn(async move { rows.send_all(&sender).await });
            stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
                match receiver.recv().await {
                    Some(batch) => Ok(Some((batch, (receiver, task)))),
                    None => task.await.map_err(Error::internal)?.map(|()| None),
                }
            })
        };
        let batches = stream::iter([self.clone()]).flat_map(start);
        batches.map_ok(|batch| stream::iter([Ok(batch)]).boxed()).err_into().boxed()
    }

    fn start_offset(&self) -> i64 {
        self.start_offset
    }

    fn note(&self, offset: i64) -> String {
        self.positions.as_ref().and_then(|it| it.lock().note(offset)).unwrap_or_default()
    }

    fn release(&self, offset: i64) {
        self.positions.iter().for_each(|it| it.lock().forget_before(offset));
    }

    async fn locate(&self, row: u64) -> String {
        format!("{}, row {}", self.name(), row + u64::from(self.positions.is_none()))
    }
}

fn another_table(before: &str, now: &str) -> Error {
    Error::script(format!("the job has its position in `{before}`, but now reads `{now}`"))
        .with_start_over()
}

fn has_changed(rows: i64) -> Error {
    Error::data(format!(
        "the table has changed: its first {rows} rows are no longer those that the job had read"
    ))
    .with_help("a scan can go on through a changing table if it declares the table's primary key")
    .with_start_over()
}
