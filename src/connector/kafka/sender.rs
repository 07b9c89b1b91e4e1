//! Delivering messages, and finding those that the brokers will never take.
//!
//! A broker refuses a whole batch, for its size or for one message in it. A message is blamed only
//! if it was alone in its batch. The others are sent again: in smaller batches if the size was at
//! fault, as the Java client does, and else half as many at a time.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::client::{self, Failure, code_of};
use super::encode::Outgoing;
use super::layout::Flavor;
use super::producer::{JobFailure, MAX_MESSAGE_BYTES, Producer, Transactional};
use super::settings::KafkaSettings;
use crate::error::{Error, Result};

/// The Java client's `batch.size`. librdkafka's own is more than many topics take.
const BATCH_BYTES: usize = 16 << 10;

/// The most that brokers allow by default. Flink asks for an hour, which they then refuse.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const SHORTEST_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(1);

/// The most messages that are sent again at a time. Each refusal may cost them all another trip.
const MAX_RESENT: usize = 8192;

const NO_SUCH_TOPIC: [Code; 4] = [
    Code::InvalidTopic,
    Code::TopicAuthorizationFailed,
    Code::UnknownTopic,
    Code::UnknownTopicOrPartition,
];

/// Takes a message that is refused for good, by its position, and the cause.
pub(super) type Refuse<'a> = &'a mut (dyn FnMut(usize, String) -> Result<()> + Send);

pub(super) struct Sender {
    settings: Arc<KafkaSettings>,
    transactional: Option<Transactional>,
    batch_bytes: usize,
    producer: Option<Producer>,
}

impl Sender {
    pub(super) fn new(settings: Arc<KafkaSettings>, transactional_id: Option<String>) -> Self {
        let batch_bytes = settings.properties.number("batch.size").unwrap_or(BATCH_BYTES);
        let timeout = chosen_timeout(&settings).unwrap_or(TRANSACTION_TIMEOUT);
        let transactional = transactional_id.map(|id| Transactional { id, timeout });
        Self { settings, transactional, batch_bytes, producer: None }
    }

    pub(super) fn transaction_timeout(&self) -> Option<Duration> {
        self.transactional.as_ref().map(|it| it.timeout)
    }

    pub(super) fn open_producer(&self) -> Option<&Producer> {
        self.producer.as_ref()
    }

    /// The producer, which is made if there is none. A transactional one has then taken its id over.
    pub(super) async fn producer(&mut self) -> Result<&mut Producer, JobFailure> {
        while self.producer.is_none() {
            let (settings, transactional) =
                (Arc::clone(&self.settings), self.transactional.as_ref());
            let producer = Producer::new(settings, self.batch_bytes, transactional)?;
            let producer = self.producer.insert(producer);
            let Some(Transactional { timeout, .. }) = &mut self.transactional else { break };
            let Err(setback) = producer.take_over().await else { break };
            let may_ask_for_less = setback.code() == Some(Code::InvalidTransactionTimeout)
                && chosen_timeout(&self.settings).is_none()
                && *timeout >= 2 * SHORTEST_TRANSACTION_TIMEOUT;
            if !may_ask_for_less {
                return Err(setback);
            }
            *timeout /= 2;
            self.close().await;
        }
        Ok(self.producer.as_mut().expect("the loop has made one"))
    }

    /// Drops the producer, and aborts its transaction.
    pub(super) async fn close(&mut self) {
        if let Some(producer) = self.producer.take() {
            producer.close().await;
        }
    }

    /// Refuses the messages that the client would not even send, which spares a transaction.
    pub(super) fn refuse_oversized(&self, messages: &[Outgoing], refuse: Refuse) -> Result<()> {
        let limit = self.settings.properties.number("message.max.bytes");
        let cause = || client::words(&KafkaError::MessageProduction(Code::MessageSizeTooLarge));
        let is_oversized =
            |at: &usize| messages[*at].content_bytes() > limit.unwrap_or(MAX_MESSAGE_BYTES);
        (0..messages.len()).filter(is_oversized).try_for_each(|at| refuse(at, cause()))
    }

