//! Sending messages, and waiting until the brokers have answered for each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, PurgeConfig, ThreadedProducer};

use super::client::{self, Failure, Listener, ProducerEpoch, blocking};
use super::encode::Outgoing;
use super::settings::KafkaSettings;
use crate::error::{Error, Result};
use crate::outage::Outage;

const POLL: Duration = Duration::from_millis(2);

/// How long messages may wait for the brokers before the log says so.
const PATIENCE: Duration = Duration::from_secs(3);

/// How long a request to the coordinator of a transaction may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// librdkafka would let a silent connection last as long as a transaction may.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(60);

/// The Java client's `max.request.size`.
pub(super) const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// The Java client's defaults, where those of librdkafka differ.
const DEFAULTS: [(&str, &str); 2] =
    [("partitioner", "murmur2_random"), ("queue.buffering.max.kbytes", "32768")];

/// Why messages were not delivered.
pub(super) enum JobFailure {
    /// In librdkafka's terms, which tell whether a transaction is worth another try.
    Kafka(KafkaError),
    Final(Error),
}

impl JobFailure {
    pub(super) fn code(&self) -> Option<Code> {
        match self {
            Self::Kafka(error) => client::code_of(error),
            Self::Final(_) => None,
        }
    }
}

impl From<KafkaError> for JobFailure {
    fn from(error: KafkaError) -> Self {
        Self::Kafka(error)
    }
}

impl From<Error> for JobFailure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<JobFailure> for Error {
    fn from(setback: JobFailure) -> Self {
        match setback {
            JobFailure::Kafka(error) => Error::io(client::words(&error)),
            JobFailure::Final(error) => error,
        }
    }
}

/// What makes a producer transactional.
pub(super) struct Transactional {
    pub(super) id: String,
    /// How long the brokers let a transaction stay open.
    pub(super) timeout: Duration,
}

pub(super) type Client = ThreadedProducer<Listener>;

pub(super) struct Producer {
    client: Arc<Client>,
    settings: Arc<KafkaSettings>,
    is_transactional: bool,
    is_in_transaction: bool,
}

impl Producer {
    /// Makes a client, which connects later. A batch has at most `batch_bytes`, or one message.
    pub(super) fn new(
        settings: Arc<KafkaSettings>,
        batch_bytes: usize,
        transactional: Option<&Transactional>,
    ) -> Result<Self> {
        let properties = &settings.properties;
        let waits_for_all = properties.get("acks").is_none_or(|acks| ["all", "-1"].contains(&acks));
        // Either keeps the messages of a key in order when some are sent again.
        let order =
            if waits_for_all { ("enable.idempotence", "true") } else { ("max.in.flight", "1") };
        let size = ("message.max.bytes", &*MAX_MESSAGE_BYTES.to_string());
        let mut config = properties.config(&[&DEFAULTS[..], &[order, size]].concat(), &[]);
        config.set("batch.size", batch_bytes.to_string()).set("message.timeout.ms", "0");
        if let Some(Transactional { id, timeout }) = transactional {
            let millis = |time: Duration| time.as_millis().to_string();
            config
                .set("transactional.id", id)
                .set("transaction.timeout.ms", millis(*timeout))
                .set("message.timeout.ms", millis(*timeout))
                // After an outage librdkafka would go back to the bootstrap servers, and then wait
                // for ever for a coordinator that it has dismissed.
                .set("metadata.recovery.strategy", "none")
                // Only its statistics tell a producer's epoch.
                .set("statistics.interval.ms", "250");
            if properties.get("socket.timeout.ms").is_none() {
                config.set("socket.timeout.ms", millis(SOCKET_TIMEOUT.min(*timeout)));
            }
        }
        let (client, is_transactional) =
            (Arc::new(client::create(&config)?), transactional.is_some());
        Ok(Self { client, settings, is_transactional, is_in_transaction: false })
    }

    pub(super) fn listener(&self) -> &Listener {
        self.client.context()
    }

    /// Queues a message under a `number`, by which [`Self::flush`] tells of its failure. It waits
    /// while the queue is full, which is what slows the job's sources.
    pub(super) async fn send(&self, number: usize, message: &Outgoing) -> Result<()> {
        let mut waiting = None;
        while let Err((error, _)) = self.client.send(record(&self.settings, number, message)) {
            if client::code_of(&error) != Some(Code::QueueFull) {
                self.listener().failures.lock().push((number, error));
                break;
            }
            self.wait(&mut waiting).await?;
        }
        Ok(())
    }

