//! What a table must provide to be read step by step.
//!
//! ```text
//! Source ──▶ Partition ──▶ Piece ──▶ Decoded
//! a table    a file        a row     a batch
//!                          group
//! ```
//!
//! The rows of a partition have an order, and a watermark of their own. Its pieces come in that
//! order but decode independently, which is how one file is read on all cores.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;
use arrow::record_batch::RecordBatch;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::physical_plan::PhysicalExpr;
use futures::stream::BoxStream;

use super::{EventTime, Follower, Writer};

/// The rows of a table, as partitions.
#[async_trait]
pub trait Source: Debug + Send + Sync {
    /// The stored columns.
    fn schema(&self) -> SchemaRef;

    /// Whether every partition ends.
    fn is_bounded(&self) -> bool;

    /// Whether the source can give `Utf8` columns as `Dictionary(Int32, Utf8)` at no extra cost.
    /// If so, a [`Scan`] asks for that type where a column is only grouped by.
    fn has_dictionaries(&self) -> bool {
        false
    }

    /// Lists the partitions without reading their rows. Among partitions with equal watermarks,
    /// the rows of the earlier one arrive first, so the order must be the same on every run.
    async fn partitions(
        &self,
        scan: &Scan,
        session: &dyn Session,
    ) -> Result<Vec<Arc<dyn Partition>>>;

    /// What finds the partitions once the job has started, in place of [`Self::partitions`].
    fn follower(&self, _scan: &Scan, _session: &dyn Session) -> Result<Option<Arc<dyn Follower>>> {
        Ok(None)
    }

    /// Whether a row with no event time counts as rejected, rather than fail the job.
    fn rejects_untimed_rows(&self) -> bool {
        false
    }
}

/// What a query reads of a [`Source`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scan {
    /// Positions in [`Source::schema`], ascending. Empty when only the number of rows matters.
    pub columns: Vec<usize>,
    /// The schema of every batch: a field for each of `columns`.
    pub schema: SchemaRef,
    /// The preferred number of rows in a batch. Larger batches are split by the reader.
    pub batch_rows: usize,
    /// Whether [`Decoded::places`] will be needed.
    pub wants_places: bool,
    /// Set if the table has a watermark.
    pub event_time: Option<EventTime>,
    /// After how long a silent partition, or a silent [`Writer`], stops holding the watermark back.
    pub idle_timeout: Option<Duration>,
    /// A condition over [`Source::schema`], whose ANDs and ORs are DataFusion's own. The query keeps no
    /// row that fails it, and tests each row again. A partition of which all rows fail may give none.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// Whether such a partition need not even be listed. A checkpoint may know it otherwise.
    pub may_skip_partitions: bool,
    /// Whether any row that fails may be left out. A watermark or a checkpoint counts on it otherwise.
    pub may_skip_rows: bool,
}

impl Scan {
    /// A scan of `columns`, which are delivered as `schema`.
    pub fn new(columns: Vec<usize>, schema: SchemaRef, batch_rows: usize) -> Self {
        Self {
            columns,
            schema,
            batch_rows,
            wants_places: false,
            event_time: None,
            idle_timeout: None,
            filter: None,
            may_skip_partitions: false,
            may_skip_rows: false,
        }
    }
}

/// A sequence of rows with a watermark of its own, such as one file.
#[async_trait]
pub trait Partition: Debug + Send + Sync {
    /// What messages and checkpoints call the partition, such as its path.
    fn name(&self) -> &str;

    /// The stored size, which progress is measured against.
    fn size_bytes(&self) -> Option<u64> {
        None
    }

    /// When the last of its rows was written, in milliseconds since 1970, if that is known.
    fn written_ms(&self) -> Option<i64> {
        None
    }

    /// False for a partition that may never end, although [`Source::is_bounded`] could not tell.
    fn is_bounded(&self) -> bool {
        true
    }

