//! A batch of messages as they were fetched, and what Kafka tells of each.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, Int32Array, Int64Array, MapBuilder, MapFieldNames, StringArray,
    StringBuilder, TimestampMillisecondArray, new_null_array,
};
use arrow::datatypes::{DataType, Field};
use rdkafka::Timestamp;

use super::connection::PartitionId;
use super::layout::Layout;
use super::queue::Message;
use crate::connector::TableSpec;
use crate::connector::metadata::{self, Origin};
use crate::error::Result;
use crate::types::{MAX_LENGTH, SqlType, UTC};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Metadata {
    Topic,
    Partition,
    Headers,
    LeaderEpoch,
    Offset,
    Timestamp,
    TimestampType,
}

/// The metadata columns of a table.
pub(super) fn metadata_columns(
    spec: &TableSpec,
    layout: &Layout,
) -> Result<Vec<(Field, Origin<Metadata>)>> {
    let headers = SqlType::Map(SqlType::STRING.into(), SqlType::Varbinary(MAX_LENGTH).into());
    let offers = [
        ("topic", SqlType::STRING, Metadata::Topic),
        ("partition", SqlType::Int, Metadata::Partition),
        ("headers", headers, Metadata::Headers),
        ("leader-epoch", SqlType::Int, Metadata::LeaderEpoch),
        ("offset", SqlType::BigInt, Metadata::Offset),
        ("timestamp", SqlType::TimestampLtz(3), Metadata::Timestamp),
        ("timestamp-type", SqlType::STRING, Metadata::TimestampType),
    ];
    metadata::readable_with_format(
        spec,
        layout.flavor.name(),
        &offers,
        &layout.value.format.metadata(),
    )
}

/// Which keys of messages a scan needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WantedKeys {
    None,
    /// Any other message has the key's columns in its value too.
    OfTombstones,
    All,
}

/// Consecutive messages of one partition, with the parts of them that a scan needs.
pub(super) struct Messages {
    pub(super) offsets: Vec<i64>,
    pub(super) timestamps: Vec<Timestamp>,
    pub(super) values: BinaryBuilder,
    pub(super) keys: BinaryBuilder,
    wanted_keys: WantedKeys,
    headers: Option<MapBuilder<StringBuilder, BinaryBuilder>>,
    size_bytes: usize,
}

impl Messages {
    /// With room for values of `value_bytes`.
    pub(super) fn new(wanted_keys: WantedKeys, has_headers: bool, value_bytes: usize) -> Self {
        let names =
            MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
        Self {
            offsets: Vec::new(),
            timestamps: Vec::new(),
            values: BinaryBuilder::with_capacity(0, value_bytes),
            keys: BinaryBuilder::with_capacity(0, 0),
            wanted_keys,
            headers: has_headers
                .then(|| MapBuilder::new(Some(names), StringBuilder::new(), BinaryBuilder::new())),
            size_bytes: 0,
        }
    }

    pub(super) fn push(&mut self, message: &Message) {
        self.offsets.push(message.offset());
        self.timestamps.push(message.timestamp());
        self.values.append_option(message.value());
        self.size_bytes +=
            [message.key(), message.value()].iter().flatten().map(|it| it.len()).sum::<usize>();
        match self.wanted_keys {
            WantedKeys::None => {}
            WantedKeys::OfTombstones if message.value().is_some() => self.keys.append_null(),
            _ => self.keys.append_option(message.key()),
        }
        let Some(maps) = &mut self.headers else { return };
        let headers = message.headers();
        for (at, (name, value)) in headers.iter().enumerate() {
            if headers[at + 1..].iter().all(|(later, _)| later != name) {
                maps.keys().append_value(name);
                maps.values().append_option(*value);
                self.size_bytes += name.len() + value.map_or(0, <[u8]>::len);
            }
        }
        maps.append(true).expect("each key has a value");
    }

    pub(super) fn len(&self) -> usize {
        self.offsets.len()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

/// A value for each message.
pub(super) fn metadata_of(key: Metadata, id: &PartitionId, messages: &mut Messages) -> ArrayRef {
    let (count, timestamps) = (messages.len(), messages.timestamps.iter());
    match key {
        Metadata::Topic => {
            Arc::new(StringArray::from_iter_values(std::iter::repeat_n(&id.topic, count)))
        }
        Metadata::Partition => Arc::new(Int32Array::from_value(id.number, count)),
        Metadata::Headers => {
            Arc::new(messages.headers.as_mut().expect("the scan has them").finish())
        }
        // Flink gives it "if available", and rdkafka does not make it so.
        Metadata::LeaderEpoch => new_null_array(&DataType::Int32, count),
        Metadata::Offset => Arc::new(Int64Array::from(messages.offsets.clone())),
        Metadata::Timestamp => {
            let times: TimestampMillisecondArray =
                timestamps.map(|time| time.to_millis()).collect();
            Arc::new(times.with_timezone(UTC))
        }
        Metadata::TimestampType => {
            Arc::new(StringArray::from_iter_values(timestamps.map(|time| match time {
                Timestamp::CreateTime(_) => "CreateTime",
                Timestamp::LogAppendTime(_) => "LogAppendTime",
                Timestamp::NotAvailable => "NoTimestampType",
            })))
        }
    }
}
