//! The scan of a Parquet file: a piece for each row group.
//!
//! The reader is told the types to produce wherever it can produce them, so that a column
//! usually reaches the engine as it was decoded, dictionary included.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::TimeUnit;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowSelection};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::SchemaDescriptor;
use windrow_udtf::{DecodedBatch, Piece};

use super::parquet::footer::{FORMAT, Int96, footer, parsing, reading_as};
use super::parquet::group::Fetched;
use super::parquet::writers::is_flinks;
use super::parquet::{Statistics, decimals, fetch, flink, int96};
use super::scan::{FileScan, Projection};
use crate::error::{Error, Result};
use crate::types::zone::Zone;

pub(super) async fn pieces(scan: Arc<FileScan>) -> Result<BoxStream<'static, Result<Piece>>> {
    let file = &scan.file;
    let footer = footer(file, scan.table.statistics.is_some()).await?;
    let projection = scan.project(footer.schema().fields()).await?;
    let wanted = |position| projection.wanted(position).map(|field| field.data_type());
    let int96 = |finest| Int96 { finest, is_instant: !scan.table.settings.zone.is_utc() };
    let fine = reading_as(file, &footer, int96(TimeUnit::Nanosecond), wanted)?;
    let coarse = reading_as(file, &footer, int96(TimeUnit::Microsecond), wanted)?;

    let widened = parsing(file, || decimals::widened_schema(footer.metadata()))?;
    let mask = ProjectionMask::roots(&widened, projection.columns.iter().copied());
    let levels = |types: &ArrowReaderMetadata| {
        let types = Some(types.schema().fields());
        parsing(file, || parquet_to_arrow_field_levels(&widened, mask.clone(), types))
    };
    let coarse = (coarse.schema() != fine.schema()).then(|| levels(&coarse)).transpose()?;
    let levels = levels(&fine)?;
    let leaves = (0..widened.num_columns()).filter(|leaf| mask.leaf_included(*leaf)).collect();

    let mut groups = row_groups(&scan, &footer)?;
    groups.retain(|group| group.rows() > 0);
    let total_rows = groups.last().map_or(0, |last| last.read_before + last.rows());
    let metadata = Arc::clone(footer.metadata());
    let reader =
        Arc::new(Reader { projection, metadata, widened, leaves, levels, coarse, total_rows });
    let pieces = groups.into_iter().map(move |group| {
        let batches = Arc::clone(&reader).batches(group);
        Ok(batches.map_ok(stream::iter).try_flatten_stream().err_into().boxed())
    });
    Ok(stream::iter(pieces).boxed())
}

/// How many rows of the file stand before the one that follows `row` others in the scan.
pub(super) async fn stored_row(scan: &FileScan, row: u64) -> Result<u64> {
    let groups = row_groups(scan, &footer(&scan.file, scan.table.statistics.is_some()).await?)?;
    let group = groups.iter().find(|group| row < group.read_before + group.rows());
    Ok(group.map_or(row, |group| group.stored_row(row - group.read_before)))
}

fn row_groups(scan: &FileScan, footer: &ArrowReaderMetadata) -> Result<Vec<RowGroup>> {
    let (file, stored) = (&scan.file, footer.metadata().row_groups());
    let add = |sum: i64, rows: i64| sum.checked_add(rows).filter(|_| rows >= 0);
    if stored.iter().map(|group| group.num_rows()).try_fold(0, add).is_none() {
        return Err(file.damaged(FORMAT, "a count of rows is out of range"));
    }
    let whole =
        || stored.iter().map(|group| Vec::from_iter(Some(0..group.num_rows() as usize))).collect();
    let wanted = |statistics: &Statistics| {
        file.guard(FORMAT, || {
            statistics.rows_to_read(&scan.declared, scan.table.settings.zone, footer)
        })
    };
    let wanted = scan.table.statistics.as_ref().map(wanted).transpose()?.unwrap_or_else(whole);
    let (mut stored_before, mut read_before) = (0, 0);
    let group = |(index, ranges)| {
        let group = RowGroup { index, ranges, stored_before, read_before };
        stored_before += stored[index].num_rows() as u64;
        read_before += group.rows();
        group
    };
    Ok(wanted.into_iter().enumerate().map(group).collect())
}

#[derive(Clone)]
struct RowGroup {
    index: usize,
    /// Its rows that are read.
    ranges: Vec<Range<usize>>,
    /// The rows of the groups before it: all, and those that are read.
    stored_before: u64,
    read_before: u64,
}

impl RowGroup {
    fn rows(&self) -> u64 {
        self.ranges.iter().map(|range| range.len() as u64).sum()
    }

    /// How many rows of the file stand before the one that is read after `row` others of the group.
    fn stored_row(&self, row: u64) -> u64 {
        let within = self.ranges.iter().cloned().flatten().nth(row as usize);
        self.stored_before + within.map_or(row, |within| within as u64)
    }
}

