//! The groups of some keys: what each row does to them, and when they emit their results.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int8Type};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::changes::{Emission, changes};
use super::spec::{Firing, Grouping};
use crate::aggregate::{Operation, RetractableAccumulator, Retraction, retractable_accumulator};
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, ROWS_TABLE, Shard, ShardInput, ShardOutput,
    ShardRows, StateReader, StateWriter, declare_keys, strs,
};
use crate::state::{
    Deadline, RowAddress, RowStore, Slots, StateSchema, Timers, pack_all, unpack_at,
};
use crate::stream::Change;
use crate::time::{Timestamp, Watermark, to_millis};

impl KeyedOperator for Grouping {
    fn name(&self) -> &'static str {
        "GroupAggregateExec"
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        Ok(Box::new(GroupShard::new(self, key_types)?))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, ["group"].into_iter().chain(strs(&names.calls)));
        schema.declare(ROWS_TABLE, strs(&names.calls));
    }

    fn describe_wait(&self, due_ms: i64) -> String {
        format!("the window that ends at {}", Timestamp(due_ms))
    }

    fn keeps_watermark(&self) -> bool {
        true
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Group {
    /// The sequence number of the group's first row.
    first_row: i64,
    rows: i64,
    /// The last millisecond of its window.
    last_ms: Option<i64>,
    /// The address of the results that it emitted last.
    #[serde(skip)]
    emitted: Option<RowAddress>,
    /// The sequence number of its last row, if it has not emitted since that row.
    changed_by: Option<i64>,
    /// The processing time at which it next emits.
    alarm_ms: Option<i64>,
    /// The processing time of its last row, for TTL.
    last_row_ms: i64,
}

struct GroupShard {
    grouping: Arc<Grouping>,
    is_keyless: bool,
    /// Whether a group has expired without a retraction of its results.
    has_forgotten: bool,
    groups: Slots<Group>,
    accumulators: Vec<Box<dyn RetractableAccumulator>>,
    emitted: RowStore,
    /// Timers at each window's last millisecond: for the windows yet to fire, and for all windows.
    unfired: Timers,
    expiring: Timers,
    /// Processing-time timers, for [`Firing::After`].
    alarms: Timers,
    /// The highest watermark so far, on the wall clock. It ranks the results of windows.
    reached: Watermark,
    /// The work of the current step.
    operations: Vec<Operation>,
    emissions: Vec<Emission>,
}

impl GroupShard {
    fn new(grouping: Arc<Grouping>, key_types: &[DataType]) -> Result<Self> {
        let retraction = if grouping.kinds.is_some() { Retraction::Any } else { Retraction::Never };
        let accumulators =
            grouping.calls.iter().map(|call| retractable_accumulator(call, retraction));
        Ok(Self {
            is_keyless: key_types.is_empty(),
            has_forgotten: false,
            groups: Slots::new(key_types)?,
            accumulators: accumulators.collect::<Result<_>>()?,
            emitted: RowStore::default(),
            unfired: Timers::default(),
            expiring: Timers::default(),
            alarms: Timers::default(),
            reached: Watermark::START,
            operations: Vec::new(),
            emissions: Vec::new(),
            grouping,
        })
    }

    fn is_idle(&self, group: &Group, now_ms: i64) -> bool {
        let has_expired = |ttl_ms| now_ms.saturating_sub(group.last_row_ms) >= ttl_ms;
        group.changed_by.is_none() && self.grouping.ttl_ms.is_some_and(has_expired)
    }

    fn add(&mut self, input: &ShardRows, now_ms: i64) -> Result<()> {
        let ShardRows { rows, keys, numbers } = input;
        let grouping = Arc::clone(&self.grouping);
        let kinds = grouping.kinds.map(|column| rows.column(column).as_primitive::<Int8Type>());
        let window = grouping.trigger.as_ref().map(|trigger| -> Result<_> {
            Ok((
                trigger,
                to_millis(rows.column(trigger.end.position))?,
                trigger.end.arrivals_ms(rows),
            ))
        });
        let window = window.transpose()?;
        // The slot and the number of the last row that was the first half of an update.
        let mut half = None;
        for (row, key) in self.groups.intern(keys, rows.num_rows())?.into_iter().enumerate() {
            let (number, mut firing) = (numbers[row], grouping.firing);
            if let Some((trigger, ends_ms, arrivals_ms)) = &window {
                if row == 0 || arrivals_ms[row] != arrivals_ms[row - 1] {
                    self.fire_windows(trigger.zone.wall_watermark(Watermark(arrivals_ms[row])));
                }
                if self.reached.0 < ends_ms[row] - 1 {
                    firing = trigger.early;
                }
            }
            let is_retraction = Change::at(kinds, row).is_retraction();
            let slot = self.groups.slot_of(key).filter(|s| !self.is_idle(&self.groups[*s], now_ms));
            // The row that this retracts came before its key expired, or before the log began. As
            // in Flink, a window counts below zero instead.
            let is_empty = slot.is_none_or(|slot| self.groups[slot].rows == 0);
            if is_retraction && is_empty && window.is_none() {
                self.operations.push(Operation::Skip);
                continue;
            }
            let last_ms = window.as_ref().map(|(_, ends_ms, _)| ends_ms[row] - 1);
            let slot = slot.unwrap_or_else(|| self.begin(key, number, last_ms));
            self.operations.push(match Change::at(kinds, row) {
                Change::UpdateBefore => {
                    half = Some((slot, number));
                    Operation::Retract(slot)
                }
                Change::Delete => Operation::Retract(slot),
                Change::UpdateAfter if half == Some((slot, number - 1)) => Operation::Replace(slot),
                // Any new row may then be the end of an update.
                _ if grouping.splits_updates => Operation::Replace(slot),
                _ => Operation::Add(slot),
            });
            let group = &mut self.groups[slot];
            group.rows += if is_retraction { -1 } else { 1 };
            (group.changed_by, group.last_row_ms) = (Some(number), now_ms);
            match firing {
                Firing::EachRow => self.emit_now(slot),
                Firing::After(delay_ms) if group.alarm_ms.is_none() => {
                    group.alarm_ms = Some(now_ms + delay_ms);
                    self.alarms.set((now_ms + delay_ms, group.first_row, slot));
                }
                Firing::After(_) | Firing::OnTime => {}
            }
        }
        Ok(())
    }

    fn begin(&mut self, key: usize, first_row: i64, last_ms: Option<i64>) -> u32 {
        let slot = self.groups.open(key);
        self.place(slot, Group { first_row, last_ms, ..Group::default() });
        slot
    }

    /// Puts a group in its slot, and sets its timers.
    fn place(&mut self, slot: u32, group: Group) {
        if let Some(last_ms) = group.last_ms {
            self.expiring.set((last_ms, group.first_row, slot));
            if self.reached.0 < last_ms {
                self.unfired.set((last_ms, group.first_row, slot));
            }
        }
        group
            .alarm_ms
            .iter()
            .for_each(|alarm_ms| self.alarms.set((*alarm_ms, group.first_row, slot)));
        self.groups[slot] = group;
    }

    /// Emits a group's results, if it has had a row since it last did.
    fn emit(&mut self, slot: u32, rank: [i64; 2]) {
        let group = &mut self.groups[slot];
        group.alarm_ms = None;
        if group.changed_by.take().is_some() {
            let place =
                RowAddress { block: self.emitted.next_block(), row: self.emissions.len() as u32 };
            let new = (group.rows != 0).then_some(place);
            self.emissions.push(Emission {
                slot,
                rank,
                old: std::mem::replace(&mut group.emitted, new),
                new,
            });
            self.operations.push(Operation::Emit(slot));
        }
    }

    /// A window's first results come before those of any row that arrives at its watermark.
    fn fire_windows(&mut self, watermark: Watermark) {
        self.reached = self.reached.max(watermark);
        while let Some((last_ms, first_row, slot)) = self.unfired.pop_due(watermark.0) {
            self.emit(slot, [last_ms, i64::MIN + first_row]);
        }
    }

    /// Emits a group's results after those of every row so far.
    fn emit_now(&mut self, slot: u32) {
        if let Some(row) = self.groups[slot].changed_by {
            self.emit(slot, [self.reached.0, row]);
        }
    }

    /// Fires all that is due at the end of a step. Returns the watermark up to which the results
    /// are complete, and the slots of the groups whose windows have expired.
    fn finish(&mut self, now: OperatorTime) -> (Watermark, Vec<u32>) {
        let (mut watermark, mut expired) = (Watermark::START, Vec::new());
        if let Some(trigger) = &self.grouping.trigger {
            watermark = trigger.zone.wall_watermark(now.watermark);
            let expiry = trigger.zone.wall_watermark(now.watermark.less(trigger.lateness_ms));
            self.fire_windows(watermark);
            while let Some((_, _, slot)) = self.expiring.pop_due(expiry.0) {
                self.emit_now(slot);
                expired.push(slot);
            }
        }
        let is_last = now.watermark == Watermark::END;
        if is_last && self.grouping.trigger.is_none() && self.grouping.firing == Firing::OnTime {
            let slots = Vec::from_iter(self.groups.iter().map(|(slot, _)| slot));
            slots.into_iter().for_each(|slot| self.emit_now(slot));
        }
        let now_ms = if is_last { i64::MAX } else { now.now_ms };
        while let Some((alarm_ms, _, slot)) = self.alarms.pop_due(now_ms) {
            if self.groups[slot].alarm_ms == Some(alarm_ms) {
                self.emit_now(slot);
            }
        }
        (watermark, expired)
    }

    /// With no keys, there is a result even if there are no rows.
    fn emit_global_group(&mut self) -> Result<()> {
        if self.has_forgotten {
            return Ok(());
        }
        self.groups.intern(&[], 0)?;
        let slot = self.groups.slot_of(0).unwrap_or_else(|| self.groups.open(0));
        let group = &mut self.groups[slot];
        if group.emitted.is_none() {
            (group.rows, group.changed_by) = (1, Some(i64::MAX));
            self.emit_now(slot);
        }
        Ok(())
    }

    fn apply_operations(&mut self, rows: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let (operations, emissions) =
            (std::mem::take(&mut self.operations), std::mem::take(&mut self.emissions));
        let mut results = Vec::new();
        for (call, accumulator) in self.grouping.calls.iter().zip(&mut self.accumulators) {
            results.push(accumulator.apply(
                &call.arguments(rows)?,
                &operations,
                self.groups.capacity(),
            )?);
        }
        if emissions.is_empty() {
            return Ok(Vec::new());
        }
        self.emitted.add(results, emissions.len());

        let dead = |emission: &Emission| {
            usize::from(emission.old.is_some()) + usize::from(emission.new.is_none())
        };
        self.emitted.release(emissions.iter().map(dead).sum());
        let slots = Vec::from_iter(emissions.iter().map(|emission| emission.slot));
        let (mut batches, mut rest) = (Vec::new(), emissions.as_slice());
        for slots in self.groups.chunks(&slots) {
            let (keys, emissions) =
                (self.groups.keys(slots.iter().copied())?, &rest[..slots.len()]);
            batches.extend(changes(&self.grouping, emissions, &keys, &self.emitted)?);
            rest = &rest[slots.len()..];
        }
        Ok(batches)
    }

    /// The watermark at which a group next has something to do.
    fn deadline_ms(&self, group: &Group) -> Option<i64> {
        match (&self.grouping.trigger, group.last_ms) {
            (Some(trigger), Some(last_ms)) => {
                let wait_ms = if self.reached.0 < last_ms { 0 } else { trigger.lateness_ms };
                Some(trigger.zone.deadline_ms(last_ms).saturating_add(wait_ms))
            }
            _ => group.changed_by.map(|_| Watermark::END.0),
        }
    }

    fn close(&mut self, slot: u32) {
        if self.groups.close(slot).emitted.is_some() {
            self.emitted.release(1);
            self.has_forgotten = true;
        }
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.clear(slot));
    }
}

