//! The second phase of a step: some of the keys, with their slices, and the firing of windows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;

use super::aggregation::{Aggregation, Fired};
use super::partial::{Merged, Partial, bytes_of};
use super::reduce::Reduced;
use super::runs::{SliceRun, SliceRuns, window_after};
use super::sliding::{Held, Sliding};
use crate::time::{Slice, WindowId};

pub(super) struct Shard {
    aggregation: Arc<Aggregation>,
    /// The slices whose first window has yet to fire, each with its partials in order of arrival.
    waiting: BTreeMap<Slice, Vec<Partial>>,
    waiting_bytes: usize,
    /// More such slices. Where the order of arrival matters, their rows came after those in `waiting`.
    runs: SliceRuns,
    /// The slices that are in a fired window and in an open one, if there are any.
    sliding: Option<Sliding>,
}

impl Shard {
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

    /// Takes rows that were on time for the first windows of their slices.
    pub(super) fn add(&mut self, reduced: Reduced) -> Result<()> {
        let run = match reduced {
            Reduced::Run(run) => run,
            Reduced::Partial(slice, partial)
                if self.aggregation.needs_order && !self.runs.is_empty() =>
            {
                SliceRun::of_one(slice, partial)
            }
            Reduced::Partial(slice, partial) => return self.add_partial(slice, partial),
        };
        self.runs.add(run, &self.aggregation)
    }

    /// Adds each slice of `run` to `waiting`, less the windows before `first`.
    fn add_partials(&mut self, run: &SliceRun, first: WindowId) -> Result<()> {
        run.partials(first)
            .try_for_each(|it| it.and_then(|(slice, it)| self.add_partial(slice, it)))
    }

    fn add_partial(&mut self, slice: Slice, partial: Partial) -> Result<()> {
        let partials = self.waiting.entry(slice).or_default();
        self.waiting_bytes -= bytes_of(partials);
        partial.join(partials, &self.aggregation)?;
        self.waiting_bytes += bytes_of(partials);
        Ok(())
    }

    /// All its state, with the partials of each slice in order of arrival, and their entries.
    pub(super) fn partials(&self) -> impl Iterator<Item = (u64, Slice, Held<'_>)> {
        let waiting = self.waiting.iter().flat_map(|(slice, partials)| {
            partials.iter().map(|partial| (partial.entry, *slice, Held::Ready(partial)))
        });
        let runs = self.runs.iter().map(|run| (run.entry(), run.first_slice(), Held::Run(run)));
        self.sliding.iter().flat_map(Sliding::partials).chain(waiting).chain(runs)
    }

    /// Some of its slices, among which are the `count` earliest.
    pub(super) fn earliest_slices(&self, count: usize) -> impl Iterator<Item = Slice> {
        let sliding = self.sliding.iter().flat_map(Sliding::partials).map(|(_, slice, _)| slice);
        let runs = self.runs.iter().flat_map(move |run| run.slices().iter().take(count));
        sliding.chain(self.waiting.keys().take(count).copied()).chain(runs.map(|(slice, _)| *slice))
    }

    /// Passes over the windows before `first_open`, which have been fired elsewhere. It must have
    /// fired none itself.
    pub(super) fn skip_to(&mut self, first_open: WindowId) -> Result<()> {
        while let Some((slice, partials)) = self.pop_before(first_open) {
            let slice = slice.from(first_open);
            let mut left = partials.into_iter().filter(|_| !slice.is_empty());
            left.try_for_each(|partial| self.add_partial(slice, partial))?;
        }
        self.runs
            .take_before(first_open)?
            .iter()
            .try_for_each(|it| self.add_partials(it, first_open))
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
    ) -> Result<Option<Fired>> {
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
    fn fire_disjoint(&mut self, first_open: WindowId, batch_rows: usize) -> Result<Option<Fired>> {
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
        let Merged { keys, accumulators, rows } = Merged::new(&lists, &self.aggregation)?;
        let windows = windows.into_iter().zip(rows).collect();
        Ok(Some(Fired { windows, keys, results: accumulators.into_results()? }))
    }

    /// As [`Self::fire_disjoint`], where some of the windows are in runs.
    fn fire_runs(&mut self, first_open: WindowId, batch_rows: usize) -> Result<Fired> {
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
    ) -> Result<Option<Fired>> {
        let Some(window) = self.next_window().filter(|window| *window < first_open) else {
            return Ok(None);
        };
        if self.runs.first_window().is_some_and(|first| first <= window) {
            // The slices of the next windows come too, to share the cost of the merge.
            let until = self.runs.window_after(batch_rows).clamp(window.next(), first_open);
            let due = SliceRun::combine(self.runs.take_before(until)?, &self.aggregation)?;
            self.add_partials(&due, WindowId::MIN)?;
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
