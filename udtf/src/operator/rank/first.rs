//! Deduplication that keeps each key's first row, and so never retracts.
//!
//! By event time, rows wait until the watermark reaches them, and pass in the order of their times.
//! In processing time they pass as they arrive. Once a key's row has passed, only the key and the
//! time of passing are kept.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::DataType;
use datafusion::common::Result;

use crate::metrics::Monitor;
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, Shard, ShardInput, ShardOutput, ShardRows,
    StateReader, StateWriter, declare_keys, strs,
};
use crate::state::{
    Deadline, RANK_COLUMNS, Slots, Sorter, StateSchema, pack_all, rank_columns, unnamed, unpack_at,
};
use crate::stream::{ArrivalColumn, TimeColumn};
use crate::time::Watermark;

/// The plan of a keep-first deduplication. In event time, its results end with a new arrival
/// column. In processing time, they keep the system columns of the input.
pub(crate) struct KeepFirst {
    /// The event time column. `None` in processing time.
    pub(crate) time: Option<TimeColumn>,
    pub(crate) query_columns: usize,
    pub(crate) ttl_ms: Option<i64>,
    pub(crate) monitor: Monitor,
}

/// The state table of the rows that wait for the watermark.
pub(crate) const FIRST_ROWS_TABLE: &str = "sorted";

impl KeyedOperator for KeepFirst {
    fn name(&self) -> &'static str {
        "KeepFirstExec"
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        let (passed, waiting) = (Slots::new(key_types)?, Sorter::default());
        Ok(Box::new(FirstShard { first: self, key_columns: key_types.len(), passed, waiting }))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, ["passed at"]);
        schema.declare(FIRST_ROWS_TABLE, strs(&names.inputs[0]).chain(strs(&names.keys)));
    }
}

struct FirstShard {
    first: Arc<KeepFirst>,
    key_columns: usize,
    /// The processing time at which each key's row passed.
    passed: Slots<i64>,
    /// Rows with their keys, ranked by when they are due, then by time and arrival.
    waiting: Sorter,
}

impl FirstShard {
    fn has_expired(&self, passed_ms: i64, now_ms: i64) -> bool {
        self.first.ttl_ms.is_some_and(|ttl_ms| now_ms.saturating_sub(passed_ms) >= ttl_ms)
    }

    /// Adds `input`, and returns the rows that are due, each followed by its keys and its rank.
    fn admit(&mut self, input: ShardRows, watermark: Watermark) -> Result<Vec<RecordBatch>> {
        let ShardRows { rows, keys, numbers } = input;
        let count = rows.num_rows();
        let numbers = Arc::new(Int64Array::new(numbers, None)) as ArrayRef;
        let Some(time) = &self.first.time else {
            let at_once = Arc::new(Int64Array::from_value(Watermark::START.0, count)) as ArrayRef;
            let rank = [Arc::clone(&at_once), at_once, numbers];
            return Ok(vec![unnamed([rows.columns(), &keys, &rank].concat())?]);
        };
        let (times_ms, arrivals_ms) = (time.times(&rows)?, time.arrivals_ms(&rows));
        // As in Flink, a row at the watermark is not late. It waits for the next advance.
        let is_kept = (0..count).map(|row| times_ms[row] >= arrivals_ms[row]).collect::<Vec<_>>();
        let late_rows = time.late_rows(&rows, &times_ms, (0..count).filter(|row| !is_kept[*row]));
        self.first.monitor.drop_late("a deduplication had passed its time", late_rows);
        let dues_ms = (0..count).map(|row| times_ms[row].max(arrivals_ms[row].saturating_add(1)));
        let dues_ms = Arc::new(Int64Array::from_iter_values(dues_ms)) as ArrayRef;
        let rank = [dues_ms, Arc::new(Int64Array::new(times_ms, None)), numbers];
        let rows = unnamed([&rows.columns()[..self.first.query_columns], &keys, &rank].concat())?;
        let rows = filter_record_batch(&rows, &is_kept.into())?;
        self.waiting.advance(vec![rows], watermark)
    }

    fn firsts(&mut self, rows: &RecordBatch, now_ms: i64) -> Result<RecordBatch> {
        let ranks_from = rows.num_columns() - RANK_COLUMNS;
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
        columns.insert(self.first.query_columns, ones);
        if self.first.time.is_some() {
            let [dues_ms, times_ms, _] = rank_columns(&rows);
            let mark = |(due_ms, time_ms): (&i64, &i64)| (due_ms > time_ms).then_some(due_ms - 1);
            let arrival_column = dues_ms.iter().zip(times_ms).map(mark).collect();
            columns.push(ArrivalColumn::without_origins(arrival_column, &self.first.monitor));
        }
        unnamed([&columns, &rows.columns()[ranks_from..]].concat())
    }
}

impl Shard for FirstShard {
    fn advance(&mut self, mut inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let due = self.admit(inputs.swap_remove(0).gather()?, now.watermark)?;
        let rows = due.iter().map(|rows| self.firsts(rows, now.now_ms)).collect::<Result<_>>()?;
        if self.first.ttl_ms.is_some() && self.passed.is_sweep_due() {
            self.sweep(now)?;
        }
        Ok(ShardOutput::new(rows, now.watermark))
    }

    fn sweep(&mut self, now: OperatorTime) -> Result<()> {
        let expired = self.passed.iter().filter(|(_, ms)| self.has_expired(**ms, now.now_ms));
        for slot in Vec::from_iter(expired.map(|(slot, _)| slot)) {
            self.passed.close(slot);
        }
        self.passed.forget_keys()
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        for chunk in state.changed_keys(&mut self.passed)? {
            state.add_keys(
                &chunk,
                vec![pack_all(chunk.slots.iter().map(|slot| self.passed[*slot]))?],
            )?;
            let expiry_ms = |slot| Some(self.passed[slot].saturating_add(self.first.ttl_ms?));
            state.add_deadlines(Deadline::Clock, &chunk, expiry_ms)?;
        }
        state.add_sorted(FIRST_ROWS_TABLE, &mut self.waiting, |due_ms| due_ms)
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        for (slots, values) in state.keys(&mut self.passed)? {
            for (slot, row) in slots.iter().zip(0..) {
                self.passed[*slot] = unpack_at(&values[0], row)?;
            }
        }
        state.sorted(FIRST_ROWS_TABLE, &mut self.waiting)
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.waiting.first_due_ms()
    }

    fn size_bytes(&self) -> usize {
        self.passed.size_bytes() + self.waiting.size_bytes()
    }
}
