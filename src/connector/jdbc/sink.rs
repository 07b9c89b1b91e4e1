//! A `jdbc` table, for writing.
//!
//! A database shows a transaction as soon as it is committed, so the sink must choose when to write.
//!
//! | Job | Rows are written | Because |
//! | --- | --- | --- |
//! | It ends. | at its end, in one transaction | a job that fails must leave nothing |
//! | It only upserts. | ahead of the checkpoint | a replay overwrites them by key |
//! | It also deletes, or follows the clock. | when their checkpoint commits | a replay need not give a row again, and would then never delete it |
//! | The table has no key. | when their checkpoint commits | a replay would add them again |

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int8Array, RecordBatch};
use arrow::compute::concat_batches;
use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use tokio::sync::Mutex;
use windrow_udtf::Change;

use super::address::Flavor;
use super::commits::{self, Writer};
use super::database::{Database, Purpose};
use super::flush::Flush;
use super::pending::{Pending, layout};
use super::settings::JdbcSettings;
use super::spool::Spool;
use super::transaction::{Repetition, Transaction};
use super::zone::ConnectionZone;
use crate::connector::refusal::{RefusedRow, RefusedRows};
use crate::connector::{ONLY_COMMIT, Owner, PendingCommit, Sink, SinkMode, TableSpec};
use crate::error::{Error, Result};
use crate::types::SqlType;

/// The most rows that wait for a checkpoint. One is taken early for them.
const MAX_HELD_ROWS: usize = 100_000;

/// A job that ends moves its rows to the spool once it has this many.
const SPOOLED_ROWS: usize = 8192;

/// Checks the table's options, and opens no connection. `zone` is the session's time zone.
pub(in crate::connector) fn sink(mut spec: TableSpec, zone: &str) -> Result<Box<dyn Sink>> {
    let (declared_name, refused) =
        (spec.name.clone(), RefusedRows::from_options(&mut spec.options)?);
    let settings = Arc::new(JdbcSettings::new(spec)?);
    let retries = Some(settings.sink_retries);
    let buffer = Buffer {
        settings: Arc::clone(&settings),
        database: Database::new(Arc::clone(&settings), Purpose::Write, retries, zone),
        rows: Vec::new(),
        removes: Vec::new(),
        refused,
        set_aside: Arc::default(),
    };
    Ok(Box::new(JdbcSink {
        timing: if settings.is_exactly_once { Timing::AtEnd } else { Timing::Ahead },
        set_aside: Arc::clone(&buffer.set_aside),
        buffer: Arc::new(Mutex::new(buffer)),
        spool: Spool::default(),
        held_rows: 0,
        has_written_all: false,
        timer: None,
        writer: None,
        declared_name,
        settings,
    }))
}

/// When rows are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Timing {
    /// This is assumed until the sink learns that its job never ends.
    AtEnd,
    AtCheckpoint,
    /// Once there are enough rows, some time has passed, or a checkpoint is taken.
    Ahead,
}

struct JdbcSink {
    settings: Arc<JdbcSettings>,
    declared_name: String,
    timing: Timing,
    buffer: Arc<Mutex<Buffer>>,
    /// The rows that wait for the job's end.
    spool: Spool,
    /// How many rows wait for the next checkpoint.
    held_rows: usize,
    /// Whether the rows that waited for the job's end are written.
    has_written_all: bool,
    timer: Option<SpawnedTask<()>>,
    /// Set if the commits are recorded in `windrow_commits`.
    writer: Option<Writer>,
    set_aside: SetAside,
}

/// The rows that committed transactions have left out. The job takes them while the timer writes.
type SetAside = Arc<parking_lot::Mutex<Vec<RefusedRow>>>;

/// What the sink shares with its timer.
struct Buffer {
    settings: Arc<JdbcSettings>,
    database: Database,
    rows: Vec<RecordBatch>,
    /// Whether each of the rows is taken back.
    removes: Vec<bool>,
    refused: RefusedRows,
    set_aside: SetAside,
}

impl Buffer {
    /// `is_saved` tells that a checkpoint will hold the rows, for a run that may have other options.
    fn peek(&self, is_saved: bool) -> Result<Flush> {
        let rows = concat_batches(&self.settings.schema, &self.rows)?;
        Flush::new(&self.settings, &rows, &self.removes, is_saved || self.refused.are_rejected())
    }

