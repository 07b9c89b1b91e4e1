//! One key's rows in the order of their ranks.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use crate::state::{Place, SortedList};

/// Sorts as rows rank: by their ORDER BY values in Arrow's row format, and then by arrival.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Standing {
    pub(super) values: SmallVec<[u8; 24]>,
    /// Different in every row.
    pub(super) tie: i64,
}

/// How a row crosses the limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Move {
    Enters,
    Leaves,
}

#[derive(Default)]
pub(super) struct Leaders {
    /// Those within the limit.
    top: SortedList<[(Standing, Place); 1]>,
    reserve: Option<Box<Reserve>>,
}

/// What is needed if rows can be taken back.
#[derive(Default)]
struct Reserve {
    /// Those beyond the limit.
    rest: BTreeMap<Standing, Place>,
    /// The hash and the tie of every row.
    ties: BTreeSet<(u64, i64)>,
}

impl Leaders {
    pub(super) fn is_empty(&self) -> bool {
        self.top.is_empty()
    }

    /// The tie and the place of each row within the limit, best first.
    pub(super) fn top(&self) -> impl Iterator<Item = (i64, Place)> {
        self.top.iter().map(|(standing, place)| (standing.tie, *place))
    }

    /// How many rows rank before `standing`, and the others that are within the limit.
    pub(super) fn top_from(
        &self,
        standing: &Standing,
    ) -> (usize, impl Iterator<Item = &(Standing, Place)> + use<'_>) {
        let from = self.top.partition_point(|(other, _)| other < standing);
        (self.top.rank(from), self.top.iter_from(from))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (i64, Place)> {
        let rest = self.reserve.iter().flat_map(|reserve| &reserve.rest);
        self.top().chain(rest.map(|(standing, place)| (standing.tie, *place)))
    }

    pub(super) fn places_mut(&mut self) -> impl Iterator<Item = &mut Place> {
        let rest = self.reserve.iter_mut().flat_map(|reserve| reserve.rest.values_mut());
        self.top.iter_mut().map(|(_, place)| place).chain(rest)
    }

    /// Whether a row is, or would be, within the limit.
    pub(super) fn leads(&self, standing: &Standing, limit: usize) -> bool {
        self.top.len() < limit || self.top.last().is_some_and(|(last, _)| standing <= last)
    }

    /// A row that can be taken back has a `hash`. Tells whether some row was let go.
    /// `note` is told of each row that crosses the limit.
    pub(super) fn insert(
        &mut self,
        (standing, place): (Standing, Place),
        hash: Option<u64>,
        limit: usize,
        mut note: impl FnMut(&Standing, Place, Move),
    ) -> bool {
        if let Some(hash) = hash {
            self.reserve.get_or_insert_default().ties.insert((hash, standing.tie));
        }
        let beyond = if self.leads(&standing, limit) {
            let last = if self.top.len() == limit { self.top.pop_last() } else { None };
            last.iter().for_each(|(last, place)| note(last, *place, Move::Leaves));
            note(&standing, place, Move::Enters);
            let at = self.top.partition_point(|(other, _)| *other < standing);
            self.top.insert(at, (standing, place));
            last
        } else {
            Some((standing, place))
        };
        let Some(reserve) = &mut self.reserve else { return beyond.is_some() };
        reserve.rest.extend(beyond);
        false
    }

    /// The tie of a row with this hash.
    pub(super) fn find(&self, hash: u64) -> Option<i64> {
        let mut ties = self.reserve.as_ref()?.ties.range((hash, i64::MIN)..=(hash, i64::MAX));
        ties.next().map(|(_, tie)| *tie)
    }

    /// `note` is as for [`Self::insert`].
    pub(super) fn remove(
        &mut self,
        standing: &Standing,
        hash: u64,
        mut note: impl FnMut(&Standing, Place, Move),
    ) {
        let Some(reserve) = &mut self.reserve else { return };
        reserve.ties.remove(&(hash, standing.tie));
        let at = self.top.partition_point(|(other, _)| other < standing);
        let Some((_, place)) = self.top.get(at).filter(|(other, _)| other == standing) else {
            reserve.rest.remove(standing);
            return;
        };
        note(standing, *place, Move::Leaves);
        self.top.remove(at);
        if let Some((next, place)) = reserve.rest.pop_first() {
            note(&next, place, Move::Enters);
            self.top.insert(self.top.end(), (next, place));
        }
    }

    /// Beside its own size, and without long ORDER BY values.
    pub(super) fn size_bytes(&self) -> usize {
        // A tree's nodes are about half full.
        let reserve = self.reserve.as_ref().map_or(0, |reserve| 3 * reserve.ties.len());
        self.top.size_bytes() + reserve * size_of::<(Standing, Place)>()
    }
}
