//! Decoding one split ahead of its use, on several cores and in bounded memory.
//!
//! One task divides the split into pieces, and each piece is decoded by a task of its own into a
//! queue of its own. Reading the queues in turn gives the batches in their order. The consumer says
//! how many pieces may be under way, and each may buffer a limited number of bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::scan_columns::{ScanColumns, TimedBatch};
use super::split::{DecodedBatch, Piece, Split};
use crate::state::own_bytes;

/// The most decoded rows that one piece holds ready. A piece that is larger than this waits for
/// the consumer, and so no longer decodes alongside the one before it.
pub(crate) const PIECE_BUFFER_BYTES: usize = 32 << 20;

/// A piece's buffer is counted in this many equal shares, so that its size can change while in use.
const SHARES: usize = 4096;

/// The queue of a task's output. The task is cancelled when this is dropped.
struct TaskQueue<T> {
    items: mpsc::UnboundedReceiver<Result<T>>,
    task: SpawnedTask<()>,
}

impl<T> TaskQueue<T> {
    /// A task that panics closes its queue too, which must not pass for the end of the input.
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<T>>> {
        if let Some(item) = ready!(self.items.poll_recv(cx)) {
            return Poll::Ready(item.map(Some));
        }
        let ended = ready!(self.task.poll_unpin(cx));
        Poll::Ready(ended.map(|()| None).map_err(|e| DataFusionError::ExecutionJoin(Box::new(e))))
    }
}

/// The batches of one piece, each with its share of the piece's buffer.
type PieceBatches = TaskQueue<(TimedBatch, OwnedSemaphorePermit)>;

pub(crate) struct SplitReader {
    pieces: TaskQueue<PieceBatches>,
    current: Option<PieceBatches>,
    /// The next batch, if [`Self::poll_has_ended`] has fetched it.
    next: Option<TimedBatch>,
    /// One permit is spent for each piece that is started.
    permits: Arc<Semaphore>,
    /// Permits given out for pieces that are not yet read to their end.
    outstanding: usize,
    buffer_bytes: Arc<AtomicUsize>,
    /// How much of its buffer the current piece has used, and whether the last one used little.
    used_shares: usize,
    has_small_pieces: bool,
}

impl SplitReader {
    /// Starts on the first piece.
    pub(crate) fn open(partition: &dyn Split, columns: Arc<ScanColumns>) -> Self {
        let permits = Arc::new(Semaphore::new(1));
        let buffer_bytes = Arc::new(AtomicUsize::new(PIECE_BUFFER_BYTES / 8));
        let pieces = spawn_pieces(
            partition.read(),
            columns,
            Arc::clone(&permits),
            Arc::clone(&buffer_bytes),
        );
        Self {
            pieces,
            current: None,
            next: None,
            permits,
            outstanding: 1,
            buffer_bytes,
            used_shares: 0,
            has_small_pieces: false,
        }
    }

    /// Whether four of its pieces take much less than the buffer of one.
    pub(crate) fn has_small_pieces(&self) -> bool {
        self.has_small_pieces
    }

    /// Lets `pieces` be under way, each with `buffer_bytes` of decoded rows.
    pub(crate) fn allow(&mut self, pieces: usize, buffer_bytes: usize) {
        self.buffer_bytes.store(buffer_bytes, Ordering::Relaxed);
        let more = pieces.saturating_sub(self.outstanding);
        self.outstanding += more;
        self.permits.add_permits(more);
    }

    /// Whether no record is left. It must not be polled again after `true` or an error.
    pub(crate) fn poll_has_ended(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        while self.next.is_none() {
            let Some(timed) = ready!(self.poll_next(cx))? else { return Poll::Ready(Ok(true)) };
            let DecodedBatch { rows, rejections, offsets, .. } = &timed.decoded;
            if rows.num_rows() > 0 || !rejections.is_empty() || offsets.is_some() {
                self.next = Some(timed);
            }
        }
        Poll::Ready(Ok(false))
    }

    /// The next batch. It must not be polled again after `None` or an error.
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<TimedBatch>>> {
        if self.next.is_some() {
            return Poll::Ready(Ok(self.next.take()));
        }
        loop {
            if let Some(batches) = &mut self.current {
                if let Some((timed, share)) = ready!(batches.poll_next(cx))? {
                    self.used_shares += share.num_permits();
                    return Poll::Ready(Ok(Some(timed)));
                }
                self.has_small_pieces = std::mem::take(&mut self.used_shares) <= SHARES / 16;
                self.current = None;
                self.outstanding -= 1;
                self.allow(1, self.buffer_bytes.load(Ordering::Relaxed));
            }
            self.current = ready!(self.pieces.poll_next(cx))?;
            if self.current.is_none() {
                return Poll::Ready(Ok(None));
            }
        }
    }
}

fn spawn_pieces(
    mut pieces: BoxStream<'static, Result<Piece>>,
    columns: Arc<ScanColumns>,
    permits: Arc<Semaphore>,
    buffer_bytes: Arc<AtomicUsize>,
) -> TaskQueue<PieceBatches> {
    let (sender, items) = mpsc::unbounded_channel();
    let task = SpawnedTask::spawn(async move {
        while let Ok(permit) = permits.acquire().await
            && let Some(piece) = pieces.next().await
        {
            permit.forget();
            let failed = piece.is_err();
            let batches = piece.map(|p| decode(p, Arc::clone(&columns), Arc::clone(&buffer_bytes)));
            if sender.send(batches).is_err() || failed {
                break;
            }
        }
    });
    TaskQueue { items, task }
}

fn decode(
    mut piece: Piece,
    columns: Arc<ScanColumns>,
    buffer_bytes: Arc<AtomicUsize>,
) -> PieceBatches {
    let (sender, items) = mpsc::unbounded_channel();
    let task = SpawnedTask::spawn(async move {
        let buffer = Arc::new(Semaphore::new(SHARES));
        while let Some(decoded) = piece.next().await {
            let timed = match decoded.and_then(|decoded| columns.apply(decoded)) {
                Ok(timed) => timed,
                Err(error) => return drop(sender.send(Err(error))),
            };
            let bytes = own_bytes(timed.stored.as_ref().unwrap_or(&timed.decoded.rows).columns());
            let shares = (bytes * SHARES / buffer_bytes.load(Ordering::Relaxed)).clamp(1, SHARES);
            let Ok(share) = Arc::clone(&buffer).acquire_many_owned(shares as u32).await else {
                return;
            };
            if sender.send(Ok((timed, share))).is_err() {
                return;
            }
        }
    });
    TaskQueue { items, task }
}
