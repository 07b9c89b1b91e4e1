//! Compacting buckets, as COMPACT snapshots.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use paimon::CommitMessage;
use paimon::spec::{CommitKind, FileKind};
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::deletion_vectors::VectorFiles;
use super::lookup_files::LookupFiles;
use super::plan::{self, Effort};
use super::work::{Task, Work};
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::log::{Change, Entry, Failure, Ledger, fold, take_turn};
use crate::connector::paimon::policy::{self, Compaction, Visibility};
use crate::connector::{ONLY_COMMIT, SinkMemory};
use crate::error::{Error, Result};

/// The most buckets in one snapshot of upkeep, and so the most work that a crash loses.
const BUCKETS_PER_SNAPSHOT: usize = 32;

/// The most buckets that are compacted at the same time while a writer waits.
const MAX_BUCKETS_AT_ONCE: usize = 8;

/// How many buckets are compacted at the same time while a writer waits.
pub(super) fn buckets_at_once() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MAX_BUCKETS_AT_ONCE)
}

pub(super) struct Compactor {
    /// Not that of any job, whose last snapshot tells its recovery how far it has come.
    pub(super) user: String,
    pub(super) ledger: Ledger,
    vectors: VectorFiles,
    lookup_files: LookupFiles,
    buckets_per_snapshot: usize,
    /// Each bucket takes one while it is compacted.
    pub(super) permits: Arc<Semaphore>,
}

impl Compactor {
    pub(super) fn new() -> Self {
        Self {
            user: Uuid::new_v4().to_string(),
            ledger: Ledger::default(),
            vectors: VectorFiles::default(),
            lookup_files: LookupFiles::default(),
            buckets_per_snapshot: BUCKETS_PER_SNAPSHOT,
            permits: Arc::new(Semaphore::new(1)),
        }
    }

    /// One that a writer waits for. The rows of a commit then show in one snapshot.
    pub(super) fn for_commits() -> Self {
        let permits = Arc::new(Semaphore::new(buckets_at_once()));
        Self { buckets_per_snapshot: usize::MAX, permits, ..Self::new() }
    }

    pub(super) fn keep_within(&mut self, memory: SinkMemory) {
        self.lookup_files.memory = memory;
    }

    /// The buckets whose oldest rows lie at the wrong level.
    pub(super) async fn misplaced(&mut self, handle: &Handle) -> Result<Vec<Bucket>> {
        let top_level = policy::top_level(&*handle.stored_schema().await?);
        self.ledger.catch_up(handle).await?;
        let levels = |bucket| self.ledger.files_in(bucket).iter().map(|entry| entry.file.level);
        let buckets = self.ledger.buckets().filter(|_| handle.is_keyed());
        Ok(buckets.filter(|it| plan::is_misplaced(levels(it), top_level)).cloned().collect())
    }

    /// The buckets with rows that do not show yet.
    pub(super) async fn unshown(&mut self, handle: &Handle) -> Result<Vec<Bucket>> {
        let visibility = Visibility::of(&*handle.stored_schema().await?);
        self.ledger.catch_up(handle).await?;
        let unshown = self.ledger.files().filter(|entry| !visibility.shows(entry.file.level));
        let mut buckets = Vec::from_iter(unshown.map(|entry| &entry.bucket));
        buckets.dedup();
        Ok(buckets.into_iter().cloned().collect())
    }

    /// As [`Self::run`], but a bucket that is left alone is an error.
    pub(super) async fn compact(
        &mut self,
        handle: &Handle,
        buckets: Vec<Bucket>,
        effort: Effort,
    ) -> Result<()> {
        self.run(handle, buckets, effort).await?.map_or(Ok(()), Err)
    }

    /// Compacts the buckets, and plans again for any in which another committer was first. Those
    /// that another engine's streaming writer keeps up are left alone, and it gives the reason.
    pub(super) async fn run(
        &mut self,
        handle: &Handle,
        mut buckets: Vec<Bucket>,
        effort: Effort,
    ) -> Result<Option<Error>> {
        let mut refusal = None;
        self.lookup_files.remove_idle(handle.schema());
        while !buckets.is_empty() {
            buckets.sort();
            buckets.dedup();
            self.catch_up(handle).await?;
            // In this order, so that no file has a column that the schema lacks.
            let handle = &handle.refreshed().await?;
            let is_write_only = policy::is_write_only(&*handle.stored_schema().await?);
            let mut chosen =
                buckets.split_off(buckets.len().saturating_sub(self.buckets_per_snapshot));
            let others = self.ledger.other_writers(handle).await?;
            chosen.retain(|bucket| {
                let allowed = others.allow_compaction(handle, &bucket.partition, is_write_only);
                allowed.map_err(|error| refusal = Some(error)).is_ok()
            });
            let (works, again) = self.write(handle, chosen, effort).await?;
            buckets.extend(again);
            buckets.extend(works.iter().filter(|it| it.is_partial()).map(|it| it.bucket.clone()));
            buckets.extend(self.commit(handle, works, is_write_only).await?);
        }
        Ok(refusal)
    }

    async fn catch_up(&mut self, handle: &Handle) -> Result<()> {
        loop {
            self.ledger.catch_up(handle).await?;
            let followed = self.vectors.follow(handle, &self.ledger).await;
            if handle.unless_expired(self.ledger.id(), followed).await?.is_some() {
                return Ok(());
            }
        }
    }

