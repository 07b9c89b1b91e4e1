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
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use windrow_udtf::{DecodedBatch, Piece};

use super::parquet::decode::Batches;
use super::parquet::footer::{FORMAT, Int96, footer, parsing, reading_as};
use super::parquet::group::Fetched;
use super::parquet::row_filter::RowFilter;
use super::parquet::sliced::{SlicedColumn, SlicedTimes};
use super::parquet::writers::is_flinks;
use super::parquet::{Statistics, fetch, flink, int96};
use super::scan::{FileScan, Projection};
use crate::error::{Error, Result};
use crate::types::zone::Zone;

pub(super) async fn pieces(scan: Arc<FileScan>) -> Result<BoxStream<'static, Result<Piece>>> {
    let (reader, groups) = Reader::open(scan).await?;
    let pieces = groups.into_iter().map(move |group| {
        let batches = Arc::clone(&reader).batches(group);
        Ok(batches.map_ok(stream::iter).try_flatten_stream().err_into().boxed())
    });
    Ok(stream::iter(pieces).boxed())
}

/// How many rows of the file stand before the one that follows `row` others in the scan.
pub(super) async fn stored_row(scan: Arc<FileScan>, row: u64) -> Result<u64> {
    let (reader, groups) = Reader::open(scan).await?;
    let mut rest = row;
    for mut group in groups {
        if reader.row_filter.is_some() {
            let chunks = reader.fetch(&group).await?;
            reader.filter(&mut group, &chunks);
        }
        let Some(after) = rest.checked_sub(group.rows()) else { return Ok(group.stored_row(rest)) };
        rest = after;
    }
    Ok(row)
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
    /// The rows of the groups before it: all, and those that statistics do not rule out.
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
    /// The file's metadata, with the types that its columns are decoded as.
    types: ArrowReaderMetadata,
    /// Set when INT96 is read as nanoseconds, which wrap around outside the years 1677 to 2262.
    /// Reading it as microseconds first turns that into an error.
    coarse: Option<ArrowReaderMetadata>,
    /// The stored columns that are read.
    leaves: Vec<usize>,
    row_filter: Option<RowFilter>,
    sliced: Option<SlicedColumn>,
    /// The rows that statistics do not rule out.
    total_rows: u64,
}

impl Reader {
    async fn open(scan: Arc<FileScan>) -> Result<(Arc<Self>, Vec<RowGroup>)> {
        let (file, table, zone) = (&scan.file, &scan.table, scan.table.settings.zone);
        let footer = footer(file, table.statistics.is_some() || table.slices.is_some()).await?;
        let projection = scan.project(footer.schema().fields()).await?;
        let wanted = |position| projection.wanted(position).map(|field| field.data_type());
        let int96 = |finest| Int96 { finest, is_instant: !zone.is_utc() };
        let types = reading_as(file, &footer, int96(TimeUnit::Nanosecond), wanted)?;
        let coarse = reading_as(file, &footer, int96(TimeUnit::Microsecond), wanted)?;
        let coarse = Some(coarse).filter(|coarse| coarse.schema() != types.schema());

        let stored = footer.parquet_schema();
        let mask = ProjectionMask::roots(stored, projection.columns.iter().copied());
        let leaves = (0..stored.num_columns()).filter(|leaf| mask.leaf_included(*leaf)).collect();
        let row_filter = table.row_filter.as_ref();
        let row_filter = row_filter.and_then(|it| RowFilter::new(it, &scan.wanted, zone, &types));
        let sliced = table.slices.as_ref();
        let sliced = sliced.and_then(|it| SlicedColumn::new(it, &scan.wanted, zone, &types));

        let mut groups = row_groups(&scan, &footer)?;
        groups.retain(|group| group.rows() > 0);
        let total_rows = groups.last().map_or(0, |last| last.read_before + last.rows());
        let reader = Self { projection, types, coarse, leaves, row_filter, sliced, total_rows };
        Ok((Arc::new(reader), groups))
    }

