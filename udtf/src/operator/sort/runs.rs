//! Sorted runs of encoded rows, and their merge.
//!
//! A run is a queue of small blocks. Take the last key of each run's first block: all rows up to
//! the least of those keys are in memory. Such ranges of keys can be merged independently, on
//! several threads.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, AsArray, LargeBinaryArray, LargeBinaryBuilder};
use datafusion::common::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::operator::parallel::Resources;
use crate::state::{Disk, Page, byte_order, pack_columns, prefetch, unpack_columns};

/// A task's rows are divided into this many blocks.
const BLOCKS_PER_TASK: usize = 32;

/// The most runs that are merged at once. Each has a block in memory.
const MAX_MERGED_RUNS: usize = 8 * BLOCKS_PER_TASK;

#[derive(Default)]
pub(super) struct Run(VecDeque<Block>);

enum Block {
    InMemory(LargeBinaryArray),
    OnDisk(Page),
}

impl Run {
    /// `rows` are in order, and may lie anywhere.
    pub(super) fn of(mut rows: &[&[u8]], resources: &Resources) -> Self {
        const PREFETCHED_ROWS: usize = 16;

        let (mut run, block_bytes) = (Self::default(), resources.task_bytes / BLOCKS_PER_TASK);
        while !rows.is_empty() {
            let (mut count, mut size_bytes) = (0, 0);
            while size_bytes < block_bytes && count < rows.len() {
                (count, size_bytes) = (count + 1, size_bytes + rows[count].len());
            }
            let mut block = LargeBinaryBuilder::with_capacity(count, size_bytes);
            for (at, row) in rows[..count].iter().enumerate() {
                if let Some(later) = rows.get(at + PREFETCHED_ROWS) {
                    [0, later.len().saturating_sub(1)]
                        .into_iter()
                        .for_each(|at| prefetch(later, at));
                }
                block.append_value(row);
            }
            run.0.push_back(Block::InMemory(block.finish()));
            rows = &rows[count..];
        }
        run
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let size = |block: &Block| match block {
            Block::InMemory(rows) => rows.get_array_memory_size(),
            Block::OnDisk(_) => 0,
        };
        self.0.iter().map(size).sum()
    }

    pub(super) fn spill(&mut self, disk: &Disk) -> Result<()> {
        for block in &mut self.0 {
            if let Block::InMemory(rows) = block {
                *block = Block::OnDisk(disk.write(&pack_columns(vec![Arc::new(rows.clone())])?)?);
            }
        }
        Ok(())
    }

    /// Takes its first block.
    fn pop(&mut self) -> Result<Option<LargeBinaryArray>> {
        Ok(match self.0.pop_front() {
            None => None,
            Some(Block::InMemory(rows)) => Some(rows),
            Some(Block::OnDisk(page)) => {
                Some(unpack_columns(&page.read()?)?[0].as_binary().clone())
            }
        })
    }
}

/// A run that is being merged, with its next row.
struct RunCursor {
    rest: Run,
    block: LargeBinaryArray,
    next: usize,
}

/// The rows of `runs`, a range of keys at a time and in order. Each range is some sorted parts.
pub(super) fn key_ranges(
    runs: Vec<Run>,
    resources: &Resources,
) -> BoxStream<'static, Result<Vec<LargeBinaryArray>>> {
    let range_bytes = resources.task_bytes / 8;
    let cursor = |rest| RunCursor { rest, block: LargeBinaryArray::new_null(0), next: 0 };
    let mut cursors = Vec::from_iter(runs.into_iter().map(cursor));
    let mut next_range = move || {
        let (mut parts, mut size_bytes) = (Vec::new(), 0);
        while size_bytes < range_bytes {
            for cursor in cursors.iter_mut().filter(|it| it.next == it.block.len()) {
                if let Some(block) = cursor.rest.pop()? {
                    (cursor.block, cursor.next) = (block, 0);
                }
            }
            cursors.retain(|cursor| cursor.next < cursor.block.len());
            let lasts = cursors.iter().map(|it| it.block.value(it.block.len() - 1));
            let Some(end) = lasts.min().map(<[u8]>::to_vec) else { break };
            for RunCursor { block, next, .. } in &mut cursors {
                let stop = first_beyond(block, *next, &end);
                if stop > *next {
                    let offsets = block.value_offsets();
                    size_bytes += (offsets[stop] - offsets[*next]) as usize;
                    parts.push(block.slice(*next, stop - *next));
                    *next = stop;
                }
            }
        }
        Ok((!parts.is_empty()).then_some(parts))
    };
    stream::iter(std::iter::from_fn(move || next_range().transpose())).boxed()
}

/// The first row of `block` from `start` on that is greater than `end`.
fn first_beyond(block: &LargeBinaryArray, start: usize, end: &[u8]) -> usize {
    let (mut low, mut high) = (start, block.len());
    while low < high {
        let middle = low.midpoint(high);
        if block.value(middle) <= end { low = middle + 1 } else { high = middle }
    }
    low
}

/// The rows of one range in order. Sorting them as integers is faster than merging them as bytes.
pub(super) fn merged(parts: &[LargeBinaryArray]) -> Vec<&[u8]> {
    let rows = Vec::from_iter(parts.iter().flat_map(|part| part.iter().flatten()));
    match parts.len() {
        1 => rows,
        _ => byte_order(&rows).into_iter().map(|at| rows[at as usize]).collect(),
    }
}

/// Merges runs on disk with each other, until a block of each fits in memory.
pub(super) async fn merge_until_few(mut runs: Vec<Run>, resources: &Resources) -> Result<Vec<Run>> {
    while runs.len() > MAX_MERGED_RUNS && runs[0].memory_bytes() == 0 {
        let count = MAX_MERGED_RUNS.min(runs.len() - MAX_MERGED_RUNS + 1);
        let own = resources.clone();
        let ranges = key_ranges(runs.drain(..count).collect(), resources);
        let pieces = resources.map(ranges, move |parts| {
            let mut piece = Run::of(&merged(&parts), &own);
            piece.spill(&own.disk).map(|()| piece.0)
        });
        runs.push(Run(pieces.try_concat().await?));
    }
    Ok(runs)
}
