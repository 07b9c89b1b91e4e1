//! The compaction of one bucket, from its plan to its new files.

use std::collections::HashSet;
use std::sync::Arc;

use paimon::CommitMessage;
use paimon::spec::{DataFileMeta, FileKind, IndexFileMeta, IndexManifestEntry};

use super::deletion_vectors::DeletionVectors;
use super::lookup::OlderLevels;
use super::lookup_files::LookupFiles;
use super::plan::{self, Effort, File, Plan};
use super::rewrite::{Dropped, Rewrite, concatenate};
use crate::connector::paimon::data_file::{DataFileWriter, FileFormat};
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::index_file::index_entry;
use crate::connector::paimon::log::Entry;
use crate::connector::paimon::policy::{Compaction, Visibility};
use crate::connector::paimon::rows::{EngineKind, MergeEngine, Merger};
use crate::connector::paimon::{options, stats};
use crate::error::Result;

/// `DataFileMeta::file_source` of a file that a compaction wrote.
const FROM_COMPACTION: i32 = 1;

/// What the compactions of a table's buckets share.
pub(super) struct Task<'a> {
    pub(super) handle: &'a Handle,
    pub(super) policy: Compaction,
    pub(super) effort: Effort,
    pub(super) lookup_files: &'a LookupFiles,
    /// False for the rows of an overwrite, which no changelog has.
    pub(super) may_write_changelog: bool,
}

pub(super) struct Work {
    pub(super) bucket: Bucket,
    /// The bucket's data files, and the files of its deletion vectors, when it was planned.
    before: Vec<Arc<Entry>>,
    vectors_before: Vec<IndexFileMeta>,
    /// What it does to the table. It has nothing to do if it has no `entries`.
    pub(super) entries: Vec<Arc<Entry>>,
    pub(super) indexes: Vec<IndexManifestEntry>,
    pub(super) written: CommitMessage,
}

impl Work {
    pub(super) fn on(bucket: Bucket, files: &[Arc<Entry>], vectors: &[IndexFileMeta]) -> Self {
        let mut before = files.to_vec();
        // Of two files that may share a key, this puts the older first.
        before.sort_by_key(|entry| entry.file.min_sequence_number);
        Self {
            written: CommitMessage::new(bucket.partition.clone(), bucket.number, Vec::new()),
            bucket,
            before,
            vectors_before: vectors.to_vec(),
            entries: Vec::new(),
            indexes: Vec::new(),
        }
    }

    /// After an error, `written` has the files that are left of it.
    pub(super) async fn write(&mut self, task: &Task<'_>) -> Result<()> {
        // Most retractions can be merged without the older rows, but only their keys tell.
        if !self.attempt(task, false).await? {
            self.attempt(task, true).await?;
        }
        Ok(())
    }

    /// False if it has met a retraction that needs older rows, and so has written nothing. If it
    /// `takes_older_rows`, its plan has all levels wherever a file has a retraction.
    async fn attempt(&mut self, task: &Task<'_>, takes_older_rows: bool) -> Result<bool> {
        let (handle, target_bytes) = (task.handle, task.policy.target_bytes);
        let mut vectors = DeletionVectors::load(handle, &self.bucket, &self.vectors_before).await?;
        let mut files = Vec::from_iter(self.before.iter().map(|it| describe(&it.file)));
        let (plan, engine) = if handle.is_keyed() {
            let engine = MergeEngine::of(handle.schema())?;
            self.describe_records(&mut files, task, &engine, &vectors)?;
            files.iter_mut().for_each(|file| file.needs_older_rows &= takes_older_rows);
            (plan::for_keys(&files, &task.policy, task.effort), Some(engine))
        } else {
            (plan::for_appends(&files, &task.policy, task.effort), None)
        };
        if plan.is_empty() {
            return Ok(true);
        }
        let taken = plan.moves.iter().chain(plan.rewrites.iter().flatten().flatten());
        self.entries = taken.map(|at| self.before[*at].removed()).collect();
        let folder = handle.folder_of(&self.bucket).await?;
        let mut writers = [
            DataFileWriter::new(&FileFormat::of_data(handle, target_bytes)?, folder.clone()),
            DataFileWriter::new(&FileFormat::of_changelog(handle, target_bytes)?, folder),
        ];
        let moves = match engine {
            Some(engine) => {
                self.merge(task, (&plan, &files), engine, &mut vectors, &mut writers).await
            }
            None => {
                self.concatenate(handle, &plan, &mut writers[0]).await.map(|()| Some(Vec::new()))
            }
        };
        for writer in &mut writers {
            writer.abort().await;
        }
        let Some(moves) = moves? else { return Ok(false) };
        for file in self.written.new_files.iter_mut().chain(&mut self.written.new_changelog_files) {
            (file.level, file.file_source) = (plan.level, Some(FROM_COMPACTION));
        }
        let moved = |at: usize| DataFileMeta { level: plan.level, ..self.before[at].file.clone() };
        let added = moves.into_iter().map(moved).chain(self.written.new_files.clone());
        self.entries.extend(self.additions(added));
        self.write_vectors(handle, vectors).await.map(|()| true)
    }

