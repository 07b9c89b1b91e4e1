//! From rows to messages.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int8Array, RecordBatch, RecordBatchOptions,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema, TimeUnit, TimestampMillisecondType};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use windrow_udtf::Change;

use super::layout::{Flavor, Part};
use super::settings::KafkaSettings;
use crate::connector::refusal::RefusedRows;
use crate::connector::{TableSpec, metadata};
use crate::error::{Error, Result};
use crate::format::excerpt;
use crate::types::{MAX_LENGTH, SqlType};

/// A message to be sent. Checkpoints hold these, so its fields are part of their format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Outgoing {
    /// `None` for the table's only topic.
    pub(super) topic: Option<String>,
    pub(super) key: Option<ByteBuf>,
    pub(super) value: Option<ByteBuf>,
    pub(super) timestamp_ms: Option<i64>,
    pub(super) headers: Vec<(String, Option<ByteBuf>)>,
}

impl Outgoing {
    /// About the memory that it takes.
    pub(super) fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.content_bytes()
    }

    /// The size of its key, value and headers. In a batch it takes a few bytes more.
    pub(super) fn content_bytes(&self) -> usize {
        let parts = [&self.key, &self.value].into_iter().chain(self.headers.iter().map(|it| &it.1));
        let names = self.headers.iter().map(|(name, _)| name.len());
        parts.flatten().map(|part| part.len()).chain(names).sum()
    }

    pub(super) fn topic<'a>(&'a self, settings: &'a KafkaSettings) -> &'a str {
        self.topic.as_deref().or(settings.topics.only()).unwrap_or_default()
    }

    /// Hands the message to `refused`, with the brokers' `cause` for not taking it.
    pub(super) fn refuse(&self, cause: &str, refused: &mut RefusedRows) -> Result<()> {
        let key = self.key.as_ref().map(|key| format!("the key {}", excerpt(key)));
        let (key, size) = (key.as_deref().unwrap_or("no key"), self.content_bytes());
        let topic = self.topic.as_ref().map(|topic| format!(" for '{topic}'")).unwrap_or_default();
        let message = format!("a message of {size} bytes with {key}{topic} is refused: {cause}");
        let cause = Error::data(message);
        refused.add(cause, self.text())
    }

    /// Its value, or the key that it deletes.
    fn text(&self) -> String {
        let bytes = self.value.as_ref().or(self.key.as_ref());
        bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()).unwrap_or_default()
    }
}

/// How a JSON or CSV key is written. Kafka compares keys by their bytes, so a job never changes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum KeyBytes {
    /// As Flink writes a key.
    Flink,
    /// As a value is written, which is how the first release wrote keys.
    LikeValues,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Written {
    Topic,
    Headers,
    Timestamp,
}

pub(super) struct Encoder {
    settings: Arc<KafkaSettings>,
    pub(super) key_bytes: KeyBytes,
    /// Each metadata column that is written: its position, and the type that it is cast to.
    metadata: Vec<(Written, usize, DataType)>,
}

impl Encoder {
    /// A TIMESTAMP with no zone is a time in `zone`.
    pub(super) fn new(spec: &TableSpec, settings: Arc<KafkaSettings>, zone: &str) -> Result<Self> {
        let takes = [
            ("topic", Written::Topic),
            ("headers", Written::Headers),
            ("timestamp", Written::Timestamp),
        ];
        let mut written = Vec::new();
        for (name, key) in metadata::check_written(spec, "kafka", &takes)? {
            let at = spec.schema().index_of(&name)?;
            let is_text = |of: &SqlType| of.to_arrow() == DataType::Utf8;
            let to = match (key, &spec.columns[at].sql_type) {
                (Written::Topic, of) if is_text(of) => DataType::Utf8,
                (
                    Written::Timestamp,
                    SqlType::Timestamp(_) | SqlType::TimestampLtz(_) | SqlType::BigInt,
                ) => DataType::Timestamp(TimeUnit::Millisecond, Some(zone.into())),
                (Written::Headers, SqlType::Map(key, value))
                    if is_text(key) && (is_text(value) || value.to_arrow() == DataType::Binary) =>
                {
                    SqlType::Map(key.clone(), SqlType::Varbinary(MAX_LENGTH).into()).to_arrow()
                }
                (_, of) => {
                    return Err(Error::script(format!("the metadata `{name}` cannot be {of}")));
                }
            };
            written.push((key, at, to));
        }
        if settings.topics.only().is_none() && written.iter().all(|it| it.0 != Written::Topic) {
            return Err(Error::script(format!(
                "`{}` has several topics, and a row must say which it is for",
                spec.name
            ))
            .with_help("add the column: `topic` STRING METADATA"));
        }
        Ok(Self { settings, key_bytes: KeyBytes::Flink, metadata: written })
    }

