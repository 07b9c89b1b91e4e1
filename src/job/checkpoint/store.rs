//! The folder of one job, on the local disk or in an object store.
//!
//! An object appears whole or not at all, is durable once it has, and ends with the CRC-32 of all
//! before that.

use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use crate::disk;
use crate::error::{Error, Result};
use crate::outage::Outage;

/// Where a local object is written and synced before it gets its name.
const DRAFT: &str = "draft-";

/// How long a process that was just killed may take to let go of its lock.
const LOCK_WAIT: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(in crate::job) struct Store {
    pub(in crate::job) objects: Arc<dyn ObjectStore>,
    place: Place,
    /// What messages call it.
    shown: String,
}

#[derive(Clone)]
enum Place {
    Local(PathBuf),
    /// With the test for an error that passes.
    Remote(Path, fn(&object_store::Error) -> bool),
}

/// The operating system's lock on a local folder. It ends with the process, however that ends.
pub(super) struct Lock {
    _folder: Option<File>,
}

impl Store {
    pub(super) fn local(root: &LocalPath, name: &str) -> Result<Self> {
        let folder = std::path::absolute(root.join(name)).map_err(Error::io)?;
        let shown = root.join(name).display().to_string();
        Ok(Self { objects: Arc::new(LocalFileSystem::new()), place: Place::Local(folder), shown })
    }

    pub(super) fn remote(
        objects: Arc<dyn ObjectStore>,
        folder: Path,
        shown: String,
        is_transient: fn(&object_store::Error) -> bool,
    ) -> Self {
        Self { objects, place: Place::Remote(folder, is_transient), shown }
    }

