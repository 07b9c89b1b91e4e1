//! The tables that operators keep their state in.

mod budget;
mod delta;
mod disk;
mod hash;
mod ipc;
mod keys;
mod packing;
mod pairs;
mod prefetch;
mod queue;
mod row_format;
mod slots;
mod sorted_list;
mod sorter;
mod store;
mod timers;

pub(crate) use budget::{Budget, Room};
pub use delta::Extent;
pub(crate) use delta::{Delta, Item, Ledger, in_even_batches, new_entry};
pub(crate) use disk::{Disk, Page};
pub(crate) use hash::{HashRange, deal, key_hashes};
pub use ipc::IpcStream;
pub(crate) use keys::KeyTable;
pub(crate) use packing::{
    pack, pack_all, pack_columns, pack_onto, small_vec, unnamed, unpack, unpack_at, unpack_columns,
};
pub(crate) use pairs::PairTable;
pub(crate) use prefetch::prefetch;
pub(crate) use queue::Queue;
pub(crate) use row_format::RowFormat;
pub(crate) use slots::Slots;
pub(crate) use sorted_list::{Position, SortedList};
pub(crate) use sorter::{ORDER_COLUMNS, Sorter, order_columns, sort_rows};
pub(crate) use store::{Place, Store, own_bytes, size_bytes, take_all};
pub(crate) use timers::Timers;
