//! The interval join: a row meets the rows of the other side that are held, and is then held for
//! those that may still come.
//!
//! A row's *reach* is the latest time that a partner can have.
//!
//! ```text
//!   b.ts BETWEEN a.ts AND a.ts + 10      a ●━━━━━━━━━━┫ reach
//!                                                 b ●   its own time is its reach
//! ```
//!
//! Flink evicts a row when the watermark passes its reach, so a row that is behind the watermark
//! can miss a partner. Here the two inputs are read at any pace, and the answer must not depend on
//! that. So the rule is put in terms of the two rows alone: they match unless the one that counts
//! as arriving later came at a watermark beyond the reach of the other. A match can then be emitted
//! at once, however far the other input lags.
//!
//! A row that has missed a partner is late, even if it is padded or meets others. That is judged
//! when both inputs have passed the row's watermark on arrival. For this, a key remembers the time
//! of the last row that it has evicted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::predicate::{JoinPredicate, MAX_CANDIDATES};
use super::results::{JoinResult, joined_rows};
use crate::metrics::{LateRow, Monitor, RowOrigin};
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, Shard, ShardInput, ShardOutput, ShardRows,
    StateReader, StateWriter, declare_keys, strs,
};
use crate::state::{
    Deadline, RowAddress, RowStore, Slots, SortedList, StateSchema, pack_all, unpack_at,
};
use crate::stream::TimeColumn;
use crate::time::{Timestamp, Watermark};

/// The state tables of the held rows of each side.
pub(crate) const INTERVAL_SIDE_TABLES: [&str; 2] = ["left rows", "right rows"];

/// The plan of an interval join. Its results end with an arrival column.
pub(crate) struct IntervalJoin {
    pub(crate) pairing: JoinPredicate,
    /// The columns of each side.
    pub(crate) sides: [SchemaRef; 2],
    pub(crate) times: [TimeColumn; 2],
    /// For each side, how far a row's reach is after its time.
    pub(crate) reaches_ms: [i64; 2],
    /// Whether a result leaves in the step that finds it, and not in its place in the defined
    /// order.
    pub(crate) emits_at_once: bool,
    pub(crate) monitor: Monitor,
}

impl IntervalJoin {
    /// How far the results' watermark is behind the input's, so that a held row is never late.
    pub(crate) fn delay_ms(&self) -> i64 {
        self.reaches_ms[0].max(self.reaches_ms[1]).max(0)
    }

    /// The watermark at which `key` is forgotten, if it holds no row.
    fn forgetting_ms(&self, key: &JoinKey) -> Option<i64> {
        let [left_ms, right_ms] = self.reaches_ms;
        let can_be_late = self.times.iter().any(|time| time.arrivals.is_some());
        let retention_ms = if can_be_late { left_ms.max(0) + right_ms.max(0) } else { 0 };
        let reach_ms = |side: usize| Some(key.evicted_ms[side]? + self.reaches_ms[side]);
        let last_ms = reach_ms(0).max(reach_ms(1))?;
        key.rows.iter().all(SortedList::is_empty).then_some(last_ms + retention_ms + 1)
    }

    /// The watermark at which a row is evicted. Until then a partner may come.
    fn expiry_ms(&self, side: usize, row: &HeldRow) -> i64 {
        (row.time_ms + self.reaches_ms[side]).max(row.arrival_ms) + 1
    }
}

impl KeyedOperator for IntervalJoin {
    fn name(&self) -> &'static str {
        "IntervalJoinExec"
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        Ok(Box::new(IntervalShard {
            join: self,
            keys: Slots::new(key_types)?,
            stores: Default::default(),
            timers: BinaryHeap::new(),
            matched: HashSet::new(),
            behind: HashMap::new(),
        }))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, ["times let go"]);
        for (table, columns) in INTERVAL_SIDE_TABLES.into_iter().zip(&names.inputs) {
            schema.declare(table, strs(columns).chain(["held row"]));
        }
    }

    fn describe_wait(&self, due_ms: i64) -> String {
        format!("a row's wait for partners until {}", Timestamp(due_ms))
    }

    fn keeps_watermark(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy)]
struct HeldRow {
    time_ms: i64,
    /// Its watermark on arrival.
    arrival_ms: i64,
    /// From [`row_number`].
    number: i64,
    address: RowAddress,
}

/// Tells the rows of both sides apart. At one watermark the left rows count as arriving first.
fn row_number(side: usize, number_in_side: i64) -> i64 {
    (side as i64) << 60 | number_in_side
}

fn side_of(number: i64) -> usize {
    (number >> 60) as usize
}

