//! A spill pass: bringing all the state on disk up to date, one range of key groups at a time.
//!
//! ```text
//!                     range 1    range 2    range 3
//!   segments        │ ░░░░░░░░ │ ░░░░░░░░ │ ░░░░░░░░ │
//!   deferred rows   │ ▒▒▒      │ ▒▒       │ ▒▒▒▒     │
//!   deferred rows   │ ▒▒       │ ▒▒▒▒     │ ▒▒▒      │
//!                        └─▶ a shard in memory ─▶ results, and new segments
//! ```
//!
//! It reads and writes the whole state once, in large pieces. That suits a backlog of rows, which
//! would otherwise read most blocks again in every step.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::UInt64Type;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use parking_lot::Mutex;
use serde_bytes::ByteBuf;

use super::exchange::ShardInput;
use super::factory::{ShardFactory, SpilledShard, input_table};
use super::merge::{OutputOrder, ResultRun, ResultSender};
use super::operator::{KeySplitter, OperatorTime, Shard, ShardOutput};
use crate::state::{
    Disk, KeyGroups, LEADING_COLUMNS, Page, RowAddress, Segment, Selection, Sorter, SpillBudget,
    StateTables, pack_batch, unpack_batch,
};
use crate::time::Watermark;

/// A key is divided into parts of at least this size, and into at most `MAX_PARTS`.
const LEAST_PART_BYTES: usize = 1 << 20;
const MAX_PARTS: usize = 256;

/// The rows of some steps that the operator has yet to process, with the time at their end.
pub(super) struct DeferredRows {
    pub(super) segments: Vec<Segment>,
    pub(super) now: OperatorTime,
}

impl DeferredRows {
    /// Each input's rows of `key_groups`, in order of arrival.
    fn read(&self, key_groups: KeyGroups, factory: &ShardFactory) -> Result<Vec<ShardInput>> {
        let mut tables = StateTables::default();
        for segment in &self.segments {
            tables.append(segment.read_key_groups(key_groups)?);
        }
        let input = |(at, selector)| {
            let (table, mut blocks, mut rows) = (input_table(at), Vec::new(), Vec::new());
            for (batch, block) in tables.get(&table).iter().zip(0..) {
                let numbers = batch.column(0).as_primitive::<UInt64Type>().values().iter();
                rows.extend(
                    numbers.zip(0..).map(|(it, row)| (*it as i64, RowAddress { block, row })),
                );
                blocks.push(factory.schema.columns(&table, batch)?[LEADING_COLUMNS..].into());
            }
            // They are in a few sorted runs, which the stable sort merges.
            rows.sort_by_key(|(number, _)| *number);
            let (numbers, rows) = rows.into_iter().unzip();
            let whole = |columns: Vec<ArrayRef>| {
                let rows = 0..columns[0].len();
                (columns.into(), rows)
            };
            let parts = Selection { blocks, rows }
                .chunks()
                .map(|it| it.map(whole))
                .collect::<Result<_>>()?;
            Ok(ShardInput::new(selector, parts, numbers))
        };
        factory.selectors.iter().enumerate().map(input).collect()
    }
}

/// What the threads of a pass share.
pub(super) struct SpillPass {
    pub(super) factory: Arc<ShardFactory>,
    pub(super) disk: Arc<Disk>,
    pub(super) budget: SpillBudget,
    pub(super) order: OutputOrder,
    pub(super) now: OperatorTime,
    pub(super) state: SpilledShard,
    pub(super) deferred: Vec<DeferredRows>,
    /// Takes the results at once, if their order does not matter.
    pub(super) sender: ResultSender,
}

/// The new state and the results of a pass.
pub(super) struct PassOutput {
    pub(super) state: SpilledShard,
    /// The results, if their order matters.
    pub(super) runs: Vec<ResultRun>,
    pub(super) settled: Watermark,
}

impl PassOutput {
    fn new() -> Self {
        Self { state: SpilledShard::default(), runs: Vec::new(), settled: Watermark::END }
    }
}

/// A range of key groups, with about how much memory it will take.
type SizedRange = (KeyGroups, usize);

