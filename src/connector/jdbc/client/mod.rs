//! One connection to a server, whichever kind it is.

mod connect;
pub(in crate::connector) mod mysql;
pub(in crate::connector) mod postgres;

use std::error::Error as StdError;
use std::iter::successors;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;

pub(super) use self::connect::connect;
pub(in crate::connector) use self::connect::{issuers, within};
use super::cell::Row;
use super::dialect::Statement;
use super::server_table::ServerTable;
use super::settings::JdbcSettings;
use crate::error::Error;

/// The silence after which TCP asks whether the server is still there.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Why an attempt failed.
#[derive(Debug)]
pub(in crate::connector) enum JobFailure {
    /// Another attempt may work, on a new connection.
    Passing(String),
    /// The server does not take a row because of what it holds. The connection is still of use.
    Refused(String),
    /// As `Refused`, for a row that would replace one that has another key.
    OtherKey,
    Lasting(Error),
}

pub(in crate::connector) type Attempt<T> = Result<T, JobFailure>;

#[async_trait]
pub(super) trait Client: Send {
    async fn query<'a>(&'a mut self, query: &Statement) -> Attempt<BoxStream<'a, Attempt<Row>>>;

    async fn execute(&mut self, statement: &Statement) -> Attempt<()>;

    /// Runs a command that has no parameters, such as `COMMIT`.
    async fn command(&mut self, sql: &str) -> Attempt<()>;

    /// Whether the `ROLLBACK` that has just run has left rows in the table.
    fn has_failed_to_undo(&self) -> bool {
        false
    }

    /// Describes the table that `'table-name'` names.
    async fn describe(&mut self, name: &str) -> Attempt<ServerTable>;

    /// Makes the connection take times as a Java driver would whose JVM is in the zone `session`.
    /// Gives the zone in which the connection must then be sent a TIMESTAMP.
    async fn agree_on_zone(&mut self, session: &str) -> Attempt<String>;

    /// Fails unless the server would take the table's upserts, and treat them as such.
    async fn check_writable(&mut self, settings: &JdbcSettings, upsert: &Statement) -> Attempt<()>;
}

fn no_unique_key(settings: &JdbcSettings) -> Error {
    let key = settings.key_names().join(", ");
    Error::script(format!("the table has no primary or unique key on ({key}) to upsert by"))
        .with_help("add that key in the database, or declare the one that it has")
}

impl JobFailure {
    /// For a failure that is no answer of the server. It passes if the connection broke.
    pub(in crate::connector) fn of_transport(error: &(dyn StdError + 'static)) -> Self {
        let causes = || successors(Some(error), |error| (*error).source());
        let mut text = error.to_string();
        for cause in causes().map(ToString::to_string) {
            if !text.contains(&cause) {
                text += &format!(": {cause}");
            }
        }
        // OpenSSL reports a connection that ends in a handshake as an error of its own.
        if causes().any(|it| it.is::<std::io::Error>())
            || text.to_lowercase().contains("unexpected eof")
        {
            Self::of_lost_connection(text)
        } else {
            Self::Lasting(Error::io(text))
        }
    }

    /// For a connection that broke. OpenSSL's own words for its end would tell a user nothing.
    pub(in crate::connector) fn of_lost_connection(cause: String) -> Self {
        match cause.to_lowercase().contains("unexpected eof") {
            true => Self::Passing("the server has closed the connection".to_owned()),
            false => Self::Passing(cause),
        }
    }

    /// For an answer of the server, by its SQLSTATE.
    fn of_answer(state: &str, message: String) -> Self {
        match state.get(..2) {
            Some("08" | "40") => Self::Passing(message),
            // Two rows with one key, a value, a constraint, a view's condition, and a trigger.
            Some("21" | "22" | "23" | "44" | "45") => Self::Refused(message),
            Some("42") => Self::Lasting(Error::script(message)),
            _ => Self::Lasting(Error::io(message)),
        }
    }
}

impl From<Error> for JobFailure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl From<JobFailure> for Error {
    fn from(setback: JobFailure) -> Self {
        match setback {
            JobFailure::Passing(cause) => Self::io(cause),
            JobFailure::Refused(reason) => Self::data(reason),
            JobFailure::OtherKey => Self::data("the row would replace one that has another key"),
            JobFailure::Lasting(error) => error,
        }
    }
}
