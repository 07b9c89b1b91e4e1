//! A few columns, by their positions.

/// It holds only the first 64, and so suits what is never more than an optimization.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Positions(u64);

impl Positions {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        (0..u64::BITS as usize).filter(move |position| self.0 >> position & 1 == 1)
    }
}

impl FromIterator<usize> for Positions {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        let held = positions.into_iter().filter(|position| *position < u64::BITS as usize);
        Self(held.fold(0, |bits, position| bits | 1 << position))
    }
}
