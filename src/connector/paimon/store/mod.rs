//! Where a warehouse's files are kept: a local folder, or a bucket on S3.
//!
//! The `paimon` crate reads and writes data files and manifests, whose names are unique. The files
//! that processes contend for, such as snapshots and schemas, are written here.

mod layer;
mod local;
mod rehearsal;
mod s3;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use opendal_core::ErrorKind;
use paimon::io::{FileIO, FileStatus};

pub(super) use self::local::{Access, Lock};
pub(crate) use self::rehearsal::Rehearsal;
use self::s3::S3Bucket;
use crate::error::{Error, Result};
use crate::s3::S3Settings;

/// How many small files are read or deleted at once.
pub(super) const FILES_AT_ONCE: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Store {
    /// An absolute path free of `..`, or `s3://bucket/folder`.
    root: String,
    files: FileIO,
    /// `None` on a local disk.
    bucket: Option<S3Bucket>,
    /// If set, tables are created, altered and dropped only there.
    pub(super) rehearsal: Option<Rehearsal>,
}

impl Store {
    /// Touches nothing.
    pub(super) fn open(location: &str, settings: &S3Settings) -> Result<Self> {
        let open = || {
            let Some((name, folder)) = crate::s3::place(location)? else {
                let root = local::absolute(location)?;
                return Ok(Self { root, files: local::files()?, bucket: None, rehearsal: None });
            };
            let bucket = S3Bucket::new(name, settings)?;
            let root = format!("s3://{name}/{folder}").trim_end_matches('/').to_owned();
            Ok(Self { root, files: bucket.files()?, bucket: Some(bucket), rehearsal: None })
        };
        open().map_err(|error: Error| error.context(format!("cannot keep tables in '{location}'")))
    }

    /// With a `rehearsal`, the store writes nothing, and one on S3 looks empty.
    pub(super) fn rehearsed(mut self, rehearsal: Option<&Rehearsal>) -> Result<Self> {
        self.rehearsal = rehearsal.cloned();
        if self.is_out_of_sight() {
            self.files = rehearsal::no_files()?;
        }
        Ok(self)
    }

    /// Whether it may have tables that a rehearsal cannot see.
    pub(super) fn is_out_of_sight(&self) -> bool {
        self.rehearsal.is_some() && self.bucket.is_some()
    }

    pub(super) async fn has_folder(&self, path: &str) -> Result<bool> {
        let is_rehearsed = self.rehearsal.as_ref().is_some_and(|it| it.has_table_in(path));
        Ok(is_rehearsed || self.is_out_of_sight() || self.files.exists_dir(path).await?)
    }

    pub(super) async fn create_folder(&self, path: &str) -> Result<()> {
        if self.rehearsal.is_none() {
            self.files.mkdirs(path).await?;
        }
        Ok(())
    }

    pub(super) fn root(&self) -> &str {
        &self.root
    }

    pub(super) fn files(&self) -> &FileIO {
        &self.files
    }

    /// `None` if there is no such file.
    pub(super) async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        found(self.files.new_input(path)?.read().await)
    }

    /// What a folder holds, by name. One that does not exist is empty.
    pub(super) async fn list(&self, folder: &str) -> Result<Vec<FileStatus>> {
        let mut listed = found(self.files.list_status(folder).await)?.unwrap_or_default();
        listed.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(listed)
    }

    /// All the files beneath a folder.
    pub(super) async fn list_deep(&self, folder: &str) -> Result<Vec<FileStatus>> {
        let listed = found(self.files.list_status_recursive(folder).await)?.unwrap_or_default();
        Ok(listed.into_iter().filter(|status| !status.is_dir).collect())
    }

    /// Writes a file that appears whole or not at all. False if another was there, which stays.
    /// After an error the file may be there or not.
    pub(super) async fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool> {
        match &self.bucket {
            Some(bucket) => bucket.put_if_absent(path, content).await,
            None => local::put(path, content, local::Put::IfAbsent).await,
        }
    }

    /// Readers see the old content or the new.
    pub(super) async fn replace(&self, path: &str, content: Bytes) -> Result<()> {
        match &self.bucket {
            Some(_) => Ok(self.files.new_output(path)?.write(content).await?),
            None => local::put(path, content, local::Put::Replace).await.map(drop),
        }
    }

    /// As [`Self::replace`], for a file that readers can do without.
    pub(super) async fn hint(&self, path: &str, content: Bytes) {
        let written = match &self.bucket {
            Some(_) => self.replace(path, content).await,
            None => local::put(path, content, local::Put::Hint).await.map(drop),
        };
        if let Err(error) = written {
            tracing::warn!("{error}");
        }
    }

    /// Passes over files that do not exist.
    pub(super) async fn delete(&self, paths: Vec<String>) -> Result<()> {
        let delete =
            |path: String| async move { found(self.files.delete_file(&path).await).map(drop) };
        let deletions = stream::iter(paths).map(delete).buffer_unordered(FILES_AT_ONCE);
        deletions.try_collect().await
    }

    /// Deletes files that nothing names. One that stays behind costs only its space.
    pub(super) async fn discard(&self, paths: Vec<String>) {
        if let Err(error) = self.delete(paths).await {
            tracing::warn!("an unused file stays behind: {error}");
        }
    }

    /// Makes the deletions so far in `folder` survive a loss of power.
    pub(super) async fn sync(&self, folder: &str) -> Result<()> {
        match &self.bucket {
            Some(_) => Ok(()),
            None => local::sync(folder).await,
        }
    }

    /// Removes a table's or a database's folder, so that a crash leaves no part of the rows.
    pub(super) async fn remove_folder(&self, path: &str) -> Result<()> {
        if let Some(rehearsal) = &self.rehearsal {
            rehearsal.set(path, None);
            return Ok(());
        }
        match &self.bucket {
            Some(bucket) => bucket.remove_folder(path).await,
            None => local::remove_folder(path, &self.root).await,
        }
    }

    /// Waits for the lock of a folder, and calls `on_wait` if that takes time. S3 has no locks, so
    /// they may only save work, never rows.
    pub(super) async fn lock(
        &self,
        folder: &str,
        access: Access,
        on_wait: impl FnOnce(),
    ) -> Result<Lock> {
        match &self.bucket {
            None if self.rehearsal.is_none() => local::lock(folder, access, on_wait).await,
            _ => Ok(Lock::default()),
        }
    }
}

/// False if the store does not tell when the file was written.
pub(super) fn is_older(file: &FileStatus, than_ms: i64) -> bool {
    file.last_modified.is_some_and(|written| written.timestamp_millis() < than_ms)
}

/// The last part of a path.
pub(super) fn name_of(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

fn found<T>(result: paimon::Result<T>) -> Result<Option<T>> {
    match result {
        Err(paimon::Error::IoUnexpected { source, .. }) if source.kind() == ErrorKind::NotFound => {
            Ok(None)
        }
        other => Ok(Some(other?)),
    }
}
