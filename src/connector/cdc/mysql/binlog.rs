//! A connection that streams the binlog.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn};
use mysql_common::binlog::events::{
    Event, ExecuteLoadQueryEvent, QueryEvent, RotateEvent, TableMapEvent,
};

use super::cell::little_endian;
use super::rows::{Rows, RowsType, TableMap, uncompressed};
use super::statement;
use super::status::{self, Variables, file_name, file_number, place};
use super::transaction::{Entry, Transactions};
use crate::connector::cdc::settings::CdcSettings;
use crate::connector::jdbc::client::{Attempt, JobFailure, within};
use crate::error::Error;

/// The server sends a heartbeat each second while it has nothing else, and MariaDB its own events.
const SESSION: &str = "SET @master_heartbeat_period = 1000000000, \
                       @source_heartbeat_period = 1000000000, @mariadb_slave_capability = 4";

/// After this long with no event and no heartbeat, the connection counts as lost.
const SILENCE: Duration = Duration::from_secs(120);

/// The server's error for a log that it cannot send.
const UNREADABLE_LOG: u16 = 1236;

/// Table ids are never used twice, so the maps of old ones are dropped once there are this many.
const MAX_MAPS: usize = 4096;

// The types of events. The crate knows none of MariaDB's, which are those from 160 on.
const QUERY: u8 = 2;
const ROTATE: u8 = 4;
const FORMAT: u8 = 15;
const XID: u8 = 16;
const EXECUTE_LOAD: u8 = 18;
const TABLE_MAP: u8 = 19;
const INCIDENT: u8 = 26;
const GTID: u8 = 33;
const ANONYMOUS_GTID: u8 = 34;
const XA_PREPARE: u8 = 38;
const PAYLOAD: u8 = 40;
const HEARTBEAT_V2: u8 = 41;
const TAGGED_GTID: u8 = 42;
const MARIADB_GTID: u8 = 162;
const COMPRESSED_QUERY: u8 = 165;

/// The flag of an event that is in no file.
const ARTIFICIAL: u16 = 0x20;

// The flags of MariaDB's GTID event.
const STANDALONE: u8 = 0x01;
const PREPARED_XA: u8 = 0x40;

pub(super) struct Binlog {
    stream: BinlogStream,
    settings: Arc<CdcSettings>,
    variables: Variables,
    file: u32,
    /// The end of the last event that told it.
    end: u64,
    /// The name that the server has begun with, and perhaps a checksum after it.
    pub(super) first_file: Vec<u8>,
    has_format: bool,
    /// By table id: the event, and its map if the table is one of ours.
    maps: HashMap<u64, (Vec<u8>, Option<Arc<TableMap>>)>,
    pub(super) transactions: Transactions,
}

/// A request as a replica. The server ends the older of two connections that have one id, so each
/// takes a random one, far above those that people choose.
pub(super) fn request<'a>() -> BinlogStreamRequest<'a> {
    BinlogStreamRequest::new(fastrand::u32(1 << 30..1 << 31))
}

impl Binlog {
    /// From the place `at` on.
    pub(super) async fn open(
        settings: &Arc<CdcSettings>,
        log_name: &str,
        at: u64,
    ) -> Attempt<Self> {
        let file = file_name(log_name, at);
        let request = request().with_filename(file.as_bytes()).with_pos(u64::from(at as u32));
        let mut binlog = Self::with(status::connect(settings).await?, settings, request).await?;
        (binlog.file, binlog.end) = (file_number(at), at);
        Ok(binlog)
    }

    pub(super) async fn with(
        mut connection: Conn,
        settings: &Arc<CdcSettings>,
        request: BinlogStreamRequest<'_>,
    ) -> Attempt<Self> {
        let variables = Variables::of(&mut connection).await?;
        connection.query_drop(SESSION).await?;
        Ok(Self {
            stream: connection.get_binlog_stream(request).await?,
            settings: Arc::clone(settings),
            variables,
            file: 0,
            end: 0,
            first_file: Vec::new(),
            has_format: false,
            maps: HashMap::new(),
            transactions: Transactions::default(),
        })
    }

    pub(super) fn variables(&self) -> &Variables {
        &self.variables
    }

    pub(super) async fn next(&mut self) -> Attempt<Entry> {
        loop {
            if let Some(entry) = self.transactions.ready.pop_front() {
                return Ok(entry);
            }
            let event = match self.stream.next().now_or_never() {
                Some(event) => event,
                None => within(SILENCE, self.stream.next().map(Ok)).await?,
            };
            match event {
                Some(Ok(event)) => self
                    .take(event)
                    .ok_or_else(|| Error::data("the binlog has a malformed event"))?,
                Some(Err(mysql_async::Error::Server(error))) if error.code == UNREADABLE_LOG => {
                    return Err(Error::data(format!(
                        "the server cannot send its binlog: {}",
                        error.message
                    ))
                    .with_start_over()
                    .into());
                }
                Some(Err(error)) => return Err(error.into()),
                None => {
                    return Err(JobFailure::Passing("the server has ended the binlog".to_owned()));
                }
            }
        }
    }