    async fn batches(
        self: Arc<Self>,
        mut group: RowGroup,
    ) -> Result<impl Iterator<Item = Result<DecodedBatch>>> {
        let chunks = self.fetch(&group).await?;
        let [start, end] = [0, group.rows()].map(|it| self.bytes_before(group.read_before + it));
        self.filter(&mut group, &chunks);
        if let Some(coarse) = &self.coarse {
            Arc::clone(&self)
                .decode(coarse, group.clone(), &chunks)?
                .try_for_each(|it| it.map(drop))?;
        } else if self.projection.scan.table.settings.is_inferred {
            self.check_has_no_nanos(&group, &chunks)?;
        }
        // The group's share of the file is divided among its batches, of which there is at least one.
        let (mut rows_left, mut bytes_left) = (group.rows(), end - start);
        let empty = (rows_left == 0).then(|| Ok(self.projection.scan.empty_batch()));
        let batches = Arc::clone(&self).decode(&self.types, group, &chunks)?.chain(empty);
        Ok(batches.map(move |batch| {
            let batch = batch?;
            let rows = batch.num_rows() as u64;
            let mut decoded = DecodedBatch::from(batch);
            decoded.stored_bytes =
                if rows < rows_left { bytes_left / rows_left * rows } else { bytes_left };
            (rows_left, bytes_left) = (rows_left - rows, bytes_left - decoded.stored_bytes);
            Ok(decoded)
        }))
    }

    async fn fetch(&self, group: &RowGroup) -> Result<Vec<Bytes>> {
        let stored = self.types.metadata().row_group(group.index);
        fetch(&self.projection.scan.file, stored, &self.leaves).await
    }

    fn fetched<'a>(&'a self, group: &RowGroup, chunks: &'a [Bytes]) -> Fetched<'a> {
        let file = self.types.metadata();
        Fetched { file, group: file.row_group(group.index), leaves: &self.leaves, chunks }
    }

    /// Takes out the rows that fail the query's filter, where that saves work.
    fn filter(&self, group: &mut RowGroup, chunks: &[Bytes]) {
        let Some(filter) = &self.row_filter else { return };
        let passing = || filter.passing(&self.fetched(group, chunks), &self.types, &group.ranges);
        if let Ok(Some(passing)) = self.projection.scan.file.guard(FORMAT, passing) {
            group.ranges = passing;
        }
    }

    fn check_has_no_nanos(&self, group: &RowGroup, chunks: &[Bytes]) -> Result<()> {
        let file = &self.projection.scan.file;
        let found = parsing(file, || int96::leaf_with_nanos(&self.fetched(group, chunks)))?;
        let Some(leaf) = found else { return Ok(()) };
        let (name, column) = (&file.name, self.types.parquet_schema().column(leaf).path().string());
        let error = format!("{name}: `{column}` has nanoseconds, which TIMESTAMP(6) would cut");
        Err(Error::data(error).with_help("declare the table, with TIMESTAMP(9) for that column"))
    }

    fn decode(
        self: Arc<Self>,
        types: &ArrowReaderMetadata,
        group: RowGroup,
        chunks: &[Bytes],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let (scan, fetched) = (&self.projection.scan, self.fetched(&group, chunks));
        let sliced = |leaf| match &self.sliced {
            Some(column) => column.times((&fetched, group.index), leaf),
            None => SlicedTimes::default(),
        };
        let (columns, rows) = (&*self.projection.columns, (&*group.ranges, scan.table.batch_rows));
        let mut batches =
            parsing(&scan.file, || Batches::new(&fetched, (types, columns), rows, sliced))?;
        let mut rows_read = 0;
        let mut next_batch = move || {
            let file = &self.projection.scan.file;
            let Some(batch) = parsing(file, || batches.next_batch())? else { return Ok(None) };
            let start = rows_read;
            rows_read += batch.num_rows() as u64;
            let rows_before = |row: usize| group.stored_row(start + row as u64);
            file.guard(FORMAT, || self.conform(&batch, rows_before))?.map(Some)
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
        if zone.is_utc() || !is_flinks(self.types.metadata()) {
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
