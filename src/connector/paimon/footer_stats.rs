//! The statistics that a manifest has of a data file, taken from the file's footer.

use std::slice;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::sum;
use arrow::datatypes::Schema;
use paimon::arrow::build_target_arrow_schema;
use paimon::spec::{DataField, Datum, TableSchema, extract_datum_from_arrow};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;

use super::stats::Stats;
use super::{options, types};
use crate::error::{Error, Result};

/// Paimon's default for `metadata.stats-mode`.
const DEFAULT_MODE: &str = "truncate(16)";

/// Those of some `fields` of `table`, in a file whose columns are `stored`.
pub(super) fn of(
    footer: &ParquetMetaData,
    stored: &Schema,
    fields: &[DataField],
    table: &TableSchema,
) -> Result<Vec<Stats>> {
    let column = |field: &DataField| {
        let own = options::effective(table, &format!("fields.{}.stats-mode", field.name()));
        let mode = own.or(options::effective(table, "metadata.stats-mode")).unwrap_or(DEFAULT_MODE);
        let mode = mode.trim().to_lowercase();
        if mode == "none" || stored.field_with_name(field.name())?.data_type().is_nested() {
            return Ok(Stats::default());
        }
        let all = of_column(footer, stored, field)?;
        let length =
            mode.strip_prefix("truncate(").and_then(|it| it.strip_suffix(')')?.parse().ok());
        Ok(match length {
            Some(length) => truncated(all, length),
            None if mode == "counts" => Stats { nulls: all.nulls, ..Stats::default() },
            None => all,
        })
    };
    fields.iter().map(column).collect()
}

fn of_column(footer: &ParquetMetaData, stored: &Schema, field: &DataField) -> Result<Stats> {
    let (groups, leaves) = (footer.row_groups(), footer.file_metadata().schema_descr());
    let read = || {
        let column = StatisticsConverter::try_new(field.name(), stored, leaves)?;
        let bounds = [column.row_group_mins(groups)?, column.row_group_maxes(groups)?];
        parquet::errors::Result::<_>::Ok((bounds, column.row_group_null_counts(groups)?))
    };
    let (bounds, nulls) = read().map_err(Error::internal)?;
    let mut stats = Stats { nulls: sum(&nulls).map(|count| count as i64), ..Stats::default() };
    for (at, group) in groups.iter().enumerate() {
        if nulls.value(at) == group.num_rows() as u64 {
            continue;
        }
        // A row group of nothing but NaN has no bounds.
        if bounds.iter().any(|bound| bound.is_null(at)) {
            return Ok(Stats { nulls: stats.nulls, ..Stats::default() });
        }
        for bound in &bounds {
            stats.include(datum(bound.slice(at, 1), field)?);
        }
    }
    Ok(stats)
}

fn datum(value: ArrayRef, field: &DataField) -> Result<Option<Datum>> {
    let schema = build_target_arrow_schema(slice::from_ref(field))?;
    let row = types::convert(&RecordBatch::try_from_iter([("", value)])?, &schema)?;
    Ok(extract_datum_from_arrow(&row, 0, 0, field.data_type())?)
}

/// With bounds of at most `length` characters or bytes. If no upper bound is as short, it has none.
fn truncated(stats: Stats, length: usize) -> Stats {
    let next_char = |it: char| char::from_u32(u32::from(it) + 1);
    let bounds = match (&stats.min, &stats.max) {
        (Some(Datum::String(min)), Some(Datum::String(max))) => {
            let max = upper_bound(max.chars().collect(), length, next_char);
            let text = |chars: Vec<char>| Datum::String(chars.into_iter().collect());
            max.map(|max| (text(min.chars().take(length).collect()), text(max)))
        }
        (Some(Datum::Bytes(min)), Some(Datum::Bytes(max))) => {
            let max = upper_bound(max.clone(), length, |byte: u8| byte.checked_add(1));
            max.map(|max| (Datum::Bytes(min[..length.min(min.len())].to_vec()), Datum::Bytes(max)))
        }
        _ => return stats,
    };
    let (min, max) = bounds.unzip();
    Stats { min, max, ..stats }
}

/// A sequence of at most `length` that is no less than `all`.
fn upper_bound<T: Copy>(
    mut all: Vec<T>,
    length: usize,
    next: fn(T) -> Option<T>,
) -> Option<Vec<T>> {
    if all.len() > length {
        all.truncate(length);
        let raised = std::iter::from_fn(|| all.pop()).find_map(next)?;
        all.push(raised);
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds(min: Datum, max: Datum) -> Option<(Datum, Datum)> {
        let stats = truncated(Stats { min: Some(min), max: Some(max), nulls: None }, 2);
        stats.min.zip(stats.max)
    }

    #[test]
    fn shortened_bounds_still_hold_every_value() {
        let (text, bytes) =
            (|it: &str| Datum::String(it.into()), |it: &[u8]| Datum::Bytes(it.into()));
        assert_eq!(bounds(text("a"), text("上海")), Some((text("a"), text("上海"))));
        assert_eq!(bounds(text("上海市"), text("北京市")), Some((text("上海"), text("北亭"))));
        assert_eq!(
            bounds(bytes(&[1, 2, 3]), bytes(&[1, 255, 0])),
            Some((bytes(&[1, 2]), bytes(&[2])))
        );
        assert_eq!(bounds(bytes(&[]), bytes(&[255, 255, 0])), None);
    }
}
