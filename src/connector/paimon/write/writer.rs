//! Turning rows into data files.
//!
//! The crate buffers rows per bucket, with no bound on their sum. So rows wait in a
//! [`WriteBuffer`], and go through it a portion at a time. That also lets its writer be replaced
//! between two portions.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{Int8Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use paimon::arrow::build_target_arrow_schema;
use paimon::spec::{CommitKind, TableSchema};
use paimon::{CommitMessage, TableWrite};

use super::buffer::{WriteBuffer, with_kinds};
use super::prepared::bucket_of;
use crate::connector::SinkMemory;
use crate::connector::buffer::held_bytes;
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::rows::is_retraction;
use crate::connector::paimon::{layout, options, types};
use crate::error::{Error, Result};

/// The crate's writer remembers every bucket that it has seen, so it is renewed after this many.
const COMMITS_PER_WRITER: u32 = 64;

/// What other writers have done to a table with a primary key since some snapshot.
#[derive(Debug, Default)]
pub(super) struct Others {
    /// The last snapshot that is accounted for.
    seen: i64,
    /// Where they have added or removed rows.
    partitions: HashSet<Vec<u8>>,
    /// Whether they may have done so anywhere.
    is_unknown: bool,
}

impl Others {
    pub(super) fn since(snapshot: i64) -> Self {
        Self { seen: snapshot, ..Self::default() }
    }

    /// Accounts for the snapshots up to `latest` that are not `user`'s.
    pub(super) async fn read_on(&mut self, handle: &Handle, user: &str, latest: i64) -> Result<()> {
        while handle.is_keyed() && !self.is_unknown && self.seen < latest {
            self.seen += 1;
            let Some(snapshot) = handle.snapshot(self.seen).await? else {
                self.is_unknown = true;
                break;
            };
            if matches!(snapshot.commit_kind(), CommitKind::APPEND | CommitKind::OVERWRITE)
                && snapshot.commit_user() != user
            {
                let entries = handle.entries_of(snapshot.delta_manifest_list()).await;
                let entries = handle.unless_expired(self.seen, entries).await?;
                self.is_unknown = entries.is_none();
                self.partitions
                    .extend(entries.iter().flatten().map(|it| it.bucket.partition.clone()));
            }
        }
        Ok(())
    }

    /// Whether `messages` may put a key in another dynamic bucket than they did.
    pub(super) fn meet(&self, handle: &Handle, messages: &[CommitMessage]) -> bool {
        let is_shared =
            |message: &CommitMessage| match options::moves_between_partitions(handle.schema()) {
                true => !self.partitions.is_empty(),
                false => self.partitions.contains(&message.partition),
            };
        self.is_unknown
            || (options::has_dynamic_buckets(handle.schema()) && messages.iter().any(is_shared))
    }
}

pub(super) struct Writer {
    handle: Handle,
    user: String,
    overwrites: bool,
    /// The columns of the table, and then the copies of those at the positions in `key`.
    written: TableSchema,
    /// The Arrow schemas of `written`, and of the table.
    schema: SchemaRef,
    stored: SchemaRef,
    key: Vec<usize>,
    buffer: WriteBuffer,
    inner: Option<TableWrite>,
    /// What `inner` does not know of.
    others: Others,
    /// Those that `inner` has prepared, and those of them that the table does not have yet.
    commits: u32,
    open_commits: u32,
    /// Readers follow the order of a commit, so it is the same on every run.
    files: BTreeMap<Bucket, CommitMessage>,
}

/// The files of one commit.
pub(super) struct Written {
    pub(super) messages: Vec<CommitMessage>,
    pub(super) base_snapshot: i64,
    pub(super) is_stale: bool,
}

impl Writer {
    /// One that `overwrites` takes the table to be empty.
    pub(super) fn new(
        handle: &Handle,
        user: &str,
        overwrites: bool,
        memory: &SinkMemory,
    ) -> Result<Self> {
        let written = layout::writer_schema(handle.schema())?;
        let schema = build_target_arrow_schema(written.fields())?;
        Ok(Self {
            handle: handle.clone(),
            user: user.to_owned(),
            overwrites,
            schema: Arc::clone(&schema),
            stored: build_target_arrow_schema(handle.schema().fields())?,
            key: layout::key_copies(handle.schema()).into_iter().map(|(at, _)| at).collect(),
            written,
            buffer: WriteBuffer::new(handle, schema, memory.clone()),
            inner: None,
            others: Others::default(),
            commits: 0,
            open_commits: 0,
            files: BTreeMap::new(),
        })
    }

