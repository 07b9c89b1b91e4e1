//! Rows that wait for the watermark, and then leave in order.

use std::collections::BTreeMap;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::Int64Type;
use datafusion::common::Result;

use super::{Delta, Extent, Ledger, new_entry};
use crate::time::Watermark;

/// The number of BIGINT columns, the last of a batch, that order its rows. The first of them is the
/// watermark at which a row is due, and the last is different in every row.
pub(crate) const ORDER_COLUMNS: usize = 3;

/// Each row is sorted once when it comes and once when it leaves, however many steps it waits.
#[derive(Default)]
pub(crate) struct Sorter {
    /// By their first row.
    runs: BTreeMap<[i64; ORDER_COLUMNS], Run>,
    size_bytes: usize,
    ledger: Ledger,
}

/// Rows in order.
struct Run {
    rows: RecordBatch,
    /// The number of rows that its buffers hold.
    held_rows: usize,
    entry: u64,
}

impl Sorter {
    /// Adds `batches`, and takes all the rows that are due at `watermark`.
    pub(crate) fn advance(
        &mut self,
        batches: Vec<RecordBatch>,
        watermark: Watermark,
    ) -> Result<Option<RecordBatch>> {
        let Some((rows, mut due)) = self.take_due(batches, watermark)? else { return Ok(None) };
        sort_rows(order_columns(&rows), &mut due);
        take(&rows, due).map(Some)
    }

    /// As [`Self::advance`], but gives some rows and which of them are due, in no order.
    pub(crate) fn take_due(
        &mut self,
        new: Vec<RecordBatch>,
        watermark: Watermark,
    ) -> Result<Option<(RecordBatch, Vec<u32>)>> {
        let mut batches = Vec::new();
        while let Some(entry) = self.runs.first_entry().filter(|e| e.key()[0] <= watermark.0) {
            let Run { rows: run, held_rows, .. } = entry.remove();
            self.size_bytes -= run.get_array_memory_size();
            let due = order_columns(&run)[0].partition_point(|due| *due <= watermark.0);
            batches.push(run.slice(0, due));
            match run.num_rows() - due {
                0 => {}
                // A few rows from the far future must not keep a whole batch alive.
                left if 2 * left < held_rows => {
                    self.hold(take(&run, (due as u32..).take(left))?, left)
                }
                left => self.hold(run.slice(due, left), held_rows),
            }
        }
        batches.extend(new);
        let Some(first) = batches.first() else { return Ok(None) };
        let rows = concat_batches(first.schema_ref(), &batches)?;
        drop(batches);
        let keys = order_columns(&rows);
        // Most rows are due, and nearly all the others are among the last.
        let dues_ms = keys[0];
        let first_later = dues_ms.iter().position(|ms| *ms > watermark.0).unwrap_or(dues_ms.len());
        let (mut due, mut later) = (Vec::with_capacity(dues_ms.len()), Vec::new());
        due.extend(0..first_later as u32);
        for (row, due_ms) in (first_later as u32..).zip(&dues_ms[first_later..]) {
            if *due_ms <= watermark.0 { &mut due } else { &mut later }.push(row);
        }
        if !later.is_empty() {
            sort_rows(keys, &mut later);
            self.hold(take(&rows, later.iter().copied())?, later.len());
        }
        Ok((!due.is_empty()).then_some((rows, due)))
    }

    fn hold(&mut self, run: RecordBatch, held_rows: usize) {
        self.size_bytes += run.get_array_memory_size();
        let first = order_columns(&run).map(|column| column[0]);
        self.runs.insert(first, Run { rows: run, held_rows, entry: new_entry() });
    }

    /// The watermark at which the next row leaves.
    pub(crate) fn first_due_ms(&self) -> Option<i64> {
        self.runs.first_key_value().map(|(first, _)| first[0])
    }

    /// The runs that `delta` must hold, each with an entry for each row.
    pub(crate) fn unsaved(
        &mut self,
        extent: Extent,
        delta: &mut Delta,
    ) -> impl Iterator<Item = (Vec<u64>, &RecordBatch)> + use<'_> {
        let runs = self.runs.values().map(|run| (run.entry, &run.rows));
        let unsaved = self.ledger.unsaved(runs, extent, delta).into_iter();
        unsaved.map(|(entry, rows)| (vec![entry; rows.num_rows()], rows))
    }

    /// Takes back rows that were waiting.
    pub(crate) fn restore(&mut self, rows: RecordBatch) -> Result<()> {
        self.advance(vec![rows], Watermark::START).map(drop)
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

pub(crate) fn order_columns(rows: &RecordBatch) -> [&[i64]; ORDER_COLUMNS] {
    let first = rows.num_columns() - ORDER_COLUMNS;
    std::array::from_fn(|at| rows.column(first + at).as_primitive::<Int64Type>().values().as_ref())
}

fn take(rows: &RecordBatch, order: impl IntoIterator<Item = u32>) -> Result<RecordBatch> {
    Ok(take_record_batch(rows, &UInt32Array::from(Vec::from_iter(order)))?)
}

/// Puts `rows` in the order of their keys.
#[inline]
pub(crate) fn sort_rows(keys: [&[i64]; ORDER_COLUMNS], rows: &mut [u32]) {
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

/// For a few rows, most of which are in order.
#[inline]
fn insert_each([first, second, third]: [&[i64]; ORDER_COLUMNS], rows: &mut [u32]) {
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

fn sort_by_all([first, second, third]: [&[i64]; ORDER_COLUMNS], rows: &mut [u32]) {
    rows.sort_unstable_by(|a, b| {
        let by = |key: &[i64]| key[*a as usize].cmp(&key[*b as usize]);
        by(first).then_with(|| by(second)).then_with(|| by(third))
    });
}

/// One word for a key and its row sorts several times as fast as an index. False if the keys are
/// too far apart for that.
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
