//! JSON and CSV files: a piece for each block of whole records.
//!
//! Reading, unpacking and cutting are serial. A block knows its first line, so it is decoded, and
//! its faults are placed, without regard to the others.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use windrow_udtf::{Decoded, Piece, Rejection};

use super::file::DataFile;
use super::scan::FileScan;
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Decoder, Fault, TextFormat, count_line_breaks};

const BLOCK_BYTES: usize = 1 << 20;
const MAX_RECORD_BYTES: usize = 16 << 20;

/// A reader waits on a blocking thread for the store, which needs another. Readers must therefore
/// never take all of them.
static READERS: Semaphore = Semaphore::const_new(32);

/// How a file is compressed, and its name without that extension.
pub(super) fn compression(name: &str) -> (FileCompressionType, &str) {
    let Some((stem, extension)) = name.rsplit_once('.') else {
        return (FileCompressionType::UNCOMPRESSED, name);
    };
    match extension.to_lowercase().as_str() {
        "gz" | "gzip" => (FileCompressionType::GZIP, stem),
        "zst" | "zstd" => (FileCompressionType::ZSTD, stem),
        "bz2" => (FileCompressionType::BZIP2, stem),
        "xz" => (FileCompressionType::XZ, stem),
        _ => (FileCompressionType::UNCOMPRESSED, name),
    }
}

pub(super) async fn pieces(
    format: TextFormat,
    scan: Arc<FileScan>,
) -> Result<BoxStream<'static, Result<Piece>>> {
    let Some((decoder, blocks)) = open(&format, &scan).await? else {
        return Ok(stream::empty().boxed());
    };
    let decoder = Arc::new(decoder);
    let piece = move |block: Block| {
        let (scan, decoder) = (Arc::clone(&scan), Arc::clone(&decoder));
        stream::once(async move { block.decode(&scan, &decoder) }.err_into()).boxed()
    };
    Ok(blocks.map_ok(piece).boxed())
}

/// The line on which a row begins, found by decoding the file again.
pub(super) async fn line_of(format: &TextFormat, scan: &FileScan, row: u64) -> Result<Option<u64>> {
    let Some((decoder, mut blocks)) = open(format, scan).await? else { return Ok(None) };
    let mut row = row as usize;
    while let Some(block) = blocks.try_next().await? {
        let rows = decoder.decode(&block.bytes).map_err(|fault| block.place(&scan.file, fault))?;
        match rows.offsets.get(row) {
            Some(offset) => return Ok(Some(block.line_at(*offset))),
            None => row -= rows.offsets.len(),
        }
    }
    Ok(None)
}

/// The file's decoder and its blocks of rows, unless it is empty.
async fn open(
    format: &TextFormat,
    scan: &FileScan,
) -> Result<Option<(Decoder, BoxStream<'static, Result<Block>>)>> {
    let mut blocks = blocks(format, &scan.file);
    let Some(mut head) = blocks.try_next().await? else { return Ok(None) };
    let (decoder, start) = match format {
        TextFormat::Json(format) => (format.decoder(&scan.wanted), 0),
        TextFormat::Csv(format) => {
            // Some writers repeat the folders' columns in the file.
            let all = &scan.table.declared;
            let repeats =
                all.len() > scan.declared.len() && format.begins_with_row(&head.bytes, all);
            let declared = if repeats { all } else { &scan.declared };
            let decoder = format.decoder(&head.bytes, declared, &scan.wanted);
            decoder.map_err(|fault| head.place(&scan.file, fault))?
        }
    };
    // A header's CR and LF stay together, so that they count as one line break.
    let start = start + usize::from(start > 0 && head.bytes[start - 1..].starts_with(b"\r\n"));
    head.first_line = head.line_at(start);
    head.bytes.advance(start);
    Ok(Some((decoder, stream::iter([Ok(head)]).chain(blocks).boxed())))
}

/// Whole records, each with its line break.
pub(super) struct Block {
    pub(super) bytes: Bytes,
    first_line: u64,
    stored_bytes: u64,
}

impl Block {
    fn decode(&self, scan: &FileScan, decoder: &Decoder) -> Result<Decoded> {
        let place = |fault| self.place(&scan.file, fault);
        let mut rows = decoder.decode(&self.bytes).map_err(place)?;
        let batch = scan.assemble(std::mem::take(&mut rows.columns), rows.offsets.len());
        let mut decoded = Decoded::from(batch.map_err(|misfit| place(rows.fault(misfit)))?);
        let lines = self.lines_at(rows.rejected.iter().map(|it| it.offset));
        let rejected = lines.into_iter().zip(rows.rejected);
        decoded.rejections =
            rejected.map(|(line, it)| Rejection::new(line, it.reason, it.record)).collect();
        decoded.places = scan.table.wants_places.then(|| self.lines_at(rows.offsets).into());
        decoded.nulled_values = rows.nulled;
        decoded.stored_bytes = self.stored_bytes;
        Ok(decoded)
    }

