//! What each row of the input does to the rows that are kept, and which changes it makes.

use arrow::array::{AsArray, Int8Array};
use datafusion::common::Result;

use super::spec::{Derivation, Purpose};
use super::state::KeptRows;
use crate::operator::keyed::ShardRows;
use crate::state::RowAddress;
use crate::stream::Change;

/// A row to emit.
#[derive(Clone, Copy)]
pub(super) struct Emitted {
    pub(super) address: RowAddress,
    pub(super) kind: Change,
    /// The position of the input row that made it.
    pub(super) cause: u32,
}

impl KeptRows {
    /// Takes `input`, and gives the changes that it makes, in their order.
    pub(super) fn apply(&mut self, input: &ShardRows, now_ms: i64) -> Result<Vec<Emitted>> {
        let (ShardRows { rows, keys, numbers }, block) = (input, self.store.next_block());
        self.store.add(rows.columns()[..self.spec.columns].to_vec(), rows.num_rows());
        let mut slots = Vec::with_capacity(rows.num_rows());
        for (key, number) in self.keys.intern(keys, rows.num_rows())?.into_iter().zip(numbers) {
            let slot = self.keys.slot_of(key).unwrap_or_else(|| self.keys.open(key));
            let key = &mut self.keys[slot];
            (key.last_row, key.last_change_ms) = (*number, now_ms);
            slots.push(slot);
        }
        let kinds = rows.column(self.spec.kinds).as_primitive();
        Ok(match self.spec.purpose {
            Purpose::Normalize => return self.replace(block, &slots, kinds),
            Purpose::Materialize { derivations } => self.add_and_retract(
                block,
                &slots,
                kinds,
                derivations.map(|at| rows.column(at).as_primitive()),
            ),
            Purpose::FinalRows => self.add_and_retract(block, &slots, kinds, None),
        })
    }

    /// Applies upserts: each row of `block` replaces or deletes the row of its slot.
    fn replace(&mut self, block: u32, slots: &[u32], kinds: &Int8Array) -> Result<Vec<Emitted>> {
        let (mut emitted, mut replaced, mut replacing) = (Vec::new(), Vec::new(), Vec::new());
        for (row, slot) in slots.iter().enumerate() {
            let (kind, cause) = (Change::at(Some(kinds), row), row as u32);
            let new = (!kind.is_retraction()).then_some(RowAddress { block, row: cause });
            self.store.release(usize::from(new.is_none()));
            // The first half of an update matters only if the update changes the key.
            if kind == Change::UpdateBefore
                && slots.get(row + 1) == Some(slot)
                && !Change::at(Some(kinds), row + 1).is_retraction()
            {
                continue;
            }
            let rows = &mut self.keys[*slot].rows;
            let old = rows.pop().map(|(_, address)| address);
            rows.extend(new.map(|address| (Derivation::First, address)));
            self.store.release(usize::from(old.is_some()));
            let mut kinds = [Change::Delete, Change::Insert];
            if let Some((old, new)) = old.zip(new) {
                kinds = [Change::UpdateBefore, Change::UpdateAfter];
                replaced.push(old);
                replacing.push(new);
            }
            let changes = [old, new].into_iter().zip(kinds);
            emitted.extend(
                changes.filter_map(|(it, kind)| Some(Emitted { address: it?, kind, cause })),
            );
        }
        // With a TTL, a row that is sent again keeps its key alive in the next operator.
        if self.spec.ttl_ms.is_none() {
            let mut are_equal =
                self.store.are_equal(&replaced, &replacing)?.into_iter().flat_map(|it| [it; 2]);
            let is_update =
                |it: &Emitted| matches!(it.kind, Change::UpdateBefore | Change::UpdateAfter);
            emitted.retain(|it| !is_update(it) || are_equal.next() != Some(true));
        }
        Ok(emitted)
    }

    /// Applies a complete changelog: each row of `block` is added, or takes back its slot's newest.
    fn add_and_retract(
        &mut self,
        block: u32,
        slots: &[u32],
        kinds: &Int8Array,
        derivations: Option<&Int8Array>,
    ) -> Vec<Emitted> {
        let (mut emitted, gives_changes) = (Vec::new(), self.spec.purpose != Purpose::FinalRows);
        for (row, slot) in slots.iter().enumerate() {
            let (kind, derivation) =
                (Change::at(Some(kinds), row), Derivation::at(derivations, row));
            let (key, cause) = (&mut self.keys[*slot], row as u32);
            let computed = (derivation, RowAddress { block, row: cause });
            let mut emit = |(derivation, address)| {
                if gives_changes && derivation != Derivation::Nothing {
                    emitted.push(Emitted { address, kind, cause });
                }
            };
            if !kind.is_retraction() {
                key.rows.push(computed);
                emit(computed);
                continue;
            }
            self.store.release(1);
            if derivation != Derivation::Further {
                self.has_retracted = !key.rows.is_empty();
                for stored in key.pop() {
                    self.store.release(1);
                    emit(stored);
                }
            }
            if !self.has_retracted {
                emit(computed);
            }
        }
        emitted
    }
}
