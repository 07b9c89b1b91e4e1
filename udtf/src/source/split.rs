//! A split: one ordered sequence of a table's rows, such as a file or a Kafka partition.

use std::fmt::Debug;

use arrow::array::Int8Array;
use arrow::buffer::ScalarBuffer;
use arrow::record_batch::RecordBatch;
use async_trait::async_trait;
use datafusion::error::Result;
use futures::stream::BoxStream;

use crate::metrics::Rejection;
use crate::watermark::Writer;

/// A sequence of rows with a watermark of its own, such as one file.
#[async_trait]
pub trait Split: Debug + Send + Sync {
    /// What messages and checkpoints call the split, such as its path.
    fn name(&self) -> &str;

    /// The stored size, which progress is measured against.
    fn size_bytes(&self) -> Option<u64> {
        None
    }

    /// When the last of its rows was written, in milliseconds since 1970, if that is known.
    fn written_ms(&self) -> Option<i64> {
        None
    }

    /// False for a split that may never end, although
    /// [`Source::is_bounded`](crate::Source::is_bounded) could not tell.
    fn is_bounded(&self) -> bool {
        true
    }

    /// The split's pieces, from its first row. Nothing is opened until the stream is polled.
    fn read(&self) -> BoxStream<'static, Result<Piece>>;

    /// Whether [`Self::read`] may be called again and then gives the same rows. That lets a reader
    /// of many splits close those that are far ahead of the watermark.
    fn is_replayable(&self) -> bool {
        false
    }

    /// The offset at which [`Self::read`] begins, if its batches have [`DecodedBatch::offsets`]. A
    /// job that resumes a split with none reads it from the start, and passes over what it had.
    fn start_offset(&self) -> i64 {
        0
    }

    /// What a checkpoint at `offset` keeps, so that a restart can tell that the split is still the
    /// same, such as `12 bytes`. Unless a [`SplitEnumerator`](crate::SplitEnumerator) judges it,
    /// any change fails the restart.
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

/// Consecutive rows of a split. Decode them inside this stream, and not in [`Split::read`]: several
/// pieces of a split are polled at once, each on a task of its own.
pub type Piece = BoxStream<'static, Result<DecodedBatch>>;

/// A batch of rows, with an account of what decoding it left out.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DecodedBatch {
    /// The rows, in [`Scan::schema`](crate::Scan::schema). There may be none.
    pub rows: RecordBatch,
    /// The [`Change`](crate::Change) that each row is. Without these, all are inserts. The two rows
    /// of an update are neighbours in one batch.
    pub changes: Option<Int8Array>,
    /// Records that were skipped because they could not be read.
    pub rejections: Vec<Rejection>,
    /// The number by which people find each row's record, such as its line. Without these it is the
    /// offset, or else the number of the row, from one.
    pub places: Option<ScalarBuffer<i64>>,
    /// Values that were turned to NULL because they could not be read.
    pub nulled_values: u64,
    /// About how much of [`Split::size_bytes`] the batch accounts for.
    pub stored_bytes: u64,
    /// The offset of each row's record, followed by the offset at which the next batch begins.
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

impl From<RecordBatch> for DecodedBatch {
    fn from(rows: RecordBatch) -> Self {
        Self {
            rows,
            changes: None,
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
