//! Rows that an operator keeps for later, in immutable Arrow columns.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{interleave, take_arrays};
use datafusion::common::Result;
use hashbrown::HashMap;

/// Where a [`Store`] has a row. Places are ordered as their rows were added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) block: u32,
    pub(crate) row: u32,
}

/// Blocks of rows with the same columns. A row that is no longer needed stays until the rest are
/// copied out, which is done when they are the smaller part.
#[derive(Default)]
pub(crate) struct Store {
    blocks: Vec<Vec<ArrayRef>>,
    rows: usize,
    dead_rows: usize,
    size_bytes: usize,
}

impl Store {
    /// The number that the next block will have.
    pub(crate) fn next_block(&self) -> u32 {
        self.blocks.len() as u32
    }

    pub(crate) fn add(&mut self, columns: Vec<ArrayRef>, rows: usize) {
        self.rows += rows;
        self.size_bytes += size_bytes(&columns);
        self.blocks.push(columns);
    }

    /// Notes that so many rows will not be read again.
    pub(crate) fn release(&mut self, rows: usize) {
        self.dead_rows += rows;
    }

    /// The rows at `places`, of which there is at least one.
    pub(crate) fn gather(&self, places: impl IntoIterator<Item = Place>) -> Result<Vec<ArrayRef>> {
        self.gather_columns(0..self.blocks.first().map_or(0, Vec::len), places)
    }

    /// As [`Self::gather`], for some of the columns.
    pub(crate) fn gather_columns(
        &self,
        columns: Range<usize>,
        places: impl IntoIterator<Item = Place>,
    ) -> Result<Vec<ArrayRef>> {
        gather_columns(&self.blocks, columns, places)
    }

    pub(crate) fn is_mostly_dead(&self) -> bool {
        2 * self.dead_rows > self.rows
    }

    /// Keeps only the rows at `places`, which are changed to match, and stay in their order.
    pub(crate) fn keep(&mut self, mut places: Vec<&mut Place>) -> Result<()> {
        let old = std::mem::take(self);
        if !places.is_empty() {
            places.sort_unstable();
            self.add(old.gather(places.iter().map(|place| **place))?, places.len());
            places.into_iter().zip(0..).for_each(|(place, row)| *place = Place { block: 0, row });
        }
        Ok(())
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

/// Only the blocks that are used are handed to `interleave`, which looks at each.
fn gather_columns(
    blocks: &[Vec<ArrayRef>],
    columns: Range<usize>,
    places: impl IntoIterator<Item = Place>,
) -> Result<Vec<ArrayRef>> {
    // The numbers of the latest even and odd block.
    let (mut used, mut numbers, mut lasts) = (Vec::new(), HashMap::new(), [(u32::MAX, 0); 2]);
    let pick = |place: Place| {
        let last = &mut lasts[place.block as usize % 2];
        if place.block != last.0 {
            let number = numbers.entry(place.block).or_insert_with(|| {
                used.push(&blocks[place.block as usize]);
                used.len() - 1
            });
            *last = (place.block, *number);
        }
        (last.1, place.row as usize)
    };
    let picks: Vec<_> = places.into_iter().map(pick).collect();
    if used.is_empty() {
        return Ok(columns.map(|column| blocks[0][column].slice(0, 0)).collect());
    }
    let column = |column: usize| {
        let parts: Vec<&dyn Array> = used.iter().map(|block| block[column].as_ref()).collect();
        Ok(interleave(&parts, &picks)?)
    };
    columns.map(column).collect()
}

/// The given rows of each column.
pub(crate) fn take_all(columns: &[ArrayRef], rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    Ok(take_arrays(columns, &UInt32Array::from(rows), None)?)
}

pub(crate) fn size_bytes(columns: &[ArrayRef]) -> usize {
    columns.iter().map(|column| column.get_array_memory_size()).sum()
}

/// The bytes of the columns' own rows, apart from the buffers that they share with others.
pub(crate) fn own_bytes(columns: &[ArrayRef]) -> usize {
    columns.iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}
