//! State as named tables: the form in which it leaves an operator, for a checkpoint or for the
//! disk.
//!
//! ```text
//!   table "keys"   entry │ key hash │ is current │ user_id BIGINT │ group │ sum(amount) DECIMAL
//!   table "rows"   entry │ key hash │ sum(amount) DECIMAL
//! ```
//!
//! Each row begins with its *entry*, the unit that an incremental checkpoint replaces. The rows of
//! a keyed operator then have the hash of their key, so they can be divided among threads or
//! written to disk without knowing the operator. All other columns are named after what they hold,
//! and a restore finds them by those names.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::common::{Result, plan_err};

use super::gather::own_bytes;
use super::key_group::RowsByShard;
use super::packing::named;

/// How many columns of a keyed operator's table come before its own: the entry and the key hash.
pub(crate) const LEADING_COLUMNS: usize = 2;

/// The rows of some tables. Those of one table are in the order in which they were added.
#[derive(Debug, Clone, Default)]
pub(crate) struct StateTables(BTreeMap<String, Vec<RecordBatch>>);

impl StateTables {
    pub(crate) fn add(&mut self, table: &str, rows: RecordBatch) {
        if rows.num_rows() > 0 {
            self.0.entry(table.to_owned()).or_default().push(rows);
        }
    }

    pub(crate) fn append(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, rows)| self.0.entry(name).or_default().extend(rows));
    }

    pub(crate) fn get(&self, table: &str) -> &[RecordBatch] {
        self.0.get(table).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn remove(&mut self, table: &str) -> Vec<RecordBatch> {
        self.0.remove(table).unwrap_or_default()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &[RecordBatch])> {
        self.0.iter().map(|(name, batches)| (name.as_str(), batches.as_slice()))
    }

    pub(crate) fn into_tables(self) -> impl Iterator<Item = (String, Vec<RecordBatch>)> + Send {
        self.0.into_iter()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.0.values().flatten().map(|rows| own_bytes(rows.columns())).sum()
    }

    /// Copies the tables of a keyed operator into one set for each of `shards` equal ranges of key
    /// groups.
    pub(crate) fn partition(&self, shards: usize) -> Result<Vec<Self>> {
        let mut parts = vec![Self::default(); shards];
        for (name, batches) in self.iter() {
            for rows in batches {
                let by_shard = RowsByShard::new(hashes_of(rows.columns()), shards);
                for (shard, part) in parts.iter_mut().enumerate() {
                    if let own @ [_, ..] = by_shard.rows_of(shard) {
                        part.add(name, take_record_batch(rows, &UInt32Array::from(own.to_vec()))?);
                    }
                }
            }
        }
        Ok(parts)
    }
}

/// The entry of each row of a table.
pub(crate) fn entries_of(columns: &[ArrayRef]) -> &[u64] {
    columns[0].as_primitive::<UInt64Type>().values()
}

/// The key hash of each row of a keyed operator's table.
pub(crate) fn hashes_of(columns: &[ArrayRef]) -> &[u32] {
    columns[1].as_primitive::<UInt32Type>().values()
}

/// The tables of a keyed operator, each with the names of its own columns.
///
/// A table may end with columns that are known only by their position, such as the ranks of a
/// result. Those are stored with no name.
#[derive(Debug, Default)]
pub(crate) struct StateSchema(BTreeMap<String, Vec<String>>);

impl StateSchema {
    pub(crate) fn declare<'a>(&mut self, table: &str, columns: impl IntoIterator<Item = &'a str>) {
        let names = ["entry", "key hash"].into_iter().chain(columns);
        self.0.insert(table.to_owned(), names.map(str::to_owned).collect());
    }

    /// Rows of `table`, with the names of their columns.
    pub(crate) fn rows(
        &self,
        table: &str,
        entries: Vec<u64>,
        hashes: Vec<u32>,
        columns: impl IntoIterator<Item = ArrayRef>,
    ) -> Result<RecordBatch> {
        let leading: [ArrayRef; LEADING_COLUMNS] =
            [Arc::new(UInt64Array::from(entries)), Arc::new(UInt32Array::from(hashes))];
        self.with_names(table, leading.into_iter().chain(columns))
    }

    /// As [`Self::rows`], for columns that begin with the entries and the hashes.
    pub(crate) fn with_names(
        &self,
        table: &str,
        columns: impl IntoIterator<Item = ArrayRef>,
    ) -> Result<RecordBatch> {
        named(self.0.get(table).map_or(&[], Vec::as_slice), columns)
    }

    /// The columns of stored `rows` of `table`, in the order in which the operator has them now.
    ///
    /// # Errors
    /// If one of them was not stored.
    pub(crate) fn columns(&self, table: &str, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let mut stored = Vec::from_iter(names.zip(rows.columns()));
        let mut columns = Vec::with_capacity(stored.len());
        for name in self.0.get(table).into_iter().flatten() {
            let Some(at) = stored.iter().position(|(other, _)| other == name) else {
                return plan_err!("the saved state has no column `{name}`");
            };
            columns.push(Arc::clone(stored.remove(at).1));
        }
        let unnamed = stored.into_iter().filter(|(name, _)| name.is_empty());
        columns.extend(unnamed.map(|(_, column)| Arc::clone(column)));
        Ok(columns)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn columns_are_found_by_name_and_those_with_none_by_position() {
        let schema = |names: &[&str]| {
            let mut schema = StateSchema::default();
            schema.declare("t", names.iter().copied());
            schema
        };
        let columns = [1, 2, 3].map(|value| Arc::new(Int64Array::from(vec![value])) as ArrayRef);
        let rows = schema(&["a", "b"]).rows("t", vec![0], vec![0], columns.clone()).unwrap();
        let found = schema(&["b", "a"]).columns("t", &rows).unwrap();
        assert_eq!(found[LEADING_COLUMNS..], [1, 0, 2].map(|at| Arc::clone(&columns[at])));
        let error = schema(&["a", "c"]).columns("t", &rows).unwrap_err();
        assert_eq!(error.message(), "the saved state has no column `c`");
    }
}
