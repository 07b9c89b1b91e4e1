//! Finding the candidates for a row's partners among other rows.
//!
//! Rows are grouped by a hash of their keys. If the condition also bounds a value of theirs, as
//! `b.ts BETWEEN a.ts AND a.ts + 10` does, each group is sorted by it, and only a range is tried.

use std::hint::select_unpredictable;
use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::SortOptions;
use arrow::row::Rows;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{JoinType, Result};

use super::predicate::{JoinPredicate, MAX_CANDIDATES};
use crate::state::RowFormat;

/// Distinct keys hardly ever fill a bucket further.
const MAX_UNIQUE_BUCKET: usize = 16;

/// A row, and its partner if it has one. A mark join names any row as the partner.
pub(super) type Pair = (u32, Option<u32>);

/// The hash of each of `count` keys, or `None` for a key whose NULL matches nothing.
pub(super) fn hashes(
    pairing: &JoinPredicate,
    keys: &[ArrayRef],
    count: usize,
) -> Result<Vec<Option<u64>>> {
    let (mut hashes, can_match) = (vec![0; count], pairing.can_match(keys));
    create_hashes(keys, &RandomState::with_seed(0x6a6f_696e), &mut hashes)?;
    Ok(hashes.into_iter().enumerate().map(|(row, hash)| can_match(row).then_some(hash)).collect())
}

/// A column whose values compare as bytes, with NULL lowest.
pub(super) struct Values {
    rows: Rows,
    nulls: Option<NullBuffer>,
}

impl Values {
    pub(super) fn new(column: ArrayRef) -> Result<Self> {
        let format = RowFormat::new([(column.data_type().clone(), SortOptions::default())])?;
        Ok(Self { nulls: column.logical_nulls(), rows: format.encode(&[column])? })
    }

    fn at(&self, row: u32) -> &[u8] {
        self.rows.row(row as usize).data()
    }

    fn is_null(&self, row: u32) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row as usize))
    }
}

/// What the rows of one side are compared by. An indexed row can be the partner of a probe only if
/// its `start` is at most the probe's, and its `end` at least the probe's.
#[derive(Default)]
pub(super) struct Bounds {
    pub(super) start: Option<Values>,
    pub(super) end: Option<Values>,
}

impl Bounds {
    fn sort_key(&self) -> Option<&Values> {
        self.start.as_ref().or(self.end.as_ref())
    }
}

#[derive(Clone, Copy, Default)]
struct Entry {
    row: u32,
    /// The half of the hash that does not choose the bucket.
    tag: u32,
}

pub(super) struct Index {
    /// Where each bucket begins in `entries`, followed by the end of the last bucket.
    starts: Vec<u32>,
    entries: Vec<Entry>,
    bounds: Bounds,
    /// For each entry, the row with the greatest `end` in its bucket so far.
    furthest: Vec<u32>,
    /// Whether no row can have more than one candidate, as when the keys are a primary key.
    pub(super) is_unique: bool,
}

/// A row that looks for partners, and the entries that it has yet to try.
pub(super) struct Probe {
    row: u32,
    tag: u32,
    entries: [Range<u32>; 2],
}

impl Index {
    pub(super) fn new(hashes: &[Option<u64>], bounds: Bounds) -> Self {
        let mask = hashes.len().next_power_of_two() - 1;
        let mut starts = vec![0_u32; mask + 2];
        hashes.iter().flatten().for_each(|hash| starts[*hash as usize & mask] += 1);
        for bucket in 1..starts.len() {
            starts[bucket] += starts[bucket - 1];
        }
        let mut entries = vec![Entry::default(); starts[mask + 1] as usize];
        for (row, hash) in hashes.iter().enumerate().rev() {
            let Some(hash) = hash else { continue };
            let start = &mut starts[*hash as usize & mask];
            *start -= 1;
            entries[*start as usize] = Entry { row: row as u32, tag: (hash >> 32) as u32 };
        }
        let mut furthest = Vec::new();
        if let Some(key) = bounds.sort_key() {
            for bucket in starts.windows(2).filter(|bucket| bucket[0] < bucket[1]) {
                let bucket = &mut entries[bucket[0] as usize..bucket[1] as usize];
                bucket.sort_unstable_by_key(|entry| key.at(entry.row));
                let Some(ends) = &bounds.end else { continue };
                furthest.extend(bucket.iter().scan(bucket[0].row, |best, entry| {
                    *best = std::cmp::max_by_key(*best, entry.row, |row| ends.at(*row));
                    Some(*best)
                }));
            }
        }
        let has_distinct_tags = |ends: &[u32]| {
            let bucket = &entries[ends[0] as usize..ends[1] as usize];
            let is_first = |at: usize| bucket[..at].iter().all(|it| it.tag != bucket[at].tag);
            bucket.len() <= MAX_UNIQUE_BUCKET && (1..bucket.len()).all(is_first)
        };
        let is_unique = !entries.is_empty() && starts.windows(2).all(has_distinct_tags);
        Self { starts, entries, bounds, furthest, is_unique }
    }

