//! The interval join: a row meets the other side's rows that came before it, and is then held for
//! those that may still come.
//!
//! A row's *reach* is the latest time that a partner can have. It is held until the watermark
//! passes that, since a partner that is at the watermark is not late.
//!
//! ```text
//!   b.ts BETWEEN a.ts AND a.ts + 10      a ●━━━━━━━━━━┫ reach
//!                                                 b ●   its own time is its reach
//! ```
//!
//! So a row that is behind the watermark can miss a partner, and is then late, even if it is padded
//! or meets others. To tell, a key remembers the time of the last row that it has let go, for as long
//! as a row that missed that one could still be held or meet another.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::common::Result;
use hashbrown::HashSet;

use super::{MAX_CANDIDATES, Pairing, sides};
use crate::operator::keyed::{
    Arrivals, Exchange, Keyed, Moment, Rank, Restoring, Results, Saving, Shard, TimeColumn, ranked,
};
use crate::state::{Place, Slots, SortedList, Store, Timers, pack_all, unpack_at};
use crate::step::{Marks, Monitor};
use crate::time::Watermark;

/// Its wide rows come in order of arrival. Its results end with their watermarks on arrival.
pub(crate) struct IntervalJoin {
    pub(crate) pairing: Pairing,
    pub(crate) time: TimeColumn,
    /// For each side, how far a row's reach is after its time.
    pub(crate) reaches_ms: [i64; 2],
    pub(crate) monitor: Monitor,
}

impl IntervalJoin {
    /// How far the results' watermark is behind the input's, so that a held row is never late.
    pub(crate) fn delay_ms(&self) -> i64 {
        self.reaches_ms[0].max(self.reaches_ms[1]).max(0)
    }

    /// The watermark at which `key` is forgotten, if it holds no row.
    fn forgetting_ms(&self, key: &Key) -> Option<i64> {
        let [left_ms, right_ms] = self.reaches_ms;
        let memory_ms = self.time.marks.map_or(0, |_| left_ms.max(0) + right_ms.max(0));
        let reach_ms = |side: usize| Some(key.gone_ms[side]? + self.reaches_ms[side]);
        let last_ms = reach_ms(0).max(reach_ms(1))?;
        key.rows.iter().all(SortedList::is_empty).then_some(last_ms + memory_ms + 1)
    }
}

impl Keyed for IntervalJoin {
    const NAME: &'static str = "IntervalJoinExec";
    const WAITER: &'static str = "a row's wait for partners until";

    fn shard(self: &Arc<Self>, exchange: &Exchange) -> Result<Box<dyn Shard>> {
        Ok(Box::new(IntervalShard {
            join: Arc::clone(self),
            keys: Slots::new(&exchange.key_types)?,
            store: Store::default(),
            expiries: Default::default(),
            empty_keys: Timers::default(),
            matched: HashSet::new(),
        }))
    }
}

#[derive(Clone, Copy)]
struct Held {
    time_ms: i64,
    number: i64,
    place: Place,
}

#[derive(Default)]
struct Key {
    /// Each side's rows, by time and then by arrival.
    rows: [SortedList<[Held; 1]>; 2],
    /// For each side, the latest time of a row that was let go, or was never held.
    gone_ms: [Option<i64>; 2],
}

/// A result, or a candidate for one.
#[derive(Clone, Copy)]
struct Pair {
    places: [Place; 2],
    numbers: [i64; 2],
    rank: Rank,
    mark: Watermark,
}

struct IntervalShard {
    join: Arc<IntervalJoin>,
    keys: Slots<Key>,
    /// The columns of both sides.
    store: Store,
    /// For each side, the watermark at which each of its rows is let go.
    expiries: [Timers; 2],
    /// When each key that has come to hold no row is forgotten, unless it has had another since.
    empty_keys: Timers,
    /// The numbers of the rows that have had a partner, where that matters.
    matched: HashSet<i64>,
}

impl IntervalShard {
    fn hold(&mut self, slot: u32, side: usize, row: Held) {
        let rows = &mut self.keys[slot].rows[side];
        let at = rows.partition_point(|it| (it.time_ms, it.number) < (row.time_ms, row.number));
        rows.insert(at, row);
        self.expiries[side].set((row.time_ms + self.join.reaches_ms[side] + 1, row.number, slot));
    }

    fn let_go(&mut self, slot: u32, side: usize, time_ms: i64) {
        let gone_ms = &mut self.keys[slot].gone_ms[side];
        *gone_ms = Some(time_ms).max(*gone_ms);
        self.plan_to_forget(slot);
    }

    fn plan_to_forget(&mut self, slot: u32) {
        if let Some(due_ms) = self.join.forgetting_ms(&self.keys[slot]) {
            self.empty_keys.set((due_ms, 0, slot));
        }
    }

