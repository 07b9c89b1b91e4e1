//! A share of the keys on disk, and what a round does with it.

use std::sync::Arc;

use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::shards::{Factory, into_delta};
use super::{Moment, Results, Shard};
use crate::operator::spill::{Run, split_count};
use crate::state::{Delta, Disk, HashRange, Page, Room, Sorter, pack, unpack, unpack_columns};
use crate::step::RowOrder;
use crate::time::Watermark;

/// After a split, several shares have the same pages, and each picks its own keys from them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Share<P = Page> {
    pub(super) hashes: HashRange,
    /// The items of a delta.
    state: Vec<P>,
    /// Parcels that it has yet to take, each with the moment that came after it.
    pub(super) deferred: Vec<(P, Moment)>,
    /// What it took in memory when it was first there, and when it was last.
    first_bytes: Option<usize>,
    pub(super) last_bytes: usize,
}

impl Share<u64> {
    pub(super) fn restore(self, saved: &Delta) -> Result<Share> {
        let Self { hashes, state, deferred, first_bytes, last_bytes } = self;
        let state = state.into_iter().map(|page| saved.page(page)).collect::<Result<_>>()?;
        let deferred = deferred.into_iter().map(|(page, moment)| Ok((saved.page(page)?, moment)));
        Ok(Share {
            hashes,
            state,
            deferred: deferred.collect::<Result<_>>()?,
            first_bytes,
            last_bytes,
        })
    }
}

impl Share {
    pub(super) fn pages(&self) -> impl Iterator<Item = &Page> {
        self.state.iter().chain(self.deferred.iter().map(|(page, _)| page))
    }

    pub(super) fn load(&self, disk: &Disk) -> Result<Delta> {
        let mut delta = Delta::default();
        self.state.iter().try_for_each(|page| delta.take_item(unpack(&page.read()?)?, disk))?;
        Ok(delta)
    }
}

/// What the threads of a round have in common.
pub(super) struct Worker {
    pub(super) factory: Arc<Factory>,
    pub(super) disk: Arc<Disk>,
    pub(super) room: Room,
    pub(super) order: RowOrder,
}

/// What has become of some shares.
pub(super) struct Caught {
    pub(super) shares: Vec<Share>,
    /// The results of one key are in the order of these.
    pub(super) runs: Vec<Run>,
    pub(super) settled: Watermark,
    pub(super) stored_bytes: usize,
}

impl Caught {
    pub(super) fn new() -> Self {
        Self { shares: Vec::new(), runs: Vec::new(), settled: Watermark::END, stored_bytes: 0 }
    }
}

impl Worker {
    /// Writes `shard` to disk as the state of `share`, which is split if it is too large.
    pub(super) fn store(
        &self,
        shard: Box<dyn Shard>,
        mut share: Share,
        to: &mut Caught,
    ) -> Result<Vec<Share>> {
        share.last_bytes = shard.size_bytes();
        let delta = into_delta(shard)?;
        let pages = delta.into_items().map(|item| self.disk.write(&pack(&item?)?));
        share.state = pages.collect::<Result<_>>()?;
        to.stored_bytes += share.state.iter().map(|page| page.size_bytes).sum::<usize>();
        if !self.has_outgrown(&share, share.last_bytes) {
            return Ok(vec![share]);
        }
        let count = split_count(share.last_bytes, self.room);
        let last_bytes = share.last_bytes / count;
        let part = |hashes| Share { hashes, first_bytes: None, last_bytes, ..share.clone() };
        Ok(share.hashes.split(count).map(part).collect())
    }

    /// For a shard that leaves memory for the first time.
    pub(super) fn new_share(hashes: HashRange) -> Share {
        Share {
            hashes,
            state: Vec::new(),
            deferred: Vec::new(),
            first_bytes: Some(0),
            last_bytes: 0,
        }
    }

    /// A share that was large from the first has one large key, which no split would divide.
    fn has_outgrown(&self, share: &Share, size_bytes: usize) -> bool {
        let limit = self.room.thread_bytes().max(2 * share.first_bytes.unwrap_or(0));
        size_bytes > limit && share.hashes.can_split()
    }

    /// Has `share` take its deferred rows, and move on to `moment`. After the end nothing is kept.
    pub(super) fn catch_up(&self, mut share: Share, moment: Moment, to: &mut Caught) -> Result<()> {
        let (exchange, mut shard) = (&self.factory.exchange, self.factory.shard()?);
        self.factory.restore(shard.as_mut(), share.hashes, &share.load(&self.disk)?)?;
        self.room.check_share(shard.size_bytes())?;
        share.first_bytes.get_or_insert(shard.size_bytes());

        let mut output = Output::new(self);
        let mut deferred = std::mem::take(&mut share.deferred).into_iter();
        while let Some((page, then)) = deferred.next() {
            let parcel = exchange.pick(unpack_columns(&page.read()?)?, share.hashes)?;
            output.add(shard.advance(exchange.open(parcel)?, then)?)?;
            if deferred.len() > 0 && self.has_outgrown(&share, shard.size_bytes()) {
                to.runs.push(output.finish()?);
                share.deferred = deferred.collect();
                let parts = self.store(shard, share, &mut Caught::new())?;
                return parts.into_iter().try_for_each(|part| self.catch_up(part, moment, to));
            }
        }
        let results = shard.advance(exchange.open(exchange.join(Vec::new())?)?, moment)?;
        to.settled = to.settled.min(results.settled);
        output.add(results)?;
        to.runs.push(output.finish()?);
        if moment.watermark != Watermark::END {
            let shares = self.store(shard, share, to)?;
            to.shares.extend(shares);
        }
        Ok(())
    }
}

/// Writes a shard's results as one run, which is in order if that matters.
struct Output<'a> {
    disk: &'a Disk,
    sorter: Option<Sorter>,
    run: Run,
}

impl<'a> Output<'a> {
    fn new(worker: &'a Worker) -> Self {
        let sorter = (worker.order == RowOrder::Defined).then(Sorter::default);
        Self { disk: &worker.disk, sorter, run: Run::default() }
    }

    fn add(&mut self, Results { rows, settled }: Results) -> Result<()> {
        let rows = match &mut self.sorter {
            Some(sorter) => sorter.advance(Vec::from_iter(rows), settled)?,
            None => rows,
        };
        rows.iter().try_for_each(|rows| self.run.add(rows, self.disk))
    }

    fn finish(mut self) -> Result<Run> {
        self.add(Results { rows: None, settled: Watermark::END })?;
        Ok(self.run)
    }
}
