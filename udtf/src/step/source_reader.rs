//! Merging a table's splits into chunks, lowest watermark first.
//!
//! Rows count as arriving in this order: the next one comes from the split whose watermark is
//! lowest, and on a tie from the first split. Lateness needs only each split's own
//! watermark, so whole batches are usually taken at once. Following the order roughly is still
//! what keeps few windows open: a split that is ahead is simply not read.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use futures::FutureExt;
use futures::future::{Either, select};
use tokio::time::{Instant, timeout_at};

use super::step_clock::{StepClock, StepTime};
use crate::metrics::Monitor;
use crate::source::{
    ArrivalNeed, CursorEvent, EventTimeChecks, PIECE_BUFFER_BYTES, ScanColumns, ScanContext, Split,
    SplitCursor, SplitEnumerator, SplitPosition, SplitRows, SplitSet, assemble,
};
use crate::state::{CheckpointKind, StateDelta, unpack};
use crate::time::{TimeOptions, Watermark};

/// The most bytes in a chunk, which matters only for wide rows.
const CHUNK_BYTES: usize = 64 << 20;

/// How long rows of a live source wait for more to join their step.
const CHUNK_WAIT: Duration = Duration::from_millis(10);

/// How often a job looks at the clock while no row comes, if it follows it or has an idle timeout.
const TICK_MS: i64 = 50;

/// The most pieces that are decoded at once, whatever the number of cores.
const MAX_PIECES: usize = 16;

/// The most files that [`ReadOrder::Batches`] reads at once. Any others wait, and hold the
/// watermark back meanwhile.
const MAX_ACTIVE_PARTITIONS: usize = 64;

/// How many rows [`ReadOrder::Batches`] takes from beyond the watermark while the split that holds
/// it back has none. After them the others are paused.
const MAX_EARLY_ROWS: usize = 1 << 20;

/// Which rows are taken next. Each is stricter than the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReadOrder {
    /// Whatever is there: for an unbounded table that no operator takes event time from.
    Ready,
    /// A batch of the split whose watermark is lowest.
    Batches,
    /// Exactly the rows that arrive next.
    Rows,
}

/// A planned scan of a table. Until the job starts, the queries that share it can add their needs.
pub(crate) struct SourcePlan {
    pub(crate) name: String,
    pub(crate) partitions: Vec<Arc<dyn Split>>,
    pub(crate) enumerator: Option<Arc<dyn SplitEnumerator>>,
    pub(crate) is_bounded: bool,
    pub(crate) columns: ScanColumns,
    pub(crate) checks: EventTimeChecks,
    /// How many of `columns` the queries read.
    pub(crate) visible: usize,
    pub(crate) lateness: ArrivalNeed,
    pub(crate) read_order: ReadOrder,
    /// Whether other tables wait for its watermark.
    pub(crate) is_aligned: bool,
    /// Whether its rows were counted already, as rows of the tables that they are made from.
    pub(crate) is_derived: bool,
    pub(crate) idle_timeout_ms: Option<i64>,
    pub(crate) settings: Arc<ReaderSettings>,
}

/// One step's rows.
pub(crate) struct Chunk {
    pub(crate) batches: Vec<RecordBatch>,
    /// The table's watermark after these rows.
    pub(crate) watermark: Watermark,
    pub(crate) time: StepTime,
    /// Whether the table had no more rows ready.
    pub(crate) is_last_ready: bool,
}

pub(crate) struct SourceReader {
    context: Arc<ScanContext>,
    settings: Arc<ReaderSettings>,
    read_order: ReadOrder,
    /// The splits that were listed when the job was planned, until it starts.
    listed: Option<Vec<Arc<dyn Split>>>,
    pub(crate) splits: SplitSet,
    /// The unfinished splits whose readers have been waited for.
    active: BTreeSet<usize>,
    /// Whether the input is stored: its chunks then depend on its rows alone, not on the clock.
    pub(crate) is_stored: bool,
    /// Whether steps run while no row comes.
    pub(crate) follows_clock: bool,
    idle_timeout_ms: Option<i64>,
    /// The rows that were taken out of turn, by the watermark at which their turn comes.
    early: BTreeMap<Watermark, usize>,
    early_rows: usize,
    /// The split that was last taken from.
    last: usize,
    /// The table's watermark after the last chunk.
    pub(crate) watermark: Watermark,
    pub(crate) clock: StepClock,
    pub(crate) is_aligned: bool,
    is_derived: bool,
    /// Whether the whole table was idle at its last chunk. Only an aligned table can be.
    pub(crate) is_idle: bool,
    /// By the monotonic clock, when it last had a row.
    silent_since_ms: i64,
}