/// A held row in a checkpoint.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedJoinRow {
    pub(crate) time_ms: i64,
    pub(crate) arrival_ms: i64,
    pub(crate) number_in_side: i64,
    pub(crate) is_matched: bool,
    pub(crate) behind: Option<BehindRow>,
}

/// A row that came behind its watermark, until it is known whether it is late.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BehindRow {
    origin: RowOrigin,
    /// False if its key has a NULL, and so equals no other.
    can_match: bool,
}

#[derive(Default)]
struct JoinKey {
    /// Each side's rows, by time and then by arrival.
    rows: [SortedList<[HeldRow; 1]>; 2],
    /// For each side, the latest time of a row that has been evicted.
    evicted_ms: [Option<i64>; 2],
}

/// Timers with one time fire in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TimerAction {
    JudgeLateness,
    Evict,
    ForgetKey,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct JoinTimer {
    due_ms: i64,
    action: TimerAction,
    /// The number of the row. Unused in a timer that forgets a key.
    number: i64,
    time_ms: i64,
    slot: u32,
}

struct IntervalShard {
    join: Arc<IntervalJoin>,
    keys: Slots<JoinKey>,
    stores: [RowStore; 2],
    timers: BinaryHeap<Reverse<JoinTimer>>,
    /// The numbers of the held rows that have had a partner, where that matters.
    matched: HashSet<i64>,
    behind: HashMap<i64, BehindRow>,
}

/// Two rows whose keys and times match, with their numbers.
type Candidate = (JoinResult, [i64; 2]);

impl IntervalShard {
    fn hold(&mut self, slot: u32, row: HeldRow, behind: Option<BehindRow>) {
        let HeldRow { time_ms, number, .. } = row;
        let rows = &mut self.keys[slot].rows[side_of(number)];
        rows.insert(rows.partition_point(|it| (it.time_ms, it.number) < (time_ms, number)), row);
        let timer = |due_ms, action| Reverse(JoinTimer { due_ms, action, number, time_ms, slot });
        self.timers.push(timer(self.join.expiry_ms(side_of(number), &row), TimerAction::Evict));
        if let Some(behind) = behind {
            self.behind.insert(number, behind);
            self.timers.push(timer(row.arrival_ms + 1, TimerAction::JudgeLateness));
        }
    }

    fn plan_to_forget(&mut self, slot: u32) {
        if let Some(due_ms) = self.join.forgetting_ms(&self.keys[slot]) {
            let action = TimerAction::ForgetKey;
            self.timers.push(Reverse(JoinTimer { due_ms, action, number: 0, time_ms: 0, slot }));
        }
    }

    /// Joins the rows of one `side` with those of the other that are held, and holds them.
    fn add(&mut self, side: usize, input: ShardInput, results: &mut Vec<JoinResult>) -> Result<()> {
        let (ShardRows { rows, keys, numbers }, join) = (input.gather()?, Arc::clone(&self.join));
        let time = &join.times[side];
        let (times_ms, can_match) = (time.times(&rows)?, join.pairing.can_match(&keys));
        let (arrival_of, block) =
            (time.arrivals_or_times(&rows, &times_ms), self.stores[side].next_block());
        self.stores[side]
            .add(rows.columns()[..join.pairing.widths[side]].to_vec(), rows.num_rows());
        let mut candidates = Vec::new();
        for (at, key) in self.keys.intern(&keys, rows.num_rows())?.into_iter().enumerate() {
            let row = HeldRow {
                time_ms: times_ms[at],
                arrival_ms: arrival_of(at).0,
                number: row_number(side, numbers[at]),
                address: RowAddress { block, row: at as u32 },
            };
            let slot = self.keys.slot_of(key).unwrap_or_else(|| self.keys.open(key));
            if can_match(at) {
                self.find_candidates(slot, side, &row, &mut candidates);
            }
            let behind = (row.time_ms < row.arrival_ms)
                .then(|| BehindRow { origin: time.origin(&rows, at), can_match: can_match(at) });
            self.hold(slot, row, behind);
            if candidates.len() >= MAX_CANDIDATES {
                self.test(&mut candidates, results)?;
            }
        }
        self.test(&mut candidates, results)
    }

