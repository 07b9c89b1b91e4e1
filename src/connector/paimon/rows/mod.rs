//! Reading chosen data files as Java reads them, whether or not a snapshot names them.

mod changes;
mod file;
mod merge;
mod records;
mod split;
mod staging;

use arrow::array::RecordBatch;
use paimon::DataSplit;
use paimon::spec::{BinaryRow, DataFileMeta};

pub(super) use self::changes::{Updates, changes_between};
pub(super) use self::records::{Batches, Records, is_retraction};
pub(super) use self::split::{SplitReader, TableView};
use self::staging::read_merged;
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
        let split = self.split(bucket, vec![file.clone()]).await?;
        Ok(SplitReader::new(&self.table, TableView::Rows, fields)?.read(split))
    }

    /// As [`read_merged`], in the order of the keys.
    pub(crate) async fn read_merged(
        &self,
        bucket: &Bucket,
        files: Vec<DataFileMeta>,
    ) -> Result<Batches<Records>> {
        read_merged(&self.table, &self.split(bucket, files).await?).await
    }

    /// Every record of a data file or a changelog file.
    pub(crate) async fn read_unmerged(
        &self,
        bucket: &Bucket,
        file: &DataFileMeta,
    ) -> Result<Batches<Records>> {
        file::read_records(&self.table, &self.split(bucket, vec![file.clone()]).await?, 0).await
    }

    pub(crate) async fn split(
        &self,
        bucket: &Bucket,
        files: Vec<DataFileMeta>,
    ) -> Result<DataSplit> {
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
        Ok(builder.with_data_files(files).build()?)
    }
}
