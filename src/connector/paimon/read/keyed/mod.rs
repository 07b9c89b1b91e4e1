//! The changes of a table with a primary key, worked out from its data files.
//!
//! A snapshot's changes are the difference between the table before it and after it. Only the keys
//! in the files that it adds or removes can differ, so only their rows are read:
//!
//! ```text
//! new files ──▶ their keys ──┬─▶ the rows of those keys before ──┬─▶ +I, -U +U, -D
//!                            └─▶ the rows of those keys after  ──┘
//! ```
//!
//! Changelog files are never read. An `input` changelog need not have the old rows. The other
//! producers write theirs only with a later compaction, when the writer's watermark has passed.
//! For the same reason level 0 counts at once, also where a query waits for its compaction.
//!
//! A snapshot gives the same changes in the same order on every read, so a job can resume within it.

mod bucket;
mod commit;
mod digest;
mod files;
mod probe;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::BooleanArray;
use futures::{StreamExt, TryStreamExt};
use paimon::spec::{CommitKind, DataField, Snapshot, TableSchema};
use windrow_udtf::{Change, ChangelogMode};

use self::bucket::BucketCommit;
use self::commit::TableFiles;
use self::digest::keeps_rows;
use self::files::SortedReader;
use super::part::{ChangeBatch, Part};
use crate::connector::paimon::evolution::{evolve_rows, needs_cast};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::log::Entry;
use crate::connector::paimon::rows::{Batches, MergeEngine, Records, Updates, is_retraction};
use crate::connector::paimon::{options, stats};
use crate::error::{Error, Result};

/// Whether the last record of a key is its row, whatever came before.
pub(super) fn replaces_rows(schema: &TableSchema) -> bool {
    options::is(schema, "merge-engine", "deduplicate")
        && schema.core_options().sequence_fields().is_empty()
        && !postpones_buckets(schema)
}

pub(super) fn keeps_first_rows(schema: &TableSchema) -> bool {
    options::is(schema, "merge-engine", "first-row")
}

pub(super) fn postpones_buckets(schema: &TableSchema) -> bool {
    options::is(schema, "bucket", "-2")
}

pub(super) fn expires_rows(schema: &TableSchema) -> bool {
    options::effective(schema, "record-level.expire-time").is_some()
}

/// Reads snapshots of a table with a primary key, best one after another.
#[derive(Debug)]
pub(super) struct KeyedChanges {
    /// Reads the key's columns, and then the other wanted ones.
    reader: SortedReader,
    wanted: Arc<[DataField]>,
    mode: ChangelogMode,
    files: TableFiles,
}

impl KeyedChanges {
    pub(super) fn new(handle: &Handle, wanted: Vec<DataField>, mode: ChangelogMode) -> Self {
        let fields = key_first(handle.schema(), &wanted);
        let reader = SortedReader { handle: handle.clone(), table: handle.table.clone(), fields };
        Self { reader, wanted: wanted.into(), mode, files: TableFiles::default() }
    }