    /// In an index that is unique: the positions of those `hashes` that have a candidate, and its row.
    pub(super) fn only_candidates(&self, hashes: &[Option<u64>]) -> [Vec<u32>; 2] {
        let (mut own, mut theirs) = (vec![0; hashes.len()], vec![0; hashes.len()]);
        let (mut count, last) = (0, self.entries.len() - 1);
        for (row, hash) in hashes.iter().enumerate() {
            let Some(hash) = hash else { continue };
            let (bucket, tag) = (*hash as usize & (self.starts.len() - 2), (hash >> 32) as u32);
            let (first, end) = (self.starts[bucket] as usize, self.starts[bucket + 1] as usize);
            // Nearly all are among the first three. With no branch on which, cache misses overlap.
            let [a, b, c] = [0, 1, 2].map(|step| self.entries[last.min(first + step)]);
            let mut entry =
                select_unpredictable(a.tag == tag, a, select_unpredictable(b.tag == tag, b, c));
            if (entry.tag != tag) & (end > first + 3) {
                entry = self.entries[first..end]
                    .iter()
                    .copied()
                    .find(|it| it.tag == tag)
                    .unwrap_or(entry);
            }
            (own[count], theirs[count]) = (row as u32, entry.row);
            count += usize::from(entry.tag == tag);
        }
        own.truncate(count);
        theirs.truncate(count);
        [own, theirs]
    }

    pub(super) fn size_bytes(&self) -> usize {
        let values = [&self.bounds.start, &self.bounds.end].into_iter().flatten();
        let numbers = 4 * (self.starts.len() + self.furthest.len());
        numbers
            + size_of_val(self.entries.as_slice())
            + values.map(|it| it.rows.size()).sum::<usize>()
    }

    /// The candidates of `row`, which has `hash` and `bounds`. If `nulls_pass`, a NULL is within
    /// any bounds, and any value within those that are NULL.
    pub(super) fn probe(
        &self,
        row: u32,
        hash: Option<u64>,
        bounds: &Bounds,
        nulls_pass: bool,
    ) -> Probe {
        let Some(hash) = hash else { return Probe { row, tag: 0, entries: [0..0, 0..0] } };
        let bucket = hash as usize & (self.starts.len() - 2);
        let (first, last) = (self.starts[bucket], self.starts[bucket + 1]);
        let probe = |entries| Probe { row, tag: (hash >> 32) as u32, entries };
        let Some(key) = self.bounds.sort_key().filter(|_| bounds.sort_key().is_some()) else {
            return probe([first..last, 0..0]);
        };
        if [&bounds.start, &bounds.end].into_iter().flatten().any(|own| own.is_null(row)) {
            return probe([first..if nulls_pass { last } else { first }, 0..0]);
        }
        let places = first as usize..last as usize;
        let entries = &self.entries[places.clone()];
        let nulls = entries.partition_point(|entry| key.is_null(entry.row));
        let from = self.bounds.end.as_ref().zip(bounds.end.as_ref()).map_or(0, |(theirs, own)| {
            self.furthest[places].partition_point(|other| theirs.at(*other) < own.at(row))
        });
        let starts = self.bounds.start.as_ref().zip(bounds.start.as_ref());
        let to = starts.map_or(entries.len(), |(theirs, own)| {
            entries.partition_point(|entry| theirs.at(entry.row) <= own.at(row))
        });
        let within = |from: usize, to: usize| first + from as u32..first + to as u32;
        probe([within(0, if nulls_pass { nulls } else { 0 }), within(from.max(nulls), to)])
    }

    /// Moves up to `most` candidates of the probe at `position` to `found`.
    fn take(&self, position: usize, probe: &mut Probe, most: usize, found: &mut Vec<(u32, u32)>) {
        let [nulls, others] = &mut probe.entries;
        let entries = nulls.chain(others).map(|at| self.entries[at as usize]);
        let rows = entries.filter(|entry| entry.tag == probe.tag).take(most);
        found.extend(rows.map(|entry| (position as u32, entry.row)));
    }
}

