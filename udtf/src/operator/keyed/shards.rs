//! The shards that are in memory, and running them on all threads.

use std::cmp::Reverse;
use std::panic::resume_unwind;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use parking_lot::Mutex;
use serde_bytes::ByteBuf;

use super::exchange::{RoutedBatch, ShardInput};
use super::factory::{ShardFactory, SpilledShard};
use super::operator::{OperatorTime, Shard, ShardOutput};
use crate::state::{CheckpointKind, Disk, SpillBudget, StateDelta, StateTables};

/// Larger state is worth starting a thread for.
const LARGE_BYTES: usize = 1 << 20;

/// The rows that an operator takes at once: the routed batches of each input.
pub(super) type Portion = Vec<Vec<RoutedBatch>>;

/// Each shard has an equal range of key groups.
pub(super) struct Shards {
    factory: Arc<ShardFactory>,
    threads: usize,
    all: Vec<Box<dyn Shard>>,
}

impl Shards {
    pub(super) fn new(factory: &Arc<ShardFactory>, threads: usize) -> Result<Self> {
        let mut shards = Self { factory: Arc::clone(factory), threads, all: Vec::new() };
        shards.replace(threads)?;
        Ok(shards)
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn Shard> {
        self.all.iter().map(Box::as_ref)
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.iter().map(Shard::size_bytes).sum()
    }

    /// Returns the shards, and replaces them with `count` empty ones.
    fn replace(&mut self, count: usize) -> Result<Vec<Box<dyn Shard>>> {
        let empty = (0..count).map(|_| self.factory.new_shard()).collect::<Result<_>>()?;
        Ok(std::mem::replace(&mut self.all, empty))
    }

    /// Spreads the keys over `count` shards.
    pub(super) fn rescale(&mut self, count: usize) -> Result<()> {
        for mut shard in self.replace(count)? {
            let state = self.factory.save(shard.as_mut(), 0, CheckpointKind::Full)?;
            drop(shard);
            self.restore(&state.tables, &state.summaries)?;
        }
        Ok(())
    }

    /// Adds each key of `tables` to its shard.
    pub(super) fn restore(&mut self, tables: &StateTables, summaries: &[ByteBuf]) -> Result<()> {
        for (part, shard) in tables.partition(self.all.len())?.into_iter().zip(&mut self.all) {
            if part.iter().next().is_some() || !summaries.is_empty() {
                self.factory.restore(shard.as_mut(), &part, summaries)?;
            }
        }
        Ok(())
    }

    /// Gives each shard its rows of `portion`, and moves it on to `now`.
    pub(super) async fn advance(
        &mut self,
        portion: Portion,
        now: OperatorTime,
    ) -> Result<Vec<ShardOutput>> {
        let mut work = Vec::from_iter(std::mem::take(&mut self.all).into_iter().enumerate());
        // The shard with the most rows must not be the last to begin.
        let rows =
            |at: usize| portion.iter().flatten().map(|it| it.rows_of(at).len()).sum::<usize>();
        work.sort_by_cached_key(|(at, _)| Reverse(rows(*at)));
        let factory = Arc::clone(&self.factory);
        let advanced = in_parallel(self.threads, work, move |(at, mut shard)| {
            let inputs = factory.selectors.iter().zip(&portion);
            let inputs =
                inputs.map(|(selector, batches)| ShardInput::of_shard(selector, batches, at));
            let output = shard.advance(inputs.collect(), now)?;
            Ok((at, (shard, output)))
        });
        let mut advanced = advanced.await?;
        advanced.sort_by_key(|(at, _)| *at);
        let outputs;
        (self.all, outputs) = advanced.into_iter().map(|(_, both)| both).unzip();
        Ok(outputs)
    }

    /// Adds the state to `delta`.
    pub(super) fn save(
        &mut self,
        checkpoint_kind: CheckpointKind,
        delta: &mut StateDelta,
    ) -> Result<()> {
        let (threads, factory) = (self.threads_for_copying(), &self.factory);
        let shards = self.all.iter_mut().enumerate().collect();
        let saved =
            on_threads(threads, shards, |(at, it)| factory.save(it.as_mut(), at, checkpoint_kind))?;
        saved.into_iter().for_each(|part| delta.append(part));
        Ok(())
    }

    /// Moves all the keys to `disk`. The shards keep only their summaries.
    pub(super) fn spill(
        &mut self,
        now: OperatorTime,
        disk: &Disk,
        budget: SpillBudget,
    ) -> Result<SpilledShard> {
        let threads = self.threads_for_copying().min(budget.threads);
        let (shards, mut all) = (self.replace(self.count())?, SpilledShard::default());
        let spilled = on_threads(threads, shards, |it| self.factory.spill(it, now, disk, budget))?;
        spilled.into_iter().for_each(|shard| all.append(shard));
        self.restore(&StateTables::default(), &all.summaries)?;
        Ok(all)
    }

    /// Large state is copied on all threads, since no step runs meanwhile.
    fn threads_for_copying(&self) -> usize {
        if self.size_bytes() > LARGE_BYTES { self.threads } else { 1 }
    }
}

impl Drop for Shards {
    /// Freeing a million keys takes a while, which the end of a job need not wait for.
    fn drop(&mut self) {
        if self.size_bytes() > LARGE_BYTES
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let shards = std::mem::take(&mut self.all);
            runtime.spawn_blocking(move || drop(shards));
        }
    }
}

/// Takes the items that are `left` one by one, and gives the result of `work` for each.
fn work_off<T, U>(
    left: &Mutex<std::vec::IntoIter<T>>,
    work: &impl Fn(T) -> Result<U>,
) -> Result<Vec<U>> {
    std::iter::from_fn(|| left.lock().next()).map(work).collect()
}

/// The result of `work` for each item, in any order, computed on this many `threads`.
async fn in_parallel<T: Send + 'static, U: Send + 'static>(
    threads: usize,
    items: Vec<T>,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> Result<Vec<U>> {
    let threads = threads.min(items.len());
    let shared = Arc::new((Mutex::new(items.into_iter()), work));
    if threads <= 1 {
        return work_off(&shared.0, &shared.1);
    }
    let spawn = |_| {
        let shared = Arc::clone(&shared);
        SpawnedTask::spawn(async move { work_off(&shared.0, &shared.1) })
    };
    let mut results = Vec::new();
    for task in Vec::from_iter((0..threads).map(spawn)) {
        results.extend(task.await.map_err(|e| DataFusionError::ExecutionJoin(Box::new(e)))??);
    }
    Ok(results)
}

/// As [`in_parallel`], for a caller that cannot wait asynchronously.
fn on_threads<T: Send, U: Send>(
    threads: usize,
    items: Vec<T>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let left = Mutex::new(items.into_iter());
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, || work_off(&left, &work));
        let others = (1..threads).map(spawn).collect::<Result<Vec<_>, _>>()?;
        let mut results = work_off(&left, &work)?;
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic))?);
        }
        Ok(results)
    })
}
