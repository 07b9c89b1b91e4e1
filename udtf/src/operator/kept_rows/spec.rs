//! What the rows of a changelog are kept for.

use std::sync::Arc;

use arrow::array::Int8Array;
use arrow::datatypes::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To turn upserts into a complete changelog, as Flink's `ChangelogNormalize` does.
    Normalize,
    /// To retract exactly what a non-deterministic operator has emitted. `CURRENT_TIMESTAMP`,
    /// `RAND()` or a lookup gives other rows for a retraction than for the row that it takes back.
    /// The input has a column of [`Derivation`]s at this position, unless each row gave one.
    Materialize { derivations: Option<usize> },
    /// To give the rows that are left when the input ends.
    FinalRows,
}

/// The plan of the operator. Its changes have the arrivals of the rows that made them.
pub(crate) struct KeepRows {
    pub(crate) purpose: Purpose,
    /// The input's first columns, which it emits. Those after them may hold the key.
    pub(crate) columns: usize,
    /// The positions of the input's system columns.
    pub(crate) kinds: usize,
    pub(crate) arrivals: Option<usize>,
    pub(crate) ttl_ms: Option<i64>,
}

/// How a computed row relates to the input row that it came from. A column of them is `Int8`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[repr(i8)]
pub(crate) enum Derivation {
    /// The input row gave nothing, and this row only stands in for it.
    Nothing,
    First,
    /// It follows another row of the same input row.
    Further,
}

impl Derivation {
    pub(crate) fn field() -> FieldRef {
        Arc::new(Field::new("__derivation", DataType::Int8, false))
    }

    /// The derivation of `row`. With no `column`, each input row gave exactly one row.
    pub(super) fn at(column: Option<&Int8Array>, row: usize) -> Self {
        [Self::Nothing, Self::First, Self::Further][column.map_or(1, |it| it.value(row) as usize)]
    }
}
