//! Keeping what a non-deterministic operator has emitted, so that a retraction matches it.
//!
//! A projection of `CURRENT_TIMESTAMP`, a filter on `RAND()` or a lookup in a table that changes
//! gives other rows for a retraction than it gave for the row that is retracted. This operator
//! stands right after it. It finds the earlier rows by the upsert key of the input, or else by the
//! whole input row.
//!
//! ```text
//!   input      +I a 1         -U a 1         +U a 2
//!   computed   +I a 1 10:00   -U a 1 10:05   +U a 2 10:05
//!   emitted    +I a 1 10:00   -U a 1 10:00   +U a 2 10:05
//! ```

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, Int8Array, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, FieldRef, Int8Type, UInt32Type};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, ROWS_TABLE, Shard, ShardInput, ShardOutput,
    ShardRows, StateReader, StateWriter, declare_keys, strs,
};
use crate::state::{
    Deadline, RowAddress, RowStore, Slots, StateSchema, pack_all, ranked, unpack_at,
};
use crate::stream::Change;
use crate::time::Watermark;

/// How a computed row relates to the input row that it came from. A column of them is `Int8`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[repr(i8)]
pub(crate) enum Derivation {
    /// The input row gave nothing, and this row only stands in for it.
    Nothing,
    First,
    /// It follows another row of the same input row.
    Further,
}

impl Derivation {
    pub(crate) fn field() -> FieldRef {
        Arc::new(Field::new("__derivation", DataType::Int8, false))
    }

    /// The derivation of `row`. With no `column`, each input row gave exactly one row.
    fn at(column: Option<&Int8Array>, row: usize) -> Self {
        [Self::Nothing, Self::First, Self::Further][column.map_or(1, |it| it.value(row) as usize)]
    }
}

pub(crate) struct Materialize {
    /// The input's first columns, which it emits. Those after them may hold the key.
    pub(crate) columns: usize,
    /// The positions of the input's columns of derivations and of kinds.
    pub(crate) derivations: Option<usize>,
    pub(crate) kinds: usize,
    pub(crate) ttl_ms: Option<i64>,
}

impl KeyedOperator for Materialize {
    fn name(&self) -> &'static str {
        "MaterializeExec"
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        let (keys, store) = (Slots::new(key_types)?, RowStore::default());
        Ok(Box::new(MaterializeShard { spec: self, keys, store, has_retracted: true }))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, ["derivations"]);
        schema.declare(ROWS_TABLE, strs(&names.outputs).chain(["position"]));
    }

    fn keeps_watermark(&self) -> bool {
        true
    }
}

#[derive(Default)]
struct EmittedRows {
    /// Oldest first. Several input rows have one key only if the input has no upsert key.
    rows: SmallVec<[(Derivation, RowAddress); 1]>,
    /// The processing time of the key's last row, for TTL.
    last_row_ms: i64,
}

impl EmittedRows {
    /// Takes the rows of the newest input row.
    fn pop(&mut self) -> impl Iterator<Item = (Derivation, RowAddress)> {
        let first = self.rows.iter().rposition(|(it, _)| *it != Derivation::Further);
        self.rows.drain(first.unwrap_or(0)..)
    }
}

struct MaterializeShard {
    spec: Arc<Materialize>,
    keys: Slots<EmittedRows>,
    store: RowStore,
    /// Whether the last retraction found rows. If its key had expired, it is passed on as computed.
    has_retracted: bool,
}

