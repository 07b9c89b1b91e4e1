//! Merging files whose records must be put right before the merge engine sees them.
//!
//! The crate's merge engines read only from files. So the corrected records are written to a
//! temporary folder, one split at a time, and the crate merges those files. Two things need that:
//!
//! - A column whose type has changed must be cast before its values are compared or added.
//! - After one of Java's lookup compactions, a record above level 0 is the whole row so far. The
//!   records of its key at deeper levels are already part of it, and must not be added again.

use std::collections::{HashMap, HashSet};

use arrow::array::{Int64Array, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use paimon::arrow::build_target_arrow_schema;
use paimon::io::FileIOBuilder;
use paimon::spec::{DataField, DataFileMeta, TableSchema};
use paimon::{DataSplit, Table};
use tempfile::TempDir;

use super::file::{as_written, beside, read_records};
use super::merge;
use super::records::{Batches, Records};
use crate::connector::paimon::{layout, options};
use crate::error::{Error, Result};

/// Whether a record above level 0 includes the older records of its key, which still lie there.
fn holds_totals(schema: &TableSchema) -> bool {
    let looks_up = options::is(schema, "changelog-producer", "lookup")
        || options::is_on(schema, "force-lookup");
    looks_up
        && options::merges_columns(schema)
        && !options::is_on(schema, "deletion-vectors.enabled")
}

/// Whether the crate would misread one of `fields` in the files of `split`.
pub(super) async fn needs_staging(
    table: &Table,
    split: &DataSplit,
    fields: &[DataField],
) -> Result<bool> {
    for file in split.data_files() {
        if as_written(table, file, fields).await?.is_some() {
            return Ok(true);
        }
    }
    let levels = split.data_files().iter().map(|file| file.level).filter(|level| *level > 0);
    Ok(holds_totals(table.schema()) && levels.collect::<HashSet<_>>().len() > 1)
}

/// One record for each key in the files of `split`: what the merge engine makes of its records.
/// A key whose row is deleted, or that has only a retraction, keeps that record.
pub(super) async fn read_merged(table: &Table, split: &DataSplit) -> Result<Batches<Records>> {
    match needs_staging(table, split, table.schema().fields()).await? {
        true => merged_from_stage(table, split).await,
        false => merge::merged(table, split),
    }
}

/// One record for each key, from corrected copies of the files.
async fn merged_from_stage(table: &Table, split: &DataSplit) -> Result<Batches<Records>> {
    let stage = Stage::new(table, split)?;
    let has_sequence_field = !table.schema().core_options().sequence_fields().is_empty();
    let (mut files, mut totals) = (Vec::new(), Vec::new());
    for (at, file) in split.data_files().iter().enumerate() {
        let is_total = holds_totals(table.schema()) && file.level > 0;
        let mut records = read_records(table, split, at).await?;
        if is_total && has_sequence_field {
            // A total may then have the number of the one before it, so the level must decide.
            let number = -i64::from(file.level);
            let renumber = move |records: Records| Records {
                sequence_numbers: Int64Array::from_value(number, records.rows.num_rows()),
                ..records
            };
            records = records.map_ok(renumber).boxed();
        }
        let staged = stage.put(records, (file.min_key.clone(), file.max_key.clone())).await?;
        if is_total { &mut totals } else { &mut files }.extend(staged);
    }
    if !totals.is_empty() {
        let latest = merge::last_records(&stage.keyed, &stage.split(totals)?)?;
        files.extend(stage.put(latest, Default::default()).await?);
    }
    let records = merge::merged(&stage.keyed, &stage.split(files)?)?;
    // The folder lasts as long as the stream.
    Ok(records.inspect(move |_| _ = stage.folder.path()).boxed())
}

struct Stage {
    folder: TempDir,
    /// Writes records to the folder as they are.
    plain: Table,
    /// Merges them as the real table does.
    keyed: Table,
    /// The real split.
    origin: DataSplit,
}

impl Stage {
    fn new(table: &Table, origin: &DataSplit) -> Result<Self> {
        let folder = TempDir::with_prefix("windrow-")
            .map_err(|error| Error::io(error).context("cannot make a temporary folder"))?;
        let (schema, files) = (table.schema(), FileIOBuilder::new("file").build()?);
        let at_folder = |schema| {
            let location = folder.path().to_string_lossy().into_owned();
            Table::new(files.clone(), table.identifier().clone(), location, schema, None)
        };
        let options = HashMap::from([
            ("file.compression".into(), "snappy".into()),
            ("target-file-size".into(), i64::MAX.to_string()),
            ("write.parquet-buffer-size".into(), layout::ROW_GROUP_BYTES.to_string()),
        ]);
        let plain =
            at_folder(layout::append_schema(schema, &layout::record_fields(schema), options)?);
        Ok(Self { plain, keyed: at_folder(schema.clone()), origin: origin.clone(), folder })
    }

    /// Writes one file, or none if there are no records. `keys` are their bounds, or are empty if
    /// those are not known.
    async fn put(
        &self,
        mut records: Batches<Records>,
        keys: (Vec<u8>, Vec<u8>),
    ) -> Result<Option<DataFileMeta>> {
        let schema = build_target_arrow_schema(self.plain.schema().fields())?;
        let (mut writer, mut retractions) = (self.plain.new_write_builder().new_write()?, 0);
        while let Some(records) = records.try_next().await? {
            retractions += records.additions().false_count() as i64;
            let rows = RecordBatch::try_new(schema.clone(), records.columns())?;
            writer.write_arrow(&[rows], None).await?;
        }
        let file = writer.prepare_commit().await?.into_iter().flat_map(|it| it.new_files).next();
        let (min_key, max_key, delete_row_count) = (keys.0, keys.1, Some(retractions));
        Ok(file.map(|file| DataFileMeta { min_key, max_key, delete_row_count, ..file }))
    }

    fn split(&self, files: Vec<DataFileMeta>) -> Result<DataSplit> {
        let builder = beside(&self.origin).with_raw_convertible(false).with_data_files(files);
        Ok(builder.with_bucket_path(format!("{}/bucket-0", self.plain.location())).build()?)
    }
}