    /// The partition's pieces, from its first row. Nothing is opened until the stream is polled.
    fn read(&self) -> BoxStream<'static, Result<Piece>>;

    /// Whether [`Self::read`] may be called again and then gives the same rows. That lets a reader
    /// of many partitions close those that are far ahead of the watermark.
    fn is_replayable(&self) -> bool {
        false
    }

    /// The offset at which [`Self::read`] begins, if its batches have [`Decoded::offsets`]. A job
    /// that resumes a partition with none reads it from the start, and passes over what it had.
    fn start_offset(&self) -> i64 {
        0
    }

    /// What a checkpoint at `offset` keeps, so that a restart can tell that the partition is still
    /// the same, such as `12 bytes`. Unless a [`Follower`] judges it, any change fails the restart.
    fn note(&self, _offset: i64) -> String {
        String::new()
    }

    /// Tells that no [`Self::note`] will be asked for an offset before this one.
    fn release(&self, _offset: i64) {}

    /// Whether it has given every row that exists so far. Only then can it count as idle.
    fn is_caught_up(&self) -> bool {
        !self.is_bounded()
    }

    /// Says which [`Writer`] its watermark waits for, if it does. It then does not count as idle.
    fn awaited_writer(&self) -> Option<String> {
        None
    }

    /// Names the place of a row for an error message, as in `orders.csv, line 17`. `row` is its
    /// offset, or else counts the rows that [`Self::read`] gave, from zero. Called once at most, so
    /// it may read again.
    async fn locate(&self, row: u64) -> String {
        format!("{}, row {}", self.name(), row + 1)
    }
}

/// Consecutive rows of a partition. Decoding belongs in this stream, not in the one that yields
/// it: several pieces of a partition are polled at once, each on a task of its own.
pub type Piece = BoxStream<'static, Result<Decoded>>;

/// A batch of rows, with an account of what decoding it left out.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Decoded {
    /// The rows, in [`Scan::schema`]. There may be none.
    pub rows: RecordBatch,
    /// Records that were skipped because they could not be read.
    pub rejections: Vec<Rejection>,
    /// The number by which people find each row's record, such as its line. Without these it is the
    /// offset, or else the number of the row, from one.
    pub places: Option<ScalarBuffer<i64>>,
    /// Values that were turned to NULL because they could not be read.
    pub nulled_values: u64,
    /// About how much of [`Partition::size_bytes`] the batch accounts for.
    pub stored_bytes: u64,
    /// The offset of each row's record, and last that at which the next batch begins.
    pub offsets: Option<ScalarBuffer<i64>>,
    /// Whether the rows are all of one record, whose rows come in no order of time. The watermark
    /// then moves only with the record's last row, so that none of them is late for another.
    pub is_unordered: bool,
    /// In a batch that ends such a record, the jobs that may add more records. The watermark does
    /// not pass theirs. A batch with no rows can bring news of them.
    pub writers: Vec<Writer>,
    /// When each row was written, in milliseconds since 1970, or later if that is unknown. A
    /// row that is far ahead of this is kept from moving the watermark. Without it, a row is judged
    /// by the clock if its table never ends, and otherwise moves the watermark whatever its time.
    pub written_ms: Option<ScalarBuffer<i64>>,
}

impl From<RecordBatch> for Decoded {
    fn from(rows: RecordBatch) -> Self {
        Self {
            rows,
            rejections: Vec::new(),
            places: None,
            nulled_values: 0,
            stored_bytes: 0,
            offsets: None,
            is_unordered: false,
            writers: Vec::new(),
            written_ms: None,
        }
    }
}

/// A record that gave no row.
#[derive(Debug, Clone)]
pub struct Rejection {
    pub(super) place: i64,
    pub(super) reason: String,
    pub(super) record: String,
}

impl Rejection {
    /// `place` is as in [`Decoded::places`], and the same whenever the partition is read. `record`
    /// is its text.
    pub fn new(place: i64, reason: String, record: String) -> Self {
        Self { place, reason, record }
    }
}
