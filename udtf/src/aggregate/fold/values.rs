//! Values of any type as bytes that compare as the values do.

use std::ops::Deref;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::state::RowFormat;

/// Numbers, times and short strings need no allocation.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Bytes(#[serde(with = "crate::state::small_vec")] SmallVec<[u8; 23]>);

impl Clone for Bytes {
    /// `SmallVec` would go byte by byte.
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(self))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Gives each row bytes of its own.
pub(super) struct Codec(RowFormat);

impl Codec {
    pub(super) fn new(types: &[DataType], descending: bool) -> Result<Self> {
        let options = SortOptions { descending, nulls_first: true };
        RowFormat::new(types.iter().map(|of| (of.clone(), options))).map(Self)
    }

    pub(super) fn encode(&self, columns: &[ArrayRef]) -> Result<Vec<Bytes>> {
        let rows = self.0.encode(columns)?;
        Ok(rows.iter().map(|row| Bytes(SmallVec::from_slice(row.data()))).collect())
    }

    pub(super) fn decode<'a>(
        &self,
        values: impl IntoIterator<Item = &'a Bytes>,
    ) -> Result<Vec<ArrayRef>> {
        self.0.decode(values.into_iter().map(Bytes::deref))
    }
}