    fn clear(&mut self) {
        self.rows.clear();
        self.removes.clear();
    }

    async fn write(&mut self, rows: &Spool, repetition: Repetition<'_>) -> Result<()> {
        if rows.len() > 0 {
            let refused = &mut self.refused;
            self.database.send(&mut Transaction { rows, repetition, refused }).await?;
            self.set_aside.lock().extend(self.refused.take());
        }
        Ok(())
    }

    /// Keeps the rows if it fails.
    async fn flush(&mut self) -> Result<()> {
        let rows = Spool::of(self.peek(false)?);
        self.write(&rows, Repetition::Allowed).await.map(|()| self.clear())
    }
}

/// It ends at a failure, which the job then meets itself.
async fn flush_every(interval: Duration, buffer: Arc<Mutex<Buffer>>) {
    loop {
        tokio::time::sleep(interval).await;
        if buffer.lock().await.flush().await.is_err() {
            return;
        }
    }
}

impl JdbcSink {
    async fn take(&mut self, rows: RecordBatch, changes: Option<&Int8Array>) -> Result<()> {
        let is_removed =
            |row| matches!(Change::at(changes, row), Change::Delete | Change::UpdateBefore);
        let mut buffer = self.buffer.lock().await;
        buffer.removes.extend((0..rows.num_rows()).map(is_removed));
        buffer.rows.push(rows);
        match self.timing {
            Timing::AtEnd => {
                // A table that cannot be written should not fail the job only at its end.
                buffer.database.dialect().await?;
                if buffer.removes.len() >= SPOOLED_ROWS {
                    self.spool.push(buffer.peek(false)?)?;
                    buffer.clear();
                }
            }
            Timing::AtCheckpoint => self.held_rows = buffer.removes.len(),
            Timing::Ahead => {
                if let (None, Some(interval)) = (&self.timer, self.settings.flush_interval) {
                    let flushing = flush_every(interval, Arc::clone(&self.buffer));
                    self.timer = Some(SpawnedTask::spawn(flushing));
                }
                if buffer.removes.len() >= self.settings.flush_rows {
                    buffer.flush().await?;
                }
            }
        }
        Ok(())
    }

