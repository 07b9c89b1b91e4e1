//! The slices of a shard, and the firing of their windows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;

use super::aggregation::{Aggregation, FiredWindows};
use super::group_rows::SlicedGroups;
use super::partial::{MergedPartials, Partial, bytes_of};
use super::runs::{SliceRun, SliceRuns, window_after};
use super::sliding::{HeldGroups, Sliding};
use crate::time::{Slice, WindowId};

pub(super) struct SliceStore {
    aggregation: Arc<Aggregation>,
    /// The slices whose first window has yet to fire, each with its partials in order of arrival.
    waiting: BTreeMap<Slice, Vec<Partial>>,
    waiting_bytes: usize,
    /// More waiting slices. If the order of arrival matters, these came after those in `waiting`.
    runs: SliceRuns,
    /// The slices that are in a fired window and in an open one, if there are any.
    sliding: Option<Sliding>,
}

impl SliceStore {
    pub(super) fn new(aggregation: Arc<Aggregation>) -> Self {
        Self {
            aggregation,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            runs: SliceRuns::default(),
            sliding: None,
        }
    }

    /// Partials count twice, since it takes hash tables to combine them.
    pub(super) fn size_bytes(&self) -> usize {
        2 * (self.waiting_bytes + self.runs.size_bytes())
            + self.sliding.as_ref().map_or(0, Sliding::size_bytes)
    }

    /// Takes groups that were on time for the first windows of their slices.
    pub(super) fn add(&mut self, groups: SlicedGroups) -> Result<()> {
        let partials = match groups {
            SlicedGroups::Run(run) => return self.runs.add(run, &self.aggregation),
            SlicedGroups::Partials(partials) => partials,
        };
        let must_follow_runs = self.aggregation.needs_order && !self.runs.is_empty();
        partials.into_iter().try_for_each(|(slice, partial)| match must_follow_runs {
            true => self.runs.add(SliceRun::of_one(slice, partial), &self.aggregation),
            false => self.add_partial(slice, partial),
        })
    }

    fn add_partial(&mut self, slice: Slice, partial: Partial) -> Result<()> {
        let partials = self.waiting.entry(slice).or_default();
        self.waiting_bytes -= bytes_of(partials);
        partial.join(partials, &self.aggregation)?;
        self.waiting_bytes += bytes_of(partials);
        Ok(())
    }

    /// All its state, with the partials of each slice in order of arrival, and their entries.
    pub(super) fn partials(&self) -> impl Iterator<Item = (u64, Slice, HeldGroups<'_>)> {
        let waiting = self.waiting.iter().flat_map(|(slice, partials)| {
            partials.iter().map(|partial| (partial.entry, *slice, HeldGroups::Ready(partial)))
        });
        let runs =
            self.runs.iter().map(|run| (run.entry(), run.first_slice(), HeldGroups::Run(run)));
        self.sliding.iter().flat_map(Sliding::partials).chain(waiting).chain(runs)
    }

    /// Some of its slices, including at least the `count` earliest.
    pub(super) fn earliest_slices(&self, count: usize) -> impl Iterator<Item = Slice> {
        let sliding = self.sliding.iter().flat_map(Sliding::partials).map(|(_, slice, _)| slice);
        let runs = self.runs.iter().flat_map(move |run| run.slices().iter().take(count));
        sliding.chain(self.waiting.keys().take(count).copied()).chain(runs.map(|(slice, _)| *slice))
    }

    /// The next window that has rows.
    pub(super) fn next_window(&self) -> Option<WindowId> {
        let first_waiting = self.waiting.first_key_value().map(|(slice, _)| slice.first);
        let first_waiting = first_waiting.into_iter().chain(self.runs.first_window()).min();
        self.sliding.as_ref().map(Sliding::window).or(first_waiting)
    }

    /// The next windows before `first_open`, in order. Windows with no rows cost nothing.
    pub(super) fn fire(
        &mut self,
        first_open: WindowId,
        batch_rows: usize,
    ) -> Result<Option<FiredWindows>> {
        if self.aggregation.shares_slices() {
            self.fire_overlapping(first_open, batch_rows)
        } else if self.runs.first_window().is_some_and(|first| first < first_open) {
            self.fire_runs(first_open, batch_rows).map(Some)
        } else {
            self.fire_disjoint(first_open, batch_rows)
        }
    }

    fn pop_before(&mut self, window: WindowId) -> Option<(Slice, Vec<Partial>)> {
        let entry = self.waiting.first_entry().filter(|entry| entry.key().first < window)?;
        self.waiting_bytes -= bytes_of(entry.get());
        Some(entry.remove_entry())
    }

    /// Each slice is a window. Small ones are fired together, to share the fixed costs.
    fn fire_disjoint(
        &mut self,
        first_open: WindowId,
        batch_rows: usize,
    ) -> Result<Option<FiredWindows>> {
        let (mut windows, mut lists, mut rows) = (Vec::new(), Vec::new(), 0);
        while rows < batch_rows.div_ceil(2)
            && let Some((slice, partials)) = self.pop_before(first_open)
        {
            rows += partials.iter().map(|partial| partial.rows).sum::<usize>();
            windows.push(slice.first);
            lists.push(partials);
        }
        if windows.is_empty() {
            return Ok(None);
        }
        let MergedPartials { keys, accumulators, rows } =
            MergedPartials::new(&lists, &self.aggregation)?;
        let windows = windows.into_iter().zip(rows).collect();
        Ok(Some(FiredWindows { windows, keys, results: accumulators.into_results()? }))
    }

    /// As [`Self::fire_disjoint`], where some of the windows are in runs.
    fn fire_runs(&mut self, first_open: WindowId, batch_rows: usize) -> Result<FiredWindows> {
        let rows_of = |partials: &[Partial]| partials.iter().map(|partial| partial.rows).sum();
        let waiting = self.waiting.iter().map(|(slice, partials)| (*slice, rows_of(partials)));
        let rows = batch_rows.div_ceil(2);
        let until = first_open.min(window_after(waiting, rows)).min(self.runs.window_after(rows));
        let mut due = Vec::new();
        while let Some((slice, partials)) = self.pop_before(until) {
            due.extend(partials.into_iter().map(|partial| SliceRun::of_one(slice, partial)));
        }
        due.extend(self.runs.take_before(until)?);
        SliceRun::fire(due, &self.aggregation)
    }

    fn fire_overlapping(
        &mut self,
        first_open: WindowId,
        batch_rows: usize,
    ) -> Result<Option<FiredWindows>> {
        let Some(window) = self.next_window().filter(|window| *window < first_open) else {
            return Ok(None);
        };
        if self.runs.first_window().is_some_and(|first| first <= window) {
            // The slices of the next windows come too, to share the cost of the merge.
            let until = self.runs.window_after(batch_rows).clamp(window.next(), first_open);
            let due = SliceRun::combine(self.runs.take_before(until)?, &self.aggregation)?;
            for partial in due.partials() {
                let (slice, partial) = partial?;
                self.add_partial(slice, partial)?;
            }
        }
        let mut sliding = match self.sliding.take() {
            Some(sliding) => sliding,
            None => Sliding::new(Arc::clone(&self.aggregation), window)?,
        };
        let mut entering = Vec::new();
        while let Some((slice, partials)) = self.pop_before(window.next()) {
            entering.push((slice.last, Partial::combine(partials, &self.aggregation)?));
        }
        let fired = sliding.fire(entering)?;
        self.sliding = sliding.advance()?;
        Ok(Some(fired))
    }
}
