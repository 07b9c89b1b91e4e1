//! A folder of files as the destination of a job.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use parking_lot::Mutex;

use super::commit::{Commit, LastCommit};
use super::settings::{ENCODING, FileFormat, FileSettings};
use super::writer::Writer;
use super::{listing, location};
use crate::connector::{Home, Owner, PendingCommit, Sink, SinkMemory, SinkMode, TableSpec};
use crate::error::{Error, Result};
use crate::storage::{Folder, S3Settings};

/// Parquet and Arrow files both hold an Arrow schema, and readers refuse one that is nested deeper.
const MAX_DEPTH: usize = 60;

/// The sink of a `filesystem` table. It creates nothing until it is written to.
pub(crate) async fn sink(spec: TableSpec, zone: &str) -> Result<Box<dyn Sink>> {
    let settings = FileSettings::new(&spec)?.in_zone(zone)?;
    if !matches!(settings.format, FileFormat::Text(_)) {
        let storage = format!("the format '{}'", settings.format.name());
        spec.columns.iter().try_for_each(|column| column.check_depth(MAX_DEPTH, &storage))?;
    }
    if settings.encoding.is_some() {
        return Err(Error::unsupported("files are written only in UTF-8")
            .at(spec.options.span(ENCODING))
            .with_help(format!("write to a table that has no '{ENCODING}'")));
    }
    let path = &settings.path;
    let root = std::path::absolute(location::local_path(path)?).map_err(Error::io)?;
    let has_rows = if root.is_dir() {
        !listing::list(path).await?.is_empty()
    } else if root.exists() || path.contains('*') {
        return Err(Error::script(format!("cannot write to {path}, which is not a folder"))
            .at(spec.options.span("path"))
            .with_help("a sink's 'path' is the folder that gets its files"));
    } else {
        false
    };
    let folder = Folder::open(path, &S3Settings::default())?;
    let writer = Writer::new(&spec, settings, root)?;
    Ok(Box::new(FileSink {
        folder,
        has_rows,
        last_commit: None,
        writer: Arc::new(Mutex::new(writer)),
    }))
}

struct FileSink {
    folder: Folder,
    has_rows: bool,
    /// Set if the job takes checkpoints and never ends.
    last_commit: Option<LastCommit>,
    writer: Arc<Mutex<Writer>>,
}

impl FileSink {
    /// Runs `work` on a thread that may wait for the disk.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let writer = Arc::clone(&self.writer);
        let outcome = tokio::task::spawn_blocking(move || {
            let mut writer = writer.lock();
            work(&mut writer).map_err(|e| e.context(format!("cannot write to {}", writer.path())))
        });
        outcome.await.map_err(Error::internal)?
    }
}

#[async_trait]
impl Sink for FileSink {
    fn mode(&self) -> SinkMode {
        SinkMode::Append
    }

    fn keep_within(&mut self, memory: SinkMemory) {
        self.writer.lock().keep_within(memory);
    }

    fn home(&self) -> Option<Home> {
        Some(Home {
            table: self.folder.clone(),
            root: self.folder.clone(),
            has_rows: self.has_rows,
        })
    }

    async fn resume(&mut self, owner: &Owner, last: Option<PendingCommit>) -> Result<()> {
        // Every commit is prepared in the folder, and so creates it.
        if last.is_some() && self.folder.local_path().is_some_and(|folder| !folder.is_dir()) {
            let folder = &self.folder;
            let message =
                format!("the job has written its earlier rows to another folder than {folder}");
            return Err(Error::data(message).with_help("put the 'path' back").with_start_over());
        }
        let Commit { number, files } =
            last.as_ref().map(Commit::decode).transpose()?.unwrap_or_default();
        self.last_commit = (!owner.is_bounded).then(|| LastCommit::new(&self.folder, &owner.user));
        // The table of the dropped rows is given no commit once it has all its rows.
        if let Some(last_commit) = self.last_commit.as_ref().filter(|_| last.is_some()) {
            last_commit.check_is_not_after(number).await?;
        }
        let owner = owner.clone();
        self.run(move |writer| writer.resume(&owner, files)).await
    }

    async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        self.run(move |writer| writer.write(&rows)).await
    }

    async fn prepare(&mut self, number: u64) -> Result<PendingCommit> {
        Commit { number, files: self.run(Writer::prepare).await? }.encode()
    }

    async fn commit(&mut self, pending: PendingCommit) -> Result<()> {
        let Commit { number, files } = Commit::decode(&pending)?;
        if let Some(last_commit) = self.last_commit.as_ref().filter(|_| !files.is_empty()) {
            last_commit.set(number).await?;
        }
        self.run(move |writer| writer.commit(&files)).await
    }

    async fn abort(&mut self) {
        let abort = self.run(|writer| {
            writer.abort();
            Ok(())
        });
        // Should the thread be lost, dropping the sink cleans up.
        let _ = abort.await;
    }
}
