//! A folder of files as the destination of a job.

use arrow::array::{Int8Array, RecordBatch};
use arrow::compute::concat_batches;
use async_trait::async_trait;
use tokio::sync::OwnedMutexGuard;
use windrow_udtf::Change;

use super::commit::{Commit, LastCommit};
use super::settings::{ENCODING, FileFormat, FileSettings};
use super::writer::Writer;
use super::{listing, location};
use crate::connector::background::{Background, blocking};
use crate::connector::buffer::held_bytes;
use crate::connector::deferred::with_changes;
use crate::connector::{Home, Owner, PendingCommit, Sink, SinkMemory, SinkMode, TableSpec};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::storage::{Folder, S3Settings};

/// Parquet and Arrow files both hold an Arrow schema, and readers refuse one that is nested deeper.
const MAX_DEPTH: usize = 60;

/// The rows that are collected for one task of the writer.
const TASK_BYTES: usize = 4 << 20;

/// The sink of a `filesystem` table. It creates nothing until it is written to.
pub(crate) async fn sink(spec: TableSpec, zone: &str) -> Result<Box<dyn Sink>> {
    let settings = FileSettings::new(&spec)?.in_zone(zone)?;
    if !matches!(settings.format, FileFormat::Text(_)) {
        let storage = format!("the format '{}'", settings.format.name());
        spec.columns.iter().try_for_each(|column| column.check_depth(MAX_DEPTH, &storage))?;
    }
    let takes_changes = settings.format.cdc().map(Format::check_writable).transpose()?.is_some();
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
        takes_changes,
        last_commit: None,
        memory: SinkMemory::default(),
        rows: Vec::new(),
        size_bytes: 0,
        writer: Background::new(writer),
    }))
}

struct FileSink {
    folder: Folder,
    has_rows: bool,
    takes_changes: bool,
    /// Set if the job takes checkpoints and never ends.
    last_commit: Option<LastCommit>,
    memory: SinkMemory,
    /// The rows for the writer's next task.
    rows: Vec<RecordBatch>,
    size_bytes: usize,
    writer: Background<Writer>,
}

impl FileSink {
    async fn add(&mut self, rows: RecordBatch) -> Result<()> {
        self.size_bytes += held_bytes(rows.columns())?;
        self.rows.push(rows);
        if self.size_bytes >= TASK_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Hands the rows so far to the writer, once it is done with those before them.
    async fn flush(&mut self) -> Result<()> {
        let Self { memory, rows, size_bytes, writer, .. } = self;
        let write = writer.start(|mut writer| {
            writer.keep_within(memory.clone());
            let rows = std::mem::take(rows);
            *size_bytes = 0;
            run(writer, move |writer| match rows.first() {
                Some(first) => writer.write(&concat_batches(first.schema_ref(), &rows)?),
                None => Ok(()),
            })
        });
        write.await
    }
}

/// Runs `work` on a thread that may wait for the disk.
async fn run<T: Send + 'static>(
    mut writer: OwnedMutexGuard<Writer>,
    work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
) -> Result<T> {
    blocking(move || {
        work(&mut writer).map_err(|e| e.context(format!("cannot write to {}", writer.path())))
    })
    .await
}

#[async_trait]
impl Sink for FileSink {
    fn mode(&self) -> SinkMode {
        if self.takes_changes { SinkMode::Retract } else { SinkMode::Append }
    }

    fn keep_within(&mut self, memory: SinkMemory) {
        self.memory = memory;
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
        run(self.writer.lock_owned().await, move |writer| writer.resume(&owner, files)).await
    }

    async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        if !self.takes_changes {
            return self.add(rows).await;
        }
        let inserts = Int8Array::from_value(Change::Insert as i8, rows.num_rows());
        self.write_changes(rows, inserts).await
    }

    async fn write_changes(&mut self, rows: RecordBatch, changes: Int8Array) -> Result<()> {
        self.add(with_changes(&rows, changes)?).await
    }

    async fn prepare(&mut self, number: u64) -> Result<PendingCommit> {
        self.flush().await?;
        self.writer.finish().await?;
        Commit { number, files: run(self.writer.lock_owned().await, Writer::prepare).await? }
            .encode()
    }

    async fn commit(&mut self, pending: PendingCommit) -> Result<()> {
        let Commit { number, files } = Commit::decode(&pending)?;
        if let Some(last_commit) = self.last_commit.as_ref().filter(|_| !files.is_empty()) {
            last_commit.set(number).await?;
        }
        run(self.writer.lock_owned().await, move |writer| writer.commit(&files)).await
    }

    async fn abort(&mut self) {
        // Whatever has failed there, its files go too.
        let _ = self.writer.finish().await;
        (self.rows, self.size_bytes) = (Vec::new(), 0);
        let abort = run(self.writer.lock_owned().await, |writer| {
            writer.abort();
            Ok(())
        });
        // Should the thread be lost, dropping the sink cleans up.
        let _ = abort.await;
    }
}
