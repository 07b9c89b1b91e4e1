//! The rows that both sides of a join keep, in memory and in saved state.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;

use super::spec::StreamJoin;
use crate::operator::join::results::store_with_padding;
use crate::operator::keyed::{ColumnNames, StateReader, StateWriter, declare_keys, strs};
use crate::state::{
    Deadline, Position, RowAddress, RowStore, Slots, SortedList, StateSchema, row_hashes,
};

/// The state tables of the rows of each side, and their columns after the rows' own.
const SIDE_TABLES: [&str; 2] = ["left rows", "right rows"];
const FACTS: [&str; 3] = ["arrival", "written at", "count"];

#[derive(Clone, Copy)]
pub(super) struct HeldRow {
    /// The hash by which it is found again. It is zero on a side whose rows are never looked for.
    pub(super) hash: u64,
    pub(super) number: i64,
    pub(super) address: RowAddress,
    /// The processing time at which it came, for TTL.
    pub(super) written_ms: i64,
    /// The number of its partners, or of its [copies](StreamJoin::counts_copies).
    pub(super) count: i64,
}

impl HeldRow {
    /// Whether it has outlived a TTL, which has run out for the rows up to `cutoff_ms`.
    #[inline]
    pub(super) fn has_expired(&self, cutoff_ms: Option<i64>) -> bool {
        cutoff_ms.is_some_and(|cutoff_ms| self.written_ms <= cutoff_ms)
    }
}

/// The rows that one side has under one key, by hash and then by arrival.
#[derive(Default)]
pub(super) struct SideRows(pub(super) SortedList<[HeldRow; 1]>);

impl SideRows {
    #[inline]
    pub(super) fn insert(&mut self, row: HeldRow) {
        let is_before = |it: &HeldRow| (it.hash, it.number) < (row.hash, row.number);
        let is_last = self.0.last().is_none_or(is_before);
        self.0.insert(if is_last { self.0.end() } else { self.0.partition_point(is_before) }, row);
    }

    /// Where the oldest row with this `hash` is.
    #[inline]
    pub(super) fn find(&self, hash: u64) -> Option<Position> {
        let at = self.0.partition_point(|it| it.hash < hash);
        self.0.get(at).is_some_and(|it| it.hash == hash).then_some(at)
    }
}

pub(super) struct HeldRows {
    pub(super) join: Arc<StreamJoin>,
    pub(super) keys: Slots<[SideRows; 2]>,
    /// In the store of a side that is padded, the default address has a row of NULLs.
    pub(super) stores: [RowStore; 2],
}

impl HeldRows {
    pub(super) fn new(join: Arc<StreamJoin>, key_types: &[DataType]) -> Result<Self> {
        let store = |side: usize| match join.pairing.pads(1 - side) {
            true => store_with_padding(&join.sides[side].columns),
            false => RowStore::default(),
        };
        Ok(Self { keys: Slots::new(key_types)?, stores: [0, 1].map(store), join })
    }

