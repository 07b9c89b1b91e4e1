//! The records of a table with a primary key: its rows, and the retractions of its rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int8Array, Int64Array, RecordBatch};
use futures::stream::BoxStream;
use windrow_udtf::Change;

use crate::error::Result;

/// How an audit log spells each [`Change`], in the order of their numbers.
pub(super) const ROW_KINDS: [&str; 4] = ["+I", "-U", "+U", "-D"];

pub(crate) type Batches<T> = BoxStream<'static, Result<T>>;

/// Rows of a table with a primary key, as its files have them.
pub(crate) struct Records {
    /// In Paimon's Arrow types.
    pub(crate) rows: RecordBatch,
    pub(crate) sequence_numbers: Int64Array,
    /// The [`Change`] that each row is. Paimon numbers them as Flink does.
    pub(crate) changes: Int8Array,
}

impl Records {
    /// Which of them are not retractions.
    pub(crate) fn additions(&self) -> BooleanArray {
        BooleanArray::from_unary(&self.changes, |change| !is_retraction(change))
    }

    /// The columns of [`record_fields`](super::layout::record_fields).
    pub(crate) fn columns(&self) -> Vec<ArrayRef> {
        let system: [ArrayRef; 2] =
            [Arc::new(self.sequence_numbers.clone()), Arc::new(self.changes.clone())];
        [&system, self.rows.columns()].concat()
    }
}

pub(crate) fn is_retraction(change: i8) -> bool {
    change == Change::UpdateBefore as i8 || change == Change::Delete as i8
}
