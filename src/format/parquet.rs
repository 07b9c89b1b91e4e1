//! Encoding a Parquet file: its columns at the same time, each with a dictionary only if that pays.
//!
//! Values are otherwise plain. Parquet's other encodings can be smaller, but Paimon before 1.1 and
//! Flink cannot read them.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, SchemaRef, TimeUnit};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{DEFAULT_MAX_ROW_GROUP_ROW_COUNT, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rayon::prelude::*;

use crate::error::{Error, Result};

/// Fewer rows are not worth several threads.
const PARALLEL_ROWS: usize = 16 << 10;

/// The values of a column by which its dictionary is judged. Under an eighth as many tell nothing.
const SAMPLE_ROWS: usize = 4096;

pub(crate) struct ParquetEncoder<W: Write + Send> {
    file: SerializedFileWriter<W>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    /// The encoders of the current row group: for each column, one for each of its leaves.
    columns: Vec<Vec<ArrowColumnWriter>>,
    rows: usize,
}

impl<W: Write + Send> ParquetEncoder<W> {
    /// An encoder for rows like those of `sample`, whose fields are [`storable`].
    pub(crate) fn new(
        out: W,
        sample: &RecordBatch,
        mut properties: WriterPropertiesBuilder,
        options: ArrowWriterOptions,
    ) -> Result<Self> {
        let schema = sample.schema();
        for (field, column) in schema.fields().iter().zip(sample.columns()) {
            if is_too_varied(column)? {
                let path = ColumnPath::new(vec![field.name().clone()]);
                properties = properties.set_column_dictionary_enabled(path, false);
            }
        }
        let options = options.with_properties(properties.build());
        let writer = ArrowWriter::try_new_with_options(out, Arc::clone(&schema), options);
        let (file, factory) =
            writer.and_then(ArrowWriter::into_serialized_writer).map_err(Error::io)?;
        Ok(Self { file, factory, schema, columns: Vec::new(), rows: 0 })
    }

    pub(crate) fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let mut written = 0;
        while written < rows.num_rows() {
            let count =
                (DEFAULT_MAX_ROW_GROUP_ROW_COUNT - self.rows).min(rows.num_rows() - written);
            self.encode(&rows.slice(written, count)).map_err(Error::io)?;
            written += count;
            if self.rows == DEFAULT_MAX_ROW_GROUP_ROW_COUNT {
                self.end_row_group()?;
            }
        }
        Ok(())
    }

    fn encode(&mut self, rows: &RecordBatch) -> ParquetResult<()> {
        if self.rows == 0 {
            let (number, stored) = (self.file.flushed_row_groups().len(), self.file.schema_descr());
            self.columns = self.schema.fields().iter().map(|_| Vec::new()).collect();
            for (leaf, writer) in
                self.factory.create_column_writers(number)?.into_iter().enumerate()
            {
                self.columns[stored.get_column_root_idx(leaf)].push(writer);
            }
        }
        self.rows += rows.num_rows();
        let encode = |(at, writers): (usize, &mut Vec<ArrowColumnWriter>)| {
            let leaves = compute_leaves(self.schema.field(at), rows.column(at))?;
            writers.iter_mut().zip(leaves).try_for_each(|(writer, leaf)| writer.write(&leaf))
        };
        match rows.num_rows() < PARALLEL_ROWS {
            true => self.columns.iter_mut().enumerate().try_for_each(encode),
            false => self.columns.par_iter_mut().enumerate().with_max_len(1).try_for_each(encode),
        }
    }

    /// Writes the rows so far to the output, which frees their memory.
    pub(crate) fn end_row_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group().map_err(Error::io)?;
        for writer in self.columns.drain(..).flatten() {
            writer.close().and_then(|it| it.append_to_row_group(&mut group)).map_err(Error::io)?;
        }
        group.close().map_err(Error::io)?;
        self.file.flush().map_err(Error::io)
    }

    /// About how large the file would be if it ended now.
    pub(crate) fn size_bytes(&self) -> u64 {
        let open = self.columns.iter().flatten().map(ArrowColumnWriter::get_estimated_total_bytes);
        (self.file.bytes_written() + open.sum::<usize>()) as u64
    }

    /// The memory that [`Self::end_row_group`] would free.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.columns.iter().flatten().map(ArrowColumnWriter::memory_size).sum()
    }

    pub(crate) fn out(&self) -> &W {
        self.file.inner()
    }

    /// The output, to take bytes from. Nothing may be written to it.
    pub(crate) fn out_mut(&mut self) -> &mut W {
        self.file.inner_mut()
    }

    /// Writes the rest of the file to the output.
    pub(crate) fn finish(&mut self) -> Result<ParquetMetaData> {
        self.end_row_group()?;
        self.file.finish().map_err(Error::io)
    }
}