impl SourceReader {
    pub(crate) fn new(plan: SourcePlan) -> Self {
        let SourcePlan { partitions, enumerator, read_order, settings, .. } = plan;
        let is_stored =
            plan.is_bounded && enumerator.is_none() && partitions.iter().all(|p| p.is_replayable());
        let is_timed = read_order != ReadOrder::Ready || plan.columns.watermark.is_some();
        let monitor = settings.monitor.clone();
        let context = Arc::new(ScanContext::new(
            plan.name,
            (plan.columns, plan.checks),
            plan.visible,
            plan.lateness,
            monitor,
        ));
        Self {
            splits: SplitSet::new(Arc::clone(&context), enumerator),
            context,
            read_order,
            listed: Some(partitions),
            active: BTreeSet::new(),
            is_stored,
            follows_clock: false,
            idle_timeout_ms: plan.idle_timeout_ms.filter(|_| is_timed && !is_stored),
            early: BTreeMap::new(),
            early_rows: 0,
            last: 0,
            watermark: Watermark::START,
            clock: StepClock::new(Arc::clone(&settings.time.clock)),
            is_aligned: plan.is_aligned,
            is_derived: plan.is_derived,
            is_idle: false,
            silent_since_ms: settings.time.clock.monotonic_ms(),
            settings,
        }
    }

    /// Finds the splits, unless it has. It reads no row.
    pub(crate) async fn start(&mut self, saved: Option<&StateDelta>) -> Result<()> {
        let Some(listed) = &self.listed else { return Ok(()) };
        if let Some([summary, clock]) = saved.map(|saved| saved.summaries.as_slice()) {
            let (watermark_ms, processing_ms) = unpack(summary)?;
            self.watermark = Watermark(watermark_ms);
            self.clock.restore(processing_ms, clock)?;
        }
        let saved = saved.map(|saved| (self.watermark, saved));
        self.splits.start(listed, saved, self.clock.monotonic_ms()).await?;
        self.listed = None;
        Ok(())
    }

    pub(crate) fn save(
        &mut self,
        checkpoint_kind: CheckpointKind,
    ) -> Result<(StateDelta, Vec<SplitPosition>)> {
        let mut delta = StateDelta::default();
        delta.summarize(&(self.watermark.0, self.clock.time.processing_ms))?;
        self.clock.save(&mut delta)?;
        let positions = self.splits.save(checkpoint_kind, &mut delta)?;
        Ok((delta, positions))
    }

    /// Whether no operator takes event time from it, so that its rows are taken as they come.
    pub(crate) fn reads_as_ready(&self) -> bool {
        self.read_order == ReadOrder::Ready
    }

    /// Whether every split that holds its watermark back has given all the rows that exist.
    pub(crate) fn is_caught_up(&self) -> bool {
        let mut cursors = self.splits.queue.iter().map(|(_, at)| &self.splits.cursors[*at]);
        !self.is_stored && cursors.all(|cursor| !cursor.has_rows() && cursor.split.is_caught_up())
    }

    /// Whether it has given its last chunk.
    pub(crate) fn has_ended(&self) -> bool {
        self.watermark == Watermark::END
    }

    /// The split that event time waits for, if it is a live one.
    pub(crate) fn laggard(&self) -> Option<&SplitCursor> {
        let lowest = self.splits.queue.first().filter(|_| self.read_order != ReadOrder::Ready)?;
        Some(&self.splits.cursors[lowest.1]).filter(|cursor| !cursor.split.is_bounded())
    }

    /// Waits until there is reason for a step. It takes no row, and so may be cancelled.
    pub(crate) async fn ready(&mut self) -> Result<()> {
        self.start(None).await?;
        loop {
            let tick_ms = self.follows_clock.then_some(self.clock.last_step_ms() + TICK_MS);
            let has_active = !self.splits.queue.is_empty() || (self.is_aligned && !self.is_idle);
            let may_idle = self.idle_timeout_ms.is_some() && has_active;
            let idle_check_ms = may_idle.then(|| self.clock.monotonic_ms() + TICK_MS);
            let alarm = match tick_ms.or(idle_check_ms) {
                Some(alarm_ms) => self.settings.time.clock.sleep_until(alarm_ms),
                None => std::future::pending().boxed(),
            };
            match select(poll_fn(|cx| self.poll_ready(cx)), alarm).await {
                Either::Left((ready, _)) => return ready,
                Either::Right(_) if tick_ms.is_some() => return Ok(()),
                Either::Right(_) => {}
            }
        }
    }

