//! The portions in which a writer's rows become files.
//!
//! Every bucket that a portion has rows of gets a file. Rows of few buckets are therefore one portion.
//! Rows of many are sorted by *group*, which is a partition, or a bucket if partitions have many. A
//! portion then has only some of the groups. Until there are enough rows for files of a useful size,
//! they wait on disk.
//!
//! The crate's writer has all the files of an append table open from their first row, so such a
//! portion has no more than may be open at once.
//!
//! If the primary key lacks a partition key, a key's rows may be in several groups and must still
//! keep their order. From its first move on, a key's rows go to a last group of their own.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Int8Array, RecordBatch};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use paimon::spec::VALUE_KIND_FIELD_NAME;
use windrow_udtf::Change;

use super::partitioner;
use crate::connector::SinkMemory;
use crate::connector::buffer::{PartitionBuffer, PartitionRows};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::options;
use crate::error::Result;

/// The most files that are open at once, and the most that one buffer of rows is divided into.
const MAX_FILES: usize = 64;

/// What a file holds while it stays open between two portions: up to a part of an upload to S3.
const OPEN_FILE_BYTES: usize = 8 << 20;

/// The most buckets in a portion of a table with a primary key. After each portion the crate looks
/// at all the buckets that it has ever had, so portions must be few.
const MAX_KEYED_BUCKETS: usize = 1024;

/// Rows that have gone to disk stay until each file gets this part of a buffer.
const SPILLED_FILES_PER_BUFFER: usize = 4;

/// The group of the keys that have moved. No hash is as high.
const MOVED: u64 = u64::MAX;

/// The crate cuts each batch into one for every bucket. Where it may meet thousands of buckets,
/// batches have so many rows, lest the pieces take more memory than their values.
const LARGE_BATCH_ROWS: usize = 64 << 10;

type Portions = Box<dyn Iterator<Item = Result<Vec<RecordBatch>>> + Send>;

/// How many files may be written at the same time, and how many may stay open between two portions.
#[derive(Clone, Copy)]
pub(super) struct FileLimits {
    pub(super) at_once: usize,
    pub(super) kept_open: usize,
}

pub(super) struct WriteBuffer {
    handle: Handle,
    /// That of the rows, without their kinds of change.
    schema: SchemaRef,
    memory: SinkMemory,
    max_bytes: usize,
    /// The rows that wait for more of their groups.
    sorted: PartitionBuffer,
    /// If keys can move: by the hash of each key in `sorted`, the group of its last row.
    last_groups: HashMap<u64, u64>,
}

impl WriteBuffer {
    pub(super) fn new(handle: &Handle, schema: SchemaRef, memory: SinkMemory) -> Self {
        Self {
            handle: handle.clone(),
            schema,
            memory,
            max_bytes: options::BufferLimits::of(handle.schema()).usual_bytes,
            sorted: PartitionBuffer::default(),
            last_groups: HashMap::new(),
        }
    }

    pub(super) fn keep_within(&mut self, memory: SinkMemory) {
        self.memory = memory;
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(&self.handle, Arc::clone(&self.schema), self.memory.clone());
    }

    pub(super) fn max_open_files(&self) -> usize {
        self.memory.parquet_encoders(self.schema.fields()).min(MAX_FILES)
    }

    pub(super) fn file_limits(&self) -> FileLimits {
        let at_once = self.max_open_files();
        FileLimits { at_once, kept_open: at_once.min(self.memory.share_bytes() / OPEN_FILE_BYTES) }
    }

    fn keys_move(&self) -> bool {
        options::moves_between_partitions(self.handle.schema())
    }

    /// The buckets of a group, or `None` if each bucket is a group. Dynamic buckets count as one,
    /// since a partition gets another only after millions of keys.
    fn buckets_per_group(&self) -> Option<usize> {
        let buckets = self.handle.schema().core_options().bucket().max(1) as usize;
        (buckets <= self.max_open_files()).then_some(buckets)
    }

    /// Gives the rows that wait, and `batches`. If it `may_spill`, it may move them to the disk
    /// instead, and give none.
    pub(super) fn portions(
        &mut self,
        batches: Vec<RecordBatch>,
        may_spill: bool,
    ) -> Result<Portions> {
        let buckets = self.buckets_per_group().unwrap_or(1);
        let (max_groups, has_spilled) = (self.max_open_files() / buckets, !self.sorted.is_empty());
        let portions: Portions = if !has_spilled && self.has_at_most(max_groups, &batches)? {
            Box::new((!batches.is_empty()).then_some(Ok(batches)).into_iter())
        } else {
            batches.into_iter().try_for_each(|rows| self.sort_in(rows))?;
            let would_be_small = match has_spilled {
                true => {
                    self.sorted.partition_bytes() / buckets
                        < self.max_bytes / SPILLED_FILES_PER_BUFFER
                }
                false => self.sorted.partitions().len() * buckets > MAX_FILES,
            };
            if may_spill && would_be_small {
                self.sorted.spill(&self.memory)?;
                return Ok(Box::new(std::iter::empty()));
            }
            self.last_groups = HashMap::new();
            let max_groups = match self.handle.is_keyed() {
                // A move deletes from any partition, so more portions would only mean more files.
                true if self.keys_move() => usize::MAX,
                true => MAX_KEYED_BUCKETS / buckets,
                false => max_groups,
            };
            Box::new(portions(self.sorted.drain()?, max_groups, self.max_bytes))
        };
        Ok(match self.keys_move() {
            true => Box::new(portions.map(|portion| in_large_batches(portion?))),
            false => portions,
        })
    }

