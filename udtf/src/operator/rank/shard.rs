//! The Top-N of some keys: what each row does to them, and what is then shown.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int8Array, Int64Array, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Int8Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use serde::{Deserialize, Serialize};

use super::changes::Shown;
use super::leaders::{Leaders, Move, Standing};
use super::{Showing, TopN};
use crate::aggregate::evaluate;
use crate::operator::keyed::{Arrivals, Moment, Rank, Restoring, Results, Saving, Shard, ranked};
use crate::state::{Place, Slots, Store, Timers, pack_all, unnamed, unpack_at};
use crate::step::Change;
use crate::time::{Watermark, to_millis};

#[derive(Default, Serialize, Deserialize)]
struct Key {
    #[serde(skip)]
    leaders: Leaders,
    /// The number of the row that began it.
    first_row: i64,
    /// The watermark at which it gives its rows, if it does so once.
    due_ms: Option<i64>,
    /// By the clock.
    last_row_ms: i64,
    /// Its position in [`TopShard::changed`], if its leaders are not what it last showed. Between
    /// steps they always are.
    #[serde(skip)]
    changed_at: Option<u32>,
}

/// A key whose leaders have changed: its slot, the row that began that, and what it had shown.
type Changed = (u32, i64, Shown);

/// Where a row would stand, and its hash if rows can be taken back.
type Judge = Box<dyn Fn(usize, i64) -> (Standing, Option<u64>)>;

pub(super) struct TopShard {
    top: Arc<TopN>,
    converter: RowConverter,
    keys: Slots<Key>,
    store: Store,
    timers: Timers,
    /// The work of the current step. A result has its row, its number and its kind.
    changed: Vec<Changed>,
    results: Vec<(Place, usize, Change, Rank)>,
    swept_bytes: usize,
}

impl TopShard {
    pub(super) fn new(top: Arc<TopN>, key_types: &[DataType]) -> Result<Self> {
        let field =
            |(of, options): &(DataType, _)| SortField::new_with_options(of.clone(), *options);
        Ok(Self {
            converter: RowConverter::new(top.order_types.iter().map(field).collect())?,
            keys: Slots::new(key_types)?,
            store: Store::default(),
            timers: Timers::default(),
            changed: Vec::new(),
            results: Vec::new(),
            swept_bytes: 0,
            top,
        })
    }

    /// Stores `rows`, and gives their block and a judge of them.
    fn admit(&mut self, rows: &RecordBatch) -> Result<(u32, Judge)> {
        let (order, block) = (evaluate(&self.top.order, rows)?, self.store.next_block());
        let values = (!order.is_empty()).then(|| self.converter.convert_columns(&order));
        let (values, visible) = (values.transpose()?, &rows.columns()[..self.top.visible_columns]);
        let mut hashes = self.top.changes.map(|_| vec![0; rows.num_rows()]);
        if let Some(hashes) = &mut hashes {
            // Hashing skips a NULL, and so could not tell (1, NULL) from (NULL, 1).
            let nulls = visible.iter().map(|it| Ok(Arc::new(arrow::compute::is_null(it)?) as _));
            let columns = [visible, &nulls.collect::<Result<Vec<ArrayRef>>>()?].concat();
            create_hashes(&columns, &RandomState::with_seed(0x7261_6e6b), hashes)?;
        }
        self.store.add(visible.to_vec(), rows.num_rows());
        let judge = move |row, tie| {
            let values = values.as_ref().map_or(&[][..], |values| values.row(row).data());
            (Standing { values: values.into(), tie }, hashes.as_ref().map(|hashes| hashes[row]))
        };
        Ok((block, Box::new(judge)))
    }

    fn is_idle(&self, key: &Key, now_ms: i64) -> bool {
        self.top.ttl_ms.is_some_and(|ttl_ms| now_ms - key.last_row_ms >= ttl_ms)
    }