impl Shard for GroupShard {
    fn advance(&mut self, mut inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let input = inputs.swap_remove(0).gather()?;
        self.add(&input, now.now_ms)?;
        let (settled, expired) = self.finish(now);
        if self.is_keyless && now.watermark == Watermark::END {
            self.emit_global_group()?;
        }
        // For the rows of sessions, every step ends with `Watermark::END`, and the next starts
        // over.
        if now.watermark == Watermark::END {
            self.reached = Watermark::START;
        }
        let rows = self.apply_operations(&input.rows)?;
        expired.into_iter().for_each(|slot| self.close(slot));
        if self.groups.is_sweep_due() {
            self.sweep(now)?;
        }
        Ok(ShardOutput::new(rows, settled))
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        state.delta.summarize(&(self.reached, self.has_forgotten))?;
        for chunk in state.changed_keys(&mut self.groups)? {
            let groups = chunk.slots.iter().map(|slot| &self.groups[*slot]);
            let states = self.accumulators.iter_mut().map(|it| it.save(&chunk.slots));
            state.add_keys(
                &chunk,
                [pack_all(groups.clone())].into_iter().chain(states).collect::<Result<_>>()?,
            )?;
            let emitted =
                groups.enumerate().filter_map(|(at, group)| Some((at, group.emitted?, ())));
            state.add_rows(
                ROWS_TABLE,
                (&chunk, &self.emitted),
                &Vec::from_iter(emitted),
                |_| Ok(Vec::new()),
            )?;
            state.add_deadlines(Deadline::Watermark, &chunk, |slot| {
                self.deadline_ms(&self.groups[slot])
            })?;
            state.add_deadlines(Deadline::Clock, &chunk, |slot| {
                let Group { alarm_ms, last_row_ms, .. } = self.groups[slot];
                alarm_ms.or(self.grouping.ttl_ms.map(|ttl_ms| last_row_ms.saturating_add(ttl_ms)))
            })?;
        }
        Ok(())
    }

