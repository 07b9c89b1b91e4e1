//! Putting new rows in the order of their keys, and merging those of each key.

use arrow::array::{AsArray, Int8Array, Int64Array, RecordBatch};
use arrow::compute::{SortOptions, interleave_record_batch};
use arrow::datatypes::Int8Type;
use arrow::row::Rows;
use paimon::spec::TableSchema;
use windrow_udtf::{Change, byte_order};

use super::layers::layers;
use super::router::BucketRows;
use crate::connector::paimon::layout;
use crate::connector::paimon::rows::{EngineKind, MergeEngine, Records, comparable, is_retraction};
use crate::error::Result;

/// What decides the order of a table's rows.
pub(super) struct KeyOrder {
    key: Vec<(usize, SortOptions)>,
    engine: MergeEngine,
}

/// The rows of a [`BucketRows`], by their numbers in its order of arrival.
pub(super) struct SortedRows<'a> {
    order: &'a KeyOrder,
    rows: BucketRows,
    keys: Rows,
    /// All of them in order.
    all: Vec<u32>,
    /// One for each key. `None` if some must be folded instead.
    chosen: Option<Vec<u32>>,
}

/// Records with no key twice, for one file.
pub(super) struct Layer {
    pub(super) records: Records,
    /// The least and the greatest key, as bytes that compare as keys do.
    pub(super) keys: [Vec<u8>; 2],
}

impl KeyOrder {
    /// `key` names the columns that tell keys apart among the rows that are sorted together.
    pub(super) fn new(table: &TableSchema, key: &[String]) -> Result<Self> {
        let key = layout::positions(table, key).into_iter().map(|at| (at, SortOptions::default()));
        Ok(Self { key: key.collect(), engine: MergeEngine::of(table)? })
    }

    /// The batches of `rows` all have their kinds of change in a last column, or none has.
    pub(super) fn sort(&self, rows: BucketRows) -> Result<SortedRows<'_>> {
        let batches = Vec::from_iter(&rows.batches);
        let keys = comparable(&batches, &rows.picks, &self.key)?;
        let all = if self.engine.sequence.is_empty() {
            byte_order(&Vec::from_iter(keys.iter().map(|it| it.data())))
        } else {
            let columns = [&self.key[..], &self.engine.sequence].concat();
            let ranks = comparable(&batches, &rows.picks, &columns)?;
            // The halves of an update stay together, lest the first outrank the second.
            let rank = |row: usize| {
                let is_replaced = self.change(&rows, row) == Change::UpdateBefore as i8
                    && row + 1 < rows.picks.len()
                    && self.change(&rows, row + 1) == Change::UpdateAfter as i8
                    && keys.row(row) == keys.row(row + 1);
                ranks.row(row + usize::from(is_replaced)).data()
            };
            byte_order(&Vec::from_iter((0..rows.picks.len()).map(rank)))
        };
        let same_key = all.chunk_by(|a, b| keys.row(*a as usize) == keys.row(*b as usize));
        let chosen: Vec<_> = match self.engine.kind {
            EngineKind::FirstRow => same_key.map(|rows| rows[0]).collect(),
            _ => same_key.map(|rows| rows[rows.len() - 1]).collect(),
        };
        let folds = self.engine.merges_columns()
            && (chosen.len() < all.len()
                || (0..all.len()).any(|row| is_retraction(self.change(&rows, row))));
        Ok(SortedRows { order: self, rows, keys, all, chosen: (!folds).then_some(chosen) })
    }

    fn change(&self, rows: &BucketRows, row: usize) -> i8 {
        let (batch, row) = rows.picks[row];
        let kinds = rows.batches[batch].columns().get(self.engine.columns.len());
        kinds.map_or(Change::Insert as i8, |kinds| kinds.as_primitive::<Int8Type>().value(row))
    }
}

impl SortedRows<'_> {
    /// Takes out the rows whose keys those that come next may still precede.
    ///
    /// That is judged by the latest eighth of the rows. If their keys are all among the greatest
    /// quarter, the rows come nearly in order, and the next ones are taken to lie no further back.
    pub(super) fn take_unsettled(&mut self) -> Result<Option<RecordBatch>> {
        let Some(chosen) = &mut self.chosen else { return Ok(None) };
        let latest = (self.all.len() - self.all.len() / 8) as u32;
        let first = chosen.iter().position(|row| *row >= latest);
        let Some(first) = first.filter(|first| *first > chosen.len() / 4 * 3) else {
            return Ok(None);
        };
        let unsettled = chosen.split_off(first);
        self.gather(&unsettled).map(Some)
    }

    /// Every row, if the first that arrived has the sequence number `first_number`.
    pub(super) fn all(&self, first_number: i64) -> Result<Records> {
        self.records(&self.all, first_number)
    }

    /// What is left of the rows when they are merged, in the order in which it must be written, and
    /// the first sequence number that is still free.
    pub(super) fn merged(&self, first_number: i64) -> Result<(Vec<Layer>, i64)> {
        let key = |row: u32| self.keys.row(row as usize).data();
        let after_all = first_number + self.all.len() as i64;
        if let Some(chosen) = &self.chosen {
            let keys = [0, chosen.len() - 1].map(|at| key(chosen[at]).to_vec());
            return Ok((
                vec![Layer { records: self.records(chosen, first_number)?, keys }],
                after_all,
            ));
        }
        let (mut start, mut number, mut merged) = (0, first_number, Vec::new());
        let keys = self.all.chunk_by(|a, b| key(*a) == key(*b)).map(|same| {
            start += same.len();
            start - same.len()..start
        });
        for mut records in layers(&self.order.engine, &self.all(0)?, keys)? {
            let count = records.rows.num_rows();
            let ends = [(0, 0), (0, count - 1)];
            let keys = comparable(&[&records.rows], &ends, &self.order.key)?;
            records.sequence_numbers = Int64Array::from_iter_values(number..number + count as i64);
            number += count as i64;
            merged.push(Layer { records, keys: [0, 1].map(|at| keys.row(at).data().to_vec()) });
        }
        Ok((merged, number.max(after_all)))
    }

    fn records(&self, rows: &[u32], first_number: i64) -> Result<Records> {
        let (mut gathered, columns) = (self.gather(rows)?, self.order.engine.columns.len());
        let changes = match gathered.num_columns() > columns {
            true => gathered.remove_column(columns).as_primitive().clone(),
            false => Int8Array::from_value(Change::Insert as i8, rows.len()),
        };
        let numbers = rows.iter().map(|row| first_number + i64::from(*row));
        Ok(Records {
            rows: gathered,
            sequence_numbers: Int64Array::from_iter_values(numbers),
            changes,
        })
    }

    fn gather(&self, rows: &[u32]) -> Result<RecordBatch> {
        let picks = Vec::from_iter(rows.iter().map(|row| self.rows.picks[*row as usize]));
        Ok(interleave_record_batch(&Vec::from_iter(&self.rows.batches), &picks)?)
    }
}
