//! Making shards, and running those that are in memory on all threads.

use std::panic::resume_unwind;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};

use super::exchange::Addressed;
use super::{Exchange, Keyed, Moment, Restoring, Results, Saving, Shard};
use crate::state::{Delta, Extent, HashRange};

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
        if let [only] = self.all.as_mut_slice() {
            let exchange = &self.factory.exchange;
            let parcels = batches.iter().map(|(rows, earlier)| exchange.parcel(rows, *earlier));
            let parcel = exchange.join(&parcels.collect::<Result<Vec<_>>>()?)?;
            drop(batches);
            return Ok(vec![only.advance(exchange.open(parcel)?, moment)?]);
        }
        let (parcels, factory) = (self.address(batches).await?, Arc::clone(&self.factory));
        let shards = std::mem::take(&mut self.all).into_iter().enumerate();
        let shards = shards.map(|(at, shard)| (at, shard, Arc::clone(&parcels))).collect();
        drop(parcels);
        let advanced = in_parallel(shards, move |(at, mut shard, parcels)| {
            let parcel = factory.exchange.collect(&parcels, at)?;
            drop(parcels);
            let results = shard.advance(factory.exchange.open(parcel)?, moment)?;
            Ok((shard, results))
        });
        let results;
        (self.all, results) = advanced.await?.into_iter().unzip();
        Ok(results)
    }

    async fn address(&mut self, batches: Vec<(RecordBatch, usize)>) -> Result<Arc<[Addressed]>> {
        let (factory, hashes) = (Arc::clone(&self.factory), Arc::clone(&self.hashes));
        let shares = batches.chunks(batches.len().div_ceil(hashes.len()).max(1)).map(<[_]>::to_vec);
        let addressed = in_parallel(shares.collect(), move |share: Vec<(RecordBatch, usize)>| {
            let exchange = &factory.exchange;
            let address =
                |(rows, earlier)| exchange.address(exchange.parcel(&rows, earlier)?, &hashes);
            share.into_iter().map(address).collect::<Result<Vec<_>>>()
        });
        Ok(addressed.await?.into_iter().flatten().collect())
    }

    /// Adds the state to `delta`. A large one is copied on all threads, since no step runs meanwhile.
    pub(super) fn save(&mut self, extent: Extent, delta: &mut Delta) -> Result<()> {
        const LARGE_BYTES: usize = 1 << 20;

        let is_large = self.size_bytes() > LARGE_BYTES;
        let save = |(shard, keys): (usize, &mut Box<dyn Shard>)| {
            let mut delta = Delta::default();
            keys.save(Saving { delta: &mut delta, extent, shard }).map(|()| delta)
        };
        let shards = self.all.iter_mut().enumerate();
        let parts: Result<Vec<_>> = if is_large {
            std::thread::scope(|scope| {
                let spawn = |it| std::thread::Builder::new().spawn_scoped(scope, move || save(it));
                let threads = shards.map(spawn).collect::<Result<Vec<_>, _>>()?.into_iter();
                threads.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
            })
        } else {
            shards.map(save).collect()
        };
        parts?.into_iter().for_each(|part| delta.append(part));
        Ok(())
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
