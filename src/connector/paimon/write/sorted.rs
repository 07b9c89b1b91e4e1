//! Putting a bucket's new rows in the order of their keys, and keeping the last row of each key.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use arrow::compute::{SortOptions, interleave, interleave_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, Rows, SortField};
use paimon::spec::TableSchema;
use windrow_udtf::{Change, byte_order};

use super::router::BucketRows;
use crate::connector::paimon::layout;
use crate::error::Result;

/// What decides the order of a table's rows, and the columns of its files.
pub(super) struct KeyOrder {
    key: Vec<usize>,
    /// The columns of `'sequence.field'`, which outrank the order of arrival.
    sequence: Vec<(usize, SortOptions)>,
    copies: Vec<usize>,
    /// How many columns the table has. A batch with one more has its kinds of change there.
    columns: usize,
    file_schema: SchemaRef,
}

/// The rows of a [`BucketRows`], by their numbers in its order of arrival.
pub(super) struct SortedRows<'a> {
    order: &'a KeyOrder,
    rows: BucketRows,
    keys: Rows,
    /// All of them in order, and those that are the last of their keys.
    pub(super) all: Vec<u32>,
    pub(super) last: Vec<u32>,
}

impl KeyOrder {
    pub(super) fn new(table: &TableSchema, file_schema: SchemaRef) -> Self {
        let options = table.core_options();
        let names = Vec::from_iter(options.sequence_fields().into_iter().map(str::to_owned));
        let descending = !options.sequence_field_sort_order_is_ascending();
        let sequence = layout::positions(table, &names).into_iter();
        Self {
            key: layout::positions(table, &table.trimmed_primary_keys()),
            sequence: sequence
                .map(|at| (at, SortOptions { descending, nulls_first: true }))
                .collect(),
            copies: layout::key_copies(table).into_iter().map(|(at, _)| at).collect(),
            columns: table.fields().len(),
            file_schema,
        }
    }

    pub(super) fn sort(&self, rows: BucketRows) -> Result<SortedRows<'_>> {
        let key = || self.key.iter().map(|at| (*at, SortOptions::default()));
        let keys = comparable(&rows, key())?;
        let ranks = (!self.sequence.is_empty())
            .then(|| comparable(&rows, key().chain(self.sequence.iter().copied())))
            .transpose()?;
        let all =
            byte_order(&Vec::from_iter(ranks.as_ref().unwrap_or(&keys).iter().map(|it| it.data())));
        let same_key = all.chunk_by(|a, b| keys.row(*a as usize) == keys.row(*b as usize));
        let last = same_key.map(|rows| rows[rows.len() - 1]).collect();
        Ok(SortedRows { order: self, rows, keys, all, last })
    }
}

/// Some `columns` of `rows`, as bytes that compare as their values do.
fn comparable(
    rows: &BucketRows,
    columns: impl Iterator<Item = (usize, SortOptions)>,
) -> Result<Rows> {
    let (mut fields, mut values) = (Vec::new(), Vec::new());
    for (at, options) in columns {
        let parts = Vec::from_iter(rows.batches.iter().map(|batch| batch.column(at).as_ref()));
        fields.push(SortField::new_with_options(parts[0].data_type().clone(), options));
        values.push(interleave(&parts, &rows.picks)?);
    }
    Ok(RowConverter::new(fields)?.convert_columns(&values)?)
}

impl SortedRows<'_> {
    /// Bytes that compare as the keys of the table do.
    pub(super) fn key(&self, row: u32) -> &[u8] {
        self.keys.row(row as usize).data()
    }

    /// Takes from the end of `last` the rows whose keys those that come next may still precede.
    ///
    /// That is judged by the latest eighth of the rows. If their keys are all among the greatest
    /// quarter, the rows come nearly in order, and the next ones are taken to lie no further back.
    pub(super) fn take_unsettled(&mut self) -> Result<Option<RecordBatch>> {
        let latest = (self.all.len() - self.all.len() / 8) as u32;
        let first = self.last.iter().position(|row| *row >= latest);
        let Some(first) = first.filter(|first| *first > self.last.len() / 4 * 3) else {
            return Ok(None);
        };
        let unsettled = self.last.split_off(first);
        self.gather(&unsettled).map(Some)
    }

    /// `rows` as a file has them, if the first that arrived has the number `first_sequence_number`.
    pub(super) fn records(&self, rows: &[u32], first_sequence_number: i64) -> Result<RecordBatch> {
        let (KeyOrder { copies, columns, file_schema, .. }, all) = (self.order, self.gather(rows)?);
        let numbers = rows.iter().map(|row| first_sequence_number + i64::from(*row));
        let inserts = || Arc::new(Int8Array::from_value(Change::Insert as i8, rows.len())) as _;
        let system: [ArrayRef; 2] = [
            Arc::new(Int64Array::from_iter_values(numbers)),
            all.columns().get(*columns).cloned().unwrap_or_else(inserts),
        ];
        let copies = copies.iter().map(|at| Arc::clone(all.column(*at)));
        let columns = copies.chain(system).chain(all.columns()[..*columns].iter().cloned());
        Ok(RecordBatch::try_new(Arc::clone(file_schema), columns.collect())?)
    }

    fn gather(&self, rows: &[u32]) -> Result<RecordBatch> {
        let picks = Vec::from_iter(rows.iter().map(|row| self.rows.picks[*row as usize]));
        Ok(interleave_record_batch(&Vec::from_iter(&self.rows.batches), &picks)?)
    }
}
