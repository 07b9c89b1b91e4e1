//! MySQL and MariaDB.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, IoError, OptsBuilder, SslOpts, Value};

use super::{Attempt, Client, JobFailure, KEEPALIVE, no_unique_key};
use crate::connector::jdbc::address::{Address, Flavor, Tls};
use crate::connector::jdbc::cell::{Cell, Row};
use crate::connector::jdbc::dialect::{OTHER_KEY_MARK, Statement, name_parts, quoted_table};
use crate::connector::jdbc::server_table::{ServerColumn, ServerTable};
use crate::connector::jdbc::settings::JdbcSettings;
use crate::connector::jdbc::zone::ConnectionZone;
use crate::error::Error;
use crate::types::zone::Zone;

/// Without strict mode, a value that does not fit is cut short. The timeout ends a scan whose
/// reader pauses, which by default it may for only a minute.
const SESSION: &str = "SET NAMES utf8mb4, SESSION autocommit = 1, SESSION net_write_timeout = 86400, \
                       SESSION sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')";

const UNIQUE_KEYS: &str = "SELECT index_name, LOWER(column_name) FROM information_schema.statistics \
                           WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? \
                           AND non_unique = 0";

/// Too many connections, a lock that is held, a server that has become a replica (two codes), and
/// a statement or connection that was ended (three).
const PASSING_CODES: [u16; 7] = [1040, 1205, 1290, 1836, 1317, 1927, 4031];

/// The refusals of a row whose SQLSTATE does not tell: a row or a statement that is too long (two
/// codes), a value that was cut, characters that the column lacks (five), a view's condition, no
/// partition, a CHECK, and a trigger's SIGNAL (two).
const REFUSAL_CODES: [u16; 13] =
    [1118, 1153, 1265, 1267, 1270, 1271, 1366, 3988, 1369, 1526, 3819, 1643, 1644];

/// More than a statement's message has beside its values, for each of them.
const VALUE_OVERHEAD_BYTES: usize = 32;

/// The server may be set to ignore the case of these names.
const PATH: &str = "SELECT IF(@@lower_case_table_names, LOWER(d), d), \
                    IF(@@lower_case_table_names, LOWER(t), t) \
                    FROM (SELECT COALESCE(?, DATABASE()) AS d, ? AS t) AS given";

const SERVER_ZONE: &str = "SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)";

struct MySql {
    connection: Conn,
    nulls_zero_dates: bool,
    zone: ConnectionZone,
    /// The server ends a connection that sends a longer statement.
    max_packet_bytes: usize,
}

pub(super) async fn connect(
    address: &Address,
    issuers: Option<Vec<u8>>,
) -> Attempt<Box<dyn Client>> {
    let mut connection = open(address, issuers).await?;
    let max_packet_bytes = connection.query_first("SELECT @@max_allowed_packet").await?;
    Ok(Box::new(MySql {
        connection,
        nulls_zero_dates: address.nulls_zero_dates,
        zone: address.zone.clone(),
        max_packet_bytes: max_packet_bytes.unwrap_or(usize::MAX),
    }))
}

pub(in crate::connector) async fn open(
    address: &Address,
    issuers: Option<Vec<u8>>,
) -> Attempt<Conn> {
    let plain = OptsBuilder::default()
        .ip_or_hostname(&address.host)
        .tcp_port(address.port)
        .user(address.user.as_ref())
        .pass(address.password.as_ref())
        .db_name(address.database.as_ref())
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE))
        .init(vec![SESSION]);
    let tls = SslOpts::default()
        .with_disable_built_in_roots(issuers.is_some())
        .with_root_certs(issuers.into_iter().map(Into::into).collect())
        .with_danger_accept_invalid_certs(address.tls < Tls::CheckIssuer)
        .with_danger_skip_domain_validation(address.tls < Tls::CheckHost);
    let wanted = plain.clone().ssl_opts((address.tls != Tls::Off).then_some(tls));
    Ok(match Conn::new(wanted).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
            if address.tls == Tls::IfOffered =>
        {
            Conn::new(plain).await?
        }
        connected => connected?,
    })
}

