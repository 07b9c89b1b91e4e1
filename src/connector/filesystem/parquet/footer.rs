//! A file's metadata, and the types that its columns are decoded as.

use std::pin::pin;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use futures::future;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::ParquetObjectReader;
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetStatisticsPolicy};
use parquet::schema::types::ColumnDescPtr;

use crate::connector::filesystem::file::DataFile;
use crate::error::{Error, Result};
use crate::format::uuid::mark_as_uuid;
use crate::types::UTC;

pub(in crate::connector::filesystem) const FORMAT: &str = "Parquet";

/// How much of a file's end is fetched in the hope that it holds all the metadata.
const FOOTER_BYTES: usize = 64 << 10;

/// The file's metadata. Its statistics and page indexes make up most of it.
pub(in crate::connector::filesystem) async fn footer(
    file: &DataFile,
    with_statistics: bool,
) -> Result<ArrowReaderMetadata> {
    let options =
        ArrowReaderOptions::new().with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let options = match with_statistics {
        true => options.with_page_index_policy(PageIndexPolicy::Optional),
        false => options.with_column_stats_policy(ParquetStatisticsPolicy::SkipAll),
    };
    let mut input = ParquetObjectReader::new(Arc::clone(&file.store), file.path.clone())
        .with_file_size(file.size_bytes)
        .with_footer_size_hint(FOOTER_BYTES);
    let mut load = pin!(ArrowReaderMetadata::load_async(&mut input, options));
    future::poll_fn(|context| {
        file.guard(FORMAT, || load.as_mut().poll(context))?.map_err(|error| fault(file, error))
    })
    .await
}

/// Runs a part of the `parquet` crate that trusts the file.
pub(in crate::connector::filesystem) fn parsing<T>(
    file: &DataFile,
    parse: impl FnOnce() -> Result<T, ParquetError>,
) -> Result<T> {
    file.guard(FORMAT, parse)?.map_err(|error| fault(file, error))
}

/// An error that [`parsing`] reports as damage.
pub(super) fn damaged(cause: &str) -> ParquetError {
    ParquetError::General(cause.to_owned())
}

fn fault(file: &DataFile, error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) if cause.is::<object_store::Error>() => {
            file.unreachable(cause)
        }
        ParquetError::General(cause) | ParquetError::EOF(cause) => file.damaged(FORMAT, cause),
        error => file.damaged(FORMAT, error),
    }
}

/// How INT96 is read, which states neither its unit nor that it is an instant.
#[derive(Clone, Copy)]
pub(in crate::connector::filesystem) struct Int96 {
    /// It is read in the wanted unit, but in none finer than this.
    pub(in crate::connector::filesystem) finest: TimeUnit,
    /// False if it is wanted as a time in UTC, which is the same number.
    pub(in crate::connector::filesystem) is_instant: bool,
}

/// The metadata, set to produce types close to those that `wanted` gives for each column.
pub(in crate::connector::filesystem) fn reading_as<'a>(
    file: &DataFile,
    footer: &ArrowReaderMetadata,
    int96: Int96,
    wanted: impl Fn(usize) -> Option<&'a DataType>,
) -> Result<ArrowReaderMetadata> {
    let mut leaves = footer.parquet_schema().columns().iter();
    let stored = footer.schema().fields().iter().enumerate();
    let hints = stored.map(|(position, field)| hint(field, wanted(position), int96, &mut leaves));
    let options =
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(hints.collect::<Fields>())));
    parsing(file, || ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options))
}

/// The type to decode a column as. `leaves` gives the stored column of each scalar in turn.
fn hint(
    stored: &FieldRef,
    wanted: Option<&DataType>,
    int96: Int96,
    leaves: &mut dyn Iterator<Item = &ColumnDescPtr>,
) -> FieldRef {
    use DataType::*;
    let mut field = stored.as_ref().clone();
    let mut within = |field: &FieldRef| hint(field, wanted, int96, leaves);
    let hinted = match stored.data_type() {
        List(element) => List(within(element)),
        LargeList(element) => LargeList(within(element)),
        ListView(element) => ListView(within(element)),
        LargeListView(element) => LargeListView(within(element)),
        FixedSizeList(element, length) => FixedSizeList(within(element), *length),
        Map(entries, sorted) => Map(within(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(within).collect()),
        scalar => {
            let plain = if let Dictionary(_, values) = scalar { values } else { scalar };
            let leaf = leaves.next();
            if leaf.is_some_and(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid)) {
                mark_as_uuid(&mut field);
            }
            match (plain, leaf.map(|leaf| leaf.physical_type()), wanted) {
                (Utf8 | LargeUtf8 | Utf8View, _, Some(wanted @ Dictionary(..))) => wanted.clone(),
                (Utf8 | LargeUtf8 | Utf8View, ..) => Utf8,
                (Timestamp(_, zone), Some(PhysicalType::INT96), _) => {
                    let unit = wanted.and_then(finest_unit).unwrap_or(TimeUnit::Microsecond);
                    let zone = zone.clone().or(int96.is_instant.then(|| UTC.into()));
                    Timestamp(unit.min(int96.finest), zone)
                }
                _ => plain.clone(),
            }
        }
    };
    Arc::new(field.with_data_type(hinted))
}

/// The finest unit among the timestamps in a declared type.
fn finest_unit(declared: &DataType) -> Option<TimeUnit> {
    match declared {
        DataType::Timestamp(unit, _) => Some(*unit),
        DataType::List(inner) | DataType::Map(inner, _) => finest_unit(inner.data_type()),
        DataType::Struct(fields) => {
            fields.iter().filter_map(|of| finest_unit(of.data_type())).max()
        }
        _ => None,
    }
}
