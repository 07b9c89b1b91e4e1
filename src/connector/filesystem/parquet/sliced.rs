//! Times that need no decoding, since statistics put all of a page in one slice of the windows that
//! read them. See [`TimeSlices`].

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Fields, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type as PhysicalType;
use parquet::errors::Result;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;
use windrow_udtf::TimeSlices;

use super::flat::FlatColumn;
use super::group::Fetched;
use super::writers::is_flinks;
use crate::format::convert::position_of;
use crate::types::zone::Zone;

/// The statistics of a row group or a page, in the column's unit.
#[derive(Clone, Copy)]
struct Extremes {
    rows: usize,
    earliest: i64,
    latest: i64,
    has_nulls: bool,
}

/// The column of a file whose times are only put into slices.
pub(in crate::connector::filesystem) struct SlicedColumn {
    slices: TimeSlices,
    leaf: usize,
    stored: DataType,
    per_ms: i64,
    /// For each row group, the latest time before it. It is the greatest number where not known.
    latest_before: Vec<i64>,
}

impl SlicedColumn {
    /// `None` unless the file has the column as the times that are `declared`, in some unit.
    pub(in crate::connector::filesystem) fn new(
        slices: &TimeSlices,
        declared: &Fields,
        zone: Zone,
        types: &ArrowReaderMetadata,
    ) -> Option<Self> {
        let (file, schema) = (types.metadata(), types.parquet_schema());
        let root = position_of(&slices.column, types.schema().fields())?;
        let leaf = (0..schema.num_columns()).find(|it| schema.get_column_root_idx(*it) == root)?;
        let stored = types.schema().field(root).data_type();
        let (DataType::Timestamp(unit, stored_zone), DataType::Timestamp(wanted, wanted_zone)) =
            (stored, declared.find(&slices.column)?.1.data_type())
        else {
            return None;
        };
        let per_ms = match unit {
            TimeUnit::Second => return None,
            TimeUnit::Millisecond => 1,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1_000_000,
        };
        let is_shifted =
            !zone.is_utc() && (stored_zone.is_some() != wanted_zone.is_some() || is_flinks(file));
        let is_integer = schema.column(leaf).physical_type() == PhysicalType::INT64;
        let latest_before = file.row_groups().iter().scan(i64::MIN, |latest, group| {
            let own = of_group(group, leaf).map_or(i64::MAX, |it| it.latest);
            Some(std::mem::replace(latest, own.max(*latest)))
        });
        (is_integer && !is_shifted && *wanted != TimeUnit::Second).then(|| Self {
            slices: slices.clone(),
            leaf,
            stored: stored.clone(),
            per_ms,
            latest_before: latest_before.collect(),
        })
    }

    /// What need not be decoded of the stored column `leaf`, in the row group at `index`.
    pub(in crate::connector::filesystem) fn times(
        &self,
        (fetched, index): (&Fetched, usize),
        leaf: usize,
    ) -> SlicedTimes {
        if leaf != self.leaf {
            return SlicedTimes::default();
        }
        let mut runs = self.runs(index, of_group(fetched.group, leaf).into_iter());
        if runs.is_empty() {
            // Damage is left for decoding to find.
            let pages = in_index(fetched, index, leaf).or_else(|| in_headers(fetched, leaf));
            let is_whole = |pages: &Vec<Extremes>| {
                let rows = pages.iter().try_fold(0, |rows: usize, it| rows.checked_add(it.rows));
                rows == Some(fetched.group.num_rows() as usize)
            };
            runs = self.runs(index, pages.filter(is_whole).into_iter().flatten());
        }
        SlicedTimes { runs, stored: Some(self.stored.clone()) }
    }

    fn runs(
        &self,
        group: usize,
        pages: impl Iterator<Item = Extremes>,
    ) -> Vec<(Range<usize>, i64)> {
        let (mut runs, mut start, mut before) = (Vec::new(), 0, self.latest_before[group]);
        for Extremes { rows, earliest, latest, has_nulls } in pages {
            let (end, to_ms) = (start + rows, |time: i64| time.div_euclid(self.per_ms));
            let before_ms = if before == i64::MAX { before } else { to_ms(before) };
            if rows > 2
                && !has_nulls
                && self.slices.are_alike(to_ms(earliest)..=to_ms(latest), before_ms)
            {
                // In this order the watermark is never ahead of the true one, and ends as that.
                runs.push((start..start + 1, earliest));
                runs.push((start + 1..end - 1, before.max(earliest).min(latest)));
                runs.push((end - 1..end, latest));
            }
            (start, before) = (end, before.max(latest));
        }
        runs
    }
}

