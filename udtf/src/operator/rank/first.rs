//! Deduplication that keeps each key's first row, and so never takes one back.
//!
//! By event time, rows wait until the watermark reaches them, and pass in the order of their
//! times. By the clock they pass as they arrive. Either way, a key that has passed is all its state.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;
use datafusion::common::Result;

use crate::operator::keyed::{
    Arrivals, Exchange, Keyed, Moment, Restoring, Results, Saving, Shard, TimeColumn,
};
use crate::state::{ORDER_COLUMNS, Slots, Sorter, order_columns, pack_all, unnamed, unpack_at};
use crate::step::{Marks, Monitor};
use crate::time::Watermark;

/// By event time its results end with a column of watermarks, and else with any that it is given.
pub(crate) struct KeepFirst {
    /// `None` by the clock.
    pub(crate) time: Option<TimeColumn>,
    pub(crate) visible_columns: usize,
    pub(crate) ttl_ms: Option<i64>,
    pub(crate) monitor: Monitor,
}

impl Keyed for KeepFirst {
    const NAME: &'static str = "KeepFirstExec";
    const WAITER: &'static str = "the row at";

    fn shard(self: &Arc<Self>, exchange: &Exchange) -> Result<Box<dyn Shard>> {
        Ok(Box::new(FirstShard {
            first: Arc::clone(self),
            key_columns: exchange.key_types.len(),
            passed: Slots::new(&exchange.key_types)?,
            waiting: Sorter::default(),
        }))
    }
}

struct FirstShard {
    first: Arc<KeepFirst>,
    key_columns: usize,
    /// When, by the clock, each key's row passed.
    passed: Slots<i64>,
    /// Rows with their keys, ranked by when they are due, then by time and arrival.
    waiting: Sorter,
}

impl FirstShard {
    fn has_expired(&self, passed_ms: i64, now_ms: i64) -> bool {
        self.first.ttl_ms.is_some_and(|ttl_ms| now_ms - passed_ms >= ttl_ms)
    }

    /// The rows that are due, as they are kept while they wait.
    fn admit(&mut self, arrivals: Arrivals, watermark: Watermark) -> Result<Option<RecordBatch>> {
        let Arrivals { rows, keys, numbers } = arrivals;
        let count = rows.num_rows();
        let numbers = Arc::new(Int64Array::new(numbers, None)) as ArrayRef;
        let Some(time) = &self.first.time else {
            let at_once = Arc::new(Int64Array::from_value(Watermark::START.0, count)) as ArrayRef;
            let rank = [Arc::clone(&at_once), at_once, numbers];
            return unnamed([rows.columns(), &keys, &rank].concat()).map(Some);
        };
        let (times_ms, mark_of) = (time.times(&rows)?, time.marks(&rows));
        // As in Flink, a row at the watermark is not late. It waits for the next advance.
        let is_kept = (0..count).map(|row| times_ms[row] >= mark_of(row).0).collect::<Vec<_>>();
        let late_rows = time.late_rows(&rows, &times_ms, (0..count).filter(|row| !is_kept[*row]));
        self.first.monitor.drop_late("a deduplication had passed its time", late_rows);
        let dues_ms = (0..count).map(|row| times_ms[row].max(mark_of(row).0.saturating_add(1)));
        let dues_ms = Arc::new(Int64Array::from_iter_values(dues_ms)) as ArrayRef;
        let rank = [dues_ms, Arc::new(Int64Array::new(times_ms, None)), numbers];
        let rows = unnamed([&rows.columns()[..self.first.visible_columns], &keys, &rank].concat())?;
        let rows = filter_record_batch(&rows, &is_kept.into())?;
        self.waiting.advance(vec![rows], watermark)
    }

    fn firsts(&mut self, rows: &RecordBatch, now_ms: i64) -> Result<RecordBatch> {
        let ranks_from = rows.num_columns() - ORDER_COLUMNS;
        let keys_from = ranks_from - self.key_columns;
        let keys = self.passed.intern(&rows.columns()[keys_from..ranks_from], rows.num_rows())?;
        let is_first = |key| {
            let known = self.passed.slot_of(key);
            let is_first = known.is_none_or(|slot| self.has_expired(self.passed[slot], now_ms));
            if is_first {
                let slot = known.unwrap_or_else(|| self.passed.open(key));
                self.passed[slot] = now_ms;
            }
            is_first
        };
        let is_first = BooleanArray::from(keys.into_iter().map(is_first).collect::<Vec<_>>());
        let rows = filter_record_batch(rows, &is_first)?;
        let mut columns = rows.columns()[..keys_from].to_vec();
        let ones = Arc::new(UInt64Array::from_value(1, rows.num_rows()));
        columns.insert(self.first.visible_columns, ones);
        if self.first.time.is_some() {
            let [dues_ms, times_ms, _] = order_columns(&rows);
            let mark = |(due_ms, time_ms): (&i64, &i64)| (due_ms > time_ms).then_some(due_ms - 1);
            let marks = dues_ms.iter().zip(times_ms).map(mark).collect();
            columns.push(Marks::without_origins(marks, &self.first.monitor));
        }
        unnamed([&columns, &rows.columns()[ranks_from..]].concat())
    }
}

impl Shard for FirstShard {
    fn advance(&mut self, arrivals: Arrivals, moment: Moment) -> Result<Results> {
        let due = self.admit(arrivals, moment.watermark)?;
        let rows = due.map(|rows| self.firsts(&rows, moment.now_ms)).transpose()?;
        if self.first.ttl_ms.is_some() && self.passed.is_sweep_due() {
            let expired =
                self.passed.iter().filter(|(_, ms)| self.has_expired(**ms, moment.now_ms));
            for slot in expired.map(|(slot, _)| slot).collect::<Vec<_>>() {
                self.passed.close(slot);
            }
            self.passed.forget_keys()?;
        }
        Ok(Results { rows, settled: moment.watermark })
    }

    fn save(&mut self, mut saving: Saving) -> Result<()> {
        let slots = saving.changed(&mut self.passed);
        let times = pack_all(slots.iter().map(|slot| self.passed[*slot]))?;
        saving.add_keys(&self.passed, &slots, vec![times])?;
        saving.add_waiting(&mut self.waiting)
    }

    fn restore(&mut self, mut restoring: Restoring) -> Result<()> {
        for (slots, values) in restoring.keys(&mut self.passed)? {
            for (slot, row) in slots.iter().zip(0..) {
                self.passed[*slot] = unpack_at(&values[0], row)?;
            }
        }
        restoring.waiting(&mut self.waiting)
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.waiting.first_due_ms()
    }

    fn size_bytes(&self) -> usize {
        self.passed.size_bytes() + self.waiting.size_bytes()
    }
}
