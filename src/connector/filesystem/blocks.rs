//! Cutting a JSON or CSV file into blocks of whole records.
//!
//! Reading, unpacking and cutting are serial. A block knows its first line, so it is decoded, and
//! its faults are placed, without regard to the others.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;

use super::file::DataFile;
use crate::error::{Error, ErrorKind, Result};
use crate::format::infer::Shape;
use crate::format::json::ValueSplitter;
use crate::format::{DecodedBlock, Decoder, Fault, TextFormat, count_line_breaks, filled_lines};

pub(super) const BLOCK_BYTES: usize = 1 << 20;
const MAX_RECORD_BYTES: usize = 16 << 20;

/// The least that is read from a file at once.
const READ_BYTES: usize = 64 << 10;

/// Each reader takes a blocking thread.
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

/// Whole records.
pub(super) struct Block {
    pub(super) bytes: Bytes,
    /// Where the records are, if they do not each end with a line break.
    records: Option<Vec<Range<usize>>>,
    first_line: u64,
    pub(super) stored_bytes: u64,
}

impl Block {
    pub(super) fn rows(&self, decoder: &Decoder) -> Result<DecodedBlock, Fault> {
        match (decoder, &self.records) {
            (Decoder::Json(decoder), Some(records)) => {
                decoder.decode_records(&self.bytes, records.iter().map(|it| (it.start, it.clone())))
            }
            (Decoder::Cdc(decoder), Some(records)) => {
                decoder.decode_records(&self.bytes, records.iter().map(|it| (it.start, it.clone())))
            }
            _ => decoder.decode(&self.bytes),
        }
    }

    /// What the first block of a file shows of its columns.
    pub(super) fn shape(&self, format: &TextFormat) -> Result<Shape, Fault> {
        match (format, self.records()) {
            (TextFormat::Csv(format), _) => Shape::of_csv(format, &self.bytes),
            (_, Some(records)) => Shape::of_json(records),
            (_, None) => Shape::of_json(filled_lines(&self.bytes)),
        }
    }

    fn records(&self) -> Option<impl Iterator<Item = (usize, &[u8])>> {
        Some(self.records.as_ref()?.iter().map(|it| (it.start, &self.bytes[it.clone()])))
    }

    /// Drops a header and what stands above it. Its CR and LF go together, as one line break.
    pub(super) fn skip(&mut self, length: usize) {
        let length =
            length + usize::from(length > 0 && self.bytes[length - 1..].starts_with(b"\r\n"));
        self.first_line = self.line_at(length);
        self.bytes.advance(length);
    }

    pub(super) fn place(&self, file: &DataFile, fault: Fault) -> Error {
        fault.error.context(format!("{}, line {}", file.name, self.line_at(fault.offset)))
    }

    /// [`Self::line_at`] of each of `offsets`, which rise.
    pub(super) fn lines_at(&self, offsets: impl IntoIterator<Item = usize>) -> Vec<i64> {
        let (mut line, mut from) = (self.first_line, 0);
        let next = |offset| {
            line += count_line_breaks(&self.bytes[std::mem::replace(&mut from, offset)..offset]);
            line as i64
        };
        offsets.into_iter().map(next).collect()
    }

    pub(super) fn line_at(&self, offset: usize) -> u64 {
        self.first_line + count_line_breaks(&self.bytes[..offset])
    }
}

