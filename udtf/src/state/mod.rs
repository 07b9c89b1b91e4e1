//! The building blocks of operator state: in memory, on disk and in checkpoints.

mod budget;
mod byte_order;
mod delta;
mod disk;
mod gather;
mod ipc;
mod key_group;
mod keys;
mod packing;
mod pairs;
mod prefetch;
mod queue;
mod row_format;
mod row_hash;
mod segment;
mod signature;
mod slots;
mod sorted_list;
mod sorter;
mod stateful;
mod store;
mod tables;
mod timers;

pub(crate) use self::budget::{MemoryBudget, SpillBudget};
pub use self::byte_order::byte_order;
pub use self::delta::CheckpointKind;
pub(crate) use self::delta::{DeltaItem, SavedEntries, StateDelta};
pub(crate) use self::disk::{Disk, Page, new_entry};
pub(crate) use self::gather::{
    Block, MAX_CHUNK_BYTES, RowAddress, Selection, chunk_ranges, concat_ranges, gather_arrays,
    gather_columns, own_bytes, size_bytes, take_all,
};
pub use self::ipc::IpcStream;
pub(crate) use self::key_group::{KeyGroups, RowsByShard, key_hashes, stable_hash};
pub(crate) use self::keys::KeyTable;
pub(crate) use self::packing::{
    named, pack, pack_all, pack_batch, pack_columns, pack_onto, unnamed, unpack, unpack_at,
    unpack_batch, unpack_columns,
};
pub(crate) use self::pairs::PairTable;
pub(crate) use self::prefetch::{CACHED_ROWS, prefetch, prefetch_all, prefetch_ends};
pub(crate) use self::queue::Queue;
pub(crate) use self::row_format::RowFormat;
pub(crate) use self::row_hash::row_hashes;
pub(crate) use self::segment::{Deadline, Deadlines, Segment, TakenFromSegment};
pub(crate) use self::signature::{PartRole, SignaturePart, StateSignature};
pub(crate) use self::slots::Slots;
pub(crate) use self::sorted_list::{Position, SortedList};
pub(crate) use self::sorter::{RANK_COLUMNS, Rank, Sorter, rank_columns, ranked, sort_rows};
pub(crate) use self::stateful::{StatefulOperator, WatermarkHold};
pub(crate) use self::store::RowStore;
pub(crate) use self::tables::{LEADING_COLUMNS, StateSchema, StateTables, entries_of, hashes_of};
pub(crate) use self::timers::Timers;