struct Reader {
    projection: Projection,
    metadata: Arc<ParquetMetaData>,
    widened: SchemaDescriptor,
    /// The stored columns that are read, and what they are read as.
    leaves: Vec<usize>,
    levels: FieldLevels,
    /// Set when INT96 is read as nanoseconds, which wrap around outside the years 1677 to 2262.
    /// Reading it as microseconds first turns that into an error.
    coarse: Option<FieldLevels>,
    /// The rows that are read.
    total_rows: u64,
}

impl Reader {
    async fn batches(
        self: Arc<Self>,
        group: RowGroup,
    ) -> Result<impl Iterator<Item = Result<DecodedBatch>>> {
        let file = &self.projection.scan.file;
        let stored = self.metadata.row_group(group.index);
        let chunks = fetch(file, stored, &self.leaves).await?;
        if let Some(coarse) = &self.coarse {
            Arc::clone(&self)
                .decode(coarse, group.clone(), &chunks)?
                .try_for_each(|it| it.map(drop))?;
        } else if self.projection.scan.table.settings.is_inferred {
            self.check_has_no_nanos(&group, &chunks)?;
        }
        Arc::clone(&self).decode(&self.levels, group, &chunks)
    }

    fn fetched<'a>(&'a self, group: &RowGroup, chunks: &'a [Bytes]) -> Fetched<'a> {
        let Self { metadata, widened, leaves, .. } = self;
        Fetched { file: metadata, group: metadata.row_group(group.index), widened, leaves, chunks }
    }

    fn check_has_no_nanos(&self, group: &RowGroup, chunks: &[Bytes]) -> Result<()> {
        let file = &self.projection.scan.file;
        let found = parsing(file, || int96::leaf_with_nanos(&self.fetched(group, chunks)))?;
        let Some(leaf) = found else { return Ok(()) };
        let (name, column) = (&file.name, self.widened.column(leaf).path().string());
        let error = format!("{name}: `{column}` has nanoseconds, which TIMESTAMP(6) would cut");
        Err(Error::data(error).with_help("declare the table, with TIMESTAMP(9) for that column"))
    }

    fn decode(
        self: Arc<Self>,
        levels: &FieldLevels,
        group: RowGroup,
        chunks: &[Bytes],
    ) -> Result<impl Iterator<Item = Result<DecodedBatch>> + use<>> {
        let (scan, fetched) = (&self.projection.scan, self.fetched(&group, chunks));
        let (rows, all_rows) = (group.rows(), fetched.group.num_rows() as usize);
        let batch_rows = scan.table.batch_rows.min(rows as usize).max(1);
        let selection = (rows < all_rows as u64)
            .then(|| RowSelection::from_consecutive_ranges(group.ranges.iter().cloned(), all_rows));
        let mut batches = parsing(&scan.file, || {
            ParquetRecordBatchReader::try_new_with_row_groups(
                levels, &fetched, batch_rows, selection,
            )
        })?;
        let mut rows_read = 0;
        let mut next_batch = move || {
            let file = &self.projection.scan.file;
            let next = file.guard(FORMAT, || batches.next())?.transpose();
            let next = next.map_err(|error| file.damaged(FORMAT, error))?;
            let start = rows_read;
            rows_read += next.as_ref().map_or(0, |batch| batch.num_rows() as u64);
            if rows_read > rows || (next.is_none() && rows_read < rows) {
                let cause = format!("a row group does not have the {all_rows} rows it states");
                return Err(file.damaged(FORMAT, cause));
            }
            let Some(batch) = next else { return Ok(None) };
            let rows_before = |row: usize| group.stored_row(start + row as u64);
            let conformed = file.guard(FORMAT, || self.conform(&batch, rows_before))??;
            let mut decoded = DecodedBatch::from(conformed);
            let [start, end] = [start, rows_read].map(|rows| group.read_before + rows);
            decoded.stored_bytes = self.bytes_before(end) - self.bytes_before(start);
            Ok(Some(decoded))
        };
        Ok(std::iter::from_fn(move || next_batch().transpose()))
    }

    /// A batch in the scan's schema, as [`Projection::conform`] gives it.
    fn conform(
        &self,
        batch: &RecordBatch,
        rows_before: impl Fn(usize) -> u64,
    ) -> Result<RecordBatch> {
        let FileScan { table, file, .. } = &*self.projection.scan;
        let zone = table.settings.zone;
        if zone.is_utc() || !is_flinks(&self.metadata) {
            return self.projection.conform(batch, rows_before, zone);
        }
        let decoded = flink::decode(batch, zone).map_err(|error| error.context(&file.name))?;
        self.projection.conform(&decoded, rows_before, Zone::UTC)
    }

    /// The share of the file's size that the first `rows` rows account for.
    fn bytes_before(&self, rows: u64) -> u64 {
        let size = u128::from(self.projection.scan.file.size_bytes);
        (size * u128::from(rows) / u128::from(self.total_rows.max(1))) as u64
    }
}
