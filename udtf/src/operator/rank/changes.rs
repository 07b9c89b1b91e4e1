//! The changelog of one key: the difference between the leaders that it showed and those that it has.

use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::SMALL_LIMIT;
use super::leaders::{Leaders, Move, Standing};
use crate::state::Place;
use crate::step::Change;

/// A row's tie and its place.
type Leader = (i64, Place);

/// A row, its rank from zero, and what happens to it.
pub(super) type RankChange = (Place, usize, Change);

/// What a key showed last.
pub(super) enum Shown {
    All(Vec<Leader>),
    /// Its present leaders, but for these moves. So a change costs the same whatever the limit.
    Except(BTreeMap<Standing, (Place, Move)>),
}

impl Shown {
    /// Call it before the leaders change.
    pub(super) fn new(leaders: &Leaders, limit: usize) -> Self {
        // Copying a few leaders is cheaper than noting each one that moves.
        match limit <= SMALL_LIMIT {
            true => Self::All(leaders.top().collect()),
            false => Self::Except(BTreeMap::new()),
        }
    }

    #[inline]
    pub(super) fn note(&mut self, standing: &Standing, place: Place, how: Move) {
        // A row's second move undoes its first.
        if let Self::Except(moves) = self
            && moves.remove(standing).is_none()
        {
            moves.insert(standing.clone(), (place, how));
        }
    }

    /// Each rank that has another row is an update.
    pub(super) fn changes_by_rank(self, leaders: &Leaders) -> Vec<RankChange> {
        let (first_rank, old, new) = match self {
            Self::All(old) => (0, old, leaders.top().collect()),
            Self::Except(moves) => affected(&moves, leaders).unwrap_or_default(),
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

    /// Only the rows that leave and enter, with no ranks.
    pub(super) fn changes_by_row(self, leaders: &Leaders) -> Vec<RankChange> {
        let mut changes = Vec::new();
        match self {
            Self::All(old) => {
                let new: Vec<_> = leaders.top().collect();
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

/// The ranks that `moves` may have given other rows: the first of them, their old rows and their new.
fn affected(
    moves: &BTreeMap<Standing, (Place, Move)>,
    leaders: &Leaders,
) -> Option<(usize, Vec<Leader>, Vec<Leader>)> {
    let ((first, _), (last, _)) = moves.first_key_value().zip(moves.last_key_value())?;
    let left = moves.iter().filter(|(_, (_, how))| *how == Move::Leaves);
    let mut old: Vec<_> = left.map(|(standing, (place, _))| (standing, *place)).collect();
    // If as many rows enter as leave, those after the last move keep their ranks.
    let is_even = 2 * old.len() == moves.len();
    let (first_rank, rows) = leaders.top_from(first);
    let new = rows.map(|(standing, place)| (standing, *place));
    let new: Vec<_> = new.take_while(|(standing, _)| !is_even || *standing <= last).collect();
    old.extend(new.iter().filter(|(standing, _)| !moves.contains_key(*standing)));
    old.sort_by_key(|(standing, _)| *standing);
    let [old, new] =
        [old, new].map(|rows| rows.into_iter().map(|(it, place)| (it.tie, place)).collect());
    Some((first_rank, old, new))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn row(value: u16, tie: u32) -> (Standing, Place) {
        let standing = Standing { values: value.to_be_bytes()[..].into(), tie: tie.into() };
        (standing, Place { block: 0, row: tie })
    }

    #[test]
    fn a_row_that_overtakes_its_neighbour_touches_two_ranks_of_ten_thousand() {
        const LIMIT: usize = 10_000;
        let mut leaders = Leaders::default();
        for n in 0..LIMIT as u16 {
            leaders.insert(row(2 * n, n.into()), Some(0), LIMIT, |_, _, _| {});
        }
        let mut shown = Shown::new(&leaders, LIMIT);
        leaders.remove(&row(1000, 500).0, 0, |it, place, how| shown.note(it, place, how));
        leaders.insert(row(997, 20_000), Some(0), LIMIT, |it, at, how| shown.note(it, at, how));
        let Shown::Except(moves) = &shown else { panic!("all the leaders were copied") };
        let (first_rank, old, new) = affected(moves, &leaders).unwrap();
        assert_eq!((moves.len(), first_rank, old.len(), new.len()), (2, 499, 2, 2));
    }

    proptest! {
        #[test]
        fn noting_the_moves_gives_the_changes_that_a_copy_does(
            limit in 1..60_usize,
            steps in prop::collection::vec(prop::collection::vec((0..3, 0..40_u16), 0..12), 1..30),
        ) {
            let (mut leaders, mut held, mut ties) = (Leaders::default(), Vec::new(), 0..);
            for step in steps {
                let [by_rank, by_row] = [(); 2].map(|()| Shown::All(leaders.top().collect()));
                let mut noted = [(); 2].map(|()| Shown::Except(BTreeMap::new()));
                let mut note = |standing: &Standing, place, how| {
                    noted.iter_mut().for_each(|it| it.note(standing, place, how));
                };
                for ((way, value), tie) in step.into_iter().zip(&mut ties) {
                    if way == 0 && !held.is_empty() {
                        let standing = held.swap_remove(usize::from(value) % held.len());
                        leaders.remove(&standing, 0, &mut note);
                    } else {
                        held.push(row(value, tie).0);
                        leaders.insert(row(value, tie), Some(0), limit, &mut note);
                    }
                }
                held.sort();
                let best = held.iter().take(limit).map(|it| it.tie);
                prop_assert!(leaders.top().map(|(tie, _)| tie).eq(best));
                let [first, second] = noted;
                prop_assert_eq!(first.changes_by_rank(&leaders), by_rank.changes_by_rank(&leaders));
                prop_assert_eq!(second.changes_by_row(&leaders), by_row.changes_by_row(&leaders));
            }
        }
    }
}
