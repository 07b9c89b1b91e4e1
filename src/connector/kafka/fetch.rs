//! Taking one partition's messages from its queue, with no gap and none twice.
//!
//! An offset alone does not tell a topic from a later one of its name. So the reader remembers a
//! message that it has passed, its witness. Whenever it begins, or has lost touch with the brokers,
//! it checks that its offset still exists, and reads from the witness to see that it is the same.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::OptionFuture;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use super::client;
use super::connection::PartitionId;
use super::consumer::{Bounds, Consumer, End};
use super::decode::Decoder;
use super::discovery::Discovery;
use super::messages::Messages;
use super::queue::{Message, Queue};
use crate::error::Result;
use crate::outage::Outage;

const MAX_BATCH_BYTES: usize = 4 << 20;

/// More than the batches that can be under way, so that one lies before the job's offset.
const MAX_WITNESSES: usize = 64;

/// How long a partition is quiet before its offset moves past the markers of transactions.
const QUIET: Duration = Duration::from_millis(500);

pub(super) type Ends = BTreeMap<PartitionId, End>;

/// What the partitions of one scan share.
#[derive(Clone)]
pub(super) struct Reading {
    pub(super) consumer: Consumer,
    pub(super) decoder: Arc<Decoder>,
    pub(super) discovery: Arc<Discovery>,
    /// Where the partitions ended lately, if only committed messages are read.
    pub(super) ends: watch::Receiver<Ends>,
    pub(super) is_finishing: watch::Receiver<bool>,
}

/// A message, by its offset and a checksum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Witness(pub(super) i64, u32);

impl Witness {
    fn of(message: &Message) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&message.timestamp().to_millis().unwrap_or(-1).to_le_bytes());
        hasher.update(message.key().unwrap_or_default());
        hasher.update(message.value().unwrap_or_default());
        Self(message.offset(), hasher.finalize())
    }
}

/// What a fetcher tells its partition.
#[derive(Default)]
pub(super) struct Trail {
    /// The last message of each recent batch.
    pub(super) witnesses: Mutex<VecDeque<Witness>>,
    /// Whether it has given all that the partition has, with nothing behind an open transaction.
    pub(super) is_at_end: AtomicBool,
}

/// Why no more was taken from the queue.
enum Stop {
    Full,
    Empty,
    /// The witness is another message now.
    Impostor(i64),
    Failed(KafkaError),
}

pub(super) struct Fetcher {
    reading: Reading,
    id: PartitionId,
    trail: Arc<Trail>,
    queue: Queue,
    arrivals: Arc<Notify>,
    blackouts: watch::Receiver<()>,
    /// The offset of the first message that is not given yet, and of the first that never is.
    next: i64,
    end: Option<i64>,
    /// Where the partition ended at the last seek, and when that was.
    sought: (End, Instant),
    has_open_transaction: bool,
    /// Whether the queue has told that nothing more can be read for now.
    has_seen_end: bool,
    /// When to move past the markers that may lie between `next` and the partition's end.
    quiet_at: Option<Instant>,
    has_seen_tombstone: bool,
    /// The size of the last batch. Room for as much spares the next one the copies of growing.
    last_bytes: usize,
    /// For errors that come again and again.
    outage: Option<Outage>,
}

impl Fetcher {
    pub(super) fn new(
        reading: Reading,
        id: PartitionId,
        trail: Arc<Trail>,
        (next, end): (i64, Option<i64>),
        found: End,
    ) -> Result<Self> {
        let arrivals = Arc::new(Notify::new());
        let queue = reading.consumer.queue(&id, Arc::clone(&arrivals))?;
        let blackouts = reading.consumer.listener().blackouts.subscribe();
        Ok(Self {
            reading,
            id,
            trail,
            queue,
            arrivals,
            blackouts,
            next,
            end,
            sought: (found, Instant::now()),
            has_open_transaction: false,
            has_seen_end: false,
            quiet_at: None,
            has_seen_tombstone: false,
            last_bytes: 0,
            outage: None,
        })
    }

