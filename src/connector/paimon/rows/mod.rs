//! Reading chosen data files as Java reads them, whether or not a snapshot names them.

mod changes;
mod engine;
mod file;
mod fold;
mod functions;
mod listagg;
mod merge;
mod other_functions;
mod records;
mod runs;
mod split;
mod steps;

use std::sync::Arc;

use arrow::array::RecordBatch;
use paimon::spec::{BinaryRow, DataFileMeta};
use paimon::{DataSplit, DataSplitBuilder, DeletionFile};

pub(super) use self::changes::{Updates, changes_between};
pub(super) use self::engine::{EngineKind, MergeEngine, Rule};
use self::file::FileReader;
pub(super) use self::fold::Fold;
pub(super) use self::functions::Function;
pub(super) use self::merge::{Merger, Slice, comparable};
pub(super) use self::records::{Batches, Records, is_retraction};
pub(super) use self::split::{SplitReader, TableView};
use super::handle::{Bucket, Handle};
use crate::error::Result;

impl Handle {
    /// The rows of one file of an append table, with the named columns or all.
    pub(crate) async fn read_file(
        &self,
        bucket: &Bucket,
        file: &DataFileMeta,
        columns: Option<&[String]>,
    ) -> Result<Batches<RecordBatch>> {
        let all = self.schema().fields();
        let field = |name: &String| all.iter().find(|field| field.name() == name).cloned();
        let fields = columns.map_or(all.to_vec(), |it| it.iter().filter_map(field).collect());
        let split = self.split(bucket, vec![file.clone()]).await?.build()?;
        Ok(SplitReader::new(&self.table, TableView::Rows, fields)?.read(split))
    }

    /// One record for each key in `files`, in the order of the keys. See [`runs::merged`].
    pub(crate) async fn read_merged(
        &self,
        bucket: &Bucket,
        files: Vec<DataFileMeta>,
    ) -> Result<Batches<Records>> {
        let (split, engine) = (self.split(bucket, files).await?, MergeEngine::of(self.schema())?);
        runs::merged(FileReader::new(&self.table)?, split.build()?, Merger::new(engine)?)
    }

    /// The records of `files` that their deletion vectors leave, as [`Merger::merge`] takes them.
    pub(crate) async fn read_chunks(
        &self,
        bucket: &Bucket,
        files: Vec<(DataFileMeta, Option<DeletionFile>)>,
        merger: &Arc<Merger>,
    ) -> Result<Batches<Vec<Slice>>> {
        let (files, deletions) = files.into_iter().unzip();
        let split = self.split(bucket, files).await?.with_data_deletion_files(deletions);
        runs::chunks(FileReader::new(&self.table)?, split.build()?, Arc::clone(merger))
    }

    /// Every record of a data file or a changelog file.
    pub(crate) async fn read_unmerged(
        &self,
        bucket: &Bucket,
        file: &DataFileMeta,
    ) -> Result<Batches<Records>> {
        let split = self.split(bucket, vec![file.clone()]).await?.build()?;
        FileReader::new(&self.table)?.records(&split, 0, self.schema().fields().to_vec()).await
    }

    /// The beginning of a split of `bucket`, whose files are merged.
    pub(crate) async fn split(
        &self,
        bucket: &Bucket,
        files: Vec<DataFileMeta>,
    ) -> Result<DataSplitBuilder> {
        let partition = match self.schema().partition_keys().is_empty() {
            true => BinaryRow::new(0),
            false => BinaryRow::from_serialized_bytes(&bucket.partition)?,
        };
        let builder = DataSplit::builder()
            .with_snapshot(1)
            .with_partition(partition)
            .with_bucket(bucket.number)
            .with_bucket_path(self.folder_of(bucket).await?)
            .with_total_buckets(self.schema().core_options().bucket())
            .with_raw_convertible(false);
        Ok(builder.with_data_files(files))
    }
}
