//! The window join: both sides' rows wait until their window closes, and are joined then.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::common::Result;

use super::index::{Bounds, Index, Search, hashes};
use super::{Pairing, sides};
use crate::operator::keyed::{
    Arrivals, Exchange, Keyed, Moment, Restoring, Results, Saving, Shard, ranked,
};
use crate::state::{Sorter, order_columns, unnamed};
use crate::time::{Zone, to_millis};

/// The time of its wide rows is their `window_end`. None of them is late.
pub(crate) struct WindowJoin {
    pub(crate) pairing: Pairing,
    pub(crate) zone: Zone,
}

impl Keyed for WindowJoin {
    const NAME: &'static str = "WindowJoinExec";
    const WAITER: &'static str = "the window that ends at";
    const KEEPS_WATERMARK: bool = true;

    fn shard(self: &Arc<Self>, exchange: &Exchange) -> Result<Box<dyn Shard>> {
        let time = self.pairing.columns_of(1).end + exchange.key_types.len();
        Ok(Box::new(WindowShard { join: Arc::clone(self), time, waiting: Sorter::default() }))
    }
}

struct WindowShard {
    join: Arc<WindowJoin>,
    /// The position of the time, which follows the keys.
    time: usize,
    /// Wide rows up to their keys, ranked by their window's last millisecond, side and arrival.
    waiting: Sorter,
}

impl WindowShard {
    /// `rows` are all those of some windows.
    fn results(&self, rows: &RecordBatch) -> Result<Option<RecordBatch>> {
        let pairing = &self.join.pairing;
        let [lasts_ms, _, numbers] = order_columns(rows);
        let (sides, keys) = (sides(rows, self.time + 1), pairing.columns_of(1).end..self.time);
        let mut hashes = hashes(pairing, &rows.columns()[keys], rows.num_rows())?;
        let is_left = |(row, _): &(u32, _)| sides[*row as usize] == 0;
        let probes = (0..).zip(&mut hashes).filter(is_left).map(|(row, hash)| (row, hash.take()));
        let probes: Vec<_> = probes.collect();
        let values = |column: usize, pair: [&UInt32Array; 2]| {
            Ok(take(rows.column(column), pair[pairing.side_of(column)], None)?)
        };
        let test = |left: &UInt32Array, right: &UInt32Array| {
            pairing.test(left.len(), |column| values(column, [left, right]))
        };
        let (index, unbounded) = (Index::new(&hashes, Bounds::default()), Bounds::default());
        let probe = |(row, hash)| index.probe(row, hash, &unbounded, false);
        let mut search = Search::new(0, probes.into_iter().map(probe).collect());
        let mut found = Vec::new();
        while let Some(more) = search.next(&index, pairing, test)? {
            found.extend(more);
        }

        let mut pairs: Vec<_> = found.iter().map(|(l, r)| [*l, r.unwrap_or(*l)]).collect();
        if pairing.pads(1) {
            let mut is_alone: Vec<_> = sides.iter().map(|side| *side == 1).collect();
            pairs.iter().for_each(|[_, right]| is_alone[*right as usize] = false);
            pairs.extend((0..).zip(is_alone).filter(|it| it.1).map(|(row, _)| [row, row]));
        }
        if pairs.is_empty() {
            return Ok(None);
        }
        // Only the numbers of one side are compared, since the sides may be read at any pace.
        let rank = |pair: &[u32; 2]| {
            let [left, right] = pair.map(|row| row as usize);
            let first = if sides[left] == 0 { numbers[left] } else { i64::MAX };
            [lasts_ms[left], first, numbers[right]]
        };
        let [left, right] =
            [0, 1].map(|side| UInt32Array::from_iter_values(pairs.iter().map(|pair| pair[side])));
        let columns = pairing.outputs().map(|column| values(column, [&left, &right]));
        ranked(columns.collect::<Result<_>>()?, &Vec::from_iter(pairs.iter().map(rank))).map(Some)
    }
}

impl Shard for WindowShard {
    fn advance(&mut self, arrivals: Arrivals, moment: Moment) -> Result<Results> {
        let Arrivals { rows, numbers, .. } = arrivals;
        let lasts_ms = to_millis(rows.column(self.time))?.iter().map(|ms| ms - 1).collect();
        let mut columns = rows.columns()[..self.time].to_vec();
        columns.push(Arc::new(Int64Array::new(lasts_ms, None)));
        columns.push(Arc::clone(rows.column(rows.num_columns() - 1)));
        columns.push(Arc::new(Int64Array::new(numbers, None)));
        let settled = self.join.zone.wall_watermark(moment.watermark);
        let closed = self.waiting.advance(vec![unnamed(columns)?], settled)?;
        Ok(Results { rows: closed.map_or(Ok(None), |rows| self.results(&rows))?, settled })
    }

    fn save(&mut self, mut saving: Saving) -> Result<()> {
        saving.add_waiting(&mut self.waiting)
    }

    fn restore(&mut self, restoring: Restoring) -> Result<()> {
        restoring.waiting(&mut self.waiting)
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.waiting.first_due_ms().map(|last_ms| last_ms + 1)
    }

    fn size_bytes(&self) -> usize {
        self.waiting.size_bytes()
    }
}
