//! Rows whose frames look ahead, as with FOLLOWING and LEAD. They wait for the rows after them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::Result;

use super::frame::{Frame, Unit};
use crate::operator::keyed::{KeyChunk, ROWS_TABLE, StateReader, StateWriter};
use crate::state::{Deadline, Rank, RowAddress, RowStore, ranked};
use crate::time::Watermark;

/// A row with no results yet.
pub(super) struct PendingRow {
    pub(super) address: RowAddress,
    pub(super) time_ms: i64,
    pub(super) number: i64,
}

pub(super) struct LookAhead {
    /// How many later rows, and how much later time, a row waits for.
    rows: usize,
    time_ms: i64,
    pub(super) store: RowStore,
    /// The pending rows of each slot, oldest first.
    held: Vec<VecDeque<PendingRow>>,
    held_count: usize,
    /// For each row in turn, the watermark that completes its time, and its slot.
    completion_times: VecDeque<(i64, u32)>,
    /// The same for the latest rows, which are not yet in order.
    unsorted: Vec<(i64, u32)>,
    /// How many rows are held at each time, if the results must stay in time order.
    times: Option<BTreeMap<i64, usize>>,
    released: Vec<(RowAddress, Rank)>,
}

impl LookAhead {
    /// `None` if no frame looks ahead.
    pub(super) fn new(frames: &[Frame], keeps_time_order: bool) -> Option<Self> {
        let ends = |unit| frames.iter().filter(move |f| f.unit == unit).filter_map(|f| f.end);
        let is_endless = frames.iter().any(|frame| frame.end.is_none());
        frames.iter().any(|frame| frame.looks_ahead()).then(|| Self {
            rows: if is_endless { usize::MAX } else { ends(Unit::Rows).fold(0, i64::max) as usize },
            time_ms: ends(Unit::Milliseconds).fold(0, i64::max),
            store: RowStore::default(),
            held: Vec::new(),
            held_count: 0,
            completion_times: VecDeque::new(),
            unsorted: Vec::new(),
            times: keeps_time_order.then(BTreeMap::new),
            released: Vec::new(),
        })
    }

    pub(super) fn hold(&mut self, slot: u32, row: PendingRow) {
        if self.held.len() <= slot as usize {
            self.held.resize_with(slot as usize + 1, VecDeque::new);
        }
        if self.time_ms > 0 {
            self.unsorted.push((row.time_ms + self.time_ms, slot));
        }
        if let Some(times) = &mut self.times {
            *times.entry(row.time_ms).or_default() += 1;
        }
        self.held[slot as usize].push_back(row);
        self.held_count += 1;
    }

    /// Pops the next row whose time frame is complete by `until`. Returns the watermark that
    /// completed it, and its slot.
    pub(super) fn pop_complete(&mut self, until: Watermark) -> Option<(Watermark, u32)> {
        self.unsorted.sort_unstable();
        let is_in_order = self
            .unsorted
            .first()
            .is_none_or(|first| self.completion_times.back().is_none_or(|last| last.0 <= first.0));
        self.completion_times.extend(self.unsorted.drain(..));
        if !is_in_order {
            // Keys have come back from the disk, with rows that are older than some here.
            self.completion_times.make_contiguous().sort();
        }
        let (due_ms, slot) =
            self.completion_times.pop_front_if(|(due_ms, _)| *due_ms <= until.0)?;
        Some((Watermark(due_ms), slot))
    }

    /// Releases and counts a key's rows that were complete before `watermark`. Each is ranked by
    /// the watermark that completed it.
    pub(super) fn release_complete(&mut self, slot: u32, watermark: Watermark) -> u32 {
        let mut count = 0;
        while let Some(oldest) = self.held.get(slot as usize).and_then(VecDeque::front)
            && let ripe = Watermark(oldest.time_ms + self.time_ms)
            && ripe < watermark
            && self.release_oldest(slot, ripe)
        {
            count += 1;
        }
        count
    }

    /// Releases a key's rows whose frames are complete at `watermark`, and counts them.
    pub(super) fn release(&mut self, slot: u32, watermark: Watermark) -> u32 {
        std::iter::from_fn(|| self.release_oldest(slot, watermark).then_some(1)).sum()
    }

