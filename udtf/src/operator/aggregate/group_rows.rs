//! Groups as rows: the form in which they reach a shard, a checkpoint or the disk.
//!
//! ```text
//!   first window │ last window │ keys … │ a struct for each call …
//! ```
//!
//! The two windows are those of the group's slice. Each row also has the number of the partial that
//! it comes from, within which no group occurs twice.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use datafusion::common::Result;
use hashbrown::HashMap;

use super::aggregation::Aggregation;
use super::partial::Partial;
use super::runs::SliceRun;
use crate::state::take_all;
use crate::time::{Slice, WindowId};

/// The position of the first key.
pub(crate) const GROUP_KEYS_FROM: usize = 2;

/// Groups become one run if they span more than `MAX_SMALL_PARTIALS` slices, with fewer than
/// `SMALL_PARTIAL_ROWS` groups in a slice on average.
const MAX_SMALL_PARTIALS: usize = 64;
const SMALL_PARTIAL_ROWS: usize = 256;

/// The columns of the rows of a partial or a run.
pub(super) fn group_rows(slices: &[(Slice, u32)], groups: Partial) -> Vec<ArrayRef> {
    let windows = |of: fn(&Slice) -> WindowId| -> ArrayRef {
        let mut windows = Vec::with_capacity(groups.rows);
        for (slice, rows) in slices {
            windows.extend(std::iter::repeat_n(of(slice).0, *rows as usize));
        }
        Arc::new(Int64Array::from(windows))
    };
    [vec![windows(|it| it.first), windows(|it| it.last)], groups.keys, groups.states].concat()
}

/// Groups as a shard holds them.
pub(super) enum SlicedGroups {
    Partials(Vec<(Slice, Partial)>),
    Run(SliceRun),
}

/// Sorts some `rows` of `columns` by slice. Each slice loses its windows before `first_open`, and
/// is dropped if none is left. `sources` has the number of each row's partial.
pub(super) fn slice_groups(
    (sources, columns): (&[u64], &[ArrayRef]),
    rows: impl Iterator<Item = u32>,
    first_open: WindowId,
    aggregation: &Aggregation,
) -> Result<SlicedGroups> {
    let [firsts, lasts] = [0, 1].map(|at| columns[at].as_primitive::<Int64Type>().values());
    let (mut slices, mut numbers) = (Vec::<(Slice, Vec<u32>)>::new(), HashMap::new());
    let (mut last, mut count, mut has_lost_windows) = (0, 0, false);
    for row in rows {
        let first = WindowId(firsts[row as usize]);
        let slice = Slice { first, last: WindowId(lasts[row as usize]) }.from(first_open);
        has_lost_windows |= first < first_open;
        if slice.is_empty() {
            continue;
        }
        if slices.get(last).is_none_or(|(known, _)| *known != slice) {
            last = *numbers.entry(slice).or_insert_with(|| {
                slices.push((slice, Vec::new()));
                slices.len() - 1
            });
        }
        slices[last].1.push(row);
        count += 1;
    }
    // Slices that have lost windows may have become equal.
    let may_repeat = |rows: &[u32]| {
        has_lost_windows
            || rows.iter().any(|row| sources[*row as usize] != sources[rows[0] as usize])
    };
    let (keys, states) = columns[GROUP_KEYS_FROM..].split_at(aggregation.key_types.len());
    let partial = |rows: Vec<u32>| -> Result<_> {
        let count = rows.len();
        Ok(Partial::new(take_all(keys, &rows)?, take_all(states, &rows)?, count))
    };
    if slices.len() > MAX_SMALL_PARTIALS && count < slices.len() * SMALL_PARTIAL_ROWS {
        slices.sort_unstable_by_key(|(slice, _)| *slice);
        let must_merge = slices.iter().any(|(_, rows)| may_repeat(rows));
        let counts = slices.iter().map(|(slice, rows)| (*slice, rows.len() as u32)).collect();
        let run = SliceRun::new(counts, partial(slices.into_iter().flat_map(|it| it.1).collect())?);
        return Ok(SlicedGroups::Run(if must_merge {
            SliceRun::merge(vec![run], aggregation)?
        } else {
            run
        }));
    }
    let of_slice = |(slice, rows): (Slice, Vec<u32>)| {
        let (must_merge, groups) = (may_repeat(&rows), partial(rows)?);
        Ok((slice, if must_merge { Partial::merge(vec![groups], aggregation)? } else { groups }))
    };
    slices.into_iter().map(of_slice).collect::<Result<_>>().map(SlicedGroups::Partials)
}
