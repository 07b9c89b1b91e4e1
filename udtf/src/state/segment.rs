//! Segments: state on disk that can be read by key, by range of key groups, or by deadline.
//!
//! A segment is immutable, like the sorted table of an LSM store. It has blocks of about 32 KB,
//! each with all the rows of some consecutive key groups, and ends with an index that stays in
//! memory:
//!
//! ```text
//!   │ block │ block │ block │ … │ index │
//!                                   └─ for each block: its key groups, two bytes of each key's
//!                                      hash, and its earliest deadlines
//! ```
//!
//! Reading a key *takes* it: the key is in memory from then on, and the index marks it as gone. So
//! a segment needs no tombstones and no merges. A key that no segment has costs no read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::disk::{Disk, Page};
use super::gather::{Block, RowAddress, Selection, chunk_ranges, gather, row_sizes};
use super::key_group::{KeyGroups, key_group};
use super::packing::{named, pack_columns, pack_onto, unpack, unpack_columns};
use super::tables::{LEADING_COLUMNS, StateTables, hashes_of};

/// A segment ends with the block that brings it to this size.
const SEGMENT_BYTES: usize = 4 << 20;

/// A reason to read a key back from disk although no row has arrived for it. Each kind is a table
/// of key hashes and times, which an operator writes with its state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deadline {
    /// The key has something to do once the watermark reaches the time.
    Watermark,
    /// The key has something to do once the clock reaches the time, as when its TTL expires.
    Clock,
    /// The key holds a row or a session from this time. That causes no read.
    Held,
}

impl Deadline {
    const ALL: [Self; 3] = [Self::Watermark, Self::Clock, Self::Held];

    pub(crate) fn table(self) -> &'static str {
        ["watermark timers", "clock timers", "held times"][self as usize]
    }

    fn of_table(table: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.table() == table)
    }
}

/// A time for each kind of [`Deadline`], or none.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Deadlines([Option<i64>; 3]);

impl Deadlines {
    /// The times that the watermark and the clock have reached.
    pub(crate) fn reached(watermark_ms: i64, clock_ms: i64) -> Self {
        Self([Some(watermark_ms), Some(clock_ms), None])
    }

    pub(crate) fn get(self, kind: Deadline) -> Option<i64> {
        self.0[kind as usize]
    }

    fn lower(&mut self, kind: Deadline, time_ms: i64) {
        self.0[kind as usize] = Some(self.get(kind).map_or(time_ms, |ms| ms.min(time_ms)));
    }

    fn earliest(all: impl Iterator<Item = Self>) -> Self {
        let mut earliest = Self::default();
        for (kind, time_ms) in all.flat_map(|it| Deadline::ALL.into_iter().zip(it.0)) {
            time_ms.into_iter().for_each(|time_ms| earliest.lower(kind, time_ms));
        }
        earliest
    }

    fn is_due(self, reached: Self) -> bool {
        self.0.into_iter().zip(reached.0).any(|(due, reached)| due.is_some() && due <= reached)
    }
}

/// The low half of a key's hash. Keys of one block that share it are read together.
type Fingerprint = u16;

#[derive(Serialize, Deserialize)]
struct SegmentIndex {
    /// The name of each table and of its columns. The blocks do not repeat them.
    tables: Vec<(String, Vec<String>)>,
    blocks: Vec<BlockIndex>,
    /// How many bytes the state takes in an operator for each byte here.
    expansion: f64,
}

#[derive(Serialize, Deserialize)]
struct BlockIndex {
    key_groups: KeyGroups,
    bytes: Range<usize>,
    /// Ascending.
    fingerprints: Vec<Fingerprint>,
    deadlines: Deadlines,
}

/// What has been taken from a block.
#[derive(Clone, Serialize, Deserialize)]
struct TakenKeys {
    /// A bit for each of its fingerprints.
    bits: Vec<u8>,
    /// The earliest deadlines of the keys that have not been taken.
    deadlines: Deadlines,
}

impl TakenKeys {
    fn has(&self, position: usize) -> bool {
        arrow::util::bit_util::get_bit(&self.bits, position)
    }

    fn count(&self) -> usize {
        self.bits.iter().map(|bits| bits.count_ones() as usize).sum()
    }
}

