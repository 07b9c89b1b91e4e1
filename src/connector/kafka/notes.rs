//! The note that a transaction leaves in the cluster: which job made it, and its number.
//!
//! It is the metadata of an offset, in a group that has the name of the transactional id. The
//! brokers take it only from a user who may read that group and the topic, and they forget it after
//! `offsets.retention.minutes`. So a note proves a commit, but a missing one proves nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};

use super::client::code_of;
use super::connection::{Connection, PartitionId, list};
use super::producer::{JobFailure, Producer};
use super::settings::KafkaSettings;
use crate::error::{Error, Result};

pub(super) struct Note {
    /// The job's [`Owner::user`](crate::connector::Owner::user).
    pub(super) user: String,
    pub(super) number: u64,
}

pub(super) struct Notes {
    connection: Connection,
}

impl Notes {
    /// With `waits_for_transactions`, [`Self::read`] waits while a note is not yet committed.
    pub(super) fn open(
        settings: &KafkaSettings,
        transactional_id: &str,
        waits_for_transactions: bool,
    ) -> Result<Self> {
        let isolation = if waits_for_transactions { "read_committed" } else { "read_uncommitted" };
        let fixed = [
            ("group.id", transactional_id),
            ("enable.auto.commit", "false"),
            ("isolation.level", isolation),
        ];
        let config = settings.properties.config(&[], &fixed);
        Ok(Self { connection: Connection::open(&config, &settings.writing())? })
    }

    /// The notes on the topics of the partitions `ids`. `None` if the user may not read the group.
    pub(super) async fn read(&self, ids: &[PartitionId]) -> Result<Option<Vec<Note>>> {
        let firsts: Arc<[_]> = ids.iter().filter(|id| id.number == 0).cloned().collect();
        if firsts.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let read = self.connection.ask(move |client, timeout| {
            let asked = list(firsts.iter().map(|id| (id, Offset::Invalid)))?;
            let offsets = match client.committed_offsets(asked, timeout) {
                Err(error) if code_of(&error) == Some(Code::GroupAuthorizationFailed) => None,
                Err(_) if client.context().is_group_denied.load(Ordering::Relaxed) => None,
                offsets => Some(offsets?),
            };
            let Some(offsets) = offsets else { return Ok(None) };
            offsets.elements().iter().try_for_each(|offset| offset.error())?;
            Ok(Some(offsets.elements().iter().filter_map(|it| parse(it.metadata())).collect()))
        });
        read.await
    }

    /// Adds a note on `topic` to the producer's transaction. False if the user may leave none, in
    /// which case the transaction is lost.
    pub(super) async fn leave(
        &self,
        producer: &mut Producer,
        topic: &str,
        note: &Note,
    ) -> Result<bool, JobFailure> {
        let group = self.connection.client.group_metadata();
        let group = group.ok_or_else(|| Error::internal("the consumer has no group"))?;
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, 0, Offset::Offset(0))?;
        let text = format!("{} {}", note.user, note.number);
        offsets.elements().iter_mut().for_each(|offset| offset.set_metadata(&text));
        producer.begin()?;
        let sent = producer
            .request(move |client, timeout| {
                client.send_offsets_to_transaction(&offsets, &group, timeout)
            })
            .await;
        match sent.as_ref().err().and_then(JobFailure::code) {
            Some(Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed) => Ok(false),
            _ => sent.map(|()| true),
        }
    }
}

fn parse(text: &str) -> Option<Note> {
    let (user, number) = text.rsplit_once(' ')?;
    Some(Note { user: user.to_owned(), number: number.parse().ok()? })
}