    /// Which retractions a merge leaves out if it has the oldest records of its keys.
    fn droppable(&self, task: &Task, engine: &MergeEngine) -> Dropped {
        let table = task.handle.schema();
        let new_files = self.before.iter().filter(|entry| entry.file.level == 0).count();
        // With a 'sequence.field', a delete also hides rows that are yet to come. Where columns are
        // merged, a retraction also changes them, so only a full compaction in one pass drops it.
        // But Java takes each record for a row at the top of a `full-compaction` table, and at any
        // level with deletion vectors.
        if options::has_deletion_vectors(table)
            || matches!(task.policy.visibility, Visibility::At(_))
        {
            Dropped::All
        } else if !engine.sequence.is_empty() {
            Dropped::None
        } else if !engine.merges_columns()
            || (task.effort == Effort::Full && new_files <= plan::MAX_MERGED)
        {
            Dropped::All
        } else if engine.removes_on_delete {
            Dropped::BareDeletes
        } else {
            Dropped::None
        }
    }

    fn describe_records(
        &self,
        files: &mut [File],
        task: &Task,
        engine: &MergeEngine,
        vectors: &DeletionVectors,
    ) -> Result<()> {
        let ranges =
            stats::key_ranges(self.before.iter().map(|it| &it.file), task.handle.schema())?;
        let drops_all = self.droppable(task, engine) == Dropped::All;
        for ((file, keys), entry) in files.iter_mut().zip(ranges).zip(&self.before) {
            let (has_retractions, deleted) =
                (entry.file.delete_row_count != Some(0), vectors.count(&entry.file.file_name));
            let tolerated = if task.effort == Effort::Full { 0 } else { file.rows / 2 };
            file.keys = keys;
            file.has_deletes = (drops_all && has_retractions) || deleted > tolerated;
            file.needs_older_rows = has_retractions;
        }
        Ok(())
    }

    async fn concatenate(
        &mut self,
        handle: &Handle,
        plan: &Plan,
        writer: &mut DataFileWriter,
    ) -> Result<()> {
        for sections in &plan.rewrites {
            let old = self.files(&sections.concat());
            self.written.new_files.extend(concatenate((handle, &self.bucket), &old, writer).await?);
        }
        Ok(())
    }