    /// All the rows at `snapshot`.
    pub(super) async fn rows(&mut self, snapshot: &Snapshot) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for files in self.files.at(&self.reader.handle, snapshot).await? {
            for section in self.reader.sections(files)? {
                parts.push(self.part(&self.reader, self.reader.rows(section, None)));
            }
        }
        Ok(parts)
    }

    /// What `snapshot` has changed. `None` if the rows that it has replaced have expired.
    pub(super) async fn changes(&mut self, snapshot: &Snapshot) -> Result<Option<Vec<Part>>> {
        let (handle, kind) = (self.reader.handle.clone(), snapshot.commit_kind());
        let (schema, delta) =
            (handle.schema(), handle.entries_of(snapshot.delta_manifest_list()).await?);
        let of_all = self.reader_of_all(snapshot, &delta).await?;
        if *kind == CommitKind::COMPACT && !may_change_rows(of_all.table.schema(), &delta)? {
            return Ok(Some(Vec::new()));
        }
        let Some(partitions) = self.partitions(snapshot, &delta).await? else { return Ok(None) };
        let is_write = *kind == CommitKind::APPEND;
        // As the option was then, since it may be altered while a job is within the snapshot.
        let drops_equal_rows =
            options::is_on(of_all.table.schema(), "changelog-producer.row-deduplicate");
        let (reader, updates) = if is_write && keeps_first_rows(schema) {
            (&self.reader, Updates::Changing(Vec::new()))
        } else if is_write && !drops_equal_rows {
            (&self.reader, Updates::Written)
        } else {
            (&of_all, Updates::Changing(Vec::from_iter(0..of_all.fields.len())))
        };
        // A row that expires is not taken back, as a row in a partition that expires is not.
        let keeps_deleted = *kind == CommitKind::COMPACT && expires_rows(schema);

        // Where a key can move to another bucket, it leaves the old one before it enters the new.
        let (mut deletes, mut others) = (Vec::new(), Vec::new());
        for buckets in partitions {
            let is_rebucketed = *kind == CommitKind::OVERWRITE && is_rebucketed(&buckets);
            if is_rebucketed && keeps_rows(&of_all, &buckets).await? {
                continue;
            }
            let moves_keys = is_rebucketed || options::moves_between_partitions(schema);
            for mut commit in buckets {
                commit.narrow(reader)?;
                let read = |is_kept: fn(i8) -> bool| Part {
                    partition: Some(partition_of(&commit).to_vec()),
                    ..self.part(reader, only(self.read(&commit, reader, &updates), is_kept))
                };
                let may_delete = !commit.only_adds || commit.has_retractions();
                if moves_keys && may_delete && !keeps_deleted {
                    deletes.push(read(|change| change == Change::Delete as i8));
                }
                others.push(match moves_keys || keeps_deleted {
                    true => read(|change| change != Change::Delete as i8),
                    false => read(|_| true),
                });
            }
        }
        deletes.append(&mut others);
        Ok(Some(deletes))
    }

    /// The changes of one bucket, in the reader's mode.
    fn read(
        &self,
        commit: &BucketCommit,
        reader: &SortedReader,
        updates: &Updates,
    ) -> Batches<Records> {
        let schema = reader.handle.schema();
        let has_ignored = schema.core_options().ignore_delete() && commit.has_retractions();
        let replaces = replaces_rows(schema) && commit.is_newest() && !has_ignored;
        let complete = || commit.clone().changes(reader, replaces, updates.clone());
        let as_upsert = |change| if is_retraction(change) { Change::Delete as i8 } else { change };
        match self.mode {
            ChangelogMode::Complete => complete(),
            ChangelogMode::InsertOnly => only(complete(), |it| it == Change::Insert as i8),
            ChangelogMode::Upsert if replaces => (reader.records(commit.touched.clone()))
                .map_ok(move |it| Records { changes: it.changes.unary(as_upsert), ..it })
                .boxed(),
            ChangelogMode::Upsert => only(complete(), |it| it != Change::UpdateBefore as i8),
        }
    }

    /// The partitions to which the overwrite `snapshot` gives other rows than they had. Those that
    /// it only drops are not among them.
    pub(super) async fn overwritten(&mut self, snapshot: &Snapshot) -> Result<Vec<Vec<u8>>> {
        let delta = self.reader.handle.entries_of(snapshot.delta_manifest_list()).await?;
        let of_all = self.reader_of_all(snapshot, &delta).await?;
        let added = delta.iter().filter(|entry| entry.is_added());
        let mut written = Vec::from_iter(added.map(|entry| entry.bucket.partition.clone()));
        written.sort();
        written.dedup();
        for buckets in self.partitions(snapshot, &delta).await?.unwrap_or_default() {
            if keeps_rows(&of_all, &buckets).await? {
                written.retain(|partition| *partition != partition_of(&buckets[0]));
            }
        }
        Ok(written)
    }

    /// The buckets that `snapshot` has changed, partition by partition.
    async fn partitions(
        &mut self,
        snapshot: &Snapshot,
        delta: &[Arc<Entry>],
    ) -> Result<Option<Vec<Vec<BucketCommit>>>> {
        let handle = &self.reader.handle;
        let previous = handle.snapshot(snapshot.id() - 1).await?;
        if previous.is_none() && !delta.iter().all(|entry| entry.is_added()) {
            return Ok(None);
        }
        let mut partitions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let commits = self.files.commits(handle, (previous.as_ref(), snapshot), delta).await?;
        for (bucket, commit) in commits {
            partitions.entry(bucket.partition).or_default().push(commit);
        }
        Ok(Some(partitions.into_values().collect()))
    }

    /// A reader of all the columns that the table had at `snapshot`. Whether a row has changed is
    /// judged by those, and so depends neither on the query nor on when its job began.
    async fn reader_of_all(
        &self,
        snapshot: &Snapshot,
        delta: &[Arc<Entry>],
    ) -> Result<SortedReader> {
        let handle = self.reader.handle.clone();
        let id = delta.iter().map(|it| it.file.schema_id).fold(snapshot.schema_id(), i64::max);
        let table = match id == handle.schema().id() {
            true => handle.table.clone(),
            false => handle.with_schema((*handle.table.schema_manager().schema(id).await?).clone()),
        };
        let stored = table.schema().fields();
        for field in self.wanted.iter().filter(|_| id > handle.schema().id()) {
            let message = match stored.iter().any(|it| it.id() == field.id()) {
                false => format!("`{}` has been dropped since the job began", field.name()),
                true if needs_cast(stored, std::slice::from_ref(field)) => {
                    format!("the type of `{}` has changed since the job began", field.name())
                }
                true => continue,
            };
            return Err(Error::unsupported(message).with_help("run the job again"));
        }
        Ok(SortedReader { fields: key_first(table.schema(), stored), table, handle })
    }

    /// The wanted columns of `changes`, which `reader` has read.
    fn part(&self, reader: &SortedReader, changes: Batches<Records>) -> Part {
        let (read, wanted) = (reader.fields.clone(), self.wanted.clone());
        let only_inserts = self.mode == ChangelogMode::InsertOnly;
        let batches = changes.map(move |records| {
            let Records { rows, changes, .. } = records?;
            let rows = evolve_rows(&rows, &read, &wanted)?;
            Ok(ChangeBatch { rows, changes: (!only_inserts).then_some(changes) })
        });
        Part { partition: None, batches: batches.boxed() }
    }
}

