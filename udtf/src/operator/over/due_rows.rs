//! The rows that OVER works on in one step: new ones, and those that have waited for the watermark.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, NullArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;
use datafusion::common::Result;

use crate::metrics::RowOrigin;
use crate::state::{
    Block, RANK_COLUMNS, RowAddress, gather_arrays, gather_columns, rank_columns, sort_rows,
    unnamed,
};

/// References to rows, each with its slot and its rank. Their own columns are copied once, when
/// their order is known.
///
/// A row is ranked by when it is due, then by its time, and then by arrival. While it waits, it has
/// its own columns, its slot, its origin and its rank.
#[derive(Default)]
pub(super) struct DueRows {
    /// Each block begins with the rows' own columns. The new rows are the first, and come first.
    blocks: Vec<Block>,
    new_rows: u32,
    waited: Vec<RowAddress>,
    /// The column of [`RowOrigin`]s for each block.
    origins: Vec<ArrayRef>,
    pub(super) slots: Vec<u32>,
    ranks: [Vec<i64>; RANK_COLUMNS],
}

impl DueRows {
    pub(super) fn new(
        rows: &RecordBatch,
        origins: ArrayRef,
        slots: Vec<u32>,
        ranks: [Vec<i64>; RANK_COLUMNS],
    ) -> Self {
        let (blocks, new_rows) = (vec![rows.columns().into()], rows.num_rows() as u32);
        Self { blocks, new_rows, waited: Vec::new(), origins: vec![origins], slots, ranks }
    }

    pub(super) fn ranks(&self) -> [&[i64]; RANK_COLUMNS] {
        self.ranks.each_ref().map(Vec::as_slice)
    }

    /// Adds rows that have waited, and gives their positions. They have `columns` of their own.
    pub(super) fn add_waiting(&mut self, rows: &RecordBatch, columns: usize) -> Range<u32> {
        let start = self.slots.len() as u32;
        let block = self.blocks.len() as u32;
        self.waited.extend((0..rows.num_rows() as u32).map(|row| RowAddress { block, row }));
        self.blocks.push(rows.columns().into());
        self.origins.push(Arc::clone(rows.column(columns + 1)));
        self.slots.extend(rows.column(columns).as_primitive::<UInt32Type>().values());
        self.ranks.iter_mut().zip(rank_columns(rows)).for_each(|(to, part)| to.extend(part));
        start..self.slots.len() as u32
    }

    /// Copies `rows` into the layout of waiting rows, in the order of their ranks.
    pub(super) fn to_waiting(&self, mut rows: Vec<u32>, columns: usize) -> Result<RecordBatch> {
        sort_rows(self.ranks(), &mut rows);
        let addresses = self.addresses(&rows);
        let mut waiting = gather_columns(&self.blocks, 0..columns, &addresses)?;
        waiting.push(Arc::new(UInt32Array::from_iter_values(
            rows.iter().map(|it| self.slots[*it as usize]),
        )));
        waiting.push(self.gather_origins(&addresses)?);
        waiting.extend(self.rank_columns(&rows));
        unnamed(waiting)
    }

    pub(super) fn addresses(&self, rows: &[u32]) -> Vec<RowAddress> {
        rows.iter().map(|row| self.address(*row)).collect()
    }

    #[inline]
    fn address(&self, row: u32) -> RowAddress {
        row.checked_sub(self.new_rows)
            .map_or(RowAddress { block: 0, row }, |at| self.waited[at as usize])
    }

    /// Copies the rows' own `columns`. Those that are `unread`, in ascending order, become NULL.
    pub(super) fn gather(
        &self,
        addresses: &[RowAddress],
        columns: usize,
        unread: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        let read = (0..columns).filter(|at| !unread.contains(at));
        let mut gathered = gather_columns(&self.blocks, read, addresses)?;
        for at in unread {
            gathered.insert(*at, Arc::new(NullArray::new(addresses.len())));
        }
        Ok(gathered)
    }

    pub(super) fn gather_origins(&self, addresses: &[RowAddress]) -> Result<ArrayRef> {
        gather_arrays(&Vec::from_iter(&self.origins), addresses)
    }

    pub(super) fn origin(&self, row: u32) -> RowOrigin {
        let RowAddress { block, row } = self.address(row);
        RowOrigin::at(&self.origins[block as usize], row as usize)
    }

    pub(super) fn rank_columns(&self, rows: &[u32]) -> [ArrayRef; RANK_COLUMNS] {
        self.ranks().map(|part| {
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|it| part[*it as usize]))) as _
        })
    }
}

/// Regroups sorted batches of waiting rows, so that rows with one time are in the same part.
pub(super) fn with_peers_together(batches: Vec<RecordBatch>) -> Vec<Vec<RecordBatch>> {
    let time_of =
        |rows: &RecordBatch, row: usize| rank_columns(rows).map(|part| part[row])[..2].to_vec();
    let mut parts = Vec::<Vec<RecordBatch>>::new();
    for rows in batches {
        let mut peers = 0;
        if let Some(part) = parts.last_mut() {
            let last = part.last().map(|before| time_of(before, before.num_rows() - 1));
            peers =
                (0..rows.num_rows()).take_while(|row| Some(time_of(&rows, *row)) == last).count();
            part.extend((peers > 0).then(|| rows.slice(0, peers)));
        }
        parts.extend(
            (peers < rows.num_rows()).then(|| vec![rows.slice(peers, rows.num_rows() - peers)]),
        );
    }
    parts
}
