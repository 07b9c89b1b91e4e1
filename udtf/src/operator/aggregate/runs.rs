//! Runs: the groups of many slices in one set of columns, sorted by slice.
//!
//! Rows that are far out of order touch thousands of slices in each step, each with a group or two.
//! A [`Partial`] for each would cost more than its rows, and again in every step. So such a step
//! gives one run, and runs are merged as they pile up.
//!
//! ```text
//!   slice   1 1 4 7 7 9        2 4 4 8          1 1 2 4 4 7 7 8 9
//!   key     a b a a c b   +    c a b a    ─▶    a b c a b a c a b
//! ```
//!
//! The slices whose windows are due are cut off the front of each run.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::ArrayRef;
use datafusion::common::Result;

use super::aggregation::{Aggregation, FiredWindows};
use super::partial::{Partial, first_to_combine};
use crate::aggregate::Accumulators;
use crate::state::{KeyTable, PairTable, new_entry, take_all};
use crate::time::{Slice, WindowId};

/// Slices in ascending order, each with the number of its groups.
pub(super) type SliceCounts = VecDeque<(Slice, u32)>;

/// No key occurs twice in a slice, and there is at least one slice.
#[derive(Clone)]
pub(super) struct SliceRun {
    slices: SliceCounts,
    /// The groups of one slice after those of another. Its `entry` is the run's id in checkpoints.
    groups: Partial,
    /// How many rows have been cut off the front of `groups`.
    cut_rows: usize,
}

impl SliceRun {
    pub(super) fn new(slices: SliceCounts, groups: Partial) -> Self {
        Self { slices, groups, cut_rows: 0 }
    }

    pub(super) fn of_one(slice: Slice, partial: Partial) -> Self {
        Self::new([(slice, partial.rows as u32)].into(), partial)
    }

    pub(super) fn entry(&self) -> u64 {
        self.groups.entry
    }

    pub(super) fn slices(&self) -> &SliceCounts {
        &self.slices
    }

    /// The slice with the earliest window.
    pub(super) fn first_slice(&self) -> Slice {
        self.slices[0].0
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.groups.size_bytes + self.slices.len() * size_of::<(Slice, u32)>()
    }

    fn rows(&self) -> usize {
        self.groups.rows - self.cut_rows
    }

    /// The groups of all its slices.
    pub(super) fn groups(&self) -> Result<Partial> {
        match self.cut_rows {
            0 => Ok(self.groups.clone()),
            cut_rows => self.copy(cut_rows..self.groups.rows),
        }
    }

    fn copy(&self, rows: Range<usize>) -> Result<Partial> {
        let rows = Vec::from_iter(rows.start as u32..rows.end as u32);
        let states = take_all(&self.groups.states, &rows)?;
        Ok(Partial::new(take_all(&self.groups.keys, &rows)?, states, rows.len()))
    }

    /// A partial for each slice.
    pub(super) fn partials(&self) -> impl Iterator<Item = Result<(Slice, Partial)>> {
        let mut end = self.cut_rows;
        self.slices.iter().map(move |(slice, count)| {
            end += *count as usize;
            Ok((*slice, self.copy(end - *count as usize..end)?))
        })
    }

    /// Cuts off its first `count` slices. At least one slice must remain.
    fn cut(&mut self, count: usize) -> Result<Self> {
        let (slices, start) = (SliceCounts::from_iter(self.slices.drain(..count)), self.cut_rows);
        self.cut_rows += slices.iter().map(|(_, rows)| *rows as usize).sum::<usize>();
        let front = Self::new(slices, self.copy(start..self.cut_rows)?);
        if self.cut_rows > self.rows() {
            (self.groups, self.cut_rows) = (self.groups()?, 0);
            self.slices.shrink_to_fit();
        }
        Ok(front)
    }

    /// Combines several runs into one. Order-sensitive calls see them in the order given.
    pub(super) fn combine(mut runs: Vec<Self>, aggregation: &Aggregation) -> Result<Self> {
        if runs.len() == 1 { Ok(runs.swap_remove(0)) } else { Self::merge(runs, aggregation) }
    }

    /// As [`Self::combine`], but a single run may have a group twice.
    pub(super) fn merge(runs: Vec<Self>, aggregation: &Aggregation) -> Result<Self> {
        let MergedRuns { slices, keys, accumulators, order } = MergedRuns::new(runs, aggregation)?;
        let states = take_all(&accumulators.into_states(order.len())?, &order)?;
        Ok(Self::new(slices, Partial::new(keys, states, order.len())))
    }

    /// The results of `runs`, each of whose slices is a window.
    pub(super) fn fire(runs: Vec<Self>, aggregation: &Aggregation) -> Result<FiredWindows> {
        let MergedRuns { slices, keys, accumulators, order } = MergedRuns::new(runs, aggregation)?;
        let windows = slices.iter().map(|(slice, rows)| (slice.first, *rows as usize)).collect();
        Ok(FiredWindows {
            windows,
            keys,
            results: take_all(&accumulators.into_results()?, &order)?,
        })
    }
}