/// Whether too few values come again for a dictionary to be worth the hashing. It saves more on
/// text than on numbers.
fn is_too_varied(column: &ArrayRef) -> Result<bool> {
    if column.len() < SAMPLE_ROWS / 8 || column.data_type().is_nested() {
        return Ok(false);
    }
    let rows = (0..column.len() as u32).step_by(column.len().div_ceil(SAMPLE_ROWS));
    let sample = take(column, &UInt32Array::from_iter_values(rows), None)?;
    let mut hashes = vec![0; sample.len()];
    create_hashes([&sample], &RandomState::with_seed(0), &mut hashes)?;
    let repeats =
        sample.len() - HashSet::<u64, foldhash::fast::RandomState>::from_iter(hashes).len();
    Ok(repeats < sample.len() / if column.data_type().is_primitive() { 8 } else { 64 })
}

/// Parquet has no unit of seconds, and other readers would see a count of them as a plain integer.
pub(crate) fn storable(field: &FieldRef) -> FieldRef {
    let stored = match field.data_type() {
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::List(element) => DataType::List(storable(element)),
        DataType::Map(entries, sorted) => DataType::Map(storable(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(storable).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(stored))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, ListArray, StringArray};
    use arrow::compute::concat_batches;
    use arrow::datatypes::Int64Type;
    use bytes::Bytes;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
    use parquet::file::properties::WriterProperties;

    use super::*;

    #[test]
    fn only_columns_whose_values_come_again_get_a_dictionary() {
        let numbers = 0..2 * PARALLEL_ROWS as i64;
        let lists = numbers.clone().map(|n| (n % 3 > 0).then_some([Some(n % 2), None]));
        let texts = |count| numbers.clone().map(move |n| format!("city {}", n % count));
        let columns: [(_, ArrayRef); 4] = [
            ("id", Arc::new(Int64Array::from_iter_values(numbers.clone()))),
            ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
            ("city", Arc::new(StringArray::from_iter_values(texts(301)))),
            ("name", Arc::new(StringArray::from_iter_values(texts(i64::MAX)))),
        ];
        let rows = RecordBatch::try_from_iter(columns).unwrap();
        let (properties, options) = (WriterProperties::builder(), ArrowWriterOptions::new());
        let mut encoder = ParquetEncoder::new(Vec::new(), &rows, properties, options).unwrap();
        encoder.write(&rows.slice(0, 10)).unwrap();
        encoder.end_row_group().unwrap();
        encoder.write(&rows.slice(10, rows.num_rows() - 10)).unwrap();
        let footer = encoder.finish().unwrap();

        let chunks = footer.row_group(1).columns().iter();
        let has_dictionary = Vec::from_iter(chunks.map(|it| it.dictionary_page_offset().is_some()));
        assert_eq!(has_dictionary, [false, true, true, false]);
        let read = ParquetRecordBatchReader::try_new(Bytes::from(encoder.out().clone()), 1024);
        let read = Vec::from_iter(read.unwrap().map(Result::unwrap));
        assert_eq!(concat_batches(rows.schema_ref(), &read).unwrap(), rows);
    }
}
