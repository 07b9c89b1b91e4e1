//! A slot's stream as the changes to a job's tables.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::client::Client;
use super::describe::{full_identity, lacks_old_rows};
use super::history::{History, RowReader};
use super::pgoutput::{self, OldRow, Output, Value};
use super::replication::{Message, Replication};
use super::slot;
use crate::connector::cdc::keyset;
use crate::connector::cdc::position::{LogPosition, Position, Transaction};
use crate::connector::cdc::server::{Log, LogEvent, Request, RowChange};
use crate::connector::cdc::table::Table;
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::cell::Row;
use crate::connector::jdbc::client::{Attempt, within};
use crate::error::Error;

/// How often to look for what the stream does not tell, such as a table that was dropped.
const AUDIT_INTERVAL: Duration = Duration::from_secs(5);

/// With many tables a look takes long, and the pause after it is this many times longer.
const AUDIT_PAUSE_FACTOR: u32 = 20;

/// A look with no answer in this time tells that the server is gone, which a quiet stream does not.
const AUDIT_TIMEOUT: Duration = Duration::from_secs(120);

struct Follower {
    request: Arc<Request>,
    replication: Replication,
    history: History,
    position: LogPosition,
    /// Up to here the log is only read again, to get to a place within a transaction.
    start: LogPosition,
    /// The transaction that is being read, and its time.
    open: Option<(Transaction, i64)>,
    /// Where the tables' keys cease to be in use, unless they have.
    keys_until: Option<u64>,
    audit_due: Instant,
}

pub(super) fn follow(
    request: Arc<Request>,
    replication: Replication,
    client: Client,
    from: &Position,
) -> Log {
    let follower = Follower {
        keys_until: (!request.settings.is_upsert)
            .then(|| from.spans.last().map_or(0, |span| span.view.until)),
        history: History::new(Arc::clone(&request), client, Arc::clone(&from.catalog)),
        request,
        replication,
        position: LogPosition::before(from.log.at),
        start: from.log,
        open: None,
        audit_due: Instant::now(),
    };
    let next = |follower: Option<Follower>| async move {
        let (mut follower, mut events) = (follower?, Vec::new());
        let failure = follower.read(&mut events).await.err();
        // The changes before a failure are still given.
        let follower = failure.is_none().then_some(follower);
        Some((stream::iter([Ok(events)].into_iter().chain(failure.map(Err))), follower))
    };
    stream::unfold(Some(follower), next).flatten().boxed()
}

impl Follower {
    async fn read(&mut self, events: &mut Vec<LogEvent>) -> Attempt<()> {
        self.forget_keys_if_due();
        if Instant::now() >= self.audit_due {
            let began = Instant::now();
            within(AUDIT_TIMEOUT, self.history.audit()).await?;
            self.audit_due =
                Instant::now() + AUDIT_INTERVAL.max(began.elapsed() * AUDIT_PAUSE_FACTOR);
        }
        let Ok(messages) = timeout_at(self.audit_due, self.replication.next()).await else {
            return Ok(());
        };
        for message in messages? {
            let output = match &message {
                Message::Progress(end) if self.open.is_none() => Output::Commit { end: *end },
                Message::Progress(_) => continue,
                Message::Data(data) => pgoutput::parse(data).ok_or_else(malformed)?,
            };
            let before = self.position;
            let change = self.take(output).await?;
            if self.position > before.max(self.start) {
                events.push(LogEvent {
                    change,
                    position: self.position,
                    catalog: Arc::clone(&self.history.catalog),
                });
            }
        }
        Ok(())
    }

    fn forget_keys_if_due(&mut self) {
        if self.keys_until.take_if(|until| self.position.at >= *until).is_some() {
            self.history.catalog_mut().forget_keys();
        }
    }

