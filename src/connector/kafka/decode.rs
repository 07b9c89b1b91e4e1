//! From a partition's messages to rows, a batch at a time.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int8Array, RecordBatch, RecordBatchOptions,
    UInt32Array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{Fields, SchemaRef};
use windrow_udtf::{Change, ChangelogMode, DecodedBatch, Rejection, Scan};

use super::changes::{add_tombstones, kept_changes};
use super::connection::PartitionId;
use super::layout::{Flavor, Layout, Part};
use super::messages::{Messages, Metadata, WantedKeys, metadata_of};
use crate::connector::TableSpec;
use crate::connector::metadata::Origin;
use crate::error::{Error, Result};
use crate::format::{DecodedBlock, Fault, MessageDecoder};

/// Where a scanned column comes from. A number is a position among what is decoded of that part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ColumnSource {
    Value(usize),
    Key(usize),
    /// The value, or the key of a tombstone.
    ValueOrKey(usize, usize),
    Metadata(Metadata),
}

/// A `NOT NULL` column.
#[derive(Debug)]
struct Required {
    /// Its position among the scanned columns.
    column: usize,
    /// False if a delete may leave it out, because the key tells the row.
    is_in_deletes: bool,
}

#[derive(Debug)]
pub(super) struct Decoder {
    schema: SchemaRef,
    origins: Vec<ColumnSource>,
    value: Box<dyn MessageDecoder>,
    key: Option<Box<dyn MessageDecoder>>,
    required: Vec<Required>,
    flavor: Flavor,
    /// Whether the value's format has changes.
    is_cdc: bool,
    is_lenient: bool,
    pub(super) batch_rows: usize,
}

impl Decoder {
    pub(super) fn new(
        spec: &TableSpec,
        layout: &Layout,
        metadata: &[Origin<Metadata>],
        scan: &Scan,
    ) -> Self {
        let (mut of_value, mut of_key, mut of_format) = (Vec::new(), Vec::new(), Vec::new());
        let pick = |part: &Part, column: usize, picked: &mut Vec<_>| {
            picked.push(part.fields[part.columns.iter().position(|at| *at == column)?].clone());
            Some(picked.len() - 1)
        };
        // As in Flink, a column that is in both is read from the value.
        let origin = |column: &usize| {
            let in_value = pick(&layout.value, *column, &mut of_value);
            let key = layout
                .key
                .as_ref()
                .filter(|_| in_value.is_none() || layout.flavor == Flavor::Upsert);
            match (in_value, key.and_then(|key| pick(key, *column, &mut of_key))) {
                (Some(value), Some(key)) => ColumnSource::ValueOrKey(value, key),
                (Some(value), None) => ColumnSource::Value(value),
                (None, Some(key)) => ColumnSource::Key(key),
                // The scan has its stored columns first, so all of them are picked by now.
                (None, None) => match metadata[column - spec.columns.len()] {
                    Origin::Connector(key) => ColumnSource::Metadata(key),
                    Origin::Format(key) => {
                        of_format.push(key);
                        ColumnSource::Value(of_value.len() + of_format.len() - 1)
                    }
                },
            }
        };
        let origins = scan.columns.iter().map(origin).collect();
        let required = |(column, stored): (usize, &usize)| {
            let stored = spec.columns.get(*stored).filter(|it| !it.nullable)?;
            let is_upsert = layout.changelog_mode() == ChangelogMode::Upsert;
            Some(Required {
                column,
                is_in_deletes: !is_upsert || spec.primary_key.contains(&stored.name),
            })
        };
        let Part { format, fields, .. } = &layout.value;
        let key = layout.key.as_ref().filter(|_| !of_key.is_empty());
        Self {
            schema: Arc::clone(&scan.schema),
            origins,
            value: format.decoder_with_metadata(fields, &Fields::from(of_value), &of_format),
            key: key.map(|key| key.format.decoder(&key.fields, &Fields::from(of_key))),
            required: scan.columns.iter().enumerate().filter_map(required).collect(),
            flavor: layout.flavor,
            is_cdc: format.changelog_mode() != ChangelogMode::InsertOnly,
            is_lenient: format.ignores_parse_errors(),
            batch_rows: scan.batch_rows.max(1),
        }
    }

    pub(super) fn no_messages(&self, value_bytes: usize) -> Messages {
        let keys = match self.origins.iter().any(|it| matches!(it, ColumnSource::Key(_))) {
            true => WantedKeys::All,
            false if self.key.is_some() => WantedKeys::OfTombstones,
            false => WantedKeys::None,
        };
        let has_headers = self.origins.contains(&ColumnSource::Metadata(Metadata::Headers));
        Messages::new(keys, has_headers, value_bytes)
    }

