//! The records of a table with a primary key: its rows, and the retractions of its rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int8Array, Int64Array, RecordBatch};
use arrow::compute::{FilterBuilder, concat, concat_batches, interleave_record_batch};
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use windrow_udtf::Change;

use crate::error::Result;

pub(crate) type Batches<T> = BoxStream<'static, Result<T>>;

/// Rows of a table with a primary key, as its files have them.
#[derive(Clone)]
pub(crate) struct Records {
    /// In Paimon's Arrow types.
    pub(crate) rows: RecordBatch,
    pub(crate) sequence_numbers: Int64Array,
    /// The [`Change`] that each row is. Paimon numbers them as Flink does.
    pub(crate) changes: Int8Array,
}

impl Records {
    pub(crate) fn none(schema: &SchemaRef) -> Self {
        Self {
            rows: RecordBatch::new_empty(Arc::clone(schema)),
            sequence_numbers: Int64Array::new_null(0),
            changes: Int8Array::new_null(0),
        }
    }

    /// From a batch with their [`columns`](Self::columns).
    pub(crate) fn from_columns(mut rows: RecordBatch) -> Self {
        let sequence_numbers = rows.remove_column(0).as_primitive().clone();
        Self { sequence_numbers, changes: rows.remove_column(0).as_primitive().clone(), rows }
    }

    /// The records at `places`, each the position of a source and that of a record in it.
    pub(crate) fn interleave(sources: &[&Self], places: &[(usize, usize)]) -> Result<Self> {
        let batches = Vec::from_iter(sources.iter().map(|source| &source.rows));
        let numbers = places.iter().map(|(at, row)| sources[*at].sequence_numbers.value(*row));
        let changes = places.iter().map(|(at, row)| sources[*at].changes.value(*row));
        Ok(Self {
            rows: interleave_record_batch(&batches, places)?,
            sequence_numbers: Int64Array::from_iter_values(numbers),
            changes: Int8Array::from_iter_values(changes),
        })
    }

    /// There must be at least one part.
    pub(crate) fn concat(parts: &[Self]) -> Result<Self> {
        let all = |of: fn(&Self) -> &dyn Array| concat(&Vec::from_iter(parts.iter().map(of)));
        Ok(Self {
            rows: concat_batches(parts[0].rows.schema_ref(), parts.iter().map(|it| &it.rows))?,
            sequence_numbers: all(|it| &it.sequence_numbers)?.as_primitive().clone(),
            changes: all(|it| &it.changes)?.as_primitive().clone(),
        })
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            rows: self.rows.slice(rows.start, rows.len()),
            sequence_numbers: self.sequence_numbers.slice(rows.start, rows.len()),
            changes: self.changes.slice(rows.start, rows.len()),
        }
    }

    pub(crate) fn filter(&self, is_kept: &BooleanArray) -> Result<Self> {
        let filter = FilterBuilder::new(is_kept).optimize().build();
        Ok(Self {
            rows: filter.filter_record_batch(&self.rows)?,
            sequence_numbers: filter.filter(&self.sequence_numbers)?.as_primitive().clone(),
            changes: filter.filter(&self.changes)?.as_primitive().clone(),
        })
    }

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
