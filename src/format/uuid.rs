//! UUIDs, which Parquet and Arrow store as sixteen bytes, and SQL knows as text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Field};

/// The key and the value with which a field's metadata says that it holds UUIDs.
const EXTENSION: (&str, &str) = ("ARROW:extension:name", "arrow.uuid");

pub(super) fn is_uuid(field: &Field) -> bool {
    *field.data_type() == DataType::FixedSizeBinary(16)
        && field.extension_type_name() == Some(EXTENSION.1)
}

pub(crate) fn mark_as_uuid(field: &mut Field) {
    field.metadata_mut().insert(EXTENSION.0.to_owned(), EXTENSION.1.to_owned());
}

/// `values` of the field `stored`, in their usual spelling if they are UUIDs that are wanted as text.
pub(crate) fn spelled(values: &ArrayRef, stored: &Field, wanted: &DataType) -> ArrayRef {
    if !is_uuid(stored) || !matches!(wanted, DataType::Utf8 | DataType::Dictionary(..)) {
        return Arc::clone(values);
    }
    let text = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
    Arc::new(values.as_fixed_size_binary().iter().map(text).collect::<StringArray>())
}
