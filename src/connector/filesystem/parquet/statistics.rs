//! Leaving out the row groups and pages whose least and greatest values rule out a query's filter.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, UInt64Array};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field, Fields, Float64Type, SchemaRef};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder, Type as PhysicalType};
use parquet::errors::Result as ParquetResult;

use super::writers;
use crate::connector::filesystem::prune::Filter;
use crate::format::convert::{Converter, StoredAs, position_of};
use crate::types::zone::Zone;

/// A query's filter, as tests of statistics.
pub(in crate::connector::filesystem) struct Statistics {
    whole: PruningPredicate,
    /// The terms of each column that are of it alone. The pages of two columns end at different rows.
    by_column: Vec<(String, PruningPredicate)>,
    /// The columns of floats in which a NaN would pass. Statistics leave NaN out.
    unordered: HashSet<String>,
}

impl Statistics {
    /// `None` if no statistics can rule `filter` out.
    pub(in crate::connector::filesystem) fn new(
        filter: &Arc<dyn PhysicalExpr>,
        schema: &SchemaRef,
    ) -> Option<Self> {
        let test = |filter| {
            PruningPredicate::try_new(filter, Arc::clone(schema))
                .ok()
                .filter(|it| !it.always_true())
        };
        let (mut by_column, mut unordered) = (Vec::new(), HashSet::new());
        for column in collect_columns(filter) {
            let is_own = |term: &&Arc<dyn PhysicalExpr>| collect_columns(term).iter().eq([&column]);
            let own = conjunction(split_conjunction(filter).into_iter().filter(is_own).cloned());
            let passes = |value: f64| {
                let known =
                    |it: &Field| cast(&Float64Array::from(vec![value]), it.data_type()).ok();
                Filter::new(&own, schema).may_pass(&known)
            };
            let name = column.name().to_owned();
            if schema.field(column.index()).data_type().is_floating()
                && (passes(f64::NAN) || passes(-f64::NAN))
            {
                unordered.insert(name.clone());
            }
            by_column.extend(test(own).map(|test| (name, test)));
        }
        Some(Self { whole: test(Arc::clone(filter))?, by_column, unordered })
    }

    /// For each row group, the ranges of its rows that may pass. The file's columns are read as
    /// `declared`, and its timestamps in `zone`.
    pub(in crate::connector::filesystem) fn rows_to_read(
        &self,
        declared: &Fields,
        zone: Zone,
        footer: &ArrowReaderMetadata,
    ) -> Vec<Vec<Range<usize>>> {
        let of_file = Bounds { statistics: self, declared, zone, footer, pages: None };
        let groups = footer.metadata().row_groups();
        let may_pass = self.whole.prune(&of_file).unwrap_or_else(|_| vec![true; groups.len()]);
        let of_group = |(group, may_pass): (usize, bool)| {
            let rows = groups[group].num_rows() as usize;
            let mut ranges = Vec::from_iter(may_pass.then_some(0..rows));
            for (column, test) in self.by_column.iter().filter(|_| may_pass) {
                let Some(pages) = of_file.pages_of(column, group) else { continue };
                let Ok(may_pass) = test.prune(&Bounds { pages: Some((group, &pages)), ..of_file })
                else {
                    continue;
                };
                let passing = pages.iter().zip(may_pass).filter(|it| it.1).map(|it| it.0.clone());
                ranges = intersection(&ranges, passing);
            }
            ranges
        };
        may_pass.into_iter().enumerate().map(of_group).collect()
    }
}

/// The rows in both of two lists of ranges, which are in order.
fn intersection(
    ranges: &[Range<usize>],
    others: impl Iterator<Item = Range<usize>>,
) -> Vec<Range<usize>> {
    let mut both = Vec::new();
    for other in others {
        let touching = &ranges[ranges.partition_point(|range| range.end <= other.start)..];
        let touching = touching.iter().take_while(|range| range.start < other.end);
        both.extend(touching.map(|range| range.start.max(other.start)..range.end.min(other.end)));
    }
    both
}

/// The statistics of a file's row groups, or of the `pages` of a column in one of them.
#[derive(Clone, Copy)]
struct Bounds<'a> {
    statistics: &'a Statistics,
    declared: &'a Fields,
    zone: Zone,
    footer: &'a ArrowReaderMetadata,
    pages: Option<(usize, &'a [Range<usize>])>,
}

