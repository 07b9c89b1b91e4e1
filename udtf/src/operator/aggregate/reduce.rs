//! The first phase of a step, and the only one that sees rows: one thread's share of the chunk
//! becomes a partial for each slice and shard.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::common::Result;

use super::aggregation::Aggregation;
use super::partial::Partial;
use crate::aggregate::{Accumulators, evaluate};
use crate::operator::slicing::{NO_SLOT, Slicer};
use crate::state::{HashRange, KeyTable, PairTable, deal, key_hashes, take_all};
use crate::time::Slice;

/// For each shard, its partials.
pub(super) type Sharded = Vec<Vec<(Slice, Partial)>>;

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

        let (slots, key_ids) = (self.groups.lefts(), self.groups.rights());
        let mut buckets = vec![Vec::new(); self.slicer.slices().len() * shards];
        for (group, (slot, key)) in slots.iter().zip(key_ids).enumerate() {
            buckets[*slot as usize * shards + shard_of[*key as usize]].push(group as u32);
        }

        // Each partial is a copy, so one far in the future keeps no other's memory alive.
        let states = self.accumulators.into_states()?;
        for (bucket, groups) in buckets.into_iter().enumerate().filter(|(_, g)| !g.is_empty()) {
            let keys = take_all(&keys, groups.iter().map(|g| key_ids[*g as usize]).collect())?;
            let states = states.iter().map(|state| take_all(state, groups.clone()));
            let partial = Partial::new(keys, states.collect::<Result<_>>()?, groups.len());
            sharded[bucket % shards].push((self.slicer.slices()[bucket / shards], partial));
        }
        Ok(sharded)
    }
}
