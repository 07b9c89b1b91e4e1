//! A table's server, through connections that come and go.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;

use super::cell::{Cell, Row};
use super::client::{self, Attempt, Client, JobFailure};
use super::dialect::{Dialect, Statement};
use super::settings::JdbcSettings;
use super::zone::Shift;
use crate::error::{Error, Result};
use crate::outage::Outage;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    Write,
}

pub(super) struct Database {
    settings: Arc<JdbcSettings>,
    purpose: Purpose,
    /// `None` to wait for the server however long it takes.
    pub(super) retries: Option<usize>,
    /// The session's time zone, or `None` if times are to be sent as they are.
    zone: Option<String>,
    /// Taken while it is in use, so that work which is given up takes its connection along.
    connection: Option<Connection>,
}

pub(super) struct Connection {
    pub(super) client: Box<dyn Client>,
    pub(super) dialect: Arc<Dialect>,
}

/// Work that is done again, on a new connection, if its connection fails.
#[async_trait]
pub(super) trait Request: Send {
    type Answer: Send;

    async fn attempt(&mut self, connection: &mut Connection) -> Attempt<Self::Answer>;
}

/// A query.
#[async_trait]
impl Request for Statement {
    type Answer = Vec<Row>;

    async fn attempt(&mut self, connection: &mut Connection) -> Attempt<Vec<Row>> {
        connection.client.query(self).await?.try_collect().await
    }
}

/// Only needs a connection.
struct Connect;

#[async_trait]
impl Request for Connect {
    type Answer = Arc<Dialect>;

    async fn attempt(&mut self, connection: &mut Connection) -> Attempt<Arc<Dialect>> {
        Ok(Arc::clone(&connection.dialect))
    }
}

impl Database {
    /// Opens no connection. `zone` is the session's time zone.
    pub(super) fn new(
        settings: Arc<JdbcSettings>,
        purpose: Purpose,
        retries: Option<usize>,
        zone: &str,
    ) -> Self {
        Self { settings, purpose, retries, zone: Some(zone.to_owned()), connection: None }
    }

    /// Sends times as they are from now on, whatever the zones of the session and the URL.
    pub(super) fn ignore_zones(&mut self) {
        (self.zone, self.connection) = (None, None);
    }

    pub(super) fn ignores_zones(&self) -> bool {
        self.zone.is_none()
    }

    /// Connects and checks the table, unless there is a connection.
    pub(super) async fn dialect(&mut self) -> Result<Arc<Dialect>> {
        self.send(&mut Connect).await
    }

    /// Whether the table has any row. `None` if the user may not read it.
    pub(super) async fn has_rows(&mut self) -> Result<Option<bool>> {
        let sql = format!("SELECT NULL FROM {} LIMIT 1", self.dialect().await?.table_name());
        let rows = self.send(&mut Statement { sql, values: Vec::new() }).await;
        Ok(rows.ok().map(|rows| !rows.is_empty()))
    }

    /// A connection for work that cannot be repeated.
    pub(super) async fn take_connection(&mut self) -> Result<Connection> {
        loop {
            match self.connection.take() {
                Some(connection) => return Ok(connection),
                None => self.dialect().await?,
            };
        }
    }

    pub(super) fn failed(&self, error: impl Into<Error>) -> Error {
        error.into().context(format!("cannot {}", self.task()))
    }

    fn task(&self) -> String {
        let verb = if self.purpose == Purpose::Read { "read" } else { "write to" };
        format!("{verb} `{}` at {}", self.settings.table, self.settings.address)
    }

    pub(super) async fn send<R: Request>(&mut self, request: &mut R) -> Result<R::Answer> {
        let (mut outage, mut retries) = (Outage::new(self.task()), self.retries);
        loop {
            let is_reused = self.connection.is_some();
            match self.attempt(request).await {
                Ok(answer) => {
                    outage.end();
                    return Ok(answer);
                }
                // Servers close connections that have been idle.
                Err(JobFailure::Passing(_)) if is_reused => {}
                Err(JobFailure::Passing(cause)) if retries.is_none() => outage.wait(cause).await,
                Err(JobFailure::Passing(_)) if retries > Some(0) => {
                    retries = retries.map(|left| left - 1);
                    outage.pause().await;
                }
                Err(setback) => return Err(self.failed(setback)),
            }
        }
    }

    async fn attempt<R: Request>(&mut self, request: &mut R) -> Attempt<R::Answer> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => connect(&self.settings, self.purpose, self.zone.as_deref()).await?,
        };
        let answer = request.attempt(&mut connection).await?;
        self.connection = Some(connection);
        Ok(answer)
    }
}

async fn connect(
    settings: &Arc<JdbcSettings>,
    purpose: Purpose,
    zone: Option<&str>,
) -> Attempt<Connection> {
    let mut client = client::connect(settings).await?;
    let shift = match zone {
        Some(session) => Shift::between(session, &client.agree_on_zone(session).await?)?,
        None => None,
    };
    let table = client.describe(&settings.table).await?;
    let dialect = Arc::new(Dialect::new(Arc::clone(settings), table, shift));
    if purpose == Purpose::Write {
        let upsert = dialect.upsert(&[&vec![Cell::Null; settings.columns.len()]]);
        client.check_writable(settings, &upsert).await?;
    }
    Ok(Connection { client, dialect })
}
