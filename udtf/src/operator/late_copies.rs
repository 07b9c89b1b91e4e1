//! Counting the late rows among rows that are copied for each window.
//!
//! A row is late if all the copies that pass the filters are for windows that had fired. Filters
//! stand between the copying and the aggregate, so each copy of a row that has missed a window
//! carries a tag in the arrival column: which row it is a copy of, and whether its own window had
//! fired.

use crate::metrics::{LateRow, RowOrigin};
use crate::stream::ArrivalColumn;

/// The tag of a copy. `row` identifies the original row within one partition of a step.
pub(super) fn tag(row: i64, has_fired: bool) -> i64 {
    row << 1 | i64::from(has_fired)
}

/// Reads the tags of one partition of a step. The copies of a row come together, the fired first.
#[derive(Default)]
pub(super) struct LateCopies {
    /// The last row that was counted, unless an open copy of it has come since.
    counted: Option<i64>,
}

impl LateCopies {
    /// Sets the slot of each fired copy to [`NO_SLOT`], and adds its row to `late_rows`. The last
    /// row is removed again if an open copy of it follows, which may be in the next batch.
    pub(super) fn drop_fired(
        &mut self,
        tags: ArrivalColumn,
        slots: &mut [u32],
        late_rows: &mut Vec<LateRow>,
    ) {
        for (at, (slot, tag)) in slots.iter_mut().zip(tags.watermarks).enumerate() {
            let Some(tag) = tag else { continue };
            let (row, has_fired) = (Some(tag >> 1), tag & 1 == 1);
            if has_fired {
                *slot = NO_SLOT;
                if std::mem::replace(&mut self.counted, row) != row {
                    late_rows
                        .push(LateRow { origin: RowOrigin::at(tags.origins, at), times_ms: None });
                }
            } else if self.counted == row {
                self.counted = None;
                late_rows.pop();
            }
        }
    }
}

/// The slot of a row that is in no window.
pub(super) const NO_SLOT: u32 = u32::MAX;
