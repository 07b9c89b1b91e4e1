//! The metadata of a row in a file.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, TimestampMillisecondArray};
use arrow::datatypes::Field;

use super::file::DataFile;
use super::settings::FileFormat;
use crate::connector::TableSpec;
use crate::connector::metadata::{self, Origin};
use crate::error::Result;
use crate::format::Format;
use crate::types::{SqlType, UTC};

#[derive(Debug, Clone, Copy)]
pub(super) enum Key {
    Path,
    Name,
    Size,
    ModificationTime,
}

/// The metadata columns of a table.
pub(super) fn columns(spec: &TableSpec, format: &FileFormat) -> Result<Vec<(Field, Origin<Key>)>> {
    let offers = [
        ("file.path", SqlType::STRING, Key::Path),
        ("file.name", SqlType::STRING, Key::Name),
        ("file.size", SqlType::BigInt, Key::Size),
        ("file.modification-time", SqlType::TimestampLtz(3), Key::ModificationTime),
    ];
    let of_format = format.cdc().map(Format::metadata).unwrap_or_default();
    metadata::readable_with_format(spec, "filesystem", &offers, &of_format)
}

impl Key {
    /// The one value that all the rows of `file` have.
    pub(super) fn value(self, file: &DataFile) -> ArrayRef {
        match self {
            Self::Path => Arc::new(StringArray::from(vec![format!("/{}", file.path)])),
            Self::Name => Arc::new(StringArray::from(vec![file.path.filename()])),
            Self::Size => Arc::new(Int64Array::from(vec![file.size_bytes as i64])),
            Self::ModificationTime => {
                Arc::new(TimestampMillisecondArray::from(vec![file.modified_ms]).with_timezone(UTC))
            }
        }
    }
}