    fn repetition(&self, number: u64) -> Repetition<'_> {
        match &self.writer {
            Some(writer) => Repetition::Checked(writer, number),
            None if self.settings.key.is_empty() => Repetition::Forbidden,
            None => Repetition::Allowed,
        }
    }

    /// Starts to record the commits of a table with no key. A user who has no right to do that gets
    /// a warning and Flink's guarantee, unless the checkpoint has rows that need the record.
    async fn record_commits(&mut self, owner: &Owner, last: &Pending) -> Result<()> {
        let name = owner.pipeline_name.as_ref().unwrap_or(&self.declared_name).clone();
        let id =
            last.writer.clone().unwrap_or_else(|| Writer::new_id(&owner.user, &self.declared_name));
        let (mut writer, table) = (Writer { id, name }, &self.settings.table);
        let database = &mut self.buffer.lock().await.database;
        match database.send(&mut writer).await? {
            Ok(number) if last.writer.is_some() && number > last.number && !owner.is_bounded => {
                let message =
                    format!("`{table}` has rows that are newer than the job's checkpoint");
                return Err(Error::data(message).with_start_over());
            }
            Ok(_) => self.writer = Some(writer),
            Err(obstacle) if last.flush.histories.is_empty() => tracing::warn!(
                "after a crash, rows can be in `{table}` twice, because the job cannot record its \
                 commits: {obstacle}; let its user select, insert and update in this table: {}",
                commits::definition(&*database.dialect().await?)
            ),
            Err(obstacle) => {
                let context = "cannot tell whether the checkpoint's rows are written";
                return Err(database.failed(obstacle.context(context)));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for JdbcSink {
    fn mode(&self) -> SinkMode {
        match self.settings.key.as_slice() {
            [] => SinkMode::Append,
            key => SinkMode::Upsert { key: key.to_vec() },
        }
    }

    fn expect_deletes(&mut self) {
        self.timing = Timing::AtCheckpoint;
    }

    fn waits_for_commit(&self) -> bool {
        self.timing != Timing::Ahead && !self.has_written_all
    }

    fn is_full(&self) -> bool {
        self.held_rows >= MAX_HELD_ROWS
    }

    fn checkpoint_interval(&self) -> Option<Duration> {
        let is_held = self.timing == Timing::AtCheckpoint && self.settings.key.is_empty();
        self.settings.flush_interval.filter(|_| is_held)
    }

    async fn server_has_rows(&mut self) -> Result<bool> {
        Ok(self.buffer.lock().await.database.has_rows().await? == Some(true))
    }

    async fn has_earlier_commits(&mut self, pipeline_name: Option<&str>) -> Result<bool> {
        if !self.settings.key.is_empty() {
            return Ok(false);
        }
        let database = &mut self.buffer.lock().await.database;
        database.retries = None;
        commits::exist(database, pipeline_name.unwrap_or(&self.declared_name)).await
    }

    async fn resume(&mut self, owner: &Owner, last: Option<PendingCommit>) -> Result<()> {
        let last = last.as_ref().map(Pending::decode).transpose()?.unwrap_or_default();
        {
            let database = &mut self.buffer.lock().await.database;
            database.retries = owner.is_bounded.then_some(self.settings.sink_retries);
            let mut types = self.settings.columns.iter().map(|column| &column.sql_type);
            let has_times = types.any(|it| matches!(it, SqlType::Timestamp(_)));
            // PostgreSQL also reads an instant, a date or a text in the zone of its connection.
            if (last.ignores_zones || owner.is_from_first_release)
                && (has_times || self.settings.address.flavor == Flavor::Postgres)
            {
                database.ignore_zones();
                if has_times && self.settings.address.zone != ConnectionZone::Local {
                    tracing::warn!(
                        "the job began under a release that ignored the URL's time zone, and goes \
                         on so, in order to replace the rows that it has written to `{}`",
                        self.settings.table
                    );
                }
            }
            last.check_fits(&self.settings, &database.dialect().await?.table.path)?;
        }
        let has_rows = !last.flush.histories.is_empty();
        if self.settings.key.is_empty() && (self.timing == Timing::AtEnd || has_rows) {
            self.record_commits(owner, &last).await?;
        }
        if self.timing == Timing::AtEnd && !owner.is_bounded {
            self.timing = if self.writer.is_some() { Timing::AtCheckpoint } else { Timing::Ahead };
        }
        self.buffer.lock().await.write(&Spool::of(last.flush), self.repetition(last.number)).await
    }

    async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        self.take(rows, None).await
    }

    async fn write_changes(&mut self, rows: RecordBatch, changes: Int8Array) -> Result<()> {
        self.take(rows, Some(&changes)).await
    }

    async fn prepare(&mut self, number: u64) -> Result<PendingCommit> {
        let mut buffer = self.buffer.lock().await;
        // It is asleep or has ended. The next row starts another.
        self.timer = None;
        let mut flush = Flush::default();
        match self.timing {
            Timing::AtEnd => {
                let mut rows = std::mem::take(&mut self.spool);
                rows.push(buffer.peek(false)?)?;
                buffer.write(&rows, self.repetition(ONLY_COMMIT)).await?;
                self.has_written_all = true;
            }
            Timing::AtCheckpoint => flush = buffer.peek(true)?,
            Timing::Ahead => buffer.flush().await?,
        }
        buffer.clear();
        self.held_rows = 0;
        let pending = Pending {
            path: Some(buffer.database.dialect().await?.table.path.clone()),
            layout: layout(&self.settings),
            ignores_zones: buffer.database.ignores_zones(),
            writer: self.writer.as_ref().map(|writer| writer.id.clone()),
            number,
            flush,
        };
        pending.encode()
    }

    async fn commit(&mut self, pending: PendingCommit) -> Result<()> {
        let Pending { flush, number, .. } = Pending::decode(&pending)?;
        self.buffer.lock().await.write(&Spool::of(flush), self.repetition(number)).await
    }

    fn take_refused_rows(&mut self) -> Vec<RefusedRow> {
        std::mem::take(&mut self.set_aside.lock())
    }

    /// A job that has come to its end repeats no commit.
    async fn finish(&mut self) {
        if let Some(writer) = self.writer.as_ref().filter(|_| self.timing == Timing::AtEnd) {
            // A row that stays there does no harm.
            let _ = writer.remove(&mut self.buffer.lock().await.database).await;
        }
    }

    async fn abort(&mut self) {
        self.timer = None;
    }
}
