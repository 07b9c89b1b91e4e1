//! The table `windrow_commits`, by which rows with no key are written exactly once.
//!
//! A job repeats its last commit when it resumes, and any commit whose answer was lost. Rows with a
//! key then overwrite themselves, but rows with none would be there twice. So the transaction that
//! adds such rows also stores the number of its commit, in one row for each sink of each job.

use std::collections::BTreeSet;

use async_trait::async_trait;
use md5::{Digest, Md5};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::json;
use uuid::Uuid;

use super::address::Flavor;
use super::cell::Cell;
use super::client::{Attempt, JobFailure};
use super::database::{Connection, Database, Request};
use super::dialect::{Dialect, Statement};
use crate::connector::ONLY_COMMIT;
use crate::error::{Error, Result};

const TABLE: &str = "windrow_commits";

/// One sink of one job.
#[derive(Debug, Clone)]
pub(super) struct Writer {
    pub(super) id: String,
    /// The job's `pipeline.name`, or else what its script calls the table.
    pub(super) name: String,
}

/// The last commit of a writer.
pub(super) struct LastCommit {
    pub(super) number: u64,
    /// The positions within the commit of the rows that the server refused.
    pub(super) refused: BTreeSet<u64>,
}

impl Writer {
    /// The id of a new writer. It is the same in every run of the job that has this commit `user`.
    pub(super) fn new_id(user: &str, declared_name: &str) -> String {
        Uuid::from_bytes(Md5::digest(format!("{user}/{declared_name}")).into()).to_string()
    }

    /// Reads its last commit, and keeps others from changing that until the transaction ends.
    pub(super) async fn lock(&self, connection: &mut Connection) -> Attempt<LastCommit> {
        let dialect = &connection.dialect;
        let (table, id) = (dialect.name_in_schema(TABLE), Cell::Text(self.id.clone()));
        let unless_there = match dialect.flavor() {
            Flavor::MySql => "ON DUPLICATE KEY UPDATE writer = writer",
            Flavor::Postgres => "ON CONFLICT DO NOTHING",
        };
        let values = [id.clone(), sink_name(dialect, &self.name)];
        let insert = statement(dialect, values, |[id, sink]| {
            format!("INSERT INTO {table} VALUES ({id}, {sink}, 0, '[]') {unless_there}")
        });
        let mut select = statement(dialect, [id], |[id]| {
            format!(
                "SELECT CONCAT('[', commit_number, ',', refused_rows, ']') FROM {table} \
                 WHERE writer = {id} FOR UPDATE"
            )
        });
        connection.client.execute(&insert).await?;
        let json = select.attempt(connection).await?.concat().pop().flatten().unwrap_or_default();
        let (number, refused) = serde_json::from_slice(&json)
            .map_err(|_| Error::data(format!("the job's row in {table} is damaged")))?;
        Ok(LastCommit { number, refused })
    }

    /// Replaces what [`Self::lock`] has read.
    pub(super) async fn record(
        &self,
        connection: &mut Connection,
        last: &LastCommit,
    ) -> Attempt<()> {
        let table = connection.dialect.name_in_schema(TABLE);
        let (number, refused) =
            (Cell::Integer(last.number as i64), json!(last.refused).to_string());
        let values = [number, Cell::Text(refused), Cell::Text(self.id.clone())];
        let update = statement(&connection.dialect, values, |[number, refused, id]| {
            format!(
                "UPDATE {table} SET commit_number = {number}, refused_rows = {refused} \
                 WHERE writer = {id}"
            )
        });
        connection.client.execute(&update).await
    }

    pub(super) async fn remove(&self, database: &mut Database) -> Result<()> {
        let dialect = database.dialect().await?;
        let mut delete = statement(&dialect, [Cell::Text(self.id.clone())], |[id]| {
            format!("DELETE FROM {} WHERE writer = {id}", dialect.name_in_schema(TABLE))
        });
        database.send(&mut delete).await.map(drop)
    }

    async fn try_out(&self, connection: &mut Connection) -> Attempt<u64> {
        connection.client.command("START TRANSACTION").await?;
        let tried = async {
            let last = self.lock(connection).await?;
            self.record(connection, &last).await.map(|()| last.number)
        };
        let number = tried.await;
        connection.client.command("ROLLBACK").await?;
        number
    }
}

/// Checks that the writer can use the table, which is created if need be. The answer is the number
/// of its last commit, or else the obstacle.
#[async_trait]
impl Request for Writer {
    type Answer = Result<u64>;

    async fn attempt(&mut self, connection: &mut Connection) -> Attempt<Result<u64>> {
        let lasting = |tried: Attempt<u64>| match tried {
            Err(passing @ JobFailure::Passing(_)) => Err(passing),
            tried => Ok(tried.map_err(Error::from)),
        };
        // A user who may not create tables is refused even if the table exists.
        if let Ok(number) = lasting(self.try_out(connection).await)? {
            return Ok(Ok(number));
        }
        let create = definition(&connection.dialect);
        let created = lasting(connection.client.command(&create).await.map(|()| 0))?;
        // Another job may have created it at the same moment.
        Ok(lasting(self.try_out(connection).await)?.or_else(|error| created.and(Err(error))))
    }
}

/// The statement that creates the table.
pub(super) fn definition(dialect: &Dialect) -> String {
    let long_text = if dialect.flavor() == Flavor::MySql { "LONGTEXT" } else { "TEXT" };
    format!(
        "CREATE TABLE IF NOT EXISTS {} (writer VARCHAR(36) PRIMARY KEY, sink TEXT NOT NULL, \
         commit_number BIGINT NOT NULL, refused_rows {long_text} NOT NULL)",
        dialect.name_in_schema(TABLE)
    )
}

/// Whether a job that never ends has added rows to the table, as a writer of this `name`, and the
/// table has not been emptied since.
pub(super) async fn exist(database: &mut Database, name: &str) -> Result<bool> {
    let dialect = database.dialect().await?;
    let table = dialect.name_in_schema(TABLE);
    let mut commits = statement(&dialect, [sink_name(&dialect, name)], |[sink]| {
        format!(
            "SELECT sink FROM {table} WHERE sink = {sink} AND commit_number < {ONLY_COMMIT} LIMIT 1"
        )
    });
    // The table of commits may not exist.
    Ok(database.send(&mut commits).await.is_ok_and(|rows| !rows.is_empty())
        && database.has_rows().await? != Some(false))
}

/// Such as `shop.orders as sink`. It is ASCII, which any character set holds.
fn sink_name(dialect: &Dialect, writer: &str) -> Cell {
    let name = format!("{} as {writer}", dialect.table.path.join("."));
    Cell::Text(utf8_percent_encode(&name, CONTROLS).to_string())
}

/// `sql` is given the markers of `values`, and must use them in their order.
fn statement<const N: usize>(
    dialect: &Dialect,
    values: [Cell; N],
    sql: impl FnOnce([String; N]) -> String,
) -> Statement {
    let mut statement = Statement::default();
    statement.sql = sql(values.map(|cell| dialect.parameter(&mut statement, cell)));
    statement
}
