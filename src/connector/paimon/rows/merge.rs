//! Merging the records of each key into one, as Java's readers and compactions do.
//!
//! ```text
//! records                      a: +100, -30    b: -5    c: +7, delete
//! deduplicate                  a: -30          b: -5    c: delete
//! a sum that deletes remove    a: +70          b: -5    c: delete
//! ```
//!
//! A key's only record stays as it is, even if it is a retraction. A retraction is no row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, Rows, SortField};
use paimon::arrow::build_target_arrow_schema;
use windrow_udtf::{Change, byte_order};

use super::engine::{EngineKind, MergeEngine};
use super::fold::Fold;
use super::records::{Records, is_retraction};
use crate::connector::paimon::options;
use crate::error::{Error, Result};

/// Consecutive records of a file, in the order of their keys.
#[derive(Clone)]
pub(crate) struct Slice {
    pub(crate) records: Records,
    /// The keys of all the `records`, as bytes that compare as the keys do.
    keys: Arc<Rows>,
    /// Those of the `records` that count.
    pub(crate) rows: Range<usize>,
    pub(crate) level: i32,
}

impl Slice {
    pub(crate) fn key(&self, row: usize) -> &[u8] {
        self.keys.row(row).data()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.rows.clone().map(|row| self.key(row))
    }

    /// The first row whose key `is_before` does not hold for.
    pub(crate) fn partition_point(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let Range { mut start, mut end } = self.rows;
        while start < end {
            let middle = start.midpoint(end);
            if is_before(self.key(middle)) { start = middle + 1 } else { end = middle }
        }
        start
    }
}

/// The position of a slice, and that of a record in it.
type Place = (usize, usize);

#[derive(Debug)]
pub(crate) struct Merger {
    pub(crate) engine: MergeEngine,
    pub(crate) schema: SchemaRef,
    keys: RowConverter,
    /// Whether a record above level 0 already includes those of its key at deeper levels, as it does
    /// after a lookup compaction.
    holds_totals: bool,
}

impl Merger {
    pub(crate) fn new(engine: MergeEngine) -> Result<Arc<Self>> {
        let schema = build_target_arrow_schema(&engine.fields())?;
        let key = engine.key.iter().map(|at| SortField::new(schema.field(*at).data_type().clone()));
        let keys = RowConverter::new(key.collect())?;
        let holds_totals = options::looks_up(&engine.table) && engine.kind != EngineKind::FirstRow;
        Ok(Arc::new(Self { engine, schema, keys, holds_totals }))
    }

    /// All the `records`, which lie at `level`.
    pub(crate) fn slice(&self, records: Records, level: i32) -> Result<Slice> {
        let keys = self.keys.convert_columns(records.rows.project(&self.engine.key)?.columns())?;
        Ok(Slice { rows: 0..keys.num_rows(), keys: Arc::new(keys), records, level })
    }

    /// One record for each key in `slices`, in the order of the keys. It may block.
    pub(crate) fn merge(&self, slices: &[Slice]) -> Result<Records> {
        match slices {
            [] => return Ok(Records::none(&self.schema)),
            [only] if only.keys().is_sorted_by(|a, b| a < b) => {
                return Ok(only.records.slice(only.rows.clone()));
            }
            _ => {}
        }
        let (places, keys) = self.in_order(slices)?;
        let sources = Vec::from_iter(slices.iter().map(|slice| &slice.records));
        if self.engine.merges_columns() {
            let records = Records::interleave(&sources, &places)?;
            return if keys.len() == places.len() {
                Ok(records)
            } else {
                self.fold(&records, keys)
            };
        }
        let chosen = keys.into_iter().map(|key| self.choose(slices, &places[key]));
        Records::interleave(&sources, &chosen.collect::<Result<Vec<_>>>()?)
    }

    /// Whether [`Self::merge`] would fold a retraction that is meant for a record outside `slices`. One
    /// that is alone stays as it is, and a delete that removes the row needs nothing before it.
    pub(crate) fn needs_older_records(&self, slices: &[Slice]) -> Result<bool> {
        if slices.iter().all(|slice| slice.records.additions().false_count() == 0) {
            return Ok(false);
        }
        let (places, keys) = self.in_order(slices)?;
        let change = |(at, row): &Place| slices[*at].records.changes.value(*row);
        Ok(keys.into_iter().filter(|key| key.len() > 1).any(|key| {
            let is_removed = self.engine.removes_on_delete
                && change(&places[key.end - 1]) == Change::Delete as i8;
            !is_removed && places[key].iter().map(change).any(is_retraction)
        }))
    }

