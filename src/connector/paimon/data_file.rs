//! Writing the data files of one bucket, and describing them for a manifest.
//!
//! The rows are written as they are given. For a table with a primary key they must be in the order
//! of their keys, with no key twice in a data file.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{max, min};
use arrow::datatypes::{Fields, Int8Type, Int64Type, Schema, SchemaRef};
use bytes::Bytes;
use paimon::arrow::build_target_arrow_schema;
use paimon::spec::{BinaryRow, DataField, DataFileMeta, TableSchema};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;
use uuid::Uuid;

use super::handle::Handle;
use super::layout::{self, DICTIONARY, ROW_GROUP_BYTES};
use super::rows::{Records, is_retraction};
use super::store::Upload;
use super::{footer_stats, options, stats, types};
use crate::connector::background::blocking;
use crate::error::{Error, Result};
use crate::format::parquet::{ParquetEncoder, storable};

/// The most rows that are encoded between two looks at a file's size.
const SLICE_ROWS: usize = 64 << 10;

/// What the files of one kind have in common, in all the buckets of a table.
pub(super) struct FileFormat {
    handle: Handle,
    /// The columns of a file, as they are given and as Parquet stores them.
    schema: SchemaRef,
    stored: SchemaRef,
    fields: Vec<DataField>,
    /// The positions of the key's columns among them, and of the sequence number. The kind follows that.
    key: Vec<usize>,
    sequence_number: usize,
    /// The positions in the table of the columns that a file has twice.
    copies: Vec<usize>,
    properties: WriterPropertiesBuilder,
    prefix: String,
    target_bytes: u64,
}

impl FileFormat {
    pub(super) fn of_data(handle: &Handle, target_bytes: u64) -> Result<Arc<Self>> {
        let options = handle.schema().core_options();
        Self::new(handle, options.data_file_prefix(), options.file_compression(), target_bytes)
    }

    pub(super) fn of_changelog(handle: &Handle, target_bytes: u64) -> Result<Arc<Self>> {
        let options = handle.schema().core_options();
        let codec = options.changelog_file_compression();
        Self::new(handle, options.changelog_file_prefix(), codec, target_bytes)
    }

    fn new(handle: &Handle, prefix: &str, codec: &str, target_bytes: u64) -> Result<Arc<Self>> {
        let (table, fields) = (handle.schema(), layout::file_fields(handle.schema()));
        let schema = build_target_arrow_schema(&fields)?;
        let position = |of: &DataField| fields.iter().position(|field| field.id() == of.id());
        Ok(Arc::new(Self {
            handle: handle.clone(),
            stored: Arc::new(Schema::new(Fields::from_iter(schema.fields().iter().map(storable)))),
            schema,
            key: stats::key_fields(table).iter().filter_map(position).collect(),
            sequence_number: layout::key_copies(table).len(),
            copies: layout::key_copies(table).into_iter().map(|(at, _)| at).collect(),
            fields,
            properties: properties(table, codec)?,
            prefix: prefix.to_owned(),
            target_bytes,
        }))
    }
}

fn properties(table: &TableSchema, codec: &str) -> Result<WriterPropertiesBuilder> {
    let zstd_level = table.core_options().file_compression_zstd_level();
    let compression = match codec.to_lowercase().as_str() {
        "zstd" => Compression::ZSTD(ZstdLevel::try_new(zstd_level).unwrap_or_default()),
        "lz4" | "lz4_raw" => Compression::LZ4_RAW,
        "snappy" => Compression::SNAPPY,
        "gzip" | "gz" => Compression::GZIP(Default::default()),
        "none" | "uncompressed" => Compression::UNCOMPRESSED,
        _ => return Err(Error::unsupported(format!("the compression '{codec}' is not supported"))),
    };
    let has_page_index = table.core_options().parquet_write_page_index_enabled()?;
    let statistics =
        if has_page_index { EnabledStatistics::Page } else { EnabledStatistics::Chunk };
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_dictionary_enabled(!options::is(table, DICTIONARY, "false"))
        .set_statistics_enabled(statistics)
        .set_offset_index_disabled(!has_page_index);
    for name in layout::unique_columns(table) {
        properties = properties.set_column_dictionary_enabled(ColumnPath::new(vec![name]), false);
    }
    for key in table.options().keys() {
        if let Some((DICTIONARY, path)) = key.split_once('#') {
            let path = ColumnPath::new(path.split('.').map(str::to_owned).collect());
            properties = properties.set_column_dictionary_enabled(path, options::is_on(table, key));
        }
    }
    Ok(properties)
}

/// Writes one file after another, each up to the target size.
pub(super) struct DataFileWriter {
    format: Arc<FileFormat>,
    folder: String,
    open: Option<(FileEncoder, Upload)>,
    files: Vec<DataFileMeta>,
}

impl DataFileWriter {
    pub(super) fn new(format: &Arc<FileFormat>, folder: String) -> Self {
        Self { format: Arc::clone(format), folder, open: None, files: Vec::new() }
    }

    /// Takes records of a table with a primary key.
    pub(super) async fn write_records(&mut self, records: &Records) -> Result<()> {
        let copies = self.format.copies.iter().map(|at| Arc::clone(records.rows.column(*at)));
        let columns = copies.chain(records.columns()).collect();
        self.write(&RecordBatch::try_new(Arc::clone(&self.format.schema), columns)?).await
    }

