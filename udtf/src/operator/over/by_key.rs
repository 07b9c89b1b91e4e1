//! Sorting rows by key, and those of each key by rank.

use super::due_rows::DueRows;
use crate::state::{prefetch_all, sort_rows};

#[derive(Default)]
pub(super) struct ByKey {
    /// For each slot, its count of rows and then where its next row goes. Zero between calls.
    places: Vec<u32>,
}

impl ByKey {
    /// Reorders the rows that are `due`. Also gives the slot and the length of each key's run.
    /// Every slot is less than `capacity`.
    pub(super) fn sort(
        &mut self,
        rows: &DueRows,
        due: &[u32],
        capacity: usize,
    ) -> (Vec<u32>, Vec<(u32, u32)>) {
        self.places.resize(capacity, 0);
        let (places, slots, ranks) = (self.places.as_mut_slice(), &rows.slots[..], rows.ranks());
        if places.len() <= 8 * due.len() {
            prefetch_all(places);
        }
        // A counting sort by slot.
        let (mut met, mut count) = (vec![0; due.len()], 0);
        for row in due {
            let slot = slots[*row as usize];
            // Written whether it is new or not, which spares a branch that cannot be predicted.
            met[count] = slot;
            count += usize::from(places[slot as usize] == 0);
            places[slot as usize] += 1;
        }
        let mut start = 0;
        let begin = |slot: &u32| {
            let length = std::mem::replace(&mut places[*slot as usize], start);
            start += length;
            (*slot, length)
        };
        let runs: Vec<_> = met[..count].iter().map(begin).collect();
        let mut order = met;
        for row in due {
            let place = &mut places[slots[*row as usize] as usize];
            order[*place as usize] = *row;
            *place += 1;
        }
        for (slot, length) in &runs {
            let end = std::mem::take(&mut places[*slot as usize]);
            sort_rows(ranks, &mut order[(end - length) as usize..end as usize]);
        }
        (order, runs)
    }
}
