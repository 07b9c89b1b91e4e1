//! Writes a table's rows to files, a file at a time for each partition.
//!
//! The first partitions get an open file each. The rows of any further ones wait in a
//! [`PartitionBuffer`], and their files are written one after another: before a commit, or once there
//! are enough rows to fill them. A partition is never in both places, so its rows keep their order.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;

use super::encoder::Encoder;
use super::hive;
use super::settings::{FileFormat, FileSettings};
use super::staging::{StagedFile, Staging};
use crate::connector::buffer::{PartitionBuffer, PartitionRows};
use crate::connector::{Owner, SinkMemory, TableSpec};
use crate::error::{Error, Result};
use crate::format::text::{self, Style};

/// The most that the rows in the buffer take, however high the memory limit. Those in the open files
/// take up to twice as much.
const MAX_BUFFER_BYTES: usize = 64 << 20;

/// With more, a batch would have only a few rows for each.
const MAX_OPEN_FILES: usize = 128;

/// The most rows that are written between two looks at a file's size.
const MAX_SLICE_ROWS: usize = 64 << 10;

pub(super) struct Writer {
    settings: FileSettings,
    /// The positions of the partition keys, outermost first, and of the other columns.
    keys: Vec<usize>,
    stored: Vec<usize>,
    /// The file that is being written in each folder.
    open: BTreeMap<String, OpenFile>,
    /// The rows of other folders, and the number that it knows each folder by.
    buffer: PartitionBuffer,
    buffered_folders: HashMap<String, u64>,
    memory: SinkMemory,
    finished: Vec<StagedFile>,
    staging: Staging,
    is_checkpointed: bool,
}

struct OpenFile {
    staged: StagedFile,
    encoder: Encoder,
    rows: u64,
    /// Whether it has had no row since the buffer was last full.
    is_idle: bool,
}

impl Writer {
    /// `root` is the table's folder.
    pub(super) fn new(spec: &TableSpec, settings: FileSettings, root: PathBuf) -> Result<Self> {
        let schema = spec.schema();
        let keys = spec.partition_keys.iter().map(|key| schema.index_of(key));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        // The kinds of change follow the table's columns.
        let columns = spec.columns.len() + usize::from(settings.format.cdc().is_some());
        Ok(Self {
            settings,
            stored: (0..columns).filter(|column| !keys.contains(column)).collect(),
            keys,
            open: BTreeMap::new(),
            buffer: PartitionBuffer::default(),
            buffered_folders: HashMap::new(),
            memory: SinkMemory::default(),
            finished: Vec::new(),
            staging: Staging::new(root),
            is_checkpointed: false,
        })
    }

    pub(super) fn path(&self) -> &str {
        &self.settings.path
    }

    pub(super) fn keep_within(&mut self, memory: SinkMemory) {
        self.memory = memory;
    }

    pub(super) fn resume(&mut self, owner: &Owner, mut files: Vec<StagedFile>) -> Result<()> {
        if self.settings.delays_success && !owner.is_bounded {
            return Err(Error::unsupported("a job that never ends cannot delay a success file")
                .with_help(
                    "leave out 'sink.partition-commit.trigger' and '….delay', or the policy",
                ));
        }
        self.is_checkpointed = true;
        self.staging.take_back_partial_commits()?;
        self.staging.belong_to(&owner.user);
        for gone in files.extract_if(.., |file| !self.staging.has(file)) {
            let path = self.staging.public_path(&gone);
            tracing::warn!(
                "{} is gone: unless a reader has moved it, its rows are lost",
                path.display()
            );
        }
        if !files.is_empty() {
            self.staging.publish(&files, self.settings.success_file.as_deref())?;
        }
        self.staging.remove_leftovers();
        Ok(())
    }

    pub(super) fn commit(&mut self, files: &[StagedFile]) -> Result<()> {
        let marker = self.settings.success_file.as_deref();
        if self.is_checkpointed {
            return self.staging.publish(files, marker);
        }
        self.staging.take_back_partial_commits()?;
        self.staging.publish_once(files, marker)
    }

