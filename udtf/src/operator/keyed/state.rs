//! What a keyed operator keeps between steps, and where: in its shards, or on disk.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::{Result, internal_datafusion_err};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::sync::{Mutex, MutexGuard};

use super::factory::{RESULTS_TABLE, ShardFactory, SpilledShard, input_table};
use super::merge::{OutputMerge, OutputOrder, ResultSender};
use super::operator::{OperatorTime, Shard, ShardOutput, StateAccess};
use super::shard_count::ShardCount;
use super::shards::{Portion, Shards};
use super::spill_pass::{PassOutput, SpillPass};
use super::spilled::{SavedSpill, SpilledState};
use crate::state::{
    CheckpointKind, Disk, LEADING_COLUMNS, MemoryBudget, SavedEntries, SpillBudget, StateDelta,
    StateTables, StatefulOperator, WatermarkHold, unnamed, unpack,
};
use crate::step::Pipeline;
use crate::stream::RowOrder;
use crate::time::{Watermark, WatermarkCell};

/// How many open windows the monitor shows.
const SHOWN_WINDOWS: usize = 24;

/// The first summary of the operator's delta. Those after it are of its shards.
#[derive(Serialize, Deserialize)]
struct OperatorSummary {
    rows_seen: Vec<i64>,
    output_watermark: Watermark,
    spilled: Option<SavedSpill>,
}

pub(crate) struct KeyedState {
    pub(crate) factory: Arc<ShardFactory>,
    shards: Shards,
    shard_count: ShardCount,
    spilled: Option<SpilledState>,
    /// Whether keys have left their shards since the last checkpoint, which changes their entries.
    has_moved: bool,
    /// Whether the keys were let go, because the input has ended.
    is_cleared: bool,
    saved_pages: SavedEntries,
    /// The number of rows that each input has had.
    pub(crate) rows_seen: Vec<i64>,
    merge: OutputMerge,
    /// The time that the shards have moved on to.
    now: OperatorTime,
    /// The watermark of the results.
    pub(super) watermark: WatermarkCell,
    threads: usize,
    budget: MemoryBudget,
    disk: Arc<Disk>,
}

impl KeyedState {
    pub(super) fn new(
        factory: Arc<ShardFactory>,
        order: RowOrder,
        pipeline: &Pipeline,
    ) -> Result<Self> {
        let (operator, has_keys) = (&factory.operator, !factory.key_types.is_empty());
        let threads = if has_keys { pipeline.threads() } else { 1 };
        let order = match order {
            RowOrder::Any => OutputOrder::Any,
            RowOrder::Defined => {
                operator.sort_columns().map_or(OutputOrder::ByRank, OutputOrder::ByColumns)
            }
        };
        // Only an operator that looks its keys up gains from shards that fit in the cache.
        let may_have_more = has_keys && operator.state_access() == StateAccess::EachRow;
        Ok(Self {
            shards: Shards::new(&factory, threads)?,
            shard_count: ShardCount::new(threads, may_have_more),
            spilled: None,
            has_moved: false,
            is_cleared: false,
            saved_pages: SavedEntries::default(),
            rows_seen: vec![0; factory.selectors.len()],
            merge: OutputMerge::new(order),
            now: OperatorTime::START,
            watermark: WatermarkCell::new(Watermark::START),
            threads,
            budget: pipeline.budget(operator.name()),
            disk: Arc::new(pipeline.disk()),
            factory,
        })
    }

    pub(super) fn shard_count(&self) -> usize {
        self.shards.count()
    }

    /// Takes the next rows, moves on to `now`, and sends the results that are then due. `is_last`
    /// tells whether the step has no more rows.
    pub(super) async fn advance(
        &mut self,
        mut portion: Portion,
        (now, is_last): (OperatorTime, bool),
        pipeline: &Pipeline,
        sender: &ResultSender,
    ) -> Result<()> {
        let is_one_sequence = self.factory.operator.numbers_inputs_together();
        for (input, batches) in portion.iter_mut().enumerate() {
            let rows_seen = &mut self.rows_seen[if is_one_sequence { 0 } else { input }];
            for batch in batches {
                batch.first_number = *rows_seen;
                *rows_seen += batch.hashes.len() as i64;
            }
        }
        if self.read_keys(&portion, (now, is_last), pipeline.is_bounded())? {
            return self.advance_in_memory(portion, now, sender).await;
        }
        if self.factory.operator.state_access() == StateAccess::EachRow {
            self.defer(self.input_tables(&portion)?, now)?;
        } else {
            let only_rows = OperatorTime { watermark: Watermark::START, ..now };
            self.advance_in_memory(portion, only_rows, sender).await?;
        }
        let budget = self.spill_budget();
        if is_last && self.spilled.as_ref().is_some_and(|it| it.is_pass_due(now, budget, pipeline))
        {
            self.run_pass(now, sender).await?;
        }
        Ok(())
    }

