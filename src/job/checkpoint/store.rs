//! The folder of one job, on the local disk or on S3.
//!
//! A file appears whole or not at all, is durable once it has, and ends with the CRC-32 of all
//! before that.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::storage::{Access, Folder, Lock, local_path};

/// How long a process that was just killed may take to let go of its lock.
const LOCK_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(in crate::job) struct Store {
    pub(in crate::job) folder: Folder,
    /// What messages call it.
    shown: String,
}

impl Store {
    /// The folder `name` in `root`. The user has spelled the root as `location`.
    pub(in crate::job) fn new(root: &Folder, location: &str, name: &str) -> Self {
        let folder = root.join(name);
        let shown = match local_path(location) {
            Ok(root) => root.join(name).display().to_string(),
            Err(_) => folder.to_string(),
        };
        Self { folder: folder.labelled(format!("checkpoints in {shown}")), shown }
    }

    /// Creates a local folder, and refuses if another copy of the job runs in it.
    pub(super) async fn lock(&self) -> Result<Lock> {
        if self.folder.local_path().is_none() {
            return Ok(Lock::default());
        }
        self.folder.create().await?;
        let locking = tokio::time::timeout(LOCK_WAIT, self.folder.lock(Access::Exclusive, || ()));
        let lock = locking.await.map_err(|_| {
            Error::io(format!("this job is already running, with {self}"))
                .with_help("stop the other copy first")
                .with_help("if it is another job, SET 'pipeline.name' = '…'")
        })??;
        self.folder.delete_scratch_files().await.map_err(mendable)?;
        Ok(lock)
    }

    /// Fails if the folder is not on the local disk. A dry run makes no connection.
    pub(in crate::job) fn check_is_local(&self) -> Result<()> {
        match self.folder.local_path() {
            Some(_) => Ok(()),
            None => Err(Error::io(format!("S3 is not asked for the checkpoint in {self}"))),
        }
    }

    pub(super) async fn list(&self) -> Result<Vec<String>> {
        self.folder.list().await.map_err(mendable)
    }

    /// Gives what [`Self::create_sealed`] was given.
    pub(in crate::job) async fn get_sealed(&self, name: &str) -> Result<Bytes> {
        let damaged = |cause: &str| {
            Error::data(format!("the checkpoint is damaged: {self}/{name} {cause}"))
                .with_help("if you have a copy of that very file, put it back")
                .with_start_over()
        };
        let read = self.folder.read(name).await.map_err(mendable)?;
        let mut bytes = read.ok_or_else(|| damaged("is missing"))?;
        let seal = bytes.split_off(bytes.len().saturating_sub(4));
        let is_whole = !bytes.is_empty() && *seal == crc32fast::hash(&bytes).to_le_bytes();
        if is_whole { Ok(bytes) } else { Err(damaged("does not match its checksum")) }
    }

    /// Creates a file with a checksum at its end. False if the name is taken by other content.
    pub(in crate::job) async fn create_sealed(
        &self,
        name: &str,
        mut bytes: Vec<u8>,
    ) -> Result<bool> {
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        self.folder.put_if_absent(name, bytes.into()).await.map_err(mendable)
    }

    pub(super) async fn remove(&self, names: Vec<String>) -> Result<()> {
        self.folder.delete(names).await.map_err(mendable)
    }

    /// Removes a local folder, if it is empty.
    pub(in crate::job) async fn remove_folder(&self) -> Result<()> {
        // Else a loss of power could bring back a job that has committed.
        self.folder.sync().await.map_err(mendable)?;
        if let Some(folder) = self.folder.local_path() {
            let _ = std::fs::remove_dir(folder);
        }
        Ok(())
    }
}

fn mendable(error: Error) -> Error {
    error.with_help("once that is mended, the job goes on from its last checkpoint")
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
