//! The changelog of one key: the difference between its last emitted top rows and its current ones.

use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::spec::SMALL_LIMIT;
use super::top_rows::{Move, SortKey, TopRows};
use crate::state::RowAddress;
use crate::stream::Change;

/// A row's tie-breaker and its address.
type TopRow = (i64, RowAddress);

/// A row, its rank from zero, and what happens to it.
pub(super) type RankChange = (RowAddress, usize, Change);

/// The top rows that a key emitted last.
pub(super) enum Emitted {
    All(Vec<TopRow>),
    /// The current top rows, with these moves undone. A change then costs the same for any limit.
    Except(BTreeMap<SortKey, (RowAddress, Move)>),
}

impl Emitted {
    /// Call it before the top rows change.
    pub(super) fn new(top_rows: &TopRows, limit: usize) -> Self {
        // Copying a few top rows is cheaper than noting each one that moves.
        match limit <= SMALL_LIMIT {
            true => Self::All(top_rows.top().collect()),
            false => Self::Except(BTreeMap::new()),
        }
    }

    #[inline]
    pub(super) fn note(&mut self, sort_key: &SortKey, place: RowAddress, how: Move) {
        // A row's second move undoes its first.
        if let Self::Except(moves) = self
            && moves.remove(sort_key).is_none()
        {
            moves.insert(sort_key.clone(), (place, how));
        }
    }

    /// The changes with row numbers: an update for each rank whose row has changed.
    pub(super) fn changes_by_rank(self, top_rows: &TopRows) -> Vec<RankChange> {
        let (first_rank, old, new) = match self {
            Self::All(old) => (0, old, top_rows.top().collect()),
            Self::Except(moves) => affected(&moves, top_rows).unwrap_or_default(),
        };
        let mut changes = Vec::new();
        for at in (0..old.len().max(new.len())).filter(|at| old.get(*at) != new.get(*at)) {
            let kinds = match at < old.len().min(new.len()) {
                true => [Change::UpdateBefore, Change::UpdateAfter],
                false => [Change::Delete, Change::Insert],
            };
            let rows = [old.get(at), new.get(at)].into_iter().zip(kinds);
            changes.extend(rows.filter_map(|(row, kind)| Some((row?.1, first_rank + at, kind))));
        }
        changes
    }

    /// The changes without row numbers: only the rows that leave and enter.
    pub(super) fn changes_by_row(self, top_rows: &TopRows) -> Vec<RankChange> {
        let mut changes = Vec::new();
        match self {
            Self::All(old) => {
                let new: Vec<_> = top_rows.top().collect();
                for (rows, others, kind) in
                    [(&old, &new, Change::Delete), (&new, &old, Change::Insert)]
                {
                    let others: HashSet<_> = others.iter().map(|(tie, _)| *tie).collect();
                    let moved = rows.iter().filter(|(tie, _)| !others.contains(tie));
                    changes.extend(moved.map(|(_, place)| (*place, 0, kind)));
                }
            }
            Self::Except(moves) => {
                for (way, kind) in [(Move::Leaves, Change::Delete), (Move::Enters, Change::Insert)]
                {
                    let moved = moves.values().filter(|(_, how)| *how == way);
                    changes.extend(moved.map(|(place, _)| (*place, 0, kind)));
                }
            }
        }
        changes
    }
}

/// The range of ranks that `moves` may have changed: its first rank, its old rows and its new rows.
fn affected(
    moves: &BTreeMap<SortKey, (RowAddress, Move)>,
    top_rows: &TopRows,
) -> Option<(usize, Vec<TopRow>, Vec<TopRow>)> {
    let ((first, _), (last, _)) = moves.first_key_value().zip(moves.last_key_value())?;
    let left = moves.iter().filter(|(_, (_, how))| *how == Move::Leaves);
    let mut old: Vec<_> = left.map(|(sort_key, (place, _))| (sort_key, *place)).collect();
    // If as many rows enter as leave, those after the last move keep their ranks.
    let is_even = 2 * old.len() == moves.len();
    let (first_rank, rows) = top_rows.top_from(first);
    let new = rows.map(|(sort_key, place)| (sort_key, *place));
    let new: Vec<_> = new.take_while(|(sort_key, _)| !is_even || *sort_key <= last).collect();
    old.extend(new.iter().filter(|(sort_key, _)| !moves.contains_key(*sort_key)));
    old.sort_by_key(|(sort_key, _)| *sort_key);
    let [old, new] =
        [old, new].map(|rows| rows.into_iter().map(|(it, place)| (it.tie, place)).collect());
    Some((first_rank, old, new))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn row(value: u16, tie: u32) -> (SortKey, RowAddress) {
        let sort_key = SortKey { values: value.to_be_bytes()[..].into(), tie: tie.into() };
        (sort_key, RowAddress { block: 0, row: tie })
    }

    #[test]
    fn a_row_that_overtakes_its_neighbour_touches_two_ranks_of_ten_thousand() {
        const LIMIT: usize = 10_000;
        let mut top_rows = TopRows::default();
        for n in 0..LIMIT as u16 {
            top_rows.insert(row(2 * n, n.into()), Some(0), LIMIT, |_, _, _| {});
        }
        let mut shown = Emitted::new(&top_rows, LIMIT);
        top_rows.remove(&row(1000, 500).0, 0, |it, place, how| shown.note(it, place, how));
        top_rows.insert(row(997, 20_000), Some(0), LIMIT, |it, at, how| shown.note(it, at, how));
        let Emitted::Except(moves) = &shown else { panic!("all the leaders were copied") };
        let (first_rank, old, new) = affected(moves, &top_rows).unwrap();
        assert_eq!((moves.len(), first_rank, old.len(), new.len()), (2, 499, 2, 2));
    }

    proptest! {
        #[test]
        fn noting_the_moves_gives_the_changes_that_a_copy_does(
            limit in 1..60_usize,
            steps in prop::collection::vec(prop::collection::vec((0..3, 0..40_u16), 0..12), 1..30),
        ) {
            let (mut top_rows, mut held, mut ties) = (TopRows::default(), Vec::new(), 0..);
            for step in steps {
                let [by_rank, by_row] = [(); 2].map(|()| Emitted::All(top_rows.top().collect()));
                let mut noted = [(); 2].map(|()| Emitted::Except(BTreeMap::new()));
                let mut note = |sort_key: &SortKey, place, how| {
                    noted.iter_mut().for_each(|it| it.note(sort_key, place, how));
                };
                for ((way, value), tie) in step.into_iter().zip(&mut ties) {
                    if way == 0 && !held.is_empty() {
                        let sort_key = held.swap_remove(usize::from(value) % held.len());
                        top_rows.remove(&sort_key, 0, &mut note);
                    } else {
                        held.push(row(value, tie).0);
                        top_rows.insert(row(value, tie), Some(0), limit, &mut note);
                    }
                }
                held.sort();
                let best = held.iter().take(limit).map(|it| it.tie);
                prop_assert!(top_rows.top().map(|(tie, _)| tie).eq(best));
                let [first, second] = noted;
                prop_assert_eq!(first.changes_by_rank(&top_rows), by_rank.changes_by_rank(&top_rows));
                prop_assert_eq!(second.changes_by_row(&top_rows), by_row.changes_by_row(&top_rows));
            }
        }
    }
}
