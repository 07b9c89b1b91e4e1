//! One key's rows in the order of their ranks.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use crate::state::{RowAddress, SortedList};

/// Sorts as rows rank: by their ORDER BY values in Arrow's row format, and then by arrival.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    pub(super) values: SmallVec<[u8; 24]>,
    /// The tie-breaker, which is different in every row.
    pub(super) tie: i64,
}

/// How a row crosses the limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Move {
    Enters,
    Leaves,
}

#[derive(Default)]
pub(super) struct TopRows {
    /// The rows within the limit.
    top: SortedList<[(SortKey, RowAddress); 1]>,
    reserve: Option<Box<RetractionState>>,
}

/// The extra state that retractions need.
#[derive(Default)]
struct RetractionState {
    /// The rows beyond the limit.
    rest: BTreeMap<SortKey, RowAddress>,
    /// The hash and the tie of every row.
    ties: BTreeSet<(u64, i64)>,
}

impl TopRows {
    pub(super) fn is_empty(&self) -> bool {
        self.top.is_empty()
    }

    /// The tie-breaker and the address of each row within the limit, best first.
    pub(super) fn top(&self) -> impl Iterator<Item = (i64, RowAddress)> {
        self.top.iter().map(|(sort_key, place)| (sort_key.tie, *place))
    }

    /// How many rows rank before `sort_key`, and the others that are within the limit.
    pub(super) fn top_from(
        &self,
        sort_key: &SortKey,
    ) -> (usize, impl Iterator<Item = &(SortKey, RowAddress)> + use<'_>) {
        let from = self.top.partition_point(|(other, _)| other < sort_key);
        (self.top.rank(from), self.top.iter_from(from))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (i64, RowAddress)> {
        let rest = self.reserve.iter().flat_map(|reserve| &reserve.rest);
        self.top().chain(rest.map(|(sort_key, place)| (sort_key.tie, *place)))
    }

    pub(super) fn addresses_mut(&mut self) -> impl Iterator<Item = &mut RowAddress> {
        let rest = self.reserve.iter_mut().flat_map(|reserve| reserve.rest.values_mut());
        self.top.iter_mut().map(|(_, place)| place).chain(rest)
    }

    /// Whether a row is, or would be, within the limit.
    pub(super) fn leads(&self, sort_key: &SortKey, limit: usize) -> bool {
        self.top.len() < limit || self.top.last().is_some_and(|(last, _)| sort_key <= last)
    }

    /// Inserts a row, with its `hash` if it can be retracted. Returns whether a row was discarded.
    /// `note` is called for each row that crosses the limit.
    pub(super) fn insert(
        &mut self,
        (sort_key, place): (SortKey, RowAddress),
        hash: Option<u64>,
        limit: usize,
        mut note: impl FnMut(&SortKey, RowAddress, Move),
    ) -> bool {
        if let Some(hash) = hash {
            self.reserve.get_or_insert_default().ties.insert((hash, sort_key.tie));
        }
        let beyond = if self.leads(&sort_key, limit) {
            let last = if self.top.len() == limit { self.top.pop_last() } else { None };
            last.iter().for_each(|(last, place)| note(last, *place, Move::Leaves));
            note(&sort_key, place, Move::Enters);
            let at = self.top.partition_point(|(other, _)| *other < sort_key);
            self.top.insert(at, (sort_key, place));
            last
        } else {
            Some((sort_key, place))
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

    /// Removes a retracted row, and promotes the next best. `note` is as for [`Self::insert`].
    pub(super) fn remove(
        &mut self,
        sort_key: &SortKey,
        hash: u64,
        mut note: impl FnMut(&SortKey, RowAddress, Move),
    ) {
        let Some(reserve) = &mut self.reserve else { return };
        reserve.ties.remove(&(hash, sort_key.tie));
        let at = self.top.partition_point(|(other, _)| other < sort_key);
        let Some((_, place)) = self.top.get(at).filter(|(other, _)| other == sort_key) else {
            reserve.rest.remove(sort_key);
            return;
        };
        note(sort_key, *place, Move::Leaves);
        self.top.remove(at);
        if let Some((next, place)) = reserve.rest.pop_first() {
            note(&next, place, Move::Enters);
            self.top.insert(self.top.end(), (next, place));
        }
    }

    /// An estimate of its heap memory, excluding long ORDER BY values.
    pub(super) fn size_bytes(&self) -> usize {
        // A tree's nodes are about half full.
        let reserve = self.reserve.as_ref().map_or(0, |reserve| 3 * reserve.ties.len());
        self.top.size_bytes() + reserve * size_of::<(SortKey, RowAddress)>()
    }
}
