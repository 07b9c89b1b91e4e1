//! A partition's queue of messages, taken a batch at a time.
//!
//! The `rdkafka` crate polls for one message at a time, which reads the clock three times, takes
//! three locks and allocates. That was a quarter of the work of a job that reads JSON. librdkafka's
//! call for a batch has no safe binding, so this module is that binding.

#![expect(unsafe_code, reason = "it calls librdkafka")]

use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rdkafka::Timestamp;
use rdkafka::bindings::{self, rd_kafka_timestamp_type_t as TimestampType};
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::KafkaError;
use rdkafka::types::{RDKafkaMessage, RDKafkaQueue, RDKafkaRespErr};

use super::client::Listener;
use super::connection::{Client, PartitionId};

/// So many messages stay in the processor's cache while they are copied and freed.
const BATCH_MESSAGES: usize = 256;

pub(super) struct Queue {
    /// Messages that were taken from `native`, and are not given yet.
    taken: VecDeque<Owned>,
    native: NonNull<RDKafkaQueue>,
    /// The crate's handle of the same queue. It keeps the client alive, and the callback.
    _split: PartitionQueue<Listener>,
}

// SAFETY: Any thread may use librdkafka's queues and messages, and `&Queue` gives access to neither.
unsafe impl Send for Queue {}
// SAFETY: As above.
unsafe impl Sync for Queue {}

impl Queue {
    /// Splits off the queue of a partition that is not fetched yet. `notify` is called whenever it
    /// stops being empty.
    pub(super) fn split(
        client: &Arc<Client>,
        id: &PartitionId,
        notify: impl Fn() + Send + Sync + 'static,
    ) -> Option<Self> {
        let mut split = client.split_partition_queue(&id.topic, id.number)?;
        split.set_nonempty_callback(notify);
        let (handle, topic) = (client.client().native_ptr(), CString::new(&*id.topic).ok()?);
        // SAFETY: The client and the name outlive the call.
        let native =
            unsafe { bindings::rd_kafka_queue_get_partition(handle, topic.as_ptr(), id.number) };
        Some(Self { taken: VecDeque::new(), native: NonNull::new(native)?, _split: split })
    }

    /// The messages that it has now, and the errors among them. It does not wait.
    pub(super) fn poll(&mut self) -> impl Iterator<Item = Result<Message<'_>, KafkaError>> {
        std::iter::from_fn(|| {
            let message = Message { owned: self.next()?, queue: PhantomData };
            Some(match message.native().err {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(message),
                RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF => {
                    Err(KafkaError::PartitionEOF(message.native().partition))
                }
                code => Err(KafkaError::MessageConsumption(code.into())),
            })
        })
    }

    fn next(&mut self) -> Option<Owned> {
        if self.taken.is_empty() {
            let (queue, mut batch) = (self.native.as_ptr(), [ptr::null_mut(); BATCH_MESSAGES]);
            // SAFETY: The queue is alive, and `batch` has room for as many messages as it is told.
            let count = unsafe {
                bindings::rd_kafka_consume_batch_queue(queue, 0, batch.as_mut_ptr(), batch.len())
            };
            let batch = &batch[..usize::try_from(count).unwrap_or(0)];
            self.taken.extend(batch.iter().copied().filter_map(NonNull::new).map(Owned));
        }
        self.taken.pop_front()
    }

    /// Discards the messages that it has taken ahead.
    pub(super) fn clear(&mut self) {
        self.taken.clear();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.taken.clear();
        // SAFETY: It is this handle's own reference, and `_split` still keeps the client alive.
        unsafe { bindings::rd_kafka_queue_destroy(self.native.as_ptr()) }
    }
}

struct Owned(NonNull<RDKafkaMessage>);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: Nothing else has the message, and the `Queue` that it came from is alive.
        unsafe { bindings::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// A message, which cannot outlive its queue.
pub(super) struct Message<'a> {
    owned: Owned,
    queue: PhantomData<&'a Queue>,
}

impl Message<'_> {
    fn native(&self) -> &RDKafkaMessage {
        // SAFETY: It is alive until `owned` is dropped, and librdkafka does not change these fields.
        unsafe { self.owned.0.as_ref() }
    }

    pub(super) fn offset(&self) -> i64 {
        self.native().offset
    }

    pub(super) fn key(&self) -> Option<&[u8]> {
        // SAFETY: These are the message's bytes, which live as long as it does.
        unsafe { bytes(self.native().key, self.native().key_len) }
    }

    pub(super) fn value(&self) -> Option<&[u8]> {
        // SAFETY: As in `key`.
        unsafe { bytes(self.native().payload, self.native().len) }
    }

    pub(super) fn timestamp(&self) -> Timestamp {
        let mut kind = TimestampType::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: The message is alive.
        let time_ms = unsafe { bindings::rd_kafka_message_timestamp(self.native(), &mut kind) };
        match kind {
            _ if time_ms == -1 => Timestamp::NotAvailable,
            TimestampType::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE => Timestamp::NotAvailable,
            TimestampType::RD_KAFKA_TIMESTAMP_CREATE_TIME => Timestamp::CreateTime(time_ms),
            TimestampType::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => Timestamp::LogAppendTime(time_ms),
        }
    }

    /// Its headers, but for those whose name is not UTF-8, which no Java client can write.
    pub(super) fn headers(&self) -> Vec<(&str, Option<&[u8]>)> {
        let is_found = |code| code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        let (mut all, mut headers) = (ptr::null_mut(), Vec::new());
        // SAFETY: The message is alive. It owns `all`, whose names end with a zero, and whose names and
        // values stay where they are as long as it lives.
        unsafe {
            if is_found(bindings::rd_kafka_message_headers(self.owned.0.as_ptr(), &mut all)) {
                let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
                for at in 0..bindings::rd_kafka_header_cnt(all) {
                    let code = bindings::rd_kafka_header_get_all(
                        all, at, &mut name, &mut value, &mut size,
                    );
                    if is_found(code)
                        && let Ok(name) = CStr::from_ptr(name).to_str()
                    {
                        headers.push((name, bytes(value, size)));
                    }
                }
            }
        }
        headers
    }
}

/// # Safety
///
/// Unless `start` is null, `length` bytes from it on stay as they are for `'a`.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: The caller sees to it.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}
