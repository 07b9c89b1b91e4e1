//! What a window aggregate keeps between steps, and the two phases of each.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::{Mutex, MutexGuard};

use super::aggregation::Aggregation;
use super::dealer::received;
use super::reduce::{Reduced, Reducer, Sharded};
use super::round::Round;
use super::rows::Rows;
use super::shard::Shard;
use super::spilled::Spilled;
use crate::operator::spill::{Occasion, Run, Schedule, merged};
use crate::state::{Budget, Delta, Disk, Extent, HashRange, Ledger, deal, unpack};
use crate::step::{Pipeline, RowOrder, Stateful};
use crate::time::{Bound, Slice, Timestamp, Watermark, WatermarkCell, WindowId};

/// The table of a delta that has the partials that are in memory.
const PARTIALS: &str = "partials";

/// A thread hands its partials over before the step ends once it has reduced so many rows. Only an
/// operator that multiplies rows, or lets go of many, gives it more.
const MAX_REDUCED_ROWS: usize = 1 << 19;

/// How many open windows it shows.
const SHOWN_WINDOWS: usize = 24;

pub(super) struct Operator {
    pub(super) aggregation: Arc<Aggregation>,
    /// Whether other tasks have reduced its rows already.
    takes_partials: bool,
    order: RowOrder,
    /// That of the input.
    watermark: WatermarkCell,
    /// What the watermark of the results does not pass, while windows wait for a round.
    hold: WatermarkCell,
    hashes: Vec<HashRange>,
    shards: Vec<Mutex<ShardState>>,
    overflow: Mutex<Overflow>,
    disk: Disk,
}

struct ShardState {
    shard: Shard,
    /// This step's groups, in order of arrival.
    inbox: Vec<Reduced>,
}

/// While anything is `spilled`, the shards only gather partials, and rounds fire the windows.
struct Overflow {
    budget: Budget,
    spilled: Option<Spilled>,
    schedule: Schedule,
    /// The watermark of the results when no window last waited.
    reached: Watermark,
    /// That of the partials in memory, and that of the pages.
    ledgers: [Ledger; 2],
}

/// What the second phase of a step does.
#[derive(Clone)]
pub(super) enum Firing {
    /// Each shard fires the windows before this.
    Shards(WindowId),
    Round(Arc<Round>, Instant),
    Nothing,
}

impl ShardState {
    fn empty_inbox(&mut self) -> Result<()> {
        self.inbox.drain(..).try_for_each(|reduced| self.shard.add(reduced))
    }

    fn size_bytes(&self) -> usize {
        self.shard.size_bytes() + self.inbox.iter().map(|it| 2 * it.size_bytes()).sum::<usize>()
    }
}

impl Operator {
    pub(super) fn new(
        aggregation: Arc<Aggregation>,
        takes_partials: bool,
        order: RowOrder,
        watermark: WatermarkCell,
        pipeline: &Pipeline,
    ) -> Self {
        let count = if aggregation.key_types.is_empty() { 1 } else { pipeline.threads() };
        let shard =
            |_| ShardState { shard: Shard::new(Arc::clone(&aggregation)), inbox: Vec::new() };
        let overflow = Overflow {
            budget: pipeline.budget("WindowAggregateExec"),
            spilled: None,
            schedule: Schedule::default(),
            reached: Watermark::START,
            ledgers: Default::default(),
        };
        Self {
            hold: WatermarkCell::new(Watermark::END),
            hashes: HashRange::ALL.split(count).collect(),
            shards: (0..count).map(shard).map(Mutex::new).collect(),
            overflow: Mutex::new(overflow),
            disk: pipeline.disk(),
            aggregation,
            takes_partials,
            order,
            watermark,
        }
    }

    pub(super) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// The watermark of its results.
    pub(super) fn settled(&self) -> WatermarkCell {
        let closed = self.watermark.lagging(self.aggregation.slicing.lateness_ms);
        WatermarkCell::lowest([closed, self.hold.clone()].into_iter())
    }

    /// The first phase.
    pub(super) async fn reduce(
        self: Arc<Self>,
        input: Arc<dyn ExecutionPlan>,
        pipeline: Arc<Pipeline>,
        context: Arc<TaskContext>,
    ) -> Result<Firing> {
        let (mut tasks, partitions) = (Vec::new(), input.output_partitioning().partition_count());
        let may_overtake = partitions == 1 || !self.aggregation.needs_order;
        for partition in 0..partitions {
            let rows = input.execute(partition, Arc::clone(&context))?;
            tasks.push(SpawnedTask::spawn(Arc::clone(&self).reduce_share(rows, may_overtake)));
        }
        for task in tasks {
            self.deliver(task.await.map_err(|e| DataFusionError::ExecutionJoin(Box::new(e)))??);
        }
        self.keep_to_budget()?;
        self.choose_firing(&pipeline)
    }