/// Sorts groups by their slices, and those of one slice by their numbers. Each group comes with the
/// position of its slice in `slices`, which ascend.
fn sort_by_slice(
    groups: impl Iterator<Item = (u32, u32)>,
    slices: &[Slice],
) -> (SliceCounts, Vec<u32>) {
    let mut packed: Vec<_> =
        groups.map(|(group, at)| u64::from(at) << 32 | u64::from(group)).collect();
    packed.sort_unstable();
    let counts = packed.chunk_by(|a, b| a >> 32 == b >> 32);
    let counts = counts.map(|same| (slices[(same[0] >> 32) as usize], same.len() as u32)).collect();
    (counts, packed.into_iter().map(|word| word as u32).collect())
}

/// Several runs, merged by slice and key.
struct MergedRuns {
    slices: SliceCounts,
    keys: Vec<ArrayRef>,
    accumulators: Accumulators,
    /// For each row of `keys`, its group in `accumulators`.
    order: Vec<u32>,
}

impl MergedRuns {
    fn new(runs: Vec<SliceRun>, aggregation: &Aggregation) -> Result<Self> {
        let mut slices: Vec<_> = runs.iter().flat_map(|run| &run.slices).map(|it| it.0).collect();
        slices.sort();
        slices.dedup();
        let mut accumulators = Accumulators::new(&aggregation.calls)?;
        let (mut keys, mut groups) =
            (KeyTable::new(&aggregation.key_types)?, PairTable::<1>::default());
        for run in runs {
            let (partial, mut at) = (run.groups()?, 0);
            let positions = run.slices.iter().flat_map(|(slice, rows)| {
                at = find_from(&slices, at, *slice);
                std::iter::repeat_n(at as u32, *rows as usize)
            });
            let mut ids = keys.intern(&partial.keys, partial.rows)?;
            groups.intern(positions, &mut ids, keys.len());
            accumulators.merge(&partial.states, &ids, groups.len())?;
        }
        let (slices, order) = sort_by_slice((0..).zip(groups.lefts().iter().copied()), &slices);
        let keys =
            keys.take(order.iter().map(|group| groups.rights()[*group as usize]).collect())?;
        Ok(Self { slices, keys, accumulators, order })
    }
}

/// The position of `slice`, which is at `from` or after it, and most often close by.
fn find_from(slices: &[Slice], from: usize, slice: Slice) -> usize {
    let (later, mut reach) = (&slices[from..], 2);
    while later.get(reach).is_some_and(|it| *it < slice) {
        reach *= 2;
    }
    from + later[..reach.min(later.len())].partition_point(|it| *it < slice)
}

/// The window after the earliest `slices` that together have this many `rows`, or else
/// [`WindowId::MAX`].
pub(super) fn window_after(slices: impl Iterator<Item = (Slice, usize)>, rows: usize) -> WindowId {
    let mut total = 0;
    for (slice, count) in slices {
        total += count;
        if total >= rows {
            return slice.first.next();
        }
    }
    WindowId::MAX
}

/// A shard's runs, in order of arrival. They stay few.
#[derive(Default)]
pub(super) struct SliceRuns(Vec<SliceRun>);

impl SliceRuns {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &SliceRun> {
        self.0.iter()
    }

    pub(super) fn add(&mut self, run: SliceRun, aggregation: &Aggregation) -> Result<()> {
        self.0.push(run);
        if let Some(from) = first_to_combine(&self.0, SliceRun::rows) {
            let combined = SliceRun::combine(self.0.split_off(from), aggregation)?;
            self.0.push(combined);
        }
        Ok(())
    }

    pub(super) fn first_window(&self) -> Option<WindowId> {
        self.0.iter().map(|run| run.first_slice().first).min()
    }

    /// The earliest [`window_after`] this many `rows`, over all runs.
    pub(super) fn window_after(&self, rows: usize) -> WindowId {
        let of = |run: &SliceRun| {
            window_after(run.slices.iter().map(|(slice, count)| (*slice, *count as usize)), rows)
        };
        self.0.iter().map(of).min().unwrap_or(WindowId::MAX)
    }

    /// Takes the slices whose first window is before `window`.
    pub(super) fn take_before(&mut self, window: WindowId) -> Result<Vec<SliceRun>> {
        let (mut taken, mut has_cut) = (Vec::new(), false);
        for mut run in std::mem::take(&mut self.0) {
            match run.slices.partition_point(|(slice, _)| slice.first < window) {
                0 => {}
                count if count == run.slices.len() => {
                    taken.push(run);
                    continue;
                }
                count => {
                    taken.push(run.cut(count)?);
                    has_cut = true;
                }
            }
            // A checkpoint must not bring back what was cut off. Runs are restored in the order
            // in which they were saved, so the later ones are saved again too.
            if has_cut {
                run.groups.entry = new_entry();
            }
            self.0.push(run);
        }
        Ok(taken)
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.0.iter().map(SliceRun::size_bytes).sum()
    }
}
