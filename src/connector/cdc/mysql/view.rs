//! Opening a read-only transaction, and finding the place in the binlog up to which it sees.
//!
//! MariaDB and Percona Server tell that place. MySQL does not, short of a lock. It writes a
//! transaction to the binlog first, and shows it to others a moment later, in the same order. So
//! the last changes in the log are looked up in the view, and the place is the latest one at which
//! the log and the view agree about all of them.
//!
//! ```text
//! binlog   ── +a ── +b ── -a ──┬── +c ── end
//! view                 {b}     └ here
//! ```

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::binlog::Binlog;
use super::cell;
use super::describe::{describe, is_comparable};
use super::rows::{RowReader, Rows};
use super::statement::{Effect, Name};
use super::status::{self, LogStatus, file_start};
use super::transaction::Entry;
use crate::connector::cdc::keyset;
use crate::connector::cdc::server::Request;
use crate::connector::cdc::table::{Column, Table};
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::cell::Row;
use crate::connector::jdbc::client::{Attempt, JobFailure};
use crate::connector::loss::OnLoss;

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// The most events and changes that are looked up, and the most keys in one query.
const LAST_EVENTS: usize = 1024;
const LAST_BYTES: usize = 32 << 20;
const LAST_CHANGES: usize = 2048;
const FOUND_KEYS: usize = 512;

/// A view that agrees with no such place, as while a large transaction commits, is opened anew.
const TRIES: usize = 10;
const PAUSE: Duration = Duration::from_millis(100);

/// The server's error for a table that was rebuilt after the view began.
const TABLE_HAS_CHANGED: u16 = 1412;

/// The last events of some tables, each with the place of its transaction.
#[derive(Default)]
struct Tail {
    events: VecDeque<(u64, Rows)>,
    size_bytes: usize,
    /// How far the binlog was read.
    end: u64,
    /// The view's place cannot be told if it is before this one.
    floor: u64,
    /// The last transaction of which an event was left out for want of room.
    cut: Option<u64>,
    /// The transactions before this place were in the binlog a pause before the view began.
    settled: u64,
    /// In the last try: those before this place were there in the first.
    lasting: u64,
}

/// Begins a view for `tables`, and gives its place. An earlier view has seen all before `seen`.
pub(super) async fn open(
    connection: &mut Conn,
    request: &Request,
    tables: &[Arc<Table>],
    seen: u64,
) -> Attempt<u64> {
    if !request.settings.startup.has_log() {
        return Ok(connection.query_drop(BEGIN).await.map(|()| 0)?);
    }
    let (mut tail, mut first_end) = (Tail { end: seen, floor: seen, ..Tail::default() }, None);
    for tries_left in (0..TRIES).rev() {
        let before = LogStatus::of(connection).await?;
        connection.query_drop(BEGIN).await?;
        let told: Vec<(String, String)> =
            connection.query("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'").await?;
        let told = |end: &str| {
            told.iter().find(|(name, _)| name.to_lowercase().ends_with(end)).map(|it| &it.1)
        };
        if let Some((file, Ok(position))) = told("file").zip(told("position").map(|it| it.parse()))
        {
            return Ok(status::locate(file, position)?.1);
        }
        let end = LogStatus::of(connection).await?.end;
        let first_end = *first_end.get_or_insert(end);
        if tries_left == 0 {
            tail.lasting = first_end;
            if request.settings.on_loss == OnLoss::Continue {
                let loss = "the tables' rows differ from their last changes in the binlog";
                request.meet(loss, "take the rows as they are")?;
                tail.retain(|at, _| at >= first_end);
            }
        }
        if tail.read_on(request, tables, &before, end).await?
            && let Some(at) = tail.place_of_view(connection, tables).await?
        {
            return Ok(at);
        }
        connection.query_drop("COMMIT").await?;
        tokio::time::sleep(PAUSE).await;
    }
    let mut message = "the snapshot's place in the binlog cannot be told yet".to_owned();
    if let Some(table) = tables.iter().find(|it| it.key.is_empty()) {
        message +=
            &format!(": `{}` has no key, so its changes must pause for a moment", table.path());
    }
    Err(JobFailure::Passing(message))
}

