//! The rows that some keys have, in memory and in saved state.

use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::Result;
use smallvec::SmallVec;

use super::spec::{Derivation, KeepRows, Purpose};
use crate::operator::keyed::{ROWS_TABLE, StateReader, StateWriter};
use crate::state::{Deadline, RowAddress, RowStore, Slots, pack_all, unpack_at};
use crate::time::Watermark;

#[derive(Default)]
pub(super) struct KeyRows {
    /// Oldest first. Several input rows have one key only if the input has no upsert key.
    pub(super) rows: SmallVec<[(Derivation, RowAddress); 1]>,
    /// The sequence number of the key's last change, and its processing time, for TTL.
    pub(super) last_row: i64,
    pub(super) last_change_ms: i64,
}

impl KeyRows {
    /// Takes the rows of the newest input row.
    pub(super) fn pop(&mut self) -> impl Iterator<Item = (Derivation, RowAddress)> {
        let first = self.rows.iter().rposition(|(it, _)| *it != Derivation::Further);
        self.rows.drain(first.unwrap_or(0)..)
    }
}

pub(super) struct KeptRows {
    pub(super) spec: Arc<KeepRows>,
    pub(super) keys: Slots<KeyRows>,
    pub(super) store: RowStore,
    /// Whether the last retraction found rows. If its key had expired, it is passed on as computed.
    pub(super) has_retracted: bool,
}

impl KeptRows {
    pub(super) fn new(spec: Arc<KeepRows>, key_types: &[DataType]) -> Result<Self> {
        Ok(Self {
            spec,
            keys: Slots::new(key_types)?,
            store: RowStore::default(),
            has_retracted: true,
        })
    }

    fn expiry_ms(&self, key: &KeyRows) -> Option<i64> {
        Some(key.last_change_ms.saturating_add(self.spec.ttl_ms?))
    }

    pub(super) fn write_state(&mut self, state: &mut StateWriter) -> Result<()> {
        let due_ms = (self.spec.purpose == Purpose::FinalRows).then_some(Watermark::END.0);
        for chunk in state.changed_keys(&mut self.keys)? {
            let keys = chunk.slots.iter().map(|slot| &self.keys[*slot]);
            let packed = keys.clone().map(|key| {
                let derivations = Vec::from_iter(key.rows.iter().map(|it| it.0));
                (key.last_row, key.last_change_ms, derivations)
            });
            state.add_keys(&chunk, vec![pack_all(packed)?])?;
            state
                .add_deadlines(Deadline::Clock, &chunk, |slot| self.expiry_ms(&self.keys[slot]))?;
            state.add_deadlines(Deadline::Watermark, &chunk, |_| due_ms)?;
            let rows = keys.enumerate().flat_map(|(at, key)| {
                key.rows.iter().zip(0..).map(move |(it, position)| (at, it.1, position))
            });
            state.add_rows(
                ROWS_TABLE,
                (&chunk, &self.store),
                &Vec::from_iter(rows),
                |positions| {
                    Ok(vec![Arc::new(UInt32Array::from_iter_values(
                        positions.into_iter().copied(),
                    ))])
                },
            )?;
        }
        Ok(())
    }

    pub(super) fn read_state(&mut self, state: &mut StateReader) -> Result<()> {
        for (slots, values) in state.keys(&mut self.keys)? {
            for (slot, row) in slots.into_iter().zip(0..) {
                let (last_row, last_change_ms, derivations): (_, _, Vec<_>) =
                    unpack_at(&values[0], row)?;
                let rows = derivations.into_iter().map(|it| (it, RowAddress::default())).collect();
                self.keys[slot] = KeyRows { rows, last_row, last_change_ms };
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

    /// Frees the keys that have no rows or have expired, and the rows that were retracted.
    pub(super) fn free_unused(&mut self, now_ms: i64) -> Result<()> {
        let is_unused =
            |it: &KeyRows| it.rows.is_empty() || self.expiry_ms(it).is_some_and(|ms| ms <= now_ms);
        let unused = self.keys.iter().filter(|(_, it)| is_unused(it)).map(|(slot, _)| slot);
        for slot in Vec::from_iter(unused) {
            self.store.release(self.keys.close(slot).rows.len());
        }
        if self.store.is_wasteful() {
            let rows = self.keys.iter_mut().flat_map(|(_, key)| &mut key.rows);
            self.store.compact(rows.map(|(_, address)| address).collect())?;
        }
        self.keys.forget_keys()
    }
}
