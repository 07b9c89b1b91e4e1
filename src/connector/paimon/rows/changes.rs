//! The changes between two states of a bucket.
//!
//! Both states come in the order of their keys, so they are compared in one pass, with one batch
//! of each in memory:
//!
//! ```text
//! before    a: 1    b: 2           c: 3
//! after     a: 1    b: 5                   d: 4
//! changes           -U b 2, +U b 5 -D c 3  +I d 4
//! ```

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, interleave};
use arrow::row::{RowConverter, Rows, SortField};
use futures::{StreamExt, TryStreamExt, stream};
use windrow_udtf::Change;

use super::records::{Batches, Records, is_retraction};
use crate::error::{Error, Result};

/// The two states, as sources of `interleave`.
const BEFORE: usize = 0;
const AFTER: usize = 1;

/// Which keys that have a row in both states give an update.
#[derive(Debug, Clone)]
pub(crate) enum Updates {
    /// Every key that has been written, even with the values that it had. Only a record with the
    /// same values and the same sequence number gives none.
    Written,
    /// The keys whose values differ in one of the columns at these positions.
    Changing(Vec<usize>),
}

/// What turns the rows `before` into the rows `after`, in the order of the keys.
///
/// Each state has at most one record for each key, and a retraction stands for no row. `key` has
/// the positions of the key's columns. A `-U` or `-D` is the record of `before`, and a `+U` or `+I`
/// that of `after`, each with its own sequence number. The two halves of an update are neighbours
/// in one batch, and no batch is empty.
pub(crate) fn changes_between(
    before: Batches<Records>,
    after: Batches<Records>,
    key: Vec<usize>,
    updates: Updates,
) -> Batches<Records> {
    let states = [before, after].map(|batches| State { batches: Some(batches), batch: None });
    let next = |mut comparison: Comparison| async move {
        Ok(comparison.next().await?.map(|changes| (changes, comparison)))
    };
    stream::try_unfold(Comparison { states, key, converter: None, updates }, next).boxed()
}

struct Comparison {
    states: [State; 2],
    key: Vec<usize>,
    /// Made for the first batch, which tells the key's types.
    converter: Option<RowConverter>,
    updates: Updates,
}

struct State {
    /// `None` after their end.
    batches: Option<Batches<Records>>,
    batch: Option<Cursor>,
}

struct Cursor {
    records: Records,
    keys: Rows,
    next_row: usize,
}

impl Cursor {
    fn is_done(&self) -> bool {
        self.next_row == self.keys.num_rows()
    }

    /// Moves past one record, and gives its position unless it is a retraction.
    fn advance(&mut self) -> Option<usize> {
        let row = self.next_row;
        self.next_row += 1;
        (!is_retraction(self.records.changes.value(row))).then_some(row)
    }
}

/// The positions of one key's rows, in the batch before and in the batch after.
type Pair = (Option<usize>, Option<usize>);

impl Comparison {
    async fn next(&mut self) -> Result<Option<Records>> {
        loop {
            self.refill(BEFORE).await?;
            self.refill(AFTER).await?;
            let pairs = match &mut self.states {
                [State { batch: Some(before), .. }, State { batch: Some(after), .. }] => {
                    pair_up(before, after, &self.updates)?
                }
                [State { batch: Some(before), .. }, _] => {
                    rest(before).map(|row| (row, None)).collect()
                }
                [_, State { batch: Some(after), .. }] => {
                    rest(after).map(|row| (None, row)).collect()
                }
                _ => return Ok(None),
            };
            if let Some(changes) = self.gather(&pairs)? {
                return Ok(Some(changes));
            }
        }
    }

