//! Publishing prepared files as one snapshot, whatever others commit meanwhile.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::compute::filter_record_batch;
use futures::TryStreamExt;
use paimon::CommitMessage;
use paimon::spec::{CommitKind, DataFileMeta, FileKind};

use super::files::Written;
use super::others::Others;
use super::prepared::{Prepared, bucket_of};
use super::writer::Writer;
use crate::connector::SinkMemory;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::index_file::index_entry;
use crate::connector::paimon::log::{Change, Entry, Failure, Ledger, take_turn};
use crate::connector::paimon::partitions::PartitionFilter;
use crate::connector::paimon::rows::Records;
use crate::connector::paimon::{options, stats};
use crate::error::{Error, Result};

/// After this many rewritings of one commit, the log says why it takes long.
const QUIET_REWRITES: u32 = 20;

/// Which rows an INSERT OVERWRITE removes.
#[derive(Debug, Clone)]
pub(super) enum Overwrite {
    /// Those of the partitions that it has rows for.
    Written,
    Chosen(PartitionFilter),
}

pub(super) struct Committer<'a> {
    pub(super) handle: &'a Handle,
    pub(super) user: &'a str,
    pub(super) overwrite: Option<&'a Overwrite>,
    pub(super) memory: &'a SinkMemory,
}