    /// Joins each row with those before it.
    fn meet(&mut self, arrivals: &Arrivals) -> Result<Vec<Pair>> {
        let (Arrivals { rows, keys, numbers }, join) = (arrivals, Arc::clone(&self.join));
        let (times_ms, sides) = (join.time.times(rows)?, sides(rows, rows.num_columns() - 1));
        let (turn_of, can_match) = (join.time.turns(rows, &times_ms), join.pairing.can_match(keys));
        let block = self.store.next_block();
        self.store.add(rows.columns()[join.pairing.outputs()].to_vec(), rows.num_rows());

        let (mut results, mut candidates, mut passing) = (Vec::new(), Vec::new(), Vec::new());
        let mut late = Vec::new();
        for (row, key) in self.keys.intern(keys, rows.num_rows())?.into_iter().enumerate() {
            let (side, turn) = (sides[row] as usize, turn_of(row));
            let (time_ms, number, place) =
                (times_ms[row], numbers[row], Place { block, row: row as u32 });
            let (mark, reach_ms) = (turn.less(join.delay_ms()), time_ms + join.reaches_ms[side]);
            let alone =
                Pair { places: [place; 2], numbers: [number; 2], rank: [turn.0, number, -1], mark };
            let slot = self.keys.slot_of(key);
            if let Some(slot) = slot.filter(|_| can_match(row)) {
                // Rows that this turn has passed are still here until the step ends.
                let from_ms = time_ms.max(turn.0) - join.reaches_ms[1 - side];
                let Key { rows: held, gone_ms } = &self.keys[slot];
                let others = &held[1 - side];
                let first = others.partition_point(|it| it.time_ms < from_ms);
                if time_ms < turn.0 {
                    let passed_ms = others.before(first).map(|it| it.time_ms);
                    let earliest_ms = time_ms - join.reaches_ms[1 - side];
                    late.extend(
                        (passed_ms.max(gone_ms[1 - side]) >= Some(earliest_ms)).then_some(row),
                    );
                }
                for other in others.iter_from(first).take_while(|other| other.time_ms <= reach_ms) {
                    let mut pair = Pair { rank: [turn.0, number, other.number], ..alone };
                    (pair.places[1 - side], pair.numbers[1 - side]) = (other.place, other.number);
                    candidates.push(pair);
                }
                self.keys.touch(slot);
            }
            let slot = slot.unwrap_or_else(|| self.keys.open(key));
            if turn.0 <= reach_ms {
                self.hold(slot, side, Held { time_ms, number, place });
            } else {
                self.let_go(slot, side, time_ms);
                passing.push((side, time_ms < turn.0, alone));
            }
            if candidates.len() >= MAX_CANDIDATES {
                self.test(&mut candidates, &mut results)?;
            }
        }
        self.test(&mut candidates, &mut results)?;
        late.extend(self.pass(&passing, &mut results));
        late.sort_unstable();
        late.dedup();
        join.monitor.drop_late(
            "an interval join had let go of its partners",
            join.time.late_rows(rows, &times_ms, late.into_iter()),
        );
        Ok(results)
    }

    /// Empties `candidates`, and adds those that meet the condition to `results`.
    fn test(&mut self, candidates: &mut Vec<Pair>, results: &mut Vec<Pair>) -> Result<()> {
        if candidates.is_empty() {
            return Ok(());
        }
        let pairing = &self.join.pairing;
        let holds = pairing.test(candidates.len(), |column| self.values(candidates, column))?;
        for pair in holds.set_indices().map(|at| candidates[at]) {
            let padded = (0..2).filter(|side| pairing.pads(*side));
            self.matched.extend(padded.map(|side| pair.numbers[side]));
            results.push(pair);
        }
        candidates.clear();
        Ok(())
    }

    /// Ends the rows that were not held. Each has its side, and whether the watermark had passed it.
    /// Gives those of the latter that have had no partner, which are late.
    fn pass(&mut self, passing: &[(usize, bool, Pair)], results: &mut Vec<Pair>) -> Vec<usize> {
        self.store.release(passing.len());
        // The results so far are in the order of the rows that arrived.
        let (paired, mut late_rows) = (results.len(), Vec::new());
        for (side, is_behind, alone) in passing {
            let number = alone.numbers[0];
            self.matched.remove(&number);
            if results[..paired].binary_search_by_key(&number, |pair| pair.rank[1]).is_ok() {
                continue;
            }
            results.extend(self.join.pairing.pads(*side).then_some(*alone));
            late_rows.extend(is_behind.then_some(alone.places[0].row as usize));
        }
        late_rows
    }