/// The keys that have been taken from a segment, by block.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct TakenFromSegment(BTreeMap<usize, TakenKeys>);

/// The rows of a block: the position of each table in the index, and its columns.
type BlockRows = Vec<(usize, Block)>;

/// The blocks that [`Segment::find`] has chosen, each with the fingerprints that were asked for.
pub(crate) type WantedBlocks = BTreeMap<usize, Vec<Fingerprint>>;

pub(crate) struct Segment {
    pub(crate) page: Page,
    index: SegmentIndex,
    taken: TakenFromSegment,
    keys: usize,
    taken_keys: usize,
    deadlines: Deadlines,
}

impl Segment {
    /// Writes the tables of a keyed operator. The segments have disjoint key groups, and each key's
    /// rows stay in their order. The state takes `expansion` times its size here when in memory.
    pub(crate) fn write(
        tables: &StateTables,
        expansion: f64,
        block_bytes: usize,
        disk: &Disk,
    ) -> Result<Vec<Self>> {
        let ranges = block_ranges(tables, block_bytes);
        let by_block: Vec<_> =
            tables.iter().map(|(_, rows)| sort_by_block(rows, &ranges)).collect();
        let names = |rows: &RecordBatch| {
            rows.schema_ref().fields().iter().map(|field| field.name().clone()).collect()
        };
        let names: Vec<_> =
            tables.iter().map(|(it, rows)| (it.to_owned(), names(&rows[0]))).collect();
        let (mut segments, mut bytes, mut blocks) = (Vec::new(), Vec::new(), Vec::new());
        for (at, key_groups) in ranges.iter().copied().enumerate() {
            let (mut parts, mut fingerprints) = (Vec::new(), Vec::new());
            let mut deadlines = Deadlines::default();
            for (table, (batches, rows)) in by_block.iter().enumerate() {
                for chunk in chunk_ranges(batches, &rows[at]) {
                    let columns = gather(batches, &rows[at][chunk])?;
                    fingerprints.extend(hashes_of(&columns).iter().map(|it| *it as Fingerprint));
                    if let Some(kind) = Deadline::of_table(&names[table].0) {
                        times_of(&columns).iter().for_each(|ms| deadlines.lower(kind, *ms));
                    }
                    parts.push((table, ByteBuf::from(pack_columns(columns)?)));
                }
            }
            fingerprints.sort_unstable();
            fingerprints.dedup();
            fingerprints.shrink_to_fit();
            let start = bytes.len();
            bytes = pack_onto(bytes, &parts)?;
            blocks.push(BlockIndex {
                key_groups,
                bytes: start..bytes.len(),
                fingerprints,
                deadlines,
            });
            if bytes.len() >= SEGMENT_BYTES || at + 1 == ranges.len() {
                let blocks = std::mem::take(&mut blocks);
                let index = SegmentIndex { tables: names.clone(), blocks, expansion };
                let index_start = bytes.len() as u64;
                bytes = pack_onto(bytes, &index)?;
                bytes.extend(index_start.to_le_bytes());
                segments.push(Self::new(disk.write(&bytes)?, index, TakenFromSegment::default()));
                bytes.clear();
            }
        }
        Ok(segments)
    }

    /// Reads the index of a segment that a checkpoint has.
    pub(crate) fn open(page: Page, taken: TakenFromSegment) -> Result<Self> {
        let index_end = page.size_bytes.saturating_sub(size_of::<u64>());
        let index_start: [u8; 8] = unpack(&page.read_range(index_end..page.size_bytes)?)?;
        let index = page.read_range(u64::from_le_bytes(index_start) as usize..index_end)?;
        Ok(Self::new(page, unpack(&index)?, taken))
    }

    fn new(page: Page, index: SegmentIndex, taken: TakenFromSegment) -> Self {
        let keys = index.blocks.iter().map(|block| block.fingerprints.len()).sum();
        let (none, deadlines) = Default::default();
        let mut segment = Self { page, index, taken: none, keys, taken_keys: 0, deadlines };
        segment.mark_taken(taken);
        segment
    }

    pub(crate) fn taken(&self) -> &TakenFromSegment {
        &self.taken
    }

