//! The versions of some keys, and the left rows that wait to be joined with them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;

use super::versions::{TooLate, Version, Versions};
use crate::metrics::Monitor;
use crate::operator::join::predicate::JoinPredicate;
use crate::operator::join::results::store_with_padding;
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, ROWS_TABLE, Shard, ShardInput, ShardOutput,
    ShardRows, StateReader, StateWriter, declare_keys, strs,
};
use crate::state::{
    Block, Deadline, RANK_COLUMNS, RowAddress, RowStore, Slots, Sorter, StateSchema, pack_all,
    rank_columns, take_all, unnamed, unpack_at,
};
use crate::stream::{ArrivalColumn, Change, TimeColumn};
use crate::time::Watermark;

/// The state table of the left rows that wait for the watermark.
const WAITING_TABLE: &str = "left rows";

/// The plan of a temporal join. Its results end with the kinds of the left rows, if those have any,
/// and with an arrival column.
pub(crate) struct TemporalJoinOperator {
    /// Its condition has only the parts that are no keys.
    pub(crate) pairing: JoinPredicate,
    pub(crate) has_condition: bool,
    /// The columns of the versions.
    pub(crate) right: SchemaRef,
    pub(crate) times: [TimeColumn; 2],
    /// The position of each side's column of kinds.
    pub(crate) kinds: [Option<usize>; 2],
    pub(crate) ttl_ms: Option<i64>,
    pub(crate) monitor: Monitor,
}

impl KeyedOperator for TemporalJoinOperator {
    fn name(&self) -> &'static str {
        "TemporalJoinExec"
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        Ok(Box::new(TemporalShard {
            keys: Slots::new(key_types)?,
            store: store_with_padding(&self.right),
            waiting: Sorter::default(),
            key_columns: key_types.len(),
            join: self,
        }))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, ["last row at"]);
        schema.declare(ROWS_TABLE, strs(&names.inputs[1]).chain(["version"]));
        schema.declare(WAITING_TABLE, strs(&names.inputs[0]));
    }
}

struct TemporalShard {
    join: Arc<TemporalJoinOperator>,
    keys: Slots<Versions>,
    store: RowStore,
    /// Left rows with their kinds, an arrival column and their keys. They are ranked by when they
    /// are due, then by their new watermark on arrival and their number.
    waiting: Sorter,
    key_columns: usize,
}

impl TemporalShard {
    fn add_versions(&mut self, input: ShardRows, now_ms: i64) -> Result<()> {
        let (ShardRows { rows, keys, numbers }, join) = (input, Arc::clone(&self.join));
        let (times_ms, block) = (join.times[1].times_or_start(&rows)?, self.store.next_block());
        let arrival_of = join.times[1].arrivals_or_times(&rows, &times_ms);
        let kinds = join.kinds[1].map(|at| rows.column(at).as_primitive());
        self.store.add(rows.columns()[..join.pairing.widths[1]].to_vec(), rows.num_rows());
        let keys = self.keys.intern(&keys, rows.num_rows())?;
        for (row, key) in keys.iter().copied().enumerate() {
            let kind = Change::at(kinds, row);
            // The first half of an update matters only if the update changes the key.
            if kind == Change::UpdateBefore
                && keys.get(row + 1) == Some(&key)
                && numbers[row + 1] == numbers[row] + 1
            {
                self.store.release(1);
                continue;
            }
            let slot = self.keys.slot_of(key).unwrap_or_else(|| self.keys.open(key));
            let versions = &mut self.keys[slot];
            // A delete that has only its key ends the newest version where that began.
            let newest_ms = versions.all.last().map(|it| it.time_ms);
            versions.insert(Version {
                time_ms: newest_ms
                    .filter(|_| times_ms[row] == Watermark::START.0)
                    .unwrap_or(times_ms[row]),
                arrival_ms: arrival_of(row).0,
                number: numbers[row],
                is_delete: kind.is_retraction(),
                address: RowAddress { block, row: row as u32 },
            });
            versions.last_row_ms = now_ms;
        }
        Ok(())
    }

