//! Local copies of data files, in which a key is found without reading the rest.
//!
//! The keys of one commit lie all over a table, and touch nearly every page of its Parquet files. So
//! the first search in a file copies it to a temporary file of small Arrow blocks, as Java's lookup
//! compaction does. The last key of each block stays in memory, and a search then costs one block
//! for each key, however large the table is.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Seek};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use futures::TryStreamExt;
use paimon::arrow::build_target_arrow_schema;
use paimon::spec::{DataFileMeta, TableSchema};
use parking_lot::Mutex;

use crate::connector::SinkMemory;
use crate::connector::background::blocking;
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::rows::{Merger, Records};
use crate::connector::paimon::{layout, options};
use crate::error::{Error, Result};
use crate::options::duration_ms;

const BLOCK_ROWS: usize = 128;

/// Each copy is an open file with no name, so that it is gone with the process.
const MAX_FILES: usize = 256;

/// Java's default for how long a copy is kept without a search.
const RETENTION: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct LookupFiles {
    pub(super) memory: SinkMemory,
    /// By the name of the data file, each with the time of its last search.
    files: Mutex<HashMap<String, (Arc<LookupFile>, Instant)>>,
}

impl LookupFiles {
    /// The copy of `file`, in the present columns of the table.
    pub(super) async fn get(
        &self,
        handle: &Handle,
        bucket: &Bucket,
        file: &DataFileMeta,
        merger: &Arc<Merger>,
    ) -> Result<Arc<LookupFile>> {
        let known = self.files.lock().get(&file.file_name).map(|(copy, _)| Arc::clone(copy));
        let copy = match known.filter(|copy| copy.schema_id == handle.schema().id()) {
            Some(copy) => copy,
            None => {
                let temporary = self.memory.spill_file()?;
                Arc::new(LookupFile::copy(handle, bucket, file, merger, temporary).await?)
            }
        };
        let mut files = self.files.lock();
        files.insert(file.file_name.clone(), (Arc::clone(&copy), Instant::now()));
        let max_bytes = options::effective(handle.schema(), "lookup.cache-max-disk-size");
        let max_bytes = max_bytes.and_then(options::parse_size).map_or(u64::MAX, |it| it as u64);
        while files.len() > MAX_FILES
            || files.values().map(|it| it.0.bytes).sum::<u64>() > max_bytes
        {
            let idlest = files.iter().min_by_key(|(_, (_, searched))| *searched);
            let Some(name) = idlest.map(|(name, _)| name.clone()) else { break };
            files.remove(&name);
        }
        Ok(copy)
    }

    pub(super) fn remove(&self, data_file: &str) {
        self.files.lock().remove(data_file);
    }

    /// Drops the copies that have had no search for long.
    pub(super) fn remove_idle(&self, table: &TableSchema) {
        let retention = options::effective(table, "lookup.cache-file-retention");
        let retention = retention.and_then(duration_ms).map(|ms| ms.unsigned_abs());
        let retention = retention.map_or(RETENTION, Duration::from_millis);
        self.files.lock().retain(|_, (_, searched)| searched.elapsed() < retention);
    }
}

pub(super) struct LookupFile {
    schema_id: i64,
    blocks: Mutex<FileReader<File>>,
    /// For each block, its last key and the position of its first row in the data file.
    index: Vec<(Box<[u8]>, u32)>,
    bytes: u64,
}

/// What a search has found, in the order of the keys.
pub(super) struct Found {
    pub(super) records: Records,
    /// The position of each record in the data file.
    pub(super) positions: Vec<u32>,
}

impl LookupFile {
    async fn copy(
        handle: &Handle,
        bucket: &Bucket,
        file: &DataFileMeta,
        merger: &Arc<Merger>,
        temporary: File,
    ) -> Result<Self> {
        let failed =
            |error: Error| error.context("cannot copy a data file for a lookup compaction");
        let schema = build_target_arrow_schema(&layout::record_fields(handle.schema()))?;
        let compact = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
        let writer = FileWriter::try_new_with_options(BufWriter::new(temporary), &schema, compact)?;
        let (mut copy, mut position) = ((writer, Vec::new()), 0);
        let mut batches = handle.read_unmerged(bucket, file).await?;
        while let Some(records) = batches.try_next().await? {
            let (rows, merger, schema) =
                (records.rows.num_rows(), Arc::clone(merger), Arc::clone(&schema));
            let write = move || {
                let (mut writer, mut index) = copy;
                let batch = RecordBatch::try_new(schema, records.columns())?;
                let keys = merger.slice(records, 0)?;
                for start in (0..rows).step_by(BLOCK_ROWS) {
                    let length = BLOCK_ROWS.min(rows - start);
                    writer.write(&batch.slice(start, length))?;
                    index.push((keys.key(start + length - 1).into(), (position + start) as u32));
                }
                Ok((writer, index))
            };
            copy = blocking(write).await.map_err(failed)?;
            position += rows;
        }
        let ((writer, index), schema_id) = (copy, handle.schema().id());
        let finish = move || {
            let mut temporary = writer.into_inner()?.into_inner().map_err(Error::io)?;
            let bytes = temporary.stream_position().map_err(Error::io)?;
            Ok(Self {
                schema_id,
                blocks: FileReader::try_new(temporary, None)?.into(),
                index,
                bytes,
            })
        };
        blocking(finish).await.map_err(failed)
    }

    /// The records with any of the `keys`, which ascend. It blocks.
    pub(super) fn find(&self, keys: &[Box<[u8]>], merger: &Merger) -> Result<Found> {
        let (mut blocks, mut rest) = (self.blocks.lock(), keys);
        let (mut parts, mut positions) = (vec![Records::none(&merger.schema)], Vec::new());
        while let Some(first) = rest.first() {
            let at = self.index.partition_point(|(last_key, _)| last_key < first);
            let Some((last_key, first_position)) = self.index.get(at) else { break };
            let within;
            (within, rest) = rest.split_at(rest.partition_point(|key| key <= last_key).max(1));
            blocks.set_index(at)?;
            let block =
                blocks.next().ok_or_else(|| Error::internal("a lookup file is short"))??;
            let block = merger.slice(Records::from_columns(block), 0)?;
            let mut places = Vec::new();
            for key in within {
                let row = block.partition_point(|other| other < &key[..]);
                if row < block.rows.end && block.key(row) == &key[..] {
                    places.push((0, row));
                    positions.push(first_position + row as u32);
                }
            }
            if !places.is_empty() {
                parts.push(Records::interleave(&[&block.records], &places)?);
            }
        }
        Ok(Found { records: Records::concat(&parts)?, positions })
    }
}
