//! Bringing the rows of each key together, by a counting sort.

#[derive(Default)]
pub(super) struct ByKey {
    /// For each slot, its count of rows and then where its next row goes. Zero between calls.
    places: Vec<u32>,
}

impl ByKey {
    /// `rows` in stretches of one slot, and each stretch's slot and length. `slots` has that of
    /// each row, and all are under `capacity`.
    pub(super) fn group(
        &mut self,
        slots: &[u32],
        rows: &[u32],
        capacity: usize,
    ) -> (Vec<u32>, Vec<(u32, usize)>) {
        self.places.resize(capacity, 0);
        let places = self.places.as_mut_slice();
        let (mut met, mut count) = (vec![0; rows.len()], 0);
        for row in rows {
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
            (*slot, length as usize)
        };
        let stretches: Vec<_> = met[..count].iter().map(begin).collect();
        let mut order = met;
        for row in rows {
            let place = &mut places[slots[*row as usize] as usize];
            order[*place as usize] = *row;
            *place += 1;
        }
        stretches.iter().for_each(|(slot, _)| places[*slot as usize] = 0);
        (order, stretches)
    }
}
