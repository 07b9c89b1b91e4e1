//! The task that reads one table's snapshot and log, through any number of outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::Instant;
use windrow_udtf::Change;

use super::output::{ChangedRow, Output};
use super::overlap;
use super::position::Position;
use super::server::{Log, LogEvent, Request, RowChange, Server};
use super::snapshot::Snapshot;
use super::table::Table;
use crate::connector::jdbc::client::{Attempt, JobFailure};
use crate::error::{Error, Result};
use crate::outage::Outage;

/// How often the job hears of a move through the log that brought no row.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// A connection that has lasted this long was no part of an outage.
const STEADY: Duration = Duration::from_secs(30);

/// The most events that are judged against the snapshot together, and about their most bytes.
const GROUP_EVENTS: usize = 1024;
const GROUP_BYTES: usize = 8 << 20;

pub(super) struct Reader {
    pub(super) request: Arc<Request>,
    pub(super) server: Box<dyn Server>,
    pub(super) output: Output,
    /// Tells it to end after the changes that have been made by then.
    pub(super) is_finishing: watch::Receiver<bool>,
    /// Whether it has read all that the log had when it connected, and has sent all its rows.
    pub(super) is_caught_up: Arc<AtomicBool>,
}

/// Completes "cannot …".
pub(super) fn task(request: &Request) -> String {
    format!("read `{}` at {}", request.settings.tables.text, request.settings.address)
}

impl Reader {
    pub(super) async fn run(mut self) -> Result<()> {
        let task = task(&self.request);
        let mut outage = Outage::new(&task);
        loop {
            let mut attached = None;
            let outcome = async {
                self.attach().await?;
                outage.end();
                attached = Some(Instant::now());
                self.read().await
            };
            let outcome = outcome.await;
            self.is_caught_up.store(false, Ordering::SeqCst);
            self.server.disconnect();
            self.output.flush().await;
            match outcome {
                Ok(()) => return Ok(()),
                Err(JobFailure::Passing(cause)) => {
                    if attached.is_some_and(|since| since.elapsed() >= STEADY) {
                        outage = Outage::new(&task);
                    }
                    outage.wait(cause).await;
                }
                Err(failure) => return Err(Error::from(failure).context(format!("cannot {task}"))),
            }
        }
    }

    async fn attach(&mut self) -> Attempt<()> {
        let mut position = self.output.position().clone();
        self.server.attach(&mut position).await?;
        if position.catalog.declared != self.request.columns {
            self.choose_columns(&mut position).await?;
        }
        // A move past a loss must reach a checkpoint, so that the next run does not meet it again.
        match position.log == self.output.position().log {
            true => self.output.restate(position),
            false => self.output.pass(position),
        }
        Ok(())
    }

    /// For a query that reads other columns than it did in the last run. Those that it still reads
    /// stay as they were at `position`.
    async fn choose_columns(&mut self, position: &mut Position) -> Attempt<()> {
        let catalog = Arc::make_mut(&mut position.catalog);
        for table in &mut catalog.tables {
            let Some(Table { mut columns, .. }) = self.server.describe(table).await? else {
                let message = format!("`{}` was dropped or renamed", table.path());
                return Err(Error::data(message).with_start_over().into());
            };
            for column in &mut columns {
                if let Some(known) = table.columns.iter().find(|it| it.name == column.name) {
                    column.clone_from(known);
                }
            }
            Arc::make_mut(table).columns = columns;
        }
        catalog.declared.clone_from(&self.request.columns);
        Ok(())
    }

    async fn read(&mut self) -> Attempt<()> {
        let (request, server) = (self.request.as_ref(), self.server.as_mut());
        Snapshot { request, server, output: &mut self.output }.read().await?;
        if self.request.settings.startup.has_log() {
            return self.follow().await;
        }
        self.output.end_snapshot().await;
        Ok(())
    }