fn only(changes: Batches<Records>, is_kept: fn(i8) -> bool) -> Batches<Records> {
    let kept = changes.map(move |records| {
        let records = records?;
        let is_kept = BooleanArray::from_unary(&records.changes, is_kept);
        if is_kept.false_count() == 0 { Ok(records) } else { records.filter(&is_kept) }
    });
    kept.boxed()
}

/// The columns by which a bucket is sorted, and then the others of `fields`.
fn key_first(schema: &TableSchema, fields: &[DataField]) -> Vec<DataField> {
    let mut all = stats::key_fields(schema);
    let others = fields.iter().filter(|field| all.iter().all(|key| key.id() != field.id()));
    all.extend(Vec::from_iter(others.cloned()));
    all
}

/// Whether a compaction with these entries can leave other rows than it found. A merge engine may
/// fold its records in other groups, so that a sum of floats is rounded otherwise. And a delete that
/// is dropped no longer hides a later record with a lower `sequence.field`.
fn may_change_rows(schema: &TableSchema, delta: &[Arc<Entry>]) -> Result<bool> {
    let engine = MergeEngine::of(schema)?;
    let has_deletes = delta.iter().any(|it| it.file.delete_row_count != Some(0));
    Ok(postpones_buckets(schema)
        || !engine.is_associative()
        || (has_deletes && (engine.merges_columns() || !engine.sequence.is_empty())))
}

/// Whether an overwrite may have put a key of this partition into another bucket.
fn is_rebucketed(buckets: &[BucketCommit]) -> bool {
    let mut totals = buckets.iter().flat_map(|it| &it.touched).map(|it| it.entry.total_buckets);
    totals.next().is_some_and(|first| first < 0 || totals.any(|total| total != first))
}

fn partition_of(commit: &BucketCommit) -> &[u8] {
    commit.touched.first().map_or(&[], |file| &file.entry.bucket.partition)
}
