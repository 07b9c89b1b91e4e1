//! The window join: both sides' rows wait until their window closes, and are joined then.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;

use super::index::{Bounds, Index, Search, hashes};
use super::predicate::JoinPredicate;
use super::results::{JoinResult, joined_rows};
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, Shard, ShardInput, ShardOutput, ShardRows,
    StateAccess, StateReader, StateWriter, strs,
};
use crate::state::{Selection, Sorter, StateSchema, rank_columns, ranked};
use crate::time::{Timestamp, Watermark, Zone, to_millis};

/// The state tables of the waiting rows of each side.
pub(crate) const WINDOW_SIDE_TABLES: [&str; 2] = ["left rows", "right rows"];

/// The plan of a window join. Late rows have been dropped before they reach it.
pub(crate) struct WindowJoin {
    pub(crate) pairing: JoinPredicate,
    /// The columns of each side.
    pub(crate) sides: [SchemaRef; 2],
    /// The position of each side's `window_end`.
    pub(crate) ends: [usize; 2],
    pub(crate) zone: Zone,
}

impl KeyedOperator for WindowJoin {
    fn name(&self) -> &'static str {
        "WindowJoinExec"
    }

    fn new_shard(self: Arc<Self>, _: &[DataType]) -> Result<Box<dyn Shard>> {
        Ok(Box::new(WindowJoinShard { join: self, waiting: Default::default() }))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        for (table, columns) in WINDOW_SIDE_TABLES.into_iter().zip(&names.inputs) {
            schema.declare(table, strs(columns).chain(strs(&names.keys)));
        }
    }

    fn describe_wait(&self, due_ms: i64) -> String {
        format!("the window that ends at {}", Timestamp(due_ms))
    }

    fn state_access(&self) -> StateAccess {
        StateAccess::AtDeadlines
    }

    fn keeps_watermark(&self) -> bool {
        true
    }
}

struct WindowJoinShard {
    join: Arc<WindowJoin>,
    /// Each side's rows and keys, ranked by their window's last millisecond and by arrival.
    waiting: [Sorter; 2],
}

/// The rows of one side in the windows that have closed.
#[derive(Default)]
struct ClosedRows {
    selection: Selection,
    /// For each row, the hash of its key, its window's last millisecond and its number.
    hashes: Vec<Option<u64>>,
    ranks: Vec<(i64, i64)>,
}

impl WindowJoinShard {
    /// Adds the rows of one `side`, and takes those whose windows have closed at `watermark`.
    fn advance_side(
        &mut self,
        side: usize,
        input: ShardInput,
        watermark: Watermark,
    ) -> Result<ClosedRows> {
        let (ShardRows { rows, keys, numbers }, pairing) = (input.gather()?, &self.join.pairing);
        let (width, ends_ms) =
            (pairing.widths[side], to_millis(rows.column(self.join.ends[side]))?);
        let ranks =
            ends_ms.iter().zip(numbers.iter()).map(|(end_ms, number)| [end_ms - 1, 0, *number]);
        let rows = ranked([&rows.columns()[..width], &keys].concat(), &Vec::from_iter(ranks))?;
        let mut closed = ClosedRows::default();
        for rows in self.waiting[side].advance(vec![rows], watermark)? {
            let (count, [lasts_ms, _, numbers]) = (rows.num_rows(), rank_columns(&rows));
            closed.hashes.extend(hashes(
                pairing,
                &rows.columns()[width..width + keys.len()],
                count,
            )?);
            closed.ranks.extend(lasts_ms.iter().copied().zip(numbers.iter().copied()));
            closed.selection.push(rows.columns().into(), 0..count as u32);
        }
        Ok(closed)
    }

    fn join(&self, sides: &[ClosedRows; 2]) -> Result<Vec<RecordBatch>> {
        let ([left, right], pairing) = (sides, &self.join.pairing);
        let blocks = sides.each_ref().map(|side| side.selection.blocks.as_slice());
        let address = |side: usize, row: u32| sides[side].selection.rows[row as usize];
        let test = |left: &UInt32Array, right: &UInt32Array| {
            let addresses = |side, rows: &UInt32Array| {
                Vec::from_iter(rows.values().iter().map(|row| address(side, *row)))
            };
            pairing.test_stored(blocks, [&addresses(0, left), &addresses(1, right)])
        };
        let (index, unbounded) = (Index::new(&right.hashes, Bounds::default()), Bounds::default());
        let probe = |(row, hash): (u32, &Option<u64>)| index.probe(row, *hash, &unbounded, false);
        let mut search = Search::new(0, (0..).zip(&left.hashes).map(probe).collect());
        let mut pairs = Vec::new();
        while let Some(found) = search.next(&index, pairing, test)? {
            pairs.extend(found.into_iter().map(|(left, right)| [Some(left), right]));
        }
        if pairing.pads(1) {
            let mut is_alone = vec![true; right.hashes.len()];
            pairs
                .iter()
                .filter_map(|[_, right]| *right)
                .for_each(|row| is_alone[row as usize] = false);
            pairs.extend((0..).zip(is_alone).filter(|it| it.1).map(|(row, _)| [None, Some(row)]));
        }
        // Only the numbers of one side are compared, since the sides may be read at any pace.
        let result = |pair: [Option<u32>; 2]| {
            let [left, right] = [0, 1].map(|side| Some(sides[side].ranks[pair[side]? as usize]));
            let (last_ms, number) = right.or(left).unwrap_or_default();
            JoinResult {
                rows: [0, 1].map(|side| Some(address(side, pair[side]?))),
                rank: [last_ms, left.map_or(i64::MAX, |(_, number)| number), number],
                arrival: Watermark::START,
            }
        };
        let results = Vec::from_iter(pairs.into_iter().map(result));
        joined_rows(pairing, &self.join.sides, blocks, &results, None)
    }
}

impl Shard for WindowJoinShard {
    fn advance(&mut self, inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let (settled, mut closed) =
            (self.join.zone.wall_watermark(now.watermark), <[_; 2]>::default());
        for (side, input) in inputs.into_iter().enumerate() {
            closed[side] = self.advance_side(side, input, settled)?;
        }
        Ok(ShardOutput::new(self.join(&closed)?, settled))
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        let (mut sides, zone) =
            (WINDOW_SIDE_TABLES.into_iter().zip(&mut self.waiting), self.join.zone);
        sides.try_for_each(|(table, rows)| state.add_sorted(table, rows, |ms| zone.deadline_ms(ms)))
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        let mut sides = WINDOW_SIDE_TABLES.into_iter().zip(&mut self.waiting);
        sides.try_for_each(|(table, rows)| state.sorted(table, rows))
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.waiting.iter().filter_map(Sorter::first_due_ms).min().map(|last_ms| last_ms + 1)
    }

    fn size_bytes(&self) -> usize {
        self.waiting.iter().map(Sorter::size_bytes).sum()
    }
}