impl Committer<'_> {
    /// Tries until it wins an id. Every lost race is another writer's commit, so there is no limit.
    /// Tells whether the rows were written again, which leaves the files of `prepared` unused.
    pub(super) async fn commit(
        &self,
        prepared: &Prepared,
        ledger: &mut Ledger,
    ) -> Result<bool, Failure> {
        let mut rewritten = None;
        let published = self.publish(prepared, ledger, &mut rewritten).await;
        if let (Err(Failure::NotPublished(_)), Some(unused)) = (&published, &rewritten) {
            self.handle.discard(&unused.messages).await;
        }
        published.map(|()| rewritten.is_some())
    }

    async fn publish(
        &self,
        prepared: &Prepared,
        ledger: &mut Ledger,
        rewritten: &mut Option<Written>,
    ) -> Result<(), Failure> {
        let _turn = take_turn(self.handle).await?;
        let watermark_ms =
            self.handle.table_watermark_ms(self.user, prepared.watermarks.as_ref()).await?;
        let (mut others, mut rewrites) = (Others::since(prepared.base_snapshot), 0);
        loop {
            ledger.catch_up(self.handle).await?;
            let (messages, is_stale) = match &*rewritten {
                Some(again) => (&again.messages, again.is_stale),
                None => (&prepared.messages, prepared.is_stale),
            };
            let change = Change { watermark_ms, ..self.change(prepared, messages, ledger)? };
            self.check_other_writers(&change, ledger).await?;
            if self.overwrite.is_none() {
                self.check_bucket_count(messages, ledger)?;
            }
            let may_clash = self.handle.is_keyed() && self.overwrite.is_none();
            if may_clash && (is_stale || self.clashes(messages, ledger, &mut others).await?) {
                rewrites += 1;
                if rewrites == QUIET_REWRITES {
                    let table = self.handle.name();
                    tracing::warn!("other writers keep changing the keys of `{table}`; trying on");
                }
                let again = self.write_again(&prepared.messages).await?;
                others = Others::since(again.base_snapshot);
                if let Some(unused) = rewritten.replace(again) {
                    self.handle.discard(&unused.messages).await;
                }
            } else if change.publish(self.handle, ledger).await? {
                return Ok(());
            }
        }
    }

    /// Rows that are only appended are safe beside any writer.
    async fn check_other_writers(&self, change: &Change<'_>, ledger: &mut Ledger) -> Result<()> {
        let others = ledger.other_writers(self.handle).await?;
        let mut changed =
            change.entries.iter().filter(|it| self.handle.is_keyed() || !it.is_added());
        changed.try_for_each(|entry| others.allow_changes(self.handle, &entry.bucket.partition))
    }

    /// Whether a reader could take another writer's earlier row for the newer, or see both.
    async fn clashes(
        &self,
        messages: &[CommitMessage],
        ledger: &Ledger,
        others: &mut Others,
    ) -> Result<bool> {
        if options::has_dynamic_buckets(self.handle.schema()) {
            others.read_on(self.handle, self.user, ledger.id()).await?;
            if others.meet(self.handle, messages) {
                return Ok(true);
            }
        }
        for message in messages {
            let ours = &message.new_files;
            let least = ours.iter().map(|file| file.min_sequence_number).min().unwrap_or(i64::MAX);
            let live = ledger.files_in(&bucket_of(message)).iter().map(|entry| &entry.file);
            let rivals: Vec<_> = live.filter(|file| file.max_sequence_number >= least).collect();
            if rivals.is_empty() {
                continue;
            }
            let ranges = stats::key_ranges(ours.iter().chain(rivals), self.handle.schema())?;
            let (ours, theirs) = ranges.split_at(ours.len());
            if ours.iter().any(|a| theirs.iter().any(|b| a.0 <= b.1 && b.0 <= a.1)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// After 'bucket' is altered, rows stay in their old buckets until they are overwritten.
    fn check_bucket_count(&self, messages: &[CommitMessage], ledger: &Ledger) -> Result<()> {
        let buckets = self.handle.schema().core_options().bucket();
        let partitions: HashSet<_> = messages.iter().map(|message| &message.partition).collect();
        let mut live =
            partitions.into_iter().flat_map(|partition| ledger.files_in_partition(partition));
        match live.find(|entry| buckets > 0 && entry.total_buckets != buckets) {
            None => Ok(()),
            Some(other) => Err(Error::unsupported(format!(
                "'bucket' is {buckets}, but the table has rows in {} buckets",
                other.total_buckets
            ))
            .with_help("to move them, INSERT OVERWRITE the table with its own rows")),
        }
    }

    /// Reads the rows back, and gives them to a writer that knows the table as it is now.
    async fn write_again(&self, messages: &[CommitMessage]) -> Result<Written> {
        let mut writer = Writer::new(self.handle, self.user, false, self.memory)?;
        let write = async {
            for message in messages {
                self.replay(message, &mut writer).await?;
            }
            writer.prepare().await
        };
        let written = write.await;
        writer.abort().await;
        written
    }

    async fn replay(&self, message: &CommitMessage, writer: &mut Writer) -> Result<()> {
        let bucket = bucket_of(message);
        if options::moves_between_partitions(self.handle.schema()) && !message.new_files.is_empty()
        {
            // The deletes here are those of keys that moved away, which the new writer works out.
            let mut merged = self.handle.read_merged(&bucket, message.new_files.clone()).await?;
            while let Some(records) = merged.try_next().await? {
                if writer.hold(&filter_record_batch(&records.rows, &records.additions())?, None)? {
                    writer.flush().await?;
                }
            }
            return Ok(());
        }
        // A changelog has every row that was written, and data files only the last of each key.
        let has_changelog = !message.new_changelog_files.is_empty();
        for file in if has_changelog { &message.new_changelog_files } else { &message.new_files } {
            let mut records = self.handle.read_unmerged(&bucket, file).await?;
            while let Some(Records { rows, changes, .. }) = records.try_next().await? {
                if writer.hold(&rows, Some(changes))? {
                    writer.flush().await?;
                }
            }
        }
        Ok(())
    }

    fn change<'a>(
        &'a self,
        prepared: &'a Prepared,
        messages: &[CommitMessage],
        ledger: &Ledger,
    ) -> Result<Change<'a>> {
        let kind =
            if self.overwrite.is_some() { CommitKind::OVERWRITE } else { CommitKind::APPEND };
        let mut change = Change::new(kind, self.user, prepared.number);
        change.watermarks = prepared.watermarks.as_ref();
        if let Some(overwrite) = self.overwrite {
            change.cleared.extend(messages.iter().map(|message| message.partition.clone()));
            for bucket in ledger.buckets() {
                if matches!(overwrite, Overwrite::Chosen(it) if it.admits(&bucket.partition)?) {
                    change.cleared.insert(bucket.partition.clone());
                }
            }
            let old = ledger.files().filter(|it| change.cleared.contains(&it.bucket.partition));
            change.entries.extend(old.map(|entry| entry.removed()));
        }
        let total_buckets = self.handle.schema().core_options().bucket();
        for message in messages {
            let bucket = bucket_of(message);
            let added = |file| {
                Arc::new(Entry { kind: FileKind::Add, bucket: bucket.clone(), total_buckets, file })
            };
            let mut files = message.new_files.clone();
            if !self.handle.is_keyed() {
                number_after(ledger.files_in(&bucket), &mut files);
            }
            change.entries.extend(files.into_iter().map(added));
            change.changelog.extend(message.new_changelog_files.iter().cloned().map(added));
            let indexes = message.new_index_files.iter();
            change.indexes.extend(indexes.map(|index| index_entry(FileKind::Add, &bucket, index)));
        }
        Ok(change)
    }
}

/// Readers order an append table's files by these numbers, which the crate leaves at zero.
fn number_after(live: &[Arc<Entry>], files: &mut [DataFileMeta]) {
    let mut last = live.iter().map(|entry| entry.file.max_sequence_number).max().unwrap_or(-1);
    for file in files {
        (file.min_sequence_number, file.max_sequence_number) = (last + 1, last + file.row_count);
        last = file.max_sequence_number;
    }
}
