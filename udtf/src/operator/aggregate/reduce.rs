//! The first phase of a step, and the only one that sees rows: one thread's share of the chunk
//! becomes a partial for each slice and shard, or a run for each shard.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::common::Result;

use super::aggregation::Aggregation;
use super::partial::Partial;
use super::runs::{SliceRun, sort_by_slice, take_states};
use super::sliding::Held;
use crate::aggregate::{Accumulators, evaluate};
use crate::operator::slicing::{NO_SLOT, Slicer};
use crate::state::{HashRange, KeyTable, PairTable, deal, key_hashes, take_all};
use crate::time::Slice;

/// Runs take the place of partials if those would be more than so many for a shard, and have fewer
/// than so many groups on average.
const MAX_SMALL_PARTIALS: usize = 64;
const SMALL_PARTIAL_ROWS: usize = 256;

/// Groups on their way to a shard.
#[derive(Clone)]
pub(super) enum Reduced {
    Partial(Slice, Partial),
    Run(SliceRun),
}

impl Reduced {
    pub(super) fn size_bytes(&self) -> usize {
        match self {
            Self::Partial(_, partial) => partial.size_bytes,
            Self::Run(run) => run.size_bytes(),
        }
    }

    /// As [`Shard::partials`](super::shard::Shard::partials) would give it.
    pub(super) fn as_held(&self) -> (u64, Slice, Held<'_>) {
        match self {
            Self::Partial(slice, partial) => (partial.entry, *slice, Held::Ready(partial)),
            Self::Run(run) => (run.entry(), run.first_slice(), Held::Run(run)),
        }
    }
}

/// For each shard, its groups in order of arrival.
pub(super) type Sharded = Vec<Vec<Reduced>>;

pub(super) struct Reducer {
    aggregation: Arc<Aggregation>,
    slicer: Slicer,
    keys: KeyTable,
    /// Pairs of a slice's slot and a key.
    groups: PairTable<2>,
    accumulators: Accumulators,
    /// For the rows of the current batch.
    slots: Vec<u32>,
}

impl Reducer {
    pub(super) fn new(aggregation: Arc<Aggregation>) -> Result<Self> {
        Ok(Self {
            slicer: Slicer::new(aggregation.slicing.clone()),
            keys: KeyTable::new(&aggregation.key_types)?,
            groups: PairTable::default(),
            accumulators: Accumulators::new(&aggregation.calls)?,
            slots: Vec::new(),
            aggregation,
        })
    }

    pub(super) fn add(&mut self, mut rows: RecordBatch) -> Result<()> {
        if !self.slicer.assign(&rows, &mut self.slots)? {
            let kept: Vec<_> = self.slots.iter().map(|slot| *slot != NO_SLOT).collect();
            rows = filter_record_batch(&rows, &BooleanArray::from(kept))?;
            self.slots.retain(|slot| *slot != NO_SLOT);
        }
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let aggregation = Arc::clone(&self.aggregation);
        let keys = evaluate(&aggregation.keys, &rows)?;
        if aggregation.sets.is_empty() {
            return self.update(&keys, &rows);
        }
        let mut sets = aggregation.sets.iter();
        sets.try_for_each(|set| self.update(&set.keys(&keys, rows.num_rows()), &rows))
    }

    fn update(&mut self, keys: &[ArrayRef], rows: &RecordBatch) -> Result<()> {
        let mut ids = self.keys.intern(keys, rows.num_rows())?;
        self.groups.intern(self.slots.iter().copied(), &mut ids, self.keys.len());
        self.accumulators.update(&self.aggregation.calls, rows, &ids, self.groups.len())
    }

    pub(super) fn finish(self, hashes: &[HashRange]) -> Result<Sharded> {
        let shards = hashes.len();
        let mut sharded: Sharded = vec![Vec::new(); shards];
        if self.groups.len() == 0 {
            return Ok(sharded);
        }
        let key_count = self.keys.len();
        let keys = self.keys.take((0..key_count as u32).collect())?;
        let mut shard_of = vec![0; key_count];
        if shards > 1 {
            for (shard, keys) in
                deal(&key_hashes(&keys, key_count)?, hashes).into_iter().enumerate()
            {
                keys.into_iter().for_each(|key| shard_of[key as usize] = shard);
            }
        }

        let (slices, slots, key_ids) =
            (self.slicer.slices(), self.groups.lefts(), self.groups.rights());
        // Each partial is a copy, so one far in the future keeps no other's memory alive.
        let states = self.accumulators.into_states()?;
        let partial = |groups: &[u32]| -> Result<_> {
            let keys = take_all(&keys, groups.iter().map(|g| key_ids[*g as usize]).collect())?;
            Ok(Partial::new(keys, take_states(&states, groups)?, groups.len()))
        };
        let shard_of = |group: u32| shard_of[key_ids[group as usize] as usize];

        if slices.len() > MAX_SMALL_PARTIALS
            && slots.len() < slices.len() * shards * SMALL_PARTIAL_ROWS
        {
            let (sorted, positions) = sort_slices(slices);
            let mut dealt = vec![Vec::new(); shards];
            for (group, slot) in (0..).zip(slots) {
                dealt[shard_of(group)].push((group, positions[*slot as usize]));
            }
            for (shard, groups) in dealt.into_iter().enumerate().filter(|(_, g)| !g.is_empty()) {
                let (counts, groups) = sort_by_slice(groups.into_iter(), &sorted);
                sharded[shard].push(Reduced::Run(SliceRun::new(counts, partial(&groups)?)));
            }
            return Ok(sharded);
        }
        let mut buckets = vec![Vec::new(); slices.len() * shards];
        for (group, slot) in (0..).zip(slots) {
            buckets[*slot as usize * shards + shard_of(group)].push(group);
        }
        for (bucket, groups) in buckets.into_iter().enumerate().filter(|(_, g)| !g.is_empty()) {
            sharded[bucket % shards]
                .push(Reduced::Partial(slices[bucket / shards], partial(&groups)?));
        }
        Ok(sharded)
    }
}

/// `slices` in ascending order, and the position that each of them has there.
fn sort_slices(slices: &[Slice]) -> (Vec<Slice>, Vec<u32>) {
    let mut sorted: Vec<_> = slices.iter().copied().zip(0_u32..).collect();
    sorted.sort_unstable();
    let mut positions = vec![0; slices.len()];
    sorted.iter().zip(0..).for_each(|((_, slot), at)| positions[*slot as usize] = at);
    (sorted.into_iter().map(|(slice, _)| slice).collect(), positions)
}