    pub(super) fn has_failures(&self) -> bool {
        !self.listener().failures.lock().is_empty()
    }

    /// Waits until every message that was queued is delivered or has failed, and tells which failed.
    pub(super) async fn flush(&self) -> Result<Vec<Failure>> {
        let mut waiting = None;
        while self.client.in_flight_count() > 0 {
            self.wait(&mut waiting).await?;
        }
        waiting.inspect(|(_, outage)| outage.end());
        Ok(std::mem::take(&mut self.listener().failures.lock()))
    }

    async fn wait(&self, waiting: &mut Option<(Instant, Outage)>) -> Result<()> {
        tokio::time::sleep(POLL).await;
        if self.is_transactional && self.has_failures() {
            // The transaction is lost, and messages that are to be tried again would never leave.
            self.client.purge(PurgeConfig::default().queue());
        }
        let cause = self.listener().explain(&KafkaError::Flush(Code::OperationTimedOut))?;
        let (began, outage) =
            waiting.get_or_insert_with(|| (Instant::now(), Outage::new(self.settings.writing())));
        if began.elapsed() >= PATIENCE {
            outage.report(cause);
        }
        Ok(())
    }

    /// Takes the transactional id over. That fences any earlier producer, and ends its transaction.
    pub(super) async fn take_over(&self) -> Result<(), JobFailure> {
        self.request(|client, timeout| client.init_transactions(timeout)).await?;
        self.listener().succeed();
        Ok(())
    }

    /// The epoch that [`Self::take_over`] has got.
    pub(super) async fn epoch(&self) -> Result<ProducerEpoch, JobFailure> {
        let mut epoch = self.listener().epoch.subscribe();
        let shown = tokio::time::timeout(REQUEST_TIMEOUT, epoch.wait_for(Option::is_some)).await;
        shown.ok().and_then(|epoch| *epoch.ok()?).ok_or_else(timed_out)
    }

    /// Begins a transaction, unless one is open or the producer has none.
    pub(super) fn begin(&mut self) -> KafkaResult<()> {
        if self.is_transactional && !self.is_in_transaction {
            self.client.begin_transaction()?;
            self.is_in_transaction = true;
        }
        Ok(())
    }

    /// Commits once `announcement` has worked. Whatever then fails, this producer does not abort
    /// the transaction: its own abort would leave the same epoch as a commit does.
    pub(super) async fn commit(
        &mut self,
        announcement: impl Future<Output = Result<()>>,
    ) -> Result<(), JobFailure> {
        self.is_in_transaction = false;
        announcement.await?;
        self.request(|client, timeout| client.commit_transaction(timeout)).await
    }

    /// Tries to abort an open transaction, which would hold up the topic's readers.
    pub(super) async fn close(self) {
        if self.is_in_transaction {
            self.client.purge(PurgeConfig::default().queue());
            let _ = self.request(|client, timeout| client.abort_transaction(timeout)).await;
        }
        // Closing a client waits for its threads.
        tokio::task::spawn_blocking(|| drop(self));
    }

    /// Makes a request of a transaction. librdkafka does not keep to its own timeout while it waits
    /// for a coordinator. A client that is left waiting does no harm, since the next one fences it.
    pub(super) async fn request(
        &self,
        request: impl FnOnce(&Client, Duration) -> KafkaResult<()> + Send + 'static,
    ) -> Result<(), JobFailure> {
        let client = Arc::clone(&self.client);
        let answer = blocking(move || request(&client, REQUEST_TIMEOUT));
        Ok(tokio::time::timeout(2 * REQUEST_TIMEOUT, answer)
            .await
            .map_err(|_| timed_out())???)
    }
}

fn timed_out() -> JobFailure {
    KafkaError::Global(Code::OperationTimedOut).into()
}

fn record<'a>(
    settings: &'a KafkaSettings,
    number: usize,
    message: &'a Outgoing,
) -> BaseRecord<'a, [u8], [u8], usize> {
    let bytes =
        |part: &'a Option<serde_bytes::ByteBuf>| part.as_ref().map(|bytes| bytes.as_slice());
    let add = |all: OwnedHeaders, (key, value): &'a (String, _)| {
        all.insert(Header { key, value: bytes(value) })
    };
    BaseRecord {
        topic: message.topic(settings),
        partition: settings.is_fixed.then_some(0),
        payload: bytes(&message.value),
        key: bytes(&message.key),
        timestamp: message.timestamp_ms,
        headers: (!message.headers.is_empty())
            .then(|| message.headers.iter().fold(OwnedHeaders::new(), add)),
        delivery_opaque: number,
    }
}