    /// Has `rows` come next.
    pub(super) fn insert(&mut self, rows: Vec<Rows>) {
        rows.into_iter()
            .rev()
            .for_each(|rows| self.transactions.ready.push_front(Entry::Rows(rows)));
    }

    /// `None` if the event is malformed.
    fn take(&mut self, event: Event) -> Option<()> {
        let (header, before) = (event.header(), self.end);
        let code = header.event_type_raw();
        if header.log_pos() > 0 && header.flags_raw() & ARTIFICIAL == 0 && code != HEARTBEAT_V2 {
            self.end = self.end.max(place(self.file, header.log_pos()));
        }
        match code {
            ROTATE if !self.has_format => self.first_file = event.data().get(8..)?.to_vec(),
            ROTATE => {
                let rotate = event.read_event::<RotateEvent>().ok()?;
                self.end = status::locate(&rotate.name(), 0).ok()?.1;
                self.file = file_number(self.end);
                self.transactions.abandon();
                self.transactions.ready.push_back(Entry::Boundary(self.end));
            }
            FORMAT => {
                self.has_format = true;
                self.transactions.ready.push_back(Entry::File(self.file, header.timestamp()));
            }
            GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID => {
                self.transactions.abandon();
                let start = header.log_pos().saturating_sub(header.event_size());
                self.transactions.ready.push_back(Entry::Begin(place(self.file, start)));
                let flags = if code == MARIADB_GTID { *event.data().get(12)? } else { STANDALONE };
                if flags & STANDALONE == 0 {
                    self.transactions.begin(flags & PREPARED_XA != 0);
                }
                return Some(());
            }
            // The events that were compressed in it come next.
            PAYLOAD => return Some(()),
            TABLE_MAP => self.take_map(&event)?,
            QUERY | COMPRESSED_QUERY => {
                let query = event.read_event::<QueryEvent>().ok()?;
                let sql = if code == QUERY {
                    query.query_raw().to_vec()
                } else {
                    uncompressed(query.query_raw())?
                };
                self.take_statement(&String::from_utf8_lossy(&sql), &query.schema());
                self.end_if_outside();
                return Some(());
            }
            EXECUTE_LOAD => {
                let load = event.read_event::<ExecuteLoadQueryEvent>().ok()?;
                self.take_statement(&load.query(), &load.schema());
            }
            XID | XA_PREPARE => {
                // The first byte of a prepare tells whether it is a commit in one phase.
                self.transactions.end(code == XID || event.data().first() == Some(&1));
                self.end_if_outside();
                return Some(());
            }
            INCIDENT => self.transactions.ready.push_back(Entry::Gap(
                "the server has noted an incident: its binlog lacks changes",
            )),
            _ if RowsType::of(code).is_some() => self.take_rows(event)?,
            _ => {}
        }
        if self.end > before {
            self.end_if_outside();
        }
        Some(())
    }

    fn end_if_outside(&mut self) {
        if !self.transactions.is_open() {
            self.transactions.ready.push_back(Entry::Boundary(self.end));
            if self.maps.len() > MAX_MAPS {
                self.maps.clear();
            }
        }
    }

    fn take_map(&mut self, event: &Event) -> Option<()> {
        let id = little_endian(event.data().get(..6)?);
        if self.maps.get(&id).is_none_or(|(known, _)| known != event.data()) {
            let map = event.read_event::<TableMapEvent>().ok()?;
            let name = (
                self.variables.folded(&map.database_name()),
                self.variables.folded(&map.table_name()),
            );
            let is_ours = self.settings.tables.matches(&name.0, &name.1);
            self.maps.insert(
                id,
                (event.data().to_vec(), is_ours.then(|| Arc::new(TableMap::new(name, &map)))),
            );
        }
        Some(())
    }

    fn take_rows(&mut self, event: Event) -> Option<()> {
        let Some(map) = self.maps.get(&little_endian(event.data().get(..6)?))?.1.clone() else {
            return Some(());
        };
        self.transactions.add(Rows { map, event });
        Some(())
    }

    fn take_statement(&mut self, sql: &str, database: &str) {
        if !self.transactions.steer(sql) {
            let effects = statement::effects(sql, database, &|name| self.variables.folded(name));
            self.transactions
                .ready
                .extend((!effects.is_empty()).then_some(Entry::Statement(effects)));
        }
    }
}
