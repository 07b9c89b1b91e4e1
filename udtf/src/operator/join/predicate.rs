//! A join's kind and condition, and testing pairs of rows against it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::PhysicalExpr;

use crate::state::{Block, RowAddress, chunk_ranges, gather_columns};
use crate::stream::batch;

/// The most candidate pairs that are tested at once.
pub(super) const MAX_CANDIDATES: usize = 16_384;

/// Which pairs of rows a join wants.
#[derive(Debug)]
pub(crate) struct JoinPredicate {
    pub(crate) kind: JoinType,
    /// The number of columns of each side.
    pub(crate) widths: [usize; 2],
    /// The whole condition, the equality of the keys included.
    pub(crate) condition: Arc<dyn PhysicalExpr>,
    /// The columns that it reads, and their positions among those of both sides.
    pub(crate) operands: (SchemaRef, Vec<usize>),
    /// For each key, whether NULL equals NULL.
    pub(crate) nulls_match: Vec<bool>,
}

/// Whether it is a semi, anti or mark join, which emits only the columns of left rows.
pub(crate) fn is_filter(kind: JoinType) -> bool {
    matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark)
}

impl JoinPredicate {
    pub(super) fn columns_of(&self, side: usize) -> Range<usize> {
        let first = side * self.widths[0];
        first..first + self.widths[side]
    }

    pub(super) fn side_of(&self, column: usize) -> usize {
        usize::from(column >= self.widths[0])
    }

    /// Whether a row of `side` that has no partner is emitted too.
    pub(super) fn pads(&self, side: usize) -> bool {
        match self.kind {
            JoinType::Left | JoinType::LeftAnti => side == 0,
            JoinType::Right => side == 1,
            other => other == JoinType::Full,
        }
    }

    pub(super) fn is_filter(&self) -> bool {
        is_filter(self.kind)
    }

    /// The columns of its results, among those of both sides.
    pub(super) fn outputs(&self) -> Range<usize> {
        0..self.widths[0] + if self.is_filter() { 0 } else { self.widths[1] }
    }

    /// Which of `count` pairs meet the condition. `values` returns a column for all the pairs.
    pub(super) fn test(
        &self,
        count: usize,
        values: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<BooleanBuffer> {
        let (schema, columns) = &self.operands;
        let columns = columns.iter().map(|column| values(*column)).collect::<Result<_>>()?;
        let holds = self.condition.evaluate(&batch(schema, columns, count)?)?.into_array(count)?;
        let holds = datafusion::common::cast::as_boolean_array(&holds)?;
        Ok(holds.nulls().map_or_else(|| holds.values().clone(), |it| holds.values() & it.inner()))
    }

    /// As [`Self::test`], for pairs of `rows` that are in the `blocks` of their sides.
    pub(super) fn test_stored(
        &self,
        blocks: [&[Block]; 2],
        rows: [&[RowAddress]; 2],
    ) -> Result<BooleanBuffer> {
        let mut holds = BooleanBufferBuilder::new(rows[0].len());
        for pairs in pair_chunks(blocks, rows) {
            let values = |column: usize| {
                let side = self.side_of(column);
                let at = [column - self.columns_of(side).start];
                Ok(gather_columns(blocks[side], at, &rows[side][pairs.clone()])?.remove(0))
            };
            holds.append_buffer(&self.test(pairs.len(), values)?);
        }
        Ok(holds.finish())
    }

    /// Tells whether a row's key can equal any other.
    pub(super) fn can_match(&self, keys: &[ArrayRef]) -> impl Fn(usize) -> bool + use<> {
        let keys = keys.iter().zip(&self.nulls_match).filter(|it| !it.1).map(|it| it.0);
        let nulls = keys
            .fold(None, |all, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
        move |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }
}

/// Divides pairs of `rows` into runs whose two sides can each be gathered at once. A side that is
/// padded has no rows.
pub(super) fn pair_chunks(blocks: [&[Block]; 2], rows: [&[RowAddress]; 2]) -> Vec<Range<usize>> {
    let ends = [0, 1].map(|side| chunk_ranges(blocks[side], rows[side])).into_iter().flatten();
    let (ends, mut start) = (BTreeSet::from_iter(ends.map(|chunk| chunk.end)), 0);
    ends.into_iter().map(|end| std::mem::replace(&mut start, end)..end).collect()
}
