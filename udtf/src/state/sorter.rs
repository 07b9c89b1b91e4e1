//! Rows that wait for the watermark, and then leave in the order of their ranks.
//!
//! A *rank* is a row's sort key: three BIGINT columns at the end of a batch. The first is the
//! watermark at which the row is due, and the other two settle ties. A row is sorted once when it
//! comes and once when it leaves, however many steps it waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::Int64Type;
use datafusion::common::Result;

use super::delta::{CheckpointKind, SavedEntries, StateDelta};
use super::disk::new_entry;
use super::gather::Selection;
use super::packing::unnamed;
use crate::time::Watermark;

pub(crate) const RANK_COLUMNS: usize = 3;

/// No two rows of an operator have the same rank.
pub(crate) type Rank = [i64; RANK_COLUMNS];

#[derive(Default)]
pub(crate) struct Sorter {
    /// Keyed by the rank of each run's first row, and then by the run's entry in checkpoints.
    runs: BTreeMap<(Rank, u64), SortedRun>,
    size_bytes: usize,
    saved: SavedEntries,
}

/// Rows in order.
struct SortedRun {
    rows: RecordBatch,
    /// The number of rows that its buffers keep alive. `rows` may be a slice of them.
    held_rows: usize,
}

impl Sorter {
    /// Adds `new` rows, and takes all the rows that are due at `watermark`, in order.
    pub(crate) fn advance(
        &mut self,
        new: Vec<RecordBatch>,
        watermark: Watermark,
    ) -> Result<Vec<RecordBatch>> {
        let (mut all, mut ranks) = (Selection::default(), [const { Vec::new() }; RANK_COLUMNS]);
        for rows in self.take_due(watermark)?.into_iter().chain(new) {
            all.push(rows.columns().into(), 0..rows.num_rows() as u32);
            ranks.iter_mut().zip(rank_columns(&rows)).for_each(|(to, part)| to.extend(part));
        }
        let ranks = ranks.each_ref().map(Vec::as_slice);
        let (mut due, mut later): (Vec<_>, Vec<_>) =
            (0..all.rows.len() as u32).partition(|row| ranks[0][*row as usize] <= watermark.0);
        let sorted = |rows: &mut [u32]| -> Result<Vec<_>> {
            sort_rows(ranks, rows);
            let rows = rows.iter().map(|row| all.rows[*row as usize]).collect();
            Selection { blocks: all.blocks.clone(), rows }.chunks().map(|it| unnamed(it?)).collect()
        };
        sorted(&mut later)?.into_iter().for_each(|run| self.hold_sorted(run));
        sorted(&mut due)
    }

