//! Connecting, and asking a server about itself and its binlog.

use std::collections::HashMap;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::connector::cdc::settings::CdcSettings;
use crate::connector::jdbc::client::{Attempt, issuers, mysql, within};
use crate::error::{Error, Result};

/// Values then come as they are stored, which is how the binlog has them.
const SESSION: &str = "SET character_set_results = NULL, time_zone = '+00:00', sql_mode = ''; \
                       SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', \
                         'binlog_row_image', 'binlog_row_value_options', 'server_id', \
                         'server_uuid', 'version', 'lower_case_table_names', \
                         'log_slave_updates', 'log_replica_updates')";

/// What the server's variables must be for the binlog to have whole rows.
const NEEDED: [(&str, &str); 3] =
    [("binlog_format", "ROW"), ("binlog_row_image", "FULL"), ("binlog_row_value_options", "")];

const SYNTAX_ERROR: u16 = 1064;

/// The position of the first event in a binlog file.
const FIRST_POSITION: u32 = 4;

/// A server's global variables.
#[derive(Debug, Clone)]
pub(super) struct Variables(HashMap<String, String>);

/// Where the binlog ends.
pub(super) struct LogStatus {
    /// The name of its files, without their number.
    pub(super) name: String,
    pub(super) end: u64,
    /// Lists of the only databases that are logged, and of those that are not.
    filters: [String; 2],
}

pub(super) async fn connect(settings: &CdcSettings) -> Attempt<Conn> {
    let connect = async {
        let mut connection =
            mysql::open(&settings.address, issuers(&settings.address).await?).await?;
        for command in SESSION.split(';') {
            connection.query_drop(command).await?;
        }
        Ok(connection)
    };
    within(settings.connect_timeout, connect).await
}

impl Variables {
    pub(super) async fn of(connection: &mut Conn) -> Attempt<Self> {
        Ok(Self(connection.query(VARIABLES).await?.into_iter().collect()))
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub(super) fn is_mariadb(&self) -> bool {
        self.get("version").contains("MariaDB")
    }

    pub(super) fn server_id(&self) -> String {
        let name = if self.0.contains_key("server_uuid") { "server_uuid" } else { "server_id" };
        format!("the server with the {name} {}", self.get(name))
    }

    /// The name of a database or a table, in one spelling for all that the server takes alike.
    pub(super) fn folded(&self, name: &str) -> String {
        if self.get("lower_case_table_names") == "0" {
            name.to_owned()
        } else {
            name.to_lowercase()
        }
    }

    /// Whether the server takes changes from another, and leaves them out of its binlog.
    pub(super) async fn is_silent_replica(&self, connection: &mut Conn) -> Attempt<bool> {
        let (sql, column) = match (self.get("log_replica_updates"), self.get("log_slave_updates")) {
            ("OFF", _) => ("SHOW REPLICA STATUS", "Replica_SQL_Running"),
            // MariaDB's SHOW SLAVE STATUS needs another right.
            ("", "OFF") if self.is_mariadb() => {
                ("SHOW GLOBAL STATUS LIKE 'Slaves_running'", "Value")
            }
            ("", "OFF") => ("SHOW SLAVE STATUS", "Slave_SQL_Running"),
            _ => return Ok(false),
        };
        let rows: Vec<mysql_async::Row> = connection.query(sql).await?;
        Ok(rows.iter().any(|row| !["No", "0"].contains(&field(row, column).as_str())))
    }

    pub(super) fn check_binlog(&self) -> Result<()> {
        if self.get("log_bin") != "ON" {
            return Err(Error::script("the server keeps no binlog")
                .with_help("start it with --log-bin and --binlog-format=ROW"));
        }
        let is_wrong =
            |(name, needed): &&(&str, &str)| !self.get(name).eq_ignore_ascii_case(needed);
        let Some((name, needed)) = NEEDED.iter().find(is_wrong) else { return Ok(()) };
        let message =
            format!("the server's {name} is {}, so its binlog lacks whole rows", self.get(name));
        Err(Error::script(message).with_help(format!(
            "run SET GLOBAL {name} = '{needed}', put that in its configuration, and let its \
             clients reconnect"
        )))
    }
}

impl LogStatus {
    pub(super) async fn of(connection: &mut Conn) -> Attempt<Self> {
        // MySQL 8.4 has only the second spelling, and MariaDB only the first.
        let row: Option<mysql_async::Row> = match connection.query_first("SHOW MASTER STATUS").await
        {
            Err(mysql_async::Error::Server(error)) if error.code == SYNTAX_ERROR => {
                connection.query_first("SHOW BINARY LOG STATUS").await?
            }
            row => row?,
        };
        let row = row.ok_or_else(|| Error::data("the server keeps no binlog"))?;
        let (name, end) =
            locate(&field(&row, 0), field(&row, 1).parse().unwrap_or(FIRST_POSITION))?;
        Ok(Self { name, end, filters: [field(&row, 2), field(&row, 3)] })
    }

    pub(super) fn check_logs(&self, database: &str) -> Result<()> {
        let [only, ignored] =
            self.filters.each_ref().map(|list| list.split(',').any(|it| it == database));
        if only || (self.filters[0].is_empty() && !ignored) {
            return Ok(());
        }
        Err(Error::script(format!("the server's binlog leaves out the database `{database}`"))
            .with_help("change its binlog-do-db or binlog-ignore-db"))
    }
}

/// The start of each binlog file that the server still has, oldest first.
pub(super) async fn files(connection: &mut Conn) -> Attempt<Vec<u64>> {
    let rows: Vec<mysql_async::Row> = connection.query("SHOW BINARY LOGS").await?;
    rows.iter().map(|row| Ok(locate(&field(row, 0), FIRST_POSITION)?.1)).collect()
}

/// A field as text, which is empty for NULL.
pub(super) fn field(row: &mysql_async::Row, at: impl mysql_async::prelude::ColumnIndex) -> String {
    let bytes = row.get_opt::<Vec<u8>, _>(at).and_then(Result::ok).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The name of a binlog file without its number, and a place in that file as one number.
pub(super) fn locate(file: &str, position: u32) -> Result<(String, u64)> {
    let parts = file.rsplit_once('.').and_then(|(name, number)| Some((name, number.parse().ok()?)));
    let (name, number) = parts.ok_or_else(|| {
        Error::script(format!("'{file}' is no name of a binlog file, such as 'binlog.000042'"))
    })?;
    Ok((name.to_owned(), place(number, position)))
}

pub(super) fn place(file: u32, position: u32) -> u64 {
    u64::from(file) << 32 | u64::from(position.max(FIRST_POSITION))
}

pub(super) fn file_number(at: u64) -> u32 {
    (at >> 32) as u32
}

pub(super) fn file_start(at: u64) -> u64 {
    place(file_number(at), FIRST_POSITION)
}

pub(super) fn file_name(log_name: &str, at: u64) -> String {
    format!("{log_name}.{:06}", file_number(at))
}