    /// Gives a state a batch with records left in it, or none if it has ended.
    async fn refill(&mut self, side: usize) -> Result<()> {
        let state = &mut self.states[side];
        while state.batch.as_ref().is_none_or(Cursor::is_done)
            && let Some(batches) = &mut state.batches
        {
            let Some(records) = batches.try_next().await? else {
                (state.batches, state.batch) = (None, None);
                break;
            };
            if records.rows.num_rows() == 0 {
                continue;
            }
            let columns = records.rows.project(&self.key)?.columns().to_vec();
            let converter = match &mut self.converter {
                Some(converter) => converter,
                none => {
                    let fields = columns.iter().map(|it| SortField::new(it.data_type().clone()));
                    none.insert(RowConverter::new(fields.collect())?)
                }
            };
            let keys = converter.convert_columns(&columns)?;
            let last = state.batch.as_ref().and_then(|batch| batch.keys.iter().next_back());
            if !last.into_iter().chain(keys.iter()).is_sorted_by(|one, next| one < next) {
                return Err(Error::data("the keys in a bucket's data files are out of order"));
            }
            state.batch = Some(Cursor { records, keys, next_row: 0 });
        }
        Ok(())
    }

    /// The changes that `pairs` stand for, if there are any.
    fn gather(&self, pairs: &[Pair]) -> Result<Option<Records>> {
        let (mut picks, mut changes) = (Vec::new(), Vec::new());
        for (before, after) in pairs {
            let (removal, addition) = match before.and(*after) {
                Some(_) => (Change::UpdateBefore, Change::UpdateAfter),
                None => (Change::Delete, Change::Insert),
            };
            for (side, row, change) in [(BEFORE, before, removal), (AFTER, after, addition)] {
                if let Some(row) = row {
                    picks.push((side, *row));
                    changes.push(change as i8);
                }
            }
        }
        // No row is picked from a state that has ended, so the other can stand in for it.
        let [before, after] = self.states.each_ref().map(|it| it.batch.as_ref());
        let (Some(before), Some(after), false) =
            (before.or(after), after.or(before), picks.is_empty())
        else {
            return Ok(None);
        };
        let (before, after) = (&before.records, &after.records);
        let pick = |before: &dyn Array, after: &dyn Array| interleave(&[before, after], &picks);
        let columns = before.rows.columns().iter().zip(after.rows.columns());
        let columns = columns.map(|(before, after)| pick(before, after));
        let numbers = pick(&before.sequence_numbers, &after.sequence_numbers)?;
        Ok(Some(Records {
            rows: RecordBatch::try_new(after.rows.schema(), columns.collect::<Result<_, _>>()?)?,
            sequence_numbers: numbers.as_primitive().clone(),
            changes: changes.into(),
        }))
    }
}

fn rest(cursor: &mut Cursor) -> impl Iterator<Item = Option<usize>> {
    (cursor.next_row..cursor.keys.num_rows()).map(|_| cursor.advance())
}

