//! What a cluster has: its id, a table's partitions, and where each of them begins and ends.

use std::sync::Arc;

use rdkafka::consumer::Consumer as _;

use super::connection::{Connection, PartitionId};
use super::settings::{KafkaSettings, Topics};
use crate::error::{Error, Result};
use crate::options::nearest;

/// A connection that fetches no messages, so that no question waits behind a fetch. It is told
/// the true end of a partition, even while a transaction is open in it.
#[derive(Clone)]
pub(super) struct Cluster {
    pub(super) connection: Connection,
    pub(super) settings: Arc<KafkaSettings>,
}

/// One answer to the question which partitions there are.
pub(super) struct Listing {
    /// The table's partitions, sorted.
    pub(super) ids: Vec<PartitionId>,
    /// How many partitions the answer had, those of other topics included.
    pub(super) size: usize,
    /// `None` for brokers that tell no id.
    pub(super) cluster_id: Option<String>,
}

impl Cluster {
    /// `task` completes "cannot …".
    pub(super) fn connect(settings: Arc<KafkaSettings>, task: &str) -> Result<Self> {
        let fixed =
            [("isolation.level", "read_uncommitted"), ("allow.auto.create.topics", "false")];
        let connection = Connection::open(&settings.properties.config(&[], &fixed), task)?;
        Ok(Self { connection, settings })
    }

    pub(super) async fn list(&self) -> Result<Listing> {
        let settings = Arc::clone(&self.settings);
        let list = self.connection.ask(move |client, timeout| {
            let metadata = client.fetch_metadata(settings.topics.only(), timeout)?;
            let (mut ids, mut size) = (Vec::new(), 0);
            for topic in metadata.topics() {
                size += topic.partitions().len();
                if settings.topics.contains(topic.name()) {
                    let id = |number| PartitionId { topic: topic.name().to_owned(), number };
                    ids.extend(topic.partitions().iter().map(|partition| id(partition.id())));
                }
            }
            ids.sort();
            Ok(Listing { ids, size, cluster_id: client.client().fetch_cluster_id(timeout) })
        });
        list.await
    }

    /// Fails if a topic that the table names has none of the partitions `ids`.
    pub(super) async fn check_topics(&self, ids: &[PartitionId]) -> Result<()> {
        let Topics::List(names) = &self.settings.topics else { return Ok(()) };
        let Some(name) = names.iter().find(|name| ids.iter().all(|id| id.topic != **name)) else {
            return Ok(());
        };
        let all = self.connection.ask(|client, timeout| client.fetch_metadata(None, timeout));
        let all = all.await?;
        let kafka = self.settings.kafka();
        let error =
            Error::io(format!("{kafka} has no topic '{name}', or none that this user may see"));
        let near = nearest(name, all.topics().iter().map(|topic| topic.name()));
        Err(near.iter().fold(error, |e, near| e.with_help(format!("did you mean '{near}'?"))))
    }
}
