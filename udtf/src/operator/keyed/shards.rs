//! Making shards, and running those that are in memory on all threads.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};

use super::exchange::Parcel;
use super::{Exchange, Keyed, Moment, Restoring, Results, Shard};
use crate::state::{Delta, HashRange};

type NewShard = dyn Fn(&Exchange) -> Result<Box<dyn Shard>> + Send + Sync;

/// All that an operator's shards have in common.
pub(super) struct Factory {
    pub(super) exchange: Exchange,
    new_shard: Box<NewShard>,
}

impl Factory {
    pub(super) fn new(operator: impl Keyed, exchange: Exchange) -> Arc<Self> {
        let operator = Arc::new(operator);
        Arc::new(Self { exchange, new_shard: Box::new(move |it| operator.shard(it)) })
    }

    pub(super) fn shard(&self) -> Result<Box<dyn Shard>> {
        (self.new_shard)(&self.exchange)
    }

    /// Gives `shard` those keys of `saved` that have one of `hashes`.
    pub(super) fn restore(
        &self,
        shard: &mut dyn Shard,
        hashes: HashRange,
        saved: &Delta,
    ) -> Result<()> {
        shard.restore(Restoring::new(saved, self.exchange.key_types.len(), hashes))
    }
}

/// The whole state, in memory.
pub(super) struct Shards {
    factory: Arc<Factory>,
    pub(super) hashes: Arc<[HashRange]>,
    pub(super) all: Vec<Box<dyn Shard>>,
}

impl Shards {
    pub(super) fn new(factory: &Arc<Factory>, count: usize) -> Result<Self> {
        let all = (0..count).map(|_| factory.shard()).collect::<Result<_>>()?;
        Ok(Self {
            factory: Arc::clone(factory),
            hashes: HashRange::ALL.split(count).collect(),
            all,
        })
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.all.iter().map(|shard| shard.size_bytes()).sum()
    }

    /// Adds the keys of `saved`.
    pub(super) fn restore(&mut self, saved: &Delta) -> Result<()> {
        let mut shards = self.all.iter_mut().zip(self.hashes.iter());
        shards.try_for_each(|(shard, hashes)| self.factory.restore(shard.as_mut(), *hashes, saved))
    }

    /// Each batch comes with the number of rows before it.
    pub(super) async fn advance(
        &mut self,
        batches: Vec<(RecordBatch, usize)>,
        moment: Moment,
    ) -> Result<Vec<Results>> {
        let parcels = self.route(batches).await?;
        let factory = Arc::clone(&self.factory);
        let shards = std::mem::take(&mut self.all).into_iter().zip(parcels).collect();
        let advanced = in_parallel(shards, move |(mut shard, parcels): (Box<dyn Shard>, _)| {
            let exchange = &factory.exchange;
            let results = shard.advance(exchange.open(exchange.join(parcels)?)?, moment)?;
            Ok((shard, results))
        });
        let results;
        (self.all, results) = advanced.await?.into_iter().unzip();
        Ok(results)
    }

    /// For each shard, its rows in order.
    async fn route(&mut self, batches: Vec<(RecordBatch, usize)>) -> Result<Vec<Vec<Parcel>>> {
        let (factory, hashes) = (Arc::clone(&self.factory), Arc::clone(&self.hashes));
        let shares = batches.chunks(batches.len().div_ceil(hashes.len()).max(1)).map(<[_]>::to_vec);
        let split = in_parallel(shares.collect(), move |share: Vec<(RecordBatch, usize)>| {
            let exchange = &factory.exchange;
            let split = |(rows, earlier)| exchange.split(exchange.parcel(&rows, earlier)?, &hashes);
            share.into_iter().map(split).collect::<Result<Vec<_>>>()
        });
        let mut routed = vec![Vec::new(); self.hashes.len()];
        for parcels in split.await?.into_iter().flatten() {
            routed.iter_mut().zip(parcels).for_each(|(inbox, parcel)| inbox.push(parcel));
        }
        Ok(routed)
    }
}

/// The result of `work` for each item, in order.
pub(super) async fn in_parallel<T: Send + 'static, U: Send + 'static>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<U> + Clone + Send + 'static,
) -> Result<Vec<U>> {
    if items.len() == 1 {
        return items.into_iter().map(work).collect();
    }
    let spawn = move |item| {
        let work = work.clone();
        SpawnedTask::spawn(async move { work(item) })
    };
    let mut results = Vec::new();
    for task in items.into_iter().map(spawn).collect::<Vec<_>>() {
        results.push(task.await.map_err(|e| DataFusionError::ExecutionJoin(Box::new(e)))??);
    }
    Ok(results)
}
