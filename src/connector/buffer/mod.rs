//! Rows that wait until their partition's file can be written at once.
//!
//! An open file costs an encoder, which for Parquet is about a megabyte, so a sink can have few of
//! them. Ending a file whenever another partition's row comes would leave a file for every few rows.
//! So the rows of many partitions go through an external sort:
//!
//! ```text
//!  rows ─▶ in memory ── full ─▶ sorted runs on disk ─┐
//!              └─────────────────────────────────────┴─▶ merge ─▶ one partition after another
//! ```
//!
//! The sort is stable, so the rows of a partition keep their order. Nothing here outlives the
//! process: a sink drains its buffer before it prepares a commit.

mod memory;
mod run;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};

pub(crate) use self::memory::SinkMemory;
pub(super) use self::run::PartitionRows;
use self::run::{Merge, SpilledRun, values_bytes};
use crate::error::Result;

/// About what an array takes beside its values, which is most of what a tiny batch takes.
const ARRAY_OVERHEAD_BYTES: usize = 256;

/// What it takes to sort a row.
const SORT_BYTES: usize = size_of::<(u64, u32, u32)>();

/// So many runs of one size are merged into one, which keeps the open files few.
const MERGED_RUNS: usize = 16;

/// About the memory that `columns` take, without what they share with other slices.
pub(super) fn held_bytes(columns: &[ArrayRef]) -> Result<usize> {
    Ok(values_bytes(columns)? + columns.len() * ARRAY_OVERHEAD_BYTES)
}

/// All its batches have one schema. Its caller numbers the partitions, and decides when to spill.
#[derive(Default)]
pub(super) struct PartitionBuffer {
    /// With the partition as a last column.
    batches: Vec<RecordBatch>,
    memory_bytes: usize,
    /// Oldest first, each with the number of merges that its rows have been through.
    runs: Vec<(u32, SpilledRun)>,
    spilled_bytes: usize,
    partitions: HashSet<u64>,
}

impl PartitionBuffer {
    /// `partitions` has that of each row.
    pub(super) fn add(&mut self, rows: RecordBatch, partitions: Vec<u64>) -> Result<()> {
        if partitions.is_empty() {
            return Ok(());
        }
        self.partitions.extend(partitions.chunk_by(u64::eq).map(|same| same[0]));
        let (schema, mut columns, count) = rows.into_parts();
        columns.push(Arc::new(UInt64Array::from(partitions)));
        self.memory_bytes += held_bytes(&columns)? + count * SORT_BYTES;
        let partition = Arc::new(Field::new("", DataType::UInt64, false));
        let schema = Schema::new([&schema.fields()[..], &[partition]].concat());
        self.batches.push(RecordBatch::try_new(Arc::new(schema), columns)?);
        Ok(())
    }

    /// Those that it has rows of.
    pub(super) fn partitions(&self) -> &HashSet<u64> {
        &self.partitions
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// What a partition has on average, in memory and on disk.
    pub(super) fn partition_bytes(&self) -> usize {
        (self.memory_bytes + self.spilled_bytes) / self.partitions.len().max(1)
    }

    /// Moves the rows that are in memory to the disk.
    pub(super) fn spill(&mut self, memory: &SinkMemory) -> Result<()> {
        let size_bytes = std::mem::take(&mut self.memory_bytes);
        let pages = run::sorted(std::mem::take(&mut self.batches), size_bytes);
        self.runs.push((0, SpilledRun::write(pages, memory)?));
        self.spilled_bytes += size_bytes;
        while let Some(from) = self.runs.len().checked_sub(MERGED_RUNS)
            && let merges = self.runs[from].0
            && self.runs[from..].iter().all(|(other, _)| *other == merges)
        {
            let merge = Merge::new(self.runs.drain(from..).map(|(_, run)| run.read()))?;
            self.runs.push((merges + 1, SpilledRun::write(merge.into_pages(), memory)?));
        }
        Ok(())
    }

    /// Takes all the rows, in the order of their partitions' numbers.
    pub(super) fn drain(&mut self) -> Result<impl Iterator<Item = Result<PartitionRows>> + use<>> {
        let Self { batches, memory_bytes, runs, .. } = std::mem::take(self);
        let spilled = runs.into_iter().map(|(_, run)| run.read());
        let mut merge = Merge::new(spilled.chain([run::sorted(batches, memory_bytes)]))?;
        let without_partition = |mut next: PartitionRows| {
            next.rows.remove_column(next.rows.num_columns() - 1);
            next
        };
        Ok(std::iter::from_fn(move || {
            merge.next_rows().map(|it| it.map(without_partition)).transpose()
        }))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::UInt64Type;

    use super::*;

    /// Spills each of `count` batches but the last, and gives the most runs that there were.
    fn check(count: u64, batch_rows: u64) -> usize {
        let partition_of = |n: u64| n * 7919 % 101;
        let (mut buffer, mut most_runs) = (PartitionBuffer::default(), 0);
        for batch in 0..count {
            if batch > 0 {
                buffer.spill(&SinkMemory::default()).unwrap();
                assert_eq!(buffer.memory_bytes(), 0);
                most_runs = most_runs.max(buffer.runs.len());
            }
            let numbers = batch * batch_rows..(batch + 1) * batch_rows;
            let column: ArrayRef = Arc::new(UInt64Array::from_iter_values(numbers.clone()));
            let rows = RecordBatch::try_from_iter([("n", column)]).unwrap();
            buffer.add(rows, numbers.map(partition_of).collect()).unwrap();
        }
        let mut drained = Vec::new();
        for next in buffer.drain().unwrap() {
            let PartitionRows { partition, rows, .. } = next.unwrap();
            assert_eq!(rows.num_columns(), 1);
            let numbers = rows.column(0).as_primitive::<UInt64Type>().values();
            drained.extend(numbers.iter().map(|n| (partition, *n)));
        }
        let mut expected: Vec<_> = (0..count * batch_rows).map(|n| (partition_of(n), n)).collect();
        expected.sort();
        assert!(drained == expected && buffer.is_empty());
        most_runs
    }

    #[test]
    fn rows_come_back_by_partition_and_in_their_order() {
        assert_eq!(check(1, 500), 0);
        // Each of these runs has several pages.
        assert_eq!(check(3, 30_000), 2);
    }

    #[test]
    fn many_spills_leave_few_files_open() {
        assert_eq!(check(300, 7), 2 * (MERGED_RUNS - 1));
    }
}
