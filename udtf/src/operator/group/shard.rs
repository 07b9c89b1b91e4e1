//! The groups of some keys: what each row does to them, and when they give their results.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int8Type};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::changes::{Turn, changes};
use super::{Firing, Grouping};
use crate::aggregate::{Op, Player, Removal, aggregate_player};
use crate::operator::keyed::{Arrivals, Moment, Restoring, Results, Saving, Shard};
use crate::state::{Place, Slots, Store, Timers, pack_all, unpack_at};
use crate::step::Change;
use crate::time::{Watermark, to_millis};

#[derive(Default, Serialize, Deserialize)]
struct Group {
    /// The number of the row that began it.
    first_row: i64,
    rows: i64,
    /// The last millisecond of its window.
    last_ms: Option<i64>,
    /// The results that it gave last.
    #[serde(skip)]
    shown: Option<Place>,
    /// The number of its last row, if it has not given its results since.
    changed_by: Option<i64>,
    /// When, by the clock, it next gives them.
    alarm_ms: Option<i64>,
    /// By the clock.
    last_row_ms: i64,
}

pub(super) struct GroupShard {
    grouping: Arc<Grouping>,
    is_keyless: bool,
    /// Whether a group has been let go while its results stood.
    has_forgotten: bool,
    groups: Slots<Group>,
    players: Vec<Box<dyn Player>>,
    shown: Store,
    /// The last milliseconds of windows: of those that have yet to fire, and of all.
    unfired: Timers,
    expiring: Timers,
    /// By the clock.
    alarms: Timers,
    /// The highest watermark so far, on the wall clock. It ranks the results of windows.
    reached: Watermark,
    /// The work of the current step.
    script: Vec<Op>,
    turns: Vec<Turn>,
}

impl GroupShard {
    pub(super) fn new(grouping: Arc<Grouping>, key_types: &[DataType]) -> Result<Self> {
        let removal = if grouping.changes.is_some() { Removal::Any } else { Removal::Never };
        let players = grouping.calls.iter().map(|call| aggregate_player(call, removal));
        Ok(Self {
            is_keyless: key_types.is_empty(),
            has_forgotten: false,
            groups: Slots::new(key_types)?,
            players: players.collect::<Result<_>>()?,
            shown: Store::default(),
            unfired: Timers::default(),
            expiring: Timers::default(),
            alarms: Timers::default(),
            reached: Watermark::START,
            script: Vec::new(),
            turns: Vec::new(),
            grouping,
        })
    }

    fn is_idle(&self, group: &Group, now_ms: i64) -> bool {
        let has_expired = |ttl_ms| now_ms - group.last_row_ms >= ttl_ms;
        group.changed_by.is_none() && self.grouping.ttl_ms.is_some_and(has_expired)
    }

