//! Writing the buckets of a table, several at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{FutureExt, StreamExt, stream};
use paimon::CommitMessage;

use super::bucket::{BucketFormat, BucketWriter, Then};
use super::buffer::FileLimits;
use super::hash_index::write_index_file;
use super::router::{BucketRows, Router};
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::log::Ledger;
use crate::connector::paimon::store::FILES_AT_ONCE;
use crate::error::Result;

pub(super) struct BucketWriters {
    handle: Handle,
    format: Arc<BucketFormat>,
    router: Router,
    /// The table as the writers know it. `None` if its rows do not matter: they have no key, or are
    /// overwritten.
    ledger: Option<Ledger>,
    writers: BTreeMap<Bucket, BucketWriter>,
    /// The buckets that have had rows since the last [`Self::finish`], and those with an open file.
    touched: BTreeSet<Bucket>,
    open: Vec<Bucket>,
    /// Index files that are written and not yet handed over.
    indexes: Vec<CommitMessage>,
}

impl BucketWriters {
    pub(super) fn new(handle: &Handle, overwrites: bool) -> Result<Self> {
        Ok(Self {
            handle: handle.clone(),
            format: BucketFormat::new(handle, overwrites)?,
            router: Router::new(handle),
            ledger: (handle.is_keyed() && !overwrites).then(Ledger::default),
            writers: BTreeMap::new(),
            touched: BTreeSet::new(),
            open: Vec::new(),
            indexes: Vec::new(),
        })
    }

    /// Whether it has files or rows that [`Self::finish`] has not handed over.
    pub(super) fn has_files(&self) -> bool {
        !self.touched.is_empty()
    }

    /// See [`BucketWriter::is_unordered`].
    pub(super) fn is_unordered(&self) -> bool {
        self.open.iter().filter_map(|it| self.writers.get(it)).any(BucketWriter::is_unordered)
    }

    /// Takes rows of the table, which may have their kinds of change in a last column.
    pub(super) async fn write(
        &mut self,
        rows: &[RecordBatch],
        limits: FileLimits,
        then: Then,
    ) -> Result<()> {
        if let Some(ledger) = &mut self.ledger {
            ledger.catch_up(&self.handle).await?;
        }
        let routed = self.router.route(rows, self.ledger.as_mut()).await?;
        let then = if routed.len() <= limits.kept_open { then } else { Then::Close };
        self.write_buckets(routed, limits.at_once, then).await
    }

    /// An open file that gets no rows is closed.
    async fn write_buckets(
        &mut self,
        routed: BTreeMap<Bucket, BucketRows>,
        at_once: usize,
        then: Then,
    ) -> Result<()> {
        for bucket in routed.keys() {
            if !self.writers.contains_key(bucket) {
                let writer = BucketWriter::new(
                    &self.format,
                    &self.handle.folder_of(bucket).await?,
                    self.next_sequence_number(bucket),
                );
                self.writers.insert(bucket.clone(), writer);
            }
            self.touched.insert(bucket.clone());
        }
        self.open.retain(|bucket| !routed.contains_key(bucket));
        let idle = self.open.drain(..).map(|bucket| (bucket, BucketRows::default(), Then::Close));
        let work = idle.chain(routed.into_iter().map(|(bucket, rows)| (bucket, rows, then)));
        let writes = Vec::from_iter(work.filter_map(|(bucket, rows, then)| {
            let mut writer = self.writers.remove(&bucket)?;
            Some(async move { (writer.write(rows, then).await, bucket, writer) }.boxed())
        }));
        // All are awaited, so that an abort finds every file.
        let (mut writes, mut outcome) = (stream::iter(writes).buffer_unordered(at_once), Ok(()));
        while let Some((written, bucket, writer)) = writes.next().await {
            self.open.extend(writer.is_open.then(|| bucket.clone()));
            self.writers.insert(bucket, writer);
            outcome = outcome.and(written);
        }
        outcome
    }

    fn next_sequence_number(&self, bucket: &Bucket) -> i64 {
        let live = self.ledger.iter().flat_map(|ledger| ledger.files_in(bucket));
        live.map(|entry| entry.file.max_sequence_number + 1).max().unwrap_or(0)
    }

    /// Ends all files, and hands over those since the last call.
    pub(super) async fn finish(&mut self, limits: FileLimits) -> Result<Vec<CommitMessage>> {
        self.write_buckets(BTreeMap::new(), limits.at_once, Then::Close).await?;
        self.write_indexes().await?;
        let mut messages = std::mem::take(&mut self.indexes);
        for bucket in std::mem::take(&mut self.touched) {
            let mut message =
                CommitMessage::new(bucket.partition.clone(), bucket.number, Vec::new());
            self.writers.entry(bucket).and_modify(|writer| writer.hand_over(&mut message));
            messages.push(message);
        }
        Ok(messages)
    }

    async fn write_indexes(&mut self) -> Result<()> {
        let Self { handle, router, touched, indexes, .. } = self;
        for buckets in Vec::from_iter(touched.iter()).chunks(FILES_AT_ONCE) {
            let writes = buckets.iter().filter_map(|bucket| {
                let write = write_index_file(handle, bucket, router.take_changed_index(bucket)?);
                Some(write.map(move |written| (bucket, written)))
            });
            let mut outcome = Ok(());
            for (bucket, written) in futures::future::join_all(Vec::from_iter(writes)).await {
                let mut message =
                    CommitMessage::new(bucket.partition.clone(), bucket.number, Vec::new());
                outcome = outcome.and(written.map(|file| message.new_index_files.push(file)));
                indexes.push(message);
            }
            outcome?;
        }
        Ok(())
    }

    /// Deletes all that it has not handed over.
    pub(super) async fn abort(mut self) {
        for writer in self.writers.values_mut() {
            writer.abort().await;
        }
        self.handle.discard(&self.indexes).await;
    }
}