impl SpillPass {
    pub(super) async fn run(self) -> Result<PassOutput> {
        let ranges = self.plan_ranges(KeyGroups::ALL, &self.state, &self.deferred);
        let shared = Arc::new((self, Mutex::new(ranges.into_iter())));
        let spawn = |_| {
            let shared = Arc::clone(&shared);
            SpawnedTask::spawn_blocking(move || -> Result<_> {
                let ((pass, ranges), mut output) = (shared.as_ref(), PassOutput::new());
                for range in std::iter::from_fn(|| ranges.lock().next()) {
                    pass.run_range(range, &pass.state, &pass.deferred, &mut output)?;
                }
                Ok(output)
            })
        };
        let mut all = PassOutput::new();
        for task in Vec::from_iter((0..shared.0.budget.threads).map(spawn)) {
            let output = task.await.map_err(|e| DataFusionError::ExecutionJoin(Box::new(e)))??;
            all.state.append(output.state);
            all.runs.extend(output.runs);
            all.settled = all.settled.min(output.settled);
        }
        Ok(all)
    }

    /// Divides the key groups `within` into ranges that each leave a thread room to grow.
    fn plan_ranges(
        &self,
        within: KeyGroups,
        state: &SpilledShard,
        deferred: &[DeferredRows],
    ) -> Vec<SizedRange> {
        let segments = state.segments.iter().chain(deferred.iter().flat_map(|it| &it.segments));
        // A block counts for its first key group, so a range never begins inside the only one.
        let mut sizes = BTreeMap::from([(within.start, 0)]);
        for (block, size_bytes) in segments.flat_map(Segment::block_sizes) {
            if block.start < within.end && block.end > within.start {
                *sizes.entry(block.start.max(within.start)).or_default() += size_bytes;
            }
        }
        let limit_bytes = self.budget.thread_bytes() / 2;
        let ranges =
            KeyGroups::with_sizes(sizes.iter().map(|(at, size)| (*at, *size)), limit_bytes);
        let ends = ranges.iter().skip(1).map(|next| next.start).chain([within.end]);
        let sized = |(KeyGroups { start, .. }, end): (KeyGroups, u32)| {
            (KeyGroups { start, end }, sizes.range(start..end).map(|(_, size)| size).sum())
        };
        ranges.iter().copied().zip(ends).map(sized).collect()
    }

    fn run_range(
        &self,
        (key_groups, size_bytes): SizedRange,
        state: &SpilledShard,
        deferred: &[DeferredRows],
        output: &mut PassOutput,
    ) -> Result<()> {
        if let Some(splitter) = self.factory.operator.key_splitter()
            && size_bytes > self.budget.thread_bytes()
        {
            return self.run_large_key((key_groups, size_bytes), splitter, output);
        }
        let tables = state.segments.iter().map(|segment| segment.read_key_groups(key_groups));
        let mut shard = self.load(tables, &state.summaries)?;
        // A range that starts out large has one large key, which no smaller range would divide.
        let limit_bytes = self.budget.thread_bytes().max(2 * shard.size_bytes());
        let mut results = RangeResults::new(self);
        for (at, rows) in deferred.iter().enumerate() {
            let mut inputs = rows.read(key_groups, &self.factory)?;
            if inputs.iter().all(ShardInput::is_empty) {
                continue;
            }
            while let ([input], Some(max_rows)) =
                (&mut inputs[..], self.factory.operator.max_portion_rows())
                && let Some(first) = input.take_first(max_rows)
            {
                let now = OperatorTime { watermark: Watermark::START, ..rows.now };
                results.add(shard.advance(vec![first], now)?)?;
            }
            self.advance(shard.as_mut(), (inputs, rows.now), |it| results.add(it))?;
            if shard.size_bytes() > limit_bytes && at + 1 < deferred.len() {
                results.finish(output)?;
                let state = self.factory.spill(shard, rows.now, &self.disk, self.budget)?;
                let rest = &deferred[at + 1..];
                let mut ranges = self.plan_ranges(key_groups, &state, rest).into_iter();
                return ranges.try_for_each(|range| self.run_range(range, &state, rest, output));
            }
        }
        self.catch_up(shard, output, |it| results.add(it))?;
        results.finish(output)
    }

    fn load(
        &self,
        parts: impl Iterator<Item = Result<StateTables>>,
        summaries: &[ByteBuf],
    ) -> Result<Box<dyn Shard>> {
        let mut shard = self.factory.new_shard()?;
        self.factory.restore(shard.as_mut(), &StateTables::default(), summaries)?;
        for tables in parts {
            let tables = tables?;
            if tables.iter().next().is_some() {
                self.factory.restore(shard.as_mut(), &tables, &[])?;
                self.budget.check_key_group(shard.size_bytes())?;
            }
        }
        Ok(shard)
    }

