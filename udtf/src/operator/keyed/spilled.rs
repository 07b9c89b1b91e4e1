//! The part of an operator's state that is on disk, and the two ways to work on it.
//!
//! | A step that needs | Is | Results come |
//! | --- | --- | --- |
//! | few blocks | run in memory, after reading its keys and the keys that are due | at once |
//! | many | deferred, with later steps, until a [spill pass](super::spill_pass) | with the pass |

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::operator::{OperatorTime, StateAccess};
use super::spill_pass::DeferredRows;
use crate::state::{
    Deadline, Deadlines, Disk, KeyGroups, Page, Segment, SpillBudget, StateDelta, StateTables,
    TakenFromSegment,
};
use crate::step::Pipeline;
use crate::time::{Watermark, duration_millis};

/// The most bytes of blocks that one step reads by key, which takes about half a second.
const MAX_READ_BYTES: usize = 256 << 20;
/// An unbounded job may always read this many bytes, since a pass would delay its results.
const MIN_LIVE_READ_BYTES: usize = 4 << 20;
/// Deferring the rows of one key costs about as much as reading this many bytes of blocks.
const DEFERRAL_BYTES: usize = 128;
/// A segment that has less than this fraction of its keys left is read whole, which frees its disk.
const MIN_LIVE_FRACTION: f64 = 0.3;
/// The most bytes of deferred rows that are buffered before they are written.
const BUFFER_BYTES: usize = 64 << 20;
/// A guess at the state that rows add, for each of their bytes.
const ROW_EXPANSION: f64 = 4.0;
/// A pass is due once the new bytes on disk are this many times what the last pass left, and the
/// disk has twice the memory limit.
const GROWTH: usize = 4;
/// Under a backlog, an unbounded job starts passes this many times the last one's duration apart.
const PERIOD: u32 = 4;

/// What a checkpoint has of a [`SpilledState`], besides its pages.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedSpill {
    segments: Vec<(u64, TakenFromSegment)>,
    deferred: Vec<(Vec<u64>, OperatorTime)>,
    has_backlog: bool,
}

pub(super) struct SpilledState {
    pub(super) disk: Arc<Disk>,
    /// Oldest first.
    segments: Vec<Segment>,
    deferred: Vec<DeferredRows>,
    /// Deferred rows that have yet to be written, and the time after them.
    buffer: StateTables,
    buffer_bytes: usize,
    buffer_time: OperatorTime,
    /// Whether the operator waits for a pass.
    pub(super) has_backlog: bool,
    /// The bytes on disk after the last pass, when that began in timer time, and how long it took.
    kept_bytes: usize,
    last_pass: Option<(i64, Duration)>,
}

impl SpilledState {
    pub(super) fn new(disk: Arc<Disk>) -> Self {
        Self {
            disk,
            segments: Vec::new(),
            deferred: Vec::new(),
            buffer: StateTables::default(),
            buffer_bytes: 0,
            buffer_time: OperatorTime::START,
            has_backlog: false,
            kept_bytes: 0,
            last_pass: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty() && !self.has_backlog
    }

    fn all_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().chain(self.deferred.iter().flat_map(|rows| &rows.segments))
    }

    fn disk_bytes(&self) -> usize {
        self.all_segments().map(|segment| segment.page.size_bytes).sum()
    }

    /// About how much memory its keys would take if they were read back.
    pub(super) fn memory_bytes(&self) -> usize {
        self.segments.iter().map(Segment::memory_bytes).sum()
    }

    pub(super) fn index_bytes(&self) -> usize {
        self.all_segments().map(Segment::index_bytes).sum()
    }

    pub(super) fn earliest_held_ms(&self) -> Option<i64> {
        self.segments.iter().filter_map(|it| it.deadlines().get(Deadline::Held)).min()
    }

    pub(super) fn add(&mut self, segments: Vec<Segment>) {
        let is_first = self.segments.is_empty() && self.deferred.is_empty();
        self.segments.extend(segments);
        if is_first {
            self.kept_bytes = self.disk_bytes();
        }
    }