    async fn take(&mut self, output: Output<'_>) -> Attempt<Option<RowChange>> {
        match output {
            Output::Begin { at, time_ms, id } => {
                (self.position, self.open) =
                    (LogPosition::before(at), Some((Transaction { at, id }, time_ms)));
                self.forget_keys_if_due();
            }
            Output::Commit { end } => {
                (self.position, self.open) = (self.position.max(LogPosition::before(end)), None)
            }
            Output::Relation(relation) => self.history.add(relation),
            Output::Truncate(ids) if self.position >= self.start => {
                for id in ids {
                    if let Some(table) = self.history.table(id).await? {
                        self.request.meet_truncate(&table.path())?;
                    }
                }
            }
            Output::Change { table, is_insert, old, new } => {
                let Some(reader) = self.history.reader(table).await? else { return Ok(None) };
                self.position.passed += 1;
                if self.position > self.start {
                    return self.change(&reader, is_insert, old, new).await;
                }
            }
            _ => {}
        }
        Ok(None)
    }

    async fn change(
        &self,
        reader: &RowReader,
        is_insert: bool,
        old: Option<OldRow<'_>>,
        new: Option<Vec<Value<'_>>>,
    ) -> Attempt<Option<RowChange>> {
        let (settings, table) = (&self.request.settings, Arc::clone(&reader.table));
        let is_skipped =
            if new.is_some() { settings.skipped.updates } else { settings.skipped.deletes };
        if !is_insert && is_skipped {
            return Ok(None);
        }
        let is_whole = old.as_ref().is_some_and(|it| it.is_whole);
        if !(is_insert || is_whole || (settings.is_upsert && reader.identity_has_keys)) {
            return Err(lacks_old_rows(&table.quoted(Flavor::Postgres), &self.request)
                .with_start_over()
                .into());
        }
        let pick = |values: &[Value]| -> Row {
            let text = |at: &Option<usize>| {
                if let Value::Text(text) = values.get((*at)?)? { Some(text.to_vec()) } else { None }
            };
            reader.sources.iter().map(text).collect()
        };
        let (transaction, time_ms) = self.open.ok_or_else(malformed)?;
        let (mut before, mut after) = (old.map(|it| pick(&it.values)), new.as_deref().map(pick));
        let mut missing = Vec::new();
        if let Some((new, after)) = new.zip(after.as_mut()) {
            let is_unchanged = |place: &usize| {
                reader.sources[*place].and_then(|at| new.get(at)) == Some(&Value::Unchanged)
            };
            for place in (0..after.len()).filter(is_unchanged) {
                after[place] = before.as_ref().and_then(|it| it[place].clone());
                missing.extend(after[place].is_none().then_some(place));
            }
        }
        if !is_insert && before.is_none() {
            before.clone_from(&after);
        }
        if !missing.is_empty() {
            after = self.fill_in(&table, after.unwrap_or_default(), &missing, transaction).await?;
            // A later delete makes up for it, unless the job is to have each change as it was.
            if after.is_none() && (settings.skipped.deletes || settings.is_append_only) {
                let loss = format!(
                    "the log lacks a large value of an update to `{}`, and the row is gone",
                    table.path()
                );
                let mend = full_identity(&table.quoted(Flavor::Postgres));
                self.request
                    .meet(loss, "leave out that update")
                    .map_err(|it| it.with_help(mend))?;
                return Ok(None);
            }
        }
        Ok(Some(RowChange { table, before, after, transaction, time_ms }))
    }

    /// Takes the large values that the log lacks from the row as it is now. If they have changed
    /// since, the log has that change still to come. `None` if the row is gone, or has another key.
    async fn fill_in(
        &self,
        table: &Table,
        mut row: Row,
        missing: &[usize],
        after: Transaction,
    ) -> Attempt<Option<Row>> {
        if table.key.is_empty() || missing.iter().any(|place| *place >= table.columns.len()) {
            return Err(lacks_old_rows(&table.quoted(Flavor::Postgres), &self.request)
                .with_start_over()
                .into());
        }
        slot::await_visible(&self.history.client, after).await?;
        let sql = keyset::find(Flavor::Postgres, table, &[&row[table.columns.len()..]]);
        let Some(mut now) = self.history.client.rows(&sql).await?.try_next().await? else {
            return Ok(None);
        };
        missing.iter().for_each(|place| row[*place] = now[*place].take());
        Ok(Some(row))
    }
}

fn malformed() -> Error {
    Error::data("the slot has sent a malformed message")
}