    pub(super) fn shards_bytes(&self) -> usize {
        self.shards.size_bytes()
    }

    /// Rescales the shards if that pays off, after a step that added this many `rows` to `shards_bytes`.
    pub(super) fn end_step(&mut self, rows: usize, shards_bytes: usize) -> Result<()> {
        let count = self.shard_count.for_step(rows, shards_bytes);
        if count != self.shards.count() && self.now.watermark != Watermark::END {
            self.shards.rescale(count)?;
            self.has_moved = true;
        }
        Ok(())
    }

    /// Reads the keys that `portion` needs from disk. False if it must wait for a pass instead.
    fn read_keys(
        &mut self,
        portion: &Portion,
        (now, is_last): (OperatorTime, bool),
        is_bounded: bool,
    ) -> Result<bool> {
        let Some(spilled) = &mut self.spilled else { return Ok(true) };
        let access = self.factory.operator.state_access();
        let reads_each_key = access == StateAccess::EachRow;
        // Mid-step, rows may pass deadlines of keys on disk before any watermark reveals that.
        spilled.has_backlog |= reads_each_key && !is_last;
        if spilled.has_backlog {
            return Ok(false);
        }
        let batches = portion.iter().flatten().filter(|_| reads_each_key);
        let mut hashes = Vec::from_iter(batches.flat_map(|batch| &batch.hashes).copied());
        hashes.sort_unstable();
        hashes.dedup();
        let budget = self.budget.for_spilling(self.threads, spilled.index_bytes());
        let found = spilled.take_keys((&hashes, now), access, budget, is_bounded)?;
        spilled.has_backlog = found.is_none();
        found.iter().flatten().try_for_each(|tables| self.shards.restore(tables, &[]))?;
        self.spilled.take_if(|spilled| spilled.is_empty());
        Ok(found.is_some())
    }

    async fn advance_in_memory(
        &mut self,
        mut portion: Portion,
        now: OperatorTime,
        sender: &ResultSender,
    ) -> Result<()> {
        let settled = loop {
            let no_rows = portion.iter().map(|_| Vec::new()).collect();
            let outputs =
                self.shards.advance(std::mem::replace(&mut portion, no_rows), now).await?;
            let settled = self.settled(outputs.iter().map(|output| output.settled));
            let resumes_at_ms = outputs.iter().filter_map(|output| output.resumes_at_ms).min();
            let rows = outputs.into_iter().flat_map(|output| output.rows).collect();
            sender.send(self.merge.release(ShardOutput { rows, settled, resumes_at_ms })?).await?;
            if resumes_at_ms.is_none() {
                break settled;
            }
        };
        self.publish(now, settled);
        if now.watermark == Watermark::END { Ok(()) } else { self.keep_to_budget() }
    }

    /// How far the results are complete, if those of the shards are `settled`.
    fn settled(&self, settled: impl Iterator<Item = Watermark>) -> Watermark {
        let on_disk =
            self.spilled.as_ref().filter(|_| self.factory.operator.holds_watermark_back());
        let held_ms = on_disk.and_then(SpilledState::earliest_held_ms);
        settled.chain(held_ms.map(|ms| Watermark(ms - 1))).fold(Watermark::END, Watermark::min)
    }

    fn publish(&mut self, now: OperatorTime, settled: Watermark) {
        self.now = now;
        let keeps_watermark = self.factory.operator.keeps_watermark();
        self.watermark.set(self.watermark.get().max(if keeps_watermark {
            now.watermark
        } else {
            settled
        }));
    }

    fn memory_bytes(&self) -> usize {
        self.shards.size_bytes() + self.merge.waiting.size_bytes()
    }

    fn spill_budget(&mut self) -> SpillBudget {
        let index_bytes = self.spilled.as_ref().map_or(0, SpilledState::index_bytes);
        self.budget.for_spilling(self.threads, index_bytes)
    }

    /// State with no key is one key group. It cannot spill if every row would read it back.
    fn can_spill(&self) -> bool {
        !self.factory.key_types.is_empty()
            || self.factory.operator.state_access() != StateAccess::EachRow
    }

    fn keep_to_budget(&mut self) -> Result<()> {
        let size_bytes = self.memory_bytes();
        let fits = match self.spilled {
            _ if !self.can_spill() => return self.budget.require(size_bytes),
            None => self.budget.fits(size_bytes),
            Some(_) => self.shards.size_bytes() <= self.spill_budget().size_bytes,
        };
        if fits { Ok(()) } else { self.spill_shards().map(drop) }
    }