    /// Gives the positions of the files that move to the plan's level as they are. `None` if a
    /// retraction needs older rows than the plan takes.
    async fn merge(
        &mut self,
        task: &Task<'_>,
        (plan, files): (&Plan, &[File]),
        engine: MergeEngine,
        vectors: &mut DeletionVectors,
        [data, changelog]: &mut [DataFileWriter; 2],
    ) -> Result<Option<Vec<usize>>> {
        let (handle, visibility) = (task.handle, task.policy.visibility);
        let (has_vectors, looks_up) =
            (options::has_deletion_vectors(handle.schema()), visibility == Visibility::AboveLevel0);
        let has_changelog = task.may_write_changelog
            && options::compaction_writes_changelog(handle.schema())
            && visibility.shows(plan.level);
        let is_older = |at: &usize| looks_up && !plan.is_oldest && files[*at].level > plan.level;
        let older = Vec::from_iter((0..files.len()).filter(is_older));
        let only_replaces = engine.kind == EngineKind::Deduplicate && engine.sequence.is_empty();

        // Each group of files, with whether it is written anew.
        let mut groups = Vec::from_iter(plan.rewrites.iter().map(|it| (it.concat(), true)));
        let mut moves = Vec::new();
        for (at, file) in plan.moves.iter().map(|at| (*at, &files[*at])) {
            let is_news = !visibility.shows(file.level);
            let meets_older = is_news && older.iter().any(|other| plan::meet(file, &files[*other]));
            let is_rewritten =
                (has_vectors && is_news && file.has_deletes) || (meets_older && !only_replaces);
            moves.extend((!is_rewritten).then_some(at));
            if is_rewritten || (is_news && has_changelog) || (meets_older && has_vectors) {
                groups.push((vec![at], is_rewritten));
            }
        }
        groups.sort_by_key(|(group, _)| files[group[0]].keys);

        let older =
            OlderLevels::new((handle, &self.bucket), self.files(&older), task.lookup_files)?;
        let mut rewrite = Rewrite {
            handle,
            bucket: &self.bucket,
            visibility,
            dropped: match plan.is_oldest || has_vectors {
                true => self.droppable(task, &engine),
                false => Dropped::None,
            },
            may_lack_records: !plan.is_oldest && !looks_up && engine.retractions_need_older_rows(),
            merger: Merger::new(engine)?,
            older: looks_up.then_some(older),
            vectors: has_vectors.then_some(&mut *vectors),
            changelog: has_changelog.then_some(&mut *changelog),
        };
        for (group, is_rewritten) in &groups {
            if !rewrite.merge(self.files(group), is_rewritten.then_some(&mut *data)).await? {
                return Ok(None);
            }
            data.end_file().await?;
        }
        changelog.end_file().await?;
        for at in groups.iter().filter(|it| it.1).flat_map(|it| &it.0) {
            vectors.remove(&self.before[*at].file.file_name);
            task.lookup_files.remove(&self.before[*at].file.file_name);
        }
        self.written.new_files = data.take_files();
        self.written.new_changelog_files = changelog.take_files();
        Ok(Some(moves))
    }

    async fn write_vectors(&mut self, handle: &Handle, vectors: DeletionVectors) -> Result<()> {
        if vectors.has_changed {
            self.written.new_index_files.extend(vectors.write(handle, &self.bucket).await?);
            let removed = self.vectors_before.iter().map(|file| (FileKind::Delete, file));
            let added = self.written.new_index_files.iter().map(|file| (FileKind::Add, file));
            let entry = |(kind, file)| index_entry(kind, &self.bucket, file);
            self.indexes = removed.chain(added).map(entry).collect();
        }
        Ok(())
    }

    fn files(&self, positions: &[usize]) -> Vec<DataFileMeta> {
        positions.iter().map(|at| self.before[*at].file.clone()).collect()
    }

    fn additions(&self, files: impl Iterator<Item = DataFileMeta>) -> Vec<Arc<Entry>> {
        files.map(|file| Arc::new(Entry { file, ..Entry::clone(&self.before[0]) })).collect()
    }

    pub(super) fn changelog(&self) -> Vec<Arc<Entry>> {
        self.additions(self.written.new_changelog_files.iter().cloned())
    }

    /// Whether it leaves new files of a sorted bucket for another pass.
    pub(super) fn is_partial(&self) -> bool {
        let is_new = |entry: &&Arc<Entry>| entry.file.level == 0;
        let taken = self.entries.iter().filter(|entry| !entry.is_added()).filter(is_new).count();
        taken >= plan::MAX_MERGED && taken < self.before.iter().filter(is_new).count()
    }

    /// Whether the bucket, which now has these `files` and `vectors`, has only gained new files since
    /// the work was planned.
    pub(super) fn fits(&self, files: &[Arc<Entry>], vectors: &[IndexFileMeta]) -> bool {
        fn sorted(files: &[Arc<Entry>]) -> HashSet<(&Bucket, &str, i32)> {
            files.iter().filter(|it| it.file.level > 0).map(|it| it.identity()).collect()
        }
        let live: HashSet<_> = files.iter().map(|entry| entry.identity()).collect();
        self.entries.iter().all(|entry| entry.is_added() || live.contains(&entry.identity()))
            && sorted(&self.before) == sorted(files)
            && self.vectors_before == vectors
    }
}

fn describe(file: &DataFileMeta) -> File {
    let (bytes, rows) = (file.file_size.unsigned_abs(), file.row_count.unsigned_abs());
    File { level: file.level, bytes, rows, ..File::default() }
}
