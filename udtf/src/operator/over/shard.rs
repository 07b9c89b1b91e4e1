//! OVER for some of the keys: which rows are late, when each leaves, and when a key is forgotten.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{DataType, UInt32Type, UInt64Type};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::ahead::{LookAhead, PendingRow};
use super::by_key::ByKey;
use super::due_rows::{DueRows, with_peers_together};
use super::frame::{Frame, FrameTracker, KeyHistory};
use super::spec::Over;
use crate::aggregate::RetractableAccumulator;
use crate::metrics::LateRow;
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, ROWS_TABLE, Shard, ShardInput, ShardOutput,
    ShardRows, StateReader, StateWriter, declare_keys, strs,
};
use crate::state::{
    Deadline, MAX_CHUNK_BYTES, RANK_COLUMNS, RowAddress, Slots, Sorter, StateSchema, WatermarkHold,
    key_hashes, own_bytes, pack_all, rank_columns, unnamed, unpack_at,
};
use crate::stream::ArrivalColumn;
use crate::time::Watermark;

/// The state table of the rows that are not yet due. Each stores its slot as a checkpoint entry.
pub(crate) const WAITING_TABLE: &str = "waiting";

impl KeyedOperator for Over {
    fn name(&self) -> &'static str {
        "OverExec"
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        Ok(Box::new(OverShard::new(self, key_types)?))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, ["partition"].into_iter().chain(strs(&names.calls)));
        schema.declare(ROWS_TABLE, strs(&names.inputs[0]));
        schema.declare(WAITING_TABLE, strs(&names.inputs[0]));
    }

    fn holds_watermark_back(&self) -> bool {
        self.passes_time
    }

    /// With `passes_time`, the watermark waits for pending rows, so none is earlier than it.
    fn holds(&self) -> Option<WatermarkHold> {
        let is_ahead = !self.passes_time && !self.is_processing_time;
        (is_ahead && self.frames().any(Frame::looks_ahead)).then_some(WatermarkHold::Rows)
    }
}

#[derive(Serialize, Deserialize)]
struct OverKey {
    history: KeyHistory,
    /// The number of rows that have arrived and have no results yet.
    waiting: u32,
    /// The newest time that has passed the frames, and the watermark at which it did.
    emitted: (i64, i64),
    /// The watermark at which the key is forgotten, if its frames are bounded in time.
    expiry: Watermark,
    /// The processing time of the key's last row, for TTL.
    last_row_ms: i64,
}

impl Default for OverKey {
    #[inline]
    fn default() -> Self {
        let (emitted, expiry) = ((i64::MIN, i64::MIN), Watermark::START);
        Self { history: KeyHistory::default(), waiting: 0, emitted, expiry, last_row_ms: 0 }
    }
}

/// How long a key is remembered: after its newest row in event time, and in processing time.
#[derive(Clone, Copy)]
struct Retention {
    span_ms: Option<i64>,
    ttl_ms: Option<i64>,
}

impl Retention {
    #[inline]
    fn has_forgotten(self, key: &OverKey, now: OperatorTime) -> bool {
        let is_idle =
            |ttl_ms| key.waiting == 0 && now.now_ms.saturating_sub(key.last_row_ms) >= ttl_ms;
        (self.span_ms.is_some() && now.watermark >= key.expiry) || self.ttl_ms.is_some_and(is_idle)
    }
}

struct OverShard {
    over: Arc<Over>,
    retention: Retention,
    keys: Slots<OverKey>,
    /// Rows with their slots and origins, ranked by when they are due, then by time and arrival.
    waiting: Sorter,
    by_key: ByKey,
    tracker: FrameTracker,
    accumulators: Vec<Box<dyn RetractableAccumulator>>,
    ahead: Option<LookAhead>,
    histories_bytes: usize,
}

impl OverShard {
    fn new(over: Arc<Over>, key_types: &[DataType]) -> Result<Self> {
        let accumulators =
            over.functions.iter().map(|(function, frame)| function.accumulator(frame.retraction()));
        Ok(Self {
            retention: Retention { span_ms: over.retention_ms(), ttl_ms: over.ttl_ms },
            keys: Slots::new(key_types)?,
            waiting: Sorter::default(),
            by_key: ByKey::default(),
            tracker: FrameTracker::new(over.frames()),
            accumulators: accumulators.collect::<Result<_>>()?,
            ahead: LookAhead::new(&over.frames().collect::<Vec<_>>(), over.passes_time),
            histories_bytes: 0,
            over,
        })
    }

