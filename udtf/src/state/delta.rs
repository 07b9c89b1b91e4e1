//! What a checkpoint holds of one operator or table: the part of its state that has changed.
//!
//! State is a set of numbered *entries*, such as a key or a partial aggregate. An entry has rows in
//! some [tables](super::tables), or is a page on disk. A delta names the entries that it replaces,
//! and has the rows of those that still exist.
//!
//! ```text
//!   whole state   1 2 3 4
//!   delta           2   4 5      replaces 2, 3, 4 and 5
//!   replayed      1 2   4 5
//! ```

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use datafusion::common::{Result, exec_datafusion_err};
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::disk::{Disk, Page};
use super::gather::own_bytes;
use super::packing::{pack, pack_batch, unpack_batch};
use super::tables::{StateTables, entries_of};

/// Rows are stored in batches of about this size.
const BATCH_BYTES: usize = 8 << 20;

/// How much of its state a job saves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckpointKind {
    /// All of it.
    Full,
    /// What has changed since it was last saved.
    Incremental,
}

#[derive(Debug, Default)]
pub(crate) struct StateDelta {
    /// Small values that belong to no entry. Every delta has them in full.
    pub(crate) summaries: Vec<ByteBuf>,
    pub(crate) replaced: Vec<u64>,
    /// The approximate size of the entries that it deletes, if known. Checkpoints omit this.
    pub(crate) obsolete_bytes: usize,
    /// Whether it replaces all earlier entries, and so need not name them.
    pub(crate) is_whole: bool,
    /// Whether it replaces the rows of all earlier tables, but not the pages.
    pub(crate) replaces_tables: bool,
    pub(crate) tables: StateTables,
    pages: HashMap<u64, Page>,
}

/// A [`StateDelta`] is stored as a sequence of these, so that it is never copied all at once.
#[derive(Serialize, Deserialize)]
pub(crate) enum DeltaItem {
    /// Begins a delta.
    Head {
        summaries: Vec<ByteBuf>,
        replaced: Vec<u64>,
        is_whole: bool,
    },
    /// The name of a table, and its next rows as an Arrow IPC stream.
    Rows(String, ByteBuf),
    Page(u64, ByteBuf),
    /// Sets [`StateDelta::replaces_tables`].
    ReplacesTables,
}

impl StateDelta {
    /// Appends a delta that covers other entries, such as those of another shard.
    pub(crate) fn append(&mut self, other: Self) {
        self.summaries.extend(other.summaries);
        self.replaced.extend(other.replaced);
        self.pages.extend(other.pages);
        self.tables.append(other.tables);
    }

    pub(crate) fn summarize(&mut self, summary: &impl Serialize) -> Result<()> {
        self.summaries.push(pack(summary)?.into());
        Ok(())
    }

    /// Adds those of the live `pages` that earlier deltas do not have.
    pub(crate) fn add_pages<'a>(
        &mut self,
        pages: impl Iterator<Item = &'a Page>,
        saved: &mut SavedEntries,
        checkpoint_kind: CheckpointKind,
    ) {
        for (entry, page) in
            saved.unsaved(pages.map(|page| (page.entry, page)), checkpoint_kind, self)
        {
            self.pages.insert(entry, page.clone());
        }
    }

    /// The page that had this entry when it was saved.
    pub(crate) fn page(&self, entry: u64) -> Result<Page> {
        let page = self.pages.get(&entry).cloned();
        page.ok_or_else(|| exec_datafusion_err!("saved state is unreadable: a page is missing"))
    }

    pub(crate) fn into_items(self) -> impl Iterator<Item = Result<DeltaItem>> + Send {
        let Self { summaries, replaced, is_whole, replaces_tables, tables, pages, .. } = self;
        let replaced = if is_whole { Vec::new() } else { replaced };
        let head = [DeltaItem::Head { summaries, replaced, is_whole }].into_iter();
        let head = head.chain(replaces_tables.then_some(DeltaItem::ReplacesTables));
        let rows = tables.into_tables().flat_map(|(name, batches)| {
            in_even_batches(batches)
                .map(move |rows| Ok(DeltaItem::Rows(name.clone(), pack_batch(&rows?)?.into())))
        });
        let pages =
            pages.into_iter().map(|(entry, page)| Ok(DeltaItem::Page(entry, page.read()?.into())));
        head.map(Ok).chain(rows).chain(pages)
    }

    /// Reads back the next item that [`Self::into_items`] produced. Pages are written to `disk`.
    pub(crate) fn take_item(&mut self, item: DeltaItem, disk: &Disk) -> Result<()> {
        match item {
            DeltaItem::Head { summaries, replaced, is_whole } => {
                (self.summaries, self.replaced, self.is_whole) = (summaries, replaced, is_whole);
            }
            DeltaItem::Rows(name, rows) => self.tables.add(&name, unpack_batch(&rows)?),
            DeltaItem::Page(entry, bytes) => drop(self.pages.insert(entry, disk.write(&bytes)?)),
            DeltaItem::ReplacesTables => self.replaces_tables = true,
        }
        Ok(())
    }

    /// The state that a whole delta and those after it add up to.
    pub(crate) fn replay(chain: Vec<Self>) -> Result<Self> {
        let summaries = chain.last().map(|newest| newest.summaries.clone()).unwrap_or_default();
        let (mut state, mut replaced) = (Self { summaries, ..Self::default() }, HashSet::new());
        let (mut newest_first, mut takes_tables) = (Vec::new(), true);
        for delta in chain.into_iter().rev() {
            for (name, batches) in delta.tables.into_tables().filter(|_| takes_tables) {
                for rows in batches.into_iter().rev() {
                    let stands = entries_of(rows.columns()).iter().map(|it| !replaced.contains(it));
                    let stands = BooleanArray::from(stands.collect::<Vec<_>>());
                    newest_first.push((name.clone(), filter_record_batch(&rows, &stands)?));
                }
            }
            state.pages.extend(delta.pages.into_iter().filter(|(it, _)| !replaced.contains(it)));
            if delta.is_whole {
                break;
            }
            takes_tables &= !delta.replaces_tables;
            replaced.extend(delta.replaced);
        }
        newest_first.into_iter().rev().for_each(|(name, rows)| state.tables.add(&name, rows));
        Ok(state)
    }
}