    /// Takes the keys that a step needs: those with one of the ascending `hashes`, and those that
    /// are due at `now`. Gives `None`, and takes nothing, if a pass would serve the step better.
    pub(super) fn take_keys(
        &mut self,
        (hashes, now): (&[u32], OperatorTime),
        access: StateAccess,
        budget: SpillBudget,
        is_bounded: bool,
    ) -> Result<Option<Vec<StateTables>>> {
        let clock_ms = if now.watermark == Watermark::END { i64::MAX } else { now.now_ms };
        let reached = Deadlines::reached(now.watermark.0, clock_ms);
        let mut wanted = Vec::from_iter(self.segments.iter().map(|it| it.find(hashes, reached)));
        let read_bytes =
            self.segments.iter().zip(&wanted).map(|(it, blocks)| it.read_bytes(blocks));
        let max_read_bytes = match (access, is_bounded) {
            (StateAccess::AtDeadlinesInOrder, _) => 0,
            (StateAccess::EachRow, true) => {
                let deferral_bytes = (hashes.len() * DEFERRAL_BYTES).max(MIN_LIVE_READ_BYTES);
                (self.disk_bytes() / 8).min(deferral_bytes)
            }
            (_, true) => (self.disk_bytes() / 8).min(MAX_READ_BYTES),
            (_, false) => (self.disk_bytes() / 4).clamp(MIN_LIVE_READ_BYTES, MAX_READ_BYTES),
        };
        if read_bytes.sum::<usize>() > max_read_bytes {
            return Ok(None);
        }
        let is_mostly_taken = |segment: &Segment| {
            segment.live_fraction() < MIN_LIVE_FRACTION
                && segment.memory_bytes() < budget.size_bytes / 4
        };
        if let Some(at) = self.segments.iter().position(is_mostly_taken) {
            wanted[at] = self.segments[at].find_all();
        }
        let (mut found, mut marks, mut memory_bytes) = (Vec::new(), Vec::new(), 0);
        for (at, blocks) in wanted.into_iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            let (tables, size_bytes, taken) = self.segments[at].read_keys(blocks, reached)?;
            memory_bytes += size_bytes;
            if memory_bytes > budget.size_bytes.max(MIN_LIVE_READ_BYTES) {
                return Ok(None);
            }
            found.push(tables);
            marks.push((at, taken));
        }
        marks.into_iter().for_each(|(at, taken)| self.segments[at].mark_taken(taken));
        self.segments.retain(|segment| segment.live_fraction() > 0.0);
        Ok(Some(found))
    }

    /// Defers rows, given as [input tables](super::factory::input_table). `now` is the time after
    /// them.
    pub(super) fn defer(
        &mut self,
        rows: StateTables,
        now: OperatorTime,
        budget: SpillBudget,
    ) -> Result<()> {
        self.has_backlog = true;
        self.buffer_bytes += rows.size_bytes();
        self.buffer.append(rows);
        let watermark = now.watermark.max(self.buffer_time.watermark);
        self.buffer_time = OperatorTime { watermark, ..now };
        if self.buffer_bytes >= BUFFER_BYTES.min(budget.size_bytes / 2) {
            self.flush(budget)?;
        }
        Ok(())
    }

    /// Writes the deferred rows that are in memory.
    pub(super) fn flush(&mut self, budget: SpillBudget) -> Result<()> {
        if std::mem::take(&mut self.buffer_bytes) > 0 {
            let rows = std::mem::take(&mut self.buffer);
            let segments = Segment::write(&rows, ROW_EXPANSION, budget.block_bytes(), &self.disk)?;
            self.deferred.push(DeferredRows { segments, now: self.buffer_time });
        }
        Ok(())
    }

    /// A pass costs about as much as the state is large, so passes are rare while rows pour in.
    pub(super) fn is_pass_due(
        &self,
        now: OperatorTime,
        budget: SpillBudget,
        pipeline: &Pipeline,
    ) -> bool {
        let has_waited = |(began_ms, took): (i64, Duration)| {
            now.now_ms - began_ms >= duration_millis(took * PERIOD)
        };
        let is_awaited = pipeline.is_caught_up() || self.last_pass.is_none_or(has_waited);
        now.watermark == Watermark::END
            || self.disk_bytes()
                > ((1 + GROWTH) * self.kept_bytes).max(budget.limit_bytes.saturating_mul(2))
            || (!pipeline.is_bounded() && is_awaited)
    }

    /// Hands all that is on disk to a pass.
    pub(super) fn begin_pass(
        &mut self,
        budget: SpillBudget,
    ) -> Result<(Vec<Segment>, Vec<DeferredRows>)> {
        self.flush(budget)?;
        self.disk.start_new_file();
        Ok((std::mem::take(&mut self.segments), std::mem::take(&mut self.deferred)))
    }

    /// Takes the segments that a pass has written. It began at `began_ms`, in timer time.
    pub(super) fn end_pass(&mut self, segments: Vec<Segment>, began_ms: i64, took: Duration) {
        self.disk.start_new_file();
        self.add(segments);
        (self.has_backlog, self.last_pass) = (false, Some((began_ms, took)));
    }

    /// All its keys, a segment at a time. There must be no deferred rows.
    pub(super) fn into_tables(self) -> impl Iterator<Item = Result<StateTables>> {
        self.segments.into_iter().map(|segment| segment.read_key_groups(KeyGroups::ALL))
    }

    /// Its pages, and the summary that lists them. [Flush](Self::flush) the deferred rows first.
    pub(super) fn save(&self) -> (impl Iterator<Item = &Page>, SavedSpill) {
        let deferred = self.deferred.iter().map(|rows| {
            (rows.segments.iter().map(|segment| segment.page.entry).collect(), rows.now)
        });
        let segments = self.segments.iter().map(|it| (it.page.entry, it.taken().clone()));
        let saved = SavedSpill {
            segments: segments.collect(),
            deferred: deferred.collect(),
            has_backlog: self.has_backlog,
        };
        (self.all_segments().map(|segment| &segment.page), saved)
    }

    pub(super) fn restore(saved: SavedSpill, pages: &StateDelta, disk: Arc<Disk>) -> Result<Self> {
        let open = |(entry, taken)| Segment::open(pages.page(entry)?, taken);
        let mut state = Self::new(disk);
        state.add(saved.segments.into_iter().map(open).collect::<Result<_>>()?);
        for (entries, now) in saved.deferred {
            let segments =
                entries.into_iter().map(|entry| open((entry, TakenFromSegment::default())));
            state.deferred.push(DeferredRows { segments: segments.collect::<Result<_>>()?, now });
        }
        state.has_backlog = saved.has_backlog;
        Ok(state)
    }
}