/// Each has about `size_bytes`. With no `encoding`, the text is UTF-8 or has a byte-order mark.
pub(super) fn blocks(
    format: &TextFormat,
    encoding: Option<&'static Encoding>,
    file: &Arc<DataFile>,
    size_bytes: usize,
) -> BoxStream<'static, Result<Block>> {
    let (format, file) = (format.clone(), Arc::clone(file));
    let cut = |cutter| {
        stream::try_unfold(cutter, |mut cutter: Cutter| {
            blocking(move || Ok(cutter.next_block()?.map(|block| (block, cutter))))
        })
    };
    stream::once(blocking(move || Cutter::open(format, encoding, file, size_bytes)))
        .map_ok(cut)
        .try_flatten()
        .boxed()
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
    encoding: Option<&'static Encoding>,
    size_bytes: usize,
    /// Set for JSON whose records do not each have a line. The first block tells.
    values: Option<ValueSplitter>,
    has_begun: bool,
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
    fn open(
        format: TextFormat,
        encoding: Option<&'static Encoding>,
        file: Arc<DataFile>,
        size_bytes: usize,
    ) -> Result<Self> {
        let fetched = Arc::new(AtomicU64::new(0));
        let stored = StoredBytes { file: Arc::clone(&file), fetched: Arc::clone(&fetched) };
        // It serves the small reads of a decompressor. A larger one goes past it, with no copy.
        let stored = BufReader::with_capacity(size_bytes.min(READ_BYTES), stored);
        let unpacked = compression(&file.name).0.convert_read(stored)?;
        let text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(unpacked);
        let text = (file.size_bytes > 0).then(|| Box::new(text) as _);
        Ok(Self {
            file,
            format,
            encoding,
            size_bytes,
            values: None,
            has_begun: false,
            text,
            rest: Vec::new(),
            line: 1,
            fetched,
            accounted_bytes: 0,
        })
    }

    fn next_block(&mut self) -> Result<Option<Block>> {
        let mut bytes = std::mem::take(&mut self.rest);
        let (records, length) = loop {
            let Some(text) = &mut self.text else { return self.check_end().map(|()| None) };
            // No more is read than shows whether a record is too long, with its line break.
            let wanted = self.size_bytes.max(bytes.len()).min(MAX_RECORD_BYTES + 2 - bytes.len());
            bytes.reserve(wanted.min(self.file.size_bytes as usize) + 1);
            let read = text.take(wanted as u64).read_to_end(&mut bytes);
            let is_last = read.map_err(|error| self.unreadable(error))? < wanted;
            if is_last {
                self.text = None;
                bytes.push(b'\n');
            }
            match self.split(&bytes, is_last) {
                (_, 0) if bytes.len() > MAX_RECORD_BYTES => return Err(self.too_long()),
                (_, 0) => {}
                found => break found,
            }
        };
        self.rest = bytes.split_off(length);
        self.check_encoding(&bytes)?;
        let first_line = self.line;
        self.line += count_line_breaks(&bytes);
        self.has_begun = true;
        let stored_bytes = self.fetched.load(Ordering::Relaxed) - self.accounted_bytes;
        self.accounted_bytes += stored_bytes;
        Ok(Some(Block { bytes: bytes.into(), records, first_line, stored_bytes }))
    }

    /// The length of the whole records that `bytes` begins with, and where they are if not on lines.
    fn split(&mut self, bytes: &[u8], is_last: bool) -> (Option<Vec<Range<usize>>>, usize) {
        if !matches!(self.format, TextFormat::Csv(_)) && !self.has_begun && self.values.is_none() {
            self.values = ValueSplitter::for_text(bytes, is_last);
        }
        match &mut self.values {
            Some(splitter) => {
                let (records, length) = splitter.split(bytes, is_last);
                (Some(records), length)
            }
            None if is_last => (None, bytes.len()),
            None => {
                if let TextFormat::Csv(format) = &mut self.format
                    && !self.has_begun
                {
                    self.format = TextFormat::Csv(format.for_text(bytes));
                }
                (None, self.format.whole_records(bytes))
            }
        }
    }

    fn check_end(&self) -> Result<()> {
        let is_cut_short = self.values.as_ref().is_some_and(ValueSplitter::is_in_array);
        if is_cut_short && !self.format.ignores_parse_errors() {
            let name = &self.file.name;
            return Err(Error::data(format!("{name} is cut short: its array is never closed")));
        }
        Ok(())
    }

    /// The decoder puts a replacement character for bytes that a code page lacks.
    fn check_encoding(&self, text: &[u8]) -> Result<()> {
        const REPLACEMENT: &str = "\u{fffd}";
        let code_page = self.encoding.filter(|it| it.encode(REPLACEMENT).2);
        let found = code_page.and_then(|_| memchr::memmem::find(text, REPLACEMENT.as_bytes()));
        let Some((code_page, offset)) = code_page.zip(found) else { return Ok(()) };
        let (name, line) = (&self.file.name, self.line + count_line_breaks(&text[..offset]));
        Err(Error::data(format!("{name}, line {line}: the text is not {}", code_page.name()))
            .with_help("set 'windrow.encoding' to the code page that the file was saved in"))
    }

    fn unreadable(&self, error: io::Error) -> Error {
        let unpacking = |error| self.file.damaged("compressed as its name says", error);
        error.downcast::<Error>().unwrap_or_else(unpacking)
    }

    fn too_long(&self) -> Error {
        let (name, line, limit) = (&self.file.name, self.line, MAX_RECORD_BYTES >> 20);
        Error::data(format!("{name}, line {line}: a record is longer than {limit} MiB")).with_help(
            match self.format {
                TextFormat::Json(_) | TextFormat::Cdc(_) => {
                    "a row is an object, by itself or in an array that is all the file holds"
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
    fetched: Arc<AtomicU64>,
}

impl Read for StoredBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.fetched.load(Ordering::Relaxed);
        let length = (self.file.size_bytes - start).min(buffer.len() as u64);
        self.file.read_into(start, &mut buffer[..length as usize]).map_err(io::Error::other)?;
        self.fetched.store(start + length, Ordering::Relaxed);
        Ok(length as usize)
    }
}