    /// Whether an aligned table has had no split to wait for, and no row, for the timeout.
    fn has_gone_quiet(&self, now_ms: i64) -> bool {
        let has_waited = |timeout_ms| now_ms - self.silent_since_ms >= timeout_ms;
        let has_looked = || self.splits.enumerator.as_ref().is_none_or(|it| it.is_caught_up());
        self.is_aligned
            && self.splits.queue.is_empty()
            && self.idle_timeout_ms.is_some_and(has_waited)
            && (self.is_idle || has_looked())
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let (now_ms, held) = (self.clock.monotonic_ms(), self.splits.queue.len());
        self.splits.poll_arrivals(now_ms, cx)?;
        if self.splits.is_finished() || self.splits.must_peek {
            return Poll::Ready(Ok(()));
        }
        while let Some((timeout_ms, &(_, lowest))) =
            self.idle_timeout_ms.zip(self.splits.queue.first())
            // Check this before the poll. Afterwards it could count rows that the poll has not
            // seen.
            && self.splits.cursors[lowest].split.is_caught_up()
            && self.splits.cursors[lowest].split.awaited_writer().is_none()
            && self.poll_split(lowest, cx)?.is_pending()
            && now_ms - self.splits.cursors[lowest].silent_since_ms >= timeout_ms
        {
            self.splits.rest(lowest);
        }
        // A split that has joined the queue may need the alarm that an empty queue did not.
        if self.splits.watermark() > self.watermark
            || self.splits.queue.len() > held
            || self.has_gone_quiet(now_ms) != self.is_idle
        {
            return Poll::Ready(Ok(()));
        }
        self.poll_load(cx).map_ok(drop)
    }

    /// Call it after [`Self::ready`].
    pub(crate) async fn next_chunk(&mut self) -> Result<Chunk> {
        if self.splits.must_peek {
            self.splits.peek_all(2 * self.settings.threads.min(MAX_PIECES)).await?;
        }
        self.context.monitor.begin_step();
        let (mut runs, mut touched) = (Vec::new(), Vec::new());
        let (mut rows, mut rejected, mut bytes) = (0, 0, 0);
        let deadline = (!self.is_stored).then(|| Instant::now() + CHUNK_WAIT);
        while !self.splits.queue.is_empty()
            && rows + rejected < self.settings.step_rows
            && bytes < CHUNK_BYTES
        {
            let load = poll_fn(|cx| self.poll_load(cx));
            let loaded = match deadline {
                None => Some(load.await),
                Some(_) if runs.is_empty() => load.now_or_never(),
                Some(deadline) => timeout_at(deadline, load).await.ok(),
            };
            let Some((index, loaded)) = loaded.transpose()? else { break };
            self.last = index;
            touched.push(index);
            match loaded {
                CursorEvent::Rejections => {
                    let (count, size_bytes) =
                        self.splits.cursors[index].take_rejections(&self.context);
                    (rejected, bytes) = (rejected + count, bytes + size_bytes);
                }
                CursorEvent::Watermark => self.splits.take_watermark(index),
                CursorEvent::End => {}
                CursorEvent::NullTime(row) => {
                    return Err(self.splits.cursors[index]
                        .null_time_error(row, &self.context)
                        .await);
                }
                CursorEvent::Rows => {
                    let limit = self.settings.batch_rows.min(self.settings.step_rows - rows);
                    if let Some(run) = self.take(index, limit) {
                        rows += run.rows.len();
                        bytes += run.bytes;
                        runs.push(run);
                    }
                }
            }
            if self.splits.cursors[index].is_exhausted() {
                self.active.remove(&index);
                self.splits.finish(index);
            }
        }
        if !self.is_derived {
            self.context.monitor.update(|progress| progress.rows_read += rows as u64);
        }
        touched.sort_unstable();
        touched.dedup();
        touched.into_iter().for_each(|index| self.splits.publish(index));
        self.splits.drop_retired(&mut self.active);
        self.watermark =
            if self.splits.is_finished() { Watermark::END } else { self.splits.watermark() };
        while let Some(entry) = self.early.first_entry().filter(|e| *e.key() <= self.watermark) {
            self.early_rows -= entry.remove();
        }
        let time = self.clock.advance();
        if rows > 0 {
            self.silent_since_ms = self.clock.last_step_ms();
        }
        self.is_idle = self.has_gone_quiet(self.clock.last_step_ms());
        let batches = assemble(&runs, self.settings.batch_rows)?;
        let is_last_ready = rows + rejected < self.settings.step_rows && bytes < CHUNK_BYTES;
        Ok(Chunk { batches, watermark: self.watermark, time, is_last_ready })
    }

    /// Whether its splits are read one after another, whatever their watermarks. The files of a
    /// changelog are, because a later file changes the rows of an earlier one.
    fn is_sequential(&self) -> bool {
        self.splits.is_replayable && self.context.is_changelog()
    }