    /// Takes the rows that are due at `watermark`. Each batch is in order by itself.
    pub(crate) fn take_due(&mut self, watermark: Watermark) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        while let Some(entry) = self.runs.first_entry().filter(|it| it.key().0[0] <= watermark.0) {
            let SortedRun { rows: run, held_rows } = entry.remove();
            self.size_bytes -= run.get_array_memory_size();
            let due = rank_columns(&run)[0].partition_point(|due| *due <= watermark.0);
            batches.push(run.slice(0, due));
            match run.num_rows() - due {
                0 => {}
                // A few rows from the far future must not keep a whole batch alive.
                left if 2 * left < held_rows => {
                    let rest = UInt32Array::from_iter_values(due as u32..run.num_rows() as u32);
                    self.hold_sorted(take_record_batch(&run, &rest)?);
                }
                left => self.hold(run.slice(due, left), held_rows),
            }
        }
        Ok(batches)
    }

    /// Adds rows that are in order already. There must be at least one.
    pub(crate) fn hold_sorted(&mut self, run: RecordBatch) {
        let rows = run.num_rows();
        self.hold(run, rows);
    }

    fn hold(&mut self, run: RecordBatch, held_rows: usize) {
        self.size_bytes += run.get_array_memory_size();
        let first = rank_columns(&run).map(|column| column[0]);
        self.runs.insert((first, new_entry()), SortedRun { rows: run, held_rows });
    }

    /// The watermark at which the next row leaves.
    pub(crate) fn first_due_ms(&self) -> Option<i64> {
        self.runs.first_key_value().map(|((first, _), _)| first[0])
    }

    /// The runs that `delta` must hold, each with its entry.
    pub(crate) fn unsaved(
        &mut self,
        checkpoint_kind: CheckpointKind,
        delta: &mut StateDelta,
    ) -> Vec<(u64, &RecordBatch)> {
        let runs = self.runs.iter().map(|((_, entry), run)| (*entry, &run.rows));
        self.saved.unsaved(runs, checkpoint_kind, delta)
    }

    /// Restores rows that were waiting when the state was saved.
    pub(crate) fn restore(&mut self, rows: RecordBatch) -> Result<()> {
        let mut order = Vec::from_iter(0..rows.num_rows() as u32);
        sort_rows(rank_columns(&rows), &mut order);
        self.hold_sorted(take_record_batch(&rows, &UInt32Array::from(order))?);
        Ok(())
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

pub(crate) fn rank_columns(rows: &RecordBatch) -> [&[i64]; RANK_COLUMNS] {
    let first = rows.num_columns() - RANK_COLUMNS;
    std::array::from_fn(|at| rows.column(first + at).as_primitive::<Int64Type>().values().as_ref())
}

/// A batch of `columns`, with the columns of their ranks after them.
pub(crate) fn ranked(mut columns: Vec<ArrayRef>, ranks: &[Rank]) -> Result<RecordBatch> {
    let part = |at| Arc::new(Int64Array::from_iter_values(ranks.iter().map(|it| it[at]))) as _;
    columns.extend((0..RANK_COLUMNS).map(|at: usize| part(at)));
    unnamed(columns)
}

/// Puts `rows` in the order of their keys.
#[inline]
pub(crate) fn sort_rows(keys: [&[i64]; RANK_COLUMNS], rows: &mut [u32]) {
    const FEW_ROWS: usize = 32;

    if rows.len() <= FEW_ROWS {
        return insert_each(keys, rows);
    }
    if !sort_by_first(keys[0], rows) {
        return sort_by_all(keys, rows);
    }
    let ties = rows.chunk_by_mut(|a, b| keys[0][*a as usize] == keys[0][*b as usize]);
    ties.filter(|ties| ties.len() > 1).for_each(|ties| sort_by_all(keys, ties));
}

/// An insertion sort, for a few rows that are mostly in order.
#[inline]
fn insert_each([first, second, third]: [&[i64]; RANK_COLUMNS], rows: &mut [u32]) {
    for from in 1..rows.len() {
        let (row, mut to) = (rows[from] as usize, from);
        let (key, rest) = (first[row], |row: usize| (second[row], third[row]));
        while to > 0
            && let before = rows[to - 1] as usize
            && (first[before] > key || (first[before] == key && rest(before) > rest(row)))
        {
            rows[to] = before as u32;
            to -= 1;
        }
        rows[to] = row as u32;
    }
}

fn sort_by_all([first, second, third]: [&[i64]; RANK_COLUMNS], rows: &mut [u32]) {
    rows.sort_unstable_by(|a, b| {
        let by = |key: &[i64]| key[*a as usize].cmp(&key[*b as usize]);
        by(first).then_with(|| by(second)).then_with(|| by(third))
    });
}

/// Sorts by the first key only. It packs each key and its row into one word, which sorts several
/// times as fast as an index. Returns false if the keys are too far apart for that.
fn sort_by_first(keys: &[i64], rows: &mut [u32]) -> bool {
    let keys = rows.iter().map(|row| keys[*row as usize]);
    let (lowest, highest) =
        keys.clone().fold((i64::MAX, i64::MIN), |(low, high), key| (low.min(key), high.max(key)));
    if highest.abs_diff(lowest) > u64::from(u32::MAX) {
        return false;
    }
    let pack = |(key, row): (i64, &u32)| key.abs_diff(lowest) << 32 | u64::from(*row);
    let mut packed: Vec<_> = keys.zip(rows.iter()).map(pack).collect();
    packed.sort_unstable();
    rows.iter_mut().zip(packed).for_each(|(row, word)| *row = word as u32);
    true
}
