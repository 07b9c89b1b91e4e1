//! PostgreSQL.

use std::error::Error as StdError;
use std::fmt::Write;

use async_trait::async_trait;
use bytes::BytesMut;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use native_tls::{Certificate, TlsConnector};
use postgres_native_tls::MakeTlsConnector;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::{Attempt, Client, JobFailure, KEEPALIVE, no_unique_key};
use crate::connector::jdbc::address::{Address, Flavor, Tls};
use crate::connector::jdbc::cell::{Cell, Row};
use crate::connector::jdbc::dialect::{Statement, quoted_table};
use crate::connector::jdbc::server_table::{ServerColumn, ServerTable};
use crate::connector::jdbc::settings::JdbcSettings;
use crate::error::Error;

/// Dates as ISO has them, and floats with all their digits.
const SESSION: &str = "SET DateStyle = ISO; SET extra_float_digits = 3";

const PATH: &str = "SELECT CAST(ARRAY[current_database(), nspname, relname] AS text[]) \
                    FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
                    WHERE pg_class.oid = to_regclass($1)";

const COLUMNS: &str = "SELECT CAST(attname AS text), CAST(typname AS text), \
                       CASE WHEN typname IN ('numeric', 'time', 'timestamp', 'timestamptz') \
                       THEN format_type(atttypid, atttypmod) END, \
                       EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid \
                       AND contype = 'p' AND attnum = ANY (conkey)) \
                       FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
                       WHERE attrelid = to_regclass($1) AND attnum > 0";

/// The server's function that checks a row against a policy. Its refusals have the SQLSTATE of a
/// missing right.
const POLICY_CHECK: &str = "ExecWithCheckOptions";

const PASSING_STATES: [SqlState; 7] = [
    SqlState::ADMIN_SHUTDOWN,
    SqlState::CANNOT_CONNECT_NOW,
    SqlState::CRASH_SHUTDOWN,
    SqlState::IDLE_SESSION_TIMEOUT,
    SqlState::LOCK_NOT_AVAILABLE,
    SqlState::READ_ONLY_SQL_TRANSACTION,
    SqlState::TOO_MANY_CONNECTIONS,
];

type Failure = Box<dyn StdError + Send + Sync>;

pub(in crate::connector) struct Postgres {
    pub(in crate::connector) client: tokio_postgres::Client,
    /// Moves the bytes. The client reports its failure.
    _connection: SpawnedTask<Result<(), tokio_postgres::Error>>,
}

pub(super) async fn connect(
    address: &Address,
    issuers: Option<Vec<u8>>,
) -> Attempt<Box<dyn Client>> {
    Ok(Box::new(open(address, issuers).await?))
}

pub(in crate::connector) async fn open(
    address: &Address,
    issuers: Option<Vec<u8>>,
) -> Attempt<Postgres> {
    let mut config = tokio_postgres::Config::new();
    config.host(&address.host).port(address.port).application_name("windrow");
    config.keepalives_idle(KEEPALIVE).ssl_mode(match address.tls {
        Tls::Off => SslMode::Disable,
        Tls::IfOffered => SslMode::Prefer,
        Tls::Required | Tls::CheckIssuer | Tls::CheckHost => SslMode::Require,
    });
    address.user.iter().fold(&mut config, |config, user| config.user(user));
    address.password.iter().fold(&mut config, |config, password| config.password(password));
    address.database.iter().fold(&mut config, |config, name| config.dbname(name));
    let tls = tls(address.tls, issuers)?;
    let (client, connection) = config.connect(MakeTlsConnector::new(tls)).await?;
    let connection = SpawnedTask::spawn(connection);
    client.batch_execute(SESSION).await?;
    if let Some(schemas) = &address.schemas {
        client.execute("SELECT set_config('search_path', $1, false)", &[schemas]).await?;
    }
    Ok(Postgres { client, _connection: connection })
}

pub(in crate::connector) fn tls(wanted: Tls, issuers: Option<Vec<u8>>) -> Attempt<TlsConnector> {
    let failed = |error| Error::io(error).context("cannot set up TLS");
    let mut builder = TlsConnector::builder();
    if let Some(issuers) = issuers {
        builder.disable_built_in_roots(true);
        for issuer in Certificate::stack_from_pem(&issuers).map_err(failed)? {
            builder.add_root_certificate(issuer);
        }
    }
    builder.danger_accept_invalid_certs(wanted < Tls::CheckIssuer);
    Ok(builder.danger_accept_invalid_hostnames(wanted < Tls::CheckHost).build().map_err(failed)?)
}