    /// Gives each row a slot and a rank. It is due when the watermark next reaches its time.
    ///
    /// The result has room for this many rows that have `waited`.
    fn admit(&mut self, input: ShardInput, now_ms: i64, waited: usize) -> Result<DueRows> {
        let (over, ShardRows { rows, keys, numbers }) = (self.over.as_ref(), input.gather()?);
        let (times_ms, arrivals_ms) = (over.time.times(&rows)?, over.time.arrivals_ms(&rows));

        let keys = self.keys.intern(&keys, rows.num_rows())?;
        let due = |(time_ms, arrival_ms): (&i64, &i64)| arrival_ms.saturating_add(1).max(*time_ms);
        let mut ranks = [(); RANK_COLUMNS].map(|()| Vec::with_capacity(keys.len() + waited));
        ranks[0].extend(times_ms.iter().zip(&arrivals_ms).map(due));
        ranks[1].extend_from_slice(&times_ms);
        ranks[2].extend_from_slice(&numbers);
        let (retention, slots) = (self.retention, &mut self.keys);
        let admit = |((key, arrival_ms), (time_ms, due_ms)): ((usize, &i64), (&i64, &i64))| {
            let now = OperatorTime { watermark: Watermark(*arrival_ms), now_ms };
            let slot =
                slots.slot_of(key).filter(|slot| !retention.has_forgotten(&slots[*slot], now));
            let slot = slot.unwrap_or_else(|| slots.open(key));
            let (key, remembered_ms) =
                (&mut slots[slot], time_ms + retention.span_ms.unwrap_or(0) + 1);
            key.expiry = key.expiry.max(Watermark(remembered_ms.max(*due_ms)));
            (key.waiting, key.last_row_ms) = (key.waiting + 1, now_ms);
            slot
        };
        let mut slots = Vec::with_capacity(keys.len() + waited);
        slots.extend(
            keys.into_iter().zip(arrivals_ms.iter()).zip(times_ms.iter().zip(&ranks[0])).map(admit),
        );
        Ok(DueRows::new(&rows, over.time.origins(&rows, &over.monitor), slots, ranks))
    }

    /// Moves the frames over those of `rows` that are `due`. Gives the rows that are not late, in
    /// the order in which the frames take them.
    fn pass(&mut self, rows: &DueRows, due: &[u32]) -> Vec<u32> {
        let ranks @ [dues_ms, times_ms, _] = rows.ranks();
        let (mut order, mut runs) = self.by_key.sort(rows, due, self.keys.capacity());
        if dues_ms != times_ms && !self.over.is_processing_time {
            self.drop_late(rows, &mut order, &mut runs);
        }
        let mut first = 0;
        for (at, &(slot, count)) in runs.iter().enumerate() {
            if let Some([(near, _), .., (far, _)]) = runs.get(at + 4..at + 9) {
                self.keys.prefetch(*far);
                self.keys[*near].history.prefetch();
            }
            let run = &order[first as usize..][..count as usize];
            let Some(last) = run.last().map(|row| *row as usize) else { continue };
            self.keys[slot].emitted = (times_ms[last], dues_ms[last]);
            let results = self.ahead.as_mut().map_or(count, |it| hold(it, slot, run, first, ranks));
            self.emit(slot, run.iter().map(|row| times_ms[*row as usize]), results);
            first += count;
        }
        order
    }

    /// Removes the late rows from `order`, and from the counts of its `runs`.
    fn drop_late(&mut self, rows: &DueRows, order: &mut Vec<u32>, runs: &mut [(u32, u32)]) {
        let [dues_ms, times_ms, _] = rows.ranks();
        let accepts_rows_behind_watermark = self.over.accepts_rows_behind_watermark();
        let (mut from, mut kept, mut late_rows) = (0, 0, Vec::new());
        for (slot, count) in runs {
            let (key, run) = (&mut self.keys[*slot], from..from + *count as usize);
            from = run.end;
            for at in run {
                let row = order[at];
                let (time_ms, due_ms) = (times_ms[row as usize], dues_ms[row as usize]);
                let is_late = match accepts_rows_behind_watermark {
                    true => time_ms <= key.emitted.0 && due_ms > key.emitted.1,
                    false => due_ms > time_ms,
                };
                if is_late {
                    (key.waiting, *count) = (key.waiting - 1, *count - 1);
                    let origin = rows.origin(row);
                    late_rows.push(LateRow { origin, times_ms: Some((time_ms, due_ms - 1)) });
                } else {
                    (key.emitted, order[kept]) = ((time_ms, due_ms), row);
                    kept += 1;
                }
            }
        }
        self.over.monitor.drop_late("OVER had passed its time", late_rows);
        order.truncate(kept);
    }

    #[inline(always)]
    fn emit(&mut self, slot: u32, times_ms: impl ExactSizeIterator<Item = i64>, results: u32) {
        let key = &mut self.keys[slot];
        key.waiting -= results;
        self.histories_bytes -= key.history.size_bytes();
        self.tracker.add(slot, &mut key.history, times_ms, results);
        self.histories_bytes += key.history.size_bytes();
    }