    /// Records what [`Self::read_keys`] has read.
    pub(crate) fn mark_taken(&mut self, taken: TakenFromSegment) {
        for (block, keys) in taken.0 {
            self.taken_keys += keys.count();
            self.taken_keys -= self.taken.0.insert(block, keys).map_or(0, |before| before.count());
        }
        let blocks = 0..self.index.blocks.len();
        self.deadlines = Deadlines::earliest(blocks.map(|block| self.deadlines_of(block)));
    }

    /// The earliest deadlines of its keys.
    pub(crate) fn deadlines(&self) -> Deadlines {
        self.deadlines
    }

    fn deadlines_of(&self, block: usize) -> Deadlines {
        self.taken.0.get(&block).map_or(self.index.blocks[block].deadlines, |it| it.deadlines)
    }

    /// The fraction of its keys that have not been taken, from 0 to 1.
    pub(crate) fn live_fraction(&self) -> f64 {
        (self.keys - self.taken_keys) as f64 / self.keys as f64
    }

    /// About how much memory its keys would take in an operator.
    pub(crate) fn memory_bytes(&self) -> usize {
        (self.page.size_bytes as f64 * self.index.expansion * self.live_fraction()) as usize
    }

    /// The memory that its index takes.
    pub(crate) fn index_bytes(&self) -> usize {
        size_of::<Fingerprint>() * self.keys + size_of_val(self.index.blocks.as_slice())
    }

    /// The key groups of each block, with about how much memory its keys would take in an operator.
    pub(crate) fn block_sizes(&self) -> impl Iterator<Item = (KeyGroups, usize)> {
        let scale = self.index.expansion * self.live_fraction();
        let blocks = self.index.blocks.iter();
        blocks.map(move |block| (block.key_groups, (block.bytes.len() as f64 * scale) as usize))
    }

    /// The position of a key among the fingerprints of its block, if it may still be there.
    fn position_of(&self, block: usize, hash: u32) -> Option<usize> {
        let fingerprints = &self.index.blocks[block].fingerprints;
        let position = fingerprints.binary_search(&(hash as Fingerprint)).ok()?;
        self.taken.0.get(&block).is_none_or(|taken| !taken.has(position)).then_some(position)
    }

    /// Chooses the blocks that may have a key with one of the ascending `hashes`, or a key whose
    /// deadline has been `reached`. It reads nothing.
    pub(crate) fn find(&self, hashes: &[u32], reached: Deadlines) -> WantedBlocks {
        let (blocks, mut wanted) = (&self.index.blocks, WantedBlocks::new());
        let first = hashes.partition_point(|hash| key_group(*hash) < blocks[0].key_groups.start);
        for hash in hashes[first..].iter().copied() {
            let block = blocks.partition_point(|block| block.key_groups.end <= key_group(hash));
            if block == blocks.len() {
                break;
            }
            if blocks[block].key_groups.contains(hash) && self.position_of(block, hash).is_some() {
                wanted.entry(block).or_default().push(hash as Fingerprint);
            }
        }
        if self.deadlines.is_due(reached) {
            let due = (0..blocks.len()).filter(|block| self.deadlines_of(*block).is_due(reached));
            due.for_each(|block| _ = wanted.entry(block).or_default());
        }
        wanted
    }

    /// Chooses all its keys.
    pub(crate) fn find_all(&self) -> WantedBlocks {
        self.index.blocks.iter().map(|block| block.fingerprints.clone()).enumerate().collect()
    }

    /// How many bytes [`Self::read_keys`] would read.
    pub(crate) fn read_bytes(&self, wanted: &WantedBlocks) -> usize {
        wanted.keys().map(|block| self.index.blocks[*block].bytes.len()).sum()
    }

