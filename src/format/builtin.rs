//! JSON, CDC envelopes, CSV and raw bytes as formats of messages.

use std::ops::Range;

use arrow::array::{Array, BinaryArray, Int8Array, RecordBatch};
use arrow::datatypes::Fields;
use async_trait::async_trait;
use windrow_udtf::ChangelogMode;

use super::csv::{self, CsvDecoder, CsvFormat};
use super::decoded::{DecodedBlock, Fault};
use super::json::{CdcDecoder, CdcFormat, JsonDecoder, JsonFormat};
use super::message::{Format, MessageDecoder};
use super::raw::RawFormat;
use crate::error::Result;

/// The messages that are not NULL, each with its position.
fn present(messages: &BinaryArray) -> impl Iterator<Item = (usize, &[u8])> + Clone {
    (0..messages.len()).filter(|at| messages.is_valid(*at)).map(|at| (at, messages.value(at)))
}

/// As [`present`], with where each message lies in the array's bytes.
fn places(messages: &BinaryArray) -> impl Iterator<Item = (usize, Range<usize>)> + Clone {
    let offsets = messages.value_offsets();
    present(messages).map(|(at, _)| (at, offsets[at] as usize..offsets[at + 1] as usize))
}

#[async_trait]
impl Format for JsonFormat {
    fn ignores_parse_errors(&self) -> bool {
        self.ignore_parse_errors
    }

    fn decoder(&self, _: &Fields, wanted: &Fields) -> Box<dyn MessageDecoder> {
        Box::new(JsonDecoder::new(self.clone(), wanted.clone()))
    }

    async fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        Ok(self.objects(rows)?.into())
    }

    /// Exactly the bytes that Flink writes, since keys are compared by their bytes.
    async fn encode_keys(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        Ok(self.objects_as_flink(rows)?.into())
    }
}

#[async_trait]
impl MessageDecoder for JsonDecoder {
    async fn decode(&self, messages: &BinaryArray) -> Result<DecodedBlock, Fault> {
        self.decode_records(messages.value_data(), places(messages))
    }
}

#[async_trait]
impl Format for CdcFormat {
    fn check_writable(&self) -> Result<()> {
        self.refuse_schema()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::Complete
    }

    fn ignores_parse_errors(&self) -> bool {
        self.is_lenient()
    }

    fn metadata(&self) -> Fields {
        self.metadata_fields()
    }

    fn decoder(&self, declared: &Fields, wanted: &Fields) -> Box<dyn MessageDecoder> {
        self.decoder_with_metadata(declared, wanted, &[])
    }

    fn decoder_with_metadata(
        &self,
        _: &Fields,
        wanted: &Fields,
        metadata: &[usize],
    ) -> Box<dyn MessageDecoder> {
        Box::new(self.cdc_decoder(wanted, metadata))
    }

    async fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        Ok(self.messages(rows, None)?.into())
    }

    async fn encode_changes(&self, rows: &RecordBatch, changes: &Int8Array) -> Result<BinaryArray> {
        Ok(self.messages(rows, Some(changes))?.into())
    }
}

#[async_trait]
impl MessageDecoder for CdcDecoder {
    async fn decode(&self, messages: &BinaryArray) -> Result<DecodedBlock, Fault> {
        self.decode_records(messages.value_data(), places(messages))
    }
}

#[async_trait]
impl Format for CsvFormat {
    fn check(&self, columns: &Fields) -> Result<()> {
        csv::check(columns)
    }

    fn ignores_parse_errors(&self) -> bool {
        self.ignore_parse_errors
    }

    fn decoder(&self, declared: &Fields, wanted: &Fields) -> Box<dyn MessageDecoder> {
        Box::new(self.by_position(declared, wanted))
    }

    async fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        self.records(rows)
    }

    async fn encode_keys(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        self.keys(rows)
    }
}

#[async_trait]
impl MessageDecoder for CsvDecoder {
    async fn decode(&self, messages: &BinaryArray) -> Result<DecodedBlock, Fault> {
        self.decode_messages(present(messages))
    }

    /// An empty key is a record with one empty field.
    async fn decode_keys(&self, keys: &BinaryArray) -> Result<DecodedBlock, Fault> {
        let empty = self.empty_field();
        let keys = present(keys).map(|(at, key)| (at, if key.is_empty() { &empty } else { key }));
        self.decode_messages(keys)
    }
}

#[async_trait]
impl Format for RawFormat {
    fn check(&self, columns: &Fields) -> Result<()> {
        Self::check(columns)
    }

    fn decoder(&self, _: &Fields, wanted: &Fields) -> Box<dyn MessageDecoder> {
        Box::new(RawDecoder { format: *self, wanted: wanted.clone() })
    }

    async fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        Self::encode(*self, rows.column(0))
    }
}

/// Unlike the others, it gives a row for a NULL message too.
#[derive(Debug)]
struct RawDecoder {
    format: RawFormat,
    wanted: Fields,
}

#[async_trait]
impl MessageDecoder for RawDecoder {
    async fn decode(&self, messages: &BinaryArray) -> Result<DecodedBlock, Fault> {
        let mut rows = DecodedBlock::new(Vec::new(), (0..messages.len()).collect());
        for field in &self.wanted {
            let column = self.format.decode(messages, field.data_type());
            let column = column.map_err(|misfit| rows.fault(misfit.within(field.name())))?;
            rows.columns.push(column);
        }
        Ok(rows)
    }
}
