//! The traits that an operator implements to run in the keyed framework.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::exchange::ShardInput;
use super::snapshot::{StateReader, StateWriter};
use crate::state::{StateSchema, WatermarkHold};
use crate::time::{Timestamp, Watermark};

/// When an operator needs a key's state, which decides what is read back from disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StateAccess {
    /// For each row of the key, and at its deadlines.
    EachRow,
    /// Only at its deadlines. Rows are added without a look at the state, so a key may have some
    /// state in memory and more in several segments.
    AtDeadlines,
    /// As `AtDeadlines`, and those parts must be restored oldest first.
    AtDeadlinesInOrder,
}

/// What the columns around an operator hold, as its state signature describes them. State columns
/// are named after these.
#[derive(Debug, Default)]
pub(crate) struct ColumnNames {
    pub(crate) keys: Vec<String>,
    /// The operator's aggregates, or its functions.
    pub(crate) calls: Vec<String>,
    pub(crate) inputs: Vec<Vec<String>>,
    pub(crate) outputs: Vec<String>,
}

/// The part of a stateful operator that is fixed when it is planned.
pub(crate) trait KeyedOperator: Any + Send + Sync {
    /// The operator's name in plans.
    fn name(&self) -> &'static str;

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>>;

    /// Declares the tables that its shards save.
    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema);

    /// Describes, for the log, what waits for the watermark to reach [`Shard::next_due_ms`].
    fn describe_wait(&self, due_ms: i64) -> String {
        format!("the row at {}", Timestamp(due_ms))
    }

    /// As [`Self::describe_wait`], for a row at `time_ms` that has not reached the operator yet.
    fn describe_unread(&self, time_ms: i64) -> String {
        format!("the row at {}", Timestamp(time_ms))
    }

    fn state_access(&self) -> StateAccess {
        StateAccess::EachRow
    }

    /// Whether the rows of all its inputs are numbered in one sequence, in the order of reading.
    fn numbers_inputs_together(&self) -> bool {
        false
    }

    /// Whether its results have the watermark of its input, and not [`ShardOutput::settled`].
    fn keeps_watermark(&self) -> bool {
        false
    }

    /// Whether its results are settled only up to the earliest row that it holds.
    fn holds_watermark_back(&self) -> bool {
        false
    }

    /// What the operator keeps that is earlier than the watermark of its results, if anything.
    fn holds(&self) -> Option<WatermarkHold> {
        None
    }

    /// The most rows to take at once, if a single row can produce very many results.
    fn max_portion_rows(&self) -> Option<usize> {
        None
    }

    /// The columns that order its results, if they have no ranks. The first is a timestamp. Each
    /// shard must emit its results in this order.
    fn sort_columns(&self) -> Option<Vec<usize>> {
        None
    }

    /// How to divide the state of one key, if that is possible.
    fn key_splitter(&self) -> Option<&dyn KeySplitter> {
        None
    }
}

/// The state of a range of key groups.
pub(crate) trait Shard: Send {
    /// Takes the next rows of each input, which may be none, and then moves on to `now`.
    fn advance(&mut self, inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput>;

    fn save(&mut self, state: &mut StateWriter) -> Result<()>;

    /// Adds keys that were saved. It may be called at any time between two calls of `advance`.
    fn restore(&mut self, state: &mut StateReader) -> Result<()>;

    /// Frees the keys that have expired by `now`. It is called before the shard is spilled.
    fn sweep(&mut self, _now: OperatorTime) -> Result<()> {
        Ok(())
    }

    /// The earliest time for which it holds something that waits for the watermark.
    fn next_due_ms(&self) -> Option<i64>;

    /// The earliest time among what its operator [holds](KeyedOperator::holds).
    fn earliest_held_ms(&self) -> Option<i64> {
        None
    }

    /// The bounds of up to `count` of its earliest open windows.
    fn open_windows_ms(&self, _count: usize) -> Vec<Range<i64>> {
        Vec::new()
    }

    /// An estimate of its memory. This must not scan the keys.
    fn size_bytes(&self) -> usize;
}

/// Divides a key that is too large for memory. Each part goes to a shard of its own.
pub(crate) trait KeySplitter {
    /// Divides the columns of some rows of a state table into this many `parts`.
    fn split(&self, columns: &[ArrayRef], parts: usize) -> Result<Vec<Vec<ArrayRef>>>;

    /// Adds the results of another part to those of the first.
    fn add_results(&self, first: &mut [RecordBatch], other: &[RecordBatch]) -> Result<()>;
}

/// How far time has come for an operator.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct OperatorTime {
    /// The lowest watermark of its inputs. It is [`Watermark::START`] while the step has more rows.
    pub(crate) watermark: Watermark,
    /// The time that timers and TTL count in, which setting the clock does not change.
    pub(crate) now_ms: i64,
}

impl OperatorTime {
    pub(crate) const START: Self = Self { watermark: Watermark::START, now_ms: i64::MIN };
}

pub(crate) struct ShardOutput {
    /// The results. Where their order matters, they end with their [ranks](crate::state::ranked).
    pub(crate) rows: Vec<RecordBatch>,
    /// The results are complete up to this watermark: no later result is due before it.
    pub(crate) settled: Watermark,
    /// Set if more results are due, so that the shard must be advanced again. It is the next
    /// result's value in the first [sort column](KeyedOperator::sort_columns), or the first part of
    /// its rank.
    pub(crate) resumes_at_ms: Option<i64>,
}

impl ShardOutput {
    pub(crate) fn new(rows: Vec<RecordBatch>, settled: Watermark) -> Self {
        Self { rows, settled, resumes_at_ms: None }
    }
}