    /// Reads the `wanted` keys, and the keys of their blocks whose deadlines have been `reached`.
    /// Returns their state, an estimate of its size in memory, and the argument for
    /// [`Self::mark_taken`].
    pub(crate) fn read_keys(
        &self,
        wanted: WantedBlocks,
        reached: Deadlines,
    ) -> Result<(StateTables, usize, TakenFromSegment)> {
        let (mut selections, mut marks) = (self.no_rows(), TakenFromSegment::default());
        for (block, mut fingerprints) in wanted {
            let rows = self.read_block(block)?;
            for (kind, hash, time_ms) in self.deadlines_in(&rows) {
                fingerprints
                    .extend((Some(time_ms) <= reached.get(kind)).then_some(hash as Fingerprint));
            }
            fingerprints.sort_unstable();
            let is_wanted = |hash: u32| fingerprints.binary_search(&(hash as Fingerprint)).is_ok();
            let is_live = |hash: u32| self.position_of(block, hash).is_some();
            let mut deadlines = Deadlines::default();
            for (kind, hash, time_ms) in self.deadlines_in(&rows) {
                if !is_wanted(hash) && is_live(hash) {
                    deadlines.lower(kind, time_ms);
                }
            }
            let no_bits = || vec![0; self.index.blocks[block].fingerprints.len().div_ceil(8)];
            let mut bits = self.taken.0.get(&block).map_or_else(no_bits, |it| it.bits.clone());
            for position in
                fingerprints.iter().filter_map(|it| self.position_of(block, (*it).into()))
            {
                arrow::util::bit_util::set_bit(&mut bits, position);
            }
            marks.0.insert(block, TakenKeys { bits, deadlines });
            self.select(rows, |hash| is_wanted(hash) && is_live(hash), &mut selections);
        }
        let tables = self.copy(&selections)?;
        let memory_bytes = (tables.size_bytes() as f64 * self.index.expansion) as usize;
        Ok((tables, memory_bytes, marks))
    }

    /// Reads the keys of `key_groups` that have not been taken.
    pub(crate) fn read_key_groups(&self, key_groups: KeyGroups) -> Result<StateTables> {
        let (blocks, mut selections) = (&self.index.blocks, self.no_rows());
        let first = blocks.partition_point(|block| block.key_groups.end <= key_groups.start);
        let end = blocks.partition_point(|block| block.key_groups.start < key_groups.end);
        for block in first..end {
            let is_untouched = !self.taken.0.contains_key(&block);
            let is_wanted = |hash| {
                key_groups.contains(hash)
                    && (is_untouched || self.position_of(block, hash).is_some())
            };
            self.select(self.read_block(block)?, is_wanted, &mut selections);
        }
        self.copy(&selections)
    }

    fn read_block(&self, block: usize) -> Result<BlockRows> {
        let bytes = self.page.read_range(self.index.blocks[block].bytes.clone())?;
        let parts: Vec<(usize, &serde_bytes::Bytes)> = unpack(&bytes)?;
        parts.into_iter().map(|(table, rows)| Ok((table, unpack_columns(rows)?.into()))).collect()
    }

    /// The kind, the key hash and the time of each deadline in a block.
    fn deadlines_in(&self, rows: &BlockRows) -> impl Iterator<Item = (Deadline, u32, i64)> {
        let tables = rows.iter().filter_map(|(table, columns)| {
            Some((Deadline::of_table(&self.index.tables[*table].0)?, columns))
        });
        tables.flat_map(|(kind, columns)| {
            let rows = hashes_of(columns).iter().zip(times_of(columns));
            rows.map(move |(hash, time_ms)| (kind, *hash, *time_ms))
        })
    }

    /// An empty selection for each table.
    fn no_rows(&self) -> Vec<Selection> {
        vec![Selection::default(); self.index.tables.len()]
    }

    fn select(&self, rows: BlockRows, is_wanted: impl Fn(u32) -> bool, to: &mut [Selection]) {
        for (table, columns) in rows {
            if Deadline::of_table(&self.index.tables[table].0).is_none() {
                let hashes = (0..).zip(hashes_of(&columns));
                let wanted = hashes.filter(|(_, hash)| is_wanted(**hash)).map(|(row, _)| row);
                to[table].push(Arc::clone(&columns), wanted);
            }
        }
    }

    fn copy(&self, selections: &[Selection]) -> Result<StateTables> {
        let mut tables = StateTables::default();
        for ((table, names), selection) in self.index.tables.iter().zip(selections) {
            for columns in selection.chunks() {
                tables.add(table, named(names, columns?)?);
            }
        }
        Ok(tables)
    }
}

fn times_of(deadlines: &[ArrayRef]) -> &[i64] {
    deadlines[LEADING_COLUMNS].as_primitive::<Int64Type>().values()
}