    /// Moves the keys that are in memory to disk, and gives the summaries of their shards.
    fn spill_shards(&mut self) -> Result<Vec<ByteBuf>> {
        let budget = self.spill_budget();
        let SpilledShard { segments, summaries } =
            self.shards.spill(self.now, &self.disk, budget)?;
        self.spilled.get_or_insert_with(|| SpilledState::new(Arc::clone(&self.disk))).add(segments);
        self.has_moved = true;
        Ok(summaries)
    }

    fn input_tables(&self, portion: &Portion) -> Result<StateTables> {
        let mut tables = StateTables::default();
        for (input, batches) in portion.iter().enumerate() {
            let table = input_table(input);
            for batch in batches {
                let ((numbers, hashes), columns) =
                    (batch.numbers_and_hashes(), batch.columns.iter().cloned());
                tables.add(&table, self.factory.schema.rows(&table, numbers, hashes, columns)?);
            }
        }
        Ok(tables)
    }

    /// Defers rows until the next pass. They are in [input tables](input_table).
    pub(crate) fn defer(&mut self, rows: StateTables, now: OperatorTime) -> Result<()> {
        let budget = self.spill_budget();
        let spilled = self.spilled.get_or_insert_with(|| SpilledState::new(Arc::clone(&self.disk)));
        spilled.defer(rows, now, budget)
    }

    async fn run_pass(&mut self, now: OperatorTime, sender: &ResultSender) -> Result<()> {
        let (began, summaries, budget) =
            (Instant::now(), self.spill_shards()?, self.spill_budget());
        let Some(spilled) = &mut self.spilled else { return Ok(()) };
        let (segments, deferred) = spilled.begin_pass(budget)?;
        let pass = SpillPass {
            factory: Arc::clone(&self.factory),
            disk: Arc::clone(&self.disk),
            budget,
            order: self.merge.order.clone(),
            now,
            state: SpilledShard { segments, summaries },
            deferred,
            sender: sender.clone(),
        };
        let PassOutput { state, runs, settled } = pass.run().await?;
        spilled.end_pass(state.segments, now.now_ms, began.elapsed());
        self.shards.restore(&StateTables::default(), &state.summaries)?;
        let mut merged = self.merge.merge_runs(runs, &self.disk)?;
        while let Some(rows) = merged.try_next().await? {
            sender.send(self.merge.release(ShardOutput::new(vec![rows], settled))?).await?;
        }
        self.publish(now, settled);
        self.return_to_memory()
    }

    /// Reads the state back if twice its size fits in memory. The margin keeps it from thrashing.
    fn return_to_memory(&mut self) -> Result<()> {
        let must_return = !self.can_spill();
        let fits = |spilled: &mut SpilledState| {
            must_return || spilled.is_empty() || self.budget.fits(2 * spilled.memory_bytes())
        };
        match self.spilled.take_if(fits) {
            Some(spilled) => {
                spilled.into_tables().try_for_each(|it| self.shards.restore(&it?, &[]))
            }
            None => {
                self.spill_budget();
                Ok(())
            }
        }
    }

    fn save(&mut self, checkpoint_kind: CheckpointKind) -> Result<StateDelta> {
        // No row follows the end of the input, so no key is read again. State with no key stays,
        // since it tells that its one result has been given.
        let has_ended = self.now.watermark == Watermark::END && !self.factory.key_types.is_empty();
        if has_ended && !std::mem::replace(&mut self.is_cleared, true) {
            (self.shards, self.has_moved) =
                (Shards::new(&self.factory, self.shards.count())?, true);
        }
        let mut delta = StateDelta::default();
        if self.spilled.is_some() {
            let budget = self.spill_budget();
            self.spilled.iter_mut().try_for_each(|spilled| spilled.flush(budget))?;
        }
        let (pages, spilled) = self.spilled.as_ref().map(SpilledState::save).unzip();
        delta.add_pages(pages.into_iter().flatten(), &mut self.saved_pages, checkpoint_kind);
        let (rows_seen, output_watermark) = (self.rows_seen.clone(), self.watermark.get());
        delta.summarize(&OperatorSummary { rows_seen, output_watermark, spilled })?;
        delta.replaces_tables = std::mem::take(&mut self.has_moved);
        let checkpoint_kind =
            if delta.replaces_tables { CheckpointKind::Full } else { checkpoint_kind };
        for (entry, rows) in self.merge.waiting.unsaved(checkpoint_kind, &mut delta) {
            let (count, columns) = (rows.num_rows(), rows.columns().to_vec());
            let rows = self.factory.schema.rows(
                RESULTS_TABLE,
                vec![entry; count],
                vec![0; count],
                columns,
            );
            delta.tables.add(RESULTS_TABLE, rows?);
        }
        self.shards.save(checkpoint_kind, &mut delta)?;
        Ok(delta)
    }

