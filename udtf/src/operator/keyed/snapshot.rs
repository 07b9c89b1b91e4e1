//! How a shard writes its state as [tables](crate::state::StateTables), and reads it back.
//!
//! One form serves checkpoints, spilling and moving keys between shards. Most operators keep a
//! slot for each key. A slot is then an entry, with one row in the table `keys` and any number of
//! rows in other tables.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::common::{Result, exec_datafusion_err};
use hashbrown::HashMap;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use crate::state::{
    CheckpointKind, Deadline, LEADING_COLUMNS, RANK_COLUMNS, RowAddress, RowStore, Slots, Sorter,
    StateDelta, StateSchema, StateTables, entries_of, key_hashes, rank_columns, unnamed, unpack,
};

/// The table with a row for each slot: whether it is its key's current one, the key, and its
/// values.
pub(crate) const KEYS_TABLE: &str = "keys";
/// The usual name for the rows that slots keep.
pub(crate) const ROWS_TABLE: &str = "rows";

/// Declares [`KEYS_TABLE`], with the operator's own `values` after the keys.
pub(crate) fn declare_keys<'a>(
    schema: &mut StateSchema,
    keys: &'a [String],
    values: impl IntoIterator<Item = &'a str>,
) {
    schema.declare(KEYS_TABLE, ["is current"].into_iter().chain(strs(keys)).chain(values));
}

pub(crate) fn strs(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str)
}

/// Some slots that are being saved: few enough that their keys fit in one batch.
pub(crate) struct KeyChunk {
    pub(crate) slots: Vec<u32>,
    is_current: BooleanArray,
    keys: Vec<ArrayRef>,
    hashes: Vec<u32>,
}

pub(crate) struct StateWriter<'a> {
    pub(crate) delta: &'a mut StateDelta,
    pub(crate) checkpoint_kind: CheckpointKind,
    pub(super) schema: &'a StateSchema,
    pub(super) key_columns: usize,
    /// The shard's position, which keeps the entries of its slots apart from those of other shards.
    pub(super) shard: usize,
    /// Whether the state goes to a segment, which needs to know its [`Deadline`]s.
    pub(super) is_spilling: bool,
}

impl StateWriter<'_> {
    pub(crate) fn entry_of(&self, slot: u32) -> u64 {
        (self.shard as u64) << 32 | u64::from(slot)
    }

    pub(crate) fn add(
        &mut self,
        table: &str,
        entries: Vec<u64>,
        hashes: Vec<u32>,
        columns: impl IntoIterator<Item = ArrayRef>,
    ) -> Result<()> {
        self.delta.tables.add(table, self.schema.rows(table, entries, hashes, columns)?);
        Ok(())
    }

    /// The slots that must be saved. The delta replaces them, and the slots that have been closed.
    pub(crate) fn changed_keys<T: Default>(
        &mut self,
        keys: &mut Slots<T>,
    ) -> Result<Vec<KeyChunk>> {
        let mut slots = keys.take_changed(self.checkpoint_kind);
        let entries = Vec::from_iter(slots.iter().map(|slot| self.entry_of(*slot)));
        self.delta.replaced.extend(entries);
        slots.retain(|slot| keys.is_current(*slot).is_some());
        let chunk = |slots: &[u32]| {
            let columns = keys.keys(slots.iter().copied())?;
            Ok(KeyChunk {
                slots: slots.to_vec(),
                is_current: slots.iter().map(|slot| keys.is_current(*slot)).collect(),
                hashes: key_hashes(&columns, slots.len())?,
                keys: columns,
            })
        };
        keys.chunks(&slots).map(chunk).collect()
    }

    /// Adds a row to [`KEYS_TABLE`] for each slot of `chunk`.
    pub(crate) fn add_keys(&mut self, chunk: &KeyChunk, values: Vec<ArrayRef>) -> Result<()> {
        let entries = chunk.slots.iter().map(|slot| self.entry_of(*slot)).collect();
        let is_current: ArrayRef = Arc::new(chunk.is_current.clone());
        let columns = [is_current].into_iter().chain(chunk.keys.iter().cloned()).chain(values);
        self.add(KEYS_TABLE, entries, chunk.hashes.clone(), columns)
    }

    /// Adds rows of `store` to `table`. Each comes with the position of its slot in `chunk`, and
    /// with metadata `F`. `columns_of` turns the metadata of several rows into further columns.
    pub(crate) fn add_rows<F>(
        &mut self,
        table: &str,
        (chunk, store): (&KeyChunk, &RowStore),
        rows: &[(usize, RowAddress, F)],
        columns_of: impl Fn(Vec<&F>) -> Result<Vec<ArrayRef>>,
    ) -> Result<()> {
        let addresses = Vec::from_iter(rows.iter().map(|(_, address, _)| *address));
        for range in store.chunk_ranges(&addresses) {
            let (stored, rows) = (store.gather(&addresses[range.clone()])?, &rows[range]);
            let entries = rows.iter().map(|(at, ..)| self.entry_of(chunk.slots[*at])).collect();
            let hashes = rows.iter().map(|(at, ..)| chunk.hashes[*at]).collect();
            let facts = columns_of(rows.iter().map(|(.., facts)| facts).collect())?;
            self.add(table, entries, hashes, stored.into_iter().chain(facts))?;
        }
        Ok(())
    }

    /// Tells when each slot of `chunk` must be back in memory. Checkpoints omit this.
    pub(crate) fn add_deadlines(
        &mut self,
        kind: Deadline,
        chunk: &KeyChunk,
        time_ms_of: impl Fn(u32) -> Option<i64>,
    ) -> Result<()> {
        let slots = chunk.slots.iter().zip(&chunk.hashes);
        self.add_row_deadlines(
            kind,
            slots.filter_map(|(slot, hash)| Some((*hash, time_ms_of(*slot)?))),
        )
    }

    /// As [`Self::add_deadlines`], for key hashes with their times.
    pub(crate) fn add_row_deadlines(
        &mut self,
        kind: Deadline,
        deadlines: impl Iterator<Item = (u32, i64)>,
    ) -> Result<()> {
        if !self.is_spilling {
            return Ok(());
        }
        let (hashes, times_ms): (Vec<_>, Vec<_>) = deadlines.unzip();
        let times_ms: ArrayRef = Arc::new(Int64Array::from(times_ms));
        self.add(kind.table(), vec![0; hashes.len()], hashes, [times_ms])
    }

    /// Adds the rows that wait in `sorter`, whose keys stand just before their ranks. `deadline_ms`
    /// turns the first part of a rank into a watermark.
    pub(crate) fn add_sorted(
        &mut self,
        table: &str,
        sorter: &mut Sorter,
        deadline_ms: impl Fn(i64) -> i64,
    ) -> Result<()> {
        for (entry, rows) in sorter.unsaved(self.checkpoint_kind, self.delta) {
            let (count, ranks_from) = (rows.num_rows(), rows.num_columns() - RANK_COLUMNS);
            let keys = &rows.columns()[ranks_from - self.key_columns..ranks_from];
            let hashes = key_hashes(keys, count)?;
            let dues_ms = rank_columns(rows)[0].iter().map(|due_ms| deadline_ms(*due_ms));
            self.add_row_deadlines(Deadline::Watermark, hashes.iter().copied().zip(dues_ms))?;
            self.add(table, vec![entry; count], hashes, rows.columns().to_vec())?;
        }
        Ok(())
    }
}

