//! Turning a writer's rows into files, a portion at a time, and keeping track of what those know of
//! the table.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrow::array::RecordBatch;
use paimon::CommitMessage;

use super::bucket::Then;
use super::buckets::BucketWriters;
use super::buffer::WriteBuffer;
use super::delegated::{DelegatedWriter, is_delegated};
use super::others::Others;
use super::prepared::bucket_of;
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::error::Result;

/// A writer remembers every bucket that it has seen, so it is renewed after this many commits.
const COMMITS_PER_WRITER: u32 = 64;

/// The files of one commit.
pub(super) struct Written {
    pub(super) messages: Vec<CommitMessage>,
    pub(super) base_snapshot: i64,
    pub(super) is_stale: bool,
}

/// What numbers the rows and picks their buckets, by what the table held when it began.
enum PortionWriter {
    Own(Box<BucketWriters>),
    Delegated(Box<DelegatedWriter>),
}

pub(super) struct TableFiles {
    handle: Handle,
    user: String,
    overwrites: bool,
    pub(super) buffer: WriteBuffer,
    inner: Option<PortionWriter>,
    /// What `inner` does not know of.
    others: Others,
    /// Those that `inner` has prepared, and those of them that the table does not have yet.
    commits: u32,
    open_commits: u32,
    /// Readers follow the order of a commit, so it is the same on every run.
    files: BTreeMap<Bucket, CommitMessage>,
}

impl TableFiles {
    pub(super) fn new(handle: &Handle, user: &str, overwrites: bool, buffer: WriteBuffer) -> Self {
        Self {
            handle: handle.clone(),
            user: user.to_owned(),
            overwrites,
            buffer,
            inner: None,
            others: Others::default(),
            commits: 0,
            open_commits: 0,
            files: BTreeMap::new(),
        }
    }

    /// Whether any of its files is not in the table yet.
    pub(super) fn has_open_files(&self) -> bool {
        self.open_commits > 0
            || !self.files.is_empty()
            || matches!(&self.inner, Some(PortionWriter::Own(own)) if own.has_files())
    }

    /// See [`BucketWriters::is_unordered`].
    pub(super) fn is_unordered(&self) -> bool {
        matches!(&self.inner, Some(PortionWriter::Own(own)) if own.is_unordered())
    }

    /// Frees the memory of `rows`, by writing their files or, unless it must close those, by spilling.
    pub(super) async fn write(&mut self, rows: Vec<RecordBatch>, then: Then) -> Result<()> {
        for portion in self.buffer.portions(rows, then == Then::KeepOpen)? {
            self.write_portion(&portion?, then).await?;
        }
        Ok(())
    }

    async fn write_portion(&mut self, rows: &[RecordBatch], then: Then) -> Result<()> {
        loop {
            let (latest, limits) = (self.handle.latest_id().await?, self.buffer.file_limits());
            let written = match self.renewed(latest).await? {
                PortionWriter::Own(own) => return own.write(rows, limits, then).await,
                PortionWriter::Delegated(delegated) => delegated.write(rows).await,
            };
            // The crate reads the latest snapshot for a bucket that is new to it.
            let written = if latest == 0 {
                Some(written?)
            } else {
                self.handle.unless_expired(latest, written).await?
            };
            match written {
                Some(messages) => {
                    self.keep(messages).await;
                    return Ok(());
                }
                None => (self.inner, self.others.is_unknown) = (None, true),
            }
        }
    }

    /// Starts anew from the table as it is, if that is of use and no file depends on what it knew.
    async fn renewed(&mut self, latest: i64) -> Result<&mut PortionWriter> {
        if !self.has_open_files() {
            if self.inner.is_some() {
                self.others.read_on(&self.handle, &self.user, latest).await?;
            }
            let is_old = self.others.have_written() || self.commits >= COMMITS_PER_WRITER;
            if is_old || self.inner.is_none() {
                (self.inner, self.others, self.commits) = (None, Others::since(latest), 0);
            }
        }
        let Self { handle, overwrites, buffer, inner, .. } = self;
        Ok(match inner {
            Some(inner) => inner,
            None if is_delegated(handle.schema()) => {
                let writer = DelegatedWriter::new(handle, *overwrites, buffer.max_open_files())?;
                inner.insert(PortionWriter::Delegated(writer.into()))
            }
            None => {
                inner.insert(PortionWriter::Own(BucketWriters::new(handle, *overwrites)?.into()))
            }
        })
    }

    async fn keep(&mut self, messages: Vec<CommitMessage>) {
        let mut superseded = Vec::new();
        for mut new in messages {
            match self.files.entry(bucket_of(&new)) {
                Entry::Vacant(entry) => drop(entry.insert(new)),
                Entry::Occupied(entry) => {
                    let all = entry.into_mut();
                    all.new_files.append(&mut new.new_files);
                    all.new_changelog_files.append(&mut new.new_changelog_files);
                    // A dynamic bucket's index lists all its keys, so it replaces the one before.
                    if !new.new_index_files.is_empty() {
                        std::mem::swap(&mut all.new_index_files, &mut new.new_index_files);
                        superseded.push(new);
                    }
                }
            }
        }
        self.handle.discard(&superseded).await;
    }

    /// Writes the last `rows`, and hands over the files since the last call. If there are any,
    /// [`Self::committed`] follows.
    pub(super) async fn prepare(&mut self, rows: Vec<RecordBatch>) -> Result<Written> {
        self.write(rows, Then::Close).await?;
        if let Some(PortionWriter::Own(own)) = &mut self.inner {
            let messages = own.finish(self.buffer.file_limits()).await?;
            self.keep(messages).await;
        }
        let base_snapshot = self.handle.latest_id().await?;
        let has_files = !self.files.is_empty();
        if has_files && !self.overwrites {
            self.others.read_on(&self.handle, &self.user, base_snapshot).await?;
        }
        self.commits += u32::from(has_files);
        self.open_commits += u32::from(has_files);
        let messages: Vec<_> = std::mem::take(&mut self.files).into_values().collect();
        let is_stale = has_files && self.others.meet(&self.handle, &messages);
        Ok(Written { messages, base_snapshot, is_stale })
    }

    /// Tells that the table has the rows of a commit, though perhaps in another writer's files.
    pub(super) fn committed(&mut self, was_rewritten: bool) {
        self.open_commits = self.open_commits.saturating_sub(1);
        self.others.is_unknown |= was_rewritten;
    }

    /// Tells that the table is no longer as the writer has seen it.
    pub(super) fn forget_the_table(&mut self) {
        self.others.is_unknown = true;
    }

    /// Forgets its rows, and deletes the files that it has not handed over.
    pub(super) async fn abort(&mut self) {
        match self.inner.take() {
            Some(PortionWriter::Own(own)) => own.abort().await,
            Some(PortionWriter::Delegated(delegated)) => delegated.abort().await,
            None => {}
        }
        self.buffer.clear();
        self.open_commits = 0;
        let messages: Vec<_> = std::mem::take(&mut self.files).into_values().collect();
        self.handle.discard(&messages).await;
    }
}
