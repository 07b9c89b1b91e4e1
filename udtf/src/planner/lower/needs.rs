//! What an operator needs of the operators beneath it.

use crate::step::ColumnSet;
use crate::stream::RowOrder;
use crate::time::Windows;

/// What an operator needs of those beneath it.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub(super) late: LateRows,
    pub(super) order: RowOrder,
    /// The columns that are only grouped by, and so may be dictionary-encoded.
    pub(super) keys: ColumnSet,
    /// Whether a Top-N may give only the net changes of each step, whatever `order` is.
    pub(super) takes_net_changes: bool,
    /// Whether a table's upserts may come as they are, with no retraction of the row before. It is
    /// set only above projections.
    pub(super) takes_upserts: bool,
    /// The columns in which a retraction must equal the row that it takes back.
    pub(super) retracted: ColumnSet,
    /// Whether it wants rows as soon as they exist, and takes them in any order. An operator with
    /// state still keeps to `order`, unless that makes it wait.
    pub(super) is_prompt: bool,
    /// A column of the table beneath that is read only to find these windows. It is set only above
    /// the filters and projections of one table.
    pub(super) sliced: Option<(usize, Windows)>,
}

impl Needs {
    pub(super) fn in_order(late: LateRows) -> Self {
        Self {
            late,
            order: RowOrder::Defined,
            keys: ColumnSet::NONE,
            takes_net_changes: false,
            takes_upserts: false,
            retracted: ColumnSet::ALL,
            is_prompt: false,
            sliced: None,
        }
    }

    /// The same needs, for an operator that cannot take dictionary-encoded columns or upserts.
    pub(super) fn decoded(self) -> Self {
        Self { keys: ColumnSet::NONE, takes_upserts: false, ..self }
    }
}

/// What an operator needs to know of its input's late rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LateRows {
    Ignored,
    /// Rows behind the watermark carry it in an [`ArrivalColumn`](crate::stream::ArrivalColumn).
    WhenBehind,
    /// Every row carries its watermark on arrival, if it comes straight from a table.
    Exact,
    /// The window function beneath tags the copies of a row that are for windows that have fired.
    Tagged,
    /// The window function beneath makes no such copies, and passes on exact watermarks.
    Dropped,
    /// As `Dropped`, and a window allows no lateness.
    Closed,
}