/// The key groups of each block. A key group that is larger than a block has one to itself.
fn block_ranges(tables: &StateTables, block_bytes: usize) -> Vec<KeyGroups> {
    let mut sizes = vec![0; KeyGroups::ALL.end as usize];
    for rows in tables.iter().flat_map(|(_, batches)| batches) {
        for (hash, size_bytes) in hashes_of(rows.columns()).iter().zip(row_sizes(rows.columns())) {
            sizes[key_group(*hash) as usize] += size_bytes;
        }
    }
    KeyGroups::with_sizes((0..).zip(sizes).filter(|(_, size_bytes)| *size_bytes > 0), block_bytes)
}

/// The batches of a table, and the addresses of its rows for each of `blocks`.
fn sort_by_block(
    batches: &[RecordBatch],
    blocks: &[KeyGroups],
) -> (Vec<Block>, Vec<Vec<RowAddress>>) {
    let first_group = blocks.first().map_or(0, |block| block.start);
    let mut block_of = Vec::new();
    for (at, block) in blocks.iter().enumerate() {
        block_of.resize((block.end - first_group) as usize, at as u32);
    }
    let mut rows = vec![Vec::new(); blocks.len()];
    for (batch, block) in batches.iter().zip(0..) {
        for (hash, row) in hashes_of(batch.columns()).iter().zip(0..) {
            let at = block_of[(key_group(*hash) - first_group) as usize];
            rows[at as usize].push(RowAddress { block, row });
        }
    }
    (batches.iter().map(|batch| batch.columns().into()).collect(), rows)
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use datafusion::execution::runtime_env::RuntimeEnv;

    use super::*;
    use crate::state::key_group::key_hashes;
    use crate::state::tables::StateSchema;

    const KEYS: i64 = 5000;
    const NOT_YET: Deadlines = Deadlines([None; 3]);

    fn hashes(keys: impl IntoIterator<Item = i64>) -> Vec<u32> {
        let keys = Int64Array::from_iter_values(keys);
        key_hashes(&[Arc::new(keys.clone())], keys.len()).unwrap()
    }

    /// Each key has a row with its own value, and is due at that time.
    fn segment() -> Segment {
        let (schema, mut tables) = (StateSchema::default(), StateTables::default());
        for table in ["rows", Deadline::Watermark.table()] {
            let values = [Arc::new(Int64Array::from_iter_values(0..KEYS)) as _];
            let rows = schema.rows(table, vec![0; KEYS as usize], hashes(0..KEYS), values);
            tables.add(table, rows.unwrap());
        }
        let disk = Disk::new(&RuntimeEnv::default().disk_manager);
        Segment::write(&tables, 1.0, 2000, &disk).unwrap().remove(0)
    }

    fn keys(tables: &StateTables) -> Vec<i64> {
        let rows = tables.get("rows").iter();
        let mut keys = Vec::from_iter(rows.flat_map(|it| times_of(it.columns()).to_vec()));
        keys.sort_unstable();
        keys
    }

    fn take(segment: &mut Segment, key: Option<i64>, reached: Deadlines) -> Vec<i64> {
        let wanted = segment.find(&hashes(key), reached);
        let (tables, _, taken) = segment.read_keys(wanted, reached).unwrap();
        segment.mark_taken(taken);
        keys(&tables)
    }

    #[test]
    fn a_key_is_read_from_one_block_and_only_once() {
        let mut segment = segment();
        assert!(segment.index.blocks.len() > 50);
        assert_eq!(segment.find(&hashes([77]), NOT_YET).len(), 1);
        assert_eq!(take(&mut segment, Some(77), NOT_YET), [77]);
        assert!(segment.find(&hashes([77]), NOT_YET).is_empty());
        assert!(segment.find(&hashes([KEYS]), NOT_YET).is_empty());
    }

    #[test]
    fn keys_are_read_when_they_are_due_and_a_checkpoint_remembers_that() {
        let mut segment = segment();
        assert_eq!(take(&mut segment, Some(1), NOT_YET), [1]);
        assert_eq!(take(&mut segment, None, Deadlines::reached(3, i64::MAX)), [0, 2, 3]);
        let segment = Segment::open(segment.page.clone(), segment.taken().clone()).unwrap();
        assert_eq!(segment.deadlines().get(Deadline::Watermark), Some(4));
        assert_eq!(
            keys(&segment.read_key_groups(KeyGroups::ALL).unwrap()),
            Vec::from_iter(4..KEYS)
        );
    }
}
