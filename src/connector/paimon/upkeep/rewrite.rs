//! Writing the files that a compaction makes. Rows keep their sequence numbers, so that they do not
//! outrank later ones.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray};
use futures::{StreamExt, TryStreamExt, stream};
use paimon::spec::{DataFileMeta, TableSchema};
use windrow_udtf::Change;

use super::deletion_vectors::DeletionVectors;
use super::lookup::{OlderLevels, are_new};
use crate::connector::background::blocking;
use crate::connector::paimon::data_file::DataFileWriter;
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::options;
use crate::connector::paimon::policy::Visibility;
use crate::connector::paimon::rows::{
    EngineKind, Merger, Records, Rule, Slice, Updates, changes_between, is_retraction,
};
use crate::error::Result;

/// Joins files of a table with no primary key, which are in the order of their rows.
pub(super) async fn concatenate(
    (handle, bucket): (&Handle, &Bucket),
    old: &[DataFileMeta],
    writer: &mut DataFileWriter,
) -> Result<Vec<DataFileMeta>> {
    for file in old {
        let mut batches = handle.read_file(bucket, file, None).await?;
        while let Some(rows) = batches.try_next().await? {
            writer.write(&rows).await?;
        }
    }
    writer.end_file().await?;
    let mut files = writer.take_files();
    // Older writers number all files from zero, and the new ones must not pass those after them.
    let mut next = old.iter().map(|file| file.min_sequence_number).min().unwrap_or(0);
    let last = old.iter().map(|file| file.max_sequence_number).max().unwrap_or(0);
    for file in &mut files {
        file.min_sequence_number = next.min(last);
        next += file.row_count;
        file.max_sequence_number = (next - 1).min(last);
    }
    Ok(files)
}

/// Which retractions a merge leaves out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dropped {
    None,
    /// The deletes that remove a row and have no values, and so change no row that comes later.
    BareDeletes,
    All,
}

/// Merges files of one bucket of a table with a primary key.
pub(super) struct Rewrite<'a> {
    pub(super) handle: &'a Handle,
    pub(super) bucket: &'a Bucket,
    pub(super) merger: Arc<Merger>,
    pub(super) visibility: Visibility,
    pub(super) dropped: Dropped,
    /// Whether a retraction may need older records than the files have.
    pub(super) may_lack_records: bool,
    /// Set in a lookup compaction.
    pub(super) older: Option<OlderLevels<'a>>,
    pub(super) vectors: Option<&'a mut DeletionVectors>,
    pub(super) changelog: Option<&'a mut DataFileWriter>,
}

impl Rewrite<'_> {
    /// Merges `files` into `data`. Without `data`, only the changelog and the vectors get their share.
    /// False if it has stopped halfway, because it lacks records.
    pub(super) async fn merge(
        &mut self,
        files: Vec<DataFileMeta>,
        mut data: Option<&mut DataFileWriter>,
    ) -> Result<bool> {
        let with_vector = |file: DataFileMeta| {
            let vector = self.vectors.as_ref().and_then(|it| it.stored(&file.file_name));
            (file, vector)
        };
        let files = files.into_iter().map(with_vector).collect();
        let mut chunks = self.handle.read_chunks(self.bucket, files, &self.merger).await?;
        while let Some(chunk) = chunks.try_next().await? {
            if self.may_lack_records && self.merger.needs_older_records(&chunk)? {
                return Ok(false);
            }
            let found = match &mut self.older {
                Some(older) => {
                    older.find(&chunk, &self.merger, self.vectors.as_deref_mut()).await?
                }
                None => Vec::new(),
            };
            let is_news = self.changelog.is_some()
                && chunk.iter().any(|slice| !self.visibility.shows(slice.level));
            let (merger, visibility, dropped) =
                (Arc::clone(&self.merger), self.visibility, self.dropped);
            let merge = move || {
                let mut all = [chunk, found.clone()].concat();
                let after = merger.merge(&all)?;
                all.retain(|slice| visibility.shows(slice.level));
                let before = is_news.then(|| merger.merge(&all)).transpose()?;
                Ok((kept(&merger, &after, &found, dropped)?, before.map(|it| [it, after])))
            };
            let (kept, states) = blocking(merge).await?;
            if let Some(data) = &mut data {
                data.write_records(&kept).await?;
            }
            if let Some(states) = states {
                self.write_changes(states).await?;
            }
        }
        Ok(true)
    }

    async fn write_changes(&mut self, states: [Records; 2]) -> Result<()> {
        let Some(changelog) = &mut self.changelog else { return Ok(()) };
        let table = self.handle.schema();
        let left_out = [
            (Change::UpdateBefore as i8, "changelog-producer.ignore-update-before"),
            (Change::Delete as i8, "changelog-producer.ignore-delete"),
        ];
        let left_out = left_out.map(|(change, key)| options::is_on(table, key).then_some(change));
        let [before, after] = states.map(|records| stream::iter([Ok(records)]).boxed());
        let key = self.merger.engine.key.clone();
        let mut batches = changes_between(before, after, key, updates(table));
        while let Some(records) = batches.try_next().await? {
            let is_kept = |change| !left_out.contains(&Some(change));
            let records = records.filter(&BooleanArray::from_unary(&records.changes, is_kept))?;
            changelog.write_records(&records).await?;
        }
        Ok(())
    }
}

/// Which keys that are written again give an update in the table's changelog.
fn updates(table: &TableSchema) -> Updates {
    if !options::is_on(table, "changelog-producer.row-deduplicate") {
        return Updates::Written;
    }
    let ignored = options::columns(table, "changelog-producer.row-deduplicate-ignore-fields");
    let compared =
        table.fields().iter().enumerate().filter(|(_, it)| !ignored.contains(&it.name()));
    Updates::Changing(compared.map(|(at, _)| at).collect())
}

/// Those of the `merged` records that go to a data file. `found` is what older levels have of them.
fn kept(merger: &Merger, merged: &Records, found: &[Slice], dropped: Dropped) -> Result<Records> {
    let engine = &merger.engine;
    // Readers of such a table merge nothing, so a key stays where it first came.
    let merged = match engine.kind == EngineKind::FirstRow && !found.is_empty() {
        true => &merged.filter(&are_new(&merger.slice(merged.clone(), 0)?, found))?,
        false => merged,
    };
    let is_dropped = |row: usize| match dropped {
        Dropped::None => false,
        Dropped::All => is_retraction(merged.changes.value(row)),
        Dropped::BareDeletes => {
            let mut columns = engine.columns.iter().zip(merged.rows.columns());
            merged.changes.value(row) == Change::Delete as i8
                && columns.all(|(of, values)| matches!(of.rule, Rule::Key) || values.is_null(row))
        }
    };
    merged.filter(&(0..merged.rows.num_rows()).map(|row| Some(!is_dropped(row))).collect())
}
