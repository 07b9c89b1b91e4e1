//! From a partition's messages to rows, a batch at a time.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BinaryBuilder, BooleanArray, Int32Array, Int64Array, MapBuilder,
    MapFieldNames, RecordBatch, RecordBatchOptions, StringArray, StringBuilder,
    TimestampMillisecondArray, UInt32Array, new_null_array,
};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use rdkafka::Timestamp;
use windrow_udtf::{DecodedBatch, Rejection, Scan};

use super::connection::PartitionId;
use super::layout::{Layout, Part};
use super::queue::Message;
use crate::connector::{TableSpec, metadata};
use crate::error::{Error, Result};
use crate::format::{DecodedBlock, Fault, MessageDecoder};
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
pub(super) fn metadata_columns(spec: &TableSpec) -> Result<Vec<(Field, Metadata)>> {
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
    metadata::readable(spec, "kafka", &offers)
}

/// Consecutive messages of one partition, with the parts of them that a scan needs.
pub(super) struct Messages {
    offsets: Vec<i64>,
    timestamps: Vec<Timestamp>,
    values: BinaryBuilder,
    keys: Option<BinaryBuilder>,
    headers: Option<MapBuilder<StringBuilder, BinaryBuilder>>,
    size_bytes: usize,
}

impl Messages {
    pub(super) fn push(&mut self, message: &Message) {
        self.offsets.push(message.offset());
        self.timestamps.push(message.timestamp());
        self.values.append_option(message.value());
        self.size_bytes +=
            [message.key(), message.value()].iter().flatten().map(|it| it.len()).sum::<usize>();
        if let Some(keys) = &mut self.keys {
            keys.append_option(message.key());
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

/// Where a scanned column comes from. A number is a position among what is decoded of that part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ColumnSource {
    Value(usize),
    Key(usize),
    Metadata(Metadata),
}

#[derive(Debug)]
pub(super) struct Decoder {
    schema: SchemaRef,
    origins: Vec<ColumnSource>,
    value: Box<dyn MessageDecoder>,
    key: Option<Box<dyn MessageDecoder>>,
    /// The `NOT NULL` columns, by their position in `schema`.
    required: Vec<usize>,
    is_lenient: bool,
    pub(super) batch_rows: usize,
}

impl Decoder {
    pub(super) fn new(
        spec: &TableSpec,
        layout: &Layout,
        metadata: &[Metadata],
        scan: &Scan,
    ) -> Self {
        let (mut of_value, mut of_key) = (Vec::new(), Vec::new());
        let pick = |part: &Part, column: usize, picked: &mut Vec<_>| {
            picked.push(part.fields[part.columns.iter().position(|at| *at == column)?].clone());
            Some(picked.len() - 1)
        };
        // As in Flink, a column that is in both is read from the value.
        let origin = |column: &usize| {
            let in_value = pick(&layout.value, *column, &mut of_value).map(ColumnSource::Value);
            in_value
                .or_else(|| pick(layout.key.as_ref()?, *column, &mut of_key).map(ColumnSource::Key))
                .unwrap_or_else(|| ColumnSource::Metadata(metadata[column - spec.columns.len()]))
        };
        let origins = scan.columns.iter().map(origin).collect();
        let decoder =
            |part: &Part, picked: Vec<_>| part.format.decoder(&part.fields, &Fields::from(picked));
        let is_required =
            |at: &usize| spec.columns.get(scan.columns[*at]).is_some_and(|column| !column.nullable);
        Self {
            schema: Arc::clone(&scan.schema),
            origins,
            value: decoder(&layout.value, of_value),
            key: layout.key.as_ref().filter(|_| !of_key.is_empty()).map(|key| decoder(key, of_key)),
            required: (0..scan.columns.len()).filter(is_required).collect(),
            is_lenient: layout.value.format.ignores_parse_errors(),
            batch_rows: scan.batch_rows.max(1),
        }
    }

    pub(super) fn no_messages(&self) -> Messages {
        let names =
            MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
        let has_headers = self.origins.contains(&ColumnSource::Metadata(Metadata::Headers));
        Messages {
            offsets: Vec::new(),
            timestamps: Vec::new(),
            values: BinaryBuilder::new(),
            keys: self.key.as_ref().map(|_| BinaryBuilder::new()),
            headers: has_headers
                .then(|| MapBuilder::new(Some(names), StringBuilder::new(), BinaryBuilder::new())),
            size_bytes: 0,
        }
    }

    /// `next_offset` is where the batch after this one begins.
    pub(super) async fn decode(
        &self,
        id: &PartitionId,
        mut messages: Messages,
        next_offset: i64,
    ) -> Result<DecodedBatch> {
        let offsets = std::mem::take(&mut messages.offsets);
        let place = |part: &str, Fault { offset: at, error }| {
            let help = "JSON and CSV pass over what they cannot read with 'ignore-parse-errors'";
            error
                .without_help()
                .context(format!("{id}, offset {}{part}", offsets[at]))
                .with_help(help)
        };
        let bytes = messages.values.finish();
        let mut values = self.value.decode(&bytes).await.map_err(|it| place("", it))?;
        let key_bytes = messages.keys.as_mut().map(BinaryBuilder::finish);
        let keys = match self.key.as_ref().zip(key_bytes.as_ref()) {
            Some((key, bytes)) => key.decode_keys(bytes).await.map_err(|it| place(", key", it))?,
            None => DecodedBlock::default(),
        };

        let mut of_row = std::mem::take(&mut values.offsets);
        let (key_rows, mut is_kept) = match_keys(&of_row, &keys, key_bytes.as_ref());
        for (at, _) in of_row.iter().zip(&is_kept).filter(|(_, is_kept)| !**is_kept) {
            values.reject(*at, "its key cannot be read", bytes.value(*at));
        }
        let column = |origin: &ColumnSource| match origin {
            ColumnSource::Value(at) => Ok(Arc::clone(&values.columns[*at])),
            ColumnSource::Key(at) => take(&keys.columns[*at], &key_rows, None),
            ColumnSource::Metadata(key) => {
                let rows = UInt32Array::from_iter_values(of_row.iter().map(|at| *at as u32));
                take(&metadata_of(*key, id, &offsets, &mut messages), &rows, None)
            }
        };
        let columns = self.origins.iter().map(column).collect::<Result<Vec<_>, _>>()?;
        for column in self.required.iter().filter(|at| columns[**at].null_count() > 0) {
            for row in (0..of_row.len()).filter(|row| columns[*column].is_null(*row)) {
                let (name, at) = (self.schema.field(*column).name(), of_row[row]);
                let reason =
                    format!("column `{name}`: it is declared NOT NULL, but the value is NULL");
                match std::mem::take(&mut is_kept[row]) {
                    true if self.is_lenient => values.reject(at, reason, bytes.value(at)),
                    true => {
                        return Err(place("", Fault { offset: at, error: Error::data(reason) }));
                    }
                    false => {}
                }
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(of_row.len()));
        let mut rows =
            RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?;
        if is_kept.contains(&false) {
            of_row = of_row.iter().zip(&is_kept).filter(|it| *it.1).map(|it| *it.0).collect();
            rows = filter_record_batch(&rows, &BooleanArray::from(is_kept))?;
        }
        let written_ms = |at: &usize| messages.timestamps[*at].to_millis().unwrap_or(i64::MAX);
        let mut decoded = DecodedBatch::from(rows);
        let rejected = values.rejected.into_iter();
        decoded.rejections =
            rejected.map(|it| Rejection::new(offsets[it.offset], it.reason, it.record)).collect();
        decoded.nulled_values = values.nulled + keys.nulled;
        decoded.offsets = Some(of_row.iter().map(|at| offsets[*at]).chain([next_offset]).collect());
        decoded.written_ms = Some(of_row.iter().map(written_ms).collect());
        Ok(decoded)
    }
}

/// For each row, the row of `keys` from its message, and whether it is kept: not if its message
/// has a key that gave no row.
fn match_keys(
    of_row: &[usize],
    keys: &DecodedBlock,
    bytes: Option<&BinaryArray>,
) -> (UInt32Array, Vec<bool>) {
    let Some(bytes) = bytes else { return (UInt32Array::new_null(0), vec![true; of_row.len()]) };
    let find = |message: &usize| {
        let first = keys.offsets.partition_point(|of_key| of_key < message);
        let found = (keys.offsets.get(first) == Some(message)).then_some(first as u32);
        (found, found.is_some() || bytes.is_null(*message))
    };
    let (rows, is_kept): (Vec<_>, _) = of_row.iter().map(find).unzip();
    (rows.into(), is_kept)
}

/// A value for each message.
fn metadata_of(
    key: Metadata,
    id: &PartitionId,
    offsets: &[i64],
    messages: &mut Messages,
) -> ArrayRef {
    let (count, timestamps) = (offsets.len(), messages.timestamps.iter());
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
        Metadata::Offset => Arc::new(Int64Array::from(offsets.to_vec())),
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