    async fn follow(&mut self) -> Attempt<()> {
        let (backlog_end, mut end) = (self.server.log_end().await?, None);
        let mut log = self.server.follow(self.output.position()).await?;
        self.end_snapshot_if_passed().await;
        let mut progress = tokio::time::interval(PROGRESS_INTERVAL);
        progress.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let at = self.output.position().log.at;
            if end.is_some_and(|end| at >= end) {
                return Ok(());
            }
            let is_waiting = !self.output.has_rows() && !self.output.position().is_in_snapshot();
            self.is_caught_up.store(is_waiting && at >= backlog_end, Ordering::SeqCst);
            let events = match log.next().now_or_never() {
                Some(events) if progress.tick().now_or_never().is_none() => events,
                Some(events) => {
                    self.output.flush().await;
                    events
                }
                None if self.output.has_rows() => {
                    self.output.flush().await;
                    continue;
                }
                None => tokio::select! {
                    biased;
                    () = finishing(&mut self.is_finishing), if end.is_none() => {
                        end = Some(self.server.log_end().await?);
                        continue;
                    }
                    _ = progress.tick() => {
                        self.output.flush().await;
                        continue;
                    }
                    events = log.next() => events,
                },
            };
            let events = events.ok_or_else(|| Error::internal("the log has ended"))??;
            self.take(events, &mut log).await?;
            if end.is_none() && *self.is_finishing.borrow() {
                end = Some(self.server.log_end().await?);
            }
        }
    }

    async fn take(&mut self, mut events: Vec<LogEvent>, log: &mut Log) -> Attempt<()> {
        let is_in_snapshot = self.output.position().is_in_snapshot();
        let failure = if is_in_snapshot { add_ready(&mut events, log) } else { Ok(()) };
        let skipped = self.request.settings.skipped;
        for event in &mut events {
            event.change.take_if(|it| match (&it.before, &it.after) {
                (None, _) => skipped.inserts,
                (_, None) => skipped.deletes,
                _ => skipped.updates,
            });
        }
        if is_in_snapshot {
            let (spans, flavor) =
                (&self.output.position().spans, self.request.settings.address.flavor);
            overlap::remove_seen(&mut events, spans, self.server.as_mut(), flavor).await?;
        }
        for LogEvent { change, position: log, catalog } in events {
            let spans = Arc::clone(&self.output.position().spans);
            let position = Position { log, catalog, cursor: None, spans };
            match change.filter(|it| it.before.is_some() || it.after.is_some()) {
                Some(change) => self.output.push(rows_of(change, &self.request), position),
                None => self.output.pass(position),
            }
            self.end_snapshot_if_passed().await;
            if self.output.is_full() {
                self.output.flush().await;
            }
        }
        failure
    }

    /// This takes an offset, so it must come before the next record has one. Otherwise a job that
    /// resumes within that record would take it first, and then get the whole record again.
    async fn end_snapshot_if_passed(&mut self) {
        let Position { log, spans, .. } = self.output.position();
        if spans.last().is_some_and(|span| log.at >= span.view.until) {
            self.output.end_snapshot().await;
        }
    }
}

async fn finishing(is_finishing: &mut watch::Receiver<bool>) {
    if is_finishing.wait_for(|it| *it).await.is_err() {
        std::future::pending().await
    }
}

/// Adds the events that need no waiting. A failure comes after those that were added.
fn add_ready(events: &mut Vec<LogEvent>, log: &mut Log) -> Attempt<()> {
    let mut bytes = 0;
    while events.len() < GROUP_EVENTS
        && bytes < GROUP_BYTES
        && let Some(Some(more)) = log.next().now_or_never()
    {
        for event in more? {
            let rows = event.change.iter().flat_map(|it| it.before.iter().chain(&it.after));
            bytes += rows.flatten().flatten().map(Vec::len).sum::<usize>();
            events.push(event);
        }
    }
    Ok(())
}

/// An update that changes the declared key is a delete and an insert, as in Flink.
fn rows_of(change: RowChange, request: &Request) -> impl Iterator<Item = ChangedRow> + use<> {
    let RowChange { table, mut before, after, time_ms, .. } = change;
    let is_update = before.as_ref().zip(after.as_ref()).is_some_and(|(before, after)| {
        let mut values = request.columns.iter().zip(before.iter().zip(after));
        values.all(|(name, (old, new))| old == new || !request.settings.primary_key.contains(name))
    });
    before.take_if(|_| is_update && request.settings.is_upsert);
    let changes = match is_update {
        true => [Change::UpdateBefore, Change::UpdateAfter],
        false => [Change::Delete, Change::Insert],
    };
    changes.into_iter().zip([before, after]).filter_map(move |(change, values)| {
        Some(ChangedRow { table: Arc::clone(&table), change, values: values?, time_ms })
    })
}
