//! What the writer of a file means for reading it.

use parquet::file::metadata::ParquetMetaData;

use super::flink;

pub(in crate::connector::filesystem) fn is_flinks(file: &ParquetMetaData) -> bool {
    file.file_metadata().schema().name() == flink::SCHEMA_NAME
}

/// Arrow before 3.0 compressed pages of the second version, and said that it had not.
pub(super) fn mislabels_pages(file: &ParquetMetaData) -> bool {
    arrow_version(file).is_some_and(|major| major < 3)
}

/// Arrow before 4.0 found the least and the greatest decimal by comparing bytes.
pub(super) fn misorders_decimals(file: &ParquetMetaData) -> bool {
    arrow_version(file).is_some_and(|major| major < 4)
}

/// The major version of Arrow's C++ library, or pyarrow, if that wrote the file.
fn arrow_version(file: &ParquetMetaData) -> Option<u32> {
    let (name, version) = file.file_metadata().created_by()?.split_once(" version ")?;
    version.split('.').next().filter(|_| name.starts_with("parquet-cpp"))?.parse().ok()
}