    fn release(&mut self, slot: u32, watermark: Watermark) {
        if let Some(results @ 1..) = self.ahead.as_mut().map(|it| it.release(slot, watermark)) {
            self.emit(slot, std::iter::empty(), results);
        }
    }

    /// The results of the rows that are `due`, and of any earlier ones that they or `watermark`
    /// complete.
    fn results(
        &mut self,
        rows: &DueRows,
        due: &[u32],
        watermark: Watermark,
    ) -> Result<Vec<RecordBatch>> {
        self.tracker.clear();
        let kept = self.pass(rows, due);
        while let Some((due, slot)) = self.ahead.as_mut().and_then(|it| it.pop_complete(watermark))
        {
            self.release(slot, due);
        }
        if watermark == Watermark::END && self.ahead.is_some() {
            (0..self.keys.capacity() as u32).for_each(|slot| self.release(slot, watermark));
        }
        let addresses = rows.addresses(&kept);
        let passed =
            unnamed(rows.gather(&addresses, self.over.query_columns, &self.over.unread)?)?;
        let mut results = Vec::new();
        for ((function, frame), accumulator) in
            self.over.functions.iter().zip(&mut self.accumulators)
        {
            let (arguments, moves) = (function.arguments(&passed)?, self.tracker.of(*frame));
            results.push(accumulator.slide(&arguments, moves, self.keys.capacity())?);
        }
        if let Some(ahead) = &mut self.ahead {
            if !kept.is_empty() {
                ahead.store.add(passed.columns().to_vec(), kept.len());
            }
            return ahead.take_released(&results);
        }
        if self.over.gives_arrivals() {
            let [dues_ms, times_ms, _] = rows.ranks();
            let arrival = |row: usize| (dues_ms[row] > times_ms[row]).then(|| dues_ms[row] - 1);
            let arrivals = kept.iter().map(|row| arrival(*row as usize)).collect();
            results.push(ArrivalColumn::column(arrivals, rows.gather_origins(&addresses)?));
        }
        if self.over.is_ranked {
            results.extend(rows.rank_columns(&kept));
        }
        Ok(vec![unnamed([passed.columns(), &results].concat())?])
    }

    /// As [`Self::results`], where the rows that have `waited` are too large to be copied at once.
    fn results_in_parts(
        &mut self,
        waited: Vec<RecordBatch>,
        watermark: Watermark,
    ) -> Result<Vec<RecordBatch>> {
        let parts = with_peers_together(Sorter::default().advance(waited, watermark)?);
        let (count, mut results) = (parts.len(), Vec::new());
        for (at, part) in parts.into_iter().enumerate() {
            let (mut rows, mut due) = (DueRows::default(), Vec::new());
            part.iter().for_each(|it| due.extend(rows.add_waiting(it, self.over.query_columns)));
            results.extend(self.results(
                &rows,
                &due,
                if at + 1 == count { watermark } else { Watermark::START },
            )?);
        }
        Ok(results)
    }
}

/// Holds a key's next `rows`. The store's next block will have them from the position `first` on.
/// Returns how many of the key's rows they complete.
fn hold(
    ahead: &mut LookAhead,
    slot: u32,
    rows: &[u32],
    first: u32,
    [dues_ms, times_ms, numbers]: [&[i64]; RANK_COLUMNS],
) -> u32 {
    let (mut address, mut results) =
        (RowAddress { block: ahead.store.next_block(), row: first }, 0);
    let turn = |row: &u32| (dues_ms[*row as usize], times_ms[*row as usize]);
    // Rows with one time are all held before any has its results, as RANGE requires.
    for peers in rows.chunk_by(|a, b| turn(a) == turn(b)) {
        let (due_ms, time_ms) = turn(&peers[0]);
        results += ahead.release_complete(slot, Watermark(due_ms));
        for row in peers {
            ahead.hold(slot, PendingRow { address, time_ms, number: numbers[*row as usize] });
            address.row += 1;
        }
        results += ahead.release(slot, Watermark(due_ms));
    }
    results
}

