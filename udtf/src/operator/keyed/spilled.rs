//! The whole state of a [`Keyed`](super::Keyed) operator, on disk: see [`spill`](super::super::spill).

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;

use super::Moment;
use super::exchange::Parcel;
use super::shards::{Shards, in_parallel};
use super::share::{Caught, Share, Worker};
use crate::operator::spill::{Occasion, Run, Schedule};
use crate::state::{Delta, Extent, Ledger, own_bytes, pack_columns};
use crate::time::Watermark;

/// The most rows that are gathered before they are dealt to the shares.
const BUFFER_BYTES: usize = 64 << 20;

pub(super) struct Spilled {
    worker: Arc<Worker>,
    /// In the order of their hashes.
    shares: Vec<Share>,
    buffer: Vec<Parcel>,
    buffer_bytes: usize,
    /// That of the last step, and the watermark that the shares have moved on to.
    moment: Moment,
    reached: Watermark,
    schedule: Schedule,
    ledger: Ledger,
}

impl Spilled {
    pub(super) fn new(worker: Worker, shares: Vec<Share>, moment: Moment) -> Self {
        let mut schedule = Schedule::default();
        let mut pages: Vec<_> = shares.iter().flat_map(Share::pages).collect();
        pages.sort_by_key(|page| page.entry);
        pages.dedup_by_key(|page| page.entry);
        schedule.settle(pages.iter().map(|page| page.size_bytes).sum(), Duration::ZERO);
        Self {
            worker: Arc::new(worker),
            shares,
            buffer: Vec::new(),
            buffer_bytes: 0,
            moment,
            reached: moment.watermark,
            schedule,
            ledger: Ledger::default(),
        }
    }

    /// Writes `shards`, which have moved on to `moment`, to disk. One is copied at a time.
    pub(super) fn from_memory(worker: Worker, shards: &mut Shards, moment: Moment) -> Result<Self> {
        let mut shares = Vec::new();
        for (shard, hashes) in shards.take(shards.count())? {
            shares.extend(worker.store(shard, Worker::new_share(hashes), &mut Caught::new())?);
        }
        Ok(Self::new(worker, shares, moment))
    }

    /// Only right after a round.
    pub(super) fn into_memory(self, shards: &mut Shards) -> Result<()> {
        // Shares that have just been split have the same state.
        let alike =
            self.shares.chunk_by(|a, b| a.pages().map(|p| p.entry).eq(b.pages().map(|p| p.entry)));
        alike.into_iter().try_for_each(|shares| shards.restore(&shares[0].load(&self.worker.disk)?))
    }

    /// What it would take in memory, as of the last round.
    pub(super) fn size_bytes(&self) -> usize {
        self.shares.iter().map(|share| share.last_bytes).sum()
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.reached < self.moment.watermark
            || !self.buffer.is_empty()
            || self.shares.iter().any(|share| !share.deferred.is_empty())
    }

    pub(super) fn is_due(&self, occasion: Occasion) -> bool {
        self.schedule.is_due(occasion)
    }

    /// Each batch comes with the number of rows before it.
    pub(super) fn defer(
        &mut self,
        batches: Vec<(RecordBatch, usize)>,
        moment: Moment,
    ) -> Result<()> {
        for (rows, earlier_rows) in batches.iter().filter(|(rows, _)| rows.num_rows() > 0) {
            let parcel = self.worker.factory.exchange.parcel(rows, *earlier_rows)?;
            self.buffer_bytes += own_bytes(&parcel);
            self.buffer.push(parcel);
        }
        self.moment = Moment { watermark: moment.watermark.max(self.moment.watermark), ..moment };
        if self.buffer_bytes >= BUFFER_BYTES.min(self.worker.room.size_bytes / 2) {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let (disk, exchange) = (&self.worker.disk, &self.worker.factory.exchange);
        let hashes: Vec<_> = self.shares.iter().map(|share| share.hashes).collect();
        let parcel = exchange.join(std::mem::take(&mut self.buffer))?;
        for (share, parcel) in self.shares.iter_mut().zip(exchange.split(parcel, &hashes)?) {
            if let Some(parcel) = parcel {
                share.deferred.push((disk.write(&pack_columns(parcel)?)?, self.moment));
            }
        }
        self.schedule.add(std::mem::take(&mut self.buffer_bytes));
        Ok(())
    }

    /// Brings every share up to date. Gives the results, and how far they are complete.
    pub(super) async fn round(&mut self, occasion: Occasion) -> Result<(Vec<Run>, Watermark)> {
        let began = Instant::now();
        self.schedule.begin_round(occasion);
        self.flush()?;
        self.worker.disk.turn();
        let (worker, moment) = (Arc::clone(&self.worker), self.moment);
        let (threads, shares) = (worker.room.threads, std::mem::take(&mut self.shares));
        let caught = in_parallel(threads, shares, move |share| {
            let mut caught = Caught::new();
            worker.catch_up(share, moment, &mut caught).map(|()| caught)
        });
        let caught = caught.await?;
        self.worker.disk.turn();

        let (mut runs, mut settled, mut stored_bytes) = (Vec::new(), Watermark::END, 0);
        for caught in caught {
            self.shares.extend(caught.shares);
            runs.extend(caught.runs);
            settled = settled.min(caught.settled);
            stored_bytes += caught.stored_bytes;
        }
        self.reached = moment.watermark;
        self.schedule.settle(stored_bytes, began.elapsed());
        Ok((runs, settled))
    }

    /// Adds its pages to `delta`, and gives what names them.
    pub(super) fn save(&mut self, extent: Extent, delta: &mut Delta) -> Result<&[Share]> {
        self.flush()?;
        delta.add_pages(self.shares.iter().flat_map(Share::pages), &mut self.ledger, extent);
        Ok(&self.shares)
    }
}
