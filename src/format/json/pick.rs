//! Making one column of a [scan](super::scan) from the rows of two, before any value is parsed.

use super::scan::{Column, Objects, Parts};
use crate::format::texts::Span;

/// A row of each of two columns. The second counts only if its object has no member for the first.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pick([u32; 2]);

/// A row that no column has.
const NO_ROW: usize = u32::MAX as usize;

impl Pick {
    pub(super) fn either(first: usize, second: usize) -> Self {
        Self([first as u32, second as u32])
    }

    pub(super) fn first(row: usize) -> Self {
        Self::either(row, NO_ROW)
    }

    pub(super) fn second(row: usize) -> Self {
        Self::either(NO_ROW, row)
    }

    fn only(is_first: bool, row: usize) -> Self {
        if is_first { Self::first(row) } else { Self::second(row) }
    }

    /// Whether the first column has the value, and its row in the column that has it.
    #[inline(always)]
    fn choose(self, first: &Column) -> (bool, usize) {
        let is_first = first.span(self.0[0] as usize) != Span::MISSING;
        (is_first, self.0[usize::from(!is_first)] as usize)
    }
}

/// A column with a row for each of `picks`. The two `columns` have one type.
pub(super) fn pick<'a>(columns: [&Column<'a>; 2], picks: &[Pick]) -> Column<'a> {
    let [first, second] = columns;
    let chosen = || picks.iter().map(|pick| pick.choose(first));
    let span = |(is_first, row)| if is_first { first.span(row) } else { second.span(row) };
    let spans = Vec::from_iter(chosen().map(span));
    let parts = match (&first.parts, &second.parts) {
        (Parts::Fields(first), Parts::Fields(second)) => {
            let picks = Vec::from_iter(chosen().map(|(is_first, row)| Pick::only(is_first, row)));
            let pairs = first.columns.iter().zip(&second.columns);
            let mut objects = Objects::new(first.fields);
            objects.columns = pairs.map(|(a, b)| pick([a, b], &picks)).collect();
            Parts::Fields(objects)
        }
        (Parts::Elements(first, _), Parts::Elements(second, _)) => {
            let picks = Vec::from_iter(chosen().zip(&spans).flat_map(|((is_first, _), span)| {
                (0..span.len).map(move |at| Pick::only(is_first, (span.start + at) as usize))
            }));
            Parts::Elements(pick([first, second], &picks).into(), picks.len())
        }
        _ => Parts::None,
    };
    Column { spans, parts }
}
