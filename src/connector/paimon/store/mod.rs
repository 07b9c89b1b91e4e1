//! Where a warehouse's files are kept: a local folder, or a bucket on S3.
//!
//! Data files and manifests have unique names, and are simply written. The files that processes
//! contend for, such as snapshots and schemas, are put only if they are absent.

mod dry_run;
mod file_io;
mod open_files;
mod removal;
mod upload;

use std::path::{Component, PathBuf};

use bytes::Bytes;
use opendal_core::ErrorKind;
use paimon::io::{FileIO, FileStatus};
use url::Url;

pub(crate) use self::dry_run::DryRunTables;
use self::open_files::OpenFileLimit;
pub(super) use self::upload::Upload;
use crate::error::{Error, Result};
pub(super) use crate::storage::{Access, Lock};
use crate::storage::{Folder, S3Settings};

/// How many small files are read at once.
pub(super) const FILES_AT_ONCE: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Store {
    root: Folder,
    files: FileIO,
    /// If set, tables are created, altered and dropped only there.
    pub(super) dry_run: Option<DryRunTables>,
}

impl Store {
    /// Touches nothing.
    pub(super) fn open(location: &str, settings: &S3Settings) -> Result<Self> {
        let open = || {
            let root = Folder::open(&resolve(location)?, settings)?;
            Ok(Self { files: file_io::of(&root, None)?, root, dry_run: None })
        };
        open().map_err(|error: Error| error.context(format!("cannot keep tables in '{location}'")))
    }

    /// With a `dry_run`, the store writes nothing, and one on S3 looks empty.
    pub(super) fn for_dry_run(mut self, dry_run: Option<&DryRunTables>) -> Result<Self> {
        self.dry_run = dry_run.cloned();
        if self.is_out_of_sight() {
            self.files = dry_run::no_files()?;
        }
        Ok(self)
    }

    /// The same store, for a writer of a table with a primary key that has at most `max` files open.
    pub(super) fn with_open_file_limit(&self, max: usize) -> Result<Self> {
        Ok(Self { files: file_io::of(&self.root, Some(OpenFileLimit::new(max)))?, ..self.clone() })
    }

    /// Whether it may have tables that a dry run cannot see.
    pub(super) fn is_out_of_sight(&self) -> bool {
        self.dry_run.is_some() && self.root.local_path().is_none()
    }

    pub(super) async fn has_folder(&self, path: &str) -> Result<bool> {
        let is_dry_run = self.dry_run.as_ref().is_some_and(|it| it.has_table_in(path));
        Ok(is_dry_run || self.is_out_of_sight() || self.files.exists_dir(path).await?)
    }

    pub(super) async fn create_folder(&self, path: &str) -> Result<()> {
        if self.dry_run.is_none() {
            self.files.mkdirs(path).await?;
        }
        Ok(())
    }

    /// An absolute path free of `..`, or `s3://bucket/folder`.
    pub(super) fn root(&self) -> &str {
        self.root.location()
    }

    /// The folder at `path`. It is the real one, even in a dry run.
    pub(super) fn folder(&self, path: &str) -> Folder {
        self.root.join(path)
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
        self.root.put_if_absent(path, content).await
    }

    /// Begins a file whose name is unique.
    pub(super) async fn upload(&self, path: String) -> Result<Upload> {
        Upload::begin(&self.root, path).await
    }

    /// Readers see the old content or the new.
    pub(super) async fn replace(&self, path: &str, content: Bytes) -> Result<()> {
        self.root.replace(path, content).await
    }

    /// As [`Self::replace`], for a file that readers can do without.
    pub(super) async fn hint(&self, path: &str, content: Bytes) {
        if let Err(error) = self.root.replace_unsynced(path, content).await {
            tracing::warn!("{error}");
        }
    }

    /// Passes over files that do not exist.
    pub(super) async fn delete(&self, paths: Vec<String>) -> Result<()> {
        self.root.delete(paths).await
    }

    /// Deletes files that nothing names. One that stays behind costs only its space.
    pub(super) async fn discard(&self, paths: Vec<String>) {
        if let Err(error) = self.delete(paths).await {
            tracing::warn!("an unused file stays behind: {error}");
        }
    }

    /// Makes the deletions so far in `folder` survive a loss of power.
    pub(super) async fn sync(&self, folder: &str) -> Result<()> {
        self.folder(folder).sync().await
    }

    /// Removes a table's or a database's folder, so that a crash leaves no part of the rows.
    pub(super) async fn remove_folder(&self, path: &str) -> Result<()> {
        if let Some(dry_run) = &self.dry_run {
            dry_run.set(path, None);
            return Ok(());
        }
        let removed = removal::remove_folder(&self.root, path).await;
        removed.map_err(|error| error.context(format!("cannot remove {path}")))
    }

    /// Waits for the lock of a folder, and calls `on_wait` if that takes time. S3 has no locks, so
    /// they may only save work, never rows.
    ///
    /// Whoever shares a lock is about to write files and commit them. So this is also where a store
    /// on which no commit would be safe is refused.
    pub(super) async fn lock(
        &self,
        folder: &str,
        access: Access,
        on_wait: impl FnOnce(),
    ) -> Result<Lock> {
        if self.dry_run.is_some() {
            return Ok(Lock::default());
        }
        let folder = self.folder(folder);
        if access == Access::Shared {
            folder.check_conditional_puts().await?;
        }
        folder.lock(access, on_wait).await
    }
}

/// A warehouse's location differs from others in two ways: a `file:` URL is unescaped, and `..`
/// undoes the name before it even if that is a link.
fn resolve(location: &str) -> Result<String> {
    let folder = match Url::parse(location) {
        Ok(url) if url.scheme() == "file" => {
            url.to_file_path().map_err(|()| Error::script("it is not on this machine"))?
        }
        _ if location.contains("://") => return Ok(location.to_owned()),
        Ok(url) if location.contains(":/") => {
            let error = Error::unsupported(format!("{}:/ is not supported", url.scheme()));
            return Err(error.with_help("give a local folder, or s3://bucket/folder"));
        }
        _ => PathBuf::from(location),
    };
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(folder).map_err(Error::script)?.components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
    }
    resolved.into_os_string().into_string().map_err(|_| Error::script("its path is not UTF-8"))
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
