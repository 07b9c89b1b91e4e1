//! One file that is being written.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use arrow::ipc::writer::FileWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::WriterProperties;
use rayon::prelude::*;

use super::parquet::flink;
use super::settings::{FileFormat, FileSettings};
use crate::error::{Error, Result};
use crate::format::TextFormat;
use crate::format::convert::{Converter, Misfit, StoredAs};
use crate::format::parquet::{ParquetEncoder, storable};
use crate::types::zone::Zone;

/// How many bytes are collected for one write to the disk.
const SPOOL_BYTES: usize = 256 << 10;

/// The rows that one thread turns into text at a time.
const TEXT_ROWS: usize = 4096;

pub(super) enum Encoder {
    /// With a zone, timestamps are stored as a Flink in that zone stores them.
    Parquet(Box<ParquetEncoder<Spool>>, SchemaRef, Option<Zone>),
    Arrow(Box<FileWriter<Spool>>),
    Text(TextFormat, Spool),
}

impl Encoder {
    /// Appends to the file at `path`, which exists. Its rows are like those of `sample`.
    pub(super) fn new(
        settings: &FileSettings,
        sample: &RecordBatch,
        path: PathBuf,
    ) -> Result<Self> {
        let schema = sample.schema_ref();
        let spool = Spool { path, pending: Vec::new(), flushed_bytes: 0 };
        Ok(match &settings.format {
            FileFormat::Parquet(format) => {
                let mut fields: Fields = schema.fields().iter().map(storable).collect();
                let properties = WriterProperties::builder().set_compression(format.compression);
                let mut options = ArrowWriterOptions::new();
                let is_as_flink = format.utc_timezone == Some(false) && !settings.zone.is_utc();
                if is_as_flink {
                    fields = flink::stored_fields(&fields);
                    options = options.with_schema_root(flink::SCHEMA_NAME.to_owned());
                }
                let (schema, zone) =
                    (Arc::new(Schema::new(fields)), is_as_flink.then_some(settings.zone));
                let sample = for_parquet(sample, &schema, zone)?;
                let encoder = ParquetEncoder::new(spool, &sample, properties, options)?;
                Self::Parquet(Box::new(encoder), schema, zone)
            }
            FileFormat::Arrow => {
                Self::Arrow(Box::new(FileWriter::try_new(spool, schema).map_err(Error::io)?))
            }
            FileFormat::Text(format) => Self::Text(format.clone(), spool),
        })
    }

    pub(super) fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        match self {
            Self::Parquet(writer, schema, zone) => writer.write(&for_parquet(rows, schema, *zone)?),
            Self::Arrow(writer) => writer.write(rows).map_err(Error::io),
            Self::Text(format, spool) => {
                let text = |start: usize| {
                    let (mut text, count) = (Vec::new(), TEXT_ROWS.min(rows.num_rows() - start));
                    format.encode(&rows.slice(start, count), &mut text).map(|()| text)
                };
                let texts: Vec<_> = match rows.num_rows() {
                    ..=TEXT_ROWS => vec![text(0)],
                    count => (0..count).into_par_iter().step_by(TEXT_ROWS).map(text).collect(),
                };
                texts.into_iter().try_for_each(|text| spool.write_all(&text?).map_err(Error::io))
            }
        }
    }

    /// About how large the file would be if it ended now.
    pub(super) fn size_bytes(&self) -> u64 {
        match self {
            Self::Parquet(writer, ..) => writer.size_bytes(),
            Self::Arrow(writer) => writer.get_ref().size_bytes(),
            Self::Text(_, spool) => spool.size_bytes(),
        }
    }

    /// The memory that [`Self::flush`] would free.
    pub(super) fn buffered_bytes(&self) -> usize {
        match self {
            Self::Parquet(writer, ..) => writer.memory_bytes() + writer.out().pending.len(),
            Self::Arrow(writer) => writer.get_ref().pending.len(),
            Self::Text(_, spool) => spool.pending.len(),
        }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        match self {
            Self::Parquet(writer, ..) => writer.end_row_group(),
            Self::Arrow(writer) => writer.flush().map_err(Error::io),
            Self::Text(_, spool) => spool.flush().map_err(Error::io),
        }
    }

    /// Ends the file and syncs it.
    pub(super) fn finish(mut self) -> Result<()> {
        let spool = match &mut self {
            Self::Parquet(writer, ..) => writer.finish().map(|_| writer.out_mut())?,
            Self::Arrow(writer) => writer.finish().map(|()| writer.get_mut()).map_err(Error::io)?,
            Self::Text(_, spool) => spool,
        };
        spool.append().and_then(|file| file.sync_all()).map_err(Error::io)
    }
}

/// The rows as a Parquet file has them. With a `zone`, that is as a Flink in that zone stores them.
fn for_parquet(rows: &RecordBatch, schema: &SchemaRef, zone: Option<Zone>) -> Result<RecordBatch> {
    let shifted = zone.map(|zone| flink::encode(rows, zone)).transpose()?;
    let rows = shifted.as_ref().unwrap_or(rows);
    let columns = Converter::new(StoredAs::Typed).columns(rows.columns(), schema.fields());
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.map_err(Misfit::into_error)?)?)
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