    /// `next_offset` is where the batch after this one begins.
    pub(super) async fn decode(
        &self,
        id: &PartitionId,
        mut messages: Messages,
        next_offset: i64,
    ) -> Result<DecodedBatch> {
        let (bytes, key_bytes) = (messages.values.finish(), messages.keys.finish());
        let values = self.value.decode(&bytes).await;
        let mut values = values.map_err(|it| self.place(id, &messages, "", it))?;
        self.check(&values, &bytes)?;
        let keys = match &self.key {
            Some(key) => Some(key.decode_keys(&key_bytes).await),
            None => None,
        };
        let keys = keys.transpose().map_err(|it| self.place(id, &messages, ", key", it))?;
        if self.flavor == Flavor::Upsert {
            add_tombstones(&mut values, &bytes)?;
        }

        let (mut of_row, mut changes) =
            (std::mem::take(&mut values.offsets), values.changes.take());
        let is_delete = |row| Change::at(changes.as_ref(), row) == Change::Delete;
        // What a dropped row is kept as: its value, or else the key that it deletes.
        let record = |at| match bytes.is_null(at) && at < key_bytes.len() {
            true => key_bytes.value(at),
            false => bytes.value(at),
        };
        let (key_rows, mut is_kept) = match_keys(&of_row, keys.as_ref(), &key_bytes);
        for (at, _) in of_row.iter().zip(&is_kept).filter(|(_, is_kept)| !**is_kept) {
            values.reject(*at, "its key cannot be read", record(*at));
        }
        let keys = keys.unwrap_or_default();
        let column = |origin: &ColumnSource| match *origin {
            ColumnSource::Value(at) => Ok(Arc::clone(&values.columns[at])),
            ColumnSource::ValueOrKey(at, _) if bytes.null_count() == 0 => {
                Ok(Arc::clone(&values.columns[at]))
            }
            ColumnSource::ValueOrKey(value, key) => {
                let deletes = BooleanArray::from_iter((0..of_row.len()).map(is_delete));
                zip(&deletes, &take(&keys.columns[key], &key_rows, None)?, &values.columns[value])
            }
            ColumnSource::Key(at) => take(&keys.columns[at], &key_rows, None),
            ColumnSource::Metadata(key) => {
                let rows = UInt32Array::from_iter_values(of_row.iter().map(|at| *at as u32));
                take(&metadata_of(key, id, &mut messages), &rows, None)
            }
        };
        let columns = self.origins.iter().map(column).collect::<Result<Vec<ArrayRef>, _>>()?;
        for Required { column, is_in_deletes } in &self.required {
            let (name, column) = (self.schema.field(*column).name(), &columns[*column]);
            let rows = if column.null_count() > 0 { 0..of_row.len() } else { 0..0 };
            for row in
                rows.filter(|row| column.is_null(*row) && (*is_in_deletes || !is_delete(*row)))
            {
                let reason =
                    format!("column `{name}`: it is declared NOT NULL, but the value is NULL");
                match std::mem::take(&mut is_kept[row]) {
                    true if self.is_lenient => {
                        values.reject(of_row[row], reason, record(of_row[row]))
                    }
                    true => {
                        let fault = Fault { offset: of_row[row], error: Error::data(reason) };
                        return Err(self.place(id, &messages, "", fault));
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
            changes = changes.map(|changes| kept_changes(&changes, &is_kept));
            rows = filter_record_batch(&rows, &BooleanArray::from(is_kept))?;
        }
        let Messages { offsets, timestamps, .. } = messages;
        let written_ms = |at: &usize| timestamps[*at].to_millis().unwrap_or(i64::MAX);
        let mut decoded = DecodedBatch::from(rows);
        let rejected = values.rejected.into_iter();
        decoded.changes = changes;
        decoded.rejections =
            rejected.map(|it| Rejection::new(offsets[it.offset], it.reason, it.record)).collect();
        decoded.nulled_values = values.nulled + keys.nulled;
        decoded.offsets = Some(of_row.iter().map(|at| offsets[*at]).chain([next_offset]).collect());
        decoded.written_ms = Some(of_row.iter().map(written_ms).collect());
        Ok(decoded)
    }

    /// A program's own format may break its contract.
    fn check(&self, values: &DecodedBlock, messages: &BinaryArray) -> Result<()> {
        let DecodedBlock { columns, offsets, changes, .. } = values;
        let wanted = self
            .origins
            .iter()
            .filter(|it| matches!(it, ColumnSource::Value(_) | ColumnSource::ValueOrKey(..)));
        let problem = if columns.len() < wanted.count() {
            "fewer columns than were asked for"
        } else if changes
            .as_ref()
            .is_some_and(|it: &Int8Array| !self.is_cdc || it.len() != offsets.len())
        {
            "changes that do not agree with its rows or its changelog mode"
        } else if offsets.last().is_some_and(|last| *last >= messages.len()) {
            "a row for a message that it was not given"
        } else {
            return Ok(());
        };
        Err(Error::data(format!("the table's format gave {problem}")))
    }

    /// The error for a message, or for a `part` of it, that cannot be read.
    fn place(&self, id: &PartitionId, messages: &Messages, part: &str, fault: Fault) -> Error {
        let error =
            fault.error.context(format!("{id}, offset {}{part}", messages.offsets[fault.offset]));
        match self.is_cdc {
            true => error.with_help("'ignore-parse-errors' passes over what cannot be read, and its change is then lost"),
            false => error.without_help().with_help("JSON and CSV pass over what they cannot read with 'ignore-parse-errors'"),
        }
    }
}

/// For each row, the row of `keys` from its message, and whether it is kept: not if its message
/// has a key that gave no row.
fn match_keys(
    of_row: &[usize],
    keys: Option<&DecodedBlock>,
    bytes: &BinaryArray,
) -> (UInt32Array, Vec<bool>) {
    let Some(keys) = keys else { return (UInt32Array::new_null(0), vec![true; of_row.len()]) };
    let mut first = 0;
    let find = |message: &usize| {
        first += keys.offsets[first..].iter().take_while(|of_key| *of_key < message).count();
        let found = (keys.offsets.get(first) == Some(message)).then_some(first as u32);
        (found, found.is_some() || bytes.is_null(*message))
    };
    let (rows, is_kept): (Vec<_>, _) = of_row.iter().map(find).unzip();
    (rows.into(), is_kept)
}
