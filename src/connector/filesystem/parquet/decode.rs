//! The batches of some columns of a row group, in the types that the file gives them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::errors::{ParquetError, Result};

use super::flat::{self, FlatColumn};
use super::group::Fetched;
use super::sliced::SlicedTimes;

pub(in crate::connector::filesystem) struct Batches {
    schema: SchemaRef,
    /// `None` for a column of `others`.
    columns: Vec<Option<(FlatColumn, SlicedTimes)>>,
    others: Option<ParquetRecordBatchReader>,
    /// The rows that are still to be read, the last first.
    ranges: Vec<Range<usize>>,
    batch_rows: usize,
    stated_rows: usize,
}

impl Batches {
    /// Reads the rows in `ranges` of the file's `columns`, both in order, as the types in `types`.
    /// `sliced` tells which values of a stored column need no decoding.
    pub(in crate::connector::filesystem) fn new(
        fetched: &Fetched,
        (types, columns): (&ArrowReaderMetadata, &[usize]),
        (ranges, batch_rows): (&[Range<usize>], usize),
        sliced: impl Fn(usize) -> SlicedTimes,
    ) -> Result<Self> {
        let (stored, fields) = (types.parquet_schema(), types.schema().fields());
        let mut leaves = vec![None; fields.len()];
        for leaf in fetched.leaves.iter().filter(|it| stored.get_column_root(**it).is_primitive()) {
            leaves[stored.get_column_root_idx(*leaf)] = Some(*leaf);
        }
        let (mut flat, mut others) = (Vec::new(), Vec::new());
        for &column in columns {
            let to = fields[column].data_type();
            let chunk = leaves[column].map(|leaf| (leaf, fetched.group.column(leaf)));
            flat.push(match chunk.filter(|(_, chunk)| flat::is_decodable(chunk, to)) {
                Some((leaf, chunk)) => {
                    Some((FlatColumn::new(chunk, to, fetched.pages(leaf)?)?, sliced(leaf)))
                }
                None => {
                    others.push(column);
                    None
                }
            });
        }
        let stated_rows = fetched.group.num_rows() as usize;
        let rows = ranges.iter().map(Range::len).sum::<usize>();
        let batch_rows = batch_rows.min(rows).max(1);
        let open_others = || {
            let mask = ProjectionMask::roots(stored, others.iter().copied());
            let levels = parquet_to_arrow_field_levels(stored, mask, Some(fields))?;
            let selection = (rows < stated_rows).then(|| {
                RowSelection::from_consecutive_ranges(ranges.iter().cloned(), stated_rows)
            });
            ParquetRecordBatchReader::try_new_with_row_groups(
                &levels, fetched, batch_rows, selection,
            )
        };
        let others = (!others.is_empty()).then(open_others).transpose()?;
        let mut other_fields = others.iter().flat_map(|it| it.schema().fields().to_vec());
        let fields = columns.iter().zip(&flat).filter_map(|(column, flat)| match flat {
            Some(_) => Some(Arc::clone(&fields[*column])),
            None => other_fields.next(),
        });
        let schema = Arc::new(Schema::new(fields.collect::<Fields>()));
        let ranges = ranges.iter().rev().cloned().collect();
        Ok(Self { schema, columns: flat, others, ranges, batch_rows, stated_rows })
    }

    pub(in crate::connector::filesystem) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (ranges, rows) = self.next_ranges();
        let others = self.others.as_mut().and_then(Iterator::next).transpose();
        let others = others.map_err(|error| ParquetError::General(error.to_string()))?;
        let mut is_miscounted =
            self.others.is_some() && others.as_ref().map_or(0, RecordBatch::num_rows) != rows;
        if rows == 0 {
            for (column, _) in self.columns.iter_mut().flatten() {
                is_miscounted |= column.has_more_than(self.stated_rows)?;
            }
        }
        if is_miscounted {
            let rows = self.stated_rows;
            let cause = format!("a row group does not have the {rows} rows it states");
            return Err(ParquetError::General(cause));
        }
        if rows == 0 {
            return Ok(None);
        }
        let mut others = others.iter().flat_map(RecordBatch::columns).cloned();
        let columns = self.columns.iter_mut().filter_map(|column| match column {
            Some((column, sliced)) => Some(sliced.read(column, &ranges)),
            None => others.next().map(Ok),
        });
        let columns = columns.collect::<Result<Vec<ArrayRef>>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(Some(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?))
    }

    /// The rows of the next batch, and their number.
    fn next_ranges(&mut self) -> (Vec<Range<usize>>, usize) {
        let (mut ranges, mut rows) = (Vec::new(), 0);
        while rows < self.batch_rows
            && let Some(range) = self.ranges.pop()
        {
            let end = range.start + range.len().min(self.batch_rows - rows);
            self.ranges.extend(Some(end..range.end).filter(|rest| !rest.is_empty()));
            rows += end - range.start;
            ranges.push(range.start..end);
        }
        (ranges, rows)
    }
}
