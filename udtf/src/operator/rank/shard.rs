//! The Top-N of some keys: what each row does to them, and what is then emitted.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int8Array, Int64Array, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Int8Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::changes::Emitted;
use super::spec::{SMALL_LIMIT, TopNEmit, TopNOperator};
use super::top_rows::{Move, SortKey, TopRows};
use crate::aggregate::evaluate;
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, ROWS_TABLE, Shard, ShardInput, ShardOutput,
    ShardRows, StateReader, StateWriter, declare_keys, strs,
};
use crate::state::{
    Deadline, Rank, RowAddress, RowStore, Slots, StateSchema, Timers, pack_all, ranked, row_hashes,
    take_all, unnamed, unpack_at,
};
use crate::stream::Change;
use crate::time::{Timestamp, Watermark, to_millis};

/// About the most updates of ranks that are in memory at once, for a larger limit.
const MAX_RANK_UPDATES: usize = 1 << 18;

impl KeyedOperator for TopNOperator {
    fn name(&self) -> &'static str {
        "TopNExec"
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        Ok(Box::new(TopShard::new(self, key_types)?))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, ["partition"]);
        schema.declare(ROWS_TABLE, strs(&names.inputs[0]).chain(["arrival"]));
    }

    fn describe_wait(&self, due_ms: i64) -> String {
        format!("the window that ends at {}", Timestamp(due_ms))
    }

    fn keeps_watermark(&self) -> bool {
        true
    }

    /// A row that enters updates every rank beneath its own. Input that updates is not divided,
    /// since the halves of an update must come together.
    fn max_portion_rows(&self) -> Option<usize> {
        let shows_each_rank = matches!(self.emit, TopNEmit::EachRow) && self.is_numbered;
        (shows_each_rank && self.limit > SMALL_LIMIT && self.kinds.is_none())
            .then(|| MAX_RANK_UPDATES.div_ceil(self.limit))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct RankedKey {
    #[serde(skip)]
    top_rows: TopRows,
    /// The sequence number of the key's first row.
    first_row: i64,
    /// The watermark at which it emits its rows, if it does so once.
    due_ms: Option<i64>,
    /// The processing time of the key's last row, for TTL.
    last_row_ms: i64,
    /// Its position in [`TopShard::changed`], if its top rows differ from those that it last
    /// emitted. Between steps it is `None`.
    #[serde(skip)]
    changed_at: Option<u32>,
}

/// A key whose top rows changed: its slot, the first row that changed them, and the old top rows.
type Changed = (u32, i64, Emitted);

/// Maps a row and its tie-breaker to its sort key, and to its hash if rows can be retracted.
type SortKeyFn = Box<dyn Fn(usize, i64) -> (SortKey, Option<u64>)>;

struct TopShard {
    top: Arc<TopNOperator>,
    converter: RowConverter,
    keys: Slots<RankedKey>,
    store: RowStore,
    timers: Timers,
    /// The work of the current step. A result has its row, its number and its kind.
    changed: Vec<Changed>,
    results: Vec<(RowAddress, usize, Change, Rank)>,
    swept_bytes: usize,
    /// Whether the log has told of a retraction that found no row.
    has_missed: bool,
}

impl TopShard {
    fn new(top: Arc<TopNOperator>, key_types: &[DataType]) -> Result<Self> {
        let field =
            |(of, options): &(DataType, _)| SortField::new_with_options(of.clone(), *options);
        Ok(Self {
            converter: RowConverter::new(top.order_types.iter().map(field).collect())?,
            keys: Slots::new(key_types)?,
            store: RowStore::default(),
            timers: Timers::default(),
            changed: Vec::new(),
            results: Vec::new(),
            swept_bytes: 0,
            has_missed: false,
            top,
        })
    }

    /// Stores `rows`. Returns their block, and the function that computes their sort keys.
    fn admit(&mut self, rows: &RecordBatch) -> Result<(u32, SortKeyFn)> {
        let (order, block) = (evaluate(&self.top.order, rows)?, self.store.next_block());
        let values = (!order.is_empty()).then(|| self.converter.convert_columns(&order));
        let (values, visible) = (values.transpose()?, &rows.columns()[..self.top.query_columns]);
        let identity = self.top.identity.iter().map(|at| Arc::clone(&visible[*at])).chain(order);
        let hashes = self.top.kinds.map(|_| row_hashes(identity, rows.num_rows())).transpose()?;
        self.store.add(visible.to_vec(), rows.num_rows());
        let judge = move |row, tie| {
            let values = values.as_ref().map_or(&[][..], |values| values.row(row).data());
            (SortKey { values: values.into(), tie }, hashes.as_ref().map(|hashes| hashes[row]))
        };
        Ok((block, Box::new(judge)))
    }

    fn is_idle(&self, key: &RankedKey, now_ms: i64) -> bool {
        self.top.ttl_ms.is_some_and(|ttl_ms| now_ms.saturating_sub(key.last_row_ms) >= ttl_ms)
    }

    fn add(&mut self, input: &ShardRows, now_ms: i64) -> Result<()> {
        let (ShardRows { rows, keys, numbers }, top) = (input, Arc::clone(&self.top));
        let (block, judge) = self.admit(rows)?;
        let kinds = top.kinds.map(|column| rows.column(column).as_primitive::<Int8Type>());
        let ends_ms = match top.emit {
            TopNEmit::AtWindowEnd(key, _) => Some(to_millis(&keys[key])?),
            _ => None,
        };
        let keys = self.keys.intern(keys, rows.num_rows())?;
        for (row, (key, number)) in keys.iter().zip(numbers).enumerate() {
            let slot = self.keys.slot_of(*key).filter(|s| !self.is_idle(&self.keys[*s], now_ms));
            let slot = slot.unwrap_or_else(|| {
                let at_end = matches!(top.emit, TopNEmit::AtEnd).then_some(Watermark::END.0);
                let due_ms = ends_ms.as_ref().map(|ends_ms| ends_ms[row] - 1).or(at_end);
                let slot = self.keys.open(*key);
                self.place(slot, RankedKey { first_row: *number, due_ms, ..RankedKey::default() });
                slot
            });
            if top.ttl_ms.is_some() {
                self.keys[slot].last_row_ms = now_ms;
            }
            let judged = judge(row, if top.prefers_later { !number } else { *number });
            let change = Change::at(kinds, row);
            match change.is_retraction() {
                true => self.remove(slot, *number, judged),
                false => self.insert(slot, *number, judged, RowAddress { block, row: row as u32 }),
            }
            // An update is emitted as one change, and not as the gap between its halves.
            let is_half = change == Change::UpdateBefore
                && (keys.get(row + 1), numbers.get(row + 1)) == (Some(key), Some(&(number + 1)));
            if matches!(top.emit, TopNEmit::EachRow) && !is_half {
                self.emit_changes();
            }
        }
        self.emit_changes();
        Ok(())
    }

    fn place(&mut self, slot: u32, key: RankedKey) {
        key.due_ms.iter().for_each(|due_ms| self.timers.set((*due_ms, key.first_row, slot)));
        self.keys[slot] = key;
    }

    fn insert(
        &mut self,
        slot: u32,
        number: i64,
        judged: (SortKey, Option<u64>),
        place: RowAddress,
    ) {
        let ((sort_key, hash), limit) = (judged, self.top.limit);
        if self.keys[slot].top_rows.leads(&sort_key, limit) {
            self.note_change(slot, number);
        } else if hash.is_none() {
            return self.store.release(1);
        }
        let RankedKey { top_rows, changed_at, .. } = &mut self.keys[slot];
        let note = note_in(&mut self.changed, *changed_at);
        self.store.release(top_rows.insert((sort_key, place), hash, limit, note).into());
    }

    fn remove(&mut self, slot: u32, number: i64, (sort_key, hash): (SortKey, Option<u64>)) {
        self.store.release(1);

        let Some((hash, tie)) = hash.and_then(|it| Some((it, self.keys[slot].top_rows.find(it)?)))
        else {
            // With a TTL, the row came before its key expired.
            if self.top.ttl_ms.is_none() && !std::mem::replace(&mut self.has_missed, true) {
                tracing::warn!(
                    "a Top-N does not have a row that is retracted, so its results may be wrong"
                );
            }
            return;
        };
        let sort_key = SortKey { tie, ..sort_key };
        if self.keys[slot].top_rows.leads(&sort_key, self.top.limit) {
            self.note_change(slot, number);
        }
        let RankedKey { top_rows, changed_at, .. } = &mut self.keys[slot];
        top_rows.remove(&sort_key, hash, note_in(&mut self.changed, *changed_at));
        self.store.release(1);
    }

    /// Remembers what the key emitted last. Call it before the top rows change.
    fn note_change(&mut self, slot: u32, number: i64) {
        let key = &mut self.keys[slot];
        if key.due_ms.is_none() && key.changed_at.is_none() {
            key.changed_at = Some(self.changed.len() as u32);
            self.changed.push((slot, number, Emitted::new(&key.top_rows, self.top.limit)));
        }
    }

    fn emit_changes(&mut self) {
        for (slot, number, shown) in self.changed.drain(..) {
            self.keys[slot].changed_at = None;
            let top_rows = &self.keys[slot].top_rows;
            let changes = match self.top.is_numbered || self.top.limit == 1 {
                true => shown.changes_by_rank(top_rows),
                false => shown.changes_by_row(top_rows),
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

    fn close(&mut self, slot: u32) -> TopRows {
        let top_rows = self.keys.close(slot).top_rows;
        self.store.release(top_rows.all().count());
        top_rows
    }

    /// The results of a step that had the rows `input`.
    fn take_results(&mut self, input: Option<&ShardRows>) -> Result<Vec<RecordBatch>> {
        let arrivals = input.zip(self.top.time.as_ref()).map(|(input, time)| -> Result<_> {
            Ok((time.exact_arrivals(&input.rows, &self.top.monitor)?, &input.numbers))
        });
        let arrivals = arrivals.transpose()?;
        let results = std::mem::take(&mut self.results);
        let addresses = Vec::from_iter(results.iter().map(|it| it.0));
        let batch = |range: Range<usize>| {
            let (mut columns, results) =
                (self.store.gather(&addresses[range.clone()])?, &results[range]);
            let numbers = UInt64Array::from_iter_values(results.iter().map(|it| it.1 as u64 + 1));
            let kinds = Int8Array::from_iter_values(results.iter().map(|it| it.2 as i8));
            columns.extend([Arc::new(numbers) as ArrayRef, Arc::new(kinds)]);
            if let Some((arrivals, numbers)) = &arrivals {
                let cause =
                    |[_, number, _]: Rank| numbers.partition_point(|it| *it < number) as u32;
                let causes = Vec::from_iter(results.iter().map(|it| cause(it.3)));
                columns.extend(take_all(std::slice::from_ref(arrivals), &causes)?);
            }
            ranked(columns, &Vec::from_iter(results.iter().map(|it| it.3)))
        };
        self.store.chunk_ranges(&addresses).into_iter().map(batch).collect()
    }
}

/// Notes the moves of a key's rows, if the key is `at` a position of `changed`.
fn note_in(changed: &mut [Changed], at: Option<u32>) -> impl FnMut(&SortKey, RowAddress, Move) {
    move |sort_key: &SortKey, place, how| {
        if let Some(at) = at {
            changed[at as usize].2.note(sort_key, place, how);
        }
    }
}

impl Shard for TopShard {
    fn advance(&mut self, mut inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let input = inputs.pop().filter(|it| !it.is_empty()).map(ShardInput::gather).transpose()?;
        input.iter().try_for_each(|input| self.add(input, now.now_ms))?;
        let settled = match self.top.emit {
            TopNEmit::AtWindowEnd(_, zone) => zone.wall_watermark(now.watermark),
            _ => now.watermark,
        };
        self.fire(settled);
        let rows = self.take_results(input.as_ref())?;
        if self.keys.is_sweep_due() {
            self.sweep(now)?;
        }
        Ok(ShardOutput::new(rows, settled))
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        for chunk in state.changed_keys(&mut self.keys)? {
            let keys = chunk.slots.iter().map(|slot| &self.keys[*slot]);
            state.add_keys(&chunk, vec![pack_all(keys.clone())?])?;
            let rows = keys.enumerate().flat_map(|(at, key)| {
                key.top_rows.all().map(move |(tie, address)| (at, address, tie))
            });
            state.add_rows(ROWS_TABLE, (&chunk, &self.store), &Vec::from_iter(rows), |ties| {
                Ok(vec![Arc::new(Int64Array::from_iter_values(ties.into_iter().copied()))])
            })?;
            state.add_deadlines(Deadline::Watermark, &chunk, |slot| match self.top.emit {
                TopNEmit::AtWindowEnd(_, zone) => Some(zone.deadline_ms(self.keys[slot].due_ms?)),
                _ => self.keys[slot].due_ms,
            })?;
            let expiry_ms =
                |slot: u32| Some(self.keys[slot].last_row_ms.saturating_add(self.top.ttl_ms?));
            state.add_deadlines(Deadline::Clock, &chunk, expiry_ms)?;
        }
        Ok(())
    }

    fn sweep(&mut self, OperatorTime { now_ms, .. }: OperatorTime) -> Result<()> {
        let is_unused = |key: &RankedKey| {
            key.due_ms.is_none() && (key.top_rows.is_empty() || self.is_idle(key, now_ms))
        };
        let unused = self.keys.iter().filter(|(_, key)| is_unused(key)).map(|(slot, _)| slot);
        unused.collect::<Vec<_>>().into_iter().for_each(|slot| drop(self.close(slot)));
        if self.store.is_wasteful() {
            let addresses = self.keys.iter_mut().flat_map(|(_, key)| key.top_rows.addresses_mut());
            self.store.compact(addresses.collect())?;
        }
        self.swept_bytes = self.keys.iter().map(|(_, key)| key.top_rows.size_bytes()).sum();
        self.keys.forget_keys()
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        for (slots, values) in state.keys(&mut self.keys)? {
            for (slot, row) in slots.iter().zip(0..) {
                self.place(*slot, unpack_at(&values[0], row)?);
            }
        }
        for (slots, columns) in state.slot_rows(ROWS_TABLE)? {
            let rows = unnamed(columns)?;
            let (block, judge) = self.admit(&rows)?;
            let ties = rows.column(self.top.query_columns).as_primitive::<Int64Type>();
            for (row, slot) in slots.into_iter().enumerate() {
                let (sort_key, hash) = judge(row, ties.value(row));
                let entry = (sort_key, RowAddress { block, row: row as u32 });
                self.keys[slot].top_rows.insert(entry, hash, self.top.limit, |_, _, _| {});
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