/// Walks both batches until one ends, and leaves out the keys that give no update.
fn pair_up(before: &mut Cursor, after: &mut Cursor, updates: &Updates) -> Result<Vec<Pair>> {
    let (mut pairs, mut alike) = (Vec::new(), Vec::new());
    while !before.is_done() && !after.is_done() {
        let pair = match before.keys.row(before.next_row).cmp(&after.keys.row(after.next_row)) {
            Ordering::Less => (before.advance(), None),
            Ordering::Equal => (before.advance(), after.advance()),
            Ordering::Greater => (None, after.advance()),
        };
        if let (Some(old), Some(new)) = pair {
            alike.push((pairs.len(), old, new));
        }
        pairs.push(pair);
    }
    let compared = |records: &Records| -> Vec<ArrayRef> {
        match updates {
            Updates::Written => {
                let numbers: ArrayRef = Arc::new(records.sequence_numbers.clone());
                [&[numbers], records.rows.columns()].concat()
            }
            Updates::Changing(columns) => {
                columns.iter().map(|at| records.rows.column(*at).clone()).collect()
            }
        }
    };
    for (old_values, new_values) in compared(&before.records).iter().zip(compared(&after.records)) {
        let compare = make_comparator(old_values, &new_values, SortOptions::default())?;
        alike.retain(|(_, old, new)| compare(*old, *new).is_eq());
    }
    alike.iter().for_each(|(pair, ..)| pairs[*pair] = (None, None));
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use arrow::array::{Int64Array, StringArray};
    use arrow::datatypes::Int64Type;
    use futures::executor::block_on;
    use proptest::prelude::*;

    use super::*;

    /// A key's value, its sequence number, and whether the record is a delete.
    type Record = (Option<u8>, i64, bool);
    type Bucket = BTreeMap<i64, Record>;
    /// A change, its key, its value and its sequence number.
    type Changed = (i8, i64, Option<u8>, i64);

    fn batches(records: Vec<(i64, Record)>, size: usize) -> Batches<Records> {
        let batch = |part: &[(i64, Record)]| {
            let values =
                StringArray::from_iter(part.iter().map(|it| it.1.0.map(|n| n.to_string())));
            let keys = Int64Array::from_iter_values(part.iter().map(|it| it.0));
            let columns: [(_, ArrayRef, _); 2] =
                [("value", Arc::new(values), true), ("key", Arc::new(keys), false)];
            let change = |is_delete| if is_delete { Change::Delete } else { Change::UpdateAfter };
            Ok(Records {
                rows: RecordBatch::try_from_iter_with_nullable(columns).unwrap(),
                sequence_numbers: part.iter().map(|it| it.1.1).collect(),
                changes: part.iter().map(|it| change(it.1.2) as i8).collect(),
            })
        };
        let parts = records.chunks(size).flat_map(|part| [batch(part), batch(&[])]);
        stream::iter(Vec::from_iter(parts)).boxed()
    }

    fn by_model(before: &Bucket, after: &Bucket, updates: &Updates) -> Vec<Changed> {
        let mut changes = Vec::new();
        for key in -10..10 {
            let [old, new] = [before, after].map(|it| it.get(&key).filter(|row| !row.2));
            let mut push = |change: Change, row: &Record| {
                changes.push((change as i8, key, row.0, row.1));
            };
            match (old, new, updates) {
                (None, None, _) => {}
                (None, Some(new), _) => push(Change::Insert, new),
                (Some(old), None, _) => push(Change::Delete, old),
                (Some(old), Some(new), Updates::Written) if old == new => {}
                (Some(old), Some(new), Updates::Changing(_)) if old.0 == new.0 => {}
                (Some(old), Some(new), _) => {
                    push(Change::UpdateBefore, old);
                    push(Change::UpdateAfter, new);
                }
            }
        }
        changes
    }

    fn bucket() -> impl Strategy<Value = Bucket> {
        let record = (prop::option::of(0..2u8), 0..2i64, prop::bool::weighted(0.2));
        prop::collection::btree_map(-10..10i64, record, 0..16)
    }

    proptest! {
        #[test]
        fn changes_are_those_between_two_maps(
            before in bucket(),
            after in bucket(),
            sizes in [1..8usize, 1..8usize],
            updates in prop_oneof![Just(Updates::Written), Just(Updates::Changing(vec![0]))],
        ) {
            let expected = by_model(&before, &after, &updates);
            let before = batches(Vec::from_iter(before), sizes[0]);
            let after = batches(Vec::from_iter(after), sizes[1]);
            let changes = changes_between(before, after, vec![1], updates).try_collect::<Vec<_>>();
            let mut actual = Vec::new();
            for batch in block_on(changes).unwrap() {
                let last = *batch.changes.values().last().expect("no batch is empty");
                prop_assert_ne!(last, Change::UpdateBefore as i8);
                let keys = batch.rows.column(1).as_primitive::<Int64Type>();
                for (row, value) in batch.rows.column(0).as_string::<i32>().iter().enumerate() {
                    let value = value.map(|it| it.parse().unwrap());
                    let number = batch.sequence_numbers.value(row);
                    actual.push((batch.changes.value(row), keys.value(row), value, number));
                }
            }
            prop_assert_eq!(actual, expected);
        }
    }

    #[test]
    fn keys_out_of_order_are_an_error() {
        for size in [1, 2] {
            let after = batches(vec![(2, (None, 0, false)), (1, (None, 0, false))], size);
            let changes =
                changes_between(stream::empty().boxed(), after, vec![1], Updates::Written);
            let error = block_on(changes.try_collect::<Vec<_>>()).err().unwrap();
            assert!(error.to_string().contains("out of order"), "{error}");
        }
    }
}