    /// In `upsert-kafka`, a row that is taken back becomes a message with no value. A row that no
    /// message can stand for goes to `refused`.
    pub(super) async fn encode(
        &self,
        rows: &RecordBatch,
        changes: Option<&Int8Array>,
        refused: &mut RefusedRows,
    ) -> Result<Vec<Outgoing>> {
        let layout = &self.settings.layout;
        let keys = match (&layout.key, self.key_bytes) {
            (None, _) => None,
            (Some(key), KeyBytes::Flink) => {
                Some(key.format.encode_keys(&columns_of(key, rows)?).await?)
            }
            (Some(key), KeyBytes::LikeValues) => {
                Some(key.format.encode(&columns_of(key, rows)?).await?)
            }
        };
        let (format, values) = (&layout.value.format, columns_of(&layout.value, rows)?);
        let (values, removals) = match (changes, layout.flavor) {
            (Some(changes), Flavor::Append) => {
                (format.encode_changes(&values, changes).await?, None)
            }
            _ => (format.encode(&values).await?, changes),
        };
        let topics =
            self.column(Written::Topic, rows)?.filter(|_| self.settings.topics.only().is_none());
        let (headers, times) =
            (self.column(Written::Headers, rows)?, self.column(Written::Timestamp, rows)?);
        let bytes = |of: &BinaryArray, row| of.is_valid(row).then(|| ByteBuf::from(of.value(row)));
        let mut messages = Vec::with_capacity(rows.num_rows());
        for row in 0..rows.num_rows() {
            let is_removal = Change::at(removals, row).is_retraction();
            let time = times.as_ref().filter(|times| times.is_valid(row));
            let entries =
                headers.as_ref().filter(|all| all.is_valid(row)).map(|all| all.as_map().value(row));
            let headers = entries.iter().flat_map(|entries| {
                let (names, values) =
                    (entries.column(0).as_string::<i32>(), entries.column(1).as_binary());
                (0..entries.len()).map(|at| (names.value(at).to_owned(), bytes(values, at)))
            });
            let message = Outgoing {
                topic: None,
                key: keys.as_ref().and_then(|keys| bytes(keys, row)),
                value: if is_removal { None } else { bytes(&values, row) },
                timestamp_ms: None,
                headers: headers.collect(),
            };
            let topic = topics.as_ref().map(|topics| self.topic(topics, row)).transpose();
            match (topic, time.map(|times| timestamp_ms(times, row)).transpose()) {
                (Ok(topic), Ok(timestamp_ms)) => {
                    messages.push(Outgoing { topic, timestamp_ms, ..message })
                }
                (Err(cause), _) | (_, Err(cause)) => refused.add(cause, message.text())?,
            }
        }
        Ok(messages)
    }

    fn column(&self, key: Written, rows: &RecordBatch) -> Result<Option<ArrayRef>> {
        let Some((_, at, to)) = self.metadata.iter().find(|it| it.0 == key) else {
            return Ok(None);
        };
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        Ok(Some(cast_with_options(rows.column(*at), to, &strictly)?))
    }

    fn topic(&self, topics: &ArrayRef, row: usize) -> Result<String> {
        let (topics, allowed) = (topics.as_string::<i32>(), &self.settings.topics);
        match topics.is_valid(row).then(|| topics.value(row)) {
            Some(topic) if allowed.contains(topic) => Ok(topic.to_owned()),
            Some(topic) => Err(Error::data(format!(
                "a row is for the topic '{topic}', which is not in '{allowed}'"
            ))),
            None => Err(Error::data("a row has NULL for its topic")),
        }
    }
}

fn timestamp_ms(times: &ArrayRef, row: usize) -> Result<i64> {
    // To librdkafka, zero means now.
    let time_ms = times.as_primitive::<TimestampMillisecondType>().value(row);
    Some(time_ms).filter(|ms| *ms > 0).ok_or_else(|| {
        Error::data(format!(
            "a message's timestamp must be after the start of 1970, not {time_ms} ms"
        ))
    })
}

fn columns_of(part: &Part, rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = part.columns.iter().map(|at| Arc::clone(rows.column(*at))).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    let schema = Arc::new(Schema::new(part.fields.clone()));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}