fn keyed<'a>(tables: &'a [Arc<Table>], (schema, name): &Name) -> Option<&'a Arc<Table>> {
    tables.iter().find(|it| it.is(schema, name) && !it.key.is_empty())
}

/// As [`Server::query`](crate::connector::cdc::server::Server::query).
pub(super) async fn query<'a>(
    connection: &'a mut Conn,
    sql: &str,
    table: Option<&'a Table>,
) -> Attempt<BoxStream<'a, Attempt<Row>>> {
    let failure = |error| match error {
        mysql_async::Error::Server(error) if error.code == TABLE_HAS_CHANGED => {
            JobFailure::Passing(error.message)
        }
        other => other.into(),
    };
    // Only a prepared statement gives a FLOAT with all its digits.
    let rows = connection.exec_stream(sql.to_owned(), ()).await.map_err(failure)?;
    let any = Column::default();
    let cells = move |row: mysql_async::Row| match table {
        Some(table) => table
            .row_columns()
            .zip(row.unwrap())
            .map(|(column, it)| cell::of_query(column, it))
            .collect(),
        None => row.unwrap().into_iter().map(|it| cell::of_query(&any, it)).collect(),
    };
    Ok(rows.map_ok(cells).map_err(failure).boxed())
}

impl Tail {
    /// Reads up to `end`. False if what has happened since `before` cannot be looked up.
    async fn read_on(
        &mut self,
        request: &Request,
        tables: &[Arc<Table>],
        before: &LogStatus,
        end: u64,
    ) -> Attempt<bool> {
        // The server begins a new file only when all that is in the old one can be seen.
        let file_start = file_start(before.end);
        self.retain(|at, _| at >= file_start);
        let mut at = self.end.max(file_start);
        (self.settled, self.end, self.floor) = (at, end, self.floor.max(file_start));
        if at >= end {
            return Ok(true);
        }
        let names: HashSet<Name> =
            tables.iter().map(|it| (it.schema.clone(), it.name.clone())).collect();
        let mut binlog = Binlog::open(&request.settings, &before.name, at).await?;
        let mut can_look_up = true;
        while at < end {
            match binlog.next().await? {
                Entry::Boundary(next) => at = at.max(next),
                Entry::Rows(rows) if names.contains(&rows.map.name) => self.push(at, rows),
                // Such a statement waits for the table's earlier transactions.
                Entry::Statement(effects) => {
                    for name in
                        effects.iter().filter_map(changed_table).filter(|it| names.contains(it))
                    {
                        self.retain(|_, other| other != name);
                        self.floor = at + 1;
                        can_look_up &= at < before.end;
                    }
                }
                Entry::EarlierXa(_) => can_look_up &= at < before.end,
                _ => {}
            }
        }
        Ok(can_look_up)
    }

    fn push(&mut self, at: u64, rows: Rows) {
        while (self.events.len() >= LAST_EVENTS || self.size_bytes >= LAST_BYTES)
            && let Some((at, oldest)) = self.events.pop_front()
        {
            (self.cut, self.size_bytes) = (Some(at), self.size_bytes - oldest.event.data().len());
        }
        self.size_bytes += rows.event.data().len();
        self.events.push_back((at, rows));
    }

    /// Keeps the events for whose place and table `keeps` holds.
    fn retain(&mut self, keeps: impl Fn(u64, &Name) -> bool) {
        self.events.retain(|(at, rows)| keeps(*at, &rows.map.name));
        self.size_bytes = self.events.iter().map(|(_, rows)| rows.event.data().len()).sum();
    }

