//! Rows that an operator keeps for later, in immutable Arrow columns.

use std::ops::Range;

use arrow::array::{ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use datafusion::common::Result;

use super::gather::{Block, RowAddress, chunk_ranges, gather, size_bytes};

/// Each column of a block costs about as much memory as this many of its values.
const FEW_ROWS: usize = 32;
const FEW_BLOCKS: usize = 256;

/// Blocks of rows with the same columns.
///
/// A row that is no longer needed stays in its block. Once such rows are the majority, the operator
/// calls [`RowStore::compact`], which copies the others out.
#[derive(Default)]
pub(crate) struct RowStore {
    blocks: Vec<Block>,
    rows: usize,
    dead_rows: usize,
    size_bytes: usize,
}

impl RowStore {
    /// The number that the next block will have.
    pub(crate) fn next_block(&self) -> u32 {
        self.blocks.len() as u32
    }

    pub(crate) fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub(crate) fn add(&mut self, columns: Vec<ArrayRef>, rows: usize) {
        self.rows += rows;
        self.size_bytes += size_bytes(&columns);
        self.blocks.push(columns.into());
    }

    pub(crate) fn live_rows(&self) -> usize {
        self.rows - self.dead_rows
    }

    /// Notes that this many `rows` will not be read again.
    pub(crate) fn release(&mut self, rows: usize) {
        self.dead_rows += rows;
    }

    /// Copies `rows`, which must fit in a [chunk](Self::chunk_ranges).
    pub(crate) fn gather(&self, rows: &[RowAddress]) -> Result<Vec<ArrayRef>> {
        gather(&self.blocks, rows)
    }

    /// Divides `rows` into runs that can each be gathered at once.
    pub(crate) fn chunk_ranges(&self, rows: &[RowAddress]) -> Vec<Range<usize>> {
        chunk_ranges(&self.blocks, rows)
    }

    /// For each row of `old`, whether it equals the row of `new` at its position.
    pub(crate) fn are_equal(&self, old: &[RowAddress], new: &[RowAddress]) -> Result<Vec<bool>> {
        let mut are_equal = vec![true; old.len()];
        for range in self.chunk_ranges(old) {
            let (old, new) = (self.gather(&old[range.clone()])?, self.gather(&new[range.clone()])?);
            for (old, new) in old.iter().zip(new) {
                let compare = make_comparator(old, &new, SortOptions::default())?;
                for (row, is_equal) in are_equal[range.clone()].iter_mut().enumerate() {
                    *is_equal = *is_equal && compare(row, row).is_eq();
                }
            }
        }
        Ok(are_equal)
    }

    /// Whether most of its rows are dead, or a trickle has left it with a block for every few rows.
    pub(crate) fn is_wasteful(&self) -> bool {
        2 * self.dead_rows > self.rows || self.blocks.len() > FEW_BLOCKS + self.rows / FEW_ROWS
    }

    /// Keeps only the rows at `live`, and updates those addresses. The rows stay in their order.
    pub(crate) fn compact(&mut self, mut live: Vec<&mut RowAddress>) -> Result<()> {
        let old = std::mem::take(self);
        live.sort_unstable();
        let rows = Vec::from_iter(live.iter().map(|address| **address));
        for chunk in old.chunk_ranges(&rows) {
            let block = self.next_block();
            self.add(old.gather(&rows[chunk.clone()])?, chunk.len());
            for (address, row) in live[chunk].iter_mut().zip(0..) {
                **address = RowAddress { block, row };
            }
        }
        Ok(())
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}
