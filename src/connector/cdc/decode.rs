//! Rows as a server gave them, turned into a batch of the declared types.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, Int8Array, ListArray, NullBufferBuilder, RecordBatch,
    RecordBatchOptions, StringArray, TimestampMillisecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, SchemaRef};
use windrow_udtf::{ChangelogMode, DecodedBatch, Watermark, Writer, WriterWatermark};

use super::output::{ChangedRow, Pace, RawBatch};
use super::server::Request;
use super::settings::connector_name;
use super::table::Kind;
use super::value;
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::cell::to_column;
use crate::connector::{TableSpec, metadata};
use crate::error::Result;
use crate::format::convert::Misfit;
use crate::types::SqlType;

#[derive(Debug, Clone, Copy)]
pub(super) enum Metadata {
    Database,
    Schema,
    Table,
    Time,
    RowKind,
}

pub(super) fn metadata_columns(spec: &TableSpec, flavor: Flavor) -> Result<Vec<(Field, Metadata)>> {
    let mut offers = vec![
        ("table_name", SqlType::STRING, Metadata::Table),
        ("database_name", SqlType::STRING, Metadata::Database),
        ("op_ts", SqlType::TimestampLtz(3), Metadata::Time),
        ("row_kind", SqlType::STRING, Metadata::RowKind),
    ];
    offers.extend((flavor == Flavor::Postgres).then_some((
        "schema_name",
        SqlType::STRING,
        Metadata::Schema,
    )));
    metadata::readable(spec, connector_name(flavor), &offers)
}

#[derive(Debug)]
pub(super) struct Decoder {
    request: Arc<Request>,
    /// The request's columns, and then one for each of `metadata`.
    schema: SchemaRef,
    metadata: Vec<Metadata>,
}

/// A value, and its kind. Tables that match one pattern may differ in their types.
type Value<'a> = (&'a Kind, Option<&'a [u8]>);

impl Decoder {
    pub(super) fn new(request: Arc<Request>, schema: SchemaRef, metadata: Vec<Metadata>) -> Self {
        Self { request, schema, metadata }
    }

    pub(super) fn decode(&self, batch: RawBatch) -> Result<DecodedBatch> {
        let (rows, mut columns) = (&batch.rows, Vec::new());
        let (stored, metadata) = self.schema.fields().split_at(self.request.columns.len());
        for (at, field) in stored.iter().enumerate() {
            let mut values =
                rows.iter().map(|row| (&row.table.columns[at].kind, row.values[at].as_deref()));
            columns.push(self.column(&mut values, field.data_type()).map_err(|misfit| {
                let table = rows[misfit.row.unwrap_or_default()].table.path();
                misfit.within(field.name()).into_error().context(format!("`{table}`"))
            })?);
        }
        columns.extend(
            self.metadata.iter().zip(metadata).map(|(key, field)| self.metadata(*key, field, rows)),
        );
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let mut decoded = DecodedBatch::from(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns,
            &options,
        )?);
        if self.request.settings.changelog_mode() != ChangelogMode::InsertOnly {
            decoded.changes =
                Some(Int8Array::from_iter_values(rows.iter().map(|row| row.change as i8)));
        }
        decoded.offsets = Some(batch.offsets.into());
        decoded.is_unordered = batch.pace != Pace::RowByRow;
        if batch.pace == Pace::Held {
            // The snapshot counts as a writer that may still add rows of any time.
            let watermark = WriterWatermark::Limit(Watermark::START);
            decoded.writers =
                vec![Writer { id: "snapshot".to_owned(), watermark, is_author: false }];
        }
        Ok(decoded)
    }

    fn column(
        &self,
        values: &mut dyn Iterator<Item = Value>,
        to: &DataType,
    ) -> Result<ArrayRef, Misfit> {
        if let DataType::List(element) = to {
            let (mut elements, mut lengths, mut nulls) =
                (Vec::new(), Vec::new(), NullBufferBuilder::new(0));
            for (row, (kind, value)) in values.enumerate() {
                let found = value.map(|it| value::elements(kind, it)).transpose();
                let found = found.map_err(|error| Misfit::new(Some(row), error))?;
                nulls.append(found.is_some());
                lengths.push(found.as_ref().map_or(0, Vec::len));
                elements.extend(found.into_iter().flatten());
            }
            let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
            let mut elements = elements.iter().map(|(kind, value)| (*kind, value.as_deref()));
            let elements = self
                .column(&mut elements, element.data_type())
                .map_err(|it| it.in_list(&offsets))?;
            return Ok(Arc::new(ListArray::try_new(
                Arc::clone(element),
                offsets,
                elements,
                nulls.finish(),
            )?));
        }
        let mut texts = BinaryBuilder::with_capacity(values.size_hint().0, 0);
        for (row, (kind, value)) in values.enumerate() {
            let text = value.map(|it| value::shown(kind, it, to, &self.request)).transpose();
            texts.append_option(text.map_err(|error| Misfit::new(Some(row), error))?.flatten());
        }
        to_column(texts.finish(), to)
    }

    fn metadata(&self, key: Metadata, field: &Field, rows: &[ChangedRow]) -> ArrayRef {
        let texts = |text: fn(&ChangedRow) -> &str| {
            Arc::new(StringArray::from_iter_values(rows.iter().map(text)))
        };
        match (key, &self.request.settings.address.database) {
            (Metadata::Database, Some(name)) => {
                Arc::new(StringArray::new_repeated(name, rows.len()))
            }
            (Metadata::Database | Metadata::Schema, _) => texts(|row| &row.table.schema),
            (Metadata::Table, _) => texts(|row| &row.table.name),
            (Metadata::RowKind, _) => texts(|row| row.change.sign()),
            (Metadata::Time, _) => {
                let times =
                    TimestampMillisecondArray::from_iter_values(rows.iter().map(|row| row.time_ms));
                Arc::new(times.with_data_type(field.data_type().clone()))
            }
        }
    }
}