    /// Creates a local folder, and refuses if another copy of the job runs in it.
    pub(super) async fn lock(&self) -> Result<Lock> {
        let Place::Local(folder) = &self.place else { return Ok(Lock { _folder: None }) };
        let failed =
            |error: io::Error| Error::io(format!("cannot keep checkpoints in {self}: {error}"));
        let changed = disk::folders_changed_by(folder);
        fs::create_dir_all(folder).map_err(failed)?;
        disk::sync(changed).await.map_err(failed)?;
        let (handle, began) = (File::open(folder).map_err(failed)?, Instant::now());
        loop {
            match handle.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_WAIT => {
                    tokio::time::sleep(LOCK_POLL).await;
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::io(format!("this job is already running, with {self}"))
                        .with_help("stop the other copy first")
                        .with_help("if it is another job, SET 'pipeline.name' = '…'"));
                }
            }
        }
        for entry in fs::read_dir(folder).map_err(failed)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(DRAFT) {
                fs::remove_file(entry.path()).map_err(failed)?;
            }
        }
        Ok(Lock { _folder: Some(handle) })
    }

    /// Whether the job has ever run. It fails where that would take a connection.
    pub(super) fn has_folder(&self) -> Result<bool> {
        match &self.place {
            Place::Local(folder) => Ok(folder.is_dir()),
            Place::Remote(..) => {
                Err(Error::io(format!("S3 is not asked for the checkpoint in {self}")))
            }
        }
    }

    pub(super) async fn list(&self) -> Result<Vec<String>> {
        let folder = self.folder()?;
        let listing = self.ask("list", || self.objects.list_with_delimiter(Some(&folder))).await;
        let objects = listing.map_err(|error| self.failed("list", &error))?.objects;
        Ok(objects.iter().filter_map(|it| Some(it.location.filename()?.to_owned())).collect())
    }

    /// Gives what [`Self::create_sealed`] was given.
    pub(in crate::job) async fn get_sealed(&self, name: &str) -> Result<Bytes> {
        let damaged = |cause: &str| {
            Error::data(format!("the checkpoint is damaged: {self}/{name} {cause}"))
                .with_help("if you have a copy of that very file, put it back")
                .with_start_over()
        };
        let mut bytes = match self.get(&self.folder()?.join(name)).await {
            Ok(bytes) => bytes,
            Err(object_store::Error::NotFound { .. }) => return Err(damaged("is missing")),
            Err(error) => return Err(self.failed("read", &error)),
        };
        let seal = bytes.split_off(bytes.len().saturating_sub(4));
        let is_whole = !bytes.is_empty() && *seal == crc32fast::hash(&bytes).to_le_bytes();
        if is_whole { Ok(bytes) } else { Err(damaged("does not match its checksum")) }
    }

    /// False if the name is taken by other content.
    pub(in crate::job) async fn create_sealed(
        &self,
        name: &str,
        mut bytes: Vec<u8>,
    ) -> Result<bool> {
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let (bytes, path) = (Bytes::from(bytes), self.folder()?.join(name));
        let created = match &self.place {
            Place::Local(folder) => self.create_on_disk(folder, name, bytes.clone()).await?,
            Place::Remote(..) => {
                let put =
                    || self.objects.put_opts(&path, bytes.clone().into(), PutMode::Create.into());
                self.ask("write", put).await.map(drop)
            }
        };
        let is_ours = match created {
            // An attempt whose answer was lost may have worked.
            Err(object_store::Error::AlreadyExists { .. }) => match self.get(&path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(false),
                stored => stored.map(|stored| stored == bytes),
            },
            created => created.map(|()| true),
        };
        is_ours.map_err(|error| self.failed("write", &error))
    }

    /// The library syncs nothing.
    async fn create_on_disk(
        &self,
        folder: &LocalPath,
        name: &str,
        bytes: Bytes,
    ) -> Result<object_store::Result<()>> {
        let (root, draft) = (self.folder()?, format!("{DRAFT}{name}"));
        let (from, to) = (root.clone().join(draft.as_str()), root.join(name));
        let unwritten = |error: &(dyn std::error::Error + 'static)| self.failed("write", error);
        self.objects.put(&from, bytes.into()).await.map_err(|error| unwritten(&error))?;
        disk::sync(vec![folder.join(&draft)]).await.map_err(|error| unwritten(&error))?;
        let renamed = self.objects.rename_if_not_exists(&from, &to).await;
        disk::sync(vec![folder.to_owned()]).await.map_err(|error| unwritten(&error))?;
        Ok(renamed)
    }

    pub(super) async fn remove(&self, names: Vec<String>) -> Result<()> {
        let folder = self.folder()?;
        let remove_all = || {
            let paths: Vec<_> =
                names.iter().map(|it| Ok(folder.clone().join(it.as_str()))).collect();
            let removed = self.objects.delete_stream(stream::iter(paths).boxed());
            let is_news = |it: &_| !matches!(it, Err(object_store::Error::NotFound { .. }));
            removed.filter(move |it| std::future::ready(is_news(it))).try_collect::<Vec<_>>()
        };
        self.ask("remove old", remove_all)
            .await
            .map(drop)
            .map_err(|e| self.failed("remove old", &e))
    }

    /// Removes a local folder, if it is empty.
    pub(super) async fn remove_folder(&self) -> Result<()> {
        let Place::Local(folder) = &self.place else { return Ok(()) };
        // Else a loss of power could bring back a job that has committed.
        disk::sync(vec![folder.clone()])
            .await
            .map_err(|error| self.failed("remove old", &error))?;
        let _ = fs::remove_dir(folder);
        Ok(())
    }

    async fn get(&self, path: &Path) -> object_store::Result<Bytes> {
        self.ask("read", || async { self.objects.get(path).await?.bytes().await }).await
    }

    fn folder(&self) -> Result<Path> {
        match &self.place {
            Place::Remote(folder, _) => Ok(folder.clone()),
            Place::Local(folder) => {
                Path::from_filesystem_path(folder).map_err(|error| self.failed("find", &error))
            }
        }
    }

    /// Repeats `request` for as long as the store is away. `verb` goes before "checkpoints".
    async fn ask<T, F>(&self, verb: &str, request: impl Fn() -> F) -> object_store::Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let mut outage = Outage::new(format!("{verb} checkpoints in {self}"));
        loop {
            match (request().await, &self.place) {
                (Err(error), Place::Remote(_, is_transient)) if is_transient(&error) => {
                    let cause = first_cause(&error).to_string();
                    outage.wait(cause).await;
                }
                (answer, _) => return answer.inspect(|_| outage.end()),
            }
        }
    }

    fn failed(&self, verb: &str, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::io(format!("cannot {verb} checkpoints in {self}: {}", first_cause(error)))
            .with_help("once that is mended, the job goes on from its last checkpoint")
    }
}

fn first_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