impl<'a> Bounds<'a> {
    /// What reads the statistics of a column, and its declared type, if they tell of its values.
    fn column(self, name: &str) -> Option<(StatisticsConverter<'a>, &'a DataType)> {
        let declared = self.declared.find(name)?.1.data_type();
        let (schema, file) = (self.footer.schema(), self.footer.metadata());
        let stored = schema.field(position_of(name, schema.fields())?);
        let reader =
            StatisticsConverter::try_new(stored.name(), schema, self.footer.parquet_schema());
        let reader = reader.ok()?.with_missing_null_counts_as_zero(false);
        let leaf = reader.parquet_column_index()?;
        let column = self.footer.parquet_schema().column(leaf);
        let is_bytes = matches!(
            column.physical_type(),
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY
        );
        let is_ordered = match file.file_metadata().column_order(leaf) {
            _ if column.physical_type() == PhysicalType::INT96 => false,
            _ if is_bytes && declared.is_numeric() && writers::misorders_decimals(file) => false,
            ColumnOrder::TYPE_DEFINED_ORDER(order) => order != SortOrder::UNDEFINED,
            // Old writers compared every value as a signed number.
            _ => !is_bytes && column.sort_order() == SortOrder::SIGNED,
        };
        let is_shifted = !self.zone.is_utc();
        let keeps_order = match (plain(stored.data_type()), declared) {
            (DataType::Timestamp(_, stored), DataType::Timestamp(_, declared)) => {
                !is_shifted || (stored.is_some() == declared.is_some() && !writers::is_flinks(file))
            }
            (stored, declared) if stored.is_floating() => {
                declared.is_floating() && !self.statistics.unordered.contains(name)
            }
            (stored, DataType::Utf8) => stored.is_string(),
            (stored, declared) => {
                stored == declared || (stored.is_numeric() && declared.is_numeric())
            }
        };
        (is_ordered && keeps_order).then_some((reader, declared))
    }

    /// The rows of each page of a column in a row group.
    fn pages_of(self, name: &str, group: usize) -> Option<Vec<Range<usize>>> {
        let (file, leaf) = (self.footer.metadata(), self.column(name)?.0.parquet_column_index()?);
        let pages = file.offset_index()?.get(group)?.get(leaf)?.page_locations();
        let starts = pages.iter().map(|page| page.first_row_index);
        let ends = starts.clone().skip(1).chain([file.row_group(group).num_rows()]);
        let pages =
            Vec::from_iter(starts.zip(ends).map(|(start, end)| start as usize..end as usize));
        (pages.first()?.start == 0 && pages.iter().all(|page| page.start < page.end))
            .then_some(pages)
    }

    fn extremes(self, column: &Column, is_max: bool) -> Option<ArrayRef> {
        let ((reader, declared), file) = (self.column(&column.name)?, self.footer.metadata());
        let mut values = match (self.pages, is_max) {
            (None, false) => reader.row_group_mins(file.row_groups()),
            (None, true) => reader.row_group_maxes(file.row_groups()),
            (Some((group, _)), false) => {
                reader.data_page_mins(file.column_index()?, file.offset_index()?, [&group])
            }
            (Some((group, _)), true) => {
                reader.data_page_maxes(file.column_index()?, file.offset_index()?, [&group])
            }
        }
        .ok()?;
        if values.data_type().is_floating() {
            // Old writers let a NaN into their statistics.
            let doubles = cast(&values, &DataType::Float64).ok()?;
            let is_nan =
                BooleanArray::from_unary(doubles.as_primitive::<Float64Type>(), f64::is_nan);
            values = nullif(&values, &is_nan).ok()?;
        }
        let values = Converter::new(StoredAs::Typed).convert(&values, declared).ok();
        values.filter(|values| values.len() == self.num_containers())
    }
}

fn plain(of: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = of { values } else { of }
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.extremes(column, false)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.extremes(column, true)
    }

    fn num_containers(&self) -> usize {
        self.pages.map_or(self.footer.metadata().num_row_groups(), |(_, pages)| pages.len())
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let (reader, file) = (self.column(&column.name)?.0, self.footer.metadata());
        let counts: ParquetResult<UInt64Array> = match self.pages {
            None => reader.row_group_null_counts(file.row_groups()),
            Some((group, _)) => {
                reader.data_page_null_counts(file.column_index()?, file.offset_index()?, [&group])
            }
        };
        Some(Arc::new(counts.ok().filter(|counts| counts.len() == self.num_containers())?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let groups = self.footer.metadata().row_groups().iter();
        Some(Arc::new(match self.pages {
            None => UInt64Array::from_iter_values(groups.map(|group| group.num_rows() as u64)),
            Some((_, pages)) => {
                UInt64Array::from_iter_values(pages.iter().map(|it| it.len() as u64))
            }
        }))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