    /// `may_overtake` tells whether its rows may reach the shards before those of other threads.
    async fn reduce_share(
        self: Arc<Self>,
        mut input: SendableRecordBatchStream,
        may_overtake: bool,
    ) -> Result<Sharded> {
        let (mut reducer, mut reduced_rows) = (None, 0);
        while let Some(rows) = input.try_next().await? {
            if self.takes_partials {
                self.deliver(received(&self.aggregation, rows, &self.hashes)?);
                continue;
            }
            let mut open =
                reducer.map_or_else(|| Reducer::new(Arc::clone(&self.aggregation)), Ok)?;
            reduced_rows += rows.num_rows();
            open.add(rows)?;
            reducer = Some(open);
            if let Some(full) = reducer.take_if(|_| may_overtake && reduced_rows > MAX_REDUCED_ROWS)
            {
                self.deliver(full.finish(&self.hashes)?);
                self.keep_to_budget()?;
                reduced_rows = 0;
            }
        }
        reducer.map_or(Ok(Vec::new()), |reducer| reducer.finish(&self.hashes))
    }

    fn deliver(&self, sharded: Sharded) {
        for (state, partials) in self.shards.iter().zip(sharded) {
            state.lock().inbox.extend(partials);
        }
    }

    fn lock_shards(&self) -> Vec<MutexGuard<'_, ShardState>> {
        self.shards.iter().map(Mutex::lock).collect()
    }

    /// Moves all the partials to disk if they take too much memory.
    fn keep_to_budget(&self) -> Result<()> {
        let Overflow { budget, spilled, schedule, .. } = &mut *self.overflow.lock();
        let mut states = self.lock_shards();
        let size_bytes = states.iter().map(|state| state.size_bytes()).sum();
        let is_first = spilled.is_none();
        if is_first && budget.fits(size_bytes) {
            return Ok(());
        }
        let room = budget.room(self.shards.len());
        if !is_first && size_bytes <= room.size_bytes {
            return Ok(());
        }
        let spilled =
            spilled.get_or_insert_with(|| Spilled::new(&self.aggregation, size_bytes, room));
        self.disk.turn();
        for state in &mut states {
            state.empty_inbox()?;
            schedule.add(spilled.add(
                state.shard.partials(),
                &self.aggregation,
                (&self.disk, room),
            )?);
            state.shard = Shard::new(Arc::clone(&self.aggregation));
        }
        if is_first {
            schedule.settle(spilled.size_bytes(), Duration::ZERO);
        }
        Ok(())
    }

    fn choose_firing(&self, pipeline: &Pipeline) -> Result<Firing> {
        let (overflow, watermark) = (&mut *self.overflow.lock(), self.watermark.get());
        let first_open = self.aggregation.slicing.first_open(watermark);
        let mut firing = Firing::Shards(first_open);
        if let Some(spilled) = &mut overflow.spilled {
            let mut states = self.lock_shards();
            states.iter_mut().try_for_each(|state| state.empty_inbox())?;
            let firsts = states.iter().filter_map(|state| state.shard.next_window());
            let occasion = Occasion::new(pipeline, watermark);
            if firsts.chain(spilled.next_window()).all(|window| window >= first_open) {
                firing = Firing::Nothing;
            } else if overflow.schedule.is_due(occasion) {
                let (began, room) = (Instant::now(), overflow.budget.room(self.shards.len()));
                overflow.schedule.begin_round(occasion);
                // What is in memory stays there, so that the disk empties once there is room.
                let mut all = spilled.clone();
                self.disk.turn();
                for state in &mut states {
                    let due = state.shard.partials().filter(|(_, it, _)| it.first < first_open);
                    all.add(due, &self.aggregation, (&self.disk, room))?;
                    state.shard.skip_to(first_open)?;
                }
                spilled.skip_to(first_open);
                overflow.spilled.take_if(|spilled| spilled.next_window().is_none());
                let (aggregation, shares) = (Arc::clone(&self.aggregation), Mutex::new(all.0));
                firing =
                    Firing::Round(Arc::new(Round { aggregation, first_open, room, shares }), began);
            } else {
                self.hold.set(overflow.reached);
                return Ok(Firing::Nothing);
            }
        }
        overflow.reached = watermark.less(self.aggregation.slicing.lateness_ms);
        self.hold.set(Watermark::END);
        Ok(firing)
    }

    /// The second phase, for one of the threads.
    pub(super) fn fire(
        self: Arc<Self>,
        thread: usize,
        firing: Firing,
        batch_rows: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        match firing {
            Firing::Shards(first_open) => {
                let next = move || self.fire_shard(thread, first_open, batch_rows).transpose();
                Ok(stream::iter(std::iter::from_fn(next)).boxed())
            }
            Firing::Round(round, began) if thread < round.room.threads => {
                let rows = self.join_round(round, batch_rows)?;
                let end = std::iter::from_fn(move || {
                    let Overflow { spilled, schedule, .. } = &mut *self.overflow.lock();
                    schedule
                        .settle(spilled.as_ref().map_or(0, Spilled::size_bytes), began.elapsed());
                    None
                });
                Ok(rows.chain(stream::iter(end)).boxed())
            }
            Firing::Round(..) | Firing::Nothing => Ok(stream::empty().boxed()),
        }
    }

    /// The rows of the next windows before `first_open`, about a batch of them.
    fn fire_shard(
        &self,
        shard: usize,
        first_open: WindowId,
        batch_rows: usize,
    ) -> Result<Option<RecordBatch>> {
        let state = &mut *self.shards[shard].lock();
        state.empty_inbox()?;
        let (mut batches, mut rows) = (Vec::new(), 0);
        while rows < batch_rows.div_ceil(2)
            && let Some(fired) = state.shard.fire(first_open, batch_rows)?
        {
            rows += fired.rows();
            batches.push(self.aggregation.rows_of(&fired)?);
        }
        if batches.is_empty() {
            return Ok(None);
        }
        let rows = concat_batches(&self.aggregation.schema, &batches)?;
        if self.order == RowOrder::Any { Ok(rows) } else { self.aggregation.sort(rows) }.map(Some)
    }

    /// The rows of as many shares as this thread gets.
    fn join_round(
        &self,
        round: Arc<Round>,
        batch_rows: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let shares = std::iter::from_fn(move || round.next_share(batch_rows));
        if self.order == RowOrder::Any {
            return Ok(stream::iter(shares).map_ok(stream::iter).try_flatten().boxed());
        }
        let mut runs = Vec::new();
        for share in shares {
            let mut run = Run::default();
            share?.try_for_each(|rows| run.add(&self.aggregation.sort(rows?)?, &self.disk))?;
            runs.push(run);
        }
        merged(runs, |_| self.aggregation.order_columns())
    }
}