    async fn task<'a>(&'a self, handle: &'a Handle, effort: Effort) -> Result<Task<'a>> {
        // The levels are the table's, whatever this job was told.
        let Compaction { top_level, visibility, .. } =
            Compaction::of(&*handle.stored_schema().await?);
        let policy = Compaction { top_level, visibility, ..Compaction::of(handle.schema()) };
        Ok(Task {
            handle,
            policy,
            effort,
            lookup_files: &self.lookup_files,
            may_write_changelog: true,
        })
    }

    /// Writes the files of those `buckets` that have any work. It also gives the buckets whose files
    /// someone else has replaced meanwhile.
    async fn write(
        &mut self,
        handle: &Handle,
        buckets: Vec<Bucket>,
        effort: Effort,
    ) -> Result<(Vec<Work>, Vec<Bucket>)> {
        let (task, permits) = (&self.task(handle, effort).await?, &self.permits);
        let writes = Vec::from_iter(buckets.into_iter().map(|bucket| {
            let (files, vectors) = (self.ledger.files_in(&bucket), self.vectors.of(&bucket));
            let mut work = Work::on(bucket, files, vectors);
            async move {
                let _permit = permits.acquire().await;
                (work.write(task).await, work)
            }
            .boxed()
        }));
        let outcomes: Vec<_> = stream::iter(writes).buffered(buckets_at_once()).collect().await;
        let (mut works, mut failures) = (Vec::new(), Vec::new());
        for (outcome, work) in outcomes {
            match outcome {
                Ok(()) if work.entries.is_empty() => {}
                Ok(()) => works.push(work),
                Err(error) => {
                    handle.discard(std::slice::from_ref(&work.written)).await;
                    failures.push((error, work));
                }
            }
        }
        if failures.is_empty() {
            return Ok((works, Vec::new()));
        }
        // An input may have been replaced by someone else, and have expired.
        let caught_up = self.catch_up(handle).await;
        let own_fault = failures.iter().find(|(_, work)| self.fits(work));
        if let Some(error) = caught_up.err().or(own_fault.map(|(error, _)| error.clone())) {
            discard(handle, works).await;
            return Err(error);
        }
        Ok((works, failures.into_iter().map(|(_, work)| work.bucket).collect()))
    }

    fn fits(&self, work: &Work) -> bool {
        work.fits(self.ledger.files_in(&work.bucket), self.vectors.of(&work.bucket))
    }

    /// Commits the works that still fit the table, and gives the buckets of the others.
    async fn commit(
        &mut self,
        handle: &Handle,
        mut works: Vec<Work>,
        is_write_only: bool,
    ) -> Result<Vec<Bucket>> {
        let mut left = Vec::new();
        let publish = async {
            let _turn = if works.is_empty() { None } else { Some(take_turn(handle).await?) };
            while !works.is_empty() {
                self.catch_up(handle).await?;
                let mut overtaken: Vec<_> = works.extract_if(.., |it| !self.fits(it)).collect();
                let others = self.ledger.other_writers(handle).await?;
                overtaken.extend(works.extract_if(.., |work| {
                    others.allow_compaction(handle, &work.bucket.partition, is_write_only).is_err()
                }));
                left.extend(overtaken.iter().map(|work| work.bucket.clone()));
                discard(handle, overtaken).await;
                let mut change = Change::new(CommitKind::COMPACT, &self.user, ONLY_COMMIT as i64);
                for work in &works {
                    change.entries.extend(work.entries.iter().cloned());
                    change.changelog.extend(work.changelog());
                    change.indexes.extend(work.indexes.iter().cloned());
                }
                if works.is_empty() || change.publish(handle, &mut self.ledger).await? {
                    break;
                }
            }
            Ok::<_, Failure>(())
        };
        match publish.await {
            Ok(()) => Ok(left),
            Err(Failure::Unknown(error)) => Err(error),
            Err(Failure::NotPublished(error)) => {
                discard(handle, works).await;
                Err(error)
            }
        }
    }

    /// Replaces the new files of `message`, which are all that its bucket will have, with the same
    /// rows at the top level.
    pub(super) async fn compact_uncommitted(
        &self,
        handle: &Handle,
        message: &mut CommitMessage,
    ) -> Result<()> {
        let task =
            Task { may_write_changelog: false, ..self.task(handle, Effort::AllLevels).await? };
        let bucket = Bucket { partition: message.partition.clone(), number: message.bucket };
        let total_buckets = handle.schema().core_options().bucket();
        let added = |file| {
            Arc::new(Entry { kind: FileKind::Add, bucket: bucket.clone(), total_buckets, file })
        };
        while message.new_files.iter().any(|file| file.level == 0) {
            let before = Vec::from_iter(message.new_files.iter().cloned().map(added));
            let mut work = Work::on(bucket.clone(), &before, &[]);
            if let Err(error) = work.write(&task).await {
                discard(handle, vec![work]).await;
                return Err(error);
            }
            let after = fold(before.iter().chain(&work.entries));
            let after = after.iter().map(|entry| entry.file.clone()).collect();
            let mut replaced = std::mem::replace(&mut message.new_files, after);
            replaced.retain(|old| message.new_files.iter().all(|it| it.file_name != old.file_name));
            handle
                .discard(&[CommitMessage::new(bucket.partition.clone(), bucket.number, replaced)])
                .await;
        }
        Ok(())
    }
}

async fn discard(handle: &Handle, works: Vec<Work>) {
    handle.discard(&works.into_iter().map(|work| work.written).collect::<Vec<_>>()).await;
}