/// The join of some rows with an index, a piece at a time.
pub(super) struct Search {
    side: usize,
    probes: Vec<Probe>,
    /// The first probe that has not been joined.
    next: usize,
    /// For each probe, whether it has had a partner, here or in an earlier index.
    pub(super) has_partner: Vec<bool>,
    /// False if more of the other side is to come, so that a probe may yet find a partner.
    pub(super) is_final: bool,
}

impl Search {
    /// `probes` are rows of `side`.
    pub(super) fn new(side: usize, probes: Vec<Probe>) -> Self {
        Self { side, has_partner: vec![false; probes.len()], probes, next: 0, is_final: true }
    }

    /// The results of the next probes, in their order and then in that of their partners. `test`
    /// tells which pairs of a probe's row and a row of the index meet the condition.
    pub(super) fn next(
        &mut self,
        index: &Index,
        pairing: &JoinPredicate,
        test: impl Fn(&UInt32Array, &UInt32Array) -> Result<BooleanBuffer>,
    ) -> Result<Option<Vec<Pair>>> {
        let first = self.next;
        if first == self.probes.len() {
            return Ok(None);
        }
        let mut pairs = Vec::new();
        if pairing.is_filter() {
            self.find_any(index, &test)?;
        } else {
            while self.next < self.probes.len() && pairs.len() < MAX_CANDIDATES {
                index.take(self.next, &mut self.probes[self.next], usize::MAX, &mut pairs);
                self.next += 1;
            }
            pairs = self.passing(&pairs, &test)?;
            if index.bounds.sort_key().is_some() {
                pairs.sort_unstable();
            }
        }
        let mut results = Vec::with_capacity(pairs.len());
        let mut pairs = pairs.into_iter().peekable();
        for position in first..self.next {
            let row = self.probes[position].row;
            while let Some((_, partner)) = pairs.next_if(|pair| pair.0 as usize == position) {
                results.push((row, Some(partner)));
            }
            results.extend(match (pairing.kind, self.has_partner[position]) {
                _ if !self.is_final => None,
                (JoinType::LeftMark, has_partner) => Some((row, has_partner.then_some(0))),
                (JoinType::LeftSemi, true) => Some((row, None)),
                (_, has_partner) => {
                    (!has_partner && pairing.pads(self.side)).then_some((row, None))
                }
            });
        }
        Ok(Some(results))
    }

    /// Finds out which probes have a partner. Candidates are tried in pieces that double, so a key
    /// with many rows costs little once one of them has passed.
    fn find_any(
        &mut self,
        index: &Index,
        test: &impl Fn(&UInt32Array, &UInt32Array) -> Result<BooleanBuffer>,
    ) -> Result<()> {
        let (mut open, mut piece) = (Vec::from_iter(0..self.probes.len()), 1);
        loop {
            let has_more = |probe: &Probe| probe.entries.iter().any(|entries| !entries.is_empty());
            open.retain(|at| !self.has_partner[*at] && has_more(&self.probes[*at]));
            if open.is_empty() {
                self.next = self.probes.len();
                return Ok(());
            }
            let mut candidates = Vec::new();
            for position in &open {
                index.take(*position, &mut self.probes[*position], piece, &mut candidates);
                if candidates.len() >= MAX_CANDIDATES || Some(position) == open.last() {
                    self.passing(&candidates, test)?;
                    candidates.clear();
                }
            }
            piece = MAX_CANDIDATES.min(2 * piece);
        }
    }

    /// Those of `candidates` that meet the condition. Their probes then have a partner.
    fn passing(
        &mut self,
        candidates: &[(u32, u32)],
        test: &impl Fn(&UInt32Array, &UInt32Array) -> Result<BooleanBuffer>,
    ) -> Result<Vec<(u32, u32)>> {
        let mut pairs = Vec::new();
        for some in candidates.chunks(2 * MAX_CANDIDATES) {
            let own = some.iter().map(|(position, _)| self.probes[*position as usize].row);
            let theirs = UInt32Array::from_iter_values(some.iter().map(|(_, row)| *row));
            let holds = test(&UInt32Array::from_iter_values(own), &theirs)?;
            pairs.extend(holds.set_indices().map(|at| some[at]));
        }
        pairs.iter().for_each(|(position, _)| self.has_partner[*position as usize] = true);
        Ok(pairs)
    }
}