/// Joins small `batches` and splits large ones. Each is freed once it has been returned.
fn in_even_batches(batches: Vec<RecordBatch>) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    let mut batches = batches.into_iter().flat_map(|rows| {
        let (count, bytes) = (rows.num_rows(), own_bytes(rows.columns()));
        let parts = bytes.div_ceil(BATCH_BYTES).clamp(1, count.max(1));
        let bound = move |part| count * part / parts;
        (0..parts).map(move |at| (rows.slice(bound(at), bound(at + 1) - bound(at)), bytes / parts))
    });
    std::iter::from_fn(move || {
        let (mut joined, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES / 2
            && let Some((rows, size_bytes)) = batches.next()
        {
            bytes += size_bytes;
            joined.push(rows);
        }
        Some(concat_batches(joined.first()?.schema_ref(), &joined).map_err(Into::into))
    })
}

/// Remembers which immutable entries the last checkpoint has.
#[derive(Default)]
pub(crate) struct SavedEntries(HashSet<u64>);

impl SavedEntries {
    /// Returns the `live` entries that `delta` must hold. It marks those, and the entries that no
    /// longer exist, as replaced in `delta`.
    pub(crate) fn unsaved<T>(
        &mut self,
        live: impl Iterator<Item = (u64, T)>,
        checkpoint_kind: CheckpointKind,
        delta: &mut StateDelta,
    ) -> Vec<(u64, T)> {
        let mut saved = std::mem::take(&mut self.0);
        if checkpoint_kind == CheckpointKind::Full {
            saved.clear();
        }
        let live = live.inspect(|(entry, _)| _ = self.0.insert(*entry));
        let unsaved: Vec<_> = live.filter(|(entry, _)| !saved.remove(entry)).collect();
        delta.replaced.extend(saved.into_iter().chain(unsaved.iter().map(|(entry, _)| *entry)));
        unsaved
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::UInt64Array;

    use super::*;
    use crate::state::packing::unnamed;

    fn delta(
        saved: &mut SavedEntries,
        live: &[u64],
        checkpoint_kind: CheckpointKind,
    ) -> StateDelta {
        let mut delta = StateDelta::default();
        let unsaved =
            saved.unsaved(live.iter().map(|entry| (*entry, ())), checkpoint_kind, &mut delta);
        let entries = UInt64Array::from_iter_values(unsaved.into_iter().map(|(entry, ())| entry));
        delta.tables.add("t", unnamed(vec![std::sync::Arc::new(entries)]).unwrap());
        delta
    }

    fn entries(chain: Vec<StateDelta>) -> Vec<u64> {
        let state = StateDelta::replay(chain).unwrap();
        state.tables.get("t").iter().flat_map(|rows| entries_of(rows.columns()).to_vec()).collect()
    }

    #[test]
    fn a_delta_holds_only_what_is_new_and_a_chain_all_that_is_left() {
        let mut saved = SavedEntries::default();
        let whole = delta(&mut saved, &[1, 2, 3], CheckpointKind::Full);
        let second = delta(&mut saved, &[1, 3, 4, 5], CheckpointKind::Incremental);
        let third = delta(&mut saved, &[3, 5, 6], CheckpointKind::Incremental);
        assert_eq!(entries(vec![whole, second, third]), [3, 5, 6]);
        assert_eq!(
            entries(vec![delta(&mut saved, &[3, 5, 6, 7], CheckpointKind::Incremental)]),
            [7]
        );
        assert_eq!(
            entries(vec![delta(&mut saved, &[3, 5, 6, 7], CheckpointKind::Full)]),
            [3, 5, 6, 7]
        );
    }

    #[test]
    fn a_delta_can_replace_entries_that_it_does_not_name() {
        let only = |live: &[u64]| delta(&mut SavedEntries::default(), live, CheckpointKind::Full);
        let whole = StateDelta { is_whole: true, ..only(&[3]) };
        assert_eq!(entries(vec![only(&[1, 2]), whole]), [3]);
        let of_tables = StateDelta { replaces_tables: true, ..only(&[3]) };
        assert_eq!(entries(vec![only(&[1, 2]), of_tables, only(&[4])]), [3, 4]);
    }
}