    /// Takes rows with all the columns of a file.
    pub(super) async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for start in (0..rows.num_rows()).step_by(SLICE_ROWS) {
            if self.open.is_none() {
                let encoder =
                    FileEncoder::new(&self.format, &rows.slice(start, rows.num_rows() - start))?;
                let path = format!("{}/{}", self.folder, encoder.file.file_name);
                self.open = Some((encoder, self.format.handle.store.upload(path).await?));
            }
            let slice = rows.slice(start, SLICE_ROWS.min(rows.num_rows() - start));
            self.encode(move |encoder| encoder.write(&slice)).await?;
            if self.open.as_ref().is_some_and(|(encoder, _)| encoder.is_full()) {
                self.end_file().await?;
            }
        }
        Ok(())
    }

    /// Frees the memory of the rows so far. The file stays open.
    pub(super) async fn end_row_group(&mut self) -> Result<()> {
        self.encode(|encoder| encoder.parquet.end_row_group()).await
    }

    /// The next row begins another file.
    pub(super) async fn end_file(&mut self) -> Result<()> {
        self.encode(FileEncoder::finish).await?;
        if let Some((encoder, upload)) = self.open.take() {
            upload.finish().await?;
            self.files.push(encoder.file);
        }
        Ok(())
    }

    /// Runs `work` on the open file, if there is one, and stores the bytes that come of it. After an
    /// error that file is gone.
    async fn encode(
        &mut self,
        work: impl FnOnce(&mut FileEncoder) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let Some((mut encoder, mut upload)) = self.open.take() else { return Ok(()) };
        let stored = async {
            let mut encoder = blocking(move || work(&mut encoder).map(|()| encoder)).await?;
            upload.write(Bytes::from(std::mem::take(encoder.parquet.out_mut()))).await?;
            Ok(encoder)
        };
        match stored.await {
            Ok(encoder) => self.open = Some((encoder, upload)),
            Err(error) => {
                upload.abort().await;
                return Err(error);
            }
        }
        Ok(())
    }

    /// Hands over the files that have ended.
    pub(super) fn take_files(&mut self) -> Vec<DataFileMeta> {
        std::mem::take(&mut self.files)
    }

    /// Deletes all that it has not handed over.
    pub(super) async fn abort(&mut self) {
        if let Some((_, upload)) = self.open.take() {
            upload.abort().await;
        }
        let paths = self.files.drain(..).map(|file| format!("{}/{}", self.folder, file.file_name));
        self.format.handle.store.discard(paths.collect()).await;
    }
}

/// One file's bytes, and its description so far.
struct FileEncoder {
    format: Arc<FileFormat>,
    parquet: Box<ParquetEncoder<Vec<u8>>>,
    file: DataFileMeta,
}

impl FileEncoder {
    fn new(format: &Arc<FileFormat>, sample: &RecordBatch) -> Result<Self> {
        let sample = sample.slice(0, SLICE_ROWS.min(sample.num_rows()));
        let (sample, properties) =
            (types::convert(&sample, &format.stored)?, format.properties.clone());
        let parquet =
            ParquetEncoder::new(Vec::new(), &sample, properties, ArrowWriterOptions::new())?;
        let file = DataFileMeta {
            file_name: format!("{}{}-0.parquet", format.prefix, Uuid::new_v4()),
            schema_id: format.handle.schema().id(),
            ..stats::empty_file()?
        };
        Ok(Self { format: Arc::clone(format), parquet: Box::new(parquet), file })
    }

    fn is_full(&self) -> bool {
        self.parquet.size_bytes() >= self.format.target_bytes
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        if self.format.handle.is_keyed() {
            self.note_records(rows)?;
        }
        self.file.row_count += rows.num_rows() as i64;
        self.parquet.write(&types::convert(rows, &self.format.stored)?)?;
        if self.parquet.memory_bytes() >= ROW_GROUP_BYTES {
            self.parquet.end_row_group()?;
        }
        Ok(())
    }

    fn note_records(&mut self, rows: &RecordBatch) -> Result<()> {
        let (FileFormat { key, fields, sequence_number, .. }, file) =
            (&*self.format, &mut self.file);
        let key_at = |row| BinaryRow::from_arrow(rows, row, key, fields);
        let numbers = rows.column(*sequence_number).as_primitive::<Int64Type>();
        let (least, greatest) = (min(numbers).unwrap_or(0), max(numbers).unwrap_or(0));
        if file.row_count == 0 {
            file.min_key = key_at(0)?.to_serialized_bytes();
            (file.min_sequence_number, file.max_sequence_number) = (least, greatest);
        }
        file.max_key = key_at(rows.num_rows() - 1)?.to_serialized_bytes();
        file.min_sequence_number = file.min_sequence_number.min(least);
        file.max_sequence_number = file.max_sequence_number.max(greatest);
        let kinds = rows.column(sequence_number + 1).as_primitive::<Int8Type>().values();
        let retractions = kinds.iter().filter(|kind| is_retraction(**kind)).count() as i64;
        file.delete_row_count = file.delete_row_count.map(|count| count + retractions);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let footer: ParquetMetaData = self.parquet.finish()?;
        let (table, file) = (self.format.handle.schema(), &mut self.file);
        let stats_of =
            |fields: &[DataField]| footer_stats::of(&footer, &self.format.stored, fields, table);
        file.key_stats =
            stats::encode(&stats_of(&stats::key_fields(table))?, &stats::key_fields(table))?;
        file.value_stats = stats::encode(&stats_of(table.fields())?, table.fields())?;
        file.file_size = self.parquet.size_bytes() as i64;
        file.creation_time = Some(chrono::Utc::now());
        Ok(())
    }
}