    pub(super) fn keep_within(&mut self, memory: SinkMemory) {
        self.buffer.keep_within(memory);
    }

    /// Keeps rows for the next [`Self::flush`], and tells whether it is time for that.
    pub(super) fn hold(&mut self, rows: &RecordBatch, changes: Option<Int8Array>) -> Result<bool> {
        let stored = types::convert(rows, &self.stored)?;
        // The copies of the key share its memory, and so do not count.
        let mut size_bytes = held_bytes(stored.columns())?;
        let copies = self.key.iter().map(|at| stored.column(*at));
        let columns = stored.columns().iter().chain(copies).cloned().collect();
        let mut rows = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        if options::moves_between_partitions(self.handle.schema()) {
            if changes.iter().flat_map(Int8Array::values).any(|change| is_retraction(*change)) {
                let message = "the query deletes a row, but the primary key lacks a partition key";
                return Err(Error::unsupported(message).with_help("add it to the primary key"));
            }
        } else if let Some(changes) = changes {
            rows = with_kinds(&rows, changes)?;
            size_bytes += held_bytes(&rows.columns()[rows.num_columns() - 1..])?;
        }
        self.buffer.add(rows, size_bytes);
        Ok(self.buffer.is_full())
    }

    pub(super) fn holds_rows(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// Whether any of its files is not in the table yet.
    pub(super) fn has_open_files(&self) -> bool {
        self.open_commits > 0 || !self.files.is_empty()
    }

    /// Frees the memory of its rows, by writing their files or by spilling them.
    pub(super) async fn flush(&mut self) -> Result<()> {
        self.write_buffer(true).await
    }

    async fn write_buffer(&mut self, may_spill: bool) -> Result<()> {
        for portion in self.buffer.take(may_spill)? {
            self.write_portion(&portion?).await?;
        }
        Ok(())
    }

    async fn write_portion(&mut self, rows: &[RecordBatch]) -> Result<()> {
        loop {
            let latest = self.handle.latest_id().await?;
            self.renew(latest).await?;
            let written = self.write_files(rows).await;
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
    async fn renew(&mut self, latest: i64) -> Result<()> {
        if self.has_open_files() {
            return Ok(());
        }
        if self.inner.is_some() {
            self.others.read_on(&self.handle, &self.user, latest).await?;
        }
        let is_behind = self.others.is_unknown || !self.others.partitions.is_empty();
        if is_behind || self.inner.is_none() || self.commits >= COMMITS_PER_WRITER {
            (self.inner, self.others, self.commits) = (None, Others::since(latest), 0);
        }
        Ok(())
    }

    async fn write_files(&mut self, rows: &[RecordBatch]) -> Result<Vec<CommitMessage>> {
        let inner = match &mut self.inner {
            Some(inner) => inner,
            None => {
                // The crate's own limit counts a slice as the whole batch that it was cut from.
                let unlimited = ("write.parquet-buffer-size".into(), i64::MAX.to_string());
                let mut handle = self.handle.clone();
                if handle.is_keyed() {
                    handle.store =
                        handle.store.with_open_file_limit(self.buffer.max_open_files())?;
                }
                let table = handle.with_schema(self.written.copy_with_options([unlimited].into()));
                let inner = table.new_write_builder().new_write()?;
                self.inner.insert(if self.overwrites { inner.with_overwrite() } else { inner })
            }
        };
        inner.write_arrow(rows, None).await?;
        let mut messages = inner.prepare_commit().await?;
        for message in messages.iter_mut().filter(|_| !self.key.is_empty()) {
            for file in message.new_files.iter_mut().chain(&mut message.new_changelog_files) {
                let fields = self.handle.schema().fields();
                file.value_stats = layout::statistics(file, &self.written, fields)?;
                file.value_stats_cols = None;
            }
        }
        Ok(messages)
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

    /// Hands over the files since the last call. If there are any, [`Self::committed`] follows.
    pub(super) async fn prepare(&mut self) -> Result<Written> {
        self.write_buffer(false).await?;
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
        if let Some(mut inner) = self.inner.take() {
            inner.close().await;
        }
        self.buffer.clear();
        self.open_commits = 0;
        let messages: Vec<_> = std::mem::take(&mut self.files).into_values().collect();
        self.handle.discard(&messages).await;
    }
}
