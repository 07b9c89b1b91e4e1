//! One file that is being written.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use arrow::ipc::writer::FileWriter;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::WriterProperties;

use super::parquet::flink;
use super::settings::{FileFormat, FileSettings};
use crate::error::{Error, Result};
use crate::format::TextFormat;
use crate::format::convert::{Converter, Misfit, StoredAs};
use crate::types::zone::Zone;

/// How many bytes are collected for one write to the disk.
const SPOOL_BYTES: usize = 256 << 10;

pub(super) enum Encoder {
    /// With a zone, timestamps are stored as a Flink in that zone stores them.
    Parquet(Box<ArrowWriter<Spool>>, SchemaRef, Option<Zone>),
    Arrow(Box<FileWriter<Spool>>),
    Text(TextFormat, Spool),
}

impl Encoder {
    /// Appends to the file at `path`, which exists.
    pub(super) fn new(settings: &FileSettings, schema: &Schema, path: PathBuf) -> Result<Self> {
        let spool = Spool { path, pending: Vec::new(), flushed_bytes: 0 };
        Ok(match &settings.format {
            FileFormat::Parquet(format) => {
                let mut fields: Fields = schema.fields().iter().map(for_parquet).collect();
                let properties = WriterProperties::builder().set_compression(format.compression);
                let mut options = ArrowWriterOptions::new().with_properties(properties.build());
                let is_as_flink = format.utc_timezone == Some(false) && !settings.zone.is_utc();
                if is_as_flink {
                    fields = flink::stored_fields(&fields);
                    options = options.with_schema_root(flink::SCHEMA_NAME.to_owned());
                }
                let schema = Arc::new(Schema::new(fields));
                let writer = ArrowWriter::try_new_with_options(spool, Arc::clone(&schema), options);
                let writer = Box::new(writer.map_err(Error::io)?);
                Self::Parquet(writer, schema, is_as_flink.then_some(settings.zone))
            }
            FileFormat::Arrow => {
                Self::Arrow(Box::new(FileWriter::try_new(spool, schema).map_err(Error::io)?))
            }
            FileFormat::Text(format) => Self::Text(format.clone(), spool),
        })
    }

    pub(super) fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        match self {
            Self::Parquet(writer, schema, zone) => {
                let shifted = zone.map(|zone| flink::encode(rows, zone)).transpose()?;
                let rows = shifted.as_ref().unwrap_or(rows);
                let columns =
                    Converter::new(StoredAs::Typed).columns(rows.columns(), schema.fields());
                let columns = columns.map_err(Misfit::into_error)?;
                writer.write(&RecordBatch::try_new(Arc::clone(schema), columns)?).map_err(Error::io)
            }
            Self::Arrow(writer) => writer.write(rows).map_err(Error::io),
            Self::Text(format, spool) => {
                format.encode(rows, &mut spool.pending)?;
                spool.flush_if_full().map_err(Error::io)
            }
        }
    }

    /// About how large the file would be if it ended now.
    pub(super) fn size_bytes(&self) -> u64 {
        match self {
            Self::Parquet(writer, ..) => {
                (writer.bytes_written() + writer.in_progress_size()) as u64
            }
            Self::Arrow(writer) => writer.get_ref().size_bytes(),
            Self::Text(_, spool) => spool.size_bytes(),
        }
    }

    /// The memory that [`Self::flush`] would free.
    pub(super) fn buffered_bytes(&self) -> usize {
        match self {
            Self::Parquet(writer, ..) => writer.memory_size() + writer.inner().pending.len(),
            Self::Arrow(writer) => writer.get_ref().pending.len(),
            Self::Text(_, spool) => spool.pending.len(),
        }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        match self {
            Self::Parquet(writer, ..) => {
                writer.flush().map_err(Error::io)?;
                writer.sync().map_err(Error::io)
            }
            Self::Arrow(writer) => writer.flush().map_err(Error::io),
            Self::Text(_, spool) => spool.flush().map_err(Error::io),
        }
    }

    /// Ends the file and syncs it.
    pub(super) fn finish(self) -> Result<()> {
        let mut spool = match self {
            Self::Parquet(writer, ..) => writer.into_inner().map_err(Error::io)?,
            Self::Arrow(writer) => writer.into_inner().map_err(Error::io)?,
            Self::Text(_, spool) => spool,
        };
        spool.append().and_then(|file| file.sync_all()).map_err(Error::io)
    }
}

/// Parquet has no unit of seconds, and other readers would see a count of them as a plain integer.
fn for_parquet(field: &FieldRef) -> FieldRef {
    let stored = match field.data_type() {
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::List(element) => DataType::List(for_parquet(element)),
        DataType::Map(entries, sorted) => DataType::Map(for_parquet(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(for_parquet).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(stored))
}

/// A file that is open only while bytes are appended, so that a table may have more partitions
/// than a process may have descriptors.
pub(super) struct Spool {
    path: PathBuf,
    pending: Vec<u8>,
    flushed_bytes: u64,
}

impl Spool {
    fn size_bytes(&self) -> u64 {
        self.flushed_bytes + self.pending.len() as u64
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.pending.len() >= SPOOL_BYTES { self.flush() } else { Ok(()) }
    }

    fn append(&mut self) -> io::Result<File> {
        let mut file = OpenOptions::new().append(true).open(&self.path)?;
        file.write_all(&self.pending)?;
        self.flushed_bytes += std::mem::take(&mut self.pending).len() as u64;
        Ok(file)
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.extend_from_slice(bytes);
        self.flush_if_full().map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.append().map(drop)
    }
}
