//! The second phase of a step: some of the keys, with their slices, and the firing of windows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;

use super::aggregation::{Aggregation, Fired};
use super::partial::{Merged, Partial, bytes_of};
use super::sliding::{Held, Sliding};
use crate::time::{Slice, WindowId};

pub(super) struct Shard {
    aggregation: Arc<Aggregation>,
    /// The slices whose first window has yet to fire, each with its partials in order of arrival.
    waiting: BTreeMap<Slice, Vec<Partial>>,
    waiting_bytes: usize,
    /// The slices that are in a fired window and in an open one, if there are any.
    sliding: Option<Sliding>,
}

impl Shard {
    pub(super) fn new(aggregation: Arc<Aggregation>) -> Self {
        Self { aggregation, waiting: BTreeMap::new(), waiting_bytes: 0, sliding: None }
    }

    /// Partials count twice, since it takes hash tables to combine them.
    pub(super) fn size_bytes(&self) -> usize {
        2 * self.waiting_bytes + self.sliding.as_ref().map_or(0, Sliding::size_bytes)
    }

    /// Takes rows that were on time for `slice.first`.
    pub(super) fn add(&mut self, slice: Slice, partial: Partial) -> Result<()> {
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
        self.sliding.iter().flat_map(Sliding::partials).chain(waiting)
    }

    /// Passes over the windows before `first_open`, which have been fired elsewhere. It must have
    /// fired none itself.
    pub(super) fn skip_to(&mut self, first_open: WindowId) -> Result<()> {
        while let Some((slice, partials)) = self.pop_before(first_open) {
            let slice = slice.from(first_open);
            let mut left = partials.into_iter().filter(|_| !slice.is_empty());
            left.try_for_each(|partial| self.add(slice, partial))?;
        }
        Ok(())
    }

    /// The next window that has rows.
    pub(super) fn next_window(&self) -> Option<WindowId> {
        let first_waiting = self.waiting.first_key_value().map(|(slice, _)| slice.first);
        self.sliding.as_ref().map(Sliding::window).or(first_waiting)
    }

    /// The next windows before `first_open`, in order. Windows with no rows cost nothing.
    pub(super) fn fire(
        &mut self,
        first_open: WindowId,
        batch_rows: usize,
    ) -> Result<Option<Fired>> {
        if self.aggregation.shares_slices() {
            self.fire_overlapping(first_open)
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

    fn fire_overlapping(&mut self, first_open: WindowId) -> Result<Option<Fired>> {
        let Some(window) = self.next_window().filter(|window| *window < first_open) else {
            return Ok(None);
        };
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
