//! Overlapping windows, one after another, from the slices that enter and leave them.
//!
//! Keys are numbered here, and [`Front`], [`Back`] and [`LiveValues`] work on the numbers. A
//! window costs in proportion to its rows of output and to the slices that enter it, however many
//! slices it covers.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::common::Result;

use super::aggregation::{Aggregation, FiredWindows};
use super::live_values::LiveValues;
use super::partial::{Partial, bytes_of};
use super::runs::SliceRun;
use super::stacks::{Back, Front};
use crate::aggregate::{Accumulators, state_column};
use crate::state::{KeyTable, new_entry};
use crate::time::{Slice, WindowId, WindowKind};

pub(super) struct Sliding {
    aggregation: Arc<Aggregation>,
    /// The next window to fire.
    window: WindowId,
    /// The slices in the window, by their last window, for the next rebuild. Those of a CUMULATE
    /// all leave together, and so are not kept.
    slices: BTreeMap<WindowId, Vec<Partial>>,
    /// The checkpoint id of a CUMULATE's combined slices. It changes when another slice enters.
    entry: u64,
    slices_bytes: usize,
    keys: KeyTable,
    /// For each key, the last window that it is in.
    key_until: Vec<WindowId>,
    /// The last window that any key is in.
    until: WindowId,
    front: Front,
    back: Back,
    /// The last window for which all the slices in `back` count.
    back_until: WindowId,
    /// The values of each DISTINCT call.
    distinct: Vec<LiveValues>,
}