    fn find_candidates(&self, slot: u32, side: usize, row: &HeldRow, to: &mut Vec<Candidate>) {
        let (reaches_ms, others) = (self.join.reaches_ms, &self.keys[slot].rows[1 - side]);
        let first = others.partition_point(|it| it.time_ms + reaches_ms[1 - side] < row.time_ms);
        let in_reach = |other: &&HeldRow| other.time_ms <= row.time_ms + reaches_ms[side];
        for other in others.iter_from(first).take_while(in_reach) {
            let is_later = (row.arrival_ms, row.number) > (other.arrival_ms, other.number);
            let (earlier, later) = if is_later { (other, row) } else { (row, other) };
            if later.arrival_ms <= earlier.time_ms + reaches_ms[side_of(earlier.number)] {
                let rows = if side == 0 { [row, other] } else { [other, row] };
                let result = JoinResult {
                    rows: rows.map(|it| Some(it.address)),
                    rank: [later.arrival_ms + 1, later.number, earlier.number],
                    arrival: Watermark(later.arrival_ms).less(self.join.delay_ms()),
                };
                to.push((result, rows.map(|it| it.number)));
            }
        }
    }

    /// Empties `candidates`, and adds those that meet the condition to `results`.
    fn test(
        &mut self,
        candidates: &mut Vec<Candidate>,
        results: &mut Vec<JoinResult>,
    ) -> Result<()> {
        if candidates.is_empty() {
            return Ok(());
        }
        let pairing = &self.join.pairing;
        let addresses =
            |side: usize| Vec::from_iter(candidates.iter().filter_map(|it| it.0.rows[side]));
        let sides = self.stores.each_ref().map(RowStore::blocks);
        let holds = pairing.test_stored(sides, [&addresses(0), &addresses(1)])?;
        for (result, numbers) in holds.set_indices().map(|at| &candidates[at]) {
            let matters = |it: &&i64| pairing.pads(side_of(**it)) || self.behind.contains_key(*it);
            self.matched.extend(numbers.iter().filter(matters));
            results.push(*result);
        }
        candidates.clear();
        Ok(())
    }

    fn fire_timers(&mut self, watermark: Watermark, results: &mut Vec<JoinResult>) {
        let mut late_rows = Vec::new();
        while self.timers.peek().is_some_and(|Reverse(timer)| timer.due_ms <= watermark.0)
            && let Some(Reverse(timer)) = self.timers.pop()
        {
            match timer.action {
                TimerAction::JudgeLateness => late_rows.extend(self.judge(&timer)),
                TimerAction::Evict => results.extend(self.evict(&timer)),
                TimerAction::ForgetKey => {
                    if self.join.forgetting_ms(&self.keys[timer.slot]) == Some(timer.due_ms) {
                        self.keys.close(timer.slot);
                    }
                }
            }
        }
        self.join.monitor.drop_late("an interval join had let go of its partners", late_rows);
    }

    /// A row is late if a partner had been evicted when it came, or if it came too late to be held
    /// and found none.
    fn judge(&mut self, timer: &JoinTimer) -> Option<LateRow> {
        let (JoinTimer { number, time_ms, slot, .. }, arrival_ms) = (*timer, timer.due_ms - 1);
        let (BehindRow { origin, can_match }, side) =
            (self.behind.remove(&number)?, side_of(number));
        let (reaches_ms, evicted_ms) = (self.join.reaches_ms, self.keys[slot].evicted_ms[1 - side]);
        self.keys.touch(slot);
        let has_missed = can_match && evicted_ms >= Some(time_ms - reaches_ms[1 - side]);
        let is_alone = arrival_ms > time_ms + reaches_ms[side] && !self.matched.contains(&number);
        (has_missed || is_alone)
            .then_some(LateRow { origin, times_ms: Some((time_ms, arrival_ms)) })
    }

    /// Evicts a row. An outer join returns it padded with NULLs, if it has had no partner.
    fn evict(&mut self, timer: &JoinTimer) -> Option<JoinResult> {
        let JoinTimer { due_ms, number, time_ms, slot, .. } = *timer;
        let (side, key) = (side_of(number), &mut self.keys[slot]);
        let at = key.rows[side].partition_point(|it| (it.time_ms, it.number) < (time_ms, number));
        let row = key.rows[side].remove(at)?;
        key.evicted_ms[side] = key.evicted_ms[side].max(Some(time_ms));
        self.stores[side].release(1);
        self.plan_to_forget(slot);
        let is_matched = !self.matched.is_empty() && self.matched.remove(&number);
        if is_matched || !self.join.pairing.pads(side) {
            return None;
        }
        // A row that came beyond its reach is padded as it arrives. Any other is padded after all
        // the rows that arrive at its reach.
        let (order, arrival_ms) = match row.arrival_ms > time_ms + self.join.reaches_ms[side] {
            true => (number, row.arrival_ms),
            false => (1 << 62 | number, due_ms - 2),
        };
        Some(JoinResult {
            rows: [0, 1].map(|it| (it == side).then_some(row.address)),
            rank: [due_ms, order, -1],
            arrival: Watermark(arrival_ms).less(self.join.delay_ms()),
        })
    }