    /// Lets go of the rows whose reach the watermark has passed, and pads those with no partner.
    fn expire(&mut self, watermark: Watermark, results: &mut Vec<Pair>) {
        for side in 0..2 {
            while let Some((due_ms, number, slot)) = self.expiries[side].pop_due(watermark.0) {
                let Some(Held { place, time_ms, .. }) = self.keys[slot].rows[side].pop_first()
                else {
                    continue;
                };
                self.store.release(1);
                if self.join.pairing.pads(side) && !self.matched.remove(&number) {
                    let rank = [due_ms, i64::MIN + number, -1];
                    let mark = Watermark(due_ms - 2).less(self.join.delay_ms());
                    results.push(Pair { places: [place; 2], numbers: [number; 2], rank, mark });
                }
                self.let_go(slot, side, time_ms);
            }
        }
        while let Some((due_ms, _, slot)) = self.empty_keys.pop_due(watermark.0) {
            if self.join.forgetting_ms(&self.keys[slot]) == Some(due_ms) {
                self.keys.close(slot);
            }
        }
    }

    fn values(&self, pairs: &[Pair], column: usize) -> Result<ArrayRef> {
        let side = self.join.pairing.side_of(column);
        let places = pairs.iter().map(|pair| pair.places[side]);
        Ok(self.store.gather_columns(column..column + 1, places)?.remove(0))
    }

    fn rows(&self, pairs: &[Pair]) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for side in 0..2 {
            let places = pairs.iter().map(|pair| pair.places[side]);
            columns.extend(self.store.gather_columns(self.join.pairing.columns_of(side), places)?);
        }
        let marks = Int64Array::from_iter_values(pairs.iter().map(|it| it.mark.0));
        columns.push(Marks::without_origins(marks, &self.join.monitor));
        ranked(columns, &Vec::from_iter(pairs.iter().map(|pair| pair.rank)))
    }

    fn sweep(&mut self) -> Result<()> {
        if self.store.is_mostly_dead() {
            let sides = self.keys.iter_mut().flat_map(|(_, key)| &mut key.rows);
            let rows = sides.flat_map(SortedList::iter_mut);
            self.store.keep(rows.map(|row| &mut row.place).collect())?;
        }
        self.keys.forget_keys()
    }
}

impl Shard for IntervalShard {
    fn advance(&mut self, arrivals: Arrivals, moment: Moment) -> Result<Results> {
        let mut pairs = if arrivals.numbers.is_empty() { vec![] } else { self.meet(&arrivals)? };
        self.expire(moment.watermark, &mut pairs);
        let rows = (!pairs.is_empty()).then(|| self.rows(&pairs)).transpose()?;
        if self.keys.is_sweep_due() {
            self.sweep()?;
        }
        Ok(Results { rows, settled: moment.watermark })
    }

    fn save(&mut self, mut saving: Saving) -> Result<()> {
        let slots = saving.changed(&mut self.keys);
        let gone = pack_all(slots.iter().map(|slot| self.keys[*slot].gone_ms))?;
        saving.add_keys(&self.keys, &slots, vec![gone])?;
        let mut rows = Vec::new();
        for (slot, side) in slots.into_iter().flat_map(|slot| [(slot, 0), (slot, 1)]) {
            rows.extend(self.keys[slot].rows[side].iter().map(|row| (slot, side as u8, *row)));
        }
        let facts = rows.iter().map(|(_, side, Held { time_ms, number, .. })| {
            (*side, *time_ms, *number, self.matched.contains(number))
        });
        let mut columns = vec![pack_all(facts)?];
        columns.extend(self.store.gather(rows.iter().map(|(.., row)| row.place))?);
        saving.add_rows(&Vec::from_iter(rows.iter().map(|(slot, ..)| *slot)), columns)
    }

    fn restore(&mut self, mut restoring: Restoring) -> Result<()> {
        for (slots, values) in restoring.keys(&mut self.keys)? {
            // The first release saved no value with a key.
            let Some(gone) = values.first() else { continue };
            for (slot, row) in slots.into_iter().zip(0..) {
                self.keys[slot].gone_ms = unpack_at(gone, row)?;
                self.plan_to_forget(slot);
            }
        }
        for rows in restoring.rows() {
            let ((slots, mut columns), block) = (rows?, self.store.next_block());
            let facts = columns.remove(0);
            for (slot, row) in slots.iter().zip(0..) {
                let (side, time_ms, number, is_matched): (u8, _, _, bool) = unpack_at(&facts, row)?;
                self.hold(
                    *slot,
                    side.into(),
                    Held { time_ms, number, place: Place { block, row } },
                );
                self.matched.extend(is_matched.then_some(number));
            }
            self.store.add(columns, slots.len());
        }
        Ok(())
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.expiries.iter().filter_map(Timers::first_ms).min().map(|due_ms| due_ms - 1)
    }

    fn size_bytes(&self) -> usize {
        // There is a timer for each held row, and it is about as large.
        let held: usize = self.expiries.iter().map(|timers| 2 * timers.size_bytes()).sum();
        let keys = self.keys.size_bytes() + self.empty_keys.size_bytes();
        keys + self.store.size_bytes() + self.matched.allocation_size() + held
    }
}
