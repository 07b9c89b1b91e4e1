//! Writing rows in one transaction, and finding those that the server refuses.
//!
//! A statement has many rows, and a server refuses all of them for one. The transaction is then
//! done again with a savepoint before each statement, and a statement that is refused is halved
//! until the row stands alone. Halving also parts two keys that a column's type makes equal, which
//! PostgreSQL does not take in one statement.

use std::collections::BTreeSet;
use std::ops::Range;

use async_trait::async_trait;

use super::address::Flavor;
use super::cell::Cell;
use super::client::{Attempt, JobFailure};
use super::commits::{LastCommit, Writer};
use super::database::{Connection, Request};
use super::dialect::{Statement, portions};
use super::flush::RowChange;
use super::spool::Spool;
use crate::connector::refusal::RefusedRows;
use crate::error::Error;

/// How much of a refused row an error quotes.
const QUOTED_CHARS: usize = 200;

pub(super) struct Transaction<'a> {
    pub(super) rows: &'a Spool,
    pub(super) repetition: Repetition<'a>,
    /// Gets the rows that the last attempt has set aside.
    pub(super) refused: &'a mut RefusedRows,
}

/// What is done about a transaction that may have been committed before.
#[derive(Clone, Copy)]
pub(super) enum Repetition<'a> {
    /// It is written again.
    Allowed,
    /// `windrow_commits` tells whether this writer has made the commit with this number.
    Checked(&'a Writer, u64),
    /// The job fails.
    Forbidden,
}

/// The position of a key within the transaction, and its changes that are still to be tried.
type History<'a> = (u64, &'a [RowChange]);

/// One go at a transaction.
struct Pass<'a> {
    connection: &'a mut Connection,
    refused: &'a mut RefusedRows,
    /// The positions of the rows in `refused`.
    positions: BTreeSet<u64>,
    has_savepoints: bool,
}

#[async_trait]
impl Request for Transaction<'_> {
    type Answer = ();

    async fn attempt(&mut self, connection: &mut Connection) -> Attempt<()> {
        self.refused.take();
        let (refused, positions) = (&mut *self.refused, BTreeSet::new());
        let mut pass = Pass { connection, refused, positions, has_savepoints: false };
        match pass.run(self.rows, self.repetition).await {
            Err(refusal @ (JobFailure::Refused(_) | JobFailure::OtherKey)) => {
                pass.undo("ROLLBACK", refusal).await?;
                pass.has_savepoints = true;
                pass.run(self.rows, self.repetition).await
            }
            outcome => outcome,
        }
    }
}

