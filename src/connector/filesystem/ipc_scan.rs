//! The scan of an Arrow IPC file or stream: a piece for each record batch.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};
use windrow_udtf::{DecodedBatch, Piece};

use super::ipc::{FORMAT, Message, Messages, cut_off, decode, length};
use super::scan::{FileScan, Projection};
use crate::error::{Error, Result};

type Dictionaries = HashMap<i64, ArrayRef>;

pub(super) async fn pieces(scan: Arc<FileScan>) -> Result<BoxStream<'static, Result<Piece>>> {
    let (messages, schema) = Messages::open(&scan.file).await?;
    let projection = Arc::new(scan.project(schema.fields()).await?);
    let batches = Batches { messages, schema, projection, dictionaries: Arc::default(), rows: 0 };
    let pieces = stream::try_unfold(batches, |mut batches| async move {
        Ok(batches.next_piece().await?.map(|piece| (piece, batches)))
    });
    Ok(pieces.boxed())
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
            let file = &projection.scan.file;
            let body = message.body(file).await?;
            let header = message.header(file)?;
            let batch = header.header_as_record_batch().ok_or_else(|| cut_off(file))?;
            let columns = Some(projection.columns.as_slice());
            let batch = decode(file, batch, &body, || {
                read_record_batch(&body, batch, schema, &dictionaries, columns, &header.version())
            })?;
            let zone = projection.scan.table.settings.zone;
            let rows = file.guard(FORMAT, || {
                projection.conform(&batch, |row| earlier_rows + row as u64, zone)
            })??;
            let mut decoded = DecodedBatch::from(rows);
            decoded.stored_bytes = (message.header.len() + body.len()) as u64;
            Ok::<_, Error>(decoded)
        };
        stream::once(decoded.err_into()).boxed()
    }
}