    pub(super) fn place(&self, file: &DataFile, fault: Fault) -> Error {
        fault.error.context(format!("{}, line {}", file.name, self.line_at(fault.offset)))
    }

    /// [`Self::line_at`] of each of `offsets`, which rise.
    fn lines_at(&self, offsets: impl IntoIterator<Item = usize>) -> Vec<i64> {
        let (mut line, mut from) = (self.first_line, 0);
        let next = |offset| {
            line += count_line_breaks(&self.bytes[std::mem::replace(&mut from, offset)..offset]);
            line as i64
        };
        offsets.into_iter().map(next).collect()
    }

    fn line_at(&self, offset: usize) -> u64 {
        self.first_line + count_line_breaks(&self.bytes[..offset])
    }
}

pub(super) fn blocks(
    format: &TextFormat,
    file: &Arc<DataFile>,
) -> BoxStream<'static, Result<Block>> {
    let (format, file) = (format.clone(), Arc::clone(file));
    let cut = |cutter| {
        stream::try_unfold(cutter, |mut cutter: Cutter| {
            blocking(move || Ok(cutter.next_block()?.map(|block| (block, cutter))))
        })
    };
    stream::once(blocking(|| Cutter::open(format, file))).map_ok(cut).try_flatten().boxed()
}

async fn blocking<T: Send + 'static>(
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let permit = READERS.acquire().await;
    let outcome = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        read()
    });
    outcome.await.map_err(|error| Error::new(ErrorKind::Internal, error))?
}

struct Cutter {
    file: Arc<DataFile>,
    format: TextFormat,
    /// `None` once it has ended.
    text: Option<Box<dyn Read + Send>>,
    /// The beginning of a record that the last block left over.
    rest: Vec<u8>,
    line: u64,
    fetched: Arc<AtomicU64>,
    accounted_bytes: u64,
}

impl Cutter {
    /// Blocks, as a decompressor may read its header at once.
    fn open(format: TextFormat, file: Arc<DataFile>) -> Result<Self> {
        let fetched = Arc::new(AtomicU64::new(0));
        let stored = StoredBytes {
            file: Arc::clone(&file),
            runtime: Handle::current(),
            fetched: Arc::clone(&fetched),
            unread: Bytes::new(),
        };
        let unpacked = compression(&file.name).0.convert_read(stored)?;
        let text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked);
        let text = (file.size_bytes > 0).then(|| Box::new(text) as _);
        Ok(Self { file, format, text, rest: Vec::new(), line: 1, fetched, accounted_bytes: 0 })
    }

    fn next_block(&mut self) -> Result<Option<Block>> {
        let mut bytes = std::mem::take(&mut self.rest);
        let length = loop {
            let Some(text) = &mut self.text else { return Ok(None) };
            bytes.reserve(BLOCK_BYTES.min(self.file.size_bytes as usize) + 1);
            let read = text.take(BLOCK_BYTES as u64).read_to_end(&mut bytes);
            if read.map_err(|error| self.unreadable(error))? < BLOCK_BYTES {
                self.text = None;
                bytes.push(b'\n');
                break bytes.len();
            }
            match self.format.whole_records(&bytes) {
                0 if bytes.len() > MAX_RECORD_BYTES => return Err(self.too_long()),
                0 => {}
                length => break length,
            }
        };
        self.rest = bytes.split_off(length);
        let first_line = self.line;
        self.line += count_line_breaks(&bytes);
        let stored_bytes = self.fetched.load(Ordering::Relaxed) - self.accounted_bytes;
        self.accounted_bytes += stored_bytes;
        Ok(Some(Block { bytes: bytes.into(), first_line, stored_bytes }))
    }

    fn unreadable(&self, error: io::Error) -> Error {
        let unpacking = |error| self.file.damaged("compressed as its name says", error);
        error.downcast::<Error>().unwrap_or_else(unpacking)
    }

    fn too_long(&self) -> Error {
        let (name, line, limit) = (&self.file.name, self.line, MAX_RECORD_BYTES >> 20);
        Error::data(format!("{name}, line {line}: a record is longer than {limit} MiB")).with_help(
            match self.format {
                TextFormat::Json(_) => {
                    "if it is an array of rows, put each on a line: `jq -c '.[]'`"
                }
                TextFormat::Csv(_) => "a quote on that line may never be closed",
            },
        )
    }
}

/// A file as `Read`, for a blocking thread. It holds no descriptor between reads, so any number
/// of files can be open at once.
struct StoredBytes {
    file: Arc<DataFile>,
    runtime: Handle,
    fetched: Arc<AtomicU64>,
    unread: Bytes,
}

impl Read for StoredBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let start = self.fetched.load(Ordering::Relaxed);
            let end = (start + BLOCK_BYTES as u64).min(self.file.size_bytes);
            self.unread =
                self.runtime.block_on(self.file.read(start..end)).map_err(io::Error::other)?;
            self.fetched.store(end, Ordering::Relaxed);
        }
        (&mut self.unread).reader().read(buffer)
    }
}
