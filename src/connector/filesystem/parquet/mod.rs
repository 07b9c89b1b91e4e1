//! Parquet files: their footers, statistics and row groups, and the habits of their writers.

pub(super) mod decode;
mod flat;
pub(super) mod flink;
pub(super) mod footer;
pub(super) mod group;
pub(super) mod int96;
pub(super) mod row_filter;
pub(super) mod sliced;
mod statistics;
pub(super) mod writers;

use arrow::datatypes::{DataType, Fields, TimeUnit};
use bytes::Bytes;
use parquet::file::metadata::RowGroupMetaData;

use self::footer::{FORMAT, Int96, footer, parsing, reading_as};
use self::group::Fetched;
pub(super) use self::statistics::Statistics;
use self::writers::is_flinks;
use super::file::DataFile;
use crate::error::Result;

/// The columns of a file. INT96 has nanoseconds if the file `is_sampled`, and its first row group shows some.
pub(super) async fn fields(file: &DataFile, is_sampled: bool) -> Result<Fields> {
    let footer = footer(file, false).await?;
    let (metadata, schema) = (footer.metadata(), footer.parquet_schema());
    let leaves =
        Vec::from_iter((0..schema.num_columns()).filter(|it| int96::is_int96(schema, *it)));
    let mut finest = TimeUnit::Microsecond;
    if let Some(group) = metadata.row_groups().first().filter(|_| is_sampled && !leaves.is_empty())
    {
        // Damage is left for a query that reads the column.
        let chunks = &fetch(file, group, &leaves).await.unwrap_or_default();
        let fetched = Fetched { file: metadata, group, leaves: &leaves, chunks };
        if let Ok(Some(_)) = parsing(file, || int96::leaf_with_nanos(&fetched)) {
            finest = TimeUnit::Nanosecond;
        }
    }
    let (int96, wanted) = (Int96 { finest, is_instant: false }, DataType::Timestamp(finest, None));
    let fields = reading_as(file, &footer, int96, |_| Some(&wanted))?.schema().fields().clone();
    Ok(if is_flinks(footer.metadata()) { flink::decoded_fields(&fields) } else { fields })
}

/// The stored bytes of some `leaves` in a row group.
pub(super) async fn fetch(
    file: &DataFile,
    group: &RowGroupMetaData,
    leaves: &[usize],
) -> Result<Vec<Bytes>> {
    let ranges = file.guard(FORMAT, || group::ranges(group, leaves))?;
    if ranges.iter().any(|range| range.end > file.size_bytes) {
        return Err(file.damaged(FORMAT, "a column lies beyond its end"));
    }
    file.read_all(&ranges).await
}