#[async_trait]
impl Client for MySql {
    async fn query<'a>(&'a mut self, query: &Statement) -> Attempt<BoxStream<'a, Attempt<Row>>> {
        let nulls_zero_dates = self.nulls_zero_dates;
        let prepared = self.connection.prep(query.sql.as_str()).await?;
        let rows = self.connection.exec_stream(prepared, parameters(query)).await?;
        let texts = move |row: mysql_async::Row| {
            row.unwrap().into_iter().map(|value| text(value, nulls_zero_dates)).collect()
        };
        Ok(rows.map_ok(texts).err_into().boxed())
    }

    async fn execute(&mut self, statement: &Statement) -> Attempt<()> {
        let sizes = statement.values.iter().map(|cell| cell.size_bytes() + VALUE_OVERHEAD_BYTES);
        if sizes.sum::<usize>() > self.max_packet_bytes {
            return Err(JobFailure::Refused(format!(
                "the row is larger than the server's max_allowed_packet of {} bytes",
                self.max_packet_bytes
            )));
        }
        Ok(self.connection.exec_drop(statement.sql.as_str(), parameters(statement)).await?)
    }

    async fn command(&mut self, sql: &str) -> Attempt<()> {
        Ok(self.connection.query_drop(sql).await?)
    }

    /// The server warns if the table's engine has no transactions.
    fn has_failed_to_undo(&self) -> bool {
        self.connection.get_warnings() > 0
    }

    async fn describe(&mut self, name: &str) -> Attempt<ServerTable> {
        let show = format!("SHOW COLUMNS FROM {}", quoted_table(Flavor::MySql, name));
        let columns: Vec<mysql_async::Row> = self.connection.query(show).await?;
        let mut parts = name_parts(name);
        let (table, database) = (parts.pop(), parts.pop());
        let path: Option<(String, String)> =
            self.connection.exec_first(PATH, (database, table)).await?;
        Ok(ServerTable {
            path: path.into_iter().flat_map(<[String; 2]>::from).collect(),
            columns: columns.iter().map(column).collect(),
        })
    }

    async fn agree_on_zone(&mut self, session: &str) -> Attempt<String> {
        match &self.zone {
            ConnectionZone::Local => Ok(session.to_owned()),
            ConnectionZone::Named(name) => Ok(name.clone()),
            ConnectionZone::Server => {
                let name: Option<String> = self.connection.query_first(SERVER_ZONE).await?;
                let name = name.unwrap_or_default();
                Zone::parse(&name).map(|_| name.clone()).map_err(|_| {
                    let message = format!("the server calls its zone '{name}', which is ambiguous");
                    let help = "name the zone in the URL, as in connectionTimeZone=Asia/Shanghai";
                    Error::script(message).with_help(help).into()
                })
            }
        }
    }

    /// With no such key, MySQL would add each update as another row.
    async fn check_writable(&mut self, settings: &JdbcSettings, upsert: &Statement) -> Attempt<()> {
        self.connection.prep(upsert.sql.as_str()).await?;
        let mut parts = name_parts(&settings.table);
        let (table, database) = (parts.pop(), parts.pop());
        let mut unique = BTreeMap::<String, BTreeSet<String>>::new();
        let columns: Vec<(String, Option<String>)> =
            self.connection.exec(UNIQUE_KEYS, (database, table)).await?;
        for (index, column) in columns {
            unique.entry(index).or_default().insert(column.unwrap_or_default());
        }
        let key: BTreeSet<_> = settings.key_names().into_iter().map(str::to_lowercase).collect();
        if key.is_empty() || unique.values().any(|columns| *columns == key) {
            return Ok(());
        }
        Err(no_unique_key(settings).into())
    }
}

/// Reads a row of `SHOW COLUMNS`, in which a type is such as `decimal(10,2) unsigned`.
fn column(row: &mysql_async::Row) -> ServerColumn {
    let field =
        |name: &str| row.get_opt::<String, _>(name).and_then(Result::ok).unwrap_or_default();
    let full_type = field("Type");
    let type_name = full_type.split(['(', ' ']).next().unwrap_or_default();
    let last_parameter = full_type.split(')').next().and_then(|it| it.rsplit(['(', ',']).next());
    let scale: u8 = last_parameter.and_then(|it| it.parse().ok()).unwrap_or(0);
    let rounding = match type_name {
        "date" => Some("DATE".to_owned()),
        "datetime" | "timestamp" => Some(format!("DATETIME({scale})")),
        "decimal" => Some(format!("DECIMAL(65, {scale})")),
        "time" => Some(format!("TIME({scale})")),
        _ => None,
    };
    ServerColumn {
        name: field("Field"),
        type_name: type_name.to_owned(),
        rounding,
        is_in_primary_key: field("Key") == "PRI",
    }
}

fn parameters(statement: &Statement) -> Vec<Value> {
    let value = |cell: &Cell| match cell {
        Cell::Null => Value::NULL,
        Cell::Boolean(it) => it.into(),
        Cell::Integer(it) => it.into(),
        // As text, what is no number is refused, rather than stored as something else.
        Cell::Float(it) if !it.is_finite() => it.to_string().into(),
        Cell::Double(it) if !it.is_finite() => it.to_string().into(),
        Cell::Float(it) => it.into(),
        Cell::Double(it) => it.into(),
        Cell::Text(it) => it.into(),
        Cell::Bytes(it) => it.into(),
    };
    statement.values.iter().map(value).collect()
}

fn text(value: Value, nulls_zero_dates: bool) -> Option<Vec<u8>> {
    let text = match value {
        Value::NULL => return None,
        Value::Date(0, 0, 0, ..) if nulls_zero_dates => return None,
        Value::Bytes(bytes) => return Some(bytes),
        Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            format!("{sign}{hours:02}:{minutes:02}:{seconds:02}.{micros:06}")
        }
        other => other.as_sql(true).replace('\'', ""),
    };
    Some(text.into_bytes())
}

impl From<mysql_async::Error> for JobFailure {
    fn from(error: mysql_async::Error) -> Self {
        use mysql_async::Error::{Driver, Io, Server};
        match error {
            Server(answer) if PASSING_CODES.contains(&answer.code) => Self::Passing(answer.message),
            Server(answer) if answer.code == 1690 && answer.message.contains(OTHER_KEY_MARK) => {
                Self::OtherKey
            }
            Server(answer) if REFUSAL_CODES.contains(&answer.code) => Self::Refused(answer.message),
            Server(answer) => Self::of_answer(&answer.state, answer.message),
            Io(IoError::Io(cause)) => Self::of_lost_connection(cause.to_string()),
            Io(IoError::Tls(cause)) => Self::of_transport(&cause),
            Driver(cause @ (DriverError::ConnectionClosed | DriverError::PacketOutOfOrder)) => {
                Self::Passing(cause.to_string())
            }
            Driver(DriverError::NoClientSslFlagFromServer) => {
                Self::Lasting(Error::io("the server does not offer TLS, which the URL demands"))
            }
            Driver(cause) => Self::of_transport(&cause),
            other => Self::of_transport(&other),
        }
    }
}