/// Ranges of a row group's rows, in order, each with a time that stands for theirs.
#[derive(Default)]
pub(in crate::connector::filesystem) struct SlicedTimes {
    runs: Vec<(Range<usize>, i64)>,
    stored: Option<DataType>,
}

impl SlicedTimes {
    /// As [`FlatColumn::read`], which is left only the other rows.
    pub(super) fn read(
        &self,
        column: &mut FlatColumn,
        ranges: &[Range<usize>],
    ) -> Result<ArrayRef> {
        let Some(stored) = self.stored.as_ref().filter(|_| !self.runs.is_empty()) else {
            return column.read(ranges);
        };
        let mut parts = Vec::new();
        for mut range in ranges.iter().cloned() {
            while !range.is_empty() {
                let next = self.runs.get(self.runs.partition_point(|it| it.0.end <= range.start));
                let part = match next {
                    Some((run, time)) if run.start <= range.start => {
                        let rows = run.end.min(range.end) - range.start;
                        cast(&Int64Array::from_value(*time, rows), stored)?
                    }
                    _ => {
                        let end = next.map_or(range.end, |(run, _)| run.start.min(range.end));
                        column.read(std::slice::from_ref(&(range.start..end)))?
                    }
                };
                range.start += part.len();
                parts.push(part);
            }
        }
        Ok(concat(&Vec::from_iter(parts.iter().map(Arc::as_ref)))?)
    }
}

fn extremes(rows: usize, statistics: &Statistics, is_required: bool) -> Option<Extremes> {
    let Statistics::Int64(times) = statistics else { return None };
    let has_nulls = !is_required && times.null_count_opt() != Some(0);
    let is_exact = times.min_is_exact() && times.max_is_exact();
    let (earliest, latest) = (*times.min_opt()?, *times.max_opt()?);
    is_exact.then_some(Extremes { rows, earliest, latest, has_nulls })
}

fn is_required(group: &RowGroupMetaData, leaf: usize) -> bool {
    group.column(leaf).column_descr().max_def_level() == 0
}

fn of_group(group: &RowGroupMetaData, leaf: usize) -> Option<Extremes> {
    extremes(group.num_rows() as usize, group.column(leaf).statistics()?, is_required(group, leaf))
}

fn in_index(fetched: &Fetched, group: usize, leaf: usize) -> Option<Vec<Extremes>> {
    let ColumnIndexMetaData::INT64(index) = fetched.file.column_index()?.get(group)?.get(leaf)?
    else {
        return None;
    };
    let pages = fetched.file.offset_index()?.get(group)?.get(leaf)?.page_locations();
    let starts = pages.iter().map(|page| page.first_row_index);
    let ends = starts.clone().skip(1).chain([fetched.group.num_rows()]);
    let page = |(at, (start, end)): (usize, (i64, i64))| {
        Some(Extremes {
            rows: end.checked_sub(start)?.try_into().ok()?,
            earliest: *index.min_value(at)?,
            latest: *index.max_value(at)?,
            has_nulls: !is_required(fetched.group, leaf) && index.null_count(at) != Some(0),
        })
    };
    let pages = (index.num_pages() == pages.len() as u64).then(|| starts.zip(ends).enumerate())?;
    pages.map(page).collect()
}

/// PyArrow writes no page index unless it is asked to.
fn in_headers(fetched: &Fetched, leaf: usize) -> Option<Vec<Extremes>> {
    let mut pages = Vec::new();
    for page in fetched.compressed_pages(leaf).ok()? {
        let page = page.ok()?;
        if page.is_data_page() {
            let rows = page.num_values() as usize;
            pages.push(extremes(rows, page.statistics()?, is_required(fetched.group, leaf))?);
        }
    }
    Some(pages)
}
