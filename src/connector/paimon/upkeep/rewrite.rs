//! Writing the files that a compaction makes. Rows keep their sequence numbers, so that they do not
//! outrank later ones.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use futures::TryStreamExt;
use paimon::spec::DataFileMeta;

use crate::connector::paimon::data_file::{DataFileWriter, FileFormat};
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::layout;
use crate::error::Result;

/// `DataFileMeta::file_source` of a file that a compaction wrote.
const FROM_COMPACTION: i32 = 1;

pub(super) struct Rewrite<'a> {
    pub(super) handle: &'a Handle,
    pub(super) bucket: &'a Bucket,
    /// The files, in groups that are read together, in the order of their rows.
    pub(super) sections: Vec<Vec<DataFileMeta>>,
    pub(super) level: i32,
    pub(super) drops_deletes: bool,
    pub(super) target_bytes: u64,
}

impl Rewrite<'_> {
    /// The new files. After an error there are none.
    pub(super) async fn run(&self) -> Result<Vec<DataFileMeta>> {
        let format = FileFormat::of_data(self.handle, self.target_bytes)?;
        let mut writer = DataFileWriter::new(&format, self.handle.folder_of(self.bucket).await?);
        let written = match self.handle.is_keyed() {
            true => self.merge(&format, &mut writer).await,
            false => self.concatenate(&mut writer).await,
        };
        writer.abort().await;
        let finish =
            |file| DataFileMeta { level: self.level, file_source: Some(FROM_COMPACTION), ..file };
        Ok(written?.into_iter().map(finish).collect())
    }

    async fn concatenate(&self, writer: &mut DataFileWriter) -> Result<Vec<DataFileMeta>> {
        let old = || self.sections.iter().flatten();
        for file in old() {
            let mut batches = self.handle.read_file(self.bucket, file, None).await?;
            while let Some(rows) = batches.try_next().await? {
                writer.write(&rows).await?;
            }
        }
        writer.end_file().await?;
        let mut files = writer.take_files();
        // Older writers number all files from zero, and the new ones must not pass those after them.
        let mut next = old().map(|file| file.min_sequence_number).min().unwrap_or(0);
        let last = old().map(|file| file.max_sequence_number).max().unwrap_or(0);
        for file in &mut files {
            file.min_sequence_number = next.min(last);
            next += file.row_count;
            file.max_sequence_number = (next - 1).min(last);
        }
        Ok(files)
    }

    async fn merge(
        &self,
        format: &FileFormat,
        writer: &mut DataFileWriter,
    ) -> Result<Vec<DataFileMeta>> {
        let copies = layout::key_copies(self.handle.schema());
        for section in &self.sections {
            let mut merged = self.handle.read_merged(self.bucket, section.clone()).await?;
            while let Some(records) = merged.try_next().await? {
                let copies = copies.iter().map(|(at, _)| Arc::clone(records.rows.column(*at)));
                let columns = copies.chain(records.columns()).collect();
                let mut rows = RecordBatch::try_new(Arc::clone(&format.schema), columns)?;
                if self.drops_deletes {
                    rows = filter_record_batch(&rows, &records.additions())?;
                }
                writer.write(&rows).await?;
            }
        }
        writer.end_file().await?;
        Ok(writer.take_files())
    }
}