#[async_trait]
impl Client for Postgres {
    async fn query<'a>(&'a mut self, query: &Statement) -> Attempt<BoxStream<'a, Attempt<Row>>> {
        let rows = self.client.query_raw(query.sql.as_str(), query.values.clone()).await?;
        let texts = |row: tokio_postgres::Row| {
            let text = |at| Ok(row.try_get::<_, Option<Raw>>(at)?.map(|raw| raw.0));
            (0..row.len()).map(text).collect::<Attempt<Row>>()
        };
        Ok(rows.err_into().map(move |row: Attempt<_>| texts(row?)).boxed())
    }

    async fn execute(&mut self, Statement { sql, values }: &Statement) -> Attempt<()> {
        Ok(self.client.execute_raw(sql.as_str(), values).await.map(drop)?)
    }

    async fn command(&mut self, sql: &str) -> Attempt<()> {
        Ok(self.client.batch_execute(sql).await?)
    }

    async fn describe(&mut self, name: &str) -> Attempt<ServerTable> {
        let column = |row: &tokio_postgres::Row| {
            Ok(ServerColumn {
                name: row.try_get(0)?,
                type_name: row.try_get(1)?,
                rounding: row.try_get(2)?,
                is_in_primary_key: row.try_get(3)?,
            })
        };
        for name in [name, &name.to_ascii_lowercase()] {
            let table = quoted_table(Flavor::Postgres, name);
            if let Some(path) = self.client.query_opt(PATH, &[&table]).await? {
                let columns = self.client.query(COLUMNS, &[&table]).await?;
                let columns = columns.iter().map(column).collect::<Attempt<_>>()?;
                return Ok(ServerTable { path: path.try_get(0)?, columns });
            }
        }
        Err(Error::script("the table does not exist").into())
    }

    /// The server itself converts a TIMESTAMP for a `timestamptz` column.
    async fn agree_on_zone(&mut self, session: &str) -> Attempt<String> {
        // As in POSIX, the server counts an offset westwards.
        let name = match session.split_at_checked(1) {
            Some(("+", offset)) => format!("UTC-{offset}"),
            Some(("-", offset)) => format!("UTC+{offset}"),
            _ => session.to_owned(),
        };
        self.client.execute("SELECT set_config('TimeZone', $1, false)", &[&name]).await?;
        Ok(session.to_owned())
    }

    async fn check_writable(&mut self, settings: &JdbcSettings, upsert: &Statement) -> Attempt<()> {
        let plan = format!("EXPLAIN {}", upsert.sql);
        match self.client.execute_raw(plan.as_str(), &upsert.values).await {
            Err(error) if error.code() == Some(&SqlState::INVALID_COLUMN_REFERENCE) => {
                Err(no_unique_key(settings).into())
            }
            planned => Ok(planned.map(drop)?),
        }
    }
}

/// A value as it was sent, which for `text` and `bytea` is the value itself.
struct Raw(Vec<u8>);

impl FromSql<'_> for Raw {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Failure> {
        Ok(Self(raw.to_vec()))
    }

    fn accepts(of: &Type) -> bool {
        [Type::TEXT, Type::BYTEA].contains(of)
    }
}

/// Sent as text, which the server reads as whichever type the statement needs.
impl ToSql for Cell {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Boolean(value) => write!(out, "{value}")?,
            Self::Integer(value) => write!(out, "{value}")?,
            Self::Float(value) => write!(out, "{value:?}")?,
            Self::Double(value) => write!(out, "{value:?}")?,
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self, Self::Bytes(_)) { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

impl From<tokio_postgres::Error> for JobFailure {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(answer) = error.as_db_error() else {
            return match error.is_closed() {
                true => Self::Passing(error.to_string()),
                false => Self::of_transport(&error),
            };
        };
        failure(answer.code(), [Some(answer.message()), answer.detail()], answer.routine())
    }
}

/// What the server's error means. `routine` is the server's function that raised it.
pub(in crate::connector) fn failure(
    state: &SqlState,
    message_and_detail: [Option<&str>; 2],
    routine: Option<&str>,
) -> JobFailure {
    let message = message_and_detail.into_iter().flatten().collect::<Vec<_>>().join(": ");
    if PASSING_STATES.contains(state) {
        return JobFailure::Passing(message);
    }
    // A row that is too large for an index, an exception of PL/pgSQL, or row-level security.
    if *state == SqlState::PROGRAM_LIMIT_EXCEEDED
        || state.code().starts_with("P0")
        || routine == Some(POLICY_CHECK)
    {
        return JobFailure::Refused(message);
    }
    JobFailure::of_answer(state.code(), message)
}