    pub(super) fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let stored = rows.project(&self.stored)?;
        if self.keys.is_empty() {
            self.append("", &stored)?;
        } else {
            self.distribute(&stored, self.rows_by_folder(rows)?)?;
        }
        if self.buffer.memory_bytes() >= self.buffer_bytes() {
            self.make_room()?;
        }
        self.limit_memory()
    }

    fn buffer_bytes(&self) -> usize {
        self.memory.share_bytes().min(MAX_BUFFER_BYTES)
    }

    /// Gives the rows of each folder to its file, or else to the buffer.
    fn distribute(
        &mut self,
        rows: &RecordBatch,
        folders: BTreeMap<String, Vec<u32>>,
    ) -> Result<()> {
        let max_open = match self.settings.format {
            FileFormat::Parquet(_) => self.memory.parquet_encoders(rows.schema_ref().fields()),
            FileFormat::Arrow | FileFormat::Text(_) => usize::MAX,
        };
        let (mut buffered, mut numbers) = (Vec::new(), Vec::new());
        for (folder, positions) in folders {
            let has_room = self.open.len() < max_open.min(MAX_OPEN_FILES);
            if self.open.contains_key(&folder)
                || (has_room && !self.buffered_folders.contains_key(&folder))
            {
                self.append(&folder, &take_record_batch(rows, &UInt32Array::from(positions))?)?;
            } else {
                let next = self.buffered_folders.len() as u64;
                let number = *self.buffered_folders.entry(folder).or_insert(next);
                buffered.extend(positions);
                numbers.resize(buffered.len(), number);
            }
        }
        self.buffer.add(take_record_batch(rows, &UInt32Array::from(buffered))?, numbers)
    }

    /// Frees the memory of the buffer. Idle files end too, so that input which moves on from one
    /// partition to the next is mostly written directly.
    fn make_room(&mut self) -> Result<()> {
        let idle = self.open.extract_if(.., |_, file| std::mem::replace(&mut file.is_idle, true));
        Vec::from_iter(idle).into_iter().try_for_each(|(_, file)| self.finish(file))?;
        match self.buffer.partition_bytes() as u64 >= self.settings.file_size_bytes {
            true => self.write_buffer(),
            false => self.buffer.spill(&self.memory),
        }
    }

    fn write_buffer(&mut self) -> Result<()> {
        let mut folders = vec![String::new(); self.buffered_folders.len()];
        for (folder, number) in self.buffered_folders.drain() {
            folders[number as usize] = folder;
        }
        let mut buffered = self.buffer.drain()?.peekable();
        while let Some(PartitionRows { partition, rows, .. }) = buffered.next().transpose()? {
            let folder = &folders[partition as usize];
            self.append(folder, &rows)?;
            if matches!(buffered.peek(), Some(Ok(next)) if next.partition == partition) {
                self.limit_memory()?;
            } else if let Some(file) = self.open.remove(folder) {
                self.finish(file)?;
            }
        }
        Ok(())
    }

    fn rows_by_folder(&self, rows: &RecordBatch) -> Result<BTreeMap<String, Vec<u32>>> {
        let texts = self.keys.iter().map(|key| text::scalars(rows.column(*key), Style::STORED));
        let texts = texts.collect::<Result<Vec<_>>>()?;
        let mut folders = BTreeMap::<String, Vec<u32>>::new();
        let mut folder = String::new();
        for row in 0..rows.num_rows() {
            folder.clear();
            for (key, texts) in self.keys.iter().zip(&texts) {
                let key = rows.schema_ref().field(*key).name();
                let value = texts.is_valid(row).then(|| texts.value(row));
                hive::push_folder(key, value, &self.settings.default_partition, &mut folder);
            }
            match folders.get_mut(&folder) {
                Some(positions) => positions.push(row as u32),
                None => drop(folders.insert(folder.clone(), vec![row as u32])),
            }
        }
        Ok(folders)
    }

    fn append(&mut self, folder: &str, rows: &RecordBatch) -> Result<()> {
        let file_size_bytes = self.settings.file_size_bytes;
        let mut written = 0;
        while written < rows.num_rows() {
            let mut file = match self.open.remove(folder) {
                Some(file) => file,
                None => {
                    let (staged, path) =
                        self.staging.create(folder, self.settings.format.extension())?;
                    OpenFile {
                        staged,
                        encoder: Encoder::new(&self.settings, rows, path)?,
                        rows: 0,
                        is_idle: false,
                    }
                }
            };
            let count = file.rows_that_fit(file_size_bytes).min(rows.num_rows() - written);
            file.encoder.write(&rows.slice(written, count))?;
            (file.rows, file.is_idle) = (file.rows + count as u64, false);
            written += count;
            if file.encoder.size_bytes() < file_size_bytes {
                self.open.insert(folder.to_owned(), file);
            } else {
                self.finish(file)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, file: OpenFile) -> Result<()> {
        file.encoder.finish()?;
        self.finished.push(file.staged);
        Ok(())
    }

    /// Flushes the fullest files until half of the limit is free.
    fn limit_memory(&mut self) -> Result<()> {
        let limit_bytes = 2 * self.buffer_bytes();
        let mut total: usize = self.open.values().map(|file| file.encoder.buffered_bytes()).sum();
        if total <= limit_bytes {
            return Ok(());
        }
        let mut encoders: Vec<_> = self.open.values_mut().map(|file| &mut file.encoder).collect();
        encoders.sort_by_cached_key(|encoder| encoder.buffered_bytes());
        while total > limit_bytes / 2
            && let Some(fullest) = encoders.pop()
        {
            total -= fullest.buffered_bytes();
            fullest.flush()?;
        }
        Ok(())
    }

    pub(super) fn prepare(&mut self) -> Result<Vec<StagedFile>> {
        std::mem::take(&mut self.open).into_values().try_for_each(|file| self.finish(file))?;
        self.write_buffer()?;
        self.staging.sync()?;
        if self.is_checkpointed {
            self.staging.spare();
        }
        Ok(std::mem::take(&mut self.finished))
    }

    pub(super) fn abort(&mut self) {
        self.open.clear();
        (self.buffer, self.buffered_folders) = Default::default();
        self.finished.clear();
        self.staging.discard();
    }
}

impl OpenFile {
    /// How many more rows fill half of the room up to `limit_bytes`, judging by those so far.
    fn rows_that_fit(&self, limit_bytes: u64) -> usize {
        const GUESSED_ROW_BYTES: u64 = 1024;
        let size = self.encoder.size_bytes();
        let row_bytes = size.checked_div(self.rows).unwrap_or(GUESSED_ROW_BYTES).max(1);
        (limit_bytes.saturating_sub(size) / 2 / row_bytes).clamp(1, MAX_SLICE_ROWS as u64) as usize
    }
}