    /// Sends the messages at the positions `chosen`, and tells which have failed.
    pub(super) async fn send_all(
        &mut self,
        messages: &[Outgoing],
        chosen: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<Failure>, JobFailure> {
        let producer = self.producer().await?;
        producer.begin()?;
        for at in chosen {
            producer.send(at, &messages[at]).await?;
        }
        Ok(producer.flush().await?)
    }

    /// Goes on with the `failures` among `messages`, until each is delivered or refused. What a
    /// transactional producer delivers here only shows that it is acceptable, and is aborted.
    pub(super) async fn sort_out(
        &mut self,
        messages: &[Outgoing],
        mut failures: Vec<Failure>,
        refuse: Refuse<'_>,
    ) -> Result<(), JobFailure> {
        if failures.is_empty() {
            return Ok(());
        }
        // An upsert that is sent again must not overtake a later one of its key.
        let keeps_newest =
            self.transactional.is_none() && self.settings.layout.flavor == Flavor::Upsert;
        let key = |at: usize| (&messages[at].topic, &messages[at].key);
        let mut newest_delivered = HashMap::new();
        let (mut sent, mut waiting) = (Vec::from_iter(0..messages.len()), VecDeque::new());
        let mut width = MAX_RESENT;
        loop {
            let mut failed: BTreeSet<_> = failures.iter().map(|(at, _)| *at).collect();
            for at in sent.into_iter().filter(|at| keeps_newest && !failed.contains(at)) {
                let newest = newest_delivered.entry(key(at)).or_insert(at);
                *newest = at.max(*newest);
            }
            if failed.is_empty() {
                width = MAX_RESENT.min(2 * width);
            } else {
                for (at, error) in self.blame(messages, failures, &mut width).await? {
                    failed.remove(&at);
                    refuse(at, client::words(&error))?;
                }
            }
            failed.into_iter().rev().for_each(|at| waiting.push_front(at));
            let is_outdated = |at: &usize| newest_delivered.get(&key(*at)) > Some(at);
            let next = std::iter::from_fn(|| waiting.pop_front()).filter(|at| !is_outdated(at));
            sent = next.take(width).collect();
            if sent.is_empty() {
                break;
            }
            failures = self.send_all(messages, sent.iter().copied()).await?;
        }
        if self.transactional.is_some() {
            self.close().await;
        }
        Ok(())
    }

    /// Picks the messages that are surely at fault. For any that may be, it makes the next batches
    /// smaller, or lowers the `width`, the number of messages that are sent next.
    async fn blame(
        &mut self,
        messages: &[Outgoing],
        failures: Vec<Failure>,
        width: &mut usize,
    ) -> Result<Vec<Failure>, JobFailure> {
        let with_codes = |codes: &[Code]| {
            let is_chosen =
                |it: &&Failure| code_of(&it.1).is_some_and(|code| codes.contains(&code));
            failures.iter().filter(is_chosen).cloned().collect::<Vec<_>>()
        };
        let too_large = with_codes(&[Code::MessageSizeTooLarge, Code::MessageBatchTooLarge]);
        let invalid = with_codes(&[Code::InvalidRecord, Code::InvalidTimestamp]);
        // A row that names its topic is at fault if there is no such topic for this user.
        let mut misdirected = with_codes(&NO_SUCH_TOPIC);
        misdirected.retain(|(at, _)| messages[*at].topic.is_some());
        if too_large.is_empty() && invalid.is_empty() && misdirected.is_empty() {
            return Err(self.cause(messages, &failures));
        }
        let fills_batch = |(at, _): &Failure| messages[*at].content_bytes() + 1 >= self.batch_bytes;
        let (mut guilty, batched): (Vec<_>, Vec<_>) = too_large.into_iter().partition(fills_batch);
        guilty.extend(misdirected);
        let must_split = batched.len() > 1;
        if must_split {
            self.batch_bytes /= 2;
        } else {
            guilty.extend(batched);
        }
        // librdkafka may give every message of a batch the error of the one that is invalid.
        if invalid.len() > 1 {
            *width = MAX_RESENT.min(invalid.len() / 2);
        } else {
            guilty.extend(invalid);
        }
        if must_split || self.transactional.is_some() {
            self.close().await;
        }
        guilty.sort_by_key(|(at, _)| *at);
        Ok(guilty)
    }

    /// The failure that has brought the others about. `failures` are not empty.
    fn cause(&self, messages: &[Outgoing], failures: &[Failure]) -> JobFailure {
        let is_consequence = |(_, error): &&Failure| {
            matches!(code_of(error), Some(Code::PurgeQueue | Code::PurgeInflight | Code::State))
        };
        let (at, error) = failures.iter().find(|it| !is_consequence(it)).unwrap_or(&failures[0]);
        if code_of(error) == Some(Code::UnknownTopicOrPartition) {
            let topic = messages[*at].topic(&self.settings);
            return Error::io(format!("there is no topic '{topic}'")).into();
        }
        error.clone().into()
    }
}

fn chosen_timeout(settings: &KafkaSettings) -> Option<Duration> {
    let millis = settings.properties.number("transaction.timeout.ms")?;
    Some(Duration::from_millis(millis as u64))
}
