//! The replication slot, which makes the server keep its log for a job.

use std::time::{Duration, Instant};

use super::client::Client;
use super::login::Connection;
use crate::connector::cdc::position::Transaction;
use crate::connector::cdc::settings::CdcSettings;
use crate::connector::jdbc::client::{Attempt, JobFailure};
use crate::error::Error;

/// The first half of the key of the advisory lock on a slot: `wndr` in ASCII.
const LOCK_CLASS: u32 = 0x776e_6472;

/// How often to ask whether transactions have ended, and after how long to say so.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const REPORT_AFTER: Duration = Duration::from_secs(5);

/// A slot that exists. A slot's name needs no escaping, since the options allow no sign in it.
pub(super) struct SlotStatus {
    /// It has forgotten the transactions before this place.
    pub(super) confirmed: u64,
    /// Whether the server has removed a part of the log that the slot needs.
    pub(super) is_lost: bool,
    is_active: bool,
}

/// `None` if there is no such slot.
pub(super) async fn status(client: &Client, name: &str) -> Attempt<Option<SlotStatus>> {
    let sql = format!(
        "SELECT plugin, database = current_database(), confirmed_flush_lsn, active, \
           restart_lsn IS NULL OR to_jsonb(s) ->> 'wal_status' = 'lost' \
         FROM pg_replication_slots s WHERE slot_name = '{name}'"
    );
    let Some(slot) = client.ask(&sql).await?.pop() else { return Ok(None) };
    let fault = match slot.text(0) {
        _ if !slot.is_true(1) => "belongs to another database".to_owned(),
        "pgoutput" if slot.text(2).is_empty() => return Err(in_use(name)),
        "pgoutput" => {
            return Ok(Some(SlotStatus {
                confirmed: slot.lsn(2)?,
                is_active: slot.is_true(3),
                is_lost: slot.is_true(4),
            }));
        }
        other => format!("has the plug-in {other}, and Windrow reads only pgoutput"),
    };
    Err(Error::script(format!("the slot `{name}` {fault}"))
        .with_help(format!(
            "choose another 'slot.name', or run SELECT pg_drop_replication_slot('{name}')"
        ))
        .into())
}

/// A connection that has the slot to itself. The server counts a slot as in use only while it
/// streams, so a lock keeps other jobs off it during the snapshot.
pub(super) async fn claim(client: &Client, settings: &CdcSettings) -> Attempt<Connection> {
    let (name, mut connection) = (&settings.slot, Connection::open(settings).await?);
    let key = u64::from(LOCK_CLASS) << 32 | u64::from(crc32fast::hash(name.as_bytes()));
    if !connection.command(&format!("SELECT 1 WHERE pg_try_advisory_lock({key})")).await?
        || status(client, name).await?.is_some_and(|it| it.is_active)
    {
        return Err(in_use(name));
    }
    Ok(connection)
}

fn in_use(name: &str) -> JobFailure {
    JobFailure::Passing(format!(
        "the slot `{name}` is in use, by another job or by another table of this one, and each \
         needs a 'slot.name' of its own"
    ))
}

/// Makes a slot, or a copy `of` another. A temporary one ends with `connection`.
pub(super) async fn create(
    connection: &mut Connection,
    name: &str,
    is_temporary: bool,
    of: Option<&str>,
) -> Attempt<()> {
    let sql = match of {
        Some(other) => {
            format!("SELECT pg_copy_logical_replication_slot('{other}', '{name}', {is_temporary})")
        }
        None => format!(
            "SELECT pg_create_logical_replication_slot('{name}', 'pgoutput', {is_temporary})"
        ),
    };
    patiently(connection.command(&sql)).await.map(drop)
}

/// Waits until all the transactions that have begun to write have ended. One that has its commit in
/// the log can be hidden for a while longer, as when it waits for a standby.
pub(super) async fn await_transactions(client: &Client) -> Attempt<()> {
    const NEWEST: &str = "SELECT CASE WHEN pg_is_in_recovery() \
                          THEN txid_snapshot_xmax(txid_current_snapshot()) ELSE txid_current() END";
    let newest: u64 = client.ask_one(NEWEST).await?.number(0);
    let have_ended = format!("SELECT txid_snapshot_xmin(txid_current_snapshot()) >= {newest}");
    let wait = async {
        while !client.ask_one(&have_ended).await?.is_true(0) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    patiently(wait).await
}

/// Waits until queries see `transaction`, which is in the log.
pub(super) async fn await_visible(client: &Client, transaction: Transaction) -> Attempt<()> {
    while !client.view().await?.sees(transaction) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn patiently<T>(work: impl Future<Output = T>) -> T {
    let (mut work, began) = (std::pin::pin!(work), Instant::now());
    if let Ok(outcome) = tokio::time::timeout(REPORT_AFTER, &mut work).await {
        return outcome;
    }
    tracing::warn!(
        "waiting for the server's open transactions to end; pg_stat_activity lists them"
    );
    let outcome = work.await;
    tracing::info!("they have ended after {} s", began.elapsed().as_secs());
    outcome
}
