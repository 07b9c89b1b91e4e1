//! The scan of an Arrow IPC file or stream: a piece for each record batch.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::root_as_message;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use windrow_udtf::{DecodedBatch, Piece};

use super::ipc::{FORMAT, Message, Messages, cut_off, decode, length};
use super::ipc_columns::{ColumnRun, column_runs};
use super::scan::{FileScan, Projection};
use crate::error::{Error, Result};

type Dictionaries = HashMap<i64, ArrayRef>;

pub(super) async fn pieces(scan: Arc<FileScan>) -> Result<BoxStream<'static, Result<Piece>>> {
    let (messages, schema) = Messages::open(&scan.file).await?;
    let projection = Arc::new(scan.project(schema.fields()).await?);
    let schema = with_unchecked_text(&schema, &projection);
    let batches = Batches { messages, schema, projection, dictionaries: Arc::default(), rows: 0 };
    let pieces = stream::try_unfold(batches, |mut batches| async move {
        Ok(batches.next_piece().await?.map(|piece| (piece, batches)))
    });
    Ok(pieces.boxed())
}

/// Text is decoded as bytes, since the conversion to the declared type checks it faster than Arrow.
fn with_unchecked_text(schema: &Schema, projection: &Projection) -> SchemaRef {
    let field = |(at, field): (usize, &FieldRef)| {
        let wanted = projection.wanted(at).map(Field::data_type);
        match (field.data_type(), wanted) {
            (DataType::Utf8, Some(DataType::Utf8)) => {
                Arc::new(Field::clone(field).with_data_type(DataType::Binary))
            }
            _ => Arc::clone(field),
        }
    };
    Arc::new(Schema::new(schema.fields().iter().enumerate().map(field).collect::<Fields>()))
}

struct Batches {
    messages: Messages,
    schema: SchemaRef,
    projection: Arc<Projection>,
    dictionaries: Arc<Dictionaries>,
    /// The rows in the pieces so far.
    rows: u64,
}

impl Batches {
    async fn next_piece(&mut self) -> Result<Option<Piece>> {
        let file = Arc::clone(&self.messages.file);
        while let Some(message) = self.messages.next().await? {
            let header = message.header(&file)?;
            if let Some(batch) = header.header_as_record_batch() {
                let earlier_rows = self.rows;
                self.rows = self.rows.saturating_add(length(&file, batch.length())?);
                return Ok(Some(self.piece(message, earlier_rows)));
            }
            let dictionary = header.header_as_dictionary_batch();
            let Some((dictionary, values)) = dictionary.and_then(|of| Some((of, of.data()?)))
            else {
                return Err(file.damaged(FORMAT, "a message is neither rows nor a dictionary"));
            };
            let body = message.body(&file).await?;
            // Earlier pieces keep the dictionaries that were theirs.
            let dictionaries = Arc::make_mut(&mut self.dictionaries);
            decode(&file, values, &body, || {
                read_dictionary(&body, dictionary, &self.schema, dictionaries, &header.version())
            })?;
        }
        Ok(None)
    }

    fn piece(&self, message: Message, earlier_rows: u64) -> Piece {
        let (projection, schema) = (Arc::clone(&self.projection), Arc::clone(&self.schema));
        let dictionaries = Arc::clone(&self.dictionaries);
        let decoded = async move {
            let batch = read_columns(&projection, &message, (&schema, &dictionaries)).await?;
            let mut stored_bytes =
                message.header.len() as u64 + message.body.end - message.body.start;
            // Each part is converted, and its times are summarized, while it is in the cache.
            let batch_rows = projection.scan.table.batch_rows;
            let parts = (0..batch.num_rows().max(1)).step_by(batch_rows).map(move |first| {
                let FileScan { file, table, .. } = &*projection.scan;
                let part = batch.slice(first, batch_rows.min(batch.num_rows() - first));
                let rows_before = |row| earlier_rows + (first + row) as u64;
                let conform = || projection.conform(&part, rows_before, table.settings.zone);
                let mut decoded = DecodedBatch::from(file.guard(FORMAT, conform)??);
                decoded.stored_bytes = std::mem::take(&mut stored_bytes);
                Ok::<_, Error>(decoded)
            });
            Ok(stream::iter(parts))
        };
        decoded.try_flatten_stream().err_into().boxed()
    }
}

async fn read_columns(
    projection: &Projection,
    message: &Message,
    (schema, dictionaries): (&SchemaRef, &Dictionaries),
) -> Result<RecordBatch> {
    let (file, columns) = (&projection.scan.file, &projection.columns);
    let (start, body_bytes) = (message.body.start, message.body.end - message.body.start);
    let whole = || {
        let header = message.header.to_vec();
        vec![ColumnRun { columns: columns.clone(), bytes: 0..body_bytes, header }]
    };
    let runs = file
        .guard(FORMAT, || column_runs((&message.header, body_bytes), schema.fields(), columns))?;
    let runs = runs.unwrap_or_else(whole);
    let ranges = Vec::from_iter(runs.iter().map(|it| start + it.bytes.start..start + it.bytes.end));
    let mut arrays = Vec::new();
    for (run, body) in runs.iter().zip(file.read_all(&ranges).await?) {
        let (header, body) =
            (root_as_message(&run.header).map_err(|_| cut_off(file))?, body.into());
        let batch = header.header_as_record_batch().ok_or_else(|| cut_off(file))?;
        let (schema, columns) = (Arc::clone(schema), Some(run.columns.as_slice()));
        let read =
            || read_record_batch(&body, batch, schema, dictionaries, columns, &header.version());
        arrays.extend(decode(file, batch, &body, read)?.into_parts().1);
    }
    let rows = message.header(file)?.header_as_record_batch().map_or(0, |batch| batch.length());
    let options = RecordBatchOptions::new().with_row_count(Some(rows as usize));
    let batch =
        RecordBatch::try_new_with_options(schema.project(columns)?.into(), arrays, &options);
    batch.map_err(|error| file.damaged(FORMAT, error))
}