impl Stateful for Operator {
    fn save(&self, extent: Extent) -> Result<Delta> {
        let Overflow { spilled, ledgers: [in_memory, on_disk], .. } = &mut *self.overflow.lock();
        let (states, mut delta) = (self.lock_shards(), Delta::default());
        // A partial is saved once, so this is what tells which of its windows have fired since.
        let next_window = states.iter().filter_map(|state| state.shard.next_window()).min();
        delta.summarize(&(next_window, &spilled))?;
        delta.add_pages(spilled.iter().flat_map(Spilled::pages), on_disk, extent);
        let partials = states.iter().flat_map(|state| state.shard.partials());
        let partials = partials.map(|(entry, slice, held)| (entry, (slice, held)));
        for (entry, (slice, held)) in in_memory.unsaved(partials, extent, &mut delta) {
            delta.add_batch(PARTIALS, Rows::of(entry, slice, &held)?)?;
        }
        Ok(delta)
    }

    fn restore(&self, saved: &Delta) -> Result<()> {
        let (next_window, spilled): (Option<_>, Option<Spilled<u64>>) =
            unpack(&saved.summaries[0])?;
        if let Some(spilled) = spilled.map(|spilled| spilled.restore(saved)).transpose()? {
            let overflow = &mut *self.overflow.lock();
            overflow.schedule.settle(spilled.size_bytes(), Duration::ZERO);
            overflow.spilled = Some(spilled);
            self.hold.set(Watermark::START);
        }
        for columns in saved.batches(PARTIALS) {
            let rows = Rows::new(&self.aggregation, columns.to_vec());
            for (state, own) in self.shards.iter().zip(deal(&rows.key_hashes()?, &self.hashes)) {
                for reduced in rows.reduced(&own, next_window.unwrap_or(WindowId::MIN))? {
                    state.lock().shard.add(reduced)?;
                }
            }
        }
        Ok(())
    }

    fn waiter(&self, unread_ms: Option<i64>) -> Option<String> {
        let slicing = &self.aggregation.slicing;
        let unread = unread_ms.map(|ms| slicing.windows.first_ending_after(slicing.zone.wall(ms)));
        let spilled = self.overflow.lock().spilled.as_ref().and_then(Spilled::next_window);
        let held = self.shards.iter().filter_map(|state| state.lock().shard.next_window());
        let window = held.chain(spilled).min().or(unread)?;
        let bound = |bound| Timestamp(slicing.windows.bound(window, bound));
        Some(format!("the window from {} to {}", bound(Bound::Start), bound(Bound::End)))
    }

    fn open_windows_ms(&self) -> Vec<Range<i64>> {
        let mut open = BTreeSet::new();
        for state in &self.shards {
            let shard = &state.lock().shard;
            let next = shard.next_window().unwrap_or(WindowId::MIN);
            for Slice { first, last } in shard.earliest_slices(SHOWN_WINDOWS) {
                open.extend((first.max(next).0..=last.0).take(SHOWN_WINDOWS).map(WindowId));
            }
        }
        let windows = self.aggregation.slicing.windows;
        let bounds = |id| windows.bound(id, Bound::Start)..windows.bound(id, Bound::End);
        open.into_iter().take(SHOWN_WINDOWS).map(bounds).collect()
    }

    fn size_bytes(&self) -> usize {
        let on_disk = self.overflow.lock().spilled.as_ref().map_or(0, Spilled::size_bytes);
        on_disk + self.shards.iter().map(|state| state.lock().size_bytes()).sum::<usize>()
    }

    fn has_backlog(&self) -> bool {
        self.hold.get() != Watermark::END
    }
}
