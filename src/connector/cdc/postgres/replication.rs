//! The stream of a slot. A task of its own answers the server, even while the job takes no rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use pgwire_replication::Lsn;
use pgwire_replication::protocol::framing::write_copy_data;
use pgwire_replication::protocol::{ReplicationCopyData, parse_copy_data, unix_to_pg_timestamp};
use postgres_protocol::escape::escape_identifier;
use tokio::sync::{mpsc, watch};

use super::login::Connection;
use crate::connector::jdbc::client::{Attempt, JobFailure};
use crate::error::Error;

/// The server ends a connection that is silent for its `wal_sender_timeout`.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// How long a checkpoint waits for the server to be told of it.
const CONFIRM_WAIT: Duration = Duration::from_secs(1);

/// The most messages, and about the most bytes, that are handed on together.
const GROUP_MESSAGES: usize = 1024;
const GROUP_BYTES: usize = 1 << 20;

/// The way from a job's checkpoints to its slot.
#[derive(Debug, Clone, Default)]
pub(in crate::connector::cdc) struct Confirmations {
    /// Where the last durable checkpoint is in the log, and how much of that the server was told.
    durable: watch::Sender<u64>,
    told: watch::Sender<u64>,
    has_reported_end: Arc<AtomicBool>,
}

impl Confirmations {
    /// Lets the server forget the log before `at`.
    pub(in crate::connector::cdc) async fn confirm(&self, at: u64) {
        self.durable.send_replace(at);
        if self.durable.receiver_count() > 0 {
            drop(
                tokio::time::timeout(CONFIRM_WAIT, self.told.subscribe().wait_for(|it| *it >= at))
                    .await,
            );
        }
    }

    /// For a job that has been drained. Another job may still want to start where it has ended.
    pub(in crate::connector::cdc) fn report_end(&self, slot: &str) {
        if !self.has_reported_end.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "the slot `{slot}` makes the server keep its log; unless another job goes on from \
                 it, run SELECT pg_drop_replication_slot('{slot}')"
            );
        }
    }
}

#[derive(Debug)]
pub(super) enum Message {
    /// One of `pgoutput`.
    Data(Bytes),
    /// Every transaction that has its commit before this place has been sent.
    Progress(u64),
}

pub(super) struct Replication {
    messages: mpsc::Receiver<Vec<Message>>,
    task: SpawnedTask<Attempt<()>>,
}

struct Pump {
    connection: Connection,
    /// `None` for a temporary slot, which no checkpoint needs.
    confirmations: Option<Confirmations>,
    received: u64,
}

impl Replication {
    /// Streams the transactions that have their commits at `at` or later.
    pub(super) async fn start(
        mut connection: Connection,
        (slot, publication): (&str, &str),
        at: u64,
        confirmations: Option<Confirmations>,
    ) -> Attempt<Self> {
        let (slot, names) =
            (escape_identifier(slot), escape_identifier(publication).replace('\'', "''"));
        let options = format!("proto_version '1', publication_names '{names}'");
        connection
            .command(&format!("START_REPLICATION SLOT {slot} LOGICAL {} ({options})", Lsn(at)))
            .await?;
        let (sender, messages) = mpsc::channel(1);
        let task = SpawnedTask::spawn(Pump { connection, confirmations, received: 0 }.run(sender));
        Ok(Self { messages, task })
    }

    /// It may be cancelled, but not be called again after a failure.
    pub(super) async fn next(&mut self) -> Attempt<Vec<Message>> {
        match self.messages.recv().await {
            Some(messages) => Ok(messages),
            None => (&mut self.task).await.map_err(Error::internal)?.map(|()| Vec::new()),
        }
    }
}

impl Pump {
    async fn run(mut self, sender: mpsc::Sender<Vec<Message>>) -> Attempt<()> {
        let mut durable = self.confirmations.clone().unwrap_or_default().durable.subscribe();
        let (mut held, mut held_bytes) = (Vec::new(), 0);
        let mut status = tokio::time::interval(STATUS_INTERVAL);
        status.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let has_room =
                |held: &Vec<_>, bytes| held.len() < GROUP_MESSAGES && bytes < GROUP_BYTES;
            let mut next = tokio::select! {
                biased;
                _ = status.tick() => { self.confirm().await?; continue }
                Ok(()) = durable.changed() => { self.confirm().await?; continue }
                permit = sender.reserve(), if !held.is_empty() => {
                    permit.map_err(Error::internal)?.send(std::mem::take(&mut held));
                    held_bytes = 0;
                    continue;
                }
                next = self.connection.receive(), if has_room(&held, held_bytes) => Some(next),
            };
            while let Some(message) = next {
                let message = message?;
                held_bytes += message.payload.len();
                match message.tag {
                    b'd' => held.push(self.take(message.payload).await?),
                    b'c' | b'C' => {
                        return Err(JobFailure::Passing("the server is shutting down".to_owned()));
                    }
                    _ => {}
                }
                next = has_room(&held, held_bytes)
                    .then(|| self.connection.receive().now_or_never())
                    .flatten();
            }
        }
    }

    async fn take(&mut self, payload: Bytes) -> Attempt<Message> {
        match parse_copy_data(payload)? {
            ReplicationCopyData::XLogData { data, .. } => Ok(Message::Data(data)),
            ReplicationCopyData::KeepAlive { wal_end, reply_requested, .. } => {
                self.received = self.received.max(wal_end.as_u64());
                // A server that shuts down waits until all is confirmed, and so for the next
                // checkpoint. If no place is confirmed, it waits only until all is received.
                if reply_requested {
                    self.send_status(0).await?;
                }
                Ok(Message::Progress(wal_end.as_u64()))
            }
        }
    }

    async fn confirm(&mut self) -> Attempt<()> {
        let at = self.confirmations.as_ref().map_or(self.received, |it| *it.durable.borrow());
        self.send_status(at).await?;
        if let Some(confirmations) = &self.confirmations {
            confirmations.told.send_replace(at);
        }
        Ok(())
    }

    async fn send_status(&mut self, confirmed: u64) -> Attempt<()> {
        let now = unix_to_pg_timestamp(chrono::Utc::now().timestamp_micros()).cast_unsigned();
        let [received, confirmed, now] = [self.received, confirmed, now].map(u64::to_be_bytes);
        let status = [&b"r"[..], &received, &confirmed, &confirmed, &now, &[0]].concat();
        Ok(write_copy_data(&mut self.connection.socket, &status).await?)
    }
}
