//! Partials on disk: see [`spill`](super::super::spill).
//!
//! They are the state as well as the rows to come, so a round only reads them, and a page stays
//! until its last window has fired.
//!
//! A few keys may have most of the values of a COUNT(DISTINCT). Their share is then divided into
//! *lanes*, which all have every group but only some of its values.

use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::aggregation::Aggregation;
use super::rows::Rows;
use super::sliding::Held;
use crate::operator::spill::split_count;
use crate::state::{
    Delta, Disk, HashRange, Page, Room, deal, in_even_batches, own_bytes, pack_columns, unnamed,
};
use crate::time::{Slice, WindowId};

/// In memory, and while they fire, partials take about so many times their bytes on disk.
const EXPANSION: usize = 4;

/// In the order of their hashes.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Spilled<P = Page>(pub(super) Vec<Share<P>>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Share<P = Page> {
    pub(super) keys: HashRange,
    pub(super) lanes: Vec<Lane<P>>,
}

/// After a split, several lanes have the same pages, and each picks what is its own from them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lane<P = Page> {
    pub(super) values: HashRange,
    pub(super) sheets: Vec<Sheet<P>>,
}

/// A page of [`Rows`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sheet<P = Page> {
    pub(super) page: P,
    /// The windows that it has rows for, and that have yet to fire.
    pub(super) windows: Slice,
    /// About how much of it is its lane's: of the values that are counted, and of all else.
    counted_bytes: usize,
    other_bytes: usize,
}

impl Spilled<u64> {
    pub(super) fn restore(self, saved: &Delta) -> Result<Spilled> {
        let sheet = |Sheet { page, windows, counted_bytes, other_bytes }| {
            Ok(Sheet { page: saved.page(page)?, windows, counted_bytes, other_bytes })
        };
        let lane = |Lane { values, sheets }| {
            Ok(Lane { values, sheets: sheets.into_iter().map(sheet).collect::<Result<_>>()? })
        };
        let share = |Share { keys, lanes }| {
            Ok(Share { keys, lanes: lanes.into_iter().map(lane).collect::<Result<_>>()? })
        };
        self.0.into_iter().map(share).collect::<Result<_>>().map(Spilled)
    }
}

impl Spilled {
    /// With enough shares for partials that take `size_bytes` in memory.
    pub(super) fn new(aggregation: &Aggregation, size_bytes: usize, room: Room) -> Self {
        let count =
            if aggregation.key_types.is_empty() { 1 } else { split_count(size_bytes, room) };
        let lanes = vec![Lane { values: HashRange::ALL, sheets: Vec::new() }];
        Self(HashRange::ALL.split(count).map(|keys| Share { keys, lanes: lanes.clone() }).collect())
    }

    fn sheets(&self) -> impl Iterator<Item = &Sheet> {
        self.0.iter().flat_map(|share| &share.lanes).flat_map(|lane| &lane.sheets)
    }

    pub(super) fn pages(&self) -> impl Iterator<Item = &Page> {
        self.sheets().map(|sheet| &sheet.page)
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.sheets().map(|sheet| sheet.counted_bytes + sheet.other_bytes).sum()
    }

    /// No window before this has rows here.
    pub(super) fn next_window(&self) -> Option<WindowId> {
        self.sheets().map(|sheet| sheet.windows.first).min()
    }

    /// Writes `partials`, which came after all that it has, and tells how many bytes that took.
    pub(super) fn add<'a>(
        &mut self,
        partials: impl Iterator<Item = (u64, Slice, Held<'a>)>,
        aggregation: &Aggregation,
        (disk, room): (&Disk, Room),
    ) -> Result<usize> {
        let rows = partials.map(|(entry, slice, held)| Rows::of(entry, slice, &held));
        let batches = rows.map(|columns| unnamed(columns?)).collect::<Result<_>>()?;
        let mut written_bytes = 0;
        for columns in in_even_batches(batches) {
            let rows = Rows::new(aggregation, columns?);
            let keys: Vec<_> = self.0.iter().map(|share| share.keys).collect();
            for (share, own) in self.0.iter_mut().zip(deal(&rows.key_hashes()?, &keys)) {
                written_bytes += share.add(&rows.take(own)?, disk)?;
            }
            let shares = std::mem::take(&mut self.0).into_iter();
            self.0 = shares.flat_map(|share| share.fit(aggregation, room)).collect();
        }
        Ok(written_bytes)
    }

    /// Lets go of the windows before `first_open`.
    pub(super) fn skip_to(&mut self, first_open: WindowId) {
        for lane in self.0.iter_mut().flat_map(|share| &mut share.lanes) {
            lane.sheets.iter_mut().for_each(|sheet| sheet.windows = sheet.windows.from(first_open));
            lane.sheets.retain(|sheet| !sheet.windows.is_empty());
        }
    }
}

impl Share {
    fn add(&mut self, rows: &Rows, disk: &Disk) -> Result<usize> {
        let (Some(windows), mut written_bytes) = (rows.span(), 0) else { return Ok(0) };
        for lane in &mut self.lanes {
            let rows = rows.with_values(lane.values)?;
            let counted_bytes = rows.counted_bytes();
            let size_bytes = own_bytes(&rows.columns);
            let page = disk.write(&pack_columns(rows.columns)?)?;
            written_bytes += size_bytes;
            let other_bytes = size_bytes.saturating_sub(counted_bytes);
            lane.sheets.push(Sheet { page, windows, counted_bytes, other_bytes });
        }
        Ok(written_bytes)
    }

    /// Itself, or its parts if a lane has outgrown the room. Each lane repeats all but the counted
    /// values, so there are more of them only where those are nearly all.
    fn fit(mut self, aggregation: &Aggregation, room: Room) -> Vec<Self> {
        let has_keys = !aggregation.key_types.is_empty() && self.keys.can_split();
        for lane in std::mem::take(&mut self.lanes) {
            let (counted, other) = lane.size_bytes();
            let size_bytes = EXPANSION * (counted + other);
            let is_of_values = counted > if has_keys { 8 * other } else { other };
            if size_bytes <= room.thread_bytes() || !is_of_values || !lane.values.can_split() {
                self.lanes.push(lane);
                continue;
            }
            let count = split_count(size_bytes, room);
            self.lanes.extend(lane.values.split(count).map(|values| lane.part(values, count, 1)));
        }
        let sizes = self.lanes.iter().map(Lane::size_bytes);
        let size_bytes =
            EXPANSION * sizes.map(|(counted, other)| counted + other).max().unwrap_or(0);
        if size_bytes <= room.thread_bytes() || !has_keys {
            return vec![self];
        }
        let count = split_count(size_bytes, room);
        let lanes: Vec<_> = self.lanes.iter().map(|it| it.part(it.values, count, count)).collect();
        self.keys.split(count).map(|keys| Self { keys, lanes: lanes.clone() }).collect()
    }
}

impl Lane {
    /// Those that are counted, and the others.
    fn size_bytes(&self) -> (usize, usize) {
        let sheets = self.sheets.iter();
        sheets.fold((0, 0), |(a, b), sheet| (a + sheet.counted_bytes, b + sheet.other_bytes))
    }

    /// A lane with the same pages, of which less is its own, by these two factors.
    fn part(&self, values: HashRange, counted: usize, other: usize) -> Self {
        let sheet = |sheet: &Sheet| Sheet {
            counted_bytes: sheet.counted_bytes / counted,
            other_bytes: sheet.other_bytes / other,
            ..sheet.clone()
        };
        Self { values, sheets: self.sheets.iter().map(sheet).collect() }
    }
}