    fn add(&mut self, arrivals: &Arrivals, now_ms: i64) -> Result<()> {
        let Arrivals { rows, keys, numbers } = arrivals;
        let grouping = Arc::clone(&self.grouping);
        let kinds = grouping.changes.map(|column| rows.column(column).as_primitive::<Int8Type>());
        let window = grouping.trigger.as_ref().map(|trigger| -> Result<_> {
            Ok((trigger, to_millis(rows.column(trigger.end.position))?, trigger.end.marks(rows)))
        });
        let window = window.transpose()?;
        for (row, key) in self.groups.intern(keys, rows.num_rows())?.into_iter().enumerate() {
            let (number, mut firing) = (numbers[row], grouping.firing);
            if let Some((trigger, ends_ms, mark_of)) = &window {
                if row == 0 || mark_of(row) != mark_of(row - 1) {
                    self.fire_windows(trigger.zone.wall_watermark(mark_of(row)));
                }
                if self.reached.0 < ends_ms[row] - 1 {
                    firing = trigger.early;
                }
            }
            let is_removal = Change::at(kinds, row).is_removal();
            let slot = self.groups.slot_of(key).filter(|s| !self.is_idle(&self.groups[*s], now_ms));
            // Such a row was given before its key expired.
            if is_removal && slot.is_none_or(|slot| self.groups[slot].rows == 0) {
                self.script.push(Op::Skip);
                continue;
            }
            let last_ms = window.as_ref().map(|(_, ends_ms, _)| ends_ms[row] - 1);
            let slot = slot.unwrap_or_else(|| self.begin(key, number, last_ms));
            self.script.push(if is_removal { Op::Remove(slot) } else { Op::Add(slot) });
            let group = &mut self.groups[slot];
            group.rows += if is_removal { -1 } else { 1 };
            (group.changed_by, group.last_row_ms) = (Some(number), now_ms);
            match firing {
                Firing::EachRow => self.give_now(slot),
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

    /// Gives a group's results, if it has had a row since it last did.
    fn give(&mut self, slot: u32, rank: [i64; 2]) {
        let group = &mut self.groups[slot];
        group.alarm_ms = None;
        if group.changed_by.take().is_some() {
            let place = Place { block: self.shown.next_block(), row: self.turns.len() as u32 };
            let new = (group.rows > 0).then_some(place);
            self.turns.push(Turn {
                slot,
                rank,
                old: std::mem::replace(&mut group.shown, new),
                new,
            });
            self.script.push(Op::Give(slot));
        }
    }

    /// A window's first results come before those of any row that arrives at its watermark.
    fn fire_windows(&mut self, watermark: Watermark) {
        self.reached = self.reached.max(watermark);
        while let Some((last_ms, first_row, slot)) = self.unfired.pop_due(watermark.0) {
            self.give(slot, [last_ms, i64::MIN + first_row]);
        }
    }

    /// Gives a group's results after those of every row so far.
    fn give_now(&mut self, slot: u32) {
        if let Some(row) = self.groups[slot].changed_by {
            self.give(slot, [self.reached.0, row]);
        }
    }

    /// Fires all that is due at the end of a step. Gives the watermark that ranks have reached,
    /// and the groups whose windows have expired.
    fn finish(&mut self, moment: Moment) -> (Watermark, Vec<u32>) {
        let (mut watermark, mut expired) = (Watermark::START, Vec::new());
        if let Some(trigger) = &self.grouping.trigger {
            watermark = trigger.zone.wall_watermark(moment.watermark);
            let expiry = trigger.zone.wall_watermark(moment.watermark.less(trigger.lateness_ms));
            self.fire_windows(watermark);
            while let Some((_, _, slot)) = self.expiring.pop_due(expiry.0) {
                self.give_now(slot);
                expired.push(slot);
            }
        }
        let is_last = moment.watermark == Watermark::END;
        if is_last && self.grouping.trigger.is_none() && self.grouping.firing == Firing::OnTime {
            let slots = Vec::from_iter(self.groups.iter().map(|(slot, _)| slot));
            slots.into_iter().for_each(|slot| self.give_now(slot));
        }
        let now_ms = if is_last { i64::MAX } else { moment.now_ms };
        while let Some((alarm_ms, _, slot)) = self.alarms.pop_due(now_ms) {
            if self.groups[slot].alarm_ms == Some(alarm_ms) {
                self.give_now(slot);
            }
        }
        (watermark, expired)
    }

    /// With no keys, there is a result even if there are no rows.
    fn give_only_group(&mut self) -> Result<()> {
        if self.has_forgotten {
            return Ok(());
        }
        self.groups.intern(&[], 0)?;
        let slot = self.groups.slot_of(0).unwrap_or_else(|| self.groups.open(0));
        let group = &mut self.groups[slot];
        if group.shown.is_none() {
            (group.rows, group.changed_by) = (1, Some(i64::MAX));
            self.give_now(slot);
        }
        Ok(())
    }

    fn play(&mut self, rows: &RecordBatch) -> Result<Option<RecordBatch>> {
        let (script, turns) = (std::mem::take(&mut self.script), std::mem::take(&mut self.turns));
        let mut results = Vec::new();
        for (call, player) in self.grouping.calls.iter().zip(&mut self.players) {
            results.push(player.play(&call.arguments(rows)?, &script, self.groups.capacity())?);
        }
        if turns.is_empty() {
            return Ok(None);
        }
        self.shown.add(results, turns.len());
        let keys = self.groups.keys(turns.iter().map(|turn| turn.slot))?;
        let dead = |turn: &Turn| usize::from(turn.old.is_some()) + usize::from(turn.new.is_none());
        self.shown.release(turns.iter().map(dead).sum());
        changes(&self.grouping, &turns, &keys, &self.shown)
    }

    fn close(&mut self, slot: u32) {
        if self.groups.close(slot).shown.is_some() {
            self.shown.release(1);
            self.has_forgotten = true;
        }
        self.players.iter_mut().for_each(|player| player.clear(slot));
    }

    fn sweep(&mut self, now_ms: i64) -> Result<()> {
        let is_empty = |group: &Group| group.rows == 0 && group.changed_by.is_none();
        let unused = self.groups.iter().filter(|(_, g)| is_empty(g) || self.is_idle(g, now_ms));
        unused.map(|(slot, _)| slot).collect::<Vec<_>>().into_iter().for_each(|s| self.close(s));
        self.groups.forget_keys()?;
        if self.shown.is_mostly_dead() {
            self.shown
                .keep(self.groups.iter_mut().filter_map(|(_, g)| g.shown.as_mut()).collect())?;
        }
        Ok(())
    }
}

impl Shard for GroupShard {
    fn advance(&mut self, arrivals: Arrivals, moment: Moment) -> Result<Results> {
        self.add(&arrivals, moment.now_ms)?;
        let (settled, expired) = self.finish(moment);
        if self.is_keyless && moment.watermark == Watermark::END {
            self.give_only_group()?;
        }
        // With the rows of sessions, every step is an end, and the next begins anew.
        if moment.watermark == Watermark::END {
            self.reached = Watermark::START;
        }
        let rows = self.play(&arrivals.rows)?;
        expired.into_iter().for_each(|slot| self.close(slot));
        if self.groups.is_sweep_due() {
            self.sweep(moment.now_ms)?;
        }
        Ok(Results { rows, settled })
    }

    fn save(&mut self, mut saving: Saving) -> Result<()> {
        saving.delta.summarize(&(self.reached, self.has_forgotten))?;
        let slots = saving.changed(&mut self.groups);
        let groups = pack_all(slots.iter().map(|slot| &self.groups[*slot]));
        let values = [groups].into_iter().chain(self.players.iter_mut().map(|p| p.save(&slots)));
        saving.add_keys(&self.groups, &slots, values.collect::<Result<_>>()?)?;

        let shown = slots.into_iter().filter_map(|slot| Some((slot, self.groups[slot].shown?)));
        let (slots, places): (Vec<_>, Vec<_>) = shown.unzip();
        saving.add_rows(&slots, self.shown.gather(places)?)
    }

    fn restore(&mut self, mut restoring: Restoring) -> Result<()> {
        for (reached, has_forgotten) in restoring.summaries::<(Watermark, bool)>()? {
            self.reached = self.reached.max(reached);
            self.has_forgotten |= has_forgotten;
        }
        for (slots, values) in restoring.keys(&mut self.groups)? {
            for (slot, row) in slots.iter().zip(0..) {
                self.place(*slot, unpack_at(&values[0], row)?);
            }
            let mut players = self.players.iter_mut().zip(&values[1..]);
            players.try_for_each(|(player, states)| player.restore(&slots, states))?;
        }
        for rows in restoring.rows() {
            let ((slots, results), block) = (rows?, self.shown.next_block());
            for (slot, row) in slots.iter().zip(0..) {
                self.groups[*slot].shown = Some(Place { block, row });
            }
            self.shown.add(results, slots.len());
        }
        Ok(())
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.unfired.first_ms().map(|last_ms| last_ms + 1)
    }

    fn size_bytes(&self) -> usize {
        let timers = [&self.unfired, &self.expiring, &self.alarms].map(Timers::size_bytes);
        let players: usize = self.players.iter().map(|player| player.size_bytes()).sum();
        self.groups.size_bytes() + self.shown.size_bytes() + players + timers.iter().sum::<usize>()
    }
}