    fn release_oldest(&mut self, slot: u32, watermark: Watermark) -> bool {
        let Some(held) = self.held.get_mut(slot as usize) else { return false };
        let has_rows = held.len() > self.rows || watermark == Watermark::END;
        let is_complete =
            |row: &mut PendingRow| has_rows && row.time_ms + self.time_ms <= watermark.0;
        let Some(PendingRow { address, time_ms, number }) = held.pop_front_if(is_complete) else {
            return false;
        };
        let mut due_ms = watermark.0;
        if let Some(times) = &mut self.times {
            match times.get_mut(&time_ms) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(times.remove(&time_ms)),
            }
            due_ms = time_ms;
        }
        self.held_count -= 1;
        self.released.push((address, [due_ms, time_ms, number]));
        true
    }

    /// The rows released since the last call, each with its `results` and its rank.
    pub(super) fn take_released(&mut self, results: &[ArrayRef]) -> Result<Vec<RecordBatch>> {
        let (addresses, ranks): (Vec<_>, Vec<_>) = self.released.drain(..).unzip();
        self.store.release(ranks.len());
        let batch = |range: Range<usize>| {
            let mut columns = self.store.gather(&addresses[range.clone()])?;
            columns.extend(results.iter().map(|column| column.slice(range.start, range.len())));
            ranked(columns, &ranks[range])
        };
        self.store.chunk_ranges(&addresses).into_iter().map(batch).collect()
    }

    /// The latest watermark by which every row has been released.
    pub(super) fn settled(&self, watermark: Watermark) -> Watermark {
        let oldest = self.times.as_ref().and_then(BTreeMap::first_key_value);
        oldest.map_or(watermark, |(time_ms, _)| watermark.min(Watermark(time_ms - 1)))
    }

    pub(super) fn earliest_ms(&self) -> Option<i64> {
        self.held.iter().filter_map(VecDeque::front).map(|row| row.time_ms).min()
    }

    pub(super) fn sweep(&mut self) -> Result<()> {
        if !self.store.is_wasteful() {
            return Ok(());
        }
        self.store.compact(self.held.iter_mut().flatten().map(|row| &mut row.address).collect())
    }

    /// Saves the rows of some slots, each with its time and its number.
    pub(super) fn save(&self, chunk: &KeyChunk, state: &mut StateWriter) -> Result<()> {
        let rows_of = |slot: u32| self.held.get(slot as usize).into_iter().flatten();
        let mut rows = Vec::new();
        for (at, slot) in chunk.slots.iter().enumerate() {
            rows.extend(rows_of(*slot).map(|row| (at, row.address, [row.time_ms, row.number])));
        }
        state.add_rows(ROWS_TABLE, (chunk, &self.store), &rows, |facts| {
            let column = |at: usize| Int64Array::from_iter_values(facts.iter().map(|it| it[at]));
            Ok(vec![Arc::new(column(0)), Arc::new(column(1))])
        })?;
        let oldest_ms = |slot| Some(rows_of(slot).next()?.time_ms);
        state.add_deadlines(Deadline::Held, chunk, oldest_ms)?;
        state.add_deadlines(Deadline::Watermark, chunk, |slot| {
            let has_later_rows = self.held.get(slot as usize)?.len() > self.rows;
            oldest_ms(slot)
                .map(|ms| if has_later_rows { ms + self.time_ms } else { Watermark::END.0 })
        })
    }

    pub(super) fn restore(&mut self, state: &StateReader) -> Result<()> {
        for (slots, mut stored) in state.slot_rows(ROWS_TABLE)? {
            let (last, block) = (stored.split_off(stored.len() - 2), self.store.next_block());
            let [times_ms, numbers] = [0, 1].map(|at| last[at].as_primitive::<Int64Type>());
            for (row, slot) in slots.iter().enumerate() {
                let address = RowAddress { block, row: row as u32 };
                let (time_ms, number) = (times_ms.value(row), numbers.value(row));
                self.hold(*slot, PendingRow { address, time_ms, number });
            }
            self.store.add(stored, slots.len());
        }
        Ok(())
    }

    pub(super) fn size_bytes(&self) -> usize {
        let rows =
            self.held_count * size_of::<PendingRow>() + self.completion_times.capacity() * 16;
        self.store.size_bytes() + size_of_val(self.held.as_slice()) + rows
    }
}
