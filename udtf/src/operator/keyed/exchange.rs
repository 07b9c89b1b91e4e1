//! The exchange: finding the shard of each row.
//!
//! Routing a batch hashes its keys and sorts its rows by shard, while the batch is in the
//! processor's cache. Each shard then reads one range of each batch. If it picked its rows out of
//! the unsorted batches, it would fetch a whole cache line for every value.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::PhysicalExpr;

use crate::aggregate::{GroupingSet, copy_for_sets, evaluate};
use crate::state::{Block, RowsByShard, concat_ranges, key_hashes, own_bytes, take_all};
use crate::stream::{Partitioner, batch};

/// Leaves out rows that cannot matter to an operator, before routing copies them.
pub(crate) trait RowFilter: Send + Sync {
    /// The positions of the rows to route, in order, or `None` for all.
    fn kept(
        &self,
        rows: &RecordBatch,
        keys: &[ArrayRef],
        hashes: &[u32],
    ) -> Result<Option<Vec<u32>>>;
}

/// Computes the keys of one input's rows.
pub(crate) struct KeySelector {
    input: SchemaRef,
    /// The keys that are not simply columns of the input. Routing adds them after its columns.
    computed: Vec<Arc<dyn PhysicalExpr>>,
    /// If there are any, a row is routed once for each, and the set's number is a last key.
    sets: Vec<GroupingSet>,
    /// Where a routed row has each key.
    positions: Vec<usize>,
    /// The columns of a routed batch, with no rows.
    no_rows: Block,
    /// Whether routing sorts the columns of a batch by shard.
    sorts: bool,
    filter: Option<Box<dyn RowFilter>>,
}

impl KeySelector {
    pub(crate) fn new(
        input: SchemaRef,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        sets: Vec<GroupingSet>,
    ) -> Result<Self> {
        let mut types = Vec::from_iter(input.fields().iter().map(|it| it.data_type().clone()));
        let (mut computed, mut positions) = (Vec::new(), Vec::new());
        for key in keys {
            match key.downcast_ref::<Column>().filter(|_| sets.is_empty()) {
                Some(column) => positions.push(column.index()),
                None => {
                    positions.push(types.len());
                    types.push(key.data_type(&input)?);
                    computed.push(key);
                }
            }
        }
        if !sets.is_empty() {
            positions.push(types.len());
            types.push(DataType::UInt64);
        }
        let no_rows = types.iter().map(new_empty_array).collect();
        Ok(Self { input, computed, sets, positions, no_rows, sorts: true, filter: None })
    }

    /// Leaves the rows where they are, for an operator whose shards copy them anyway. Such a shard
    /// reads [`ShardInput::picks`], and its rows are never deferred.
    pub(crate) fn without_sorting(self) -> Self {
        Self { sorts: false, ..self }
    }

    /// Only for a selector that sorts, and has no grouping sets.
    pub(crate) fn with_filter(self, filter: Option<impl RowFilter + 'static>) -> Self {
        Self { filter: filter.map(|it| Box::new(it) as _), ..self }
    }

    pub(crate) fn input(&self) -> &SchemaRef {
        &self.input
    }

    /// How many routed rows each row of the input becomes.
    pub(crate) fn copies(&self) -> usize {
        self.sets.len().max(1)
    }

    /// Where a routed row has each key.
    pub(crate) fn positions(&self) -> &[usize] {
        &self.positions
    }

    pub(crate) fn key_types(&self) -> Vec<DataType> {
        self.positions.iter().map(|at| self.no_rows[*at].data_type().clone()).collect()
    }

    /// A partitioner by key hash. `None` if there are no keys, or grouping sets give a row several.
    pub(crate) fn partitioner(self: &Arc<Self>) -> Option<Partitioner> {
        let selector = Arc::clone(self);
        let hashes = move |rows: &RecordBatch| {
            let (columns, count) = selector.with_keys(rows)?;
            key_hashes(&selector.keys_among(&columns), count)
        };
        (!self.positions.is_empty() && self.sets.is_empty()).then(|| Arc::new(hashes) as _)
    }

    /// The columns of the routed rows, and how many those are.
    fn with_keys(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, usize)> {
        let (computed, count) = (evaluate(&self.computed, rows)?, rows.num_rows());
        Ok(match self.sets.len() {
            0 => ([rows.columns(), &computed].concat(), count),
            sets => (copy_for_sets(&self.sets, rows.columns(), &computed, count)?, count * sets),
        })
    }

    fn keys_among(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        self.positions.iter().map(|at| Arc::clone(&columns[*at])).collect()
    }