/// Part of the state of a shard.
pub(super) enum HeldGroups<'a> {
    Ready(&'a Partial),
    Sum(&'a Sliding),
    /// A run. It is paired with its first slice.
    Run(&'a SliceRun),
}

impl HeldGroups<'_> {
    /// All its groups.
    pub(super) fn groups(&self) -> Result<Partial> {
        match self {
            Self::Ready(partial) => Ok(Partial::clone(partial)),
            Self::Sum(sliding) => sliding.sum(),
            Self::Run(run) => run.groups(),
        }
    }
}

impl Sliding {
    pub(super) fn new(aggregation: Arc<Aggregation>, window: WindowId) -> Result<Self> {
        let distinct = aggregation.calls[aggregation.distinct_calls()].iter().map(LiveValues::new);
        Ok(Self {
            window,
            slices: BTreeMap::new(),
            entry: new_entry(),
            slices_bytes: 0,
            keys: KeyTable::new(&aggregation.key_types)?,
            key_until: Vec::new(),
            until: WindowId::MIN,
            front: Front::default(),
            back: Back::default(),
            back_until: WindowId::MAX,
            distinct: distinct.collect::<Result<_>>()?,
            aggregation,
        })
    }

    pub(super) fn window(&self) -> WindowId {
        self.window
    }

    fn is_cumulative(&self) -> bool {
        self.aggregation.slicing.windows.kind() == WindowKind::Cumulate
    }

    /// All its state. Each partial comes with its entry, and is only made if it is asked for.
    pub(super) fn partials(&self) -> impl Iterator<Item = (u64, Slice, HeldGroups<'_>)> {
        let slice = |last| Slice { first: self.window, last };
        let kept = self.slices.iter().flat_map(move |(last, partials)| {
            partials
                .iter()
                .map(move |partial| (partial.entry, slice(*last), HeldGroups::Ready(partial)))
        });
        kept.chain(
            self.is_cumulative().then(|| (self.entry, slice(self.until), HeldGroups::Sum(self))),
        )
    }

    /// The slices of a CUMULATE so far, as one. They are all in the back.
    fn sum(&self) -> Result<Partial> {
        let (keys, mut states) = self.back.totals();
        let mut row_of_key = vec![0; self.keys.len()];
        keys.iter().zip(0..).for_each(|(key, row)| row_of_key[*key] = row);
        for values in &self.distinct {
            states.push(state_column(values.state(&row_of_key, keys.len())?, keys.len())?);
        }
        let columns = self.keys.take(keys.iter().map(|key| *key as u32).collect())?;
        Ok(Partial::new(columns, states, keys.len()))
    }

    pub(super) fn size_bytes(&self) -> usize {
        let distinct: usize = self.distinct.iter().map(LiveValues::size_bytes).sum();
        let keys = self.keys.size_bytes() + size_of_val(self.key_until.as_slice());
        self.slices_bytes + keys + self.front.size_bytes() + self.back.size_bytes() + distinct
    }

    /// Computes the current window's rows. `entering` has the slices that begin with this window,
    /// each with its last window.
    pub(super) fn fire(&mut self, entering: Vec<(WindowId, Partial)>) -> Result<FiredWindows> {
        let mut numbered = Vec::new();
        for (last, partial) in entering {
            self.back_until = self.back_until.min(last);
            numbered.push((self.enter(last, &partial)?, partial.states));
        }
        let calls = self.aggregation.plain_calls();
        self.back.add(&numbered, self.keys.len(), calls)?;

        let keys = (0..self.key_until.len() as u32).zip(&self.key_until);
        let live = keys.filter(|(_, until)| **until >= self.window).map(|(key, _)| key);
        // The keys in the front come first, since a merge needs a row for each group that it adds.
        let (mut live, only_in_back): (Vec<_>, Vec<_>) =
            live.partition(|key| self.front.has(*key as usize));
        let mut accumulators = Accumulators::new(calls)?;
        self.front.merge_into(&mut accumulators, live.iter().map(|key| *key as usize))?;

        live.extend(only_in_back);
        let mut row_of_key = vec![usize::MAX; self.keys.len()];
        live.iter().enumerate().for_each(|(row, key)| row_of_key[*key as usize] = row);
        self.back.merge_into(&mut accumulators, &row_of_key, live.len())?;
        let mut results = accumulators.into_results()?;
        for values in &mut self.distinct {
            results.push(values.results(self.window, &live, &row_of_key)?);
        }
        Ok(FiredWindows {
            windows: vec![(self.window, live.len())],
            keys: self.keys.take(live)?,
            results,
        })
    }

    /// Moves to the next window, unless no slice is left for it.
    pub(super) fn advance(mut self) -> Result<Option<Self>> {
        let fired = self.window;
        self.window = fired.next();
        if self.until == fired {
            return Ok(None);
        }
        let left = self.slices.remove(&fired).unwrap_or_default();
        self.slices_bytes -= bytes_of(&left);
        if self.back_until == fired {
            return self.rebuild().map(Some);
        }
        self.front.remove(fired);
        self.distinct.iter_mut().for_each(|values| values.remove(fired));
        Ok(Some(self))
    }

    /// Starts afresh with every slice in the front. That also forgets the keys and the distinct
    /// values that have left.
    fn rebuild(self) -> Result<Self> {
        let Self { aggregation, window, slices, .. } = { self };
        let mut rebuilt = Self::new(Arc::clone(&aggregation), window)?;
        for (last, partials) in slices.into_iter().rev() {
            let partial = Partial::combine(partials, &aggregation)?;
            let keys = rebuilt.enter(last, &partial)?;
            let key_count = rebuilt.keys.len();
            rebuilt.front.add(last, keys, &partial.states, key_count, aggregation.plain_calls())?;
        }
        Ok(rebuilt)
    }

    /// Notes a slice everywhere but in the stacks, and gives the numbers of its keys.
    fn enter(&mut self, last: WindowId, partial: &Partial) -> Result<Vec<usize>> {
        let keys = self.keys.intern(&partial.keys, partial.rows)?;
        self.key_until.resize(self.keys.len(), WindowId::MIN);
        for key in &keys {
            self.key_until[*key] = self.key_until[*key].max(last);
        }
        self.until = self.until.max(last);

        let states = &partial.states[self.aggregation.distinct_calls()];
        for (values, state) in self.distinct.iter_mut().zip(states) {
            values.add(state.as_struct().columns(), &keys, self.keys.len(), last)?;
        }
        if self.is_cumulative() {
            self.entry = new_entry();
        } else {
            let partials = self.slices.entry(last).or_default();
            self.slices_bytes -= bytes_of(partials);
            partial.clone().join(partials, &self.aggregation)?;
            self.slices_bytes += bytes_of(partials);
        }
        Ok(keys)
    }
}