    fn restore(&mut self, mut saved: StateDelta) -> Result<()> {
        let summary: OperatorSummary = unpack(saved.summaries.first().map_or(&[], |it| &it[..]))?;
        self.rows_seen = summary.rows_seen;
        self.watermark.set(summary.output_watermark);
        let restore = |spilled| SpilledState::restore(spilled, &saved, Arc::clone(&self.disk));
        self.spilled = summary.spilled.map(restore).transpose()?;
        self.add_tables(std::mem::take(&mut saved.tables), &saved.summaries[1..])
    }

    /// Adds saved keys and waiting results, and spills if they do not fit in memory.
    pub(crate) fn add_tables(
        &mut self,
        mut tables: StateTables,
        summaries: &[ByteBuf],
    ) -> Result<()> {
        for rows in tables.remove(RESULTS_TABLE) {
            let columns = self.factory.schema.columns(RESULTS_TABLE, &rows)?;
            self.merge.waiting.restore(unnamed(columns[LEADING_COLUMNS..].to_vec())?)?;
        }
        self.shards.restore(&tables, summaries)?;
        drop(tables);
        self.keep_to_budget()
    }
}

/// The state of a keyed operator, as its job sees it.
pub(crate) struct SharedKeyedState {
    /// A step holds the lock for as long as it runs.
    pub(super) state: Mutex<KeyedState>,
    /// A copy from the last step, since the monitor may ask during the next.
    open_windows_ms: parking_lot::Mutex<Vec<Range<i64>>>,
}

impl SharedKeyedState {
    pub(super) fn new(state: KeyedState) -> Self {
        Self { state: Mutex::new(state), open_windows_ms: parking_lot::Mutex::default() }
    }

    pub(crate) fn between_steps(&self) -> Result<MutexGuard<'_, KeyedState>> {
        self.state.try_lock().map_err(|_| internal_datafusion_err!("a step is under way"))
    }

    pub(super) fn note_open_windows(&self, state: &KeyedState) {
        let mut open =
            Vec::from_iter(state.shards.iter().flat_map(|it| it.open_windows_ms(SHOWN_WINDOWS)));
        open.sort_unstable_by_key(|window| window.end);
        open.dedup();
        open.truncate(SHOWN_WINDOWS);
        *self.open_windows_ms.lock() = open;
    }
}

impl StatefulOperator for SharedKeyedState {
    fn save(&self, checkpoint_kind: CheckpointKind) -> Result<StateDelta> {
        self.between_steps()?.save(checkpoint_kind)
    }

    fn restore(&self, saved: StateDelta) -> Result<()> {
        let mut state = self.between_steps()?;
        state.restore(saved)?;
        self.note_open_windows(&state);
        Ok(())
    }

    fn describe_wait(&self, unread_ms: Option<i64>) -> Option<String> {
        let state = self.between_steps().ok()?;
        let (operator, due_ms) =
            (&state.factory.operator, state.shards.iter().filter_map(Shard::next_due_ms).min());
        due_ms
            .map(|ms| operator.describe_wait(ms))
            .or_else(|| Some(operator.describe_unread(unread_ms?)))
    }

    fn open_windows_ms(&self) -> Vec<Range<i64>> {
        self.open_windows_ms.lock().clone()
    }

    fn hold_watermark(&self, kind: WatermarkHold) -> Watermark {
        let Ok(state) = self.between_steps() else { return Watermark::START };
        if state.factory.operator.holds() != Some(kind) {
            return Watermark::END;
        }
        // Nothing tells the times of deferred rows, or of the results that wait in the merge.
        let spilled = state.spilled.as_ref();
        if spilled.is_some_and(|it| it.has_backlog) || state.merge.waiting.first_due_ms().is_some()
        {
            return Watermark::START;
        }
        let in_memory = state.shards.iter().filter_map(Shard::earliest_held_ms);
        let earliest_ms = in_memory.chain(spilled.and_then(SpilledState::earliest_held_ms)).min();
        earliest_ms.map_or(Watermark::END, |time_ms| Watermark(time_ms - 1))
    }

    fn size_bytes(&self) -> usize {
        let on_disk =
            |state: &KeyedState| state.spilled.as_ref().map_or(0, SpilledState::memory_bytes);
        self.between_steps().map_or(0, |state| state.memory_bytes() + on_disk(&state))
    }

    fn has_backlog(&self) -> bool {
        self.between_steps()
            .is_ok_and(|state| state.spilled.as_ref().is_some_and(|it| it.has_backlog))
    }
}
