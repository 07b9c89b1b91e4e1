//! Two stacks: a sliding aggregate that never subtracts, and so serves every function exactly.
//!
//! ```text
//!              front                back
//!   slices  |  3 |  4 |  5 |  |  6 |  7 |      window = front + back
//!                     [---]   [---------]
//!                [--------]    one running total
//!           [-------------]
//! ```
//!
//! A slice enters the back, which keeps one total for each key. The front keeps, for each key of
//! each slice, the total of that slice and the later ones, so that removing its oldest slice only
//! uncovers older totals. When a slice of the back is due to leave, the front is built anew from
//! all the slices. Each is thus merged twice in its life, and takes room only for its own keys.

use datafusion::common::Result;
use hashbrown::HashMap;

use crate::aggregate::{Accumulators, Call, States};
use crate::state::{RowAddress, gather_arrays, size_bytes};
use crate::time::WindowId;

/// A layer of the front, and a row of it.
type LayerRow = (u32, u32);

const NOWHERE: LayerRow = (u32::MAX, 0);

struct Layer {
    last: WindowId,
    keys: Vec<usize>,
    totals: States,
    /// For each of `keys`, its total without this layer.
    beneath: Vec<LayerRow>,
    size_bytes: usize,
}

#[derive(Default)]
pub(super) struct Front {
    /// A layer for each slice. The first slice to leave is on top.
    layers: Vec<Layer>,
    /// For each key, its total over all the layers.
    tops: Vec<LayerRow>,
    layers_bytes: usize,
}

impl Front {
    /// Adds a slice that leaves before all those added so far.
    pub(super) fn add(
        &mut self,
        last: WindowId,
        keys: Vec<usize>,
        states: &States,
        key_count: usize,
        calls: &[Call],
    ) -> Result<()> {
        self.tops.resize(key_count, NOWHERE);
        let mut totals = Accumulators::new(calls)?;
        totals.merge(states, &(0..keys.len()).collect::<Vec<_>>(), keys.len())?;
        self.merge_into(&mut totals, keys.iter().copied())?;
        let totals = totals.into_states(keys.len())?;

        let layer = self.layers.len() as u32;
        let cover =
            |(key, row): (&usize, u32)| std::mem::replace(&mut self.tops[*key], (layer, row));
        let beneath = keys.iter().zip(0..).map(cover).collect();
        let size_bytes = size_bytes(&totals) + keys.len() * size_of::<(usize, LayerRow)>();
        self.layers_bytes += size_bytes;
        self.layers.push(Layer { last, keys, totals, beneath, size_bytes });
        Ok(())
    }

    /// Removes the slice whose last window is `fired`, if there is one.
    pub(super) fn remove(&mut self, fired: WindowId) {
        if let Some(layer) = self.layers.pop_if(|layer| layer.last == fired) {
            self.layers_bytes -= layer.size_bytes;
            for (key, place) in layer.keys.into_iter().zip(layer.beneath) {
                self.tops[key] = place;
            }
        }
    }

    pub(super) fn has(&self, key: usize) -> bool {
        self.tops.get(key).is_some_and(|top| *top != NOWHERE)
    }

    /// Adds the total of each of `keys` to the group at its position.
    pub(super) fn merge_into(
        &self,
        accumulators: &mut Accumulators,
        keys: impl ExactSizeIterator<Item = usize>,
    ) -> Result<()> {
        let Some(any_layer) = self.layers.first() else { return Ok(()) };
        let total_groups = keys.len();
        // Only the layers that are used are handed to the gather, which looks at each.
        let (mut used, mut numbers) = (Vec::new(), HashMap::new());
        let (mut picks, mut groups) = (Vec::new(), Vec::new());
        for (group, key) in keys.enumerate() {
            if let Some((layer, row)) = self.tops.get(key).filter(|top| **top != NOWHERE) {
                let number = *numbers.entry(*layer).or_insert_with(|| {
                    used.push(&self.layers[*layer as usize].totals);
                    used.len() - 1
                });
                picks.push(RowAddress { block: number as u32, row: *row });
                groups.push(group);
            }
        }
        if picks.is_empty() {
            return Ok(());
        }
        let gather =
            |call: usize| gather_arrays(&Vec::from_iter(used.iter().map(|it| &it[call])), &picks);
        let states = (0..any_layer.totals.len()).map(gather);
        accumulators.merge(&states.collect::<Result<States>>()?, &groups, total_groups)
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.layers_bytes + size_of_val(self.tops.as_slice())
    }
}

#[derive(Default)]
pub(super) struct Back {
    /// A row for each of `keys`.
    totals: States,
    keys: Vec<usize>,
    /// For each key, its row of `totals`.
    rows: Vec<Option<u32>>,
}

impl Back {
    /// Adds slices, each as the numbers of its keys and their states.
    pub(super) fn add(
        &mut self,
        slices: &[(Vec<usize>, States)],
        key_count: usize,
        calls: &[Call],
    ) -> Result<()> {
        if slices.is_empty() {
            return Ok(());
        }
        self.rows.resize(key_count, None);
        let mut totals = Accumulators::new(calls)?;
        totals.merge(&self.totals, &(0..self.keys.len()).collect::<Vec<_>>(), self.keys.len())?;
        for (keys, states) in slices {
            let row_of = |key: &usize| {
                *self.rows[*key].get_or_insert_with(|| {
                    self.keys.push(*key);
                    self.keys.len() as u32 - 1
                }) as usize
            };
            let rows: Vec<_> = keys.iter().map(row_of).collect();
            totals.merge(states, &rows, self.keys.len())?;
        }
        self.totals = totals.into_states(self.keys.len())?;
        Ok(())
    }

    /// The numbers of its keys, and a row of totals for each.
    pub(super) fn totals(&self) -> (&[usize], States) {
        (&self.keys, self.totals.clone())
    }

    /// Adds the total of each key to its entry of `group_of_key`.
    pub(super) fn merge_into(
        &self,
        accumulators: &mut Accumulators,
        group_of_key: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        let groups: Vec<_> = self.keys.iter().map(|key| group_of_key[*key]).collect();
        accumulators.merge(&self.totals, &groups, total_groups)
    }

    pub(super) fn size_bytes(&self) -> usize {
        let numbers = size_of_val(self.keys.as_slice()) + size_of_val(self.rows.as_slice());
        size_bytes(&self.totals) + numbers
    }
}
