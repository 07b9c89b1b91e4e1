//! Arrow IPC files and streams: their schema and their messages.
//!
//! Arrow's own readers decode one batch after another, and allocate whatever length a damaged
//! file states. So messages are located here, and only their contents are left to Arrow.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use arrow::datatypes::{Fields, SchemaRef};
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::read_footer_length;
use arrow::ipc::{self, root_as_footer, root_as_message};
use bytes::Bytes;

use super::file::DataFile;
use crate::error::{Error, Result};

pub(super) const FORMAT: &str = "Arrow IPC";
const MAGIC: &[u8] = b"ARROW1";
/// A footer's length and the magic word.
const TRAILER_BYTES: u64 = 10;
/// The most that one compressed buffer may unpack to.
const MAX_BUFFER_BYTES: i64 = 4 << 30;

pub(super) async fn fields(file: &Arc<DataFile>) -> Result<Fields> {
    Ok(Messages::open(file).await?.1.fields().clone())
}

/// Runs `read` on a message's body, unless a buffer claims to unpack to an absurd size.
pub(super) fn decode<T>(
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

pub(super) struct Message {
    pub(super) header: Bytes,
    pub(super) body: Range<u64>,
}

impl Message {
    pub(super) fn header(&self, file: &DataFile) -> Result<ipc::Message<'_>> {
        root_as_message(&self.header).map_err(|_| file.damaged(FORMAT, "a message is malformed"))
    }

    pub(super) async fn body(&self, file: &DataFile) -> Result<Buffer> {
        Ok(read(file, self.body.clone()).await?.into())
    }
}

/// The messages that follow the schema.
pub(super) struct Messages {
    pub(super) file: Arc<DataFile>,
    order: Order,
}

enum Order {
    /// A file's footer lists where they begin.
    Listed(std::vec::IntoIter<i64>),
    /// In a stream, each follows the last.
    From(u64),
}

impl Messages {
    pub(super) async fn open(file: &Arc<DataFile>) -> Result<(Self, SchemaRef)> {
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

    pub(super) async fn next(&mut self) -> Result<Option<Message>> {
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

pub(super) fn length(file: &DataFile, stated: i64) -> Result<u64> {
    stated.try_into().map_err(|_| file.damaged(FORMAT, "a length is negative"))
}

pub(super) fn cut_off(file: &DataFile) -> Error {
    file.damaged(FORMAT, "it ends too early")
}
