//! The last resort for a commit that the first release prepared. That release kept no journal, so
//! where there is no note, only the topic can tell whether the commit was made.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::client::{self, blocking};
use super::cluster::Cluster;
use super::connection::{Client, PartitionId, list};
use super::encode::Outgoing;
use super::producer::JobFailure;

/// How long the search waits for the next message.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Whether the partitions `ids` have all of `messages`, committed. `None` if they lack some that
/// retention or compaction may have removed.
pub(super) async fn find(
    cluster: &Cluster,
    ids: &[PartitionId],
    messages: &[Outgoing],
) -> Result<Option<bool>, JobFailure> {
    tracing::info!("reading '{}' to see whether it has the last commit", cluster.settings.topics);
    // For each key and value, how many messages are still to be found.
    let mut missing = HashMap::new();
    for Outgoing { key, value, .. } in messages {
        let [key, value] = [key, value].map(|part| part.as_ref().map(|bytes| bytes.to_vec()));
        *missing.entry((key, value)).or_insert(0usize) += 1;
    }
    let fixed = [
        ("group.id", "windrow"),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("isolation.level", "read_committed"),
    ];
    let consumer: Client = client::create(&cluster.settings.properties.config(&[], &fixed))?;
    let (ids, kinds): (Arc<[_]>, _) = (ids.into(), missing.len());
    let searched = Arc::clone(&ids);
    let search = blocking(move || {
        for id in searched.iter() {
            consumer.assign(&list([(id, Offset::Beginning)])?)?;
            while !missing.is_empty() {
                let message = match consumer.poll(TIMEOUT) {
                    Some(Ok(message)) => message,
                    Some(Err(KafkaError::PartitionEOF(_))) => break,
                    // The search has no use for the group.
                    Some(Err(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed))) => {
                        continue;
                    }
                    Some(Err(error)) => return Err(error),
                    None => return Err(KafkaError::Global(Code::OperationTimedOut)),
                };
                let content = (message.key().map(Vec::from), message.payload().map(Vec::from));
                if let Some(count) = missing.remove(&content).filter(|count| *count > 1) {
                    missing.insert(content, count - 1);
                }
            }
        }
        Ok(missing.len())
    });
    let missing_kinds = search.await??;
    let starts = cluster.connection.edges(&ids, Offset::Beginning).await?;
    Ok(match missing_kinds {
        0 => Some(true),
        // A transaction is all or nothing, so the others were removed, or these are mere doubles.
        _ if missing_kinds < kinds || starts.iter().any(|start| *start > 0) => None,
        _ => Some(false),
    })
}
