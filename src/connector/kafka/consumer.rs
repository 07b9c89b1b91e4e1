//! The client that fetches a table's messages, and keeps the offsets of its group.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::KafkaError;
use tokio::sync::{Notify, Semaphore};

use super::client::{self, Listener, blocking};
use super::cluster::Cluster;
use super::connection::{Client, Connection, PartitionId, list, offset_in};
use super::queue::Queue;
use super::settings::KafkaSettings;
use crate::error::{Error, Result};

/// How long a job waits for the group to take its offsets.
const COMMIT_WAIT: Duration = Duration::from_secs(3);

/// A partition's queue is full at either limit, and is then not fetched for.
const DEFAULTS: [(&str, &str); 7] = [
    // librdkafka assigns partitions only to a consumer that has a group.
    ("group.id", "windrow"),
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
    ("queued.min.messages", "20000"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "5"),
    // A queue that has run dry waits for the fetch that is under way for the others.
    ("fetch.wait.max.ms", "50"),
];

const FIXED: [(&str, &str); 4] = [
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
];

/// The offsets that a partition has.
///
/// ```text
/// low                  end.readable          end.high
///  [── can be read ───────)── behind an open ───)
///                             transaction
/// ```
#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    pub(super) low: i64,
    pub(super) end: End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct End {
    /// Kafka's last stable offset, or `high` if the table reads uncommitted messages.
    pub(super) readable: i64,
    /// The offset after the last message.
    pub(super) high: i64,
}

impl End {
    pub(super) fn has_open_transaction(self) -> bool {
        self.readable < self.high
    }
}

#[derive(Clone)]
pub(super) struct Consumer {
    connection: Connection,
    pub(super) cluster: Cluster,
    committing: Arc<Semaphore>,
}

impl Consumer {
    pub(super) fn connect(settings: Arc<KafkaSettings>) -> Result<Self> {
        let task = format!("read '{}' from {}", settings.topics, settings.kafka());
        let connection = Connection::open(&settings.properties.config(&DEFAULTS, &FIXED), &task)?;
        let cluster = Cluster::connect(settings, &task)?;
        Ok(Self { connection, cluster, committing: Arc::new(Semaphore::new(1)) })
    }

    pub(super) fn settings(&self) -> &KafkaSettings {
        &self.cluster.settings
    }

    pub(super) fn listener(&self) -> &Listener {
        self.connection.listener()
    }

    pub(super) async fn bounds(&self, ids: &[PartitionId]) -> Result<Vec<Bounds>> {
        let low = self.cluster.connection.edges(ids, Offset::Beginning).await?;
        let both = low.into_iter().zip(self.ends(ids).await?);
        Ok(both.map(|(low, end)| Bounds { low, end }).collect())
    }

    pub(super) async fn ends(&self, ids: &[PartitionId]) -> Result<Vec<End>> {
        // In this order, a message that arrives in between does not look like an open transaction.
        let high = self.cluster.connection.edges(ids, Offset::End).await?;
        let both = high.into_iter().zip(self.connection.edges(ids, Offset::End).await?);
        Ok(both.map(|(high, readable)| End { readable: readable.min(high), high }).collect())
    }

    /// The offsets of the table's group.
    pub(super) async fn committed(&self, ids: &[PartitionId]) -> Result<Vec<Option<i64>>> {
        if self.settings().group().is_none() {
            return Ok(vec![None; ids.len()]);
        }
        self.connection.ask_offsets(ids, Offset::Invalid, Client::committed_offsets).await
    }

    /// Past the last message that was taken from the queue, and any markers of transactions.
    pub(super) async fn position(&self, id: &PartitionId) -> Result<Option<i64>> {
        let client = Arc::clone(&self.connection.client);
        Ok(blocking(move || client.position()).await?.ok().and_then(|all| offset_in(&all, id)))
    }

    /// Commits to the table's group. A failure is only logged, since no restart relies on this.
    pub(super) async fn commit(&self, offsets: Vec<(PartitionId, i64)>) {
        let Some(group) = self.settings().group().filter(|_| self.settings().commits_offsets)
        else {
            return;
        };
        let (client, group) = (Arc::clone(&self.connection.client), group.to_owned());
        let commit = async move {
            let turn = Arc::clone(&self.committing).acquire_owned().await;
            blocking(move || {
                let list = list(offsets.iter().map(|(id, offset)| (id, Offset::Offset(*offset))));
                if let Err(error) = list.and_then(|list| client.commit(&list, CommitMode::Sync)) {
                    let cause = client::words(&error);
                    tracing::warn!("cannot commit offsets to the group '{group}': {cause}");
                }
                drop(turn);
            })
            .await
        };
        let _ = tokio::time::timeout(COMMIT_WAIT, commit).await;
    }

    /// A queue for a partition that is not fetched yet. It notifies `arrivals` when it has messages.
    pub(super) fn queue(&self, id: &PartitionId, arrivals: Arc<Notify>) -> Result<Queue> {
        let queue = Queue::split(&self.connection.client, id, move || arrivals.notify_one());
        queue.ok_or_else(|| Error::internal(format!("{id} has no queue")))
    }

    /// Fetches a partition from `offset`, or no more. What its queue holds is discarded.
    pub(super) async fn fetch_from(&self, id: &PartitionId, offset: Option<i64>) -> Result<()> {
        let (client, id) = (Arc::clone(&self.connection.client), id.clone());
        let assign = move || {
            let only = list([(&id, offset.map_or(Offset::Invalid, Offset::Offset))])?;
            if client.assignment()?.find_partition(&id.topic, id.number).is_some() {
                client.incremental_unassign(&only)?;
            }
            offset.map_or(Ok(()), |_| client.incremental_assign(&only))
        };
        blocking(assign).await?.map_err(|error: KafkaError| Error::io(client::words(&error)))
    }
}
