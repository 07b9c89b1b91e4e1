//! The global phase of a window aggregate, as a keyed operator.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, UInt64Type};
use datafusion::common::Result;

use super::aggregation::Aggregation;
use super::group_rows::{GROUP_KEYS_FROM, group_rows, slice_groups};
use super::slice_store::SliceStore;
use super::sliding::HeldGroups;
use crate::operator::keyed::{
    ColumnNames, KeySplitter, KeyedOperator, OperatorTime, Shard, ShardInput, ShardOutput,
    StateAccess, StateReader, StateWriter, strs,
};
use crate::state::{Deadline, SavedEntries, StateSchema, key_hashes};
use crate::time::{Slice, Timestamp, WindowId};

/// The state table. Its entries are partials, and its rows are [groups](super::group_rows).
pub(crate) const PARTIALS_TABLE: &str = "partials";

/// A shard fires windows until it has about this many rows, and the rest in its next `advance`.
const FIRED_ROWS: usize = 1 << 16;
/// Small windows are fired together, up to about this many rows.
const BATCH_ROWS: usize = 8192;

impl KeyedOperator for Aggregation {
    fn name(&self) -> &'static str {
        "WindowAggregateExec"
    }

    fn new_shard(self: Arc<Self>, _: &[DataType]) -> Result<Box<dyn Shard>> {
        let slices = SliceStore::new(Arc::clone(&self));
        let (first_open, saved) = (WindowId::MIN, SavedEntries::default());
        Ok(Box::new(WindowShard { aggregation: self, slices, first_open, saved }))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        let calls = self.call_positions.iter().map(|call| names.calls[*call].as_str());
        let windows = ["first window", "last window"].into_iter();
        schema.declare(PARTIALS_TABLE, windows.chain(strs(&names.keys)).chain(calls));
    }

    fn describe_wait(&self, end_ms: i64) -> String {
        let bounds = self.bounds_ms(self.slicing.windows.first_ending_after(end_ms - 1));
        format!("the window from {} to {}", Timestamp(bounds.start), Timestamp(bounds.end))
    }

    fn describe_unread(&self, time_ms: i64) -> String {
        self.describe_wait(self.slicing.zone.wall(time_ms) + 1)
    }

    fn state_access(&self) -> StateAccess {
        if self.needs_order { StateAccess::AtDeadlinesInOrder } else { StateAccess::AtDeadlines }
    }

    fn sort_columns(&self) -> Option<Vec<usize>> {
        Some(self.order_columns())
    }

    fn key_splitter(&self) -> Option<&dyn KeySplitter> {
        self.counting_calls().next().map(|_| self as _)
    }
}

struct WindowShard {
    aggregation: Arc<Aggregation>,
    slices: SliceStore,
    /// The windows before this have fired. A partial is saved once, so it may still name some of
    /// them.
    first_open: WindowId,
    saved: SavedEntries,
}

impl WindowShard {
    /// The rows of the next windows before `first_open`, about a batch of them.
    fn fire_batch(&mut self, first_open: WindowId) -> Result<Option<RecordBatch>> {
        let (mut batches, mut rows) = (Vec::new(), 0);
        while rows < BATCH_ROWS / 2
            && let Some(fired) = self.slices.fire(first_open, BATCH_ROWS)?
        {
            rows += fired.rows();
            batches.push(self.aggregation.rows_of(&fired)?);
        }
        if batches.is_empty() {
            return Ok(None);
        }
        let rows = concat_batches(&self.aggregation.schema, &batches)?;
        if self.aggregation.sorts_results { self.aggregation.sort(rows) } else { Ok(rows) }
            .map(Some)
    }
}

impl Shard for WindowShard {
    fn advance(&mut self, inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        for (columns, rows) in &inputs[0].picks {
            let rows = rows.iter().copied();
            let groups = (&columns[0].as_primitive::<UInt64Type>().values()[..], &columns[1..]);
            self.slices.add(slice_groups(groups, rows, WindowId::MIN, &self.aggregation)?)?;
        }
        drop(inputs);
        let first_open = self.aggregation.slicing.first_open(now.watermark);
        self.first_open = self.first_open.max(first_open);
        let (mut batches, mut count) = (Vec::new(), 0);
        while count < FIRED_ROWS
            && let Some(rows) = self.fire_batch(first_open)?
        {
            count += rows.num_rows();
            batches.push(rows);
        }
        let next = self.slices.next_window().filter(|next| *next < first_open);
        let resumes_at_ms = next.map(|next| self.aggregation.bounds_ms(next).end);
        Ok(ShardOutput { rows: batches, settled: now.watermark, resumes_at_ms })
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        state.delta.summarize(&self.first_open)?;
        let Aggregation { slicing, key_types, .. } = self.aggregation.as_ref();
        let partials = self.slices.partials().map(|(entry, slice, held)| (entry, (slice, held)));
        for (entry, (slice, held)) in
            self.saved.unsaved(partials, state.checkpoint_kind, state.delta)
        {
            let groups = held.groups()?;
            let slices = match held {
                HeldGroups::Run(run) => run.slices().iter().copied().collect(),
                _ => vec![(slice, groups.rows as u32)],
            };
            let (count, columns) = (groups.rows, group_rows(&slices, groups));
            let hashes = key_hashes(&columns[GROUP_KEYS_FROM..][..key_types.len()], count)?;
            let deadlines_ms = slices.iter().flat_map(|(slice, rows)| {
                let last_ms = self.aggregation.bounds_ms(slice.from(self.first_open).first).end - 1;
                let deadline_ms =
                    slicing.zone.deadline_ms(last_ms).saturating_add(slicing.lateness_ms);
                std::iter::repeat_n(deadline_ms, *rows as usize)
            });
            state
                .add_row_deadlines(Deadline::Watermark, hashes.iter().copied().zip(deadlines_ms))?;
            state.add(PARTIALS_TABLE, vec![entry; count], hashes, columns)?;
        }
        Ok(())
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        self.first_open = state.summaries()?.into_iter().fold(self.first_open, WindowId::max);
        for (entries, columns) in state.rows(PARTIALS_TABLE)? {
            let rows = 0..entries.len() as u32;
            self.slices.add(slice_groups(
                (entries, &columns),
                rows,
                self.first_open,
                &self.aggregation,
            )?)?;
        }
        Ok(())
    }

    fn next_due_ms(&self) -> Option<i64> {
        self.slices.next_window().map(|window| self.aggregation.bounds_ms(window).end)
    }

    fn open_windows_ms(&self, count: usize) -> Vec<Range<i64>> {
        let (mut open, next) =
            (BTreeSet::new(), self.slices.next_window().unwrap_or(WindowId::MIN));
        for Slice { first, last } in self.slices.earliest_slices(count) {
            open.extend((first.max(next).0..=last.0).take(count).map(WindowId));
        }
        open.into_iter().take(count).map(|window| self.aggregation.bounds_ms(window)).collect()
    }

    fn size_bytes(&self) -> usize {
        self.slices.size_bytes()
    }
}