    fn take(&mut self, index: usize, limit: usize) -> Option<SplitRows> {
        let is_sequential = self.is_sequential();
        let SplitSet { queue, cursors, is_replayable, .. } = &mut self.splits;
        let cursor = &mut cursors[index];
        let place = (cursor.watermark, index);
        queue.remove(&place);
        // The highest watermark at which the split's rows come before those of the queue.
        let until = match queue.first() {
            Some((watermark, rival)) if self.read_order == ReadOrder::Rows && !is_sequential => {
                Watermark(watermark.0.saturating_sub(i64::from(*rival < index)))
            }
            _ => Watermark::END,
        };
        let run = cursor.take(limit, until);
        if !*is_replayable {
            if self.read_order == ReadOrder::Batches
                && queue.first().is_some_and(|lowest| *lowest < place)
            {
                let rows = run.as_ref().map_or(0, |run| run.rows.len());
                *self.early.entry(cursor.watermark).or_default() += rows;
                self.early_rows += rows;
            }
            if !cursor.has_rows() {
                cursor.silent_since_ms = self.clock.monotonic_ms();
            }
        }
        queue.insert((cursor.watermark, index));
        run
    }

    /// Waits for the split that is to be taken from next.
    fn poll_load(&mut self, cx: &mut Context<'_>) -> Poll<Result<(usize, CursorEvent)>> {
        let SplitSet { queue, cursors, is_replayable, .. } = &self.splits;
        let mut waiting = queue.iter().map(|(_, index)| *index);
        if self.is_sequential() {
            return waiting.min().map_or(Poll::Pending, |first| self.poll_split(first, cx));
        }
        if self.read_order == ReadOrder::Ready && !is_replayable {
            let mut turns: Vec<_> = waiting.collect();
            turns.sort_by_key(|index| (*index <= self.last, *index));
            return self.poll_any(turns, cx);
        }
        let is_full = *is_replayable
            && self.read_order != ReadOrder::Rows
            && self.active.len() >= MAX_ACTIVE_PARTITIONS;
        let may_open =
            |index: &usize| !is_full || self.active.contains(index) || cursors[*index].has_rows();
        let Some(next) = waiting.find(may_open) else { return Poll::Pending };
        let loaded = self.poll_split(next, cx);
        if loaded.is_pending()
            && self.read_order == ReadOrder::Batches
            && self.early_rows < MAX_EARLY_ROWS
            && self.splits.cursors[next].split.is_caught_up()
        {
            return self.poll_any(self.splits.queue.iter().map(|(_, at)| *at).collect(), cx);
        }
        loaded
    }

    fn poll_any(
        &mut self,
        turns: Vec<usize>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(usize, CursorEvent)>> {
        let mut polls = turns.into_iter().map(|index| self.poll_split(index, cx));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    }

    fn poll_split(
        &mut self,
        index: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(usize, CursorEvent)>> {
        if self.splits.cursors[index].wants_rows() {
            self.read_ahead(index);
        }
        self.splits.cursors[index].poll_load(&self.context, cx).map_ok(|loaded| (index, loaded))
    }

    /// Gives the split `index` its share of the decoding tasks, and opens the splits that are due
    /// next. Live splits are all opened at once, since a split that is not read cannot catch up.
    fn read_ahead(&mut self, index: usize) {
        let is_new = self.active.insert(index);
        let SplitSet { queue, cursors, is_replayable, .. } = &mut self.splits;
        let pieces = self.settings.threads.min(MAX_PIECES) + 1;
        let buffer_bytes = PIECE_BUFFER_BYTES / self.active.len().div_ceil(pieces);
        let share = pieces.div_ceil(self.active.len()).max(if *is_replayable { 1 } else { 2 });
        let reader = cursors[index].open(&self.context);
        // A few small pieces would be used up, and leave cores idle, while a step waits for one
        // shard.
        let factor = if *is_replayable && reader.has_small_pieces() { 4 } else { 1 };
        reader.allow(factor * share, buffer_bytes);
        for (_, due) in
            queue.iter().take(if is_new && !*is_replayable { usize::MAX } else { pieces })
        {
            if cursors[*due].wants_rows() {
                cursors[*due].open(&self.context);
            }
        }
    }
}

/// What a [`SourceReader`] takes from the settings of its job.
#[derive(Debug)]
pub(crate) struct ReaderSettings {
    pub(crate) threads: usize,
    pub(crate) batch_rows: usize,
    pub(crate) step_rows: usize,
    pub(crate) time: TimeOptions,
    pub(crate) monitor: Monitor,
}