    pub(super) fn declare(names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, []);
        for (table, columns) in SIDE_TABLES.into_iter().zip(&names.inputs) {
            schema.declare(table, strs(columns).chain(FACTS));
        }
    }

    /// Adds this many `rows` to the store of `side`. Gives their block, and their hashes.
    pub(super) fn store(
        &mut self,
        side: usize,
        columns: &[ArrayRef],
        rows: usize,
    ) -> Result<(u32, Vec<u64>)> {
        let (spec, block) = (&self.join.sides[side], self.stores[side].next_block());
        let columns = &columns[..self.join.pairing.widths[side]];
        self.stores[side].add(columns.to_vec(), rows);
        let hashes = match spec.kinds {
            _ if self.join.counts_copies(side) => row_hashes(columns.to_vec(), rows)?,
            Some(_) => row_hashes(spec.identity.iter().map(|at| Arc::clone(&columns[*at])), rows)?,
            None => vec![0; rows],
        };
        Ok((block, hashes))
    }

    /// For each side, the latest time at which a row that has expired by `now_ms` can have come.
    pub(super) fn cutoffs_ms(&self, now_ms: i64) -> [Option<i64>; 2] {
        self.join.sides.each_ref().map(|side| Some(now_ms.saturating_sub(side.ttl_ms?)))
    }

    /// When a key's last row expires, if all do.
    fn expiry_ms(&self, slot: u32) -> Option<i64> {
        let mut expiry_ms = i64::MIN;
        for (rows, side) in self.keys[slot].iter().zip(&self.join.sides) {
            for row in rows.0.iter() {
                expiry_ms = expiry_ms.max(row.written_ms.saturating_add(side.ttl_ms?));
            }
        }
        Some(expiry_ms)
    }

    pub(super) fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        for chunk in state.changed_keys(&mut self.keys)? {
            state.add_keys(&chunk, Vec::new())?;
            state.add_deadlines(Deadline::Clock, &chunk, |slot| self.expiry_ms(slot))?;
            for (side, table) in SIDE_TABLES.into_iter().enumerate() {
                let mut rows = Vec::new();
                for (at, slot) in chunk.slots.iter().enumerate() {
                    let held = self.keys[*slot][side].0.iter();
                    rows.extend(
                        held.map(|it| (at, it.address, [it.number, it.written_ms, it.count])),
                    );
                }
                state.add_rows(table, (&chunk, &self.stores[side]), &rows, |facts| {
                    let column = |at| {
                        Arc::new(Int64Array::from_iter_values(facts.iter().map(|it| it[at]))) as _
                    };
                    Ok((0..FACTS.len()).map(|at: usize| column(at)).collect())
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        state.keys(&mut self.keys)?;
        for (side, table) in SIDE_TABLES.into_iter().enumerate() {
            for (slots, columns) in state.slot_rows(table)? {
                let (block, hashes) = self.store(side, &columns, slots.len())?;
                let facts = &columns[columns.len() - FACTS.len()..];
                let facts = [0, 1, 2].map(|at| facts[at].as_primitive::<Int64Type>().values());
                for (row, (slot, hash)) in slots.into_iter().zip(hashes).enumerate() {
                    let [number, written_ms, count] = facts.map(|it| it[row]);
                    let address = RowAddress { block, row: row as u32 };
                    self.keys[slot][side].insert(HeldRow {
                        hash,
                        number,
                        address,
                        written_ms,
                        count,
                    });
                }
            }
        }
        Ok(())
    }

    pub(super) fn is_sweep_due(&mut self) -> bool {
        let expiring = self.stores.iter().zip(&self.join.sides).filter(|it| it.1.ttl_ms.is_some());
        self.keys.is_sweep_due_over(expiring.map(|(store, _)| store.live_rows()).sum())
    }

    /// Frees the rows that have expired or were retracted, and the keys that have none left.
    pub(super) fn sweep(&mut self, now_ms: i64) -> Result<()> {
        for (side, cutoff_ms) in
            self.cutoffs_ms(now_ms).into_iter().enumerate().filter(|it| it.1.is_some())
        {
            let stale = self
                .keys
                .iter()
                .filter(|(_, key)| key[side].0.iter().any(|it| it.has_expired(cutoff_ms)));
            for slot in Vec::from_iter(stale.map(|(slot, _)| slot)) {
                let rows = &mut self.keys[slot][side];
                for row in std::mem::take(rows).0.iter() {
                    match row.has_expired(cutoff_ms) {
                        true => self.stores[side].release(1),
                        false => rows.insert(*row),
                    }
                }
            }
        }
        let empty = self.keys.iter().filter(|(_, key)| key.iter().all(|rows| rows.0.is_empty()));
        for slot in Vec::from_iter(empty.map(|(slot, _)| slot)) {
            self.keys.close(slot);
        }
        for (side, store) in self.stores.iter_mut().enumerate().filter(|(_, it)| it.is_wasteful()) {
            // Rows keep their order, so the padding stays the first.
            let mut padding = self.join.pairing.pads(1 - side).then(RowAddress::default);
            let rows = self.keys.iter_mut().flat_map(|(_, key)| key[side].0.iter_mut());
            store.compact(rows.map(|row| &mut row.address).chain(&mut padding).collect())?;
        }
        self.keys.forget_keys()
    }

    pub(super) fn size_bytes(&self) -> usize {
        // A list is between half full and full.
        let of_side = |store: &RowStore| {
            store.size_bytes() + store.live_rows() * size_of::<HeldRow>() * 3 / 2
        };
        self.keys.size_bytes() + self.stores.iter().map(of_side).sum::<usize>()
    }
}