    /// The watermark at which the first timer of a key fires.
    fn first_due_ms(&self, slot: u32) -> Option<i64> {
        let key = &self.keys[slot];
        let due_ms = |row: &HeldRow| match self.behind.contains_key(&row.number) {
            true => row.arrival_ms + 1,
            false => self.join.expiry_ms(side_of(row.number), row),
        };
        key.rows
            .iter()
            .flat_map(SortedList::iter)
            .map(due_ms)
            .min()
            .or(self.join.forgetting_ms(key))
    }
}

impl Shard for IntervalShard {
    fn advance(&mut self, inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let mut results = Vec::new();
        for (side, input) in inputs.into_iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            self.add(side, input, &mut results)?;
        }
        self.fire_timers(now.watermark, &mut results);
        let IntervalJoin { pairing, sides, monitor, emits_at_once, .. } = self.join.as_ref();
        let blocks = self.stores.each_ref().map(RowStore::blocks);
        let rows = joined_rows(pairing, sides, blocks, &results, Some(monitor))?;
        let settled = if *emits_at_once { Watermark::END } else { now.watermark };
        if self.keys.is_sweep_due() {
            self.sweep(now)?;
        }
        Ok(ShardOutput::new(rows, settled))
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        for chunk in state.changed_keys(&mut self.keys)? {
            let gone = pack_all(chunk.slots.iter().map(|slot| self.keys[*slot].evicted_ms))?;
            state.add_keys(&chunk, vec![gone])?;
            state.add_deadlines(Deadline::Watermark, &chunk, |slot| self.first_due_ms(slot))?;
            for (side, table) in INTERVAL_SIDE_TABLES.into_iter().enumerate() {
                let mut rows = Vec::new();
                for (at, slot) in chunk.slots.iter().enumerate() {
                    rows.extend(self.keys[*slot].rows[side].iter().map(|it| (at, it.address, *it)));
                }
                let saved = |row: &HeldRow| SavedJoinRow {
                    time_ms: row.time_ms,
                    arrival_ms: row.arrival_ms,
                    number_in_side: row.number - row_number(side, 0),
                    is_matched: self.matched.contains(&row.number),
                    behind: self.behind.get(&row.number).cloned(),
                };
                let pack = |rows: Vec<&HeldRow>| Ok(vec![pack_all(rows.into_iter().map(saved))?]);
                state.add_rows(table, (&chunk, &self.stores[side]), &rows, pack)?;
            }
        }
        Ok(())
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        let keys = state.keys(&mut self.keys)?;
        for (side, table) in INTERVAL_SIDE_TABLES.into_iter().enumerate() {
            for (slots, mut columns) in state.slot_rows(table)? {
                let (saved, block) =
                    (columns.remove(columns.len() - 1), self.stores[side].next_block());
                for (slot, row) in slots.iter().zip(0..) {
                    let SavedJoinRow { time_ms, arrival_ms, number_in_side, is_matched, behind } =
                        unpack_at(&saved, row)?;
                    let (number, address) =
                        (row_number(side, number_in_side), RowAddress { block, row });
                    self.hold(*slot, HeldRow { time_ms, arrival_ms, number, address }, behind);
                    self.matched.extend(is_matched.then_some(number));
                }
                self.stores[side].add(columns, slots.len());
            }
        }
        for (slots, values) in keys {
            for (slot, row) in slots.into_iter().zip(0..) {
                self.keys[slot].evicted_ms = unpack_at(&values[0], row)?;
                self.plan_to_forget(slot);
            }
        }
        Ok(())
    }

    fn sweep(&mut self, _: OperatorTime) -> Result<()> {
        for (side, store) in self.stores.iter_mut().enumerate().filter(|(_, it)| it.is_wasteful()) {
            let rows = self.keys.iter_mut().flat_map(|(_, key)| key.rows[side].iter_mut());
            store.compact(rows.map(|row| &mut row.address).collect())?;
        }
        self.keys.forget_keys()
    }

    fn next_due_ms(&self) -> Option<i64> {
        let of_rows = self.timers.iter().filter(|Reverse(it)| it.action == TimerAction::Evict);
        of_rows.map(|Reverse(timer)| timer.due_ms - 1).min()
    }

    fn size_bytes(&self) -> usize {
        // There is a timer for each held row, which is about as large.
        let rows = 2 * self.timers.capacity() * size_of::<JoinTimer>();
        let stores: usize = self.stores.iter().map(RowStore::size_bytes).sum();
        let facts = self.matched.allocation_size() + self.behind.allocation_size();
        self.keys.size_bytes() + stores + rows + facts
    }
}
