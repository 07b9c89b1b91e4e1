//! Where in the binlog a new job starts.

use std::sync::Arc;

use chrono::Utc;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use mysql_common::packets::Sid;

use super::binlog::{self, Binlog};
use super::describe::{self, Description};
use super::status::{self, LogStatus, Variables, file_name, file_number, file_start, place};
use super::transaction::Entry;
use super::view;
use crate::connector::cdc::position::{Catalog, Layout};
use crate::connector::cdc::server::{Request, no_table};
use crate::connector::cdc::startup::{GTID_SET, Startup};
use crate::connector::cdc::table::{Calendar, Kind, Table};
use crate::connector::jdbc::client::{Attempt, JobFailure};
use crate::error::{Error, Result};
use crate::types::SqlType;

/// Seconds by which the server's own zone is ahead of UTC.
const ZONE_OFFSET: &str =
    "SET time_zone = @@global.time_zone; SELECT TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), NOW())";

/// As [`Server::begin`](crate::connector::cdc::server::Server::begin).
pub(super) async fn begin(connection: &mut Conn, request: &Request) -> Attempt<(u64, Catalog)> {
    let (startup, variables) = (&request.settings.startup, Variables::of(connection).await?);
    let described = describe::tables(connection, request, &variables).await?;
    if described.is_empty() {
        return Err(no_table().into());
    }
    let tables: Vec<_> =
        described.iter().map(|it| it.for_request(request).map(Arc::new)).collect::<Result<_>>()?;
    check_zone(request, &tables).await?;
    let mut catalog = Catalog { server_id: variables.server_id(), ..Catalog::default() };
    if !startup.has_log() {
        return Ok((0, Catalog { tables, ..catalog }));
    }
    variables.check_binlog()?;
    if variables.is_silent_replica(connection).await? {
        let loss = "the server is a replica, and its binlog lacks the changes that it replicates";
        let mend = "start it with --log-slave-updates, or read from its primary";
        request.meet(loss, "miss those changes").map_err(|it| it.with_help(mend))?;
    }
    let status = LogStatus::of(connection).await?;
    for table in &tables {
        status.check_logs(&table.schema)?;
        describe::check_cascades(connection, request, table).await?;
    }
    let files = status::files(connection).await?;
    let oldest = files.first().copied().unwrap_or(file_start(status.end));
    let at = match startup {
        Startup::Earliest => oldest,
        Startup::BinlogPosition { file, position } => match status::locate(file, *position)? {
            (name, at) if name == status.name && (oldest..=status.end).contains(&at) => at,
            _ => {
                let [oldest, newest] = [oldest, status.end].map(|at| file_name(&status.name, at));
                let message = format!(
                    "the server has no position {position} in {file}: it has {oldest} to {newest}"
                );
                return Err(Error::script(message)
                    .with_help("choose another 'scan.startup.mode'")
                    .into());
            }
        },
        Startup::Gtids(set) => after_gtids(request, set, &status, &files).await?,
        Startup::Timestamp { time_ms } => {
            catalog.not_before_ms = Some(*time_ms);
            file_at_time(request, *time_ms, &status, &files).await?
        }
        _ => {
            let at = match startup.has_snapshot() {
                true => view::open(connection, request, &tables, 0).await?,
                false => status.end,
            };
            connection.query_drop("COMMIT").await?;
            if describe::tables(connection, request, &variables).await? != described {
                return Err(JobFailure::Passing("its tables are being altered".to_owned()));
            }
            for description @ Description(Table { schema, name, .. }) in &described {
                let layout = Arc::new(Layout { names: description.names(), as_of: 0 });
                catalog.layouts.entry(schema.clone()).or_default().insert(name.clone(), layout);
            }
            catalog.tables = tables;
            at
        }
    };
    // This also finds out at once whether the user may read the binlog.
    catalog.file_created_s = Some((file_number(at), created_s(request, &status, at).await?));
    Ok((at, Catalog { log_name: status.name, ..catalog }))
}

