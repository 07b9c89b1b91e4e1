//! Firing windows whose partials are on disk, one share of the keys after another.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::{Result, internal_err};
use parking_lot::Mutex;

use super::aggregation::{Aggregation, Fired};
use super::rows::Rows;
use super::shard::Shard;
use super::spilled::{Lane, Share};
use crate::state::{HashRange, Room, unpack_columns};
use crate::time::WindowId;

/// What its threads have in common.
pub(super) struct Round {
    pub(super) aggregation: Arc<Aggregation>,
    pub(super) first_open: WindowId,
    pub(super) room: Room,
    /// Those that no thread has taken yet.
    pub(super) shares: Mutex<Vec<Share>>,
}

/// The windows of one share.
pub(super) struct ShareRows {
    round: Arc<Round>,
    batch_rows: usize,
    /// That of the last lane.
    shard: Shard,
    /// For each COUNT(DISTINCT), what the other lanes have counted for each row to come.
    counts: Vec<std::vec::IntoIter<i64>>,
}

impl Round {
    pub(super) fn next_share(self: &Arc<Self>, batch_rows: usize) -> Option<Result<ShareRows>> {
        let Share { keys, mut lanes } = self.shares.lock().pop()?;
        let last = lanes.pop()?;
        let open = || {
            let counts = self.count(keys, &lanes, batch_rows)?;
            let (round, shard) = (Arc::clone(self), self.load(keys, &last)?);
            let counts = counts.into_iter().map(Vec::into_iter).collect();
            Ok(ShareRows { round, batch_rows, shard, counts })
        };
        Some(open())
    }

    /// All lanes have the same groups in the same order, and so fire the same rows.
    fn count(&self, keys: HashRange, lanes: &[Lane], batch_rows: usize) -> Result<Vec<Vec<i64>>> {
        let calls: Vec<_> =
            self.aggregation.counting_calls().filter(|_| !lanes.is_empty()).collect();
        let mut totals = vec![Vec::new(); calls.len()];
        for lane in lanes {
            let (mut shard, mut from) = (self.load(keys, lane)?, 0);
            while let Some(fired) = shard.fire(self.first_open, batch_rows)? {
                let to = from + fired.rows();
                for (call, totals) in calls.iter().zip(&mut totals) {
                    totals.resize(totals.len().max(to), 0);
                    let counts = fired.results[*call].as_primitive::<Int64Type>().values();
                    totals[from..to].iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
                }
                from = to;
            }
        }
        Ok(totals)
    }

    fn load(&self, keys: HashRange, lane: &Lane) -> Result<Shard> {
        let mut shard = Shard::new(Arc::clone(&self.aggregation));
        for sheet in lane.sheets.iter().filter(|sheet| sheet.windows.first < self.first_open) {
            let rows = Rows::new(&self.aggregation, unpack_columns(&sheet.page.read()?)?);
            let (own, rows) = (keys.pick(&rows.key_hashes()?), rows.with_values(lane.values)?);
            for reduced in rows.reduced(&own, sheet.windows.first)? {
                shard.add(reduced)?;
            }
            self.room.check_share(shard.size_bytes() / 2)?;
        }
        Ok(shard)
    }
}

impl ShareRows {
    fn add_counts(&mut self, fired: &mut Fired) -> Result<()> {
        for (call, others) in self.round.aggregation.counting_calls().zip(&mut self.counts) {
            let own = fired.results[call].as_primitive::<Int64Type>().values();
            if others.len() < own.len() {
                return internal_err!("the lanes of a share fired different rows");
            }
            let sums = own.iter().zip(others).map(|(own, others)| own + others);
            fired.results[call] = Arc::new(Int64Array::from_iter_values(sums));
        }
        Ok(())
    }

    fn next_rows(&mut self) -> Result<Option<RecordBatch>> {
        let Some(mut fired) = self.shard.fire(self.round.first_open, self.batch_rows)? else {
            return Ok(None);
        };
        self.add_counts(&mut fired)?;
        self.round.aggregation.rows_of(&fired).map(Some)
    }
}

impl Iterator for ShareRows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_rows().transpose()
    }
}