/// Some saved rows: the slot of each, and the operator's own columns.
pub(crate) type SlotRows = (Vec<u32>, Vec<ArrayRef>);

/// Saved state, of which all the keys belong to the shard that reads it.
pub(crate) struct StateReader<'a> {
    tables: &'a StateTables,
    summaries: &'a [ByteBuf],
    schema: &'a StateSchema,
    key_columns: usize,
    /// The new slot of each entry.
    slots: HashMap<u64, u32>,
}

impl<'a> StateReader<'a> {
    pub(super) fn new(
        tables: &'a StateTables,
        summaries: &'a [ByteBuf],
        schema: &'a StateSchema,
        key_columns: usize,
    ) -> Self {
        Self { tables, summaries, schema, key_columns, slots: HashMap::new() }
    }

    /// The summary of each shard that was saved. There are none when single keys are read from
    /// disk.
    pub(crate) fn summaries<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.summaries.iter().map(|summary| unpack(summary)).collect()
    }

    /// The rows of `table`, a batch at a time: their entries, and the operator's own columns.
    pub(crate) fn rows(&self, table: &str) -> Result<Vec<(&'a [u64], Vec<ArrayRef>)>> {
        let batch = |rows: &'a RecordBatch| {
            let own = self.schema.columns(table, rows)?.split_off(LEADING_COLUMNS);
            Ok((entries_of(rows.columns()), own))
        };
        self.tables.get(table).iter().map(batch).collect()
    }

    /// Opens a slot in `to` for each row of [`KEYS_TABLE`], and gives the values that it had.
    pub(crate) fn keys<T: Default>(&mut self, to: &mut Slots<T>) -> Result<Vec<SlotRows>> {
        let mut batches = Vec::new();
        for (entries, mut columns) in self.rows(KEYS_TABLE)? {
            let values = columns.split_off(1 + self.key_columns);
            let keys = to.intern(&columns[1..], entries.len())?.into_iter();
            let open = |(key, is_current)| match is_current {
                true => to.open(key),
                false => to.open_non_current(key),
            };
            let slots: Vec<_> = keys.zip(columns[0].as_boolean().values()).map(open).collect();
            self.slots.extend(entries.iter().copied().zip(slots.iter().copied()));
            batches.push((slots, values));
        }
        Ok(batches)
    }

    /// The slots that [`Self::keys`] has opened for `entries`.
    pub(crate) fn slots_of(&self, entries: &[u64]) -> Result<Vec<u32>> {
        let slots = entries.iter().map(|entry| self.slots.get(entry).copied());
        let slots = slots.collect::<Option<_>>();
        slots.ok_or_else(|| exec_datafusion_err!("saved state is unreadable: a row has no key"))
    }

    /// The rows that [`StateWriter::add_rows`] added to `table`, in their order.
    pub(crate) fn slot_rows(&self, table: &str) -> Result<Vec<SlotRows>> {
        let batches = self.rows(table)?.into_iter();
        batches.map(|(entries, columns)| Ok((self.slots_of(entries)?, columns))).collect()
    }

    /// Restores what [`StateWriter::add_sorted`] added to `table`.
    pub(crate) fn sorted(&self, table: &str, to: &mut Sorter) -> Result<()> {
        self.rows(table)?.into_iter().try_for_each(|(_, columns)| to.restore(unnamed(columns)?))
    }
}
