//! Index files, which hold the keys of a dynamic bucket or the deletion vectors of a bucket.

use bytes::Bytes;
use paimon::spec::{FileKind, IndexFileMeta, IndexManifestEntry};
use uuid::Uuid;

use super::handle::{Bucket, Handle};
use super::options;
use crate::error::{Error, Result};

const ENTRY_VERSION: i32 = 1;

/// A line of an index manifest.
pub(super) fn index_entry(
    kind: FileKind,
    bucket: &Bucket,
    file: &IndexFileMeta,
) -> IndexManifestEntry {
    let (partition, bucket) = (bucket.partition.clone(), bucket.number);
    IndexManifestEntry { version: ENTRY_VERSION, kind, partition, bucket, index_file: file.clone() }
}

pub(super) fn bucket_of_index(entry: &IndexManifestEntry) -> Bucket {
    Bucket { partition: entry.partition.clone(), number: entry.bucket }
}

impl Handle {
    pub(super) async fn index_path(&self, bucket: &Bucket, file: &IndexFileMeta) -> Result<String> {
        let is_beside_data = options::is_on(self.schema(), "index-file-in-data-file-dir")
            && file.global_index_meta.is_none();
        Ok(match &file.external_path {
            Some(path) => path.clone(),
            None if is_beside_data => {
                format!("{}/{}", self.folder_of(bucket).await?, file.file_name)
            }
            None => self.path(&format!("index/{}", file.file_name)),
        })
    }

    /// Gives its path and its content.
    pub(super) async fn read_index(
        &self,
        bucket: &Bucket,
        file: &IndexFileMeta,
    ) -> Result<(String, Bytes)> {
        let path = self.index_path(bucket, file).await?;
        let content = self.store.read(&path).await?;
        let content = content.ok_or_else(|| Error::data(format!("{path} is missing")))?;
        Ok((path, content))
    }

    /// Writes a new file, which has `row_count` keys or vectors.
    pub(super) async fn write_index(
        &self,
        bucket: &Bucket,
        index_type: &str,
        (content, row_count): (Vec<u8>, usize),
    ) -> Result<IndexFileMeta> {
        let file = IndexFileMeta {
            index_type: index_type.to_owned(),
            file_name: format!("index-{}-0", Uuid::new_v4()),
            file_size: content.len() as i64,
            row_count: row_count as i64,
            deletion_vectors_ranges: None,
            external_path: None,
            global_index_meta: None,
        };
        let mut upload = self.store.upload(self.index_path(bucket, &file).await?).await?;
        if let Err(error) = upload.write(content.into()).await {
            upload.abort().await;
            return Err(error);
        }
        upload.finish().await?;
        Ok(file)
    }
}
