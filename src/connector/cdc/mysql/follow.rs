//! The binlog as the changes to a job's tables.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::binlog::Binlog;
use super::history::History;
use super::rows::{RowReader, Rows, TableMap};
use super::statement::Name;
use super::status::{self, file_name, place};
use super::transaction::Entry;
use crate::connector::cdc::position::{LogPosition, Position, Transaction};
use crate::connector::cdc::server::{Log, LogEvent, Request, RowChange};
use crate::connector::jdbc::client::Attempt;
use crate::error::Error;

struct Follower {
    binlog: Binlog,
    history: History,
    position: LogPosition,
    /// Up to here the log is only read again, to get to a place within a transaction.
    start: LogPosition,
    /// Where the tables' keys cease to be in use, unless they have.
    keys_until: Option<u64>,
    /// Whether this transaction is before the time at which the job starts.
    is_too_early: bool,
    /// For each table, its last map and how to read the rows after that.
    readers: HashMap<Name, (Arc<TableMap>, Option<RowReader>)>,
}

pub(super) async fn follow(request: &Arc<Request>, from: &Position) -> Attempt<Log> {
    let binlog = Binlog::open(&request.settings, &from.catalog.log_name, from.log.at).await?;
    let (request, catalog) = (Arc::clone(request), Arc::clone(&from.catalog));
    let follower = Follower {
        history: History { request, catalog, is_mariadb: binlog.variables().is_mariadb() },
        binlog,
        position: LogPosition::before(from.log.at),
        start: from.log,
        keys_until: Some(from.spans.last().map_or(0, |span| span.view.until)),
        is_too_early: false,
        readers: HashMap::new(),
    };
    let next = |mut follower: Follower| async move { Ok(Some((follower.next().await?, follower))) };
    Ok(stream::try_unfold(follower, next).boxed())
}

impl Follower {
    async fn next(&mut self) -> Attempt<Vec<LogEvent>> {
        loop {
            if self.keys_until.take_if(|until| self.position.at >= *until).is_some() {
                Arc::make_mut(&mut self.history.catalog).forget_keys();
                self.readers.clear();
            }
            let is_new = self.position >= self.start;
            match self.binlog.next().await? {
                Entry::Boundary(at) if at > self.position.at => {
                    (self.position, self.is_too_early) = (LogPosition::before(at), false);
                    return Ok(vec![self.event(None)]);
                }
                Entry::File(number, created_s) => self.check_file(number, created_s)?,
                Entry::Rows(rows) => {
                    let events = self.changes(&rows).await?;
                    if !events.is_empty() {
                        return Ok(events);
                    }
                }
                Entry::Statement(effects) if is_new => {
                    let before = Arc::clone(&self.history.catalog);
                    for effect in effects {
                        self.history.apply(effect, self.position.at).await?;
                    }
                    if !Arc::ptr_eq(&before, &self.history.catalog) {
                        self.readers.clear();
                    }
                }
                Entry::EarlierXa(id) => {
                    let rows = self.find_prepared(&id).await?;
                    self.binlog.insert(rows);
                }
                Entry::Gap(loss) if is_new => {
                    self.history.request.meet(loss, "take the log as it is")?
                }
                _ => {}
            }
        }
    }

    fn event(&self, change: Option<RowChange>) -> LogEvent {
        LogEvent { change, position: self.position, catalog: Arc::clone(&self.history.catalog) }
    }

    fn check_file(&mut self, number: u32, created_s: u32) -> Attempt<()> {
        match self.history.catalog.file_created_s {
            Some(known) if known == (number, created_s) => {}
            Some((known, _)) if known == number => {
                let file = file_name(&self.history.catalog.log_name, self.position.at);
                let message = format!(
                    "the binlog was reset: {file} is not the file that the job was reading"
                );
                return Err(Error::data(message).with_start_over().into());
            }
            _ => {
                Arc::make_mut(&mut self.history.catalog).file_created_s = Some((number, created_s))
            }
        }
        Ok(())
    }

    async fn changes(&mut self, rows: &Rows) -> Attempt<Vec<LogEvent>> {
        let time_ms = i64::from(rows.event.header().timestamp()) * 1000;
        if let Some(not_before_ms) = self.history.catalog.not_before_ms {
            // The binlog has whole seconds.
            self.is_too_early |= time_ms / 1000 < not_before_ms / 1000;
            if self.is_too_early {
                return Ok(Vec::new());
            }
            Arc::make_mut(&mut self.history.catalog).not_before_ms = None;
        }
        if self.readers.get(&rows.map.name).is_none_or(|(map, _)| !Arc::ptr_eq(map, &rows.map)) {
            let reader = self.history.reader(&rows.map).await?;
            self.readers.insert(rows.map.name.clone(), (Arc::clone(&rows.map), reader));
        }
        let Some((_, Some(reader))) = self.readers.get(&rows.map.name) else {
            return Ok(Vec::new());
        };
        let (transaction, mut events) = (Transaction { at: self.position.at, id: 0 }, Vec::new());
        for [before, after] in reader.read(rows)? {
            self.position.passed += 1;
            if self.position > self.start {
                let table = Arc::clone(&reader.table);
                events.push(self.event(Some(RowChange {
                    table,
                    before,
                    after,
                    transaction,
                    time_ms,
                })));
            }
        }
        Ok(events)
    }

    /// The rows of an XA transaction, from the part of the log that is before the position.
    async fn find_prepared(&mut self, id: &str) -> Attempt<Vec<Rows>> {
        let (request, log_name) = (&self.history.request, &self.history.catalog.log_name);
        let files = status::files(&mut status::connect(&request.settings).await?).await?;
        let mut end = self.position.at;
        for start in files.into_iter().rev().filter(|it| *it < self.position.at) {
            let mut earlier = Binlog::open(&request.settings, log_name, start).await?;
            while !matches!(earlier.next().await?, Entry::Boundary(at) if at >= end) {}
            if end == self.position.at {
                // The other transactions that are open here then need no search.
                let others = earlier.transactions.prepared.extract_if(|other, _| other != id);
                self.binlog.transactions.prepared.extend(others);
            }
            if let Some(rows) = earlier.transactions.prepared.remove(id) {
                return Ok(rows);
            }
            end = place(status::file_number(start), 0);
        }
        let loss = format!(
            "the binlog commits the XA transaction {id}, whose rows are in a file that was purged"
        );
        request.meet(loss, "go on without them")?;
        Ok(Vec::new())
    }
}