impl MaterializeShard {
    fn add(&mut self, input: ShardInput, now_ms: i64) -> Result<Vec<RecordBatch>> {
        let (ShardRows { rows, keys, numbers }, block) = (input.gather()?, self.store.next_block());
        let int8s = |at: usize| rows.column(at).as_primitive::<Int8Type>();
        let (kinds, derivations) = (int8s(self.spec.kinds), self.spec.derivations.map(int8s));
        self.store.add(rows.columns()[..self.spec.columns].to_vec(), rows.num_rows());
        let mut results = Vec::new();
        for (row, key) in self.keys.intern(&keys, rows.num_rows())?.into_iter().enumerate() {
            let (kind, derivation) =
                (Change::at(Some(kinds), row), Derivation::at(derivations, row));
            let computed = (derivation, RowAddress { block, row: row as u32 });
            let slot = self.keys.slot_of(key).unwrap_or_else(|| self.keys.open(key));
            let (emitted, mut count) = (&mut self.keys[slot], 0);
            let mut emit = |(derivation, address)| {
                let is_row = derivation != Derivation::Nothing;
                results.extend(is_row.then_some((
                    address,
                    kind,
                    [Watermark::START.0, numbers[row], count],
                )));
                count += 1;
            };
            emitted.last_row_ms = now_ms;
            if !kind.is_retraction() {
                emitted.rows.push(computed);
                emit(computed);
                continue;
            }
            self.store.release(1);
            if derivation != Derivation::Further {
                self.has_retracted = !emitted.rows.is_empty();
                for stored in emitted.pop() {
                    self.store.release(1);
                    emit(stored);
                }
            }
            if !self.has_retracted {
                emit(computed);
            }
        }
        let addresses = Vec::from_iter(results.iter().map(|(address, ..)| *address));
        let batch = |range: Range<usize>| {
            let (mut columns, results) =
                (self.store.gather(&addresses[range.clone()])?, &results[range]);
            columns
                .push(Arc::new(Int8Array::from_iter_values(results.iter().map(|it| it.1 as i8))));
            ranked(columns, &Vec::from_iter(results.iter().map(|it| it.2)))
        };
        self.store.chunk_ranges(&addresses).into_iter().map(batch).collect()
    }

    fn expiry_ms(&self, emitted: &EmittedRows) -> Option<i64> {
        Some(emitted.last_row_ms.saturating_add(self.spec.ttl_ms?))
    }
}

impl Shard for MaterializeShard {
    fn advance(&mut self, mut inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let input = inputs.pop().filter(|input| !input.is_empty());
        let rows = input.map_or(Ok(Vec::new()), |input| self.add(input, now.now_ms))?;
        if self.keys.is_sweep_due() {
            self.sweep(now)?;
        }
        Ok(ShardOutput::new(rows, now.watermark))
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        for chunk in state.changed_keys(&mut self.keys)? {
            let (mut packed, mut rows) = (Vec::new(), Vec::new());
            for (at, emitted) in chunk.slots.iter().map(|slot| &self.keys[*slot]).enumerate() {
                packed.push((
                    emitted.last_row_ms,
                    Vec::from_iter(emitted.rows.iter().map(|it| it.0)),
                ));
                rows.extend(
                    emitted.rows.iter().zip(0..).map(|(it, position)| (at, it.1, position)),
                );
            }
            state.add_keys(&chunk, vec![pack_all(packed.iter())?])?;
            state
                .add_deadlines(Deadline::Clock, &chunk, |slot| self.expiry_ms(&self.keys[slot]))?;
            state.add_rows(ROWS_TABLE, (&chunk, &self.store), &rows, |positions| {
                Ok(vec![Arc::new(UInt32Array::from_iter_values(positions.into_iter().copied()))])
            })?;
        }
        Ok(())
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        for (slots, values) in state.keys(&mut self.keys)? {
            for (slot, row) in slots.into_iter().zip(0..) {
                let (last_row_ms, derivations): (_, Vec<_>) = unpack_at(&values[0], row)?;
                let rows = derivations.into_iter().map(|it| (it, RowAddress::default())).collect();
                self.keys[slot] = EmittedRows { rows, last_row_ms };
            }
        }
        for (slots, mut columns) in state.slot_rows(ROWS_TABLE)? {
            let (positions, block) = (columns.remove(self.spec.columns), self.store.next_block());
            let positions = positions.as_primitive::<UInt32Type>().values();
            for ((slot, position), row) in slots.iter().zip(positions).zip(0..) {
                self.keys[*slot].rows[*position as usize].1 = RowAddress { block, row };
            }
            self.store.add(columns, slots.len());
        }
        Ok(())
    }

    fn sweep(&mut self, now: OperatorTime) -> Result<()> {
        let is_unused = |it: &EmittedRows| {
            it.rows.is_empty() || self.expiry_ms(it).is_some_and(|ms| ms <= now.now_ms)
        };
        let unused = self.keys.iter().filter(|(_, it)| is_unused(it)).map(|(slot, _)| slot);
        for slot in Vec::from_iter(unused) {
            self.store.release(self.keys.close(slot).rows.len());
        }
        if self.store.is_mostly_dead() {
            let rows = self.keys.iter_mut().flat_map(|(_, emitted)| &mut emitted.rows);
            self.store.compact(rows.map(|(_, address)| address).collect())?;
        }
        self.keys.forget_keys()
    }

    fn next_due_ms(&self) -> Option<i64> {
        None
    }

    fn size_bytes(&self) -> usize {
        self.keys.size_bytes() + self.store.size_bytes()
    }
}