    fn add(&mut self, arrivals: &Arrivals, now_ms: i64) -> Result<()> {
        let (Arrivals { rows, keys, numbers }, top) = (arrivals, Arc::clone(&self.top));
        let (block, judge) = self.admit(rows)?;
        let kinds = top.changes.map(|column| rows.column(column).as_primitive::<Int8Type>());
        let ends_ms = match top.showing {
            Showing::AtWindowEnd(key, _) => Some(to_millis(&keys[key])?),
            _ => None,
        };
        let keys = self.keys.intern(keys, rows.num_rows())?;
        for (row, (key, number)) in keys.iter().zip(numbers).enumerate() {
            let slot = self.keys.slot_of(*key).filter(|s| !self.is_idle(&self.keys[*s], now_ms));
            let slot = slot.unwrap_or_else(|| {
                let at_end = matches!(top.showing, Showing::AtEnd).then_some(Watermark::END.0);
                let due_ms = ends_ms.as_ref().map(|ends_ms| ends_ms[row] - 1).or(at_end);
                let slot = self.keys.open(*key);
                self.place(slot, Key { first_row: *number, due_ms, ..Key::default() });
                slot
            });
            if top.ttl_ms.is_some() {
                self.keys[slot].last_row_ms = now_ms;
            }
            let judged = judge(row, if top.prefers_later { !number } else { *number });
            let change = Change::at(kinds, row);
            match change.is_removal() {
                true => self.remove(slot, *number, judged),
                false => self.insert(slot, *number, judged, Place { block, row: row as u32 }),
            }
            // An update is shown as one change, and not as the gap between its halves.
            let is_half = change == Change::UpdateBefore
                && (keys.get(row + 1), numbers.get(row + 1)) == (Some(key), Some(&(number + 1)));
            if matches!(top.showing, Showing::EachRow) && !is_half {
                self.show_changes();
            }
        }
        self.show_changes();
        Ok(())
    }

    fn place(&mut self, slot: u32, key: Key) {
        key.due_ms.iter().for_each(|due_ms| self.timers.set((*due_ms, key.first_row, slot)));
        self.keys[slot] = key;
    }

    fn insert(&mut self, slot: u32, number: i64, judged: (Standing, Option<u64>), place: Place) {
        let ((standing, hash), limit) = (judged, self.top.limit);
        if self.keys[slot].leaders.leads(&standing, limit) {
            self.note_change(slot, number);
        } else if hash.is_none() {
            return self.store.release(1);
        }
        let Key { leaders, changed_at, .. } = &mut self.keys[slot];
        let note = note_in(&mut self.changed, *changed_at);
        self.store.release(leaders.insert((standing, place), hash, limit, note).into());
    }

    fn remove(&mut self, slot: u32, number: i64, (standing, hash): (Standing, Option<u64>)) {
        self.store.release(1);
        // A row that is not there was given before its key expired.
        let Some((hash, tie)) = hash.and_then(|it| Some((it, self.keys[slot].leaders.find(it)?)))
        else {
            return;
        };
        let standing = Standing { tie, ..standing };
        if self.keys[slot].leaders.leads(&standing, self.top.limit) {
            self.note_change(slot, number);
        }
        let Key { leaders, changed_at, .. } = &mut self.keys[slot];
        leaders.remove(&standing, hash, note_in(&mut self.changed, *changed_at));
        self.store.release(1);
    }

    /// Call it before the leaders change.
    fn note_change(&mut self, slot: u32, number: i64) {
        let key = &mut self.keys[slot];
        if key.due_ms.is_none() && key.changed_at.is_none() {
            key.changed_at = Some(self.changed.len() as u32);
            self.changed.push((slot, number, Shown::new(&key.leaders, self.top.limit)));
        }
    }

    fn show_changes(&mut self) {
        for (slot, number, shown) in self.changed.drain(..) {
            self.keys[slot].changed_at = None;
            let leaders = &self.keys[slot].leaders;
            let changes = match self.top.is_numbered || self.top.limit == 1 {
                true => shown.changes_by_rank(leaders),
                false => shown.changes_by_row(leaders),
            };
            let rank = |order| [Watermark::START.0, number, order];
            self.results
                .extend(changes.into_iter().zip(0..).map(|(c, n)| (c.0, c.1, c.2, rank(n))));
        }
    }

    fn fire(&mut self, watermark: Watermark) {
        while let Some((due_ms, first_row, slot)) = self.timers.pop_due(watermark.0) {
            for (at, (_, place)) in self.close(slot).top().enumerate() {
                self.results.push((place, at, Change::Insert, [due_ms, first_row, at as i64]));
            }
        }
    }