    pub(super) fn route(&self, rows: &RecordBatch, shards: usize) -> Result<RoutedBatch> {
        let (columns, count) = self.with_keys(rows)?;
        let keys = self.keys_among(&columns);
        let mut hashes = key_hashes(&keys, count)?;
        let kept = self.filter.as_ref().map_or(Ok(None), |it| it.kept(rows, &keys, &hashes))?;
        let pick =
            |from: &[u32], at: &[u32]| Vec::from_iter(at.iter().map(|at| from[*at as usize]));
        if let Some(kept) = &kept {
            hashes = pick(&hashes, kept);
        }
        let by_shard = RowsByShard::new(&hashes, shards);
        let columns = match kept {
            Some(kept) => take_all(&columns, &pick(&kept, by_shard.rows()))?,
            None if self.sorts && shards > 1 => take_all(&columns, by_shard.rows())?,
            None => columns,
        };
        Ok(RoutedBatch {
            by_shard,
            size_bytes: own_bytes(&columns),
            columns: columns.into(),
            first_number: 0,
            hashes,
        })
    }
}

/// A batch whose rows are sorted by shard, if its selector sorts.
pub(super) struct RoutedBatch {
    /// The input's columns, and then the keys that are computed.
    pub(super) columns: Block,
    /// The hash of each row's key, in order of arrival.
    pub(super) hashes: Vec<u32>,
    by_shard: RowsByShard,
    pub(super) size_bytes: usize,
    /// How many rows the input had before this batch.
    pub(super) first_number: i64,
}

impl RoutedBatch {
    pub(super) fn rows_of(&self, shard: usize) -> Range<usize> {
        self.by_shard.range_of(shard)
    }

    /// The [number](ShardInput::numbers) and the hash of each row of `columns`.
    pub(super) fn numbers_and_hashes(&self) -> (Vec<u64>, Vec<u32>) {
        let both =
            |row: &u32| (self.first_number as u64 + u64::from(*row), self.hashes[*row as usize]);
        self.by_shard.rows().iter().map(both).unzip()
    }
}

/// The rows of one input for one shard, in order of arrival.
pub(crate) struct ShardInput {
    selector: Arc<KeySelector>,
    /// Ranges of routed batches.
    parts: Vec<(Block, Range<usize>)>,
    /// In place of the parts and the numbers, rows of batches that are
    /// [not sorted](KeySelector::without_sorting).
    pub(crate) picks: Vec<(Block, Vec<u32>)>,
    /// Each row's position among all the rows that this input has had.
    numbers: Vec<i64>,
}

/// The rows of a [`ShardInput`], copied together.
pub(crate) struct ShardRows {
    pub(crate) rows: RecordBatch,
    pub(crate) keys: Vec<ArrayRef>,
    pub(crate) numbers: ScalarBuffer<i64>,
}

impl ShardInput {
    pub(super) fn new(
        selector: &Arc<KeySelector>,
        parts: Vec<(Block, Range<usize>)>,
        numbers: Vec<i64>,
    ) -> Self {
        Self { selector: Arc::clone(selector), parts, picks: Vec::new(), numbers }
    }

    pub(super) fn of_shard(
        selector: &Arc<KeySelector>,
        batches: &[RoutedBatch],
        shard: usize,
    ) -> Self {
        let batches = batches.iter().filter(|batch| !batch.rows_of(shard).is_empty());
        if !selector.sorts {
            let pick =
                |it: &RoutedBatch| (Arc::clone(&it.columns), it.by_shard.rows_of(shard).to_vec());
            let picks = batches.map(pick).collect();
            return Self { picks, ..Self::new(selector, Vec::new(), Vec::new()) };
        }
        let count = batches.clone().map(|batch| batch.rows_of(shard).len()).sum();
        let (mut parts, mut numbers) = (Vec::new(), Vec::with_capacity(count));
        for batch in batches {
            let rows = batch.by_shard.rows_of(shard);
            numbers.extend(rows.iter().map(|row| batch.first_number + i64::from(*row)));
            parts.push((Arc::clone(&batch.columns), batch.rows_of(shard)));
        }
        Self::new(selector, parts, numbers)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.numbers.is_empty() && self.picks.is_empty()
    }

    /// Takes its first `count` rows, if it has more.
    pub(super) fn take_first(&mut self, count: usize) -> Option<Self> {
        (self.numbers.len() > count).then(|| {
            let mut left = count;
            let take = |(block, rows): &mut (Block, Range<usize>)| {
                let taken = rows.start..rows.end.min(rows.start + left);
                (rows.start, left) = (taken.end, left - taken.len());
                (Arc::clone(block), taken)
            };
            let parts = self.parts.iter_mut().map(take).collect();
            Self::new(&self.selector, parts, self.numbers.drain(..count).collect())
        })
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.selector.input
    }

    /// Copies its rows together.
    pub(crate) fn gather(self) -> Result<ShardRows> {
        let KeySelector { input, no_rows, .. } = self.selector.as_ref();
        let column = |at: usize| match self.parts.is_empty() {
            true => Ok(Arc::clone(&no_rows[at])),
            false => concat_ranges(&Vec::from_iter(
                self.parts.iter().map(|(block, rows)| (&block[at], rows.clone())),
            )),
        };
        let mut columns = (0..no_rows.len()).map(column).collect::<Result<Vec<_>>>()?;
        let keys = self.selector.keys_among(&columns);
        columns.truncate(input.fields().len());
        let rows = batch(input, columns, self.numbers.len())?;
        Ok(ShardRows { rows, keys, numbers: self.numbers.into() })
    }
}
