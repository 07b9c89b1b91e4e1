//! Taking the rows of both inputs in the order of their numbers, and copying out the results.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int8Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use datafusion::common::{JoinType, Result};

use super::change::{JoinedRows, Partners, SideChange};
use super::held::{HeldRow, HeldRows};
use super::spec::StreamJoin;
use crate::operator::join::predicate::{MAX_CANDIDATES, pair_chunks};
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, Shard, ShardInput, ShardOutput, ShardRows,
    StateReader, StateWriter,
};
use crate::state::{RowAddress, RowStore, StateSchema, ranked, unnamed};
use crate::stream::Change;
use crate::time::Watermark;

/// About the most results that a shard holds at once. One row may have more.
const MAX_RESULTS: usize = 1 << 16;

impl KeyedOperator for StreamJoin {
    fn name(&self) -> &'static str {
        "StreamJoinExec"
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        Ok(Box::new(StreamJoinShard {
            held: HeldRows::new(self, key_types)?,
            unjoined: Default::default(),
        }))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        HeldRows::declare(names, schema);
    }

    fn numbers_inputs_together(&self) -> bool {
        true
    }

    fn keeps_watermark(&self) -> bool {
        true
    }
}

/// The rows that one side has been given, and that are in its store.
struct UnjoinedRows {
    block: u32,
    slots: Vec<u32>,
    hashes: Vec<u64>,
    numbers: ScalarBuffer<i64>,
    kinds: Option<Int8Array>,
    has_whole_updates: bool,
    can_match: BooleanBuffer,
    /// The first row that has not been joined.
    next: usize,
}

impl UnjoinedRows {
    fn next_number(&self) -> Option<i64> {
        self.numbers.get(self.next).copied()
    }

    /// Whether `row` and the next are the halves of an update that keeps the join's key.
    #[inline]
    fn begins_update(&self, row: usize) -> bool {
        let kind = |row| Change::at(self.kinds.as_ref(), row);
        self.has_whole_updates
            && kind(row) == Change::UpdateBefore
            && self.slots.get(row + 1) == Some(&self.slots[row])
            && self.numbers[row + 1] == self.numbers[row] + 1
            && kind(row + 1) == Change::UpdateAfter
    }
}

struct StreamJoinShard {
    held: HeldRows,
    /// Between steps there are none.
    unjoined: [Option<UnjoinedRows>; 2],
}

impl StreamJoinShard {
    fn admit(&mut self, side: usize, input: ShardInput) -> Result<UnjoinedRows> {
        let (ShardRows { rows, keys, numbers }, join) =
            (input.gather()?, Arc::clone(&self.held.join));
        let (block, hashes) = self.held.store(side, rows.columns(), rows.num_rows())?;
        let held = &mut self.held.keys;
        let slots = held.intern(&keys, rows.num_rows())?.into_iter();
        Ok(UnjoinedRows {
            block,
            slots: slots.map(|key| held.slot_of(key).unwrap_or_else(|| held.open(key))).collect(),
            hashes,
            numbers,
            kinds: join.sides[side].kinds.map(|at| rows.column(at).as_primitive().clone()),
            has_whole_updates: join.sides[side].has_whole_updates,
            can_match: BooleanBuffer::collect_bool(rows.num_rows(), join.pairing.can_match(&keys)),
            next: 0,
        })
    }

    /// The number of each side's next row.
    fn next_numbers(&self) -> [Option<i64>; 2] {
        self.unjoined.each_ref().map(|rows| rows.as_ref()?.next_number())
    }

