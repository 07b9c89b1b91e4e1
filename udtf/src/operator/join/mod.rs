//! Joins: in windows, within an interval, with a table that is looked up, and of two inputs that end.
//!
//! Each finds candidate pairs by its keys, and tests many at once against the whole condition.
//! The two sides of a window or interval join come through a union, as *wide* rows:
//!
//! ```text
//!              left columns   right columns   keys   time   watermark   side
//!  left row    a  b           NULL  NULL      k      t      w           0
//!  right row   NULL  NULL     c  d            k      t      w           1
//! ```
//!
//! A result takes its left columns from one wide row and its right columns from another. So a row
//! that has no partner is simply paired with itself.

mod index;
mod interval;
mod lookup;
mod regular;
mod table;
mod window;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::PhysicalExpr;

pub(crate) use self::interval::IntervalJoin;
pub(crate) use self::lookup::{LookupJoin, LookupJoinExec, ReadOnce, Stage};
pub(crate) use self::regular::{RegularJoin, RegularJoinExec};
pub(crate) use self::table::Matching;
pub(crate) use self::window::WindowJoin;
use crate::step::batch;

/// The most candidate pairs that are tested at once.
const MAX_CANDIDATES: usize = 16_384;

/// Which pairs of rows a join wants.
#[derive(Debug)]
pub(crate) struct Pairing {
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

impl Pairing {
    fn columns_of(&self, side: usize) -> Range<usize> {
        let first = side * self.widths[0];
        first..first + self.widths[side]
    }

    fn side_of(&self, column: usize) -> usize {
        usize::from(column >= self.widths[0])
    }

    /// Whether a row of `side` that has no partner is given too.
    fn pads(&self, side: usize) -> bool {
        match self.kind {
            JoinType::Left | JoinType::LeftAnti => side == 0,
            JoinType::Right => side == 1,
            other => other == JoinType::Full,
        }
    }

    /// Whether only left rows are given, by whether they have a partner.
    fn is_filter(&self) -> bool {
        matches!(self.kind, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark)
    }

    /// The columns of its results, among those of both sides.
    fn outputs(&self) -> Range<usize> {
        0..self.widths[0] + if self.is_filter() { 0 } else { self.widths[1] }
    }

    /// Which of `count` pairs meet the condition. `values` gives a column of theirs.
    fn test(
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

    /// Tells whether a row's key can equal any other.
    fn can_match(&self, keys: &[ArrayRef]) -> impl Fn(usize) -> bool + use<> {
        let keys = keys.iter().zip(&self.nulls_match).filter(|it| !it.1).map(|it| it.0);
        let nulls = keys
            .fold(None, |all, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
        move |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }
}

/// The side of each wide row, which is in the column `position`.
fn sides(rows: &RecordBatch, position: usize) -> &[i64] {
    rows.column(position).as_primitive::<Int64Type>().values()
}
