//! Arrow IPC files and streams: a piece for each record batch.
//!
//! Arrow's own readers decode one batch after another, and allocate whatever length a damaged
//! file states. So messages are located here, and only their contents are left to Arrow.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::{Fields, SchemaRef};
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{read_dictionary, read_footer_length, read_record_batch};
use arrow::ipc::{self, root_as_footer, root_as_message};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};
use windrow_udtf::{Decoded, Piece};

use super::file::DataFile;
use super::scan::{FileScan, Projection};
use crate::error::{Error, Result};

const FORMAT: &str = "Arrow IPC";
const MAGIC: &[u8] = b"ARROW1";
/// A footer's length and the magic word.
const TRAILER_BYTES: u64 = 10;
/// The most that one compressed buffer may unpack to.
const MAX_BUFFER_BYTES: i64 = 4 << 30;

type Dictionaries = HashMap<i64, ArrayRef>;

pub(super) async fn fields(file: &Arc<DataFile>) -> Result<Fields> {
    Ok(Messages::open(file).await?.1.fields().clone())
}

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
            let mut decoded = Decoded::from(rows);
            decoded.stored_bytes = (message.header.len() + body.len()) as u64;
            Ok::<_, Error>(decoded)
        };
        stream::once(decoded.err_into()).boxed()
    }
}

/// Runs `read` on a message's body, unless a buffer claims to unpack to an absurd size.
fn decode<T>(
    file: &DataFile,
    batch: ipc::RecordBatch,
    body: &[u8],
    read: impl FnOnce() -> Result<T, arrow::error::ArrowError>,
) -> Result<T> {
    let buffers = batch.compression().and(batch.buffers()).into_iter().flatten();
    let mut unpacked_sizes = buffers.filter(|buffer| buffer.length() > 0).filter_map(|buffer| {
        let start = usize::try_from(buffer.offset()).ok()?;
        Some(i64::from_le_bytes(*body.get(start..)?.first_chunk()?))
    });
    if unpacked_sizes.any(|size| size > MAX_BUFFER_BYTES) {
        return Err(file.damaged(FORMAT, "a buffer would unpack to more than 4 GiB"));
    }
    file.guard(FORMAT, read)?.map_err(|error| file.damaged(FORMAT, error))
}

struct Message {
    header: Bytes,
    body: Range<u64>,
}

impl Message {
    fn header(&self, file: &DataFile) -> Result<ipc::Message<'_>> {
        root_as_message(&self.header).map_err(|_| file.damaged(FORMAT, "a message is malformed"))
    }

    async fn body(&self, file: &DataFile) -> Result<Buffer> {
        Ok(read(file, self.body.clone()).await?.into())
    }
}

/// The messages that follow the schema.
struct Messages {
    file: Arc<DataFile>,
    order: Order,
}

enum Order {
    /// A file's footer lists where they begin.
    Listed(std::vec::IntoIter<i64>),
    /// In a stream, each follows the last.
    From(u64),
}

impl Messages {
    async fn open(file: &Arc<DataFile>) -> Result<(Self, SchemaRef)> {
        let schema_of = |schema: Option<ipc::Schema>| match schema {
            Some(schema) if schema.endianness().equals_to_target_endianness() => {
                file.guard(FORMAT, || Arc::new(fb_to_schema(schema)))
            }
            _ => Err(file.damaged(FORMAT, "it has no schema in this machine's byte order")),
        };
        let mut messages = Self { file: Arc::clone(file), order: Order::From(0) };
        if read(file, 0..MAGIC.len() as u64).await? != MAGIC {
            let first = messages.next().await?.ok_or_else(|| cut_off(file))?;
            let schema = schema_of(first.header(file)?.header_as_schema())?;
            return Ok((messages, schema));
        }
        let end = file.size_bytes.checked_sub(TRAILER_BYTES).ok_or_else(|| cut_off(file))?;
        let trailer = read(file, end..file.size_bytes).await?;
        let length = trailer.first_chunk().and_then(|trailer| read_footer_length(*trailer).ok());
        let start = length.and_then(|length| end.checked_sub(length as u64));
        let footer = read(file, start.ok_or_else(|| cut_off(file))?..end).await?;
        let footer =
            root_as_footer(&footer).map_err(|_| file.damaged(FORMAT, "its footer is malformed"))?;
        let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
        let starts: Vec<_> = blocks.map(|block| block.offset()).collect();
        messages.order = Order::Listed(starts.into_iter());
        Ok((messages, schema_of(footer.schema())?))
    }

    async fn next(&mut self) -> Result<Option<Message>> {
        let file = &self.file;
        match &mut self.order {
            Order::Listed(starts) => match starts.next() {
                Some(start) => {
                    let message = message_at(file, length(file, start)?).await?;
                    message.ok_or_else(|| cut_off(file)).map(Some)
                }
                None => Ok(None),
            },
            // A stream need not mark its end.
            Order::From(start) if *start == file.size_bytes => Ok(None),
            Order::From(start) => {
                let message = message_at(file, *start).await?;
                *start = message.as_ref().map_or(file.size_bytes, |message| message.body.end);
                Ok(message)
            }
        }
    }
}

/// The message that begins at `start`, or `None` for the mark that ends a stream.
async fn message_at(file: &DataFile, start: u64) -> Result<Option<Message>> {
    let prefix = read(file, start..(start + 8).min(file.size_bytes).max(start + 4)).await?;
    // Before Arrow 0.15, nothing came before the length.
    let (skipped, header_bytes) = match prefix.as_chunks().0 {
        [[0xFF, 0xFF, 0xFF, 0xFF], length] => (8, u32::from_le_bytes(*length)),
        [length, ..] => (4, u32::from_le_bytes(*length)),
        [] => return Err(cut_off(file)),
    };
    if header_bytes == 0 {
        return Ok(None);
    }
    let body_start = start + skipped + u64::from(header_bytes);
    let header = read(file, start + skipped..body_start).await?;
    let mut message = Message { header, body: body_start..body_start };
    message.body.end += length(file, message.header(file)?.bodyLength())?;
    if message.body.end > file.size_bytes { Err(cut_off(file)) } else { Ok(Some(message)) }
}

async fn read(file: &DataFile, range: Range<u64>) -> Result<Bytes> {
    if range.end > file.size_bytes { Err(cut_off(file)) } else { file.read(range).await }
}

fn length(file: &DataFile, stated: i64) -> Result<u64> {
    stated.try_into().map_err(|_| file.damaged(FORMAT, "a length is negative"))
}

fn cut_off(file: &DataFile) -> Error {
    file.damaged(FORMAT, "it ends too early")
}