    fn has_at_most(&self, max_groups: usize, batches: &[RecordBatch]) -> Result<bool> {
        if self.handle.schema().partition_keys().is_empty() && self.buckets_per_group().is_some() {
            return Ok(true);
        }
        let mut groups = HashSet::new();
        for rows in batches {
            groups.extend(self.groups(rows)?.chunk_by(u64::eq).map(|same| same[0]));
            if groups.len() > max_groups {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A hash of the group of each row. Two groups with one hash are merely written together.
    fn groups(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        match self.buckets_per_group() {
            Some(_) => hashes(rows, self.handle.schema().partition_keys()),
            None => {
                Ok(partitioner::hashes(&self.handle, rows)?.into_iter().map(u64::from).collect())
            }
        }
    }

    fn sort_in(&mut self, mut rows: RecordBatch) -> Result<()> {
        let mut groups = self.groups(&rows)?;
        if self.keys_move() {
            let keys = hashes(&rows, self.handle.schema().primary_keys())?;
            for (key, group) in keys.into_iter().zip(&mut groups) {
                let last = self.last_groups.entry(key).or_insert(*group);
                if *last != *group {
                    (*last, *group) = (MOVED, MOVED);
                }
            }
        } else if self.handle.is_keyed() && rows.num_columns() == self.schema.fields().len() {
            // Batches with and without kinds could not be sorted together.
            rows = with_kinds(&rows, Int8Array::from_value(Change::Insert as i8, rows.num_rows()))?;
        }
        self.sorted.add(rows, groups)
    }
}

/// `rows` with the column in which the crate takes their kinds of change.
pub(super) fn with_kinds(rows: &RecordBatch, kinds: Int8Array) -> Result<RecordBatch> {
    let kind = Arc::new(Field::new(VALUE_KIND_FIELD_NAME, DataType::Int8, false));
    let schema = Schema::new([&rows.schema_ref().fields()[..], &[kind]].concat());
    Ok(RecordBatch::try_new(Arc::new(schema), [rows.columns(), &[Arc::new(kinds)]].concat())?)
}

/// If any of the `batches` has kinds of change, gives them to all.
pub(super) fn align_kinds(batches: &mut [RecordBatch]) -> Result<()> {
    let columns = batches.iter().map(RecordBatch::num_columns).max().unwrap_or(0);
    for batch in batches.iter_mut().filter(|batch| batch.num_columns() < columns) {
        *batch = with_kinds(batch, Int8Array::from_value(Change::Insert as i8, batch.num_rows()))?;
    }
    Ok(())
}

/// Of the named columns. All are below [`MOVED`].
fn hashes(rows: &RecordBatch, names: &[String]) -> Result<Vec<u64>> {
    let columns = names.iter().filter_map(|name| rows.column_by_name(name));
    let mut hashes = vec![0; rows.num_rows()];
    create_hashes(columns, &RandomState::with_seed(0), &mut hashes)?;
    hashes.iter_mut().for_each(|hash| *hash >>= 1);
    Ok(hashes)
}

/// Ends a portion when it has `max_bytes`, or would get more than `max_groups`. A group begins only
/// where there is room for a file of a useful size.
fn portions(
    sorted: impl Iterator<Item = Result<PartitionRows>>,
    max_groups: usize,
    max_bytes: usize,
) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
    let mut sorted = sorted.peekable();
    std::iter::from_fn(move || {
        let (mut portion, mut size_bytes, mut groups, mut last) = (Vec::new(), 0, 0, None);
        while let Some(next) = sorted.next_if(|next| {
            let is_new = next.as_ref().is_ok_and(|it| Some(it.partition) != last);
            let room_bytes = max_bytes.saturating_sub(size_bytes);
            match is_new {
                _ if last.is_none() => true,
                true => groups < max_groups && room_bytes >= max_bytes / SPILLED_FILES_PER_BUFFER,
                false => room_bytes > 0,
            }
        }) {
            let next = match next {
                Ok(next) => next,
                Err(error) => return Some(Err(error)),
            };
            groups += usize::from(last.replace(next.partition) != Some(next.partition));
            size_bytes += next.size_bytes;
            portion.push(next.rows);
        }
        (!portion.is_empty()).then_some(Ok(portion))
    })
}

fn in_large_batches(portion: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    let [first, _, ..] = portion.as_slice() else { return Ok(portion) };
    let rows: usize = portion.iter().map(RecordBatch::num_rows).sum();
    let mut joined = BatchCoalescer::new(first.schema(), rows.clamp(1, LARGE_BATCH_ROWS));
    portion.into_iter().try_for_each(|rows| joined.push_batch(rows))?;
    joined.finish_buffered_batch()?;
    Ok(std::iter::from_fn(|| joined.next_completed_batch()).collect())
}