    fn close(&mut self, slot: u32) -> Leaders {
        let leaders = self.keys.close(slot).leaders;
        self.store.release(leaders.all().count());
        leaders
    }

    fn take_results(&mut self) -> Result<Option<RecordBatch>> {
        let results = std::mem::take(&mut self.results);
        if results.is_empty() {
            return Ok(None);
        }
        let mut columns = self.store.gather(results.iter().map(|it| it.0))?;
        let numbers = UInt64Array::from_iter_values(results.iter().map(|it| it.1 as u64 + 1));
        let kinds = Int8Array::from_iter_values(results.iter().map(|it| it.2 as i8));
        columns.extend([Arc::new(numbers) as ArrayRef, Arc::new(kinds)]);
        ranked(columns, &Vec::from_iter(results.iter().map(|it| it.3))).map(Some)
    }

    fn sweep(&mut self, now_ms: i64) -> Result<()> {
        let is_unused = |key: &Key| {
            key.due_ms.is_none() && (key.leaders.is_empty() || self.is_idle(key, now_ms))
        };
        let unused = self.keys.iter().filter(|(_, key)| is_unused(key)).map(|(slot, _)| slot);
        unused.collect::<Vec<_>>().into_iter().for_each(|slot| drop(self.close(slot)));
        if self.store.is_mostly_dead() {
            let places = self.keys.iter_mut().flat_map(|(_, key)| key.leaders.places_mut());
            self.store.keep(places.collect())?;
        }
        self.swept_bytes = self.keys.iter().map(|(_, key)| key.leaders.size_bytes()).sum();
        self.keys.forget_keys()
    }
}

/// Notes the moves of a key's rows, if the key is `at` a position of `changed`.
fn note_in(changed: &mut [Changed], at: Option<u32>) -> impl FnMut(&Standing, Place, Move) {
    move |standing: &Standing, place, how| {
        if let Some(at) = at {
            changed[at as usize].2.note(standing, place, how);
        }
    }
}

impl Shard for TopShard {
    fn advance(&mut self, arrivals: Arrivals, moment: Moment) -> Result<Results> {
        if !arrivals.numbers.is_empty() {
            self.add(&arrivals, moment.now_ms)?;
        }
        let settled = match self.top.showing {
            Showing::AtWindowEnd(_, zone) => zone.wall_watermark(moment.watermark),
            _ => moment.watermark,
        };
        self.fire(settled);
        let rows = self.take_results()?;
        if self.keys.is_sweep_due() {
            self.sweep(moment.now_ms)?;
        }
        Ok(Results { rows, settled })
    }

    fn save(&mut self, mut saving: Saving) -> Result<()> {
        let slots = saving.changed(&mut self.keys);
        let keys = pack_all(slots.iter().map(|slot| &self.keys[*slot]))?;
        saving.add_keys(&self.keys, &slots, vec![keys])?;
        let rows_of = |slot: u32| self.keys[slot].leaders.all().map(move |row| (slot, row));
        let (slots, (ties, places)): (Vec<_>, (Vec<_>, Vec<_>)) =
            slots.into_iter().flat_map(rows_of).unzip();
        let mut columns = self.store.gather(places)?;
        columns.push(Arc::new(Int64Array::from(ties)));
        saving.add_rows(&slots, columns)
    }

    fn restore(&mut self, mut restoring: Restoring) -> Result<()> {
        for (slots, values) in restoring.keys(&mut self.keys)? {
            for (slot, row) in slots.iter().zip(0..) {
                self.place(*slot, unpack_at(&values[0], row)?);
            }
        }
        for rows in restoring.rows() {
            let (slots, columns) = rows?;
            let rows = unnamed(columns)?;
            let (block, judge) = self.admit(&rows)?;
            let ties = rows.column(self.top.visible_columns).as_primitive::<Int64Type>();
            for (row, slot) in slots.into_iter().enumerate() {
                let (standing, hash) = judge(row, ties.value(row));
                let entry = (standing, Place { block, row: row as u32 });
                self.keys[slot].leaders.insert(entry, hash, self.top.limit, |_, _, _| {});
            }
        }
        Ok(())
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.timers.first_ms()?.checked_add(1)
    }

    fn size_bytes(&self) -> usize {
        self.keys.size_bytes()
            + self.store.size_bytes()
            + self.timers.size_bytes()
            + self.swept_bytes
    }
}