impl Pass<'_> {
    async fn run(&mut self, rows: &Spool, repetition: Repetition<'_>) -> Attempt<()> {
        self.connection.client.command("START TRANSACTION").await?;
        if self.has_savepoints && self.connection.dialect.flavor() == Flavor::Postgres {
            // A deferred constraint would refuse the COMMIT, and name no row.
            self.connection.client.command("SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        match repetition {
            Repetition::Allowed | Repetition::Forbidden => self.write(rows, None).await?,
            Repetition::Checked(writer, number) => {
                let last = writer.lock(self.connection).await?;
                if last.number <= number {
                    // Of a commit that was made, only the refused rows are sent again, because the
                    // job may not have kept them.
                    self.write(rows, (last.number == number).then_some(&last.refused)).await?;
                    let refused = std::mem::take(&mut self.positions);
                    writer.record(self.connection, &LastCommit { number, refused }).await?;
                }
            }
        }
        match (self.connection.client.command("COMMIT").await, repetition) {
            (Err(JobFailure::Passing(cause)), Repetition::Forbidden) => Err(Error::io(format!(
                "the server did not confirm the commit: {cause}"
            ))
            .with_help(
                "the table has all of the job's rows or none; see which, before you run it again",
            )
            .into()),
            (outcome, _) => outcome,
        }
    }

    /// Writes the rows at the positions `only`, or else all.
    async fn write(&mut self, rows: &Spool, only: Option<&BTreeSet<u64>>) -> Attempt<()> {
        let mut first = 0;
        for at in 0..rows.len() {
            let flush = rows.get(at)?;
            let mut histories =
                Vec::from_iter((first..).zip(flush.histories.iter().map(Vec::as_slice)));
            first += histories.len() as u64;
            histories.retain(|(position, _)| only.is_none_or(|only| only.contains(position)));
            while !histories.is_empty() {
                let (deletes, upserts): (Vec<_>, Vec<_>) =
                    histories.into_iter().partition(|(_, changes)| changes[0].is_delete);
                histories = self.write_newest(&deletes).await?;
                histories.extend(self.write_newest(&upserts).await?);
            }
        }
        Ok(())
    }

    /// Writes the newest change of each key, all of which are of one kind. Gives the older changes
    /// of the keys whose newest was refused.
    async fn write_newest<'h>(&mut self, histories: &[History<'h>]) -> Attempt<Vec<History<'h>>> {
        let rows: Vec<&Vec<Cell>> =
            histories.iter().map(|(_, changes)| &changes[0].values).collect();
        let (mut older, mut start) = (Vec::new(), 0);
        for count in Vec::from_iter(portions(&rows).map(<[_]>::len)) {
            let mut ranges: Vec<Range<usize>> = Vec::from_iter(Some(start..start + count));
            start += count;
            while let Some(range) = ranges.pop() {
                let (position, changes) = histories[range.start];
                let statement = match changes[0].is_delete {
                    true => self.connection.dialect.delete(&rows[range.clone()]),
                    false => self.connection.dialect.upsert(&rows[range.clone()]),
                };
                let Some(refusal) = self.execute(&statement).await? else { continue };
                if range.len() > 1 {
                    let middle = range.start.midpoint(range.end);
                    ranges.extend([middle..range.end, range.start..middle]);
                } else {
                    self.set_aside(&changes[0], refusal).await?;
                    self.positions.insert(position);
                    older.extend((changes.len() > 1).then(|| (position, &changes[1..])));
                }
            }
        }
        Ok(older)
    }

    /// With savepoints, a statement that is refused is undone, and the refusal is the answer.
    async fn execute(&mut self, statement: &Statement) -> Attempt<Option<JobFailure>> {
        if !self.has_savepoints {
            return self.connection.client.execute(statement).await.map(|()| None);
        }
        self.connection.client.command("SAVEPOINT windrow").await?;
        let refusal = match self.connection.client.execute(statement).await {
            Err(refusal @ (JobFailure::Refused(_) | JobFailure::OtherKey)) => {
                Some(self.undo("ROLLBACK TO SAVEPOINT windrow", refusal).await?)
            }
            outcome => outcome.map(|()| None)?,
        };
        self.connection.client.command("RELEASE SAVEPOINT windrow").await?;
        Ok(refusal)
    }

    /// Runs `rollback`, and gives `refusal` back. It fails if sending the rows again would double some.
    async fn undo(&mut self, rollback: &str, refusal: JobFailure) -> Attempt<JobFailure> {
        let Connection { client, dialect } = &mut *self.connection;
        client.command(rollback).await?;
        if client.has_failed_to_undo() && dialect.settings.key.is_empty() {
            let help = "the rows before that one stay, because the table's engine has no \
                        transactions; InnoDB has them";
            return Err(Error::from(refusal).with_help(help).into());
        }
        Ok(refusal)
    }

    async fn set_aside(&mut self, change: &RowChange, refusal: JobFailure) -> Attempt<()> {
        let record = change.record(&self.connection.dialect.settings);
        let cause = match refusal {
            JobFailure::OtherKey => self.explain_other_key(&change.values).await?,
            refusal => refusal.into(),
        };
        let action = if change.is_delete { "the key to delete" } else { "the row" };
        let ending = if record.chars().count() > QUOTED_CHARS { "…" } else { "" };
        let cause = cause.with_help(format!("{action} is {record:.QUOTED_CHARS$}{ending}"));
        Ok(self.refused.add(cause, record)?)
    }

    /// Tells whether `row` has met another key by the key's collation, or in some other index.
    async fn explain_other_key(&mut self, row: &[Cell]) -> Attempt<Error> {
        let dialect = &self.connection.dialect;
        let (names, mut query) = (dialect.settings.key_names().join(", "), dialect.equal_key(row));
        let Some(stored) = query.attempt(self.connection).await?.pop() else {
            return Ok(Error::data(format!(
                "the row would replace one with another ({names}), because a unique index on other \
                 columns, or on a prefix, takes the two rows for duplicates"
            )));
        };
        let stored = stored.iter().flatten().map(|value| String::from_utf8_lossy(value));
        Ok(Error::data(format!(
            "the row would replace the one with the key ('{}'), because the collation of ({names}) \
             ignores case, accents or trailing spaces",
            Vec::from_iter(stored).join("', '")
        ))
        .with_help(
            "to keep both rows, give the column a binary collation: utf8mb4_0900_bin in MySQL, or \
             utf8mb4_nopad_bin in MariaDB",
        )
        .with_help("to make them one row, give them one key in the query, such as LOWER(TRIM(…))"))
    }
}
