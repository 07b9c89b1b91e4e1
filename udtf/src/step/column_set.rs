//! A set of columns, by their positions.

/// A bit set of column positions. It distinguishes only the first 64 columns.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ColumnSet(u64);

impl ColumnSet {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) const ALL: Self = Self(u64::MAX);

    /// Whether the set may have the column. It may have any beyond the first 64.
    pub(crate) fn may_contain(self, position: usize) -> bool {
        position >= u64::BITS as usize || self.0 >> position & 1 == 1
    }

    /// The columns that it is sure to have.
    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        (0..u64::BITS as usize).filter(move |position| self.0 >> position & 1 == 1)
    }
}

impl FromIterator<usize> for ColumnSet {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        let held = positions.into_iter().filter(|position| *position < u64::BITS as usize);
        Self(held.fold(0, |bits, position| bits | 1 << position))
    }
}