    /// Left rows as they wait.
    fn ranked(&self, ShardRows { rows, keys, numbers }: ShardRows) -> Result<RecordBatch> {
        let TemporalJoinOperator { times: [time, _], kinds, pairing, monitor, .. } =
            self.join.as_ref();
        let times_ms = time.times(&rows)?;
        let arrival_of = time.arrivals_or_times(&rows, &times_ms);
        let of_rows = |value: &dyn Fn(i64, i64) -> i64| {
            Int64Array::from_iter_values(
                (0..rows.num_rows()).map(|row| value(times_ms[row], arrival_of(row).0)),
            )
        };
        let dues_ms = of_rows(&|time_ms, arrival_ms| time_ms.max(arrival_ms) + 1);
        let arrivals_ms = of_rows(&|time_ms, arrival_ms| arrival_ms.max(time_ms - 1));
        let mut columns =
            rows.columns()[..pairing.widths[0] + usize::from(kinds[0].is_some())].to_vec();
        columns.push(ArrivalColumn::column(arrivals_ms.clone(), time.origins(&rows, monitor)));
        columns.extend(keys);
        columns.extend(
            [dues_ms, arrivals_ms, Int64Array::new(numbers, None)]
                .map(|it| Arc::new(it) as ArrayRef),
        );
        unnamed(columns)
    }

    /// The version of each of `rows`, which are due. `keys` are among their columns.
    fn find_versions(
        &mut self,
        rows: &RecordBatch,
        keys: &[ArrayRef],
        now_ms: i64,
    ) -> Result<Vec<Option<RowAddress>>> {
        let join = Arc::clone(&self.join);
        let (times_ms, [_, arrivals_ms, _]) = (join.times[0].times(rows)?, rank_columns(rows));
        let arrivals = ArrivalColumn::of(
            rows.column(join.pairing.widths[0] + usize::from(join.kinds[0].is_some())),
        );
        let (can_match, mut found, mut late_rows) =
            (join.pairing.can_match(keys), Vec::new(), Vec::new());
        for (row, key) in self.keys.intern(keys, rows.num_rows())?.into_iter().enumerate() {
            let slot = self.keys.slot_of(key).filter(|_| can_match(row));
            if let Some(slot) = slot.filter(|_| join.ttl_ms.is_some()) {
                self.keys[slot].last_row_ms = now_ms;
            }
            let watermark_ms =
                if join.kinds[0].is_some() { Watermark::START.0 } else { arrivals_ms[row] };
            let version =
                slot.map_or(Ok(None), |slot| self.keys[slot].find(times_ms[row], watermark_ms));
            found.push(version.unwrap_or_else(|TooLate| {
                late_rows.push(arrivals.late_row(row, times_ms[row]));
                None
            }));
        }
        join.monitor.drop_late("a temporal join had let go of its version", late_rows);
        Ok(found)
    }

    /// Takes out of `found` the versions that fail the rest of the condition.
    fn test(&self, rows: &RecordBatch, found: &mut [Option<RowAddress>]) -> Result<()> {
        let pairs =
            (0..).zip(found.iter()).filter_map(|(row, it)| Some((RowAddress::from(row), (*it)?)));
        let (left, right): (Vec<_>, Vec<_>) = pairs.unzip();
        let block: Block = rows.columns()[..self.join.pairing.widths[0]].into();
        let holds =
            self.join.pairing.test_stored([&[block], self.store.blocks()], [&left, &right])?;
        (!&holds).set_indices().for_each(|at| found[left[at].row as usize] = None);
        Ok(())
    }

    fn join_due(&mut self, rows: &RecordBatch, now_ms: i64) -> Result<Vec<RecordBatch>> {
        let (width, ranks_from) = (self.join.pairing.widths[0], rows.num_columns() - RANK_COLUMNS);
        let keys_from = ranks_from - self.key_columns;
        let mut found = self.find_versions(rows, &rows.columns()[keys_from..ranks_from], now_ms)?;
        if self.join.has_condition {
            self.test(rows, &mut found)?;
        }
        let padding = self.join.pairing.pads(0).then(RowAddress::default);
        let pairs = (0..).zip(found).filter_map(|(row, it)| Some((row, it.or(padding)?)));
        let (kept, versions): (Vec<u32>, Vec<_>) = pairs.unzip();
        let passed = [&rows.columns()[..keys_from], &rows.columns()[ranks_from..]].concat();
        let mut batches = Vec::new();
        for range in self.store.chunk_ranges(&versions) {
            let is_whole = range.len() == passed[0].len();
            let mut columns =
                if is_whole { passed.clone() } else { take_all(&passed, &kept[range.clone()])? };
            columns.splice(width..width, self.store.gather(&versions[range])?);
            batches.push(unnamed(columns)?);
        }
        Ok(batches)
    }