    /// The records that count, by key and then from the oldest, and those among them of each key.
    fn in_order(&self, slices: &[Slice]) -> Result<(Vec<Place>, Vec<Range<usize>>)> {
        let places = slices.iter().enumerate();
        let places = places.flat_map(|(at, slice)| slice.rows.clone().map(move |row| (at, row)));
        let (places, keys): (Vec<Place>, Vec<_>) =
            places.map(|(at, row)| ((at, row), slices[at].key(row))).unzip();
        let batches = Vec::from_iter(slices.iter().map(|slice| &slice.records.rows));
        let sequences = (!self.engine.sequence.is_empty())
            .then(|| comparable(&batches, &places, &self.engine.sequence))
            .transpose()?;
        let age = |it: &u32| {
            let (at, row) = places[*it as usize];
            let sequence = sequences.as_ref().map(|sequences| sequences.row(*it as usize));
            (sequence, slices[at].records.sequence_numbers.value(row))
        };
        let (mut ordered, mut ranges) = (Vec::with_capacity(places.len()), Vec::new());
        for same in byte_order(&keys).chunk_by_mut(|a, b| keys[*a as usize] == keys[*b as usize]) {
            same.sort_by_key(age);
            let (start, same) = (ordered.len(), same.iter().map(|it| places[*it as usize]));
            let levels = same.clone().map(|(at, _)| slices[at].level);
            let total = levels.filter(|level| self.holds_totals && *level > 0).min();
            ordered.extend(same.filter(|(at, _)| total.is_none_or(|it| slices[*at].level <= it)));
            ranges.push(start..ordered.len());
        }
        Ok((ordered, ranges))
    }

    /// The one of a key's records that `deduplicate` or `first-row` keeps.
    fn choose(&self, slices: &[Slice], places: &[Place]) -> Result<Place> {
        let is_row = |(at, row): &&Place| !is_retraction(slices[*at].records.changes.value(*row));
        let (last, ignores_deletes) = (places[places.len() - 1], self.engine.ignores_deletes);
        Ok(match self.engine.kind {
            EngineKind::Deduplicate if !ignores_deletes => last,
            EngineKind::Deduplicate => places.iter().rfind(is_row).map_or(last, |it| *it),
            _ if ignores_deletes || places.len() == 1 || places.iter().all(|it| is_row(&it)) => {
                places.iter().find(is_row).map_or(last, |it| *it)
            }
            _ => return Err(self.unwanted_retraction()),
        })
    }

    fn fold(&self, records: &Records, keys: Vec<Range<usize>>) -> Result<Records> {
        let mut fold = Fold::new(&self.engine, records)?;
        for rows in keys {
            let last = rows.end - 1;
            let change = if rows.len() == 1 {
                fold.reset(last);
                records.changes.value(last)
            } else if self.fold_key(&mut fold, records, rows)? {
                Change::Insert as i8
            } else {
                Change::Delete as i8
            };
            fold.end(last, change);
        }
        fold.finish()
    }

    /// Tells whether the key is left with a row. As in Java, the values of a delete stay for the
    /// records after it, and so do those of a retraction with which a partial update begins.
    fn fold_key(&self, fold: &mut Fold, records: &Records, rows: Range<usize>) -> Result<bool> {
        let MergeEngine { kind, ignores_deletes, removes_on_delete, groups, .. } = &self.engine;
        let (mut has_row, mut is_removed) = (*kind == EngineKind::Aggregation, false);
        for row in rows.clone() {
            is_removed = false;
            if !is_retraction(records.changes.value(row)) {
                has_row = true;
            } else if *kind == EngineKind::PartialUpdate {
                if row == rows.start {
                    fold.reset(row);
                }
                if *ignores_deletes {
                    continue;
                } else if groups.is_empty() && !removes_on_delete {
                    return Err(self.unwanted_retraction());
                }
            }
            is_removed = fold.removes(row);
            if is_removed { fold.reset(row) } else { fold.merge(row) }
        }
        Ok(has_row && !is_removed)
    }

    fn unwanted_retraction(&self) -> Error {
        let objection = self.engine.objection_to(Change::Delete).unwrap_or_default();
        Error::data(format!("a data file has a retraction, and {objection}"))
    }
}

/// Some `columns` of the rows at `places`, as bytes that compare as their values do.
pub(crate) fn comparable(
    batches: &[&RecordBatch],
    places: &[Place],
    columns: &[(usize, SortOptions)],
) -> Result<Rows> {
    let (mut fields, mut values) = (Vec::new(), Vec::<ArrayRef>::new());
    for (at, options) in columns {
        let parts = Vec::from_iter(batches.iter().map(|batch| batch.column(*at).as_ref()));
        fields.push(SortField::new_with_options(parts[0].data_type().clone(), *options));
        values.push(interleave(&parts, places)?);
    }
    Ok(RowConverter::new(fields)?.convert_columns(&values)?)
}
