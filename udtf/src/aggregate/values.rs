//! Values of any type as bytes that compare as the values do.

use std::ops::Deref;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::state::RowFormat;

/// One encoded value. Numbers, times and short strings are stored inline.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ValueBytes(SmallVec<[u8; 23]>);

impl ValueBytes {
    pub(super) fn heap_bytes(&self) -> usize {
        if self.0.spilled() { self.0.capacity() } else { 0 }
    }

    /// The memory of a container that has room for `capacity` values, and holds `values`.
    pub(super) fn container_bytes<'a>(
        capacity: usize,
        values: impl Iterator<Item = &'a Self>,
    ) -> usize {
        capacity * size_of::<Self>() + values.map(Self::heap_bytes).sum::<usize>()
    }
}

impl Clone for ValueBytes {
    /// `SmallVec::clone` would copy byte by byte.
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(self))
    }
}

impl Serialize for ValueBytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self)
    }
}

impl<'a> Deserialize<'a> for ValueBytes {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(from).map(|bytes| Self(SmallVec::from_slice(bytes)))
    }
}

impl Deref for ValueBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Converts between columns and one [`ValueBytes`] for each row.
pub(super) struct ValueCodec(RowFormat);

impl ValueCodec {
    pub(super) fn new(types: &[DataType], descending: bool) -> Result<Self> {
        let options = SortOptions { descending, nulls_first: true };
        RowFormat::new(types.iter().map(|of| (of.clone(), options))).map(Self)
    }

    pub(super) fn encode(&self, columns: &[ArrayRef]) -> Result<Vec<ValueBytes>> {
        let rows = self.0.encode(columns)?;
        Ok(rows.iter().map(|row| ValueBytes(SmallVec::from_slice(row.data()))).collect())
    }

    pub(super) fn decode<'a>(
        &self,
        values: impl IntoIterator<Item = &'a ValueBytes>,
    ) -> Result<Vec<ArrayRef>> {
        self.0.decode(values.into_iter().map(ValueBytes::deref))
    }
}
