//! The rows of a changelog.

use std::sync::Arc;

use arrow::array::Int8Array;
use arrow::datatypes::{DataType, Field, FieldRef};

/// What a row of a changelog does. A column of them is `Int8`, with Flink's and Paimon's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i8)]
pub enum Change {
    /// Adds a row.
    Insert = 0,
    /// Takes back a row that is about to be replaced.
    UpdateBefore = 1,
    /// Adds the row that replaces it.
    UpdateAfter = 2,
    /// Takes back a row.
    Delete = 3,
}

/// Which kinds of [`Change`] a table gives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ChangelogMode {
    /// Rows are only added.
    #[default]
    InsertOnly,
    /// Every kind. An update is the old row and then the new one, and a delete has the whole row.
    Complete,
    /// A row replaces the earlier one with its primary key, and a delete needs only that key. The
    /// plan keeps each key's last row, so that it can take that row back.
    Upsert,
}

impl Change {
    /// Every kind, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Insert, Self::UpdateBefore, Self::UpdateAfter, Self::Delete];

    /// The kind of change at `row`. With no column of kinds, every row is an insert.
    pub fn at(changes: Option<&Int8Array>, row: usize) -> Self {
        match changes.map(|changes| changes.value(row)) {
            Some(1) => Self::UpdateBefore,
            Some(2) => Self::UpdateAfter,
            Some(3) => Self::Delete,
            _ => Self::Insert,
        }
    }

    /// `+I`, `-U`, `+U` or `-D`.
    pub fn sign(self) -> &'static str {
        ["+I", "-U", "+U", "-D"][self as usize]
    }

    /// Whether it takes back a row.
    pub fn is_retraction(self) -> bool {
        matches!(self, Self::UpdateBefore | Self::Delete)
    }

    /// The field of the system column that holds each row's kind of change.
    pub(crate) fn field() -> FieldRef {
        Arc::new(Field::new("__change", DataType::Int8, false))
    }
}
