//! The local phase of a Top-N: leaving out, before they are copied, the rows that cannot rank.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, DynComparator, RecordBatch, make_comparator};
use arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::spec::{SMALL_LIMIT, TopNOperator};
use crate::aggregate::evaluate;
use crate::operator::keyed::RowFilter;

/// After a batch that lost under a quarter of its rows, this many are passed on whole.
const PAUSE_BATCHES: usize = 31;

/// Drops each row that `limit` earlier rows of its key and batch beat. Such a row would change
/// nothing, so not even the changes of the Top-N depend on where a batch ends.
pub(crate) struct LocalTopN {
    order: Vec<Arc<dyn PhysicalExpr>>,
    options: Vec<SortOptions>,
    prefers_later: bool,
    limit: usize,
    pause_batches: AtomicUsize,
}

impl LocalTopN {
    /// `None` if a row that is beaten may still be needed, or if the limit is large.
    pub(crate) fn of(top: &TopNOperator) -> Option<Self> {
        (top.kinds.is_none() && top.time.is_none() && top.limit <= SMALL_LIMIT).then(|| Self {
            order: top.order.clone(),
            options: top.order_types.iter().map(|it| it.1).collect(),
            prefers_later: top.prefers_later,
            limit: top.limit,
            pause_batches: AtomicUsize::new(0),
        })
    }

    fn contenders(&self, keys: &Comparators, order: &Comparators, hashes: &[u32]) -> Vec<u32> {
        let tie = if self.prefers_later { Ordering::Greater } else { Ordering::Less };
        let mut leaders_by_hash = HashMap::<u32, SmallVec<[u32; 4]>>::default();
        let is_contender = |row: &u32| {
            let leaders = leaders_by_hash.entry(hashes[*row as usize]).or_default();
            // Of two keys with one hash, only the first is thinned out.
            if leaders.first().is_some_and(|first| keys.compare(*first, *row).is_ne()) {
                return true;
            }
            let beats = |leader: &u32| order.compare(*leader, *row).then(tie).is_lt();
            if leaders.get(self.limit - 1).is_some_and(beats) {
                return false;
            }
            leaders.truncate(self.limit - 1);
            leaders.insert(leaders.partition_point(beats), *row);
            true
        };
        (0..hashes.len() as u32).filter(is_contender).collect()
    }
}

impl RowFilter for LocalTopN {
    fn kept(
        &self,
        rows: &RecordBatch,
        keys: &[ArrayRef],
        hashes: &[u32],
    ) -> Result<Option<Vec<u32>>> {
        if self.pause_batches.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return Ok(None);
        }
        let keys = Comparators::new(keys, std::iter::repeat(SortOptions::default()))?;
        let order = Comparators::new(&evaluate(&self.order, rows)?, self.options.iter().copied())?;
        let kept = self.contenders(&keys, &order, hashes);
        if 4 * kept.len() > 3 * hashes.len() {
            self.pause_batches.store(PAUSE_BATCHES, Relaxed);
        }
        Ok(Some(kept))
    }
}

/// Compares two rows of some columns.
struct Comparators(Vec<DynComparator>);

impl Comparators {
    fn new(columns: &[ArrayRef], options: impl Iterator<Item = SortOptions>) -> Result<Self> {
        let each = columns.iter().zip(options).map(|(it, how)| make_comparator(it, it, how));
        Ok(Self(each.collect::<Result<_, _>>()?))
    }

    fn compare(&self, a: u32, b: u32) -> Ordering {
        let mut each = self.0.iter().map(|compare| compare(a as usize, b as usize));
        each.find(|it| it.is_ne()).unwrap_or(Ordering::Equal)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int32Array;

    use super::*;

    /// All the keys have one hash.
    fn contenders(limit: usize, prefers_later: bool, keys: &[i32], values: &[i32]) -> Vec<u32> {
        let by = |column: &[i32]| {
            let column: ArrayRef = Arc::new(Int32Array::from(column.to_vec()));
            Comparators::new(&[column], std::iter::repeat(SortOptions::default())).unwrap()
        };
        let (order, options, pause_batches) = Default::default();
        let top = LocalTopN { order, options, prefers_later, limit, pause_batches };
        top.contenders(&by(keys), &by(values), &vec![0; keys.len()])
    }

    #[test]
    fn only_a_row_that_would_change_nothing_is_dropped() {
        let values = [5, 7, 5, 3, 5, 4, 9];
        assert_eq!(contenders(1, false, &[0; 7], &values), [0, 3]);
        assert_eq!(contenders(1, true, &[0; 7], &values), [0, 2, 3]);
        assert_eq!(contenders(2, false, &[0; 7], &values), [0, 1, 2, 3, 5]);
    }

    #[test]
    fn a_row_of_another_key_beats_none() {
        assert_eq!(contenders(1, false, &[0, 1, 0, 1], &[5, 1, 6, 9]), [0, 1, 3]);
    }
}