    /// Gives `shard` some rows and a time, and takes all the results that are then due.
    fn advance(
        &self,
        shard: &mut dyn Shard,
        (mut inputs, now): (Vec<ShardInput>, OperatorTime),
        mut take: impl FnMut(ShardOutput) -> Result<()>,
    ) -> Result<()> {
        loop {
            let results =
                shard.advance(std::mem::replace(&mut inputs, self.factory.no_rows()), now)?;
            let has_more = results.resumes_at_ms.is_some();
            take(results)?;
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Moves `shard` on to the time of the pass, and writes it back unless the input has ended.
    fn catch_up(
        &self,
        mut shard: Box<dyn Shard>,
        output: &mut PassOutput,
        mut take: impl FnMut(ShardOutput) -> Result<()>,
    ) -> Result<()> {
        self.advance(shard.as_mut(), (self.factory.no_rows(), self.now), |results| {
            output.settled = output.settled.min(results.settled);
            take(results)
        })?;
        if self.now.watermark != Watermark::END {
            output.state.append(self.factory.spill(shard, self.now, &self.disk, self.budget)?);
        }
        Ok(())
    }

    /// Divides the state of a range that has a large key, and runs one part after another. An
    /// operator that can do so has no deferred rows.
    fn run_large_key(
        &self,
        (key_groups, size_bytes): SizedRange,
        splitter: &dyn KeySplitter,
        output: &mut PassOutput,
    ) -> Result<()> {
        let (schema, part_bytes) = (&self.factory.schema, self.budget.thread_bytes() / 2);
        let count = size_bytes.div_ceil(part_bytes.max(LEAST_PART_BYTES)).clamp(2, MAX_PARTS);
        let mut parts = vec![Vec::new(); count];
        for segment in &self.state.segments {
            for (table, batches) in segment.read_key_groups(key_groups)?.into_tables() {
                for rows in batches {
                    let split = splitter.split(&schema.columns(&table, &rows)?, count)?;
                    for (pages, columns) in parts.iter_mut().zip(split) {
                        let rows = schema.with_names(&table, columns)?;
                        pages.push((table.clone(), self.disk.write(&pack_batch(&rows)?)?));
                    }
                }
            }
        }
        let mut totals = None::<Vec<_>>;
        for pages in parts {
            let read = |(table, page): (String, Page)| {
                let mut tables = StateTables::default();
                tables.add(&table, unpack_batch(&page.read()?)?);
                Ok(tables)
            };
            let (shard, mut rows) =
                (self.load(pages.into_iter().map(read), &self.state.summaries)?, Vec::new());
            self.catch_up(shard, output, |results| {
                rows.extend(results.rows);
                Ok(())
            })?;
            match &mut totals {
                Some(totals) => splitter.add_results(totals, &rows)?,
                None => totals = Some(rows),
            }
        }
        let mut results = RangeResults::new(self);
        results.add(ShardOutput::new(totals.unwrap_or_default(), Watermark::END))?;
        results.finish(output)
    }
}

/// Sends the results of one shard on, or writes them as a run if their order matters.
struct RangeResults<'a> {
    pass: &'a SpillPass,
    sorter: Sorter,
    run: ResultRun,
}

impl<'a> RangeResults<'a> {
    fn new(pass: &'a SpillPass) -> Self {
        Self { pass, sorter: Sorter::default(), run: ResultRun::default() }
    }

    fn add(&mut self, ShardOutput { rows, settled, .. }: ShardOutput) -> Result<()> {
        let sorted = match self.pass.order {
            OutputOrder::Any => {
                return rows.into_iter().try_for_each(|it| self.pass.sender.blocking_send(it));
            }
            OutputOrder::ByRank => self.sorter.advance(rows, settled)?,
            OutputOrder::ByColumns(_) => rows,
        };
        sorted.iter().try_for_each(|rows| self.run.add(rows, &self.pass.disk))
    }

    fn finish(mut self, output: &mut PassOutput) -> Result<()> {
        self.add(ShardOutput::new(Vec::new(), Watermark::END))?;
        output.runs.push(self.run);
        Ok(())
    }
}