    fn sweep(&mut self, OperatorTime { now_ms, .. }: OperatorTime) -> Result<()> {
        // A window's group has timers, which close it.
        let is_empty = |group: &Group| {
            group.rows == 0 && group.changed_by.is_none() && group.last_ms.is_none()
        };
        let unused = self.groups.iter().filter(|(_, g)| is_empty(g) || self.is_idle(g, now_ms));
        unused.map(|(slot, _)| slot).collect::<Vec<_>>().into_iter().for_each(|s| self.close(s));
        self.groups.forget_keys()?;
        if self.emitted.is_wasteful() {
            self.emitted.compact(
                self.groups.iter_mut().filter_map(|(_, g)| g.emitted.as_mut()).collect(),
            )?;
        }
        Ok(())
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        let summaries = state.summaries::<(Watermark, bool)>()?;
        // Shards differ in the middle of a step. The slowest may still have windows to fire.
        let lowest = summaries.iter().map(|(reached, _)| *reached).min();
        self.reached = self.reached.max(lowest.unwrap_or(Watermark::START));
        self.has_forgotten |= summaries.iter().any(|(_, has_forgotten)| *has_forgotten);
        for (slots, values) in state.keys(&mut self.groups)? {
            for (slot, row) in slots.iter().zip(0..) {
                self.place(*slot, unpack_at(&values[0], row)?);
            }
            let mut accumulators = self.accumulators.iter_mut().zip(&values[1..]);
            accumulators
                .try_for_each(|(accumulator, states)| accumulator.restore(&slots, states))?;
        }
        for (slots, results) in state.slot_rows(ROWS_TABLE)? {
            let block = self.emitted.next_block();
            for (slot, row) in slots.iter().zip(0..) {
                self.groups[*slot].emitted = Some(RowAddress { block, row });
            }
            self.emitted.add(results, slots.len());
        }
        Ok(())
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.unfired.first_ms().map(|last_ms| last_ms + 1)
    }

    fn size_bytes(&self) -> usize {
        let timers = [&self.unfired, &self.expiring, &self.alarms].map(Timers::size_bytes);
        let accumulators: usize =
            self.accumulators.iter().map(|accumulator| accumulator.size_bytes()).sum();
        self.groups.size_bytes()
            + self.emitted.size_bytes()
            + accumulators
            + timers.iter().sum::<usize>()
    }
}