    /// Joins some of the rows that come next, all of one side. False if there are none.
    fn join_next(&mut self, now_ms: i64, results: &mut JoinedRows) -> Result<bool> {
        let numbers = self.next_numbers().map(|number| number.unwrap_or(i64::MAX));
        let side = usize::from(numbers[1] < numbers[0]);
        let Some(rows) = &mut self.unjoined[side] else { return Ok(false) };
        // The other side keeps its rows meanwhile, so all the candidates can be tested at once.
        let (mut run, mut candidates) = (rows.next..rows.next, 0);
        while rows.numbers.get(run.end).is_some_and(|it| *it < numbers[1 - side])
            && candidates < MAX_CANDIDATES
        {
            candidates += 1 + self.held.keys[rows.slots[run.end]][1 - side].0.len();
            run.end += 1 + usize::from(rows.begins_update(run.end));
        }
        let tested = self
            .held
            .join
            .has_condition
            .then(|| test(&self.held, side, rows, run.clone()))
            .transpose()?;
        let joining = |row: usize| {
            let address = RowAddress { block: rows.block, row: row as u32 };
            let held = HeldRow {
                hash: rows.hashes[row],
                number: rows.numbers[row],
                address,
                written_ms: now_ms,
                count: 0,
            };
            (
                held,
                match &tested {
                    _ if !rows.can_match.value(row) => Partners::None,
                    Some((holds, firsts)) => Partners::Tested(holds, firsts[row - run.start]),
                    None => Partners::All,
                },
            )
        };
        let (cutoffs_ms, mut row) = (self.held.cutoffs_ms(now_ms), run.start);
        while row < run.end {
            let (is_update, is_retraction) =
                (rows.begins_update(row), Change::at(rows.kinds.as_ref(), row).is_retraction());
            let last = row + usize::from(is_update);
            let (old, new) = (
                is_retraction.then(|| joining(row)),
                (is_update || !is_retraction).then(|| joining(last)),
            );
            let change =
                SideChange { side, slot: rows.slots[row], number: rows.numbers[row], old, new };
            self.held.apply(change, cutoffs_ms, results);
            row = last + 1;
        }
        rows.next = run.end;
        self.unjoined[side].take_if(|rows| rows.next_number().is_none());
        Ok(true)
    }

    fn batches(&self, results: &JoinedRows) -> Result<Vec<RecordBatch>> {
        let (HeldRows { join, stores, .. }, mut batches) = (&self.held, Vec::new());
        let rows =
            [&results.rows[0][..], if join.pairing.is_filter() { &[] } else { &results.rows[1] }];
        for range in pair_chunks(stores.each_ref().map(RowStore::blocks), rows) {
            let mut columns = stores[0].gather(&rows[0][range.clone()])?;
            if join.pairing.kind == JoinType::LeftMark {
                columns.push(Arc::new(BooleanArray::from(results.marks[range.clone()].to_vec())));
            } else if !join.pairing.is_filter() {
                columns.extend(stores[1].gather(&rows[1][range.clone()])?);
            }
            columns.push(Arc::new(Int8Array::from(results.kinds[range.clone()].to_vec())));
            batches.push(match join.is_ranked {
                true => ranked(
                    columns,
                    &Vec::from_iter(range.map(|at| [results.numbers[at], at as i64, 0])),
                )?,
                false => unnamed(columns)?,
            });
        }
        Ok(batches)
    }
}

/// Tests each of a `run` of `rows` of `side` with the other side's rows under its key. Gives a bit
/// for each pair, and where the bits of each row begin.
fn test(
    held: &HeldRows,
    side: usize,
    rows: &UnjoinedRows,
    run: Range<usize>,
) -> Result<(BooleanBuffer, Vec<usize>)> {
    let (mut own, mut others, mut firsts) = (Vec::new(), Vec::new(), Vec::with_capacity(run.len()));
    for row in run {
        firsts.push(own.len());
        if rows.can_match.value(row) {
            others.extend(held.keys[rows.slots[row]][1 - side].0.iter().map(|other| other.address));
            own.resize(others.len(), RowAddress { block: rows.block, row: row as u32 });
        }
    }
    let pairs = if side == 0 { [&own[..], &others] } else { [&others[..], &own] };
    Ok((
        held.join.pairing.test_stored(held.stores.each_ref().map(RowStore::blocks), pairs)?,
        firsts,
    ))
}

impl Shard for StreamJoinShard {
    fn advance(&mut self, inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        for (side, input) in inputs.into_iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            self.unjoined[side] = Some(self.admit(side, input)?);
        }
        let mut results = JoinedRows::default();
        while results.kinds.len() < MAX_RESULTS && self.join_next(now.now_ms, &mut results)? {}
        let (rows, next) =
            (self.batches(&results)?, self.next_numbers().into_iter().flatten().min());
        if next.is_none() && self.held.is_sweep_due() {
            self.sweep(now)?;
        }
        let settled = next.map_or(Watermark::END, |number| Watermark(number - 1));
        Ok(ShardOutput { rows, settled, resumes_at_ms: next })
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        self.held.save(state)
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        self.held.restore(state)
    }

    fn sweep(&mut self, now: OperatorTime) -> Result<()> {
        self.held.sweep(now.now_ms)
    }

    fn next_due_ms(&self) -> Option<i64> {
        None
    }

    fn size_bytes(&self) -> usize {
        self.held.size_bytes()
    }
}