    fn expiry_ms(&self, versions: &Versions) -> Option<i64> {
        Some(versions.last_row_ms.saturating_add(self.join.ttl_ms?))
    }
}

impl Shard for TemporalShard {
    fn advance(&mut self, mut inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let mut next =
            || inputs.pop().filter(|it| !it.is_empty()).map(ShardInput::gather).transpose();
        let (right, left) = (next()?, next()?);
        right.into_iter().try_for_each(|rows| self.add_versions(rows, now.now_ms))?;
        let left = left.map(|rows| self.ranked(rows)).transpose()?;
        let mut rows = Vec::new();
        for due in self.waiting.advance(Vec::from_iter(left), now.watermark)? {
            rows.extend(self.join_due(&due, now.now_ms)?);
        }
        if self.keys.is_sweep_due() {
            self.sweep(now)?;
        }
        Ok(ShardOutput::new(rows, now.watermark))
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        for chunk in state.changed_keys(&mut self.keys)? {
            let keys = chunk.slots.iter().map(|slot| &self.keys[*slot]);
            state.add_keys(&chunk, vec![pack_all(keys.clone().map(|it| it.last_row_ms))?])?;
            state
                .add_deadlines(Deadline::Clock, &chunk, |slot| self.expiry_ms(&self.keys[slot]))?;
            let rows = keys
                .enumerate()
                .flat_map(|(at, key)| key.all.iter().map(move |it| (at, it.address, *it)));
            state.add_rows(
                ROWS_TABLE,
                (&chunk, &self.store),
                &Vec::from_iter(rows),
                |versions| Ok(vec![pack_all(versions.into_iter())?]),
            )?;
        }
        state.add_sorted(WAITING_TABLE, &mut self.waiting, |due_ms| due_ms)
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        for (slots, values) in state.keys(&mut self.keys)? {
            for (slot, row) in slots.into_iter().zip(0..) {
                self.keys[slot].last_row_ms = unpack_at(&values[0], row)?;
            }
        }
        for (slots, mut columns) in state.slot_rows(ROWS_TABLE)? {
            let (saved, block) = (columns.remove(columns.len() - 1), self.store.next_block());
            for (slot, row) in slots.iter().zip(0..) {
                self.keys[*slot].insert(Version {
                    address: RowAddress { block, row },
                    ..unpack_at(&saved, row)?
                });
            }
            self.store.add(columns, slots.len());
        }
        state.sorted(WAITING_TABLE, &mut self.waiting)
    }

    fn sweep(&mut self, now: OperatorTime) -> Result<()> {
        let expired = self
            .keys
            .iter()
            .filter(|(_, it)| self.expiry_ms(it).is_some_and(|ms| ms <= now.now_ms));
        for slot in Vec::from_iter(expired.map(|(slot, _)| slot)) {
            self.store.release(self.keys.close(slot).all.len());
        }
        // No result depends on when this happens, so a checkpoint need not know of it.
        for (_, versions) in self.keys.iter_mut().filter(|_| self.join.kinds[0].is_none()) {
            self.store.release(versions.let_go(now.watermark.0));
        }
        if self.store.is_wasteful() {
            // Rows keep their order, so the padding stays the first.
            let (mut padding, versions) =
                (RowAddress::default(), self.keys.iter_mut().flat_map(|it| &mut it.1.all));
            self.store
                .compact(versions.map(|it| &mut it.address).chain([&mut padding]).collect())?;
        }
        self.keys.forget_keys()
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.waiting.first_due_ms().map(|due_ms| due_ms - 1)
    }

    fn size_bytes(&self) -> usize {
        let versions_bytes = self.store.live_rows() * size_of::<Version>();
        self.keys.size_bytes()
            + self.store.size_bytes()
            + versions_bytes
            + self.waiting.size_bytes()
    }
}