impl Shard for OverShard {
    fn advance(&mut self, mut inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let (mut waited, columns) =
            (self.waiting.take_due(now.watermark)?, self.over.query_columns);
        let room = waited.iter().map(RecordBatch::num_rows).sum();
        let mut rows = self.admit(inputs.swap_remove(0), now.now_ms, room)?;
        let [dues_ms, ..] = rows.ranks();
        // Most rows are due, and nearly all the others are among the last.
        let first_later =
            dues_ms.iter().position(|ms| *ms > now.watermark.0).unwrap_or(dues_ms.len());
        let (also_due, later): (Vec<_>, Vec<_>) = (first_later as u32..dues_ms.len() as u32)
            .partition(|row| dues_ms[*row as usize] <= now.watermark.0);
        let new = (0..first_later as u32).chain(also_due);
        if !later.is_empty() {
            self.waiting.hold_sorted(rows.to_waiting(later, columns)?);
        }
        let rows =
            if waited.iter().map(|it| own_bytes(it.columns())).sum::<usize>() > MAX_CHUNK_BYTES {
                waited.push(rows.to_waiting(new.collect(), columns)?);
                self.results_in_parts(waited, now.watermark)?
            } else {
                let mut due =
                    Vec::from_iter(waited.iter().flat_map(|it| rows.add_waiting(it, columns)));
                due.extend(new);
                self.results(&rows, &due, now.watermark)?
            };
        if self.keys.is_sweep_due() && now.watermark != Watermark::END {
            self.sweep(now)?;
        }
        let settled = self.ahead.as_ref().map_or(now.watermark, |it| it.settled(now.watermark));
        Ok(ShardOutput::new(rows, settled))
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        for chunk in state.changed_keys(&mut self.keys)? {
            let keys = pack_all(chunk.slots.iter().map(|slot| &self.keys[*slot]));
            let states = self.accumulators.iter_mut().map(|it| it.save(&chunk.slots));
            state.add_keys(&chunk, [keys].into_iter().chain(states).collect::<Result<_>>()?)?;
            self.ahead.iter().try_for_each(|ahead| ahead.save(&chunk, state))?;
            let (keys, Retention { span_ms, ttl_ms }) = (&self.keys, self.retention);
            state.add_deadlines(Deadline::Watermark, &chunk, |slot| {
                span_ms.map(|_| keys[slot].expiry.0)
            })?;
            state.add_deadlines(Deadline::Clock, &chunk, |slot| {
                ttl_ms
                    .filter(|_| keys[slot].waiting == 0)
                    .map(|ms| keys[slot].last_row_ms.saturating_add(ms))
            })?;
        }
        let at = self.over.query_columns;
        for (entry, rows) in self.waiting.unsaved(state.checkpoint_kind, state.delta) {
            let (slots, count) =
                (rows.column(at).as_primitive::<UInt32Type>().values(), rows.num_rows());
            let hashes = key_hashes(&self.keys.keys(slots.iter().copied())?, count)?;
            let dues_ms = rank_columns(rows)[0].iter().copied();
            state.add_row_deadlines(Deadline::Watermark, hashes.iter().copied().zip(dues_ms))?;
            let mut columns = rows.columns().to_vec();
            columns[at] =
                Arc::new(UInt64Array::from_iter_values(slots.iter().map(|it| state.entry_of(*it))));
            state.add(WAITING_TABLE, vec![entry; count], hashes, columns)?;
        }
        Ok(())
    }

    fn sweep(&mut self, now: OperatorTime) -> Result<()> {
        self.ahead.iter_mut().try_for_each(LookAhead::sweep)?;
        if self.retention.span_ms.is_none() && self.retention.ttl_ms.is_none() {
            return Ok(());
        }
        let forgotten = self.keys.iter().filter(|(_, key)| self.retention.has_forgotten(key, now));
        for slot in forgotten.map(|(slot, _)| slot).collect::<Vec<_>>() {
            let history = self.keys.close(slot).history;
            self.histories_bytes -= history.size_bytes();
            self.keys[slot].history = history.cleared();
            self.histories_bytes += self.keys[slot].history.size_bytes();
            self.accumulators.iter_mut().for_each(|accumulator| accumulator.clear(slot));
        }
        self.keys.forget_keys()
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        for (slots, values) in state.keys(&mut self.keys)? {
            for (slot, row) in slots.iter().zip(0..) {
                self.keys[*slot] = unpack_at(&values[0], row)?;
                self.histories_bytes += self.keys[*slot].history.size_bytes();
            }
            let mut accumulators = self.accumulators.iter_mut().zip(&values[1..]);
            accumulators
                .try_for_each(|(accumulator, states)| accumulator.restore(&slots, states))?;
        }
        self.ahead.iter_mut().try_for_each(|ahead| ahead.restore(state))?;

        let at = self.over.query_columns;
        for (_, mut columns) in state.rows(WAITING_TABLE)? {
            let slots = state.slots_of(columns[at].as_primitive::<UInt64Type>().values())?;
            columns[at] = Arc::new(UInt32Array::from(slots));
            self.waiting.restore(unnamed(columns)?)?;
        }
        Ok(())
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.waiting.first_due_ms()
    }

    fn earliest_held_ms(&self) -> Option<i64> {
        self.ahead.as_ref()?.earliest_ms()
    }

    fn size_bytes(&self) -> usize {
        let held = self.waiting.size_bytes() + self.ahead.as_ref().map_or(0, LookAhead::size_bytes);
        let accumulators: usize =
            self.accumulators.iter().map(|accumulator| accumulator.size_bytes()).sum();
        self.keys.size_bytes() + self.histories_bytes + held + accumulators
    }
}