    /// Fetches anew, from the witness on. `bounds` are asked for unless they are given.
    pub(super) async fn seek(&mut self, bounds: Option<Bounds>) -> Result<()> {
        self.trail.is_at_end.store(false, Ordering::SeqCst);
        self.queue.clear();
        let Bounds { low, end: found } = match bounds {
            Some(bounds) => bounds,
            None => self.bounds().await?,
        };
        let high = found.high;
        self.blackouts.mark_unchanged();
        let (id, next, on_loss) = (&self.id, self.next, self.reading.consumer.settings().on_loss);
        if next < low {
            let loss = format!(
                "{id} was to be read from offset {next}, but retention has removed all before {low}"
            );
            on_loss.meet(loss, "go on without those messages")?;
            self.next = low;
        } else if next > high {
            self.start_over(format!("was to be read from offset {next}, but ends at {high}"), low)?;
        }
        if self.end.is_none() && *self.reading.is_finishing.borrow() && bounds.is_none() {
            self.end = Some(high);
        }
        // With no witness yet, the message before the first becomes one.
        let from = self.witness().map_or(self.next - 1, |witness| witness.0).max(low);
        (self.sought, self.has_seen_end) = ((found, Instant::now()), false);
        self.has_open_transaction = found.has_open_transaction();
        if self.has_open_transaction && self.end > Some(found.readable.max(self.next)) {
            let (id, offset) = (&self.id, found.readable);
            tracing::info!("{id} has a transaction open at offset {offset}; the scan waits for it");
        }
        self.reading.consumer.fetch_from(&self.id, Some(from)).await
    }

    async fn bounds(&self) -> Result<Bounds> {
        Ok(self.reading.consumer.bounds(std::slice::from_ref(&self.id)).await?[0])
    }

    /// A time by which all the messages that it has given had been written.
    pub(super) fn written_by(&self) -> Instant {
        let (found, time) = self.sought;
        if self.next <= found.high { time } else { Instant::now() }
    }

    fn start_over(&mut self, sign: String, low: i64) -> Result<()> {
        let loss = format!("{} {sign}: the topic was created again, or has lost messages", self.id);
        self.reading.consumer.settings().on_loss.meet(loss, "read it from its beginning")?;
        self.trail.witnesses.lock().clear();
        self.next = low;
        Ok(())
    }

    fn witness(&self) -> Option<Witness> {
        self.trail.witnesses.lock().back().copied()
    }

    /// The next messages, of which there may be none, and the offset after them. `None` at the end.
    pub(super) async fn next_batch(&mut self) -> Result<Option<(Messages, i64)>> {
        let (first, decoder) = (self.next, Arc::clone(&self.reading.decoder));
        loop {
            let is_over =
                |end| self.next >= end || (self.has_seen_end && end <= self.sought.0.readable);
            if let Some(end) = self.end.filter(|end| is_over(*end)) {
                self.next = self.next.max(end);
                if self.next == first {
                    return self.reading.consumer.fetch_from(&self.id, None).await.map(|()| None);
                }
            }
            if self.next != first {
                return Ok(Some((decoder.no_messages(0), self.next)));
            }
            let mut messages = decoder.no_messages(self.last_bytes + self.last_bytes / 8);
            let had_seen_end = self.has_seen_end;
            let stop = self.gather(&mut messages, decoder.batch_rows);
            match stop {
                Stop::Failed(error) => self.recover(error).await?,
                Stop::Impostor(offset) => {
                    let bounds = self.bounds().await?;
                    self.start_over(
                        format!("has another message at offset {offset} than before"),
                        bounds.low,
                    )?;
                    self.seek(Some(bounds)).await?;
                }
                _ if self.end.is_none() && *self.reading.is_finishing.borrow() => {
                    self.seek(None).await?
                }
                Stop::Empty if messages.len() == 0 && had_seen_end == self.has_seen_end => {
                    self.wait().await?
                }
                Stop::Empty | Stop::Full => {}
            }
            if messages.len() > 0 {
                self.last_bytes = messages.size_bytes();
                return Ok(Some((messages, self.next)));
            }
        }
    }