    async fn place_of_view(
        &self,
        connection: &mut Conn,
        tables: &[Arc<Table>],
    ) -> Attempt<Option<u64>> {
        // Each row that was changed, newest first: where, its number, and whether it was there
        // before.
        let mut steps: Vec<(u64, usize, bool)> = Vec::new();
        let mut numbers = HashMap::<&Name, (Arc<Table>, Vec<String>, HashMap<Row, usize>)>::new();
        let (mut in_log, mut floor, mut cut) = (Vec::new(), self.floor, self.cut);
        // The deleted rows that may be in the view because their table has an equal one.
        let mut may_repeat = Vec::new();
        for (at, rows) in self.events.iter().rev() {
            if steps.len() >= LAST_CHANGES {
                cut = Some(*at);
                break;
            }
            let name = &rows.map.name;
            // Equal rows cannot be told apart, so a table with no key needs a quiet moment.
            let has_key = keyed(tables, name).is_some();
            if !has_key {
                if *at >= self.settled {
                    return Ok(None);
                }
                floor = floor.max(at + 1);
            }
            if !numbers.contains_key(name) {
                let Some(now) = describe(connection, &name.0, &name.1).await? else {
                    return Ok(None);
                };
                let table = keyed(tables, name).cloned().unwrap_or_else(|| {
                    let key =
                        now.0.columns.iter().find(|it| is_comparable(it)).or(now.0.columns.first());
                    Arc::new(Table { key: key.cloned().into_iter().collect(), ..now.0.clone() })
                });
                numbers.insert(name, (table, now.names(), HashMap::new()));
            }
            let Some((table, names, numbers)) = numbers.get_mut(name) else { continue };
            if !rows.map.has_columns(names.len(), false)? {
                return Ok(None);
            }
            // Rows that are not whole are from before the server was set up for this.
            let Ok(changes) = RowReader::new(Arc::clone(table), &rows.map, names)?.0.read(rows)
            else {
                floor = floor.max(at + 1);
                break;
            };
            for [before, after] in changes.into_iter().rev().filter(|[old, new]| old != new) {
                for (row, was_there) in [(after, false), (before, true)] {
                    let Some(row) = row else { continue };
                    let number = *numbers.entry(row).or_insert_with(|| {
                        may_repeat.push(was_there && !has_key && *at < self.lasting);
                        in_log.push(!was_there);
                        in_log.len() - 1
                    });
                    steps.push((*at, number, was_there));
                }
            }
        }
        let mut in_view = vec![false; in_log.len()];
        for (table, _, numbers) in numbers.values() {
            let keys: HashSet<_> = numbers.keys().map(|row| &row[table.columns.len()..]).collect();
            for keys in Vec::from_iter(keys).chunks(FOUND_KEYS) {
                let mut rows =
                    query(connection, &keyset::find(Flavor::MySql, table, keys), Some(table))
                        .await?;
                while let Some(row) = rows.try_next().await? {
                    numbers.get(&row).into_iter().for_each(|at| in_view[*at] = !may_repeat[*at]);
                }
            }
        }
        // A view that has none of the steps may lack what was left out before them too.
        let at_first: HashMap<_, _> =
            steps.iter().map(|(_, row, was_there)| (row, was_there)).collect();
        let has_a_step = at_first.into_iter().any(|(row, was_there)| in_view[*row] != *was_there);
        if !has_a_step && cut >= Some(self.settled) {
            return Ok(None);
        }
        let at = latest_agreement(&steps, in_log, &in_view, self.end);
        Ok(at.filter(|at| *at >= floor && Some(*at) > cut))
    }
}

/// Undoes `steps`, a transaction at a time, until the rows that are `in_log` are those `in_view`.
pub(super) fn latest_agreement(
    steps: &[(u64, usize, bool)],
    mut in_log: Vec<bool>,
    in_view: &[bool],
    end: u64,
) -> Option<u64> {
    let mut differences = in_log.iter().zip(in_view).filter(|(a, b)| a != b).count();
    let (mut at, mut transactions) = (end, steps.chunk_by(|a, b| a.0 == b.0));
    while differences > 0 {
        for (start, number, was_there) in transactions.next()? {
            differences -= usize::from(in_log[*number] != in_view[*number]);
            (at, in_log[*number]) = (*start, *was_there);
            differences += usize::from(in_log[*number] != in_view[*number]);
        }
    }
    Some(at)
}

fn changed_table(effect: &Effect) -> Option<&Name> {
    match effect {
        Effect::Create { table, .. }
        | Effect::Alter(table, _)
        | Effect::Rename(_, table)
        | Effect::Truncate(table)
        | Effect::Drop(table)
        | Effect::Write(table) => Some(table),
        Effect::DropDatabase(_) => None,
    }
}
