//! Reducing a key's new records to the fewest that do the same to any row that the table may have.
//!
//! Java folds them into one record. That forgets a delete which an insert follows, and a retraction
//! that makes a column NULL, so its rows depend on when its buffer is full. Here a key keeps those as
//! records of their own. A file has each key once, so the keys' first records are one *layer*, their
//! second records the next, and each layer becomes a file.
//!
//! ```text
//! new records                   layer 1    layer 2
//! a: +I 5, -U 5, +U 7           +I 7
//! b: +I 5, -D 5, +I 2           -D         +I 2
//! ```
//!
//! Java's reader goes on from the values of a delete that has removed a row. So such a delete is
//! written with no values.

use std::ops::Range;

use arrow::array::{Array, BooleanArray};
use windrow_udtf::Change;

use crate::connector::paimon::rows::{
    EngineKind, Fold, Function, MergeEngine, Records, Rule, is_retraction,
};
use crate::error::Result;

/// `records` are ordered by key and then by arrival, and `keys` has the positions of each key's.
/// The engine must merge columns. The sequence numbers of the result mean nothing.
pub(super) fn layers(
    engine: &MergeEngine,
    records: &Records,
    keys: impl Iterator<Item = Range<usize>>,
) -> Result<Vec<Records>> {
    let mut reducer = Reducer {
        fold: Fold::new(engine, records)?,
        inverts_retractions: engine.inverts_retractions(),
        engine,
        records,
    };
    let mut layer_of = Vec::new();
    for rows in keys {
        reducer.reduce(rows);
        layer_of.extend(0..reducer.fold.results() - layer_of.len());
    }
    let reduced = reducer.fold.finish()?;
    let count = layer_of.iter().max().map_or(0, |last| last + 1);
    let is_in = |layer| BooleanArray::from_iter(layer_of.iter().map(|it| Some(*it == layer)));
    (0..count).map(|layer| reduced.filter(&is_in(layer))).collect()
}

struct Reducer<'a> {
    engine: &'a MergeEngine,
    records: &'a Records,
    fold: Fold<'a>,
    inverts_retractions: bool,
}

impl Reducer<'_> {
    fn reduce(&mut self, mut rows: Range<usize>) {
        if let Some(removal) = self.fold.last_removal(rows.clone()) {
            // If the table has a higher sequence, the delete removes nothing, and only retracts.
            if !self.engine.groups.is_empty() {
                self.combine(rows.start..removal + 1);
            }
            self.fold.keep_removing_sequences(removal);
            self.fold.end(removal, Change::Delete as i8);
            rows.start = removal + 1;
        }
        self.combine(rows);
    }

    /// Makes at most a retraction and an insert of records that remove no row.
    fn combine(&mut self, rows: Range<usize>) {
        let (engine, changes) = (self.engine, &self.records.changes);
        let retracts = |row: &usize| is_retraction(changes.value(*row));
        let heeds_retractions = engine.kind == EngineKind::Aggregation || !engine.groups.is_empty();
        let rows = rows.filter(|row| heeds_retractions || !retracts(row));
        let Some(last) = rows.clone().next_back() else { return };
        if rows.clone().next() == Some(last) {
            let may_remove = retracts(&last) && engine.groups.iter().any(|it| it.removes_row);
            self.fold.reset(last);
            let change = if may_remove { Change::UpdateBefore as i8 } else { changes.value(last) };
            return self.fold.end(last, change);
        }
        let has_insert = self.inverts_retractions || !rows.clone().all(|row| retracts(&row));
        if let Some(retraction) = rows.clone().rfind(retracts)
            && (!has_insert || self.ends_cleared(rows.clone()))
        {
            rows.clone().filter(retracts).for_each(|row| self.fold.collect(row, !has_insert));
            self.fold.end(retraction, Change::UpdateBefore as i8);
        }
        if has_insert {
            rows.for_each(|row| self.fold.merge(row));
            self.fold.end(last, Change::Insert as i8);
        }
    }

    /// Whether `rows` leave a column NULL in which an insert of NULL would keep the table's value.
    fn ends_cleared(&self, rows: impl DoubleEndedIterator<Item = usize> + Clone) -> bool {
        self.engine.retracted_columns().any(|(at, column)| {
            let Rule::Aggregate(aggregate) = &column.rule else { return false };
            let takes_null = aggregate.function == Function::LastValue;
            let counts = |row: &usize| {
                self.fold.reaches(*row, column.group)
                    && (takes_null || self.records.rows.column(at).is_valid(*row))
            };
            aggregate.is_cleared()
                && (!takes_null || column.group.is_some())
                && rows
                    .clone()
                    .rfind(counts)
                    .is_some_and(|it| is_retraction(self.records.changes.value(it)))
        })
    }
}
