//! Values as bytes, for a checkpoint. The order and the types of their fields are its format.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::gather::own_bytes;
use super::ipc::IpcStream;

/// A value in postcard's encoding.
pub(crate) fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    pack_onto(Vec::new(), value)
}

/// Appends the encoding of `value` to `bytes`.
#[inline]
pub(crate) fn pack_onto(bytes: Vec<u8>, value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_io(value, bytes).map_err(|error| DataFusionError::External(error.into()))
}

pub(crate) fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|e| exec_datafusion_err!("saved state is unreadable: {e}"))
}

/// A column with each of `values`, packed.
pub(crate) fn pack_all(values: impl Iterator<Item = impl Serialize>) -> Result<ArrayRef> {
    let count = values.size_hint().0;
    let (mut bytes, mut offsets) = (Vec::with_capacity(32 * count), Vec::with_capacity(count + 1));
    offsets.push(0);
    for value in values {
        bytes = pack_onto(bytes, &value)?;
        offsets.push(bytes.len() as i64);
    }
    let offsets = OffsetBuffer::new(offsets.into());
    Ok(Arc::new(LargeBinaryArray::try_new(offsets, bytes.into(), None)?))
}

pub(crate) fn unpack_at<T: DeserializeOwned>(column: &ArrayRef, row: u32) -> Result<T> {
    unpack(column.as_binary::<i64>().value(row as usize))
}

/// A batch of at least one column, whose columns have no names.
pub(crate) fn unnamed(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    named(&[], columns)
}

/// A batch of at least one column. The columns beyond `names` have none.
pub(crate) fn named(
    names: &[String],
    columns: impl IntoIterator<Item = ArrayRef>,
) -> Result<RecordBatch> {
    let names = names.iter().map(String::as_str).chain(std::iter::repeat(""));
    Ok(RecordBatch::try_from_iter_with_nullable(names.zip(columns).map(|(a, b)| (a, b, true)))?)
}

/// A batch with its schema, as an Arrow IPC stream.
pub(crate) fn pack_batch(rows: &RecordBatch) -> Result<Vec<u8>> {
    let bytes = Vec::with_capacity(own_bytes(rows.columns()) + 512 * (rows.num_columns() + 1));
    let mut writer = StreamWriter::try_new(bytes, rows.schema_ref())?;
    writer.write(rows)?;
    Ok(writer.into_inner()?)
}

pub(crate) fn unpack_batch(bytes: &[u8]) -> Result<RecordBatch> {
    let rows = IpcStream::new(bytes)?.next().transpose()?;
    rows.ok_or_else(|| exec_datafusion_err!("saved state is unreadable: a table has no rows"))
}

/// As [`pack_batch`], for columns with no names.
pub(crate) fn pack_columns(columns: Vec<ArrayRef>) -> Result<Vec<u8>> {
    pack_batch(&unnamed(columns)?)
}

pub(crate) fn unpack_columns(bytes: &[u8]) -> Result<Vec<ArrayRef>> {
    Ok(unpack_batch(bytes)?.into_parts().1)
}