/// With no `'server-time-zone'`, the session's zone stands for the server's. As in Flink they must
/// then agree, but only if a value depends on it.
async fn check_zone(request: &Request, tables: &[Arc<Table>]) -> Attempt<()> {
    let settings = &request.settings;
    let Some(column) = zoned_column(request, tables).filter(|_| settings.zone.is_none()) else {
        return Ok(());
    };
    let mut connection = status::connect(settings).await?;
    let mut server_s = None;
    for statement in ZONE_OFFSET.split(';') {
        server_s = connection.query_first::<i32, _>(statement).await?;
    }
    let session = request.zone.offset(Utc::now().naive_utc());
    let server = server_s.and_then(chrono::FixedOffset::east_opt).unwrap_or(session);
    if server == session {
        return Ok(());
    }
    Err(Error::script(format!(
        "the server's time zone is at {server} and the session's at {session}, so the column \
         `{column}` could be read in either"
    ))
    .with_help("name the server's zone, as in 'server-time-zone' = 'Asia/Shanghai'")
    .into())
}

/// A column whose values depend on the server's zone.
fn zoned_column<'a>(request: &'a Request, tables: &[Arc<Table>]) -> Option<&'a str> {
    let is_zoned = |(at, name): &(usize, &String)| {
        let declared = request.settings.columns.iter().find(|it| it.name == **name);
        let wants_instant =
            declared.is_some_and(|it| matches!(it.sql_type, SqlType::TimestampLtz(_)));
        tables.iter().any(|table| match table.columns[*at].kind {
            Kind::Calendar { calendar, .. } => (calendar == Calendar::Timestamp) != wants_instant,
            _ => false,
        })
    };
    request.columns.iter().enumerate().find(is_zoned).map(|(_, name)| name.as_str())
}

/// When the file of the place `at` was made.
async fn created_s(request: &Request, status: &LogStatus, at: u64) -> Attempt<u32> {
    let mut binlog = Binlog::open(&request.settings, &status.name, file_start(at)).await?;
    loop {
        if let Entry::File(_, created_s) = binlog.next().await? {
            return Ok(created_s);
        }
    }
}

/// The start of the last file that was made before `time_ms`.
async fn file_at_time(
    request: &Request,
    time_ms: i64,
    status: &LogStatus,
    files: &[u64],
) -> Attempt<u64> {
    let (mut before, mut not_before) = (0, files.len());
    while before < not_before {
        let middle = before.midpoint(not_before);
        match i64::from(created_s(request, status, files[middle]).await?) < time_ms / 1000 {
            true => before = middle + 1,
            false => not_before = middle,
        }
    }
    let start = files.get(before.saturating_sub(1)).copied().unwrap_or(status.end);
    if before == 0 && file_number(start) > 1 {
        let file = file_name(&status.name, start);
        tracing::warn!(
            "the binlog no longer goes back to 'scan.startup.timestamp-millis', so the job starts \
             at {file}"
        );
    }
    Ok(start)
}

/// The place of the first transaction that is not in `set`.
async fn after_gtids(
    request: &Request,
    set: &str,
    status: &LogStatus,
    files: &[u64],
) -> Attempt<u64> {
    let mut connection = status::connect(&request.settings).await?;
    let wanted = if Variables::of(&mut connection).await?.is_mariadb() {
        connection.exec_drop("SET @slave_connect_state = ?", (set,)).await?;
        binlog::request()
    } else {
        let sids = set.split(',').map(|it| it.trim().parse::<Sid>()).collect::<Result<Vec<_>, _>>();
        let sids = sids.map_err(|_| {
            Error::script(format!("'{GTID_SET}' is no GTID set, such as 'UUID:1-42'"))
        })?;
        binlog::request().with_gtid().with_gtid_set(sids)
    };
    let mut binlog = Binlog::with(connection, &request.settings, wanted).await?;
    loop {
        let (at, is_found) = match binlog.next().await? {
            Entry::Begin(at) => (at, true),
            Entry::Boundary(at) => (at, false),
            _ => continue,
        };
        // Until the server moves to another file, only the name that it began with tells the file.
        let is_first =
            |it: &&u64| binlog.first_file.starts_with(file_name(&status.name, **it).as_bytes());
        let first =
            files.iter().rfind(is_first).map_or(file_number(status.end), |it| file_number(*it));
        let at = if file_number(at) == 0 { place(first, at as u32) } else { at };
        if is_found || at >= status.end {
            return Ok(at);
        }
    }
}