    fn gather(&mut self, messages: &mut Messages, batch_rows: usize) -> Stop {
        let (known, mut last) = (self.witness(), None);
        let mut polled = self.queue.poll();
        let stop = loop {
            let message = match polled.next() {
                None => break Stop::Empty,
                Some(Ok(message)) => message,
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    (self.has_seen_end, self.outage) = (true, None);
                    self.quiet_at = Some(Instant::now() + QUIET);
                    continue;
                }
                Some(Err(error)) => break Stop::Failed(error),
            };
            let offset = message.offset();
            self.has_seen_end = false;
            if offset < self.next {
                match known {
                    Some(known) if known.0 == offset && known != Witness::of(&message) => {
                        break Stop::Impostor(offset);
                    }
                    Some(known) if known.0 >= offset => {}
                    _ => last = Some(message),
                }
                continue;
            }
            if let Some(end) = self.end.filter(|end| offset >= *end) {
                self.next = self.next.max(end);
                break Stop::Full;
            }
            if message.value().is_none() && !std::mem::replace(&mut self.has_seen_tombstone, true) {
                tracing::info!(
                    "{}, offset {offset} has no value; in JSON or CSV such a message has no row",
                    self.id
                );
            }
            messages.push(&message);
            (self.next, last) = (offset + 1, Some(message));
            if messages.len() >= batch_rows || messages.size_bytes() >= MAX_BATCH_BYTES {
                break Stop::Full;
            }
        };
        if let Some(last) = last {
            self.trail.is_at_end.store(false, Ordering::SeqCst);
            self.outage = None;
            let mut witnesses = self.trail.witnesses.lock();
            if witnesses.len() == MAX_WITNESSES {
                witnesses.pop_front();
            }
            witnesses.push_back(Witness::of(&last));
        }
        stop
    }

    async fn wait(&mut self) -> Result<()> {
        let is_at_end = self.has_seen_end && !self.has_open_transaction;
        self.trail.is_at_end.store(is_at_end, Ordering::SeqCst);
        let quiet =
            OptionFuture::from(self.quiet_at.filter(|_| self.has_seen_end).map(sleep_until));
        tokio::select! {
            () = self.arrivals.notified() => {}
            Ok(()) = self.blackouts.changed() => self.seek(None).await?,
            Ok(()) = self.reading.is_finishing.changed() => {}
            Ok(()) = self.reading.ends.changed() => self.hear_end().await?,
            Some(()) = quiet => {
                let position = self.reading.consumer.position(&self.id).await?.unwrap_or(self.next);
                self.next = self.next.max(position.min(self.end.unwrap_or(position)));
                self.quiet_at = None;
            }
        }
        Ok(())
    }

    async fn hear_end(&mut self) -> Result<()> {
        let Some(now) = self.reading.ends.borrow().get(&self.id).copied() else { return Ok(()) };
        self.has_open_transaction = now.has_open_transaction();
        // The queue does not tell at which offset it has ended. After a seek it is `readable` or later.
        if self.end.is_some_and(|end| self.sought.0.readable < end && end <= now.readable) {
            self.seek(None).await?;
        }
        Ok(())
    }

    /// librdkafka may pass over what it could not read, so after any error the partition is sought.
    async fn recover(&mut self, error: KafkaError) -> Result<()> {
        let task = format!("read {} at offset {}", self.id, self.next);
        let cause = self.reading.consumer.listener().explain(&error);
        let cause = cause.map_err(|error| error.context(format!("cannot {task}")))?;
        let is_first = self.outage.is_none();
        let outage = self.outage.get_or_insert_with(|| Outage::new(task));
        // Seeking tells what has become of an offset, and in better words.
        if !is_first || client::code_of(&error) != Some(Code::AutoOffsetReset) {
            self.trail.is_at_end.store(false, Ordering::SeqCst);
            outage.wait(cause).await;
        }
        self.seek(None).await
    }
}
